"""One decoding step of multi-head latent attention, in which all heads read the same cache."""

import numpy as np

import tilewright
import tilewright.language as T

LOG2_E = 1.4426950408889634


@tilewright.jit(out_idx=[-1], pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def mla_decode(batch, heads, length, dim=512, rope=64, tile_h=64, tile_k=64, stages=2, threads=256, dtype="float16"):
    """A row of the cache is a token's key, and its first `dim` columns are also its value.

    The heads take the place of attention's queries. The result is too wide for one warp group's registers, so the
    groups share its columns, and exchange their weights through shared memory.
    """
    width = dim + rope
    scale = LOG2_E / width**0.5

    @T.prim_func
    def kernel(
        q: T.Tensor((batch, heads, width), dtype),
        cache: T.Tensor((batch, length, width), dtype),
        out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(T.ceildiv(heads, tile_h), batch, threads=threads) as (block, b):
            queries = T.alloc_shared((tile_h, width), dtype)
            tokens = T.alloc_shared((tile_k, width), dtype)
            logits = T.alloc_fragment((tile_h, tile_k), "float32")
            weights = T.alloc_shared((tile_h, tile_k), dtype)
            masses = T.alloc_fragment((tile_h, tile_k), "float32")
            mixed = T.alloc_fragment((tile_h, dim), "float32")
            peak = T.alloc_fragment((tile_h,), "float32")
            decay = T.alloc_fragment((tile_h,), "float32")
            mass = T.alloc_fragment((tile_h,), "float32")

            T.copy(q[b, block * tile_h, 0], queries)
            T.clear(mixed)
            T.clear(masses)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(length, tile_k), num_stages=stages):
                T.copy(cache[b, step * tile_k, 0], tokens)
                T.gemm(queries, tokens, logits, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(tile_h, tile_k):
                    logits[i, j] = T.if_then_else(
                        step * tile_k + j < length, logits[i, j] * scale, -T.infinity("float32")
                    )
                T.copy(peak, decay)
                T.reduce_max(logits, peak, dim=1, clear=False)
                for i in T.Parallel(tile_h):
                    decay[i] = T.exp2(decay[i] - peak[i])
                for i, j in T.Parallel(tile_h, tile_k):
                    logits[i, j] = T.exp2(logits[i, j] - peak[i])
                    masses[i, j] = masses[i, j] * decay[i] + logits[i, j]
                T.copy(logits, weights)
                for i, j in T.Parallel(tile_h, dim):
                    mixed[i, j] *= decay[i]
                T.gemm(weights, tokens[:, :dim], mixed)
            T.reduce_sum(masses, mass, dim=1)
            for i, j in T.Parallel(tile_h, dim):
                mixed[i, j] /= mass[i]
            T.copy(mixed, out[b, block * tile_h, 0])

    return kernel


def check(run=lambda kernel, *arrays: kernel(*arrays)):
    random = np.random.default_rng(0)
    q, cache = (random.standard_normal((2, rows, 192)).astype(np.float16) for rows in (64, 150))
    weights = np.exp(q.astype(np.float32) @ cache.swapaxes(1, 2) / 192**0.5)
    expected = weights @ cache[..., :128] / weights.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(run(mla_decode(2, 64, 150, dim=128), q, cache), expected, rtol=2**-10, atol=2e-3)


if __name__ == "__main__":
    check()
    print("The result matches NumPy's.")
