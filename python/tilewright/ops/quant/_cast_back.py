"""Dequantising."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_choice
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import tile_matrix
from tilewright.ops.quant._e5m6 import cast_back_from_e5m6
from tilewright.ops.quant._scaling import QuantTensor, Scaling, check_block, read_quantized, row_groups
from tilewright.ops.quant._tile_scales import scale_at
from tilewright.ops.utils import str_to_dtype

PLAIN_FORMATS = ("bf16", "fp16", "fp32")


@kernel_factory
def _kernel(hidden: int, scaling: Scaling, dtype: torch.dtype) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_matrix(hidden)

    @T.prim_func
    def cast_back(
        x: strided("x", (tokens, hidden), scaling.dtype),
        x_sf: scaling.declare("x_sf", tokens, hidden),
        out: T.Tensor((tokens, hidden), T.dtype(dtype)),
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            codes = T.alloc_fragment(tiling.shape, x.dtype)
            values = T.alloc_fragment(tiling.shape, out.dtype)
            T.copy(x[top, left], codes)
            for i, j in T.Parallel(*tiling.shape):
                values[i, j] = T.float32(codes[i, j]) * scale_at(x_sf, scaling, top + i, left + j)
            T.copy(values, out[top, left])

    return cast_back


def cast_back(
    x: QuantTensor, fmt: str, x_block_size: tuple[int, int], x_special_fmt: str | None = None
) -> torch.Tensor:
    """Each value times its block's scale, in float32, and then rounded to "bf16", "fp16" or "fp32"."""
    check_choice("fmt", fmt, PLAIN_FORMATS)
    check_choice("x_special_fmt", x_special_fmt, (None, "e5m6"))
    block = check_block("x_block_size", x_block_size)
    if x_special_fmt:
        return cast_back_from_e5m6(x, str_to_dtype(fmt), block)
    data, scales, scaling, tokens, hidden = read_quantized("x", x, block)
    out = data.new_empty((tokens, hidden), dtype=str_to_dtype(fmt))
    _kernel(hidden, scaling, out.dtype)(data, scales, out)
    return out


def per_token_cast_back(
    x: QuantTensor, fmt: str, num_per_channels: int, x_special_fmt: str | None = None
) -> torch.Tensor:
    """`cast_back` for groups along a row."""
    return cast_back(x, fmt, row_groups(num_per_channels), x_special_fmt)
