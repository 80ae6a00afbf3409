import math

import pytest
import torch
from operator_support import DEVICE, PACKED, coins, floats, integers, normal, refuses, same, within_wider
from torch.testing import assert_close

from tilewright.ops import moe
from tilewright.ops import torch as reference


@pytest.mark.parametrize(("experts", "count"), [(256, 8), (72, 6), (1025, 33), (3, 3)])
def test_topk_gate_is_a_stable_sort(experts, count):
    scores = (floats(37, experts) * 2).round()
    scores[0], scores[1], scores[2, ::2] = -math.inf, math.inf, math.nan
    scores[3] = 0 * scores[3]
    scores[20:] = floats(17, experts)
    for view in (scores, within_wider(scores, 1), scores[:0]):
        same(moe.topk_gate(view, count), reference.stable_topk(view, count))


@pytest.mark.parametrize("summed", [1, 2])
def test_best_groups(summed):
    scores = (floats(37, 12, 6) * 2).round()
    scores[0, 5, 2], scores[1] = math.nan, -math.inf
    same(moe.topk_sum_and_topk_group_idx(scores, summed, 4), reference.topk_sum_and_topk_group_idx(scores, summed, 4))


def routing_options(tokens, experts, count, shared):
    return {
        "mask": coins(tokens) | coins(tokens),
        "fix_routing_mask": coins(tokens),
        "to_physical_map": integers(0, experts + 4, experts + shared, 5, dtype=torch.int32),
        "logical_count": integers(1, 6, experts + shared, dtype=torch.int32),
        "unmapped_topk_idx": within_wider(integers(-1, experts, tokens, count)),
    }


def check_gate(name, *arguments, **options):
    copies = {name: tensor.clone() for name, tensor in options.items()}
    indices, weights = getattr(moe, name)(*arguments, **options)
    expected = getattr(reference, name)(*arguments, **copies)
    same(indices, expected[0])
    assert_close(weights, expected[1], rtol=1e-5, atol=0)
    assert_close(options, copies, rtol=0, atol=0)


def test_gate_forward():
    logits = floats(37, 256) * 10
    logits[0], logits[1] = 0, -200
    for view in (logits, logits[:0]):
        check_gate("moe_topk_gate_forward", view, 8, False, 1, 2.5, 0)


def test_gate_forward_with_every_option():
    biases = {"bias": floats(72), "image_bias": floats(72), "image_token_mask": coins(45)}
    check_gate("moe_topk_gate_forward", floats(45, 72), 6, True, 2, 2.5, 3, **biases, **routing_options(45, 72, 6, 2))


def test_gate_forward_saves_scores_and_routes_at_random():
    logits, is_random, mask = floats(200, 16), coins(200), coins(200) | coins(200)
    scores, unmapped = torch.empty_like(logits), integers(0, 1, 200, 4)
    places = {
        "to_physical_map": integers(0, 32, 16, 2, dtype=torch.int32),
        "logical_count": integers(2, 3, 16, dtype=torch.int32),
    }
    arguments = logits, 4, False, 0, 1.0, 0
    indices, weights = moe.moe_topk_gate(
        *arguments, mask=mask, unmapped_topk_idx=unmapped, force_random=is_random, scores=scores, **places
    )
    is_usual, drawn = mask & ~is_random, indices[mask & is_random]
    same(indices[~is_random], reference.moe_topk_gate_forward(*arguments, mask=mask, **places)[0][~is_random])
    assert_close(scores, reference.sqrt_softplus_ref(logits) * is_usual[:, None])
    assert (unmapped[~is_usual] == -1).all()
    assert (indices[~mask] == -1).all()
    assert (drawn.sort().values.diff() > 0).all()
    assert drawn.unique().tolist() == list(range(32))
    assert abs(weights[mask & is_random].mean() - 0.5) < 0.1


@pytest.mark.parametrize(("experts", "groups", "scoring"), [(256, (4, 8), "sigmoid"), (36, (2, 3), "softmax")])
def test_grouped_gate(experts, groups, scoring):
    arguments = floats(29, experts), floats(experts), 6, *groups, True, 1, 2.5, 1, 4, 1, 2, scoring
    check_gate("top2_sum_gate", *arguments, **routing_options(29, experts, 6, 1))


@pytest.mark.parametrize(("experts", "is_balanced"), [(256, False), (72, True)])
def test_gate_backward(experts, is_balanced):
    mask = coins(30) | coins(30)
    scores = reference.sqrt_softplus_ref(floats(30, experts) * 8) * mask[:, None]
    indices = torch.where(mask[:, None], integers(-1, 12, 30, 6), -1)
    picked = scores.gather(1, indices.clamp(min=0)) * (indices >= 0)
    arguments = scores, indices, picked / (picked.sum(1, keepdim=True) + 1e-20) * 2.5, floats(30, 6), 2.5
    options = {"mask": mask, "grad_scores_sum": floats(3, experts)} if is_balanced else {}
    actual = moe.moe_topk_gate_backward(*arguments, **options)
    expected = reference.moe_topk_gate_backward(*arguments, **options)
    assert_close(actual, expected, rtol=1e-5, atol=1e-5 * float(expected.abs().max()))
    assert (actual[~mask] == 0).all()


