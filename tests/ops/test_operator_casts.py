import pytest
import torch
from operator_support import DEVICE, PACKED, floats, integers, normal, refuses, same, with_special_values, within_wider

import tilewright
from tilewright.ops import config, quant, testing
from tilewright.ops import torch as reference
from tilewright.ops.testing.numeric import calc_diff, check_bias
from tilewright.ops.testing.quant import quant_level_rank

E4M3 = torch.float8_e4m3fn


def same_pair(actual, expected, shape, block):
    same(actual[0], expected[0])
    if expected[1].dtype != torch.int32:
        return same(actual[1], expected[1])
    assert actual[1].stride() == expected[1].stride()
    clear, axis = (testing.clear_unused_sf_col_pack, 0) if block[1] == 1 else (testing.clear_unused_sf, 1)
    same(*(clear(pair[1], shape[axis], block[axis]) for pair in (actual, expected)))


def test_the_reference_gives_known_values():
    x = torch.tensor([[0.25, 0.75, 1.25, -1.75, 2.5, 3.5, 5.0, -6.0]], device=DEVICE) * 4
    data, scales = reference.cast(x, "e2m1", (1, 8))
    assert scales.tolist() == [[4.0]]
    assert quant.unpack_from_e2m1fn_x2(data).tolist() == [[0, 1, 1, -2, 2, 4, 4, -6]]
    assert reference.cast(x, "e4m3", (1, 4), **PACKED)[1].tolist() == [[121 + (123 << 8)]]


@pytest.mark.parametrize(
    ("source", "target"), [(torch.bfloat16, E4M3), (torch.float32, torch.bfloat16), (E4M3, torch.float32)]
)
def test_cast_saturates_and_keeps_nan(source, target):
    x = with_special_values(floats(7, 1171) * 200).to(source)
    same(quant.cast(x, target), (x.float().clamp(-448, 448) if target == E4M3 else x).to(target))
    assert quant.cast(x[:0], target).shape == (0, 1171)


@pytest.mark.parametrize(("target", "fmt"), [(E4M3, "e4m3"), (torch.bfloat16, "bf16")])
def test_stochastic_cast_is_repeatable_near_and_unbiased(target, fmt):
    x = floats(40000)
    rounded = quant.cast(x, target, stochastic_rounding=True)
    same(rounded, quant.cast(x, target, stochastic_rounding=True))
    assert (quant_level_rank(rounded, fmt) - quant_level_rank(x.to(target), fmt)).abs().max() == 1
    step = torch.finfo(target).eps
    mean = quant.cast(torch.full_like(x, 1 + step / 4), target, stochastic_rounding=True).double().mean()
    assert abs((mean - 1) / step - 0.25) < 0.01


@pytest.mark.parametrize(
    ("fmt", "hidden", "group", "dtype", "flags"),
    [
        ("e4m3", 2048, 128, torch.bfloat16, {}),
        ("e4m3", 576, 128, torch.float32, PACKED),
        ("e4m3", 100, 32, torch.float16, {"round_sf": True, "use_packed_ue8m0": True}),
        ("e4m3", 576, 576, torch.bfloat16, {"use_tma_aligned_col_major_sf": True}),
        ("e2m1", 384, 32, torch.bfloat16, {"round_sf": True}),
        ("e2m1", 192, 16, torch.float32, {"use_e4m3_sf": True, "use_tma_aligned_col_major_sf": True}),
    ],
)
def test_per_token_cast_and_back(fmt, hidden, group, dtype, flags):
    x = with_special_values(normal(37, hidden, dtype=dtype))
    for view in (x, within_wider(x), within_wider(x, 1), x[5:6], x[:0]):
        pair = quant.per_token_cast(view, fmt, group, **flags)
        same_pair(pair, reference.cast(view, fmt, (1, group), **flags), view.shape, (1, group))
        same(quant.per_token_cast_back(pair, "bf16", group), reference.cast_back(pair, "bf16", (1, group)))


@pytest.mark.parametrize(("hidden", "group", "flags"), [(72, 72, {}), (512, 128, PACKED)])
def test_e5m6_and_back(hidden, group, flags):
    x = with_special_values(normal(9, hidden))
    x[5], x[5, -1] = torch.arange(hidden) * 2.0**-21, 65024
    pair = quant.per_token_cast(x, "e5m6", group, **flags)
    same(pair, reference.cast_to_e5m6(x, group, **flags))
    restored = quant.per_token_cast_back(pair, "fp32", group, "e5m6")
    same(restored, reference.cast_back_from_e5m6(pair, "fp32", (1, group)))
    torch.testing.assert_close(restored[6:], x[6:].float(), rtol=2**-7, atol=1e-9)


