"""e5m6: the top 12 bits of a float16. Eight codes lie end to end in three 32-bit words, from the top bit down."""

import functools
import operator
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import FLOATS, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import tile_matrix
from tilewright.ops.quant._scaling import QuantTensor, Scaling, read_scales
from tilewright.ops.quant._tile_scales import choose_scales, scale_at, store_scales

_CODES, _WORDS, _BITS = 8, 3, 12
_NAN = 0x7FF


def _placements() -> list[tuple[int, int, int]]:
    """(code, word, shift) wherever the two overlap. A code goes into a word by shifting left, or right if negative."""
    every = ((code, word, 32 * (word + 1) - _BITS * (code + 1)) for code in range(_CODES) for word in range(_WORDS))
    return [(code, word, shift) for code, word, shift in every if -_BITS < shift < 32]


def _shifted(value: Any, shift: int) -> Any:
    return value << shift if shift >= 0 else value >> -shift


@T.macro
def _encode(value: Any) -> Any:
    """To nearest-even. A subnormal result is rounded by the same bits as a normal one, as the format's users expect."""
    bits, magnitude = T.reinterpret(value, T.uint32), T.abs(value)
    normal = ((bits & 0x7FFFFFFF) >> 17) - (112 << 6)
    below = T.Select(magnitude < 2.0**-14, T.uint32(T.min(magnitude, 1.0) * 2.0**20), normal)
    rounded = below + T.uint32((below & 1) + (bits & 0x1FFFF) > 0x10000)
    return T.Select(T.isnan(value), T.uint32(_NAN), rounded | (bits >> 31 << 11))


@kernel_factory
def _cast_kernel(hidden: int, dtype: torch.dtype, scaling: Scaling) -> Any:
    tokens, across = T.dynamic("tokens"), scaling.block[1]
    tiling = tile_matrix(hidden, scaling.block)

    @T.prim_func
    def cast_to_e5m6(
        x: strided("x", (tokens, hidden), dtype),
        out: T.Tensor((tokens, hidden // _CODES, _WORDS), T.uint32),
        sf: scaling.declare("sf", tokens, hidden),
        floor: T.float32,
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            tile = T.alloc_fragment(tiling.shape, x.dtype)
            T.copy(x[top, left], tile)
            scales, factors = choose_scales(tile, scaling, floor)
            store_scales(scales, sf, scaling, top, left)
            for i, j in T.Parallel(tiling.rows, tiling.columns // _CODES):
                factor = factors[i, j * _CODES // across]
                codes = [_encode(T.float32(tile[i, j * _CODES + code]) * factor) for code in range(_CODES)]
                for word in list(range(_WORDS)):
                    parts = [_shifted(codes[code], shift) for code, index, shift in _placements() if index == word]
                    out[top + i, left // _CODES + j, word] = functools.reduce(operator.or_, parts)

    return cast_to_e5m6


def cast_to_e5m6(x: torch.Tensor, scaling: Scaling) -> QuantTensor:
    tokens, hidden = check_tensor("x", x, (2,), FLOATS)
    is_whole = hidden % _CODES == 0 and scaling.block[1] % _CODES == 0
    require(is_whole, "for e5m6, `num_per_channels` and the rows of `x` must be multiples of 8")
    out = x.new_empty((tokens, hidden // _CODES * _WORDS * 4), dtype=torch.uint8)
    scales = scaling.new_scales(x, tokens, hidden)
    _cast_kernel(hidden, x.dtype, scaling)(x, _as_words(out), scaling.argument(scales), scaling.floor)
    return out, scales


def _as_words(data: torch.Tensor) -> torch.Tensor:
    return data.unflatten(1, (data.shape[1] // (4 * _WORDS), 4 * _WORDS)).view(torch.uint32)


@kernel_factory
def _cast_back_kernel(hidden: int, dtype: torch.dtype, scaling: Scaling) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_matrix(hidden, (1, _CODES))

    @T.prim_func
    def cast_back_from_e5m6(
        x: T.Tensor((tokens, hidden // _CODES, _WORDS), T.uint32),
        x_sf: scaling.declare("x_sf", tokens, hidden),
        out: T.Tensor((tokens, hidden), T.dtype(dtype)),
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            for i, j in T.Parallel(tiling.rows, tiling.columns // _CODES):
                words = [x[top + i, left // _CODES + j, word] for word in range(_WORDS)]
                for code in list(range(_CODES)):
                    parts = [_shifted(words[word], 4 - shift) for index, word, shift in _placements() if index == code]
                    half = T.reinterpret(T.uint16(functools.reduce(operator.or_, parts) & 0xFFF0), T.float16)
                    column = left + j * _CODES + code
                    out[top + i, column] = T.float32(half) * scale_at(x_sf, scaling, top + i, column)

    return cast_back_from_e5m6


def cast_back_from_e5m6(x: QuantTensor, dtype: torch.dtype, block: tuple[int, int]) -> torch.Tensor:
    data, scales = check_pair("x", x)
    tokens, width = check_tensor("x[0]", data, (2,), (torch.uint8,))
    is_whole = width % (4 * _WORDS) == 0 and data.is_contiguous() and data.storage_offset() % 4 == 0
    require(is_whole, "for e5m6, `x[0]` must be contiguous and aligned, with rows of a multiple of 12 bytes")
    hidden = width * 8 // _BITS
    scaling = read_scales("x[1]", scales, "e5m6", block, tokens, hidden)
    out = data.new_empty((tokens, hidden), dtype=dtype)
    _cast_back_kernel(hidden, dtype, scaling)(_as_words(data), scaling.argument(scales), out)
    return out
