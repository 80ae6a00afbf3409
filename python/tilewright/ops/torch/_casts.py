"""References for the scaled casts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad

from tilewright.ops.config import get_amax_clamp_for_quant
from tilewright.ops.quant import QuantTensor, unpack_from_e2m1fn_x2
from tilewright.ops.torch._numbers import divide, from_e5m6, to_e2m1, to_e4m3, to_e5m6
from tilewright.ops.utils import align, str_to_dtype

Block = tuple[int, int]


def _pack(scales: torch.Tensor, axis: int) -> torch.Tensor:
    """Four exponent bytes to a word, along the last axis or the one before."""
    exponents = (scales.view(torch.int32) >> 23 & 255).movedim(axis, -1)
    exponents = pad(exponents, (0, -exponents.shape[-1] % 4))
    words = sum(exponents[..., byte::4] << 8 * byte for byte in range(4))
    return torch.movedim(words, -1, axis)


def _unpack(words: torch.Tensor, axis: int) -> torch.Tensor:
    exponents = torch.stack([words >> 8 * byte & 255 for byte in range(4)], dim=axis).flatten(axis - 1, axis)
    return (exponents << 23).view(torch.float32)


def _packed_axis(block: Block) -> int:
    return -2 if block[1] == 1 else -1


def _spread(scales: torch.Tensor, block: Block, shape: Sequence[int]) -> torch.Tensor:
    """One float32 for each element of the data."""
    values = _unpack(scales, _packed_axis(block)) if scales.dtype == torch.int32 else scales.float()
    return values.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: shape[0], : shape[1]]


def _decode(x: QuantTensor, block: Block) -> tuple[torch.Tensor, torch.Tensor]:
    values = x[0].float() if x[0].dtype == torch.float8_e4m3fn else unpack_from_e2m1fn_x2(x[0])
    return values, _spread(x[1], block, values.shape)


def lay_out(scales: torch.Tensor, is_column_major: bool) -> torch.Tensor:
    rows, columns = scales.shape
    strides = (1, align(rows, 16 // scales.itemsize)) if is_column_major else (columns, 1)
    return scales.new_empty_strided(scales.shape, strides).copy_(scales)


def cast_back(x: QuantTensor, fmt: str, block_size: Block = (32, 32)) -> torch.Tensor:
    values, scales = _decode(x, block_size)
    return (values * scales).to(str_to_dtype(fmt))


def _block_maxima(values: torch.Tensor, block: Block) -> torch.Tensor:
    magnitudes = torch.where(values.isnan(), 0.0, values.abs())
    padded = pad(magnitudes, (0, -values.shape[1] % block[1], 0, -values.shape[0] % block[0]))
    return padded.reshape(padded.shape[0] // block[0], block[0], padded.shape[1] // block[1], block[1]).amax((1, 3))


def cast(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    block_size: Block = (32, 32),
    sf: torch.Tensor | None = None,
    x_block_size: Block | None = None,
    round_sf: bool = False,
    use_tma_aligned_col_major_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
) -> Any:
    """Every scaled cast: the pair, or only the data if `sf` is given. This is not the reference for `quant.cast`."""
    largest, encode = {"e4m3": (448.0, to_e4m3), "e2m1": (6.0, to_e2m1), "e5m6": (65024.0, to_e5m6)}[fmt]
    codes, old_scales = _decode(x, x_block_size or (1, 1)) if isinstance(x, tuple) else (x.float(), 1.0)
    values = codes * old_scales

    def convert(factors: torch.Tensor) -> torch.Tensor:
        return encode(values * factors if block_size[1] == 1 else codes * (old_scales * factors))

    if sf is not None:
        return convert(divide(1.0, _spread(sf, block_size, values.shape)))
    peaks = _block_maxima(values, block_size).clamp(min=get_amax_clamp_for_quant(fmt, use_e4m3_sf))
    scales = divide(peaks, largest)
    if round_sf:
        scales = ((scales.view(torch.int32).clamp(min=1) + 0x7FFFFF) >> 23 << 23).view(torch.float32)
    elif use_e4m3_sf:
        scales = to_e4m3(scales)
    factors = divide(1.0, scales.float()) if round_sf or use_e4m3_sf else divide(largest, peaks)
    data = convert(_spread(torch.where(scales.float() == 0, 0.0, factors), block_size, values.shape))
    stored = _pack(scales, _packed_axis(block_size)) if use_packed_ue8m0 else scales
    return data, lay_out(stored, use_tma_aligned_col_major_sf)


def cast_to_e5m6(
    x: torch.Tensor,
    num_per_channels: int,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
) -> Any:
    return cast(x, "e5m6", (1, num_per_channels), None, None, round_sf, use_tma_aligned_col_major_sf, use_packed_ue8m0)


def cast_back_from_e5m6(x: QuantTensor, fmt: str, x_block_size: Block) -> torch.Tensor:
    values = from_e5m6(x[0])
    return (values * _spread(x[1], x_block_size, values.shape)).to(str_to_dtype(fmt))


def per_channel_cast_fused(
    x: torch.Tensor | QuantTensor,
    num_per_tokens: int,
    num_per_channels: int | None,
    round_sf: bool,
    pos_to_token: torch.Tensor | None,
) -> Any:
    values = cast_back(x, "fp32", (1, num_per_channels or 1)) if isinstance(x, tuple) else x.float()
    if pos_to_token is not None:
        values = pad(values, (0, 0, 0, 1))[pos_to_token]  # Index -1 finds the row of zeros.
    return cast(values, "e4m3", (num_per_tokens, 1), round_sf=round_sf)


def batched_transpose_weight_sf(
    sf: Sequence[torch.Tensor], block_size: int, transpose_sf1s: Sequence[bool]
) -> list[QuantTensor]:
    def by_words(scales: torch.Tensor) -> torch.Tensor:
        words = _pack(scales, -1).repeat_interleave(block_size, -2).mT
        return words.new_empty(words.shape).copy_(words)

    return [
        (by_words(scales).mT, by_words(scales.mT) if transposes else by_words(scales.mT).mT)
        for scales, transposes in zip(sf, transpose_sf1s, strict=True)
    ]