def test_scales_alone_given_scales_and_given_outputs():
    x = normal(9, 256)
    data, scales = reference.cast(x, "e4m3", (1, 32))
    same(quant.per_token_cast_with_sf_only(x, "e4m3", 32), scales)
    same(
        quant.per_token_cast_with_precomputed_sf(x, "e4m3", 32, scales / 2),
        reference.cast(x, "e4m3", (1, 32), scales / 2),
    )
    out = within_wider(torch.empty_like(data)), within_wider(torch.empty_like(scales))
    assert quant.per_token_cast(x, "e4m3", 32, out=out)[0] is out[0]
    same([each.contiguous() for each in out], (data, scales))
    blocks = reference.cast(x, "e2m1", (32, 32))[1]
    same(quant.per_block_cast_with_sf_only(x, "e2m1", (32, 32)), blocks)
    same(quant.per_block_cast_with_precomputed_sf(x, "e2m1", (32, 32), blocks), reference.cast(x, "e2m1", sf=blocks))


@pytest.mark.parametrize(("fmt", "block", "flags"), [("e4m3", (1, 128), {}), ("e2m1", (32, 32), PACKED)])
def test_requantising(fmt, block, flags):
    pair = reference.cast(normal(45, 256), fmt, block, **flags)
    expected = reference.cast(pair, "e4m3", (1, 32), x_block_size=block)
    same(quant.per_token_cast(pair, "e4m3", 32, block), expected)
    if fmt == "e2m1":  # The block size stands where releases before 2.0 had it.
        same(quant.per_token_cast_with_sf_only(pair, "e4m3", 32, block), expected[1])


def test_stochastic_per_token_cast():
    x = floats(64, 256)
    data, scales = quant.per_token_cast(x, "e2m1", 32, stochastic_cast=True)
    nearest = reference.cast(x, "e2m1", (1, 32))
    same(scales, nearest[1])
    assert (quant_level_rank(data, "e2m1") - quant_level_rank(nearest[0], "e2m1")).abs().max() == 1
    check_bias(reference.cast_back((data, scales), "fp32", (1, 32)), x)


@pytest.mark.parametrize(("fmt", "flags"), [("e4m3", {}), ("e2m1", {"use_e4m3_sf": True})])
def test_round_trip_in_place(fmt, flags):
    whole = normal(19, 256)
    expected = whole.clone()
    expected[:, :192] = reference.cast_back(reference.cast(whole[:, :192], fmt, (1, 16), **flags), "bf16", (1, 16))
    assert quant.per_token_cast_and_cast_back(whole[:, :192], fmt, 16, **flags) is None
    same(whole, expected)


@pytest.mark.parametrize(("fmt", "block", "flags"), [("e4m3", (128, 128), {}), ("e2m1", (32, 32), PACKED)])
def test_per_block_cast_and_back(fmt, block, flags):
    x = with_special_values(normal(161, 320))
    pair = quant.per_block_cast(x, fmt, block, **flags)
    same_pair(pair, reference.cast(x, fmt, block, **flags), x.shape, block)
    same(quant.cast_back(pair, "fp32", block), reference.cast_back(pair, "fp32", block))


@pytest.mark.parametrize(("group", "flags"), [(128, {}), (32, {"round_sf": True, "use_packed_ue8m0": True})])
def test_per_channel_cast_and_back(group, flags):
    x = with_special_values(normal(161, 192))
    pair = quant.per_channel_cast(x, "e4m3", group, **flags)
    same_pair(pair, reference.cast(x, "e4m3", (group, 1), **flags), x.shape, (group, 1))
    same(quant.cast_back(pair, "bf16", (group, 1)), reference.cast_back(pair, "bf16", (group, 1)))


@pytest.mark.parametrize(("tokens", "group"), [(256, 128), (161, 32)])
def test_per_channel_cast_and_transpose(tokens, group):
    x = normal(tokens, 192)
    data, scales = reference.cast(x, "e4m3", (group, 1))
    same(quant.per_channel_cast_and_transpose(x, "e4m3", group), (data.T.contiguous(), scales))


