"""Matrix products, attention and a norm, written as users write them."""

import numpy as np
import pytest
from kernel_support import exact, normal, same, whole

import tilewright
import tilewright.language as T

ROUNDING = {"float16": 5e-4, "bfloat16": 4e-3}


def assert_near(actual, expected, slack):
    """Every element is within one rounding, so one wrong edge element fails."""
    tolerance = ROUNDING[actual.dtype.name]
    np.testing.assert_allclose(exact(actual), expected, rtol=tolerance, atol=slack * np.abs(expected).mean())


@tilewright.jit(out_idx=[-1])
def matmul(m, n, k, tile_m=128, tile_n=128, tile_k=64, stages=3, threads=128, dtype="float16", b_is_nk=False):
    b_shape, b_tile = ((n, k), (tile_n, tile_k)) if b_is_nk else ((k, n), (tile_k, tile_n))

    @T.prim_func
    def kernel(a: T.Tensor((m, k), dtype), b: T.Tensor(b_shape, dtype), out: T.Tensor((m, n), dtype)):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (column, row):
            left = T.alloc_shared((tile_m, tile_k), dtype)
            right = T.alloc_shared(b_tile, dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(a[row * tile_m, step * tile_k], left)
                if b_is_nk:
                    T.copy(b[column * tile_n, step * tile_k], right)
                else:
                    T.copy(b[step * tile_k, column * tile_n], right)
                T.gemm(left, right, total, transpose_B=b_is_nk)
            T.copy(total, out[row * tile_m, column * tile_n])

    return kernel


@tilewright.jit(out_idx=[-1], pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention(heads, length, dim, causal, tile_q=128, tile_k=128, threads=256, dtype="float16"):
    tensor = T.Tensor((heads, length, dim), dtype)
    scale = np.log2(np.e).item() / dim**0.5
    by_rows = T.GemmWarpPolicy.FullRow

    @T.prim_func
    def kernel(q: tensor, k: tensor, v: tensor, out: tensor):
        with T.Kernel(T.ceildiv(length, tile_q), heads, threads=threads) as (block, h):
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

            T.copy(q[h, first, 0], queries)
            T.clear(mixed)
            T.clear(mass)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(visible, tile_k), num_stages=2):
                T.copy(k[h, step * tile_k, 0], keys)
                T.copy(v[h, step * tile_k, 0], values)
                T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=by_rows)
                for i, j in T.Parallel(tile_q, tile_k):
                    last = first + i if causal else length - 1
                    is_visible = step * tile_k + j <= last
                    logits[i, j] = T.if_then_else(is_visible, logits[i, j] * scale, -T.infinity("float32"))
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
            T.copy(mixed, out[h, first, 0])

    return kernel


@tilewright.jit
def rms_norm(x, gain):
    rows = T.dynamic("rows")
    width = T.const("width")
    x: T.Tensor((rows, width), T.bfloat16)
    gain: T.Tensor((width,), T.bfloat16)
    y = T.empty((rows, width), T.bfloat16)
    with T.Kernel(rows, threads=256) as row:
        line = T.alloc_fragment((width,), T.float32)
        squares = T.alloc_fragment((width,), T.float32)
        energy = T.alloc_fragment((1,), T.float32)
        T.copy(x[row, :], line)
        for j in T.Parallel(width):
            squares[j] = line[j] * line[j]
        T.reduce_sum(squares, energy, dim=0)
        for j in T.Parallel(width):
            y[row, j] = line[j] * T.rsqrt(energy[0] / width + 1e-6) * gain[j]
    return y


@pytest.mark.parametrize("dtype, b_is_nk", [("float16", False), ("bfloat16", True)])
@pytest.mark.parametrize("m, n, k", [(256, 128, 256), (200, 136, 72), (33, 77, 101)])
def test_matmul(run, m, n, k, dtype, b_is_nk):
    a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype, seed=1)
    out = run(matmul(m, n, k, dtype=dtype, b_is_nk=b_is_nk), a, b.T.copy() if b_is_nk else b)
    same(out, exact(a) @ exact(b))


@pytest.mark.parametrize(
    "tiling", [(128, 256, 64, 3, 256), (64, 64, 32, 0, 128), (32, 32, 16, 2, 64), (192, 96, 32, 3, 384)], ids=str
)
def test_matmul_tilings(run, tiling):
    a, b = whole(192, 192, dtype="float16"), whole(192, 256, dtype="float16", seed=1)
    same(run(matmul(192, 256, 192, *tiling), a, b), exact(a) @ exact(b))


@pytest.mark.parametrize(
    "length, dim, causal", [(256, 64, False), (256, 64, True), (300, 128, False), (300, 128, True)]
)
def test_attention(run, length, dim, causal):
    q, k, v = (normal(1, length, dim, dtype="float16", seed=seed) for seed in range(3))
    weights = np.exp(exact(q) @ exact(k).swapaxes(1, 2) / dim**0.5)
    weights = np.tril(weights) if causal else weights
    expected = weights @ exact(v) / weights.sum(-1, keepdims=True)
    assert_near(run(attention(1, length, dim, causal), q, k, v), expected, slack=1e-2)


@pytest.mark.parametrize("width", [4096, 7168, 100])
def test_rms_norm(run, width):
    gain = normal(width, dtype="bfloat16", seed=1)
    for rows in (1, 5):
        x = normal(rows, width, dtype="bfloat16")
        x[1::2] *= x.dtype.type(1e-3)
        expected = exact(x) / np.sqrt(np.square(exact(x)).mean(-1, keepdims=True) + 1e-6) * exact(gain)
        assert_near(run(rms_norm, x, gain), expected, slack=1e-4)
