"""A matrix product whose result has too few tiles to fill the GPU, so that blocks share the sum over k."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def matmul_split_k(m, n, k, splits=8, tile_m=128, tile_n=128, tile_k=64, stages=3, threads=128, dtype="float16"):
    """a @ b. A second kernel adds the float32 partial sums in a fixed order, so every run gives the same bits."""
    steps = T.ceildiv(k, splits * tile_k)
    width = 512

    @T.prim_func
    def kernel(a: T.Tensor((m, k), dtype), b: T.Tensor((k, n), dtype), out: T.Tensor((m, n), dtype)):
        parts = T.alloc_global((splits, m, n), "float32")
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), splits, threads=threads) as (col, row, split):
            left = T.alloc_shared((tile_m, tile_k), dtype)
            right = T.alloc_shared((tile_k, tile_n), dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=stages):
                depth = (split * steps + step) * tile_k
                T.copy(a[row * tile_m, depth], left)
                T.copy(b[depth, col * tile_n], right)
                T.gemm(left, right, total)
            T.copy(total, parts[split, row * tile_m, col * tile_n])

        with T.Kernel(T.ceildiv(n, width), m, threads=128) as (col, row):
            line = T.alloc_fragment((width,), "float32")
            T.clear(line)
            for split in T.unroll(splits):
                for j in T.Parallel(width):
                    line[j] += parts[split, row, col * width + j]
            T.copy(line, out[row, col * width])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(40, 600), (600, 136)])
    product = run(matmul_split_k(40, 136, 600, splits=3, tile_m=64), a, b)
    np.testing.assert_allclose(product, a.astype(np.float32) @ b.astype(np.float32), rtol=2**-10, atol=1e-3)


if __name__ == "__main__":
    check()
    print("The product matches NumPy's.")
