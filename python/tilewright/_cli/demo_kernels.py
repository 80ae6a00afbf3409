# mypy: ignore-errors
"""The demo's two kernels: ordinary TileLang, with no word about the hardware."""

import math

import tilewright.language as T


def matmul(size, dtype, tile_m, tile_n, tile_k, stages, threads):
    """a @ b, for square matrices."""
    Matrix = T.Tensor((size, size), dtype)

    @T.prim_func
    def gemm(a: Matrix, b: Matrix, out: Matrix):
        with T.Kernel(T.ceildiv(size, tile_n), T.ceildiv(size, tile_m), threads=threads) as (column, row):
            left = T.alloc_shared((tile_m, tile_k), dtype)
            right = T.alloc_shared((tile_k, tile_n), dtype)
            total = T.alloc_fragment((tile_m, tile_n), T.float32)
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(size, tile_k), num_stages=stages):
                T.copy(a[row * tile_m, step * tile_k], left)
                T.copy(b[step * tile_k, column * tile_n], right)
                T.gemm(left, right, total)
            T.copy(total, out[row * tile_m, column * tile_n])

    return gemm


def attention(heads, length, width, dtype, tile, stages, threads):
    """softmax(q k^T / sqrt(width)) v, with a running maximum and sum. `tile` divides `length`."""
    Heads = T.Tensor((heads, length, width), dtype)
    scale = math.log2(math.e) / math.sqrt(width)
    by_rows = T.GemmWarpPolicy.FullRow

    @T.prim_func
    def flash_attention(q: Heads, k: Heads, v: Heads, out: Heads):
        with T.Kernel(length // tile, heads, threads=threads) as (block, head):
            queries = T.alloc_shared((tile, width), dtype)
            keys = T.alloc_shared((tile, width), dtype)
            values = T.alloc_shared((tile, width), dtype)
            logits = T.alloc_fragment((tile, tile), T.float32)
            weights = T.alloc_fragment((tile, tile), dtype)
            mixed = T.alloc_fragment((tile, width), T.float32)
            peak = T.alloc_fragment((tile,), T.float32)
            decay = T.alloc_fragment((tile,), T.float32)
            mass = T.alloc_fragment((tile,), T.float32)

            T.copy(q[head, block * tile, 0], queries)
            T.clear(mixed)
            T.clear(mass)
            T.fill(peak, -T.infinity(T.float32))
            for step in T.Pipelined(length // tile, num_stages=stages):
                T.copy(k[head, step * tile, 0], keys)
                T.copy(v[head, step * tile, 0], values)
                T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=by_rows)
                T.copy(peak, decay)
                T.reduce_max(logits, peak, dim=1, clear=False)
                for i in T.Parallel(tile):
                    decay[i] = T.exp2((decay[i] - peak[i]) * scale)
                    mass[i] *= decay[i]
                for i, j in T.Parallel(tile, tile):
                    logits[i, j] = T.exp2(logits[i, j] * scale - peak[i] * scale)
                T.reduce_sum(logits, mass, dim=1, clear=False)
                T.copy(logits, weights)
                for i, j in T.Parallel(tile, width):
                    mixed[i, j] *= decay[i]
                T.gemm(weights, values, mixed, policy=by_rows)
            for i, j in T.Parallel(tile, width):
                mixed[i, j] /= mass[i]
            T.copy(mixed, out[head, block * tile, 0])

    return flash_attention
