"""A scaled matrix product of 8-bit floats, with a bfloat16 result."""

import ml_dtypes
import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def matmul_fp8(m, n, k, tile_m=128, tile_n=128, tile_k=128, stages=3, threads=128):
    """scale * a @ b^T. Both operands are stored along k, the only order in which tensor cores read 8-bit types."""
    dtype = "float8_e4m3fn"

    @T.prim_func
    def kernel(
        a: T.Tensor((m, k), dtype),
        b: T.Tensor((n, k), dtype),
        scale: T.Tensor((1,), "float32"),
        out: T.Tensor((m, n), "bfloat16"),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (col, row):
            left = T.alloc_shared((tile_m, tile_k), dtype)
            right = T.alloc_shared((tile_n, tile_k), dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            factor = scale[0]
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(a[row * tile_m, step * tile_k], left)
                T.copy(b[col * tile_n, step * tile_k], right)
                T.gemm(left, right, total, transpose_B=True)
            for i, j in T.Parallel(tile_m, tile_n):
                total[i, j] *= factor
            T.copy(total, out[row * tile_m, col * tile_n])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    # Small integers, whose sums are exact even in the short accumulators of the 8-bit tensor cores.
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 136, 400)).astype(ml_dtypes.float8_e4m3fn)
    product = run(matmul_fp8(136, 136, 400), a, b, np.float32([0.25]))
    expected = 0.25 * a.astype(np.float32) @ b.astype(np.float32).T
    np.testing.assert_array_equal(product, expected.astype(ml_dtypes.bfloat16))


if __name__ == "__main__":
    check()
    print("The product matches NumPy's.")