def test_per_channel_cast_of_gathered_quantised_rows():
    pair, rows = reference.cast(normal(50, 256), "e4m3", (1, 128)), integers(-1, 50, 144, dtype=torch.int32)
    expected = reference.per_channel_cast_fused(pair, 128, 128, True, rows)
    same(quant.per_channel_cast_fused(pair, "e4m3", 128, True, 128, rows), expected)


@pytest.mark.parametrize(("block", "flags"), [((1, 128), PACKED), ((32, 32), {"round_sf": True})])
def test_lossless_cast(block, flags):
    x = floats(70, 320) * 2.0 ** integers(-5, 5, 70, 1)
    pair = reference.cast(x, "e2m1", (1, 32), **flags)
    wider = quant.per_block_cast_lossless(pair, "e4m3", (1, 32), block, **flags)
    same(reference.cast_back(wider, "fp32", block), reference.cast_back(pair, "fp32", (1, 32)))


@pytest.mark.parametrize("block", [32, 128])
def test_weight_scales(block):
    scales = [2.0 ** integers(-20, 20, *shape).float() for shape in [(5, 9), (3, 12, 70), (1, 1)]]
    flags = [False, True, False]
    results = quant.batched_transpose_weight_sf(scales, block, flags, [None] * 3)
    same(results, reference.batched_transpose_weight_sf(scales, block, flags))
    doubled = [each * 2 for each in scales]
    quant.batched_transpose_weight_sf(doubled, block, flags, results)
    same(results, reference.batched_transpose_weight_sf(doubled, block, flags))


def test_the_floor_and_the_token_count_never_compile(monkeypatch):
    quant.per_token_cast(normal(3, 2048), "e4m3", 128)
    monkeypatch.setattr(tilewright, "compile", None)
    for floor in (0.0, 896.0):
        config.set_amax_clamp_for_quant("e4m3", False, floor)
        data, scales = quant.per_token_cast(normal(11, 2048) * 0, "e4m3", 128)
        assert (scales == floor / 448).all()
        assert (data.float() == 0).all()


def test_bad_arguments_are_named():
    x = normal(4, 2048)
    pair = quant.per_token_cast(x, "e4m3", 128)
    calls = {
        "fmt": lambda: quant.per_token_cast(x, "e5m2", 128),
        "num_per_channels": lambda: quant.per_token_cast(x, "e4m3", 0),
        "use_packed_ue8m0": lambda: quant.per_token_cast(x, "e4m3", 128, use_packed_ue8m0=True),
        "x` must have dtype": lambda: quant.per_token_cast(x.int(), "e4m3", 128),
        "x` must have 2 dim": lambda: quant.per_token_cast(x[0], "e4m3", 128),
        "x` must be a tensor": lambda: quant.cast([1.0], E4M3),
        "x`": lambda: quant.per_token_cast(normal(2048, 4).T, "e4m3", 128),
        "x_block_size": lambda: quant.per_token_cast(pair, "e4m3", 128),
        r"x\[1\]": lambda: quant.per_token_cast_back(pair, "bf16", 32),
        "out": lambda: quant.per_token_cast(x, "e4m3", 128, out=(pair[0][:3], pair[1])),
        "sf": lambda: quant.per_token_cast_with_precomputed_sf(x, "e4m3", 128, None),
        "stochastic_rounding": lambda: quant.cast(x, torch.float32, True),
    }
    for name, call in calls.items():
        with refuses(name):
            call()


@pytest.mark.gpu
def test_more_than_two_billion_elements():
    x = torch.zeros(2**31 // 2048 + 3, 2048, dtype=torch.bfloat16, device=DEVICE)
    x[-3:] = normal(3, 2048)
    same(quant.cast(x, E4M3)[-3:], x[-3:].to(E4M3))
    pair = quant.per_token_cast(x, "e4m3", 128)
    same([each[-3:] for each in pair], reference.cast(x[-3:], "e4m3", (1, 128)))
    assert calc_diff(quant.per_token_cast_back(pair, "bf16", 128)[-3:], x[-3:]) < 1e-3


def test_rows_more_than_two_billion_elements_apart():
    x = torch.empty(2**31 + 2048, dtype=torch.bfloat16, device=DEVICE).as_strided((3, 2048), (2**30, 1))
    x.copy_(normal(3, 2048))
    same(quant.per_token_cast(x, "e4m3", 128), reference.cast(x, "e4m3", (1, 128)))
