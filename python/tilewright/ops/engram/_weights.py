"""The gate's two norm weights, which only ever act as their product."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops import _sums
from tilewright.ops._checks import FLOATS, by_token, check_tensor
from tilewright.ops._launch import kernel_factory
from tilewright.ops._tiling import load_part

_TILE = 512


@kernel_factory
def _fuse_kernel(dtype: torch.dtype) -> Any:
    count = T.dynamic("count")
    Weight = T.Tensor((count,), T.dtype(dtype))

    @T.prim_func
    def fused_weight(weight_hidden: Weight, weight_embed: Weight, out: T.Tensor((count,), T.float32)) -> None:
        with T.Kernel(T.ceildiv(count, _TILE), threads=128) as block:
            for i in T.Parallel(_TILE):
                index = block * _TILE + i
                out[index] = T.float32(weight_hidden[index]) * T.float32(weight_embed[index])

    return fused_weight


def fused_weight(weight_hidden: torch.Tensor, weight_embed: torch.Tensor) -> torch.Tensor:
    """Their product, in float32."""
    shape = check_tensor("weight_hidden", weight_hidden, dtypes=FLOATS)
    weights = by_token("weight_hidden", weight_hidden, shape), by_token("weight_embed", weight_embed, shape)
    out = weight_hidden.new_empty(shape, dtype=torch.float32)
    _fuse_kernel(weight_hidden.dtype)(*weights, out.view(-1))
    return out


@kernel_factory
def _reduce_kernel(count: int, dtype: torch.dtype) -> Any:
    Weight, Gradient = T.Tensor((count,), T.dtype(dtype)), T.Tensor((count,), T.float32)

    @T.prim_func
    def grad_w_reduce(
        grad_w_partial: T.Tensor((T.dynamic("blocks"), count), T.float32),
        weight_hidden: Weight,
        weight_embed: Weight,
        grad_weight_hidden: Gradient,
        grad_weight_embed: Gradient,
    ) -> None:
        with T.Kernel(T.ceildiv(count, _sums.COLUMNS), threads=_sums.THREADS) as block:
            left = block * _sums.COLUMNS
            # Loaded first, so that their latency passes with that of the partial sums.
            hidden, embed, hidden_grad, embed_grad = (
                load_part(each, (left,), _sums.COLUMNS)
                for each in (weight_hidden, weight_embed, grad_weight_hidden, grad_weight_embed)
            )
            sums = _sums.column_sums(grad_w_partial, left)
            for j in T.Parallel(_sums.COLUMNS):
                grad_weight_hidden[left + j] = hidden_grad[j] + sums[j] * T.float32(embed[j])
                grad_weight_embed[left + j] = embed_grad[j] + sums[j] * T.float32(hidden[j])

    return grad_w_reduce


def grad_w_reduce(
    grad_w_partial: torch.Tensor,
    weight_hidden: torch.Tensor,
    weight_embed: torch.Tensor,
    grad_weight_hidden: torch.Tensor,
    grad_weight_embed: torch.Tensor,
) -> None:
    """Sum the partial gradients of `engram_gate_bwd`, and add each weight's share into its float32 gradient."""
    blocks, *shape = check_tensor("grad_w_partial", grad_w_partial, (3,))
    partial = by_token("grad_w_partial", grad_w_partial, (blocks,), *shape).flatten(1)
    check_tensor("weight_hidden", weight_hidden, dtypes=FLOATS)
    _reduce_kernel(partial.shape[1], weight_hidden.dtype)(
        partial,
        by_token("weight_hidden", weight_hidden, shape),
        by_token("weight_embed", weight_embed, shape),
        by_token("grad_weight_hidden", grad_weight_hidden, shape),
        by_token("grad_weight_embed", grad_weight_embed, shape),
    )
