import pytest
import torch
from operator_support import (
    DEVICE,
    PACKED,
    floats,
    integers,
    normal,
    refuses,
    same,
    with_special_values,
    within_wider,
)
from torch.testing import assert_close

from tilewright.ops import config, quant, transform, transpose
from tilewright.ops import torch as reference


def expert_layout():
    """Two experts are empty, and the last rows belong to none."""
    config.set_token_alignment(8)
    psum = torch.tensor([0, 5, 8, 24, 27], dtype=torch.int32, device=DEVICE)
    return psum, reference.get_mapping_from_psum(torch.empty(41, device=DEVICE), psum)


@pytest.mark.parametrize(("hidden", "dtype", "fmt"), [(1024, torch.bfloat16, "bf16"), (77, torch.float32, "fp32")])
def test_swiglu_forward(hidden, dtype, fmt):
    x = with_special_values(normal(9, 2 * hidden, dtype=dtype) * 5)
    for view in (x, within_wider(x), x[:0]):
        same(quant.swiglu_forward(view, fmt), reference.swiglu_forward(view).to(dtype))


def test_swiglu_forward_with_experts_weights_and_clamping():
    psum, owned = expert_layout()
    assert owned.sum() == 5 + 16 + 3
    x, weights = with_special_values(normal(41, 2 * 120)), floats(41)
    counts, expected_counts = (torch.arange(4, device=DEVICE) for _ in range(2))
    expected = reference.swiglu_forward(x, psum, weights, 1.5, 0.5, expected_counts)
    same(quant.swiglu_forward(x, "fp32", psum, weights, 1.5, 0.5, counts)[owned], expected[owned])
    same(counts, expected_counts)


@pytest.mark.parametrize(("hidden", "group", "flags"), [(192, 128, {}), (512, 32, PACKED)])
def test_swiglu_forward_and_cast_is_the_cast_of_swiglu(hidden, group, flags):
    x, weights = normal(21, 2 * hidden), floats(21)
    expected = reference.cast(quant.swiglu_forward(x, "fp32", None, weights), "e4m3", (1, group), **flags)
    same(quant.swiglu_forward_and_per_token_cast(x, "e4m3", group, None, weights, **flags), expected)


@pytest.mark.parametrize("without_transpose", [False, True])
def test_swiglu_forward_and_per_channel_cast(without_transpose):
    x = normal(160, 2 * 96)
    data, scales = reference.cast(quant.swiglu_forward(x, "bf16", clamp_value=1.0), "e4m3", (32, 1))
    actual = quant.swiglu_forward_and_per_channel_cast_and_transpose(x, "e4m3", 32, False, without_transpose, 1.0)
    same(actual, (data if without_transpose else data.T.contiguous(), scales))


def test_swiglu_with_weights_by_token():
    x, weights, gradient = normal(5, 2 * 64), floats(3, 2), normal(5, 64)
    slots = torch.tensor([4, -1, 0, 5, 2], dtype=torch.int32, device=DEVICE)
    rows = torch.tensor([[2, -1], [4, -1], [0, 3]], dtype=torch.int32, device=DEVICE)
    counts, expected_counts = (torch.arange(3, device=DEVICE) for _ in range(2))
    pair = quant.swiglu_forward_and_per_token_cast(
        x, "e4m3", 32, slots, weights, swiglu_clamp_value=1.0, clamped_count=counts
    )
    assert_close(
        pair[1], reference.cast(reference.swiglu_forward(x, slots, weights, 1.0, expected_counts), "e4m3", (1, 32))[1]
    )
    same(counts, expected_counts)
    arguments = quant.per_token_cast(x, "e4m3", 32), gradient, weights, slots, rows, 32
    out, _, x_grad, weight_grad = quant.swiglu_backward_and_per_token_cast(*arguments)
    expected = reference.swiglu_backward(*arguments)
    assert_close((out, x_grad, weight_grad), (expected[0].bfloat16(), expected[1].bfloat16(), expected[2]))


def test_the_backward_references_agree_with_autograd():
    x, gradient, weights = floats(5, 16).requires_grad_(), floats(5, 8), floats(5).requires_grad_()
    expected = torch.autograd.grad(reference.swiglu_forward(x, None, weights, 1.5, 1.0), (x, weights), gradient)
    assert_close(reference.swiglu_backward(x, gradient, None, weights, 1.5, 1.0)[:2], expected)
    x, weight = floats(5, 8).requires_grad_(), floats(8).requires_grad_()
    out, rstd, _ = reference.norm_forward_ref(x, weight, 1e-6, out_scale=2.0)
    expected = torch.autograd.grad(out, (x, weight), gradient)
    assert_close(reference.norm_backward_ref(gradient, x, weight, rstd, None, 2.0), expected)


