"""References for the gates."""

import math

import torch

from tilewright.ops.torch._routing import mask_indices_by_tp


def stable_topk(scores: torch.Tensor, num_topk: int) -> torch.Tensor:
    """The first indices of a stable descending sort. Adding zero leaves no negative zero for a radix sort to see."""
    order = torch.sort(scores + 0.0, dim=1, descending=True, stable=True).indices[:, :num_topk]
    return order.new_empty(order.shape).copy_(order)


def topk_sum_and_topk_group_idx(scores: torch.Tensor, num_group_sum_topk: int, num_topk_groups: int) -> torch.Tensor:
    return stable_topk(scores.float().topk(num_group_sum_topk).values.sum(-1), num_topk_groups)


def sqrt_softplus_ref(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.softplus(x).sqrt()


def _scores(logits: torch.Tensor, scoring_func: str) -> torch.Tensor:
    functions = {"sqrtsoftplus": sqrt_softplus_ref, "sigmoid": torch.sigmoid, "softmax": lambda x: x.softmax(1)}
    return functions[scoring_func.lower()](logits)


def _route(
    scores: torch.Tensor,
    chosen: torch.Tensor,
    shared: int,
    factor: float,
    ep_rank: int,
    mask: torch.Tensor | None,
    fix_routing_mask: torch.Tensor | None,
    to_physical_map: torch.Tensor | None,
    logical_count: torch.Tensor | None,
    unmapped_topk_idx: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, experts = scores.shape
    is_active = (scores.new_ones(tokens, dtype=torch.bool) if mask is None else mask).reshape(tokens, 1)
    if fix_routing_mask is not None:
        chosen = torch.where(fix_routing_mask[:, None], unmapped_topk_idx, chosen)
    if unmapped_topk_idx is not None:
        unmapped_topk_idx.copy_(torch.where(is_active, chosen, -1))
    picked = scores.gather(1, chosen.clamp(min=0))
    weights = torch.cat([picked / (picked.sum(1, keepdim=True) + 1e-20) * factor, picked.new_ones(tokens, shared)], 1)
    chosen = torch.cat(
        [chosen, torch.arange(experts, experts + shared, device=scores.device).expand(tokens, shared)], 1
    )
    if to_physical_map is not None and logical_count is not None:
        turns = ep_rank + 23333 * torch.arange(tokens, device=scores.device)[:, None]
        chosen = torch.where(chosen >= 0, to_physical_map[chosen, turns % logical_count[chosen]], chosen)
    return torch.where(is_active, chosen, -1), torch.where(is_active, weights, 0.0)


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
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    scores = _scores(logits, scoring_func)
    offsets = 0.0 if bias is None else bias
    if image_token_mask is not None:
        offsets = torch.where(image_token_mask[:, None], image_bias, offsets)
    settings = num_shared_experts if use_shared_as_routed else 0, routed_scaling_factor, ep_rank
    optional = mask, fix_routing_mask, to_physical_map, logical_count, unmapped_topk_idx
    indices, weights = _route(scores, stable_topk(scores + offsets, num_topk), *settings, *optional)
    return (indices, weights) if out is None else (out[0].copy_(indices), out[1].copy_(weights))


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
    scores = _scores(logits, scoring_func)
    merits = (logits if scoring_func.lower() == "softmax" else scores) + bias
    if num_topk_groups != num_groups:
        grouped = merits.unflatten(1, (num_groups, -1))
        kept = topk_sum_and_topk_group_idx(grouped, 2, num_topk_groups)
        is_kept = grouped.new_zeros(grouped.shape[:2], dtype=torch.bool).scatter(1, kept, True)
        merits = torch.where(is_kept[..., None], grouped, -math.inf).flatten(1)
    settings = num_shared_experts if use_shared_as_routed else 0, routed_scaling_factor, ep_rank
    optional = mask, fix_routing_mask, to_physical_map, logical_count, unmapped_topk_idx
    indices, weights = _route(scores, stable_topk(merits, num_topk), *settings, *optional)
    places = logits.shape[1] + (0 if to_physical_map is None else to_physical_map.shape[1] - 1)
    return mask_indices_by_tp(indices, places, num_ep_ranks, tp_rank, num_tp_ranks), weights


def moe_topk_gate_backward(
    scores: torch.Tensor,
    topk_idx: torch.Tensor,
    topk_weights: torch.Tensor,
    grad_topk_weights: torch.Tensor,
    routed_scaling_factor: float,
    scoring_func: str = "sqrtsoftplus",
    mask: torch.Tensor | None = None,
    grad_scores_sum: torch.Tensor | None = None,
) -> torch.Tensor:
    """By autograd in float64 as far as the scores, whose slope is then written in terms of themselves."""
    with torch.enable_grad():
        leaf = scores.detach().double().requires_grad_()
        picked = torch.where(topk_idx >= 0, leaf.gather(1, topk_idx.clamp(min=0)), 0.0)
        loss = (picked / (picked.sum(1, keepdim=True) + 1e-20) * routed_scaling_factor * grad_topk_weights).sum()
        if grad_scores_sum is not None and mask is not None and len(scores):
            per_token = grad_scores_sum.repeat_interleave(len(scores) // len(grad_scores_sum), 0)
            loss = loss + (leaf[mask] / leaf[mask].sum(1, keepdim=True) * per_token[mask]).sum()
        (gradient,) = torch.autograd.grad(loss, leaf)
    wide = leaf.detach()
    return (gradient * torch.where(wide > 0, -torch.expm1(-wide * wide) / (2 * wide), 0.0)).to(scores.dtype)
