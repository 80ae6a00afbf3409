"""Those of torch_npu's operators that kernel tests take as their references, written in plain torch."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    gate, value = self.float().chunk(2, dim)
    return (functional.silu(gate) * value).to(self.dtype)


def npu_gelu_backward(grad_output: Tensor, self: Tensor, *, approximate: str = "none") -> Tensor:
    gradient: Tensor = torch.ops.aten.gelu_backward(grad_output.float(), self.float(), approximate=approximate)
    return gradient.to(self.dtype)


def npu_rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f'`rotary_mode` must be "half" or "interleave", not {rotary_mode!r}')
    axis = -2 if rotary_mode == "half" else -1
    first, second = self.float().unflatten(-1, (2, -1) if rotary_mode == "half" else (-1, 2)).unbind(axis)
    return (self.float() * r1 + torch.stack([-second, first], axis).flatten(-2) * r2).to(self.dtype)


def npu_moe_token_permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None) -> tuple[Tensor, Tensor]:
    """The tokens in the order of their experts, and the row that each choice of an expert went to."""
    order = indices.flatten().argsort(stable=True)
    choices = indices.numel() // len(tokens)
    return tokens.float()[order[: num_out_tokens or None] // choices].to(tokens.dtype), order.argsort().int()


def npu_moe_token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
    rows = permuted_tokens.float()[sorted_indices.flatten().long()]
    if probs is not None:
        rows = (rows.unflatten(0, probs.shape) * probs.float().unsqueeze(-1)).sum(1)
    return rows.to(permuted_tokens.dtype)


OPERATORS = {name: value for name, value in globals().items() if name.startswith("npu_")}
