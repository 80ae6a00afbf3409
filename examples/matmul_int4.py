"""A product of float16 activations and 4-bit weights, which are widened in registers."""

import numpy as np

import tilewright
import tilewright.language as T

GROUP = 128  # The weights along k that share a scale.


@tilewright.jit(out_idx=[-1])
def matmul_int4(m, n, k, tile_m=16, tile_n=64, tile_k=256, stages=4, threads=128):
    """x @ w^T, where w[i, j] is (nibble j of packed[i] - 8) * scales[j // GROUP, i], the low nibble first.

    A block computes the transpose, w x^T, since only the left operand of a product can stay in registers.
    """
    dtype = "float16"

    @T.prim_func
    def kernel(
        x: T.Tensor((m, k), dtype),
        packed: T.Tensor((n, k // 2), "uint8"),
        scales: T.Tensor((k // GROUP, n), dtype),
        out: T.Tensor((m, n), dtype),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (col, row):
            inputs = T.alloc_shared((tile_m, tile_k), dtype)
            pairs = T.alloc_shared((tile_n, tile_k // 2), "uint8")
            factors = T.alloc_shared((tile_k // GROUP, tile_n), dtype)
            weights = T.alloc_fragment((tile_n, tile_k), dtype)
            total = T.alloc_fragment((tile_n, tile_m), "float32")
            result = T.alloc_shared((tile_m, tile_n), dtype)
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(x[row * tile_m, step * tile_k], inputs)
                T.copy(packed[col * tile_n, step * (tile_k // 2)], pairs)
                T.copy(scales[step * (tile_k // GROUP), col * tile_n], factors)
                for i, j in T.Parallel(tile_n, tile_k):
                    nibble = (pairs[i, j // 2] >> (j % 2 * 4)) & 15
                    weights[i, j] = (T.cast(nibble, dtype) - 8) * factors[j // GROUP, i]
                T.gemm(weights, inputs, total, transpose_B=True)
            for i, j in T.Parallel(tile_n, tile_m):
                result[j, i] = total[i, j]
            T.copy(result, out[row * tile_m, col * tile_n])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    random = np.random.default_rng(0)
    x = random.standard_normal((20, 640)).astype(np.float16)
    nibbles = random.integers(0, 16, (72, 640), np.uint8)
    scales = random.uniform(0.1, 0.2, (640 // GROUP, 72)).astype(np.float16)
    weights = (nibbles.astype(np.float16) - 8) * scales.T.repeat(GROUP, axis=1)
    product = run(matmul_int4(20, 72, 640), x, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales)
    np.testing.assert_allclose(product, x.astype(np.float32) @ weights.astype(np.float32).T, rtol=2**-10, atol=1e-3)


if __name__ == "__main__":
    check()
    print("The product matches NumPy's.")
