"""The copies between memories, and the cube's product."""

from __future__ import annotations

import math
from typing import Any

from tilewright.ascend.language._memories import alloc_shared, block_columns, memory_of, stored_form, stored_offset
from tilewright.ascend.language._structure import Parallel, either_core, state
from tilewright.language import _tiles, _types
from tilewright.language._allocation import alloc_var
from tilewright.language._buffers import Buffer, BufferRegion, Tile, buffer_of, place_of
from tilewright.language._context import fail, program
from tilewright.language._hints import Annotations, read_annotations
from tilewright.language._layouts import Fragment
from tilewright.language._loops import serial
from tilewright.language._math import ceildiv, reinterpret
from tilewright.language._math import min as minimum
from tilewright.language._npu import Setting, emit, like_elements
from tilewright.language._tensors import reshape
from tilewright.language._values import PrimExpr, Value, node, size

__all__ = [
    "ascend_nd2nz_post_copy", "ascend_set_copy_pad_value", "copy", "dual_copy", "gemm", "gemm_blockscaled",
    "set_atomic", "set_atomic_none",
]  # fmt: skip

_BLOCK_BITS = 256
_PADDING_BITS = (8, 16, 32)


def set_atomic(op: str = "add", dtype: object = "float32") -> None:
    """From here on, copies into global memory combine with what is there, by "add", "max" or "min"."""
    if op not in ("add", "max", "min"):
        fail(f"an atomic copy can 'add', 'max' or 'min', not {op!r}")
    emit("set_atomic", combiner="sum" if op == "add" else op)


def set_atomic_none() -> None:
    emit("set_atomic")


def ascend_set_copy_pad_value(value: Value, dtype: object = None) -> None:
    """From here on, copies with `data_select=True` pad with the bits that the value has in this dtype."""
    if dtype is None and not isinstance(value, PrimExpr):
        fail("a Python number has no dtype of its own", "pass that of the copy, as in dtype='float32'")
    element = _types.dtype(dtype or getattr(value, "dtype", None))
    if element.bits not in _PADDING_BITS or element.lanes != 1:
        fail(f"padding has 8, 16 or 32 bits, so it cannot be a {element}")
    if state().padding is None:
        state().padding = alloc_var("uint32")
    state().padding[0] = reinterpret(element(value), f"uint{element.bits}")


def _last_padding(element: _types.dtype) -> Any:
    if state().padding is None or element.bits not in _PADDING_BITS:
        fail("`data_select` needs an earlier T.ascend_set_copy_pad_value, and elements of 8, 16 or 32 bits")
    return reinterpret(_types.dtype(f"uint{element.bits}")(state().padding[0]), element)


def _is_set(unit_flag: Value | None) -> bool:
    return unit_flag is not None and node(unit_flag).value != 0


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
    columns = minimum(ceildiv(extents[-1], block) * block, buffer.shape[-1] - starts[-1])
    return _box(buffer, starts, [*extents[:-1], columns])


def _same_shape(src: Buffer, dst: Buffer, is_transposed: bool) -> tuple[Buffer, Buffer]:
    if is_transposed or not all(isinstance(extent, int) for extent in (*src.shape, *dst.shape)):
        return src, dst
    if math.prod(src.shape) != math.prod(dst.shape):
        fail(f"`{src.name}` has shape {src.shape}, but `{dst.name}` has shape {dst.shape}", "slice the larger")
    if src.shape == dst.shape:
        return src, dst
    return (reshape(src, dst.shape), dst) if memory_of(src) == "global" else (src, reshape(dst, src.shape))


