"""Engram and the hyper-connections, through their layers, with gradients from autograd on the references."""

import pytest
import torch
from operator_support import coins, floats, integers, normal, refuses, same, same_gradients
from torch.testing import assert_close

from tilewright.ops import engram, mhc, modeling
from tilewright.ops import torch as reference
from tilewright.ops.modeling.mhc import ops as steps
from tilewright.ops.testing.numeric import calc_diff

STREAMS, HIDDEN = 4, 72
LEADING = (2, 19)


def test_engram_hash():
    sizes = integers(10**5, 10**6, 2, 2, 3, dtype=torch.int32)
    inputs = integers(0, 10**5, 37, 3, dtype=torch.int32), integers(0, 2**62, 2, 3), sizes
    arguments = *inputs, reference.make_offsets(sizes), coins(37)
    same(engram.engram_hash(*arguments), reference.engram_hash_ref(*arguments))


def gate_inputs(tokens=9):
    return normal(tokens, 2, 200), normal(tokens, 3, 200), normal(2, 200), normal(2, 200)


def test_engram_gate_and_its_gradients():
    mask = coins(9)
    same_gradients(
        lambda *inputs: modeling.engram.engram_gate(*inputs, 1e-6, 1e-20, mask),
        lambda *inputs: reference.engram_gate_ref(*inputs, 1e-6, 1e-20, False, mask),
        gate_inputs(),
        1e-7,
    )


def test_engram_gate_in_place_with_keys_and_values_apart():
    x, kv, *weights = gate_inputs()
    k, v = kv[:, :2].contiguous(), kv[:, 2].contiguous()
    expected = reference.engram_gate_ref(x, k, v, *weights, 1e-6, 1e-20)
    engram.engram_gate_fwd(x, k, v, engram.fused_weight(*weights), 1e-20, 1e-6, False, inplace=True)
    assert calc_diff(x, expected) < 1e-8


def test_a_main_grad_takes_the_place_of_the_gradient():
    x, kv, first, second = gate_inputs()
    weights = first.requires_grad_(), second.requires_grad_()
    mask = coins(9)
    expected = torch.autograd.grad(modeling.engram.engram_gate(x, kv, *weights, 1e-6, 1e-20, mask).sum(), weights)
    first.main_grad = floats(2, 200).zero_()
    modeling.engram.engram_gate(x, kv, *weights, 1e-6, 1e-20, mask).sum().backward()
    assert first.grad is None
    same((first.main_grad.bfloat16(), second.grad), expected)


def test_engram_optimizer_steps():
    gradient, momentum = normal(50, 24), floats(50, 24)
    expected_momentum = momentum.clone()
    matrix = engram.engram_sinkhorn_momentum_update(gradient, momentum, 0.9)
    same(matrix, reference.engram_sinkhorn_momentum_update_ref(gradient, expected_momentum, 0.9))
    same(momentum, expected_momentum)

    rows, columns, sums, expected_sums = floats(50).abs(), floats(24).abs(), floats(24), floats(24)
    expected_rows = rows.clone()
    norms, partial = engram.engram_sinkhorn_step(matrix, rows, columns, 1e-6)
    engram.engram_sinkhorn_step_reduce(partial, sums)
    expected_norms = reference.engram_sinkhorn_step_ref(matrix, expected_rows, columns, expected_sums, 1e-6)
    assert_close((norms, rows, sums), (expected_norms, expected_rows, expected_sums))
    arguments = matrix, rows, columns, 1e-6, 2.0
    assert_close(engram.engram_sinkhorn_finalize(*arguments), reference.engram_sinkhorn_finalize_ref(*arguments))


def residual():
    return normal(*LEADING, STREAMS, HIDDEN)


def pre_inputs(count=24, scales=3):
    return residual(), floats(count, STREAMS * HIDDEN) * 0.05, floats(scales), floats(count)


def post_inputs():
    return normal(*LEADING, HIDDEN), residual(), floats(*LEADING, STREAMS, 1), floats(*LEADING, STREAMS, STREAMS)


