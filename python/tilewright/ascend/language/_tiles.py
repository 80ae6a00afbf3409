"""On-chip buffers, the copies between them, and the cube's product."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tilewright.ascend.language._structure import either_core, state
from tilewright.language import _annotations, _tiles
from tilewright.language._buffers import Buffer, BufferRegion, Tile, buffer_of, place_of
from tilewright.language._context import fail
from tilewright.language._hints import Annotations
from tilewright.language._layouts import ColumnBlockedLayout, Fragment
from tilewright.language._loops import serial
from tilewright.language._math import ceildiv
from tilewright.language._npu import allocate, emit, like_elements
from tilewright.language._tensors import Shape, reshape
from tilewright.language._values import Value, node, size

__all__ = [
    "alloc_l0a", "alloc_l0b", "alloc_l0c", "alloc_l1", "alloc_shared", "annotate_buffer_versions", "annotate_layout",
    "annotate_manual_multi_buffer", "ascend_set_copy_pad_value", "copy", "dual_copy", "gemm", "set_atomic",
    "set_atomic_none",
]  # fmt: skip

_BLOCK_BITS = 256
_MEMORIES = {"shared": "ub", "shared.dyn": "ub", **{f"shared.{name}": name for name in ("l1", "l0a", "l0b", "l0c")}}


def alloc_shared(shape: Shape, dtype: object, scope: str = "shared.dyn") -> Buffer:
    """A tile in the unified buffer (UB) of each vector core."""
    if scope not in _MEMORIES:
        fail(f"the scope {scope!r} is not on the chip", f"use one of {', '.join(map(repr, _MEMORIES))}")
    buffer = allocate(_MEMORIES[scope], shape, dtype)
    state().memories[buffer._handle.storage_id] = _MEMORIES[scope]
    return buffer


def alloc_l1(shape: Shape, dtype: object, scope: str = "shared.l1") -> Buffer:
    """A tile in the cube core's L1."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0a(shape: Shape, dtype: object, scope: str = "shared.l0a") -> Buffer:
    """The left operand of a product."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0b(shape: Shape, dtype: object, scope: str = "shared.l0b") -> Buffer:
    """The right operand of a product."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0c(shape: Shape, dtype: object, scope: str = "shared.l0c", layout: bool = True) -> Buffer:
    """The accumulator of a product."""
    return alloc_shared(shape, dtype, scope)


def _memory_of(tile: Tile) -> str:
    buffer = buffer_of(tile)
    return state().memories.get(buffer._handle.storage_id) or buffer.scope()


def annotate_buffer_versions(buffer_versions_map: Mapping[Buffer, int | str | tuple[int, str]]) -> None:
    """Keep several copies of each buffer, so that a later trip of a loop can fill one while another is in use.

    A value is a count, a mode, or both. The mode ("auto", "iteration" or "counter") changes nothing here.
    """
    for buffer, given in buffer_versions_map.items():
        count, mode = (
            given if isinstance(given, tuple) else (None, given) if isinstance(given, str) else (given, "auto")
        )
        if mode not in ("auto", "iteration", "counter"):
            fail(f"{mode!r} is not a mode of buffer versions", "use 'auto', 'iteration' or 'counter'")
        if count is not None:
            if not isinstance(count, int) or not 1 <= count <= 64:
                fail(f"`{buffer.name}` can have from 1 to 64 versions, not {count!r}")
            emit("place", [buffer], versions=count)


