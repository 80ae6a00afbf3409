"""The examples' matrix product, attention and norm, at more shapes and tilings than they check themselves."""

import numpy as np
import pytest
from attention import attention
from kernel_support import exact, normal, same, whole
from matmul import matmul
from rms_norm import rms_norm

ROUNDING = {"float16": 5e-4, "bfloat16": 4e-3}


def assert_near(actual, expected, slack):
    """Every element is within one rounding, so one wrong edge element fails."""
    tolerance = ROUNDING[actual.dtype.name]
    np.testing.assert_allclose(exact(actual), expected, rtol=tolerance, atol=slack * np.abs(expected).mean())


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
    q, k, v = (normal(1, 1, length, dim, dtype="float16", seed=seed) for seed in range(3))
    weights = np.exp(exact(q) @ exact(k).swapaxes(2, 3) / dim**0.5)
    weights = np.tril(weights) if causal else weights
    expected = weights @ exact(v) / weights.sum(-1, keepdims=True)
    assert_near(run(attention(1, 1, length, dim, causal), q, k, v), expected, slack=1e-2)


@pytest.mark.parametrize("width", [4096, 7168, 100])
def test_rms_norm(run, width):
    gain = normal(width, dtype="bfloat16", seed=1)
    for rows in (1, 5):
        x = normal(rows, width, dtype="bfloat16")
        x[1::2] *= x.dtype.type(1e-3)
        expected = exact(x) / np.sqrt(np.square(exact(x)).mean(-1, keepdims=True) + 1e-6) * exact(gain)
        assert_near(run(rms_norm, x, gain), expected, slack=1e-4)
