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

            def if_chosen(i: Any, slot: Any, value: Any) -> Any:
                return T.Select(T.And(slot < count, topk_idx[top + i, slot] >= 0), value, 0.0)

            totals = _row_sums(slots, lambda i, j: if_chosen(i, j, scores[top + i, topk_idx[top + i, j]]))
            dots = _row_sums(
                slots, lambda i, j: if_chosen(i, j, grad_topk_weights[top + i, j] * topk_weights[top + i, j])
            )
            # Each row's slots are scattered by one thread, in order, since an expert may be named twice.
            routed = T.alloc_shared(tiling.shape, T.float32)
            T.clear(routed)
            for i in T.Parallel(tiling.rows):
                inverse = 1.0 / (totals[i] + SMALLEST_SUM)
                for slot in T.unroll(count):
                    expert = topk_idx[top + i, slot]
                    if 0 <= expert < experts:
                        routed[i, expert] += (
                            routed_scaling_factor * grad_topk_weights[top + i, slot] - dots[i]
                        ) * inverse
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
