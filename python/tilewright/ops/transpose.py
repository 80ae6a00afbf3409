"""Transposing into contiguous memory."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import square_layout, store_turned

__all__ = ["batched_transpose", "transpose"]


@kernel_factory
def _kernel(dtype: torch.dtype, is_batched: bool) -> Any:
    batches, rows, columns = T.dynamic("batches, rows, columns")
    leading = (batches,) if is_batched else ()
    side = min(8, 16 // dtype.itemsize)
    shape = (16 * side, 256 // dtype.itemsize)

    @T.prim_func
    def transpose(
        x: strided("x", (*leading, rows, columns), dtype), out: T.Tensor((*leading, columns, rows), T.dtype(dtype))
    ) -> None:
        down, across = T.ceildiv(rows, shape[0]), T.ceildiv(columns, shape[1])
        with T.Kernel(down * across * (batches if is_batched else 1), threads=shape[0] * shape[1] // side**2) as block:
            batch = (block // down // across,) if is_batched else ()
            top, left = block % down * shape[0], block // down % across * shape[1]
            tile = T.alloc_fragment(shape, x.dtype)
            T.annotate_layout({tile: square_layout(shape, side, shape[1] // side)})
            T.copy(x[(*batch, top, left)], tile)
            store_turned(tile, side, out, (*batch, left, top))

    return transpose


class _Transpose(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: torch.Tensor) -> torch.Tensor:
        return _transpose(x, x.dim())

    @staticmethod
    def backward(_: Any, incoming: torch.Tensor) -> torch.Tensor:
        return _transpose(with_dense_rows(incoming), incoming.dim())


def _transpose(x: torch.Tensor, rank: int) -> torch.Tensor:
    *batch, rows, columns = check_tensor("x", x, (rank,))
    require(not x.dtype.is_complex, "`x` must not be complex")
    if wants_gradient(x):
        return _Transpose.apply(x)
    out = x.new_empty((*batch, columns, rows))
    _kernel(x.dtype, bool(batch))(x, out)
    return out


def transpose(x: torch.Tensor) -> torch.Tensor:
    """`x.T.contiguous()`, for a matrix whose rows are dense."""
    return _transpose(x, 2)


def batched_transpose(x: torch.Tensor) -> torch.Tensor:
    """`x.mT.contiguous()`, for a batch of matrices whose rows are dense."""
    return _transpose(x, 3)
