"""References for Engram."""

import itertools
from typing import Any

import torch

from tilewright.ops._versions import also_takes, tensor_at
from tilewright.ops.torch._numbers import fused_multiply_add, round_to_float32


def make_offsets(vocab_sizes: torch.Tensor) -> torch.Tensor:
    """Where each table starts, when those of a layer lie end to end."""
    sizes = vocab_sizes.flatten(1)
    return sizes.cumsum(1, dtype=torch.int32) - sizes


def engram_hash_ref(
    ngram_token_ids: torch.Tensor,
    multipliers: torch.Tensor,
    vocab_sizes: torch.Tensor,
    offsets: torch.Tensor,
    image_token_mask: torch.Tensor | None = None,
) -> torch.Tensor:
    terms = ngram_token_ids.long() * multipliers[:, None]
    hashes = torch.stack(list(itertools.accumulate(terms.unbind(2), torch.bitwise_xor))[1:], dim=2)
    rows = (hashes[..., None] % vocab_sizes[:, None]).flatten(2).int() + offsets[:, None]
    return rows if image_token_mask is None else torch.where(image_token_mask[:, None], -1, rows)


def _gate(
    hidden_states: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    weight_hidden: torch.Tensor,
    weight_embed: torch.Tensor,
    clamp_value: float,
    eps: float,
    save_for_backward: bool = False,
    image_token_mask: torch.Tensor | None = None,
) -> Any:
    x, keys = hidden_states.float(), k.float()
    dot = (x * keys * (weight_hidden.float() * weight_embed.float())).sum(-1)
    rstd_x, rstd_k = (torch.rsqrt(rows.square().mean(-1) + eps) for rows in (x, keys))
    score = dot * rstd_x * rstd_k * x.shape[-1] ** -0.5
    gate = torch.sigmoid(score.sign() * score.abs().clamp(min=clamp_value).sqrt())
    out = (x + gate[..., None] * v.float()[..., None, :]).to(hidden_states.dtype)
    if image_token_mask is not None:
        out = torch.where(image_token_mask[..., None, None], hidden_states, out)
    return (out, dot, gate, rstd_x, rstd_k) if save_for_backward else out


@also_takes(_gate, when=tensor_at(4))
def engram_gate_ref(
    hidden_states: torch.Tensor,
    kv: torch.Tensor,
    weight_hidden: torch.Tensor,
    weight_embed: torch.Tensor,
    clamp_value: float,
    eps: float,
    save_for_backward: bool = False,
    image_token_mask: torch.Tensor | None = None,
) -> Any:
    """The result, and with `save_for_backward` the other four of `engram_gate_fwd`. `k` and `v` may come apart."""
    rest = weight_hidden, weight_embed, clamp_value, eps, save_for_backward, image_token_mask
    return _gate(hidden_states, kv[..., :-1, :], kv[..., -1, :], *rest)


def engram_sinkhorn_momentum_update_ref(
    grad: torch.Tensor, momentum_buffer: torch.Tensor, beta1: float, nesterov: bool = True
) -> torch.Tensor:
    kept, added = round_to_float32(beta1), round_to_float32(1 - beta1)
    momentum = fused_multiply_add(momentum_buffer, kept, grad.float() * added)
    momentum_buffer.copy_(momentum)
    return fused_multiply_add(grad, added, momentum * kept) if nesterov else momentum


def engram_sinkhorn_step_ref(
    matrix: torch.Tensor, row_scale: torch.Tensor, col_scale: torch.Tensor, col_sumsq: torch.Tensor, eps: float
) -> torch.Tensor:
    """`engram_sinkhorn_step` and `engram_sinkhorn_step_reduce` together."""
    norms = torch.linalg.vector_norm(row_scale[:, None] * matrix * col_scale, dim=1)
    row_scale /= norms + eps
    torch.sum((row_scale[:, None] * matrix * col_scale).square(), dim=0, out=col_sumsq)
    return norms


def engram_sinkhorn_finalize_ref(
    matrix: torch.Tensor,
    row_scale: torch.Tensor,
    col_scale: torch.Tensor,
    eps: float,
    alpha: float,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    iterate = row_scale[:, None] * matrix * col_scale
    return torch.div(alpha * iterate, torch.linalg.vector_norm(iterate, dim=1, keepdim=True) + eps, out=out)