def annotate_manual_multi_buffer(*items: Buffer | Mapping[Buffer, int]) -> None:
    """The kernel indexes the versions of these buffers itself, so the compiler adds none."""
    for item in items:
        annotate_buffer_versions(dict.fromkeys(item if isinstance(item, Mapping) else [item], 1))


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Fix which threads hold a fragment, or say that a UB tile is in `make_ascend_compact_nz_layout`."""
    for buffer, layout in layout_map.items():
        if isinstance(layout, ColumnBlockedLayout):
            state().column_blocked.add(buffer._handle.storage_id)
        elif isinstance(layout, Fragment):
            _annotations.annotate_layout({buffer: layout})
        else:
            fail(
                f"`{buffer.name}` cannot take this layout", "Ascend's memories have layouts of their own; leave it out"
            )


def set_atomic(op: str = "add", dtype: object = "float32") -> None:
    """From here on, copies into global memory combine with what is there, by "add", "max" or "min"."""
    if op not in ("add", "max", "min"):
        fail(f"an atomic copy can 'add', 'max' or 'min', not {op!r}")
    emit("set_atomic", combiner="sum" if op == "add" else op)


def set_atomic_none() -> None:
    emit("set_atomic")


def ascend_set_copy_pad_value(value: Value, dtype: object = None) -> None:
    """The padding of the copies written after this that have `data_select=True`."""
    state().padding = value


def _bounds(tile: Tile) -> tuple[Buffer, list[Any], list[Any]]:
    """The buffer, the starts and the extents. An element has no extents."""
    place = place_of(tile)
    return place.buffer, [size(start) for start in place._region.starts], list(place.shape)


def _box(buffer: Buffer, starts: list[Any], extents: list[Any]) -> BufferRegion:
    return buffer._locate([slice(start, start + extent) for start, extent in zip(starts, extents, strict=True)])


def _sized_like(tile: Tile, other: Tile) -> BufferRegion:
    buffer, starts, extents = _bounds(tile)
    return _box(buffer, starts, extents or ([1] * len(starts) + _bounds(other)[2])[-len(starts) :])


def _in_whole_blocks(tile: Tile) -> BufferRegion:
    buffer, starts, extents = _bounds(tile)
    block = _BLOCK_BITS // buffer.dtype.bits
    return _box(buffer, starts, [*extents[:-1], ceildiv(extents[-1], block) * block])


def _same_shape(src: Buffer, dst: Buffer, is_transposed: bool) -> tuple[Buffer, Buffer]:
    if is_transposed or not all(isinstance(extent, int) for extent in (*src.shape, *dst.shape)):
        return src, dst
    if math.prod(src.shape) != math.prod(dst.shape):
        fail(f"`{src.name}` has shape {src.shape}, but `{dst.name}` has shape {dst.shape}", "slice the larger")
    if src.shape == dst.shape:
        return src, dst
    return (reshape(src, dst.shape), dst) if _memory_of(src) == "global" else (src, reshape(dst, src.shape))


def _copy_column_blocks(src: Tile, dst: Tile) -> None:
    """One side is stored as (block of 32 bytes, row, column within the block)."""
    blocked = [buffer_of(side)._handle.storage_id in state().column_blocked for side in (src, dst)]
    sides = _sized_like(src, dst), _sized_like(dst, src)
    width = _BLOCK_BITS // sides[0].dtype.bits
    columns = sides[0].shape[-1]
    if len(buffer_of(src).shape) != 2 or len(buffer_of(dst).shape) != 2 or int(columns) % width:
        fail("a copy in the NZ layout is between matrices, in whole blocks of 32 bytes")
    for block in serial(columns // width)._trace():
        parts = []
        for side, is_blocked in zip(sides, blocked, strict=True):
            buffer, (row, column), (rows, _) = _bounds(side)
            if is_blocked:
                stored = reshape(buffer, (buffer.shape[1] // width, buffer.shape[0], width))
                parts.append(_box(stored, [column // width + block, row, 0], [1, rows, width]))
            else:
                parts.append(_box(buffer, [row, column + block * width], [rows, width]))
        emit("copy", parts)


def copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: Value | None = None,
    transpose: bool = False,
    l2_cache_ctrl: int | str | None = None,
    unit_flag_ctrl: Value | None = None,
    sub_blockid: int | None = None,
    pad_value: Value | None = None,
    data_select: bool = False,
    annotations: Annotations = None,
    loop_layout: Fragment | None = None,
) -> None:
    """Copy a tile. A corner takes the other side's extents, and what lies outside a tensor is left out.

    Only copies from L0C, and those inside a vector function, convert their values.

    Args:
        transpose: Swap the two axes, on the way into L1, L0A or L0B.
        sub_blockid: Which vector core's UB a copy from L0C writes.
        pad_value: Fill each row of a UB destination up to a multiple of 32 bytes with this.
        data_select: The same, with the value of T.ascend_set_copy_pad_value.
    """
    if state().function is not None:
        if transpose or pad_value is not None or data_select:
            fail("a copy inside a vector function cannot transpose or pad", "use T.Parallel")
        return _tiles.copy(src, dst, annotations=annotations, loop_layout=loop_layout)
    source, destination = buffer_of(src), buffer_of(dst)
    if not place_of(src).shape and not place_of(dst).shape:
        return _tiles.copy(src, dst)
    if source.dtype._type != destination.dtype._type and _memory_of(src) != "l0c":
        fail(f"a copy cannot turn {source.dtype} into {destination.dtype} here", "convert inside a vector function")
    if isinstance(src, Buffer) and isinstance(dst, Buffer):
        src, dst = _same_shape(src, dst, transpose)
    if {source._handle.storage_id, destination._handle.storage_id} & state().column_blocked:
        return _copy_column_blocks(src, dst)
    if data_select and (pad_value is not None or (pad_value := state().padding) is None):
        fail("`data_select` needs an earlier T.ascend_set_copy_pad_value, and no `pad_value`")
    if pad_value is not None:
        src, dst = _sized_like(src, dst), _in_whole_blocks(_sized_like(dst, src))
    elif (_memory_of(src), _memory_of(dst)) == ("global", "l1"):
        pad_value = 0  # A product reads the whole tile.
    if sub_blockid is not None:
        if node(sub_blockid).value not in (0, 1):
            fail("`sub_blockid` must be the constant 0 or 1", "branch on it")
        either_core()
    padding = [] if pad_value is None else [like_elements(dst, pad_value)]
    return emit("copy", [src, dst], padding, transpose=bool(transpose), vector_core=sub_blockid)


def _halved_axis(whole: Tile, half: Tile) -> int | None:
    """Run-time extents do not show it, and then the buffers' shapes do."""
    for full, part in ((place_of(whole).shape, place_of(half).shape), (buffer_of(whole).shape, buffer_of(half).shape)):
        pairs = zip((-1, -2), reversed(full), reversed(part), strict=False)
        axes = [axis for axis, long, short in pairs if node(long - 2 * short).value == 0]
        if len(axes) == 1:
            return axes[0]
    return None


