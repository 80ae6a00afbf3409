"""References for SwiGLU, RMSNorm and rotary embedding."""

import math

import torch
from torch.nn.functional import pad

from tilewright.ops._versions import also_takes, has_weights_by_token
from tilewright.ops.config import get_token_alignment
from tilewright.ops.torch._casts import cast_back
from tilewright.ops.torch._numbers import divide, exponential, fused_multiply_add
from tilewright.ops.utils import align


def get_mapping_from_psum(
    x: torch.Tensor, psum_num_tokens_per_expert: torch.Tensor | None, alignment: int | None = None
) -> torch.Tensor:
    """Whether each row of `x` belongs to an expert."""
    owned = x.new_zeros(x.shape[0], dtype=torch.bool)
    start = 0
    for end in [x.shape[0]] if psum_num_tokens_per_expert is None else psum_num_tokens_per_expert.tolist():
        owned[start:end] = True
        start = align(end, alignment or get_token_alignment())
    return owned


def _row_weights(topk_weights: torch.Tensor, factor: float | None) -> torch.Tensor:
    return (topk_weights if factor is None else topk_weights * factor)[:, None]


def _gather(weights: torch.Tensor, pos_to_token_topk: torch.Tensor) -> torch.Tensor:
    return pad(weights.flatten(), (0, 1))[pos_to_token_topk]  # Index -1 finds the zero.


def _forward_with_weights_by_token(
    x: torch.Tensor,
    pos_to_token_topk: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    swiglu_clamp_value: float | None = None,
    clamped_count: torch.Tensor | None = None,
) -> torch.Tensor:
    weights = None if topk_weights is None else _gather(topk_weights, pos_to_token_topk)
    counts = None if clamped_count is None else clamped_count.new_zeros(4)
    out = swiglu_forward(x, None, weights, None, swiglu_clamp_value, counts)
    if clamped_count is not None:
        clamped_count += counts[:3]
    return out


@also_takes(_forward_with_weights_by_token, when=has_weights_by_token(2))
def swiglu_forward(
    x: torch.Tensor,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    clamped_count: torch.Tensor | None = None,
) -> torch.Tensor:
    """In float32."""
    gate, up = x.float().tensor_split(2, dim=1)
    limit = math.inf if clamp_value is None else clamp_value
    if clamped_count is not None:
        owned = get_mapping_from_psum(x, psum_num_tokens_per_expert)
        kinds = gate > limit, up > limit, up < -limit, torch.ones_like(up, dtype=torch.bool)
        clamped_count += torch.stack([kind[owned].sum() for kind in kinds])
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    out = gate / (1 + exponential(-gate)) * up
    return out if topk_weights is None else out * _row_weights(topk_weights, routed_scaling_factor)


def _backward_with_weights_by_token(
    x: tuple[torch.Tensor, torch.Tensor],
    grad_out: torch.Tensor,
    weight: torch.Tensor,
    pos_to_token_topk: torch.Tensor,
    token_topk_to_pos: torch.Tensor,
    num_per_channels: int,
    swiglu_clamp_value: float | None = None,
) -> tuple[torch.Tensor, ...]:
    rows, weights = cast_back(x, "fp32", (1, num_per_channels)), _gather(weight, pos_to_token_topk)
    x_grad, by_row, out = swiglu_backward(rows, grad_out, None, weights, None, swiglu_clamp_value)
    return out, x_grad, _gather(by_row, token_topk_to_pos)


@also_takes(_backward_with_weights_by_token, when=lambda arguments, _: arguments and isinstance(arguments[0], tuple))
def swiglu_backward(
    x: torch.Tensor,
    grad_out: torch.Tensor,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    alignment: int | None = None,
) -> tuple[torch.Tensor, ...]:
    """In float32: the gradient of `x`, that of the weights if there are any, and the forward result."""
    given_gate, given_up = x.float().tensor_split(2, dim=1)
    limit = math.inf if clamp_value is None else clamp_value
    gate, up = given_gate.clamp(max=limit), given_up.clamp(-limit, limit)
    owned = get_mapping_from_psum(x, psum_num_tokens_per_expert, alignment)
    weights = 1.0
    if topk_weights is not None:
        weights = torch.where(owned[:, None], _row_weights(topk_weights, routed_scaling_factor), 0.0)
    sigmoid = divide(1.0, 1 + exponential(-gate))
    common = grad_out.float() * weights * sigmoid
    gate_grad = torch.where(given_gate > limit, 0.0, common * up * fused_multiply_add(gate, 1 - sigmoid, 1.0))
    x_grad = torch.cat([gate_grad, torch.where(given_up.abs() > limit, 0.0, common * gate)], dim=1)
    out = swiglu_forward(x, clamp_value=clamp_value)
    if topk_weights is None:
        return x_grad, out
    sums = torch.where(owned, (grad_out.float() * out).sum(1), 0.0)
    return x_grad, _row_weights(sums, routed_scaling_factor)[:, 0], out * weights


def norm_forward_ref(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    eps: float,
    residual: torch.Tensor | None = None,
    out_scale: float = 1.0,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    total = x if residual is None else x + residual
    rstd = torch.rsqrt(total.float().square().mean(-1) + eps)
    gain = out_scale if weight is None else weight.float() * out_scale
    return (total.float() * rstd[..., None] * gain).to(x.dtype), rstd, total


def norm_backward_ref(
    out_grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    rstd: torch.Tensor,
    residual_out_grad: torch.Tensor | None = None,
    out_scale: float = 1.0,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight's gradient is in float32."""
    normalized, gradient = x.float() * rstd[:, None], out_grad.float() * out_scale
    weighted = gradient if weight is None else gradient * weight.float()
    x_grad = (weighted - normalized * (normalized * weighted).mean(1, keepdim=True)) * rstd[:, None]
    if residual_out_grad is not None:
        x_grad = x_grad + residual_out_grad.float()
    return x_grad.to(x.dtype), None if weight is None else (normalized * gradient).sum(0)


def rotary_embedding_ref(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    positions: torch.Tensor | None = None,
    seqlen_offsets: int = 0,
    interleaved: bool = False,
    conjugate: bool = False,
) -> torch.Tensor:
    """A new tensor. Channels beyond twice the width of `cos` are copied."""
    rows = (torch.arange(x.shape[-3], device=x.device) if positions is None else positions) + seqlen_offsets
    cosines, sines = cos[rows].unsqueeze(-2), (-sin if conjugate else sin)[rows].unsqueeze(-2)
    half = cos.shape[-1]
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    )
    a, b, out = x[..., first].float(), x[..., second].float(), x.clone()
    out[..., first], out[..., second] = a * cosines - b * sines, a * sines + b * cosines
    return out
