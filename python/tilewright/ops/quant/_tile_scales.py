"""The steps of quantising a tile, which every scaled cast shares, fused or not."""

import math
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._tiling import store_turned
from tilewright.ops.quant._scaling import EXPONENTS_PER_WORD, PACKED, Scaling

SQUARED_SHAPE, SQUARE_SIDE = (128, 64), 8  # The usual tile of a transposed cast, and each thread's part of it.
_MANTISSA_BITS = 23
_BIAS = 127


def exponent_of(value: Any) -> Any:
    """The biased exponent of a float32 that is not negative."""
    return T.reinterpret(value, T.int32) >> _MANTISSA_BITS


def from_exponent(exponent: Any) -> Any:
    return T.reinterpret(T.int32(exponent) << _MANTISSA_BITS, T.float32)


def _rounded_exponent(peak: Any, largest: float) -> Any:
    """Of the first normal power of two from `peak / largest` on. Comparing the mantissas saves the division."""
    fraction, power = math.frexp(largest)
    carry = int((2 - 2 * fraction) * 2**_MANTISSA_BITS) - 1
    exponent = T.int32((T.reinterpret(peak, T.uint32) + carry) >> _MANTISSA_BITS) - (power - 1)
    return T.Select(peak == math.inf, 2 * _BIAS + 1, T.max(exponent, 1))


def _index(scaling: Scaling, down: Any, across: Any) -> tuple[Any, ...]:
    if scaling.scale_dtype != PACKED:
        return down, across
    if scaling.block[1] == 1:
        return down // EXPONENTS_PER_WORD, across, down % EXPONENTS_PER_WORD
    return down, across // EXPONENTS_PER_WORD, across % EXPONENTS_PER_WORD


def scale_at(scales: Any, scaling: Scaling, row: Any, column: Any) -> Any:
    """The scale of one element of the data, as a float32."""
    stored = scales[_index(scaling, row // scaling.block[0], column // scaling.block[1])]
    return from_exponent(stored) if scaling.scale_dtype == PACKED else T.float32(stored)


@T.macro
def block_maxima(tile: Any, block: tuple[int, int]) -> Any:
    """The largest magnitude in each block of a fragment. NaN is passed over."""
    rows, columns = tile.shape
    shape = (rows // block[0], columns // block[1])
    partial = T.alloc_reducer(shape, T.float32, op="max")
    maxima = T.alloc_fragment(shape, T.float32)
    T.reducer_init(partial)
    for i, j in T.Parallel(rows, columns):
        T.reducer_update(partial[i // block[0], j // block[1]], T.abs(T.float32(tile[i, j])))
    T.finalize_reducer(partial, maxima)
    return maxima


@T.macro
def choose_scales(tile: Any, scaling: Scaling, floor: Any, is_shared: bool = False) -> tuple[Any, Any]:
    """For each block of a fragment, its scale and the factor that brings its values into the format's range.

    A thread that has parts of many blocks would spend more on their divisions than on its values. With `is_shared`,
    one thread does those of each block, and the others read the result.
    """
    found = block_maxima(tile, scaling.block)
    allocate = T.alloc_shared if is_shared and not scaling.is_rounded else T.alloc_fragment
    maxima, scales, factors = (allocate(found.shape, T.float32) for _ in range(3))
    T.copy(found, maxima)
    for i, j in T.Parallel(*maxima.shape):
        peak = T.max(maxima[i, j], floor)
        if scaling.is_rounded:
            exponent = _rounded_exponent(peak, scaling.largest)
            scale, factor = from_exponent(exponent), from_exponent(T.max(2 * _BIAS - exponent, 0))
        elif scaling.scale_dtype == torch.float8_e4m3fn:
            scale = T.float32(T.cast(peak / scaling.largest, T.float8_e4m3fn))
            factor = 1.0 / scale
        else:
            scale, factor = peak / scaling.largest, scaling.largest / peak
        scales[i, j] = scale
        factors[i, j] = factor if scaling.is_rounded else T.Select(scale == 0.0, 0.0, factor)
    return scales, factors


@T.macro
def store_scales(scales: Any, out: Any, scaling: Scaling, top: Any, left: Any, batch: tuple[Any, ...] = ()) -> None:
    """`top` and `left` are the tile's corner in the data."""
    for i, j in T.Parallel(*scales.shape):
        index = (*batch, *_index(scaling, top // scaling.block[0] + i, left // scaling.block[1] + j))
        out[index] = exponent_of(scales[i, j]) if scaling.scale_dtype == PACKED else scales[i, j]


@T.macro
def store_tile(tile: Any, out: Any, top: Any, left: Any, batch: tuple[Any, ...], is_transposed: bool) -> None:
    if is_transposed and tuple(tile.shape) == SQUARED_SHAPE:
        store_turned(tile, SQUARE_SIDE, out, (*batch, left, top))
    else:
        for i, j in T.Parallel(*tile.shape):
            out[(*batch, left + j, top + i) if is_transposed else (*batch, top + i, left + j)] = tile[i, j]


@T.macro
def store_quantized(
    tile: Any,
    out: Any,
    out_sf: Any,
    scaling: Scaling,
    floor: Any,
    top: Any,
    left: Any,
    batch: tuple[Any, ...] = (),
    is_transposed: bool = False,
    is_shared: bool = False,
) -> Any:
    """Quantise a fragment into its place in a pair of tensors. Returns its scales."""
    scales, factors = choose_scales(tile, scaling, floor, is_shared)
    codes = T.alloc_fragment(tile.shape, out.dtype)
    for i, j in T.Parallel(*tile.shape):
        codes[i, j] = tile[i, j] * factors[i // scaling.block[0], j // scaling.block[1]]
    store_tile(codes, out, top, left, batch, is_transposed)
    store_scales(scales, out_sf, scaling, top, left, batch)
    return scales