def test_swiglu_backward():
    x, gradient = normal(9, 2 * 1024), normal(9, 1024)
    (x_grad,) = quant.swiglu_backward(x, gradient, "bf16")
    same(x_grad, reference.swiglu_backward(x, gradient)[0].bfloat16())
    assert quant.swiglu_backward(x[:0], gradient[:0], "bf16")[0].shape == (0, 2048)


@pytest.mark.parametrize("hidden", [192, 35])
def test_swiglu_backward_with_experts_weights_and_clamping(hidden):
    psum, owned = expert_layout()
    x, gradient, weights = floats(41, 2 * hidden) * owned[:, None], floats(41, hidden) * owned[:, None], floats(41)
    x_grad, weight_grad, out = quant.swiglu_backward(x, gradient, "fp32", psum, weights, 1.5, 1.0, True)
    expected = reference.swiglu_backward(x, gradient, psum, weights, 1.5, 1.0)
    same(x_grad, expected[0])
    assert_close(weight_grad, expected[1], rtol=1e-4, atol=1e-4)
    same(out, expected[2])


def test_swiglu_backward_and_cast():
    pair, gradient, weights = reference.cast(normal(21, 768), "e4m3", (1, 32)), floats(21, 384), floats(21)
    x = reference.cast_back(pair, "fp32", (1, 32))
    x_grad, weight_grad = quant.swiglu_backward(x, gradient, "fp32", None, weights)
    actual = quant.swiglu_backward_and_per_token_cast(pair, gradient, "e4m3", 32, None, weights, **PACKED)
    same(actual[:2], (x_grad.bfloat16(), reference.cast(x_grad, "e4m3", (1, 32), **PACKED)))
    assert_close(actual[2], weight_grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7168), torch.bfloat16), ((2, 19, 100), torch.float32), ((0, 7168), torch.bfloat16)]
)
def test_norm_forward(shape, dtype):
    x, residual = within_wider(normal(*shape, dtype=dtype)), normal(*shape, dtype=dtype)
    weight = normal(shape[-1], dtype=dtype)
    out, rstd, total = quant.norm_forward(x, weight, 1e-6, residual, 0.5, with_rstd=True)
    expected = reference.norm_forward_ref(x, weight, 1e-6, residual, 0.5)
    assert_close(out, expected[0])
    assert_close(rstd, expected[1], rtol=2e-6, atol=0)
    same(total, expected[2])
    quant.norm_forward(x, weight, 1e-6, residual, 0.5, out=x, residual_out=residual, with_rstd=True)
    same((x.contiguous(), residual), (out, total))


def test_norm_forward_of_special_values_without_a_weight():
    x = with_special_values(floats(6, 512))
    out, rstd, total = quant.norm_forward(x, None, 1e-6)
    assert rstd is None
    assert total is x
    assert_close(out, reference.norm_forward_ref(x, None, 1e-6)[0], equal_nan=True)


@pytest.mark.parametrize(("shape", "flags"), [((7, 2560), {}), ((2, 5, 128), PACKED)])
def test_norm_forward_and_cast_is_the_cast_of_the_norm(shape, flags):
    x, weight = normal(*shape), normal(shape[-1])
    expected = quant.norm_forward(x, weight, 1e-6)[0]
    (data, scales), plain, _, _ = quant.norm_forward_and_per_token_cast(
        x, weight, 1e-6, "e4m3", 32, with_out_bf16=True, **flags
    )
    same(plain, expected)
    for index in [(batch,) for batch in range(shape[0])] if len(shape) == 3 else [()]:
        same((data[index], scales[index]), reference.cast(expected[index], "e4m3", (1, 32), **flags))


def test_norm_forward_and_cast_allocates_the_half_of_out_that_is_missing():
    x = normal(5, 128)
    expected = quant.norm_forward_and_per_token_cast(x, None, 1e-6, "e4m3", 32)[0]
    for given in range(2):
        out = [torch.empty_like(part) if index == given else None for index, part in enumerate(expected)]
        pair = quant.norm_forward_and_per_token_cast(x, None, 1e-6, "e4m3", 32, out=out)[0]
        assert pair[given] is out[given]
        same(pair, expected)


