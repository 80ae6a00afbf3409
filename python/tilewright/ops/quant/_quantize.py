"""The one kernel behind the per-token, per-block and per-channel casts, which differ only in their blocks."""

import enum
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import FLOATS, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._random import round_stochastically
from tilewright.ops._tiling import Tiling, alloc_tile, square_layout, tile_matrix
from tilewright.ops.quant._scaling import UNUSED, Quantized, QuantTensor, Scaling, check_block, read_quantized
from tilewright.ops.quant._tile_scales import (
    SQUARE_SIDE,
    SQUARED_SHAPE,
    choose_scales,
    scale_at,
    store_scales,
    store_tile,
)


class Task(enum.IntEnum):
    CAST = enum.auto()
    STOCHASTIC_CAST = enum.auto()
    TRANSPOSED_CAST = enum.auto()
    SCALES_ONLY = enum.auto()
    GIVEN_SCALES = enum.auto()
    ROUND_TRIP = enum.auto()


def _tile_for(hidden: int, scaling: Scaling) -> Tiling:
    if scaling.block[0] > 1:
        return tile_matrix(hidden, scaling.block, 8192)
    run = 16 if scaling.fmt == "e4m3" else 32  # Either way, 16 bytes of codes.
    return tile_matrix(hidden, scaling.block, 128 * run, run=run)


def tile_for_transposing(hidden: int, scaling: Scaling) -> Tiling:
    down = scaling.block[0]
    return tile_matrix(hidden, (max(128 // down, 1) * down, 64), 4096)


@T.macro
def alloc_for_transposing(shape: tuple[int, int]) -> Any:
    tile = T.alloc_fragment(shape, T.float32)
    if shape == SQUARED_SHAPE:
        T.annotate_layout({tile: square_layout(shape, SQUARE_SIDE)})
    return tile


@kernel_factory
def _kernel(hidden: int, dtype: torch.dtype, source: Scaling, scaling: Scaling, task: Task, gathers: bool) -> Any:
    tokens = T.dynamic("tokens")
    rows = T.dynamic("rows") if gathers else tokens
    is_requantized, is_transposed = source is not UNUSED, task == Task.TRANSPOSED_CAST
    down, across = scaling.block
    tiling = tile_for_transposing(hidden, scaling) if is_transposed else _tile_for(hidden, scaling)

    @T.prim_func
    def quantize(
        x: strided("x", (tokens, hidden), source.dtype if is_requantized else dtype),
        x_sf: source.declare("x_sf", tokens, hidden),
        pos_to_token: T.Tensor((rows,), T.int32),
        out: strided("out", (hidden, rows) if is_transposed else (rows, hidden), scaling.dtype),
        sf: scaling.declare("sf", rows, hidden),
        floor: T.float32,
    ) -> None:
        with T.Kernel(tiling.blocks(rows), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            tile = alloc_for_transposing(tiling.shape) if is_transposed else alloc_tile(tiling, T.float32)
            codes = T.alloc_fragment(tiling.shape, x.dtype)
            if gathers:
                T.annotate_safe_value({pos_to_token: -1})

            def token(i: Any) -> Any:
                return pos_to_token[top + i] if gathers else top + i

            for i, j in T.Parallel(*tiling.shape):
                codes[i, j] = x[token(i), left + j]
            for i, j in T.Parallel(*tiling.shape):
                value = T.float32(codes[i, j])
                tile[i, j] = value * scale_at(x_sf, source, token(i), left + j) if is_requantized else value

            if task == Task.GIVEN_SCALES:
                factors = T.alloc_fragment((tiling.rows // down, tiling.columns // across), T.float32)
                for i, j in T.Parallel(*factors.shape):
                    factors[i, j] = 1.0 / scale_at(sf, scaling, top + i * down, left + j * across)
            else:
                scales, factors = choose_scales(tile, scaling, floor, across == 1)
            if task not in (Task.GIVEN_SCALES, Task.ROUND_TRIP):
                store_scales(scales, sf, scaling, top, left)

            if task != Task.SCALES_ONLY:
                results = T.alloc_fragment(tiling.shape, x.dtype if task == Task.ROUND_TRIP else out.dtype)
                for i, j in T.Parallel(*tiling.shape):
                    factor = factors[i // down, j // across]
                    if is_requantized and across > 1:
                        # The two factors are joined first, which saves a product for each value.
                        scaled = T.float32(codes[i, j]) * (scale_at(x_sf, source, token(i), left + j) * factor)
                    else:
                        scaled = tile[i, j] * factor
                    if task == Task.ROUND_TRIP:
                        results[i, j] = T.float32(T.cast(scaled, out.dtype)) * scales[i // down, j // across]
                    elif task == Task.STOCHASTIC_CAST:
                        position = T.uint32(top + i) * hidden + (left + j)
                        results[i, j] = round_stochastically(scaled, out.dtype, position)
                    else:
                        results[i, j] = scaled
                store_tile(results, x if task == Task.ROUND_TRIP else out, top, left, (), is_transposed)

    return quantize


def _read_input(x: torch.Tensor | QuantTensor, block: tuple[int, int] | None) -> Quantized:
    if isinstance(x, tuple | list):
        return read_quantized("x", x, check_block("x_block_size", block))
    require(block is None, "a block size for `x` is given, but `x` is not a quantised pair")
    return Quantized(x, None, UNUSED, *check_tensor("x", x, (2,), FLOATS))


def quantize(
    x: torch.Tensor | QuantTensor,
    scaling: Scaling,
    task: Task = Task.CAST,
    *,
    x_block_size: tuple[int, int] | None = None,
    pos_to_token: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    sf: torch.Tensor | None = None,
) -> QuantTensor:
    """Whichever of the data and the scales the task makes are allocated, unless they are given."""
    data, x_sf, source, rows, hidden = _read_input(x, x_block_size)
    if pos_to_token is not None:
        (rows,) = check_tensor("pos_to_token", pos_to_token, (1,))
    if out is None and task not in (Task.SCALES_ONLY, Task.ROUND_TRIP):
        out = scaling.new_data(data, *((hidden, rows) if task == Task.TRANSPOSED_CAST else (rows, hidden)))
    if sf is not None or task == Task.GIVEN_SCALES:
        scaling.check_scales("sf", sf, rows, hidden)
    elif task != Task.ROUND_TRIP:
        sf = scaling.new_scales(data, rows, hidden)
    kernel = _kernel(hidden, data.dtype, source, scaling, task, pos_to_token is not None)
    kernel(data, x_sf, pos_to_token, out, scaling.argument(sf), scaling.floor)
    return out, sf
