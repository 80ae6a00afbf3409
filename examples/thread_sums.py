"""Tile statements and per-thread code, side by side."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[2, 3])
def matmul_with_thread_sums(size, tile=64, threads=128):
    """Tile level and thread level in one body. No barrier is written: the compiler owes it."""
    tiles = size // tile

    @T.prim_func
    def kernel(
        a: T.Tensor((size, size), "float16"),
        b: T.Tensor((size, size), "float16"),
        out: T.Tensor((size, size), "float32"),
        shares: T.Tensor((tiles, tiles, threads), "float32"),
    ):
        with T.Kernel(tiles, tiles, threads=threads) as (row, col):
            left = T.alloc_shared((tile, 32), "float16")
            right = T.alloc_shared((32, tile), "float16")
            total = T.alloc_fragment((tile, tile), "float32")
            staged = T.alloc_shared((tile, tile), "float32")
            T.clear(total)
            for step in T.Pipelined(size // 32, num_stages=2):
                T.copy(a[row * tile, step * 32], left)
                T.copy(b[step * 32, col * tile], right)
                T.gemm(left, right, total)
            T.copy(total, staged)
            T.copy(staged, out[row * tile, col * tile])

            me = T.get_thread_binding()
            share = T.alloc_local((1,), "float32")
            share[0] = 0
            for turn in T.serial(tile * tile // threads):
                place = turn * threads + me
                share[0] += staged[place // tile, place % tile]
            shares[row, col, me] = share[0]

    return kernel


if __name__ == "__main__":
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 128, 128)).astype(np.float16)
    product, shares = matmul_with_thread_sums(128)(a, b)
    np.testing.assert_array_equal(product, a @ b)
    np.testing.assert_array_equal(shares.sum(axis=2), product.reshape(2, 64, 2, 64).sum(axis=(1, 3)))
    print("The threads' shares add up to each tile's sum.")
