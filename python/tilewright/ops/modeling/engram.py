"""The Engram gate, with autograd."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from tilewright.ops import engram
from tilewright.ops._checks import FLOATS, by_token, check_matrices, check_tensor
from tilewright.ops._versions import also_takes, tensor_at
from tilewright.ops.modeling import _main_grad

__all__ = ["EngramGateFn", "engram_gate"]


class EngramGateFn(torch.autograd.Function):
    """`engram_gate`, for callers that spell it `EngramGateFn.apply`."""

    @staticmethod
    def forward(
        context: Any,
        hidden_states: torch.Tensor,
        kv: torch.Tensor,
        weight_hidden: torch.Tensor,
        weight_embed: torch.Tensor,
        clamp_value: float,
        eps: float,
        image_token_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        leading, streams, hidden = check_matrices("hidden_states", hidden_states, FLOATS)
        rows = by_token("hidden_states", hidden_states.contiguous(), leading, streams, hidden)
        is_flat = len(check_tensor("kv", kv)) == len(leading) + 1
        trailing = ((streams + 1) * hidden,) if is_flat else (streams + 1, hidden)
        keys = by_token("kv", kv.contiguous(), leading, *trailing).view(rows.shape[0], streams + 1, hidden)
        mask = None if image_token_mask is None else image_token_mask.reshape(-1)
        fused = engram.fused_weight(weight_hidden, weight_embed)
        out, *saved = engram.engram_gate_fwd(rows, keys, fused, eps, clamp_value, True, mask)
        context.save_for_backward(weight_hidden, weight_embed, mask, rows, keys, fused, *saved)
        context.settings = clamp_value, kv.shape, _main_grad.find_buffers(weight_hidden, weight_embed)
        return out.view(hidden_states.shape)

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        weight_hidden, weight_embed, mask, rows, *saved = context.saved_tensors
        clamp_value, kv_shape, buffers = context.settings
        by_row = incoming.contiguous().view(rows.shape)
        x_grad, kv_grad, partial = engram.engram_gate_bwd(by_row, rows, *saved, clamp_value, mask)  # type: ignore[call-arg]
        gradients = _main_grad.accumulators(buffers, (weight_hidden, weight_embed))
        engram.grad_w_reduce(partial, weight_hidden, weight_embed, *gradients)
        returned = _main_grad.for_autograd(buffers, gradients)
        return x_grad.view(incoming.shape), kv_grad.view(kv_shape), *returned, None, None, None


def _gate_apart(
    hidden_states: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    weight_hidden: torch.Tensor,
    weight_embed: torch.Tensor,
    clamp_value: float,
    eps: float,
) -> torch.Tensor:
    kv = torch.cat([k.reshape(*v.shape[:-1], -1), v], dim=-1)
    return EngramGateFn.apply(hidden_states, kv, weight_hidden, weight_embed, clamp_value, eps, None)


@also_takes(_gate_apart, when=tensor_at(4))
def engram_gate(
    hidden_states: torch.Tensor,
    kv: torch.Tensor,
    weight_hidden: torch.Tensor,
    weight_embed: torch.Tensor,
    clamp_value: float,
    eps: float,
    image_token_mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """`engram_gate_fwd` over (..., streams, hidden). `kv` is (..., (streams + 1) * hidden), or comes as `k` and `v`.

    A weight that has a `main_grad` gets its gradient there, and none from autograd.
    """
    return EngramGateFn.apply(hidden_states, kv, weight_hidden, weight_embed, clamp_value, eps, image_token_mask)
