"""Tiles whose size follows from the unified buffer."""

import math
from typing import Any

import tilewright.ascend.language as T
from tilewright.ops import config
from tilewright.ops._checks import require
from tilewright.ops._tiling import Tiling
from tilewright.ops.quant._scaling import UNUSED, Scaling
from tilewright.ops.quant._tile_scales import choose_scales, store_scales
from tilewright.ops.utils import align, ceil_div

THREADS = 1024
ROW_UNIT = 32  # So many elements of any dtype are whole blocks of UB.
_VERSIONS = 2
_SCRATCH = 32 * 1024  # For scales and the partial results of reductions.


def lacks(what: str, is_used: object) -> None:
    require(not is_used, f"there is no Ascend kernel for {what}")


def check_scaling(scaling: Scaling) -> None:
    lacks("the format e2m1", scaling.fmt != "e4m3")
    lacks("scales shared by several tokens", scaling.block[0] != 1)
    lacks("groups of fewer than 8 values", scaling is not UNUSED and scaling.block[1] < 8)


def elements_that_fit(bytes_each: int) -> int:
    """`bytes_each` adds up one element of every tile that a kernel stages."""
    return (config.get_max_ub_per_vector_core() - _SCRATCH) // (_VERSIONS * bytes_each)


def cut(hidden: int, bytes_each: int, group: int = 1, keeps_rows_whole: bool = False) -> Tiling:
    """Tiles of whole groups, as wide as can be, and with at most 16 elements to a thread."""
    room, unit = elements_that_fit(bytes_each), math.lcm(group, ROW_UNIT)
    needed = align(hidden, unit) if keeps_rows_whole else unit
    lacks(f"{needed} values at once: the unified buffer holds {room}", needed > room)
    wanted = max(needed, min(room, 16 * THREADS))
    across = max(1, ceil_div(hidden, wanted // unit * unit))
    columns = max(unit, align(ceil_div(hidden, across), unit))
    return Tiling(wanted // columns, columns, across, THREADS)


def each_tile(count: Any, core: Any) -> Any:
    return T.Persistent([count], config.get_num_vec_cores(), core, group_size=1, num_stages=_VERSIONS)


@T.macro
def alloc_stage(shape: tuple[int, ...], dtype: object) -> Any:
    stage = T.alloc_shared(shape, dtype)
    T.annotate_buffer_versions({stage: _VERSIONS})
    return stage


@T.macro
def load(x: Any, corner: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    """What lies outside the tensor is zero."""
    stage = alloc_stage(shape, x.dtype)
    T.copy(x[corner], stage, pad_value=0)
    return stage


@T.macro
def quantize_tile(tile: Any, codes: Any, sf: Any, scaling: Scaling, floor: Any, corner: tuple[Any, ...]) -> None:
    """From a fragment into a stage. The scales are few, so threads store them straight to their tensor."""
    scales, factors = choose_scales(tile, scaling, floor)
    store_scales(scales, sf, scaling, *corner[-2:], corner[:-2])
    for i, j in T.Parallel(*tile.shape):
        codes[i, j] = tile[i, j] * factors[i, j // scaling.block[1]]