def dual_copy(src: Tile, dst: Tile, *, unit_flag_ctrl: Value | None = None, l2_cache_ctrl: int | str = 0) -> None:
    """Copy between a whole tile and its halves, of which each vector core has one in its UB.

    The tile is split by rows or by columns, whichever the UB side has half as many of.
    """
    is_split = _memory_of(dst) == "ub"
    whole, half = (src, dst) if is_split else (dst, src)
    axis = _halved_axis(whole, half)
    if _memory_of(half) != "ub" or _memory_of(whole) == "ub" or axis is None or not place_of(whole).shape:
        fail("T.dual_copy joins a tile with one in UB that has half its rows or half its columns")
    if buffer_of(src).dtype._type != buffer_of(dst).dtype._type:
        fail("T.dual_copy cannot convert values", "convert inside a vector function")
    buffer, starts, extents = _bounds(whole)
    extents[axis] //= 2

    def part(core: Value) -> BufferRegion:
        shifted = list(starts)
        shifted[axis] += core * extents[axis]
        return _box(buffer, shifted, extents)

    if _memory_of(whole) == "l0c":
        for core in (0, 1):
            copy(part(core), half, sub_blockid=core)
    else:
        copy(*((part(either_core()), half) if is_split else (half, part(either_core()))))


def gemm(
    A: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = 0,
    clear_accum: Value = False,
    unit_flag_ctrl: Value | None = None,
    annotations: Annotations = None,
) -> None:
    """`C += A @ B` on the cube, or `C = A @ B` where `clear_accum` holds. With `transpose_B`, B is stored as (N, K).

    A and B are both in L1, or in L0A and L0B. C is in L0C.
    """
    if state().function is not None:
        fail("T.gemm runs on the cube core, so it cannot stand inside a vector function")
    emit("matmul", [A, B, C], [clear_accum != 0], transpose_a=bool(transpose_A), transpose_b=bool(transpose_B))
