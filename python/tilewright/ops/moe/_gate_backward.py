"""The gradient of a gate's logits.

With scores `u`, chosen scores adding up to `D`, weights `w` and their gradients `g`, a chosen score's gradient is
`(factor * g - <g, w>) / D`. A balancing loss that reads each sequence's sum of `u / sum(u)`, with gradient `h`, adds
`(h - <h, u> / sum(u)) / sum(u)` to every score's. The slope of `u = sqrt(softplus(x))` is `(1 - exp(-u^2)) / 2u`.
"""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_choice, check_integer, check_number, check_tensor, check_together, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import RowTiling, alloc_rows
from tilewright.ops.moe._indices import SMALLEST_SUM
from tilewright.ops.moe._topk import MOST_EXPERTS, tile_experts


@T.macro
def _row_sums(tiling: RowTiling, term: Any) -> Any:
    terms, sums = alloc_rows(tiling, T.float32), T.alloc_fragment((tiling.rows,), T.float32)
    for i, j in T.Parallel(*tiling.shape):
        terms[i, j] = term(i, j)
    T.reduce_sum(terms, sums, dim=1)
    return sums


@kernel_factory
def _kernel(experts: int, count: int, is_balanced: bool) -> Any:
    tokens, sequences = T.dynamic("tokens, sequences")
    tiling = tile_experts(experts, 8, run=4)
    slots = tiling.alongside(count)

    @T.prim_func
    def topk_routing_backward(
        scores: strided("scores", (tokens, experts), T.float32),
        topk_idx: strided("topk_idx", (tokens, count), T.int64),
        topk_weights: strided("topk_weights", (tokens, count), T.float32),
        grad_topk_weights: strided("grad_topk_weights", (tokens, count), T.float32),
        mask: T.Tensor((tokens,), T.bool),
        grad_scores_sum: T.Tensor((sequences, experts), T.float32),
        out: T.Tensor((tokens, experts), T.float32),
        routed_scaling_factor: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, tiling.rows), threads=tiling.threads) as block:
            top = block * tiling.rows
            u, gradients = alloc_rows(tiling, T.float32), alloc_rows(tiling, T.float32)
            T.copy(scores[top, 0], u)

            named, incoming, weights = (alloc_rows(slots, dtype) for dtype in (T.int64, T.float32, T.float32))
            for source, tile in ((topk_idx, named), (grad_topk_weights, incoming), (topk_weights, weights)):
                T.copy(source[top, 0], tile)

            def if_chosen(i: Any, slot: Any, value: Any) -> Any:
                return T.Select(T.And(slot < count, named[i, slot] >= 0), value, 0.0)

            totals = _row_sums(slots, lambda i, j: if_chosen(i, j, scores[top + i, named[i, j]]))
            dots = _row_sums(slots, lambda i, j: if_chosen(i, j, incoming[i, j] * weights[i, j]))
            # Each row's slots are scattered by one thread, in order, since an expert may be named twice. It finds them
            # in shared memory, so that it waits for no tensor. A slot that names no expert adds 0 to the first.
            places, shares = T.alloc_shared(slots.shape, T.int32), T.alloc_shared(slots.shape, T.float32)
            for i, j in T.Parallel(*slots.shape):
                is_expert = T.And(named[i, j] >= 0, named[i, j] < experts)
                share = (routed_scaling_factor * incoming[i, j] - dots[i]) * (1.0 / (totals[i] + SMALLEST_SUM))
                places[i, j], shares[i, j] = (
                    T.Select(is_expert, T.int32(named[i, j]), 0),
                    T.Select(is_expert, share, 0.0),
                )
            routed = T.alloc_shared(tiling.shape, T.float32)
            T.clear(routed)
            for i in T.Parallel(tiling.rows):
                for slot in T.unroll(count):
                    routed[i, places[i, slot]] += shares[i, slot]
            T.copy(routed, gradients)

            if is_balanced:
                h = alloc_rows(tiling, T.float32)
                for i, j in T.Parallel(*tiling.shape):
                    h[i, j] = grad_scores_sum[(top + i) // (tokens // sequences), j]
                inverses = _row_sums(tiling, lambda i, j: u[i, j])
                means = _row_sums(tiling, lambda i, j: h[i, j] * u[i, j])
                for i in T.Parallel(tiling.rows):
                    inverses[i] = T.Select(mask[top + i], 1.0 / inverses[i], 0.0)
                for i, j in T.Parallel(*tiling.shape):
                    gradients[i, j] += (h[i, j] - means[i] * inverses[i]) * inverses[i]
            for i, j in T.Parallel(*tiling.shape):
                square = u[i, j] * u[i, j]
                slope = T.Select(square < 2.0**-30, u[i, j], -T.expm1(-square) * T.fast_rcp(u[i, j]))
                out[top + i, j] = 0.5 * slope * gradients[i, j]

    return topk_routing_backward


def moe_topk_gate_backward(
    scores: torch.Tensor,
    topk_idx: torch.Tensor,
    topk_weights: torch.Tensor,
    grad_topk_weights: torch.Tensor,
    routed_scaling_factor: float,
    scoring_func: str = "sqrtsoftplus",
    mask: torch.Tensor | None = None,
    grad_scores_sum: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The gradient of the logits of `moe_topk_gate_forward`, from its `scores`, `unmapped_topk_idx` and routed weights.

    `grad_scores_sum` is (sequences, experts), the gradient of each sequence's sum of normalised scores over the
    tokens in `mask`. The tokens are split equally among the sequences.
    """
    check_choice("scoring_func", scoring_func, ("sqrtsoftplus",))
    tokens, experts = check_tensor("scores", scores, (2,))
    check_integer("scores.shape[1]", experts, 1, MOST_EXPERTS)
    count = check_integer("topk_idx.shape[1]", check_tensor("topk_idx", topk_idx, (2,))[1], 1, experts)
    check_together(mask=mask, grad_scores_sum=grad_scores_sum)
    if mask is not None and tokens:
        sequences, _ = check_tensor("grad_scores_sum", grad_scores_sum, (2,))
        require(sequences and tokens % sequences == 0, "the rows of `grad_scores_sum` must divide the tokens equally")
    out = scores.new_empty((tokens, experts)) if out is None else out
    factor = check_number("routed_scaling_factor", routed_scaling_factor)
    kernel = _kernel(experts, count, mask is not None)
    kernel(scores, topk_idx, topk_weights, grad_topk_weights, mask, grad_scores_sum, out, factor)
    return out
