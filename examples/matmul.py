"""A matrix product. The compiler chooses the copies, the tensor-core instructions and the pipeline."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def matmul(m, n, k, tile_m=128, tile_n=128, tile_k=64, stages=3, threads=128, dtype="float16", b_is_nk=False):
    """a @ b, where b is stored as (k, n), or as (n, k) if `b_is_nk`."""
    b_shape, b_tile = ((n, k), (tile_n, tile_k)) if b_is_nk else ((k, n), (tile_k, tile_n))

    @T.prim_func
    def kernel(a: T.Tensor((m, k), dtype), b: T.Tensor(b_shape, dtype), out: T.Tensor((m, n), dtype)):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (col, row):
            left = T.alloc_shared((tile_m, tile_k), dtype)
            right = T.alloc_shared(b_tile, dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(a[row * tile_m, step * tile_k], left)
                if b_is_nk:
                    T.copy(b[col * tile_n, step * tile_k], right)
                else:
                    T.copy(b[step * tile_k, col * tile_n], right)
                T.gemm(left, right, total, transpose_B=b_is_nk)
            T.copy(total, out[row * tile_m, col * tile_n])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300)).astype(np.float16)
    product = run(matmul(300, 300, 300), a, b)
    np.testing.assert_allclose(product, a.astype(np.float32) @ b.astype(np.float32), rtol=2**-10, atol=1e-3)


if __name__ == "__main__":
    check()
    print("The product matches NumPy's.")
