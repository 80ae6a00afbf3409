"""Gates, which turn logits into experts and weights."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import (
    check_choice,
    check_integer,
    check_number,
    check_pair,
    check_tensor,
    check_together,
    require,
)
from tilewright.ops.moe._gate_backward import moe_topk_gate_backward
from tilewright.ops.moe._gate_kernel import Gate, gate_kernel
from tilewright.ops.moe._indices import check_ranks
from tilewright.ops.moe._topk import MOST_EXPERTS

_SCORINGS = ("sqrtsoftplus", "sigmoid", "softmax")
# In the order of the kernel's parameters.
_OPTIONAL = (
    "mask", "bias", "image_bias", "image_token_mask", "fix_routing_mask", "to_physical_map", "logical_count",
    "unmapped_topk_idx", "force_random", "scores",
)  # fmt: skip


def _route(
    logits: torch.Tensor,
    num_topk: int,
    shared: int,
    routed_scaling_factor: float,
    ep_rank: int,
    scoring: str,
    optional: dict[str, torch.Tensor | None],
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    groups: tuple[int, int] = (0, 0),
    split: tuple[int, int, int] = (0, 1, 1),
) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, experts = check_tensor("logits", logits, (2,))
    count = check_integer("num_topk", num_topk, 1, check_integer("logits.shape[1]", experts, 1, MOST_EXPERTS))
    shared = check_integer("num_shared_experts", shared, 0, MOST_EXPERTS)
    check_choice("scoring_func", scoring, _SCORINGS)
    check_together(to_physical_map=optional["to_physical_map"], logical_count=optional["logical_count"])
    given = frozenset([name for name, tensor in optional.items() if tensor is not None])
    require(
        "fix_routing_mask" not in given or "unmapped_topk_idx" in given, "`fix_routing_mask` needs `unmapped_topk_idx`"
    )
    if "mask" in given and len(check_tensor("mask", optional["mask"])) != 1:
        optional["mask"] = torch.flatten(optional["mask"])
    if out is None:
        shape = (tokens, count + shared)
        out = logits.new_empty(shape, dtype=torch.int64), logits.new_empty(shape, dtype=torch.float32)
    indices, weights = check_pair("out", out)
    numbers = check_number("routed_scaling_factor", routed_scaling_factor), check_integer("ep_rank", ep_rank, 0), *split
    kernel = gate_kernel(Gate(experts, count, shared, scoring, *groups, split[1] > 1, given))
    kernel(logits, indices, weights, *numbers, *map(optional.get, _OPTIONAL))
    return indices, weights


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, logits: torch.Tensor, count: int, shared: int, factor: float, rank: int, optional: dict[str, Any]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        tokens, experts = check_tensor("logits", logits, (2,))
        if optional["scores"] is None:
            optional["scores"] = logits.new_empty((tokens, experts))
        if optional["unmapped_topk_idx"] is None:
            shape = tokens, check_integer("num_topk", count, 1, MOST_EXPERTS)
            optional["unmapped_topk_idx"] = logits.new_empty(shape, dtype=torch.int64)
        indices, weights = _route(logits, count, shared, factor, rank, "sqrtsoftplus", optional)
        context.save_for_backward(optional["scores"], optional["unmapped_topk_idx"], weights)
        context.factor = factor
        return indices, weights

    @staticmethod
    @once_differentiable
    def backward(context: Any, _: torch.Tensor, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        scores, chosen, weights = context.saved_tensors
        routed = weights[:, : chosen.shape[1]], with_dense_rows(incoming)[:, : chosen.shape[1]]
        return moe_topk_gate_backward(scores, chosen, *routed, context.factor), None, None, None, None, None


def moe_topk_gate_forward(
    logits: torch.Tensor,
    num_topk: int,
    use_shared_as_routed: bool,
    num_shared_experts: int,
    routed_scaling_factor: float,
    ep_rank: int,
    scoring_func: str = "sqrtsoftplus",
    mask: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    image_bias: torch.Tensor | None = None,
    image_token_mask: torch.Tensor | None = None,
    fix_routing_mask: torch.Tensor | None = None,
    to_physical_map: torch.Tensor | None = None,
    logical_count: torch.Tensor | None = None,
    unmapped_topk_idx: torch.Tensor | None = None,
    force_random: torch.Tensor | None = None,
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    scores: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's experts as int64, best first, and their weights, which add up to `routed_scaling_factor`.

    Args:
        logits: float32 (tokens, experts).
        use_shared_as_routed: Append the shared experts, numbered after the others, each with weight 1.
        scoring_func: "sqrtsoftplus" or "sigmoid".
        mask: Tokens where it is False get -1 and weight 0.
        bias: Added to the scores for choosing, but not for weighing.
        image_bias: Takes the place of `bias` where `image_token_mask` is True.
        fix_routing_mask: Tokens where it is True keep the experts that are in `unmapped_topk_idx`.
        to_physical_map: int32, each expert's replicas, of which it has `logical_count`. Tokens take them in turn.
        unmapped_topk_idx: int64 (tokens, num_topk). Receives the experts before that mapping.
        force_random: Tokens where it is True get distinct random replicas, and random weights.
        out: The two results, if they exist already.
        scores: Receives the scores, for the backward pass. They are zero for masked and random tokens.
    """
    check_choice("scoring_func", scoring_func, _SCORINGS[:2])
    check_together(image_bias=image_bias, image_token_mask=image_token_mask)
    tensors = mask, bias, image_bias, image_token_mask, fix_routing_mask, to_physical_map, logical_count
    optional = dict(zip(_OPTIONAL, (*tensors, unmapped_topk_idx, force_random, scores), strict=True))
    shared = num_shared_experts if use_shared_as_routed else 0
    if out is None and scoring_func == "sqrtsoftplus" and wants_gradient(logits):
        indices, weights = _Gate.apply(logits, num_topk, shared, routed_scaling_factor, ep_rank, optional)
        return indices, weights
    return _route(logits, num_topk, shared, routed_scaling_factor, ep_rank, scoring_func, optional, out)