def test_norm_forward_permutes_scales_for_mega_moe():
    memory = torch.zeros(2, 256, dtype=torch.int32, device=DEVICE)
    (_, scales), *_ = quant.norm_forward_and_per_token_cast(
        normal(70, 256), None, 1e-6, "e4m3", 32, mega_moe_sf=memory.T[:70], mega_moe_block_m=48, **PACKED
    )
    expected = torch.zeros_like(memory).T
    expected[[token // 48 * 128 + token % 48 % 32 * 4 + token % 48 // 32 for token in range(70)]] = scales
    same(memory.T, expected)


@pytest.mark.parametrize(
    ("tokens", "hidden", "dtype"), [(21, 2560, torch.bfloat16), (300, 100, torch.float32), (0, 100, torch.float32)]
)
def test_norm_backward(tokens, hidden, dtype):
    config.set_num_sms(1)
    x, gradient, extra = (normal(tokens, hidden, dtype=dtype) for _ in range(3))
    weight, earlier = normal(hidden, dtype=dtype), floats(hidden)
    rstd = reference.norm_forward_ref(x, weight, 1e-6)[1]
    expected = reference.norm_backward_ref(gradient, x, weight, rstd, extra, 0.5)
    total = earlier.clone()
    x_grad, weight_grad = quant.norm_backward(gradient, within_wider(x), weight, rstd, extra, 0.5, total)
    assert weight_grad is total
    assert_close(x_grad, expected[0])
    assert_close(total, earlier + expected[1], rtol=1e-4, atol=1e-4)


def test_norm_backward_with_a_fresh_gradient_or_no_weight():
    x, gradient, weight, rstd = floats(9, 64), floats(9, 64), floats(64), floats(9)
    for each in (weight, None):
        assert_close(quant.norm_backward(gradient, x, each, rstd), reference.norm_backward_ref(gradient, x, each, rstd))


@pytest.mark.parametrize(
    ("leading", "heads", "width", "dtype", "index_dtype", "interleaved", "conjugate"),
    [
        ((13,), (40, 3), 128, torch.bfloat16, torch.int64, False, False),
        ((2, 7), (4, 1), 64, torch.float32, torch.int32, True, True),
        ((2, 7), (3, 5), 20, torch.float16, None, False, True),
        ((0,), (40, 3), 128, torch.bfloat16, torch.int64, False, False),
    ],
)
def test_rotary_changes_only_its_view(leading, heads, width, dtype, index_dtype, interleaved, conjugate):
    whole, cache = normal(*leading, sum(heads), width + 16, dtype=dtype), floats(50, width)
    positions = index_dtype and integers(0, 47, *leading, dtype=index_dtype)
    expected = whole.clone()
    options = positions, 3, interleaved, conjugate
    expected[..., 16:] = reference.rotary_embedding_ref(whole[..., 16:], *cache.chunk(2, 1), *options)
    query, key = whole[..., 16:].split(heads, dim=-2)
    assert transform.apply_rotary(query, cache, key, positions, interleaved, conjugate, 3) is None
    same(whole, expected)


def test_rotary_turns_tokens_outside_the_cache_into_nan():
    query, cache = floats(4, 2, 8), floats(5, 8)
    transform.apply_rotary(query, cache, positions=torch.tensor([4, 5, -1, 2**32], device=DEVICE))
    assert query.isnan().flatten(1).all(1).tolist() == [False, True, True, True]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16, torch.float32])
def test_transpose(dtype):
    for shape in [(192, 320), (37, 131), (1, 5), (0, 64)]:
        x = within_wider(floats(*shape).to(dtype), 16)
        same(transpose.transpose(x), x.new_empty(shape[::-1]).copy_(x.T))


def test_batched_transpose_keeps_every_bit():
    x = integers(-(2**15), 2**15, 3, 72, 136, dtype=torch.int16)
    same(transpose.batched_transpose(x.view(torch.bfloat16)).view(torch.int16), x.mT.contiguous())


def test_bad_arguments_are_named_and_change_nothing():
    x, query, cache = floats(6, 512), floats(4, 2, 8), floats(5, 8)
    before = query.clone()
    calls = {
        "x": lambda: quant.swiglu_forward(x[:, :77], "bf16"),
        "routed_scaling_factor": lambda: quant.swiglu_forward(x, "bf16", routed_scaling_factor=2.0),
        "clamped_count": lambda: quant.swiglu_forward(x, "bf16", clamped_count=integers(0, 1, 4)),
        "act_x_grad": lambda: quant.swiglu_backward(normal(9, 2048), normal(8, 1024), "bf16"),
        "eps": lambda: quant.norm_forward(x, None, None),
        "out": lambda: quant.norm_forward(x, None, 1e-6, out=x[:5]),
        "weight_grad": lambda: quant.norm_backward(x, x, None, floats(6), weight_grad=floats(512)),
        "key": lambda: transform.apply_rotary(query, cache, floats(3, 2, 8)),
        "cos_sin_cache": lambda: transform.apply_rotary(query, cache, seqlen_offset=2),
        "positions": lambda: transform.apply_rotary(query, cache, positions=floats(4)),
        "num_sms": lambda: config.set_num_sms(0),
        "token_alignment": lambda: config.set_token_alignment(-128),
    }
    for name, call in calls.items():
        with refuses(name):
            call()
    same(query, before)