@pytest.mark.parametrize("slots", [6, 9])
def test_normalize_weight(slots):
    weights = floats(50, slots).abs()
    weights[0], weights[1, 0] = 0, math.inf
    for view in (weights, weights[:0]):
        same(moe.normalize_weight(view), reference.normalize_weight(view))


@pytest.mark.parametrize("tokens", [333, 0])
def test_operators_on_indices(tokens):
    indices = integers(-1, 72, tokens, 6)
    same(moe.group_count(indices, 72), reference.group_count(indices, 72))
    same(moe.aux_fi(indices, 72, 4), reference.aux_fi(indices, 72, 4))
    same(moe.mask_indices_by_tp(indices, 72, 8, 1, 2), reference.mask_indices_by_tp(indices, 72, 8, 1, 2))
    actual, expected = indices % 7, indices % 7
    moe.inplace_unique_group_indices(actual, 7)
    reference.inplace_unique_group_indices(expected, 7)
    same(actual, expected)


@pytest.mark.parametrize(("tokens", "alignment"), [(11000, 128), (45, 1), (0, 16)])
def test_fused_mapping_is_a_stable_sort(tokens, alignment):
    indices = integers(-1, 8, tokens, 6)
    experts, token_of, slot_of, position_of, starts, ends, counts, listed = moe.get_fused_mapping(
        indices, 9, 0, alignment
    )
    expected = []
    for expert in range(9):
        assert starts[expert] == len(expected)
        expected += (indices.flatten() == expert).nonzero()[:, 0].tolist()
        expected += [-1] * (-len(expected) % alignment)
        assert ends[expert] == len(expected)
    assert slot_of.tolist() == expected
    assert listed == counts.tolist() == (ends - starts).tolist()
    same(token_of, slot_of // 6)
    same(experts, torch.where(slot_of >= 0, indices.flatten()[slot_of], -1).int())
    same(position_of >= 0, indices >= 0)
    assert position_of.flatten()[slot_of[slot_of >= 0]].tolist() == (slot_of >= 0).nonzero()[:, 0].tolist()
    unsynchronised = moe.get_fused_mapping(indices, 9, 0, alignment, force_no_sync=True)
    assert unsynchronised[2].tolist() == expected + [-1] * (len(unsynchronised[2]) - len(expected))


def mapping(tokens):
    pos_to_expert, _, _, slot_to_pos, *_ = moe.get_fused_mapping(integers(-1, 9, tokens, 6), 9, 0, 8)
    return slot_to_pos, pos_to_expert


@pytest.mark.parametrize(("tokens", "hidden"), [(11, 7168), (11, 35), (0, 35)])
def test_expand_and_reduce(tokens, hidden):
    x, weights, maps = normal(tokens, hidden), floats(tokens, 6), mapping(tokens)
    same(moe.expand_to_fused(x, *maps), reference.expand_to_fused(x, *maps))
    rows = normal(len(maps[1]), hidden)
    rows[maps[1] < 0], weights[maps[0] < 0] = math.nan, math.nan
    same(moe.reduce_fused(rows, weights, maps[0]), reference.reduce_fused(rows, weights, maps[0]))


@pytest.mark.parametrize("flags", [{}, PACKED])
def test_expand_with_scales(flags):
    arguments = reference.cast(normal(11, 576), "e4m3", (1, 32), **flags), 32, *mapping(11), bool(flags)
    same(moe.expand_to_fused_with_sf(*arguments), reference.expand_to_fused_with_sf(*arguments))


def test_reduce_scaled_rows_into_e4m3():
    slot_to_pos, pos_to_expert = mapping(11)
    x = normal(len(pos_to_expert), 256), floats(len(pos_to_expert))
    arguments = x, None, slot_to_pos, "e4m3", torch.tensor([200.0], device=DEVICE)
    same(moe.reduce_fused(*arguments), reference.reduce_fused(*arguments))


def test_bad_arguments_are_named():
    logits = floats(5, 256)
    settings = 8, False, 0, 2.5, 0
    calls = {
        "num_topk": lambda: moe.topk_gate(logits, 257),
        "scores": lambda: moe.topk_gate(logits[0], 1),
        "logits": lambda: moe.moe_topk_gate(logits.double(), *settings),
        "scoring_func": lambda: moe.moe_topk_gate(logits, *settings, "relu"),
        "image_bias": lambda: moe.moe_topk_gate(logits, *settings, image_bias=floats(256)),
        "fix_routing_mask": lambda: moe.moe_topk_gate(logits, *settings, fix_routing_mask=coins(5)),
        "num_groups": lambda: moe.top2_sum_gate(logits, floats(256), 8, 2, 7, False, 0, 1.0, 0, 1, 0, 1, "sigmoid"),
        "tp_rank": lambda: moe.mask_indices_by_tp(integers(0, 8, 4), 8, 2, 2, 2),
        "alignment": lambda: moe.get_fused_mapping(integers(0, 8, 4, 2), 8, 0, 0),
        "sf": lambda: moe.reduce_fused(logits, None, mapping(2)[0], sf=floats(1)),
    }
    for name, call in calls.items():
        with refuses(name):
            call()