def top2_sum_gate(
    logits: torch.Tensor,
    bias: torch.Tensor,
    num_topk: int,
    num_topk_groups: int,
    num_groups: int,
    use_shared_as_routed: bool,
    num_shared_experts: int,
    routed_scaling_factor: float,
    ep_rank: int,
    num_ep_ranks: int,
    tp_rank: int,
    num_tp_ranks: int,
    scoring_func: str,
    mask: torch.Tensor | None = None,
    fix_routing_mask: torch.Tensor | None = None,
    to_physical_map: torch.Tensor | None = None,
    logical_count: torch.Tensor | None = None,
    unmapped_topk_idx: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`moe_topk_gate_forward` within the best `num_topk_groups` groups, followed by `mask_indices_by_tp`.

    A group scores the sum of its best two. `scoring_func` may also be "softmax", whose bias applies to the logits.
    """
    _, experts = check_tensor("logits", logits, (2,))
    groups = check_integer("num_groups", num_groups, 0, experts)
    kept = check_integer("num_topk_groups", num_topk_groups, min(groups, 1), groups)
    require(experts % max(groups, 1) == 0, "`num_groups` must divide the number of experts")
    require(kept == groups or experts >= 2 * groups, "`num_groups` must leave at least two experts in each group")
    spare = 0 if to_physical_map is None else check_tensor("to_physical_map", to_physical_map, (2,))[1] - 1
    split = check_ranks(experts + spare, num_ep_ranks, tp_rank, num_tp_ranks)
    optional = {
        "mask": mask,
        "bias": bias,
        "fix_routing_mask": fix_routing_mask,
        "to_physical_map": to_physical_map,
        "logical_count": logical_count,
        "unmapped_topk_idx": unmapped_topk_idx,
    }
    settings = (
        num_shared_experts if use_shared_as_routed else 0,
        routed_scaling_factor,
        ep_rank,
        str(scoring_func).lower(),
    )
    return _route(logits, num_topk, *settings, optional, None, (0, 0) if kept == groups else (groups, kept), split)