def _copy_column_blocks(src: Tile, dst: Tile, **settings: Setting) -> None:
    """One side is stored as (block of columns, row, column within the block)."""
    sides = _sized_like(src, dst), _sized_like(dst, src)
    widths = {block_columns(side.buffer) for side in sides} - {None}
    width: Any = widths.pop()
    if widths or any(len(side.shape) < 2 or node(side.shape[-1] % width).value for side in sides):
        fail(f"a copy in the NZ layout is between matrices, in whole blocks of {width} columns")
    for block in serial(ceildiv(minimum(sides[0].shape[-1], sides[1].shape[-1]), width))._trace():
        parts = []
        for side in sides:
            buffer, starts, extents = _bounds(side)
            if block_columns(buffer) and node(starts[-1] % width).value:
                fail(f"this part of `{buffer.name}` starts inside a block of {width} columns")
            starts[-1] += block * width
            if block_columns(buffer):
                shape, starts = stored_form(buffer, starts)
                buffer, extents = reshape(buffer, shape), [*extents[:-2], 1, *extents[-2:]]
            parts.append(_box(buffer, starts, [*extents[:-1], width]))
        emit("copy", parts, **settings)


def _copy_elements(src: BufferRegion, dst: BufferRegion) -> None:
    (source, source_starts, _), (target, target_starts, extents) = _bounds(src), _bounds(dst)
    if len(src.shape) < 2 or len(extents) < 2 or any(extent != 1 for extent in (*src.shape[:-2], *extents[:-2])):
        fail("a copy in the NZ layout is between matrices")
    for row, column in Parallel(*map(minimum, src.shape[-2:], extents[-2:]))._trace():
        places = [(*starts[:-2], starts[-2] + row, starts[-1] + column) for starts in (source_starts, target_starts)]
        target[places[1]] = source[places[0]]


def _converted(tile: BufferRegion, element: _types.dtype) -> BufferRegion:
    """The same part of a new buffer in UB."""
    buffer, starts, extents = _bounds(tile)
    result = _box(alloc_shared(buffer.shape[-2:], element), starts[-2:], extents[-2:])
    _copy_column_blocks(tile, result) if block_columns(buffer) else emit("copy", [tile, result])
    return result


def _check_pitch(src: Tile, dst: Tile, pitch: Value | None) -> None:
    """Tiles are modelled with their buffers' pitch. The hardware's is that of what is moved, unless one is given."""
    near = src if memory_of(src) == "l0c" else dst
    if pitch is not None and memory_of(near) not in ("l0a", "l0b", "l0c"):
        fail("`l0_pitch` is for copies into L0A and L0B, and out of L0C")
    if pitch is not None and isinstance(value := node(pitch).value, int | float) and (value <= 0 or value % 1):
        fail(f"`l0_pitch` counts blocks of 16 rows, so it cannot be {value}")
    if pitch is None and memory_of(near) in ("l0a", "l0b") and any(node(at).value for at in _bounds(near)[1][-2:]):
        fail(f"a copy into the middle of `{buffer_of(near).name}` needs `l0_pitch`", "give the product's rows / 16")


def copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: Value | None = None,
    transpose: bool = False,
    l0_pitch: Value | None = None,
    l2_cache_ctrl: int | str | None = None,
    unit_flag_ctrl: Value | None = None,
    sub_blockid: Value | None = None,
    pad_value: Value | None = None,
    data_select: bool = False,
    annotations: Annotations = None,
    loop_layout: Fragment | None = None,
) -> None:
    """Copy a tile. A corner takes the other side's extents, and what lies outside a tensor is left out.

    Values are converted only from L0C, from UB into L1 or the NZ layout, and inside a vector function. A tensor has no
    layouts: it holds the bytes of a tile in the NZ layout as they lie.

    Args:
        transpose: Swap the two axes, on the way into L1, L0A or L0B.
        l0_pitch: The product's rows, or for L0B its columns, over 16, when a copy moves only a part of a tile in L0.
        sub_blockid: Which vector core's UB a copy from L0C writes. By default it is the first, or under a branch on
            the vector core's index, each that takes the branch.
        pad_value: Fill each row of a UB destination up to a multiple of 32 bytes with this.
        data_select: The same, with the value of T.ascend_set_copy_pad_value.
    """
    given = {"transpose": transpose, "l0_pitch": l0_pitch, "sub_blockid": sub_blockid, "data_select": data_select}
    transpose, l0_pitch, sub_blockid, data_select = read_annotations(annotations, **given).values()
    if state().function is not None:
        if transpose or pad_value is not None or data_select:
            fail("a copy inside a vector function cannot transpose or pad", "use T.Parallel")
        if block_columns(buffer_of(src)) or block_columns(buffer_of(dst)):
            return _copy_elements(_sized_like(src, dst), _sized_like(dst, src))
        return _tiles.copy(src, dst, annotations=annotations, loop_layout=loop_layout)
    source, destination = buffer_of(src), buffer_of(dst)
    if not place_of(src).shape and not place_of(dst).shape:
        return _tiles.copy(src, dst)
    if source.dtype._type != destination.dtype._type and memory_of(src) != "l0c":
        if memory_of(src) != "ub" or not (memory_of(dst) == "l1" or block_columns(destination)):
            fail(f"a copy cannot turn {source.dtype} into {destination.dtype} here", "convert inside a vector function")
        if memory_of(dst) == "l1" or source.dtype.bits < destination.dtype.bits:
            src = _converted(_sized_like(src, dst), destination.dtype)
            source = buffer_of(src)
    if isinstance(src, Buffer) and isinstance(dst, Buffer):
        src, dst = _same_shape(src, dst, transpose)
    _check_pitch(src, dst, l0_pitch)
    if sub_blockid is not None:
        if (memory_of(src), memory_of(dst)) != ("l0c", "ub") or node(sub_blockid).value not in (0, 1, None):
            fail("`sub_blockid` is 0 or 1, on a copy from L0C to UB")
        either_core()
        if node(sub_blockid).value is None:
            for core in (0, 1):
                program().begin_branch(node(sub_blockid == core))
                copy(src, dst, sub_blockid=core, unit_flag_ctrl=unit_flag_ctrl)
                program().end_statement()
            return None
    vector_core = None if sub_blockid is None else int(sub_blockid)
    is_blocked = block_columns(source) or block_columns(destination)
    if is_blocked and "global" in (memory_of(src), memory_of(dst)):
        near = src if block_columns(source) else dst
        if _sized_like(near, dst if near is src else src).shape != buffer_of(near).shape:
            fail(f"`{buffer_of(near).name}` is in the NZ layout, so only all of it moves to or from a tensor")
    elif is_blocked:
        if transpose or pad_value is not None or data_select:
            fail("a copy in the NZ layout cannot transpose or pad")
        return _copy_column_blocks(src, dst, vector_core=vector_core, unit_flag=_is_set(unit_flag_ctrl))
    if data_select and pad_value is not None:
        fail("a copy takes `pad_value` or `data_select`, not both")
    if data_select:
        pad_value = _last_padding(destination.dtype)
    elif pad_value is not None and destination.dtype.bits in _PADDING_BITS and destination.dtype.lanes == 1:
        ascend_set_copy_pad_value(pad_value, destination.dtype)
    if pad_value is not None:
        src, dst = _sized_like(src, dst), _in_whole_blocks(_sized_like(dst, src))
    elif (memory_of(src), memory_of(dst)) == ("global", "l1"):
        pad_value = 0  # A product reads the whole tile.
    pitch: Any = None if l0_pitch is None else node(l0_pitch).value
    padding = [] if pad_value is None else [like_elements(dst, pad_value)]
    return emit(
        "copy",
        [src, dst],
        padding,
        transpose=bool(transpose),
        vector_core=vector_core,
        l0_pitch=pitch,
        unit_flag=_is_set(unit_flag_ctrl),
    )


