"""What kernel tests take as their references on an NPU, written in plain torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    gate, value = self.float().chunk(2, dim)
    return (functional.silu(gate) * value).to(self.dtype)


def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int = -1) -> Tensor:
    """The gradient is taken as bare memory, whatever its shape."""
    gate, value = self.float().chunk(2, dim)
    gradient = grad_output.flatten()[: gate.numel()].reshape(gate.shape).float()
    of_gate = torch.ops.aten.silu_backward(gradient * value, gate)
    return torch.cat([of_gate, gradient * functional.silu(gate)], dim).to(self.dtype)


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


def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor,
    actual_seq_lengths_query: Tensor,
    actual_seq_lengths_kv: Tensor,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    attention_mode: int = 0,
) -> tuple[Tensor, None, None]:
    """Each query attends to the keys that it lists, in a paged cache of one head. Mode 3 also hides the future."""
    if (layout_query, layout_kv, sparse_block_size, key.shape[2]) != ("TND", "PA_BSND", 1, 1):
        raise ValueError("the stand-in takes only TND queries, and PA_BSND keys of one head that are listed singly")
    if query_rope is not None and key_rope is not None:
        query, key = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1)
    rows: list[Tensor] = []
    for pages, end, length in zip(block_table, actual_seq_lengths_query, actual_seq_lengths_kv, strict=True):
        for token in range(len(rows), int(end)):
            listed = sparse_indices[token, 0].long()
            listed = listed[(listed >= 0) & (listed < length - (end - 1 - token if sparse_mode == 3 else 0))]
            places = pages.long()[listed // key.shape[1]], listed % key.shape[1], 0
            weights = (query[token].float() @ key[places].float().T * scale_value).softmax(-1)
            rows.append(weights @ value[places].float())
    return torch.stack(rows).to(query.dtype), None, None


def _cross_entropy(input: Tensor, target: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """An NPU also takes labels of int32."""
    labels = target.long() if target.dtype == torch.int32 else target
    return functional.cross_entropy(input, labels, *arguments, **keywords)


def _exp(input: Tensor, **keywords: Any) -> Tensor:
    """On an NPU, torch and a kernel use one instruction and so agree to the bit. Here both round the exact value."""
    is_single = input.dtype == torch.float32 and not keywords
    return input.double().exp().float() if is_single else torch.exp(input, **keywords)


def _set_items(tensor: Tensor, index: Any, value: Any) -> None:
    """An NPU lets a tensor be assigned a part of itself."""
    is_shared = isinstance(value, Tensor) and value.untyped_storage() is tensor.untyped_storage()
    tensor[index] = value.clone() if is_shared else value


VARIANTS: dict[Any, Any] = {
    functional.cross_entropy: _cross_entropy,
    torch.exp: _exp,
    Tensor.exp: _exp,
    Tensor.__setitem__: _set_items,
}
OPERATORS = {name: value for name, value in globals().items() if name.startswith("npu_")}
