"""Forward attention, one tile of queries to a block."""

import numpy as np

import tilewright
import tilewright.language as T

LOG2_E = 1.4426950408889634


@tilewright.jit(out_idx=[-1], pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention(batch, heads, length, dim, causal, tile_q=128, tile_k=128, stages=2, threads=256, dtype="float16"):
    """softmax(q k^T / sqrt(dim)) v over (batch, heads, length, dim), with a running maximum and sum."""
    shape = (batch, heads, length, dim)
    scale = LOG2_E / dim**0.5
    by_rows = T.GemmWarpPolicy.FullRow

    @T.prim_func
    def kernel(
        q: T.Tensor(shape, dtype), k: T.Tensor(shape, dtype), v: T.Tensor(shape, dtype), out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(length, tile_q), heads, batch, threads=threads) as (block, h, b):
            queries = T.alloc_shared((tile_q, dim), dtype)
            keys = T.alloc_shared((tile_k, dim), dtype)
            values = T.alloc_shared((tile_k, dim), dtype)
            logits = T.alloc_fragment((tile_q, tile_k), "float32")
            weights = T.alloc_fragment((tile_q, tile_k), dtype)
            mixed = T.alloc_fragment((tile_q, dim), "float32")
            peak = T.alloc_fragment((tile_q,), "float32")
            decay = T.alloc_fragment((tile_q,), "float32")
            mass = T.alloc_fragment((tile_q,), "float32")
            first = block * tile_q
            visible = T.min(first + tile_q, length) if causal else length

            T.copy(q[b, h, first, 0], queries)
            T.clear(mixed)
            T.clear(mass)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(visible, tile_k), num_stages=stages):
                T.copy(k[b, h, step * tile_k, 0], keys)
                T.copy(v[b, h, step * tile_k, 0], values)
                T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=by_rows)
                for i, j in T.Parallel(tile_q, tile_k):
                    last = first + i if causal else length - 1
                    logits[i, j] = T.if_then_else(
                        step * tile_k + j <= last, logits[i, j] * scale, -T.infinity("float32")
                    )
                T.copy(peak, decay)
                T.reduce_max(logits, peak, dim=1, clear=False)
                for i in T.Parallel(tile_q):
                    decay[i] = T.exp2(decay[i] - peak[i])
                    mass[i] *= decay[i]
                for i, j in T.Parallel(tile_q, tile_k):
                    logits[i, j] = T.exp2(logits[i, j] - peak[i])
                T.reduce_sum(logits, mass, dim=1, clear=False)
                T.copy(logits, weights)
                for i, j in T.Parallel(tile_q, dim):
                    mixed[i, j] *= decay[i]
                T.gemm(weights, values, mixed, policy=by_rows)
            for i, j in T.Parallel(tile_q, dim):
                mixed[i, j] /= mass[i]
            T.copy(mixed, out[b, h, first, 0])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 200, 64)).astype(np.float16)
    weights = np.tril(np.exp(q.astype(np.float32) @ k.swapaxes(2, 3) / 8))
    expected = weights @ v / weights.sum(axis=3, keepdims=True)
    np.testing.assert_allclose(run(attention(1, 2, 200, 64, causal=True), q, k, v), expected, rtol=2**-10, atol=2e-3)


if __name__ == "__main__":
    check()
    print("The result matches NumPy's.")