STEPS = {
    "expand_to_mhc": (lambda: [normal(*LEADING, HIDDEN)], (STREAMS,), 0),
    "sinkhorn_normalize": (lambda: [floats(*LEADING, STREAMS, STREAMS)], (10, 1e-6), 1e-11),
    "mhc_head_compute_mix": (lambda: [floats(*LEADING, STREAMS), floats(1), floats(STREAMS)], (1e-2,), 1e-11),
    "mhc_pre_split_mixes": (lambda: [floats(*LEADING, 24), floats(3), floats(24)], (STREAMS, 2.0, 1e-2), 1e-11),
    "mhc_pre_apply_mix": (lambda: [residual(), floats(*LEADING, STREAMS, 1)], (), 1e-8),
    "mhc_post": (post_inputs, (), 1e-8),
    "mhc_pre_norm_fn": (lambda: [*pre_inputs()[:2], floats(STREAMS * HIDDEN)], (1e-6,), 1e-7),
}


@pytest.mark.parametrize("name", STEPS)
def test_step_and_its_gradients(name):
    inputs, numbers, limit = STEPS[name]
    ours, theirs = getattr(steps, name), getattr(reference, f"{name}_ref")
    same_gradients(lambda *x: ours(*x, *numbers), lambda *x: theirs(*x, *numbers), inputs(), limit)


def test_a_whole_layer_counts_every_reader_of_the_residual():
    def ours(x, *parameters):
        layer_input, mixes = modeling.mhc.mhc_pre(x, *parameters)
        return modeling.mhc.mhc_post(layer_input, x, *mixes) + x

    def theirs(x, fn, scale, base):
        projections = reference.mhc_pre_norm_fn_ref(x, fn, None, 1e-6)
        pre, post, comb = reference.mhc_pre_split_mixes_ref(projections, scale, base, STREAMS, 1.0, 1e-6)
        layer_input = reference.mhc_pre_apply_mix_ref(x, pre)
        return reference.mhc_post_ref(layer_input, x, post, reference.sinkhorn_normalize_ref(comb)) + x

    # The four terms of the residual's gradient are added in bfloat16, in another order.
    same_gradients(ours, theirs, pre_inputs(), 2e-5)


def test_fused_layers_give_the_bits_of_the_steps():
    inputs, weight = pre_inputs(), floats(STREAMS * HIDDEN)
    expected = modeling.mhc.mhc_pre(*inputs, norm_weight=weight)
    with torch.no_grad():
        same(modeling.mhc.mhc_pre(*inputs, norm_weight=weight), expected)


@pytest.mark.parametrize(("streams", "hidden"), [(STREAMS, HIDDEN), (3, 50), (8, 2056), (1, 8)])
@pytest.mark.parametrize(("layers", "finished"), [(1, 0), (2, 1), (4, 4), (10, 9)])
def test_recomputed_layers_match_the_single_steps(streams, hidden, layers, finished):
    pre = [floats(5, streams, 1) for _ in range(layers)]
    outputs = [normal(5, hidden) for _ in range(finished)]
    post, comb = ([floats(5, streams, columns) for _ in range(finished)] for columns in (1, streams))
    expected = [normal(5, streams, hidden)]
    for output, *mixes in zip(outputs, post, comb, strict=True):
        expected.append(mhc.mhc_post_fwd(output, expected[-1], *mixes))
    inputs, residuals = [normal(5, hidden) for _ in pre], [torch.empty_like(x) for x in expected[1:]]
    mhc.mhc_multilayer_recompute(expected[0], pre, outputs, post, comb, inputs, residuals)
    same((inputs, residuals), (list(map(steps.mhc_pre_apply_mix, expected, pre)), expected[1:]))


def test_no_tokens_give_empty_results():
    x, *parameters = pre_inputs()
    x = x[:, :0].requires_grad_()
    layer_input, mixes = modeling.mhc.mhc_pre(x, *(parameter.requires_grad_() for parameter in parameters))
    modeling.mhc.mhc_post(layer_input, x, *mixes).sum().backward()
    assert x.grad.shape == (2, 0, STREAMS, HIDDEN)
    assert not any(parameter.grad.any() for parameter in parameters)


def test_bad_arguments_are_named():
    x, kv, *weights = gate_inputs()
    with refuses("kv"):
        modeling.engram.engram_gate(x, kv[:, :2], *weights, 1e-6, 1e-20)
    with refuses("residual"):
        modeling.mhc.mhc_pre(residual().float(), *pre_inputs()[1:])
    with refuses("mix"):
        steps.mhc_pre_apply_mix(residual(), floats(*LEADING, STREAMS))
    with refuses("repeat"):
        steps.sinkhorn_normalize(floats(3, 4, 4), 0)