def ascend_nd2nz_post_copy(
    dst: Tile, src: Tile, rows: Value, cols: Value, *, src_pitch: Value, dst_pitch: Value, dtype: object
) -> None:
    """Copy a matrix that lies in UB in the NZ layout, from the element `src` on, to L1 at the corner `dst`.

    The pitches say how many rows lie between the starts of two blocks of columns.
    """
    src, dst = (
        side._pointee if isinstance(side, PrimExpr) and side._pointee is not None else side for side in (src, dst)
    )
    (source, source_starts, _), (target, starts, _) = _bounds(src), _bounds(dst)
    element = _types.dtype({"half": "float16", "bfloat16_t": "bfloat16", "float": "float32"}.get(str(dtype), dtype))
    width = _BLOCK_BITS // element.bits
    if (memory_of(src), memory_of(dst)) != ("ub", "l1") or not source.dtype == target.dtype == element:
        fail(f"this copies {element} from UB to L1")
    if len(starts) < 2 or node(dst_pitch).value != ceildiv(target.shape[-2], 16) * 16:
        fail(f"`dst_pitch` must be the rows of `{target.name}`, in whole fractals of 16")
    flat = reshape(source, (math.prod(source.shape),))
    for block in serial(ceildiv(cols, width))._trace():
        start = stored_offset(source, source_starts) + block * src_pitch * width
        part = _box(target, [*starts[:-1], starts[-1] + block * width], [*[1] * (len(starts) - 2), rows, width])
        emit("copy", [_box(flat, [start], [rows * width]), part])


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
    is_split = memory_of(dst) == "ub"
    whole, half = (src, dst) if is_split else (dst, src)
    axis = _halved_axis(whole, half)
    if memory_of(half) != "ub" or memory_of(whole) == "ub" or axis is None or not place_of(whole).shape:
        fail("T.dual_copy joins a tile with one in UB that has half its rows or half its columns")
    if buffer_of(src).dtype._type != buffer_of(dst).dtype._type and memory_of(dst) != "l1":
        fail("T.dual_copy cannot convert values", "convert inside a vector function")
    buffer, starts, extents = _bounds(whole)
    extents[axis] //= 2

    def part(core: Value) -> BufferRegion:
        shifted = list(starts)
        shifted[axis] += core * extents[axis]
        return _box(buffer, shifted, extents)

    if memory_of(whole) == "l0c":
        for core in (0, 1):
            copy(part(core), half, sub_blockid=core, unit_flag_ctrl=unit_flag_ctrl)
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
    unit_flag_ctrl = read_annotations(annotations, unit_flag_ctrl=unit_flag_ctrl)["unit_flag_ctrl"]
    _multiply([A, B, C], transpose_A, transpose_B, clear_accum, unit_flag_ctrl)


def gemm_blockscaled(
    A: Tile,
    B: Tile,
    C: Tile,
    SFA: Tile,
    SFB: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Value = False,
    unit_flag_ctrl: Value | None = None,
) -> None:
    """T.gemm of float8 or float4 operands, in which each 32 along the depth are multiplied by `2 ** (scale - 127)`.

    The scales are bytes, or pairs of them, in a row for each row of A or column of B. They are in L1 if the operands
    are, and otherwise come from T.alloc_l0a_sf and T.alloc_l0b_sf. The depth is a multiple of 64, up to which a copy
    into the corner of an operand in L1 adds zeros.
    """
    _multiply([A, B, C, SFA, SFB], transpose_A, transpose_B, clear_accum, unit_flag_ctrl)


def _multiply(tiles: list[Tile], transpose_a: bool, transpose_b: bool, clears: Value, unit_flag: Value | None) -> None:
    if state().function is not None:
        fail("a product runs on the cube core, so it cannot stand inside a vector function")
    emit(
        "matmul",
        tiles,
        [clears != 0],
        transpose_a=bool(transpose_a),
        transpose_b=bool(transpose_b),
        unit_flag=_is_set(unit_flag),
    )
