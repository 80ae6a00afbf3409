"""The gradients of attention, one tile of keys to a block."""

import numpy as np

import tilewright
import tilewright.language as T

LOG2_E = 1.4426950408889634


@tilewright.jit(out_idx=[-3, -2, -1], pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_backward(
    batch, heads, length, dim, causal, tile_q=64, tile_k=128, stages=2, threads=256, dtype="float16"
):
    """(dq, dk, dv), given the forward pass's result, each row's log-sum-exp, and the result's gradient.

    The logits are computed transposed, keys by queries. The weights and their gradient are then left operands of the
    products for dv and dk, and stay in registers. Only dq is summed across blocks.
    """
    shape = (batch, heads, length, dim)
    tensor = T.Tensor(shape, dtype)
    scale = dim**-0.5
    rows = 32

    @T.prim_func
    def kernel(
        q: tensor,
        k: tensor,
        v: tensor,
        out: tensor,
        log_mass: T.Tensor(shape[:3], "float32"),
        d_out: tensor,
        dq: tensor,
        dk: tensor,
        dv: tensor,
    ):
        # For each query: its log-sum-exp in base 2, and the weighted mean of its weights' gradients.
        summary = T.alloc_global((batch, heads, 2, length), "float32")
        dq_sum = T.alloc_global(shape, "float32")

        with T.Kernel(T.ceildiv(length, rows), heads, batch, threads=128) as (block, h, b):
            terms = T.alloc_fragment((rows, dim), "float32")
            mean = T.alloc_fragment((rows,), "float32")
            first = block * rows
            for i, j in T.Parallel(rows, dim):
                terms[i, j] = T.cast(out[b, h, first + i, j], "float32") * d_out[b, h, first + i, j]
            T.reduce_sum(terms, mean, dim=1)
            for i in T.Parallel(rows):
                summary[b, h, 0, first + i] = log_mass[b, h, first + i] * LOG2_E
                summary[b, h, 1, first + i] = mean[i]
            for i, j in T.Parallel(rows, dim):
                dq_sum[b, h, first + i, j] = 0

        with T.Kernel(T.ceildiv(length, tile_k), heads, batch, threads=threads) as (block, h, b):
            keys = T.alloc_shared((tile_k, dim), dtype)
            values = T.alloc_shared((tile_k, dim), dtype)
            queries = T.alloc_shared((tile_q, dim), dtype)
            d_mixed = T.alloc_shared((tile_q, dim), dtype)
            totals = T.alloc_shared((2, tile_q), "float32")
            logits = T.alloc_fragment((tile_k, tile_q), "float32")
            weights = T.alloc_fragment((tile_k, tile_q), dtype)
            d_weights = T.alloc_fragment((tile_k, tile_q), "float32")
            d_logits = T.alloc_fragment((tile_k, tile_q), dtype)
            d_logits_shared = T.alloc_shared((tile_k, tile_q), dtype)
            d_queries = T.alloc_fragment((tile_q, dim), "float32")
            d_keys = T.alloc_fragment((tile_k, dim), "float32")
            d_values = T.alloc_fragment((tile_k, dim), "float32")
            first = block * tile_k
            skipped = first // tile_q if causal else 0

            T.copy(k[b, h, first, 0], keys)
            T.copy(v[b, h, first, 0], values)
            T.clear(d_keys)
            T.clear(d_values)
            for step in T.Pipelined(T.ceildiv(length, tile_q) - skipped, num_stages=stages):
                query = (skipped + step) * tile_q
                T.copy(q[b, h, query, 0], queries)
                T.copy(summary[b, h, 0, query], totals)
                T.copy(d_out[b, h, query, 0], d_mixed)
                T.gemm(keys, queries, logits, transpose_B=True, clear_accum=True)
                T.gemm(values, d_mixed, d_weights, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(tile_k, tile_q):
                    last = query + j if causal else length - 1
                    weight = T.exp2(logits[i, j] * (scale * LOG2_E) - totals[0, j])
                    logits[i, j] = T.if_then_else(first + i <= last, weight, 0)
                for i, j in T.Parallel(tile_k, tile_q):
                    d_logits[i, j] = logits[i, j] * (d_weights[i, j] - totals[1, j])
                T.copy(logits, weights)
                T.copy(d_logits, d_logits_shared)
                T.gemm(weights, d_mixed, d_values)
                T.gemm(d_logits_shared, keys, d_queries, transpose_A=True, clear_accum=True)
                T.gemm(d_logits, queries, d_keys)
                T.atomic_add(dq_sum[b, h, query : query + tile_q, :], d_queries)
            for i, j in T.Parallel(tile_k, dim):
                d_keys[i, j] *= scale
            T.copy(d_values, dv[b, h, first, 0])
            T.copy(d_keys, dk[b, h, first, 0])

        with T.Kernel(T.ceildiv(length, rows), heads, batch, threads=128) as (block, h, b):
            for i, j in T.Parallel(rows, dim):
                dq[b, h, block * rows + i, j] = dq_sum[b, h, block * rows + i, j] * scale

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays), causal=True):
    inputs = np.random.default_rng(0).standard_normal((4, 1, 2, 200, 64)).astype(np.float16)
    q, k, v, d_out = inputs.astype(np.float32)
    powers = np.tril(np.exp(q @ k.swapaxes(2, 3) / 8), 0 if causal else 200)
    mass = powers.sum(axis=3)
    weights = powers / mass[..., None]
    out = weights @ v
    d_logits = weights * (d_out @ v.swapaxes(2, 3) - (out * d_out).sum(axis=3, keepdims=True)) / 8
    expected = d_logits @ k, d_logits.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ d_out
    kernel = attention_backward(1, 2, 200, 64, causal)
    gradients = run(kernel, *inputs[:3], out.astype(np.float16), np.log(mass), inputs[3])
    np.testing.assert_allclose(gradients, expected, rtol=2**-10, atol=2e-3)


if __name__ == "__main__":
    check()
    print("The gradients match NumPy's.")
