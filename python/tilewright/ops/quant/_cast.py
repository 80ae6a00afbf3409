"""Conversion with no scales."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient
from tilewright.ops._checks import FLOATS, check_choice, check_tensor, require
from tilewright.ops._launch import kernel_factory
from tilewright.ops._random import round_stochastically

_DTYPES = (*FLOATS, torch.float8_e4m3fn, torch.float8_e5m2)
_TILE = 4096


@kernel_factory
def _kernel(source: torch.dtype, target: torch.dtype, is_stochastic: bool) -> Any:
    count = T.dynamic("count", T.int64)

    @T.prim_func
    def cast(x: T.Tensor((count,), T.dtype(source)), out: T.Tensor((count,), T.dtype(target))) -> None:
        with T.Kernel(T.ceildiv(count, _TILE), threads=256) as block:
            first = T.int64(block) * _TILE
            tile = T.alloc_fragment((_TILE,), x.dtype)
            T.copy(x[first], tile)
            for i in T.Parallel(_TILE):
                out[first + i] = round_stochastically(tile[i], out.dtype, first + i) if is_stochastic else tile[i]

    return cast


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, dtype: torch.dtype, is_stochastic: bool) -> torch.Tensor:
        context.dtype = x.dtype
        return cast(x, dtype, is_stochastic)

    @staticmethod
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return cast(incoming.contiguous(), context.dtype), None, None


def cast(x: torch.Tensor, dtype: torch.dtype, stochastic_rounding: bool = False) -> torch.Tensor:
    """Convert a contiguous tensor, to nearest-even or stochastically. 8-bit results saturate, and keep NaN."""
    shape = check_tensor("x", x, dtypes=_DTYPES)
    check_choice("dtype", dtype, _DTYPES)
    require(x.is_contiguous(), "`x` must be contiguous")
    require(not stochastic_rounding or dtype.itemsize < x.itemsize, "`stochastic_rounding` needs a narrower `dtype`")
    if wants_gradient(x):
        return _Cast.apply(x, dtype, stochastic_rounding)
    out = x.new_empty(shape, dtype=dtype)
    _kernel(x.dtype, dtype, bool(stochastic_rounding))(x.view(-1), out.view(-1))
    return out
