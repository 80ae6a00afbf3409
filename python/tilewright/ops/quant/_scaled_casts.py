"""Casts with one scale for each group of a row, each block, or each group of a column.

For a group, in float32: `peak = max(absmax, floor)`, `sf = peak / M` and `data = convert(x * (M / peak))`, where `M`
is the format's largest value. docs/operators.md describes the flags, which choose how scales are rounded and stored.
"""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.ops._checks import check_choice, check_pair, require
from tilewright.ops._versions import Function, also_takes
from tilewright.ops.quant._e5m6 import cast_to_e5m6
from tilewright.ops.quant._quantize import Task, quantize
from tilewright.ops.quant._scaling import QuantTensor, check_block, column_groups, output_scaling, row_groups


def _also_takes_a_block_at(position: int) -> Callable[[Function], Function]:
    """Before 2.0, `x_block_size` stood there, ahead of the flags."""

    def decorate(current: Function) -> Function:
        def earlier(*arguments: Any, **named: Any) -> Any:
            return current(*arguments[:position], *arguments[position + 1 :], x_block_size=arguments[position], **named)

        def has_block(arguments: tuple[Any, ...], _: object) -> bool:
            return len(arguments) > position and isinstance(arguments[position], tuple | list | None)

        return also_takes(earlier, when=has_block)(current)

    return decorate


def per_token_cast(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    num_per_channels: int,
    x_block_size: tuple[int, int] | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    stochastic_cast: bool = False,
    out: QuantTensor | None = None,
) -> QuantTensor:
    """One scale for each `num_per_channels` of a row. `x` may be quantised already, in blocks of `x_block_size`."""
    flags = use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0, use_e4m3_sf
    scaling = output_scaling(fmt, row_groups(num_per_channels), *flags, ("e4m3", "e2m1", "e5m6"))
    if fmt == "e5m6":
        is_plain = x_block_size is None and out is None and not stochastic_cast
        require(is_plain, "e5m6 takes none of `x_block_size`, `stochastic_cast` and `out`")
        return cast_to_e5m6(x, scaling)
    data, scales = (None, None) if out is None else check_pair("out", out)
    task = Task.STOCHASTIC_CAST if stochastic_cast else Task.CAST
    return quantize(x, scaling, task, x_block_size=x_block_size, out=data, sf=scales)


@_also_takes_a_block_at(3)
def per_token_cast_with_sf_only(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    num_per_channels: int,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    out_sf: torch.Tensor | None = None,
    *,
    x_block_size: tuple[int, int] | None = None,
) -> torch.Tensor:
    """The scales that `per_token_cast` would give."""
    scaling = output_scaling(
        fmt, row_groups(num_per_channels), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0, use_e4m3_sf
    )
    return quantize(x, scaling, Task.SCALES_ONLY, x_block_size=x_block_size, sf=out_sf)[1]


@_also_takes_a_block_at(4)
def per_token_cast_with_precomputed_sf(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    num_per_channels: int,
    sf: torch.Tensor,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    out: torch.Tensor | None = None,
    *,
    x_block_size: tuple[int, int] | None = None,
) -> torch.Tensor:
    """`convert(x * (1 / sf))`. The flags describe `sf`."""
    scaling = output_scaling(
        fmt, row_groups(num_per_channels), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0, use_e4m3_sf
    )
    return quantize(x, scaling, Task.GIVEN_SCALES, x_block_size=x_block_size, out=out, sf=sf)[0]


def per_token_cast_and_cast_back(
    x: torch.Tensor, fmt: str, num_per_channels: int, round_sf: bool = False, use_e4m3_sf: bool = False
) -> None:
    """Replace `x` by what is left of it after `per_token_cast` and `per_token_cast_back`."""
    require(isinstance(x, torch.Tensor), "`x` must be a tensor")
    scaling = output_scaling(fmt, row_groups(num_per_channels), round_sf=round_sf, use_e4m3_sf=use_e4m3_sf)
    quantize(x, scaling, Task.ROUND_TRIP)


def per_block_cast(
    x: torch.Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out: QuantTensor | None = None,
) -> QuantTensor:
    """One scale for each block of (tokens, channels)."""
    scaling = output_scaling(
        fmt, check_block("block_size", block_size), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    data, scales = (None, None) if out is None else check_pair("out", out)
    return quantize(x, scaling, out=data, sf=scales)


def per_block_cast_with_sf_only(
    x: torch.Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out_sf: torch.Tensor | None = None,
) -> torch.Tensor:
    """The scales that `per_block_cast` would give."""
    scaling = output_scaling(
        fmt, check_block("block_size", block_size), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    return quantize(x, scaling, Task.SCALES_ONLY, sf=out_sf)[1]


def per_block_cast_with_precomputed_sf(
    x: torch.Tensor,
    fmt: str,
    block_size: tuple[int, int],
    sf: torch.Tensor,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """`convert(x * (1 / sf))`. The flags describe `sf`."""
    scaling = output_scaling(
        fmt, check_block("block_size", block_size), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    return quantize(x, scaling, Task.GIVEN_SCALES, out=out, sf=sf)[0]


def per_channel_cast(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    num_per_channels: int | None = None,
    use_packed_ue8m0: bool = False,
) -> QuantTensor:
    """One scale for each `num_per_tokens` of a column. `x` may be quantised, in groups of `num_per_channels`."""
    scaling = output_scaling(fmt, column_groups(num_per_tokens), round_sf=round_sf, use_packed_ue8m0=use_packed_ue8m0)
    return quantize(x, scaling, x_block_size=_input_block(x, num_per_channels))


def per_channel_cast_fused(
    x: torch.Tensor | QuantTensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    num_per_channels: int | None = None,
    pos_to_token: torch.Tensor | None = None,
) -> QuantTensor:
    """`per_channel_cast` of the rows that `pos_to_token` names, where -1 is a row of zeros."""
    scaling = output_scaling(fmt, column_groups(num_per_tokens), round_sf=round_sf)
    return quantize(x, scaling, x_block_size=_input_block(x, num_per_channels), pos_to_token=pos_to_token)


def per_channel_cast_and_transpose(
    x: torch.Tensor, fmt: str, num_per_tokens: int, round_sf: bool = False
) -> QuantTensor:
    """`per_channel_cast`, with the data stored as (hidden, tokens). The scales are not transposed."""
    check_choice("fmt", fmt, ("e4m3",))
    return quantize(x, output_scaling(fmt, column_groups(num_per_tokens), round_sf=round_sf), Task.TRANSPOSED_CAST)


def _input_block(x: torch.Tensor | QuantTensor, num_per_channels: int | None) -> tuple[int, int] | None:
    is_pair = isinstance(x, tuple | list)
    require(
        is_pair == (num_per_channels is not None), "`num_per_channels` goes with a quantised `x`, and only with one"
    )
    return None if num_per_channels is None else row_groups(num_per_channels)
