import pytest
import torch
from operator_support import DEVICE, normal, refuses, same, same_gradients, with_gradients
from torch.testing import assert_close

from tilewright import ops
from tilewright.ops import quant
from tilewright.ops import torch as reference
from tilewright.ops.testing.numeric import calc_diff

# The last shapes take larger tiles. Only a GPU gets through them quickly.
SHAPES = [(70, 136, 200), (1, 3, 5), (0, 8, 8), (8, 8, 0), *[(2000, 2056, 1000), (48, 3104, 1000)] * (DEVICE == "cuda")]


def exact_product(a, b):
    return (a.double() @ b.double()).to(a.dtype)


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_matmul_and_its_gradients(m, n, k):
    inputs = normal(m, k), normal(n, k)
    same_gradients(lambda x, w: ops.matmul(x, w.T), lambda x, w: exact_product(x, w.T), inputs, 1e-7)


@pytest.mark.parametrize(("m", "n"), [(6145, 8), (50, 6152), (20, 3080), (7, 3080)])
def test_matmul_with_each_tiling_and_a_wide_result(m, n):
    a, b = normal(2, m, 8, dtype=torch.float16), normal(8, n, dtype=torch.float16)
    assert_close(ops.matmul(a, b, torch.float32), a.float() @ b.float())


@pytest.mark.parametrize(("m", "n", "k"), [SHAPES[0], *SHAPES[4:]])
def test_matmul_of_8_bit_floats(m, n, k):
    a, b = (
        quant.per_token_cast(normal(m, k + 8), "e4m3", 128),
        quant.per_block_cast(normal(n, k + 8), "e4m3", (128, 128)),
    )
    expected = reference.cast_back(a, "fp32", (1, 128)) @ reference.cast_back(b, "fp32", (128, 128)).T
    # The tensor cores keep about 13 bits of each step's sum.
    assert calc_diff(ops.matmul(a, (b[0].T, b[1].T), torch.float32), expected) < 1e-7
    assert calc_diff(ops.matmul(a[0], b[0].T, torch.float32), a[0].float() @ b[0].float().T) < 1e-7


def exact_attention(q, k, v, causal):
    keys, values = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    logits = q.double() @ keys.mT * q.shape[3] ** -0.5
    is_hidden = torch.ones_like(logits).triu(1 + k.shape[2] - q.shape[2]).bool() & causal
    return (logits.masked_fill(is_hidden, -torch.inf).softmax(3) @ values).to(q.dtype)


ATTENTION = [(150, 150, 64, True, False), (70, 200, 40, False, True)]
if DEVICE == "cuda":
    ATTENTION += [(700, 900, 128, True, False), (1000, 300, 128, False, False), (300, 333, 256, True, False)]


@pytest.mark.parametrize(("queries", "keys", "width", "causal", "is_deterministic"), ATTENTION)
def test_attention_and_its_gradients(queries, keys, width, causal, is_deterministic):
    ops.use_deterministic_algorithms(is_deterministic)
    inputs = [normal(2, length, heads, width).transpose(1, 2) for length, heads in ((queries, 4), (keys, 2), (keys, 2))]
    # The weights and their gradients are rounded to bfloat16 on their way into the tensor cores.
    same_gradients(lambda *x: ops.attention(*x, causal), lambda *x: exact_attention(*x, causal), inputs, 1e-5)
    if is_deterministic:
        same(*(with_gradients(lambda *x: ops.attention(*x, causal), inputs) for _ in range(2)))


@pytest.mark.parametrize("batches", [1, 2], ids=["split", "whole"])
def test_gradients_of_keys_that_many_heads_share(batches):
    ops.set_num_sms(1)
    inputs = [normal(batches, heads, 100, 40) for heads in (6, 1, 1)]
    same_gradients(lambda *x: ops.attention(*x, True), lambda *x: exact_attention(*x, True), inputs, 1e-5)


def test_causal_queries_are_the_last_positions():
    q, k, v = normal(1, 4, 150, 64), normal(1, 2, 150, 64), normal(1, 2, 150, 64)
    whole = ops.attention(q, k, v, True)
    assert_close(ops.attention(q[:, :, -3:], k, v, True), whole[:, :, -3:])
    assert ops.attention(q[:, :, :0], k, v, True).shape == (1, 4, 0, 64)


def test_bad_arguments_are_named():
    q = normal(1, 4, 8, 64)
    with refuses("b"):
        ops.matmul(normal(4, 8), normal(4, 8))
    with refuses("a"):
        ops.matmul(normal(4, 4).float(), normal(4, 4).float())
    with refuses("k"):
        ops.attention(q, q[:, :3], q[:, :3])
    with refuses("k"):
        ops.attention(q, q[:, :, :5], q[:, :, :5], True)
    with refuses("v"):
        ops.attention(q, q[:, :2], q[:, :2, :5], True)
