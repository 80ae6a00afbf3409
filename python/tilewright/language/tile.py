"""`T.tile`: the vector functions of the adapter's Ascend dialect. The destination comes first.

Operands are buffers or slices in UB that start on 32 bytes. They pair up element by element, so their counts must
agree and their shapes need not. A last operand may also be a scalar, such as `2.0` or `scales[i]`. `tmp` is a
buffer whose contents the function may destroy.
"""

from __future__ import annotations

import builtins as _builtins
import math as _math
import re as _re
import typing as _typing
from collections.abc import Callable as _Callable

from tilewright import _core
from tilewright.language import _adapter, _buffers, _context, _npu, _refused, _values

_Tile = _buffers.Tile
_Value = _values.Value
_Operand = _Tile | _core.Region


def _is_tile(operand: object) -> bool:
    return isinstance(operand, _buffers.Buffer | _buffers.BufferRegion | _core.Region)


def _count(tile: _Tile) -> _typing.Any:
    return _math.prod(_adapter.box(tile).shape)


def _run(tile: _Tile, count: _Value) -> _Operand:
    """The first `count` elements from the start of the tile."""
    if _is_tile(tile) and _values.node(_count(tile) - count).value == 0:
        return tile
    return _context.program().ascend_run(_buffers.region(tile), _values.node(count))


def _sized_for(dst: _Tile, src: _Tile) -> _Operand:
    """A whole buffer may be longer than the destination."""
    is_longer = isinstance(src, _buffers.Buffer) and (_values.node(_count(src) - _count(dst)).value or 0) > 0
    return _run(src, _count(dst)) if is_longer else src


def _apply(
    function: str,
    tiles: list[_Operand],
    scalars: _typing.Sequence[_Value | _core.Expr] = (),
    tmp: _Tile | None = None,
    **attributes: _npu.Setting,
) -> None:
    _adapter.require_dialect("tile")
    regions = [tile if isinstance(tile, _core.Region) else _adapter.box(tile) for tile in tiles]
    arena = [] if tmp is None else [_adapter.box(tmp)]
    _npu.emit("vector", [*regions, *arena], scalars, function=function, scratch=bool(arena), **attributes)


def _apply_with_last(
    function: str, tiles: list[_Tile], last: _Tile | _Value, tmp: _Tile | None = None, **attributes: _npu.Setting
) -> None:
    if _is_tile(last):
        _apply(function, [*tiles, _sized_for(tiles[-1], _typing.cast(_Tile, last))], (), tmp, **attributes)
    else:
        _apply(function, [*tiles], [_npu.like_elements(tiles[-1], last)], tmp, **attributes)


def _choice(what: str, given: str, known: _typing.Iterable[str]) -> str:
    if given not in known:
        _context.fail(f"{given!r} is not {what}", f"use one of {', '.join(known)}")
    return given


def _unary(function: str) -> _Callable[..., None]:
    def unary(dst: _Tile, src0: _Tile, *, tmp: _Tile | None = None) -> None:
        _apply(function, [dst, _sized_for(dst, src0)], tmp=tmp)

    return unary


def _binary(function: str) -> _Callable[..., None]:
    def binary(dst: _Tile, src0: _Tile, src1: _Tile | _Value, *, tmp: _Tile | None = None) -> None:
        _apply_with_last(function, [dst, src0], src1, tmp)

    return binary


add, sub, mul, div = map(_binary, ["add", "subtract", "multiply", "divide"])
max, min, pow = map(_binary, ["maximum", "minimum", "pow"])
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ["bit_and", "bit_or", "bit_xor"])
bitwise_lshift, bitwise_rshift = map(_binary, ["shift_left", "shift_right"])
mul_add_dst = _binary("multiply_add")  # dst += src0 * src1
exp, ln, sqrt, rsqrt, reciprocal = map(_unary, ["exp", "log", "sqrt", "rsqrt", "reciprocal"])
abs, relu, sigmoid, silu, sin, cos = map(_unary, ["abs", "relu", "sigmoid", "silu", "sin", "cos"])
bitwise_not = _unary("bit_not")


def axpy(dst: _Tile, src0: _Tile, scalar_value: _Value) -> None:
    """`dst += src0 * scalar_value`."""
    _apply_with_last("multiply_add", [dst, src0], scalar_value)


def leaky_relu(dst: _Tile, src0: _Tile, scalar_value: _Value) -> None:
    """Multiply the negative elements by `scalar_value`."""
    _apply_with_last("leaky_relu", [dst, src0], scalar_value)


def fill(buffer: _Tile, value: _Value | _buffers.Buffer) -> None:
    """The value may also be a buffer of one element."""
    if isinstance(value, _buffers.Buffer):
        value = _typing.cast(_Value, value[[0] * len(value.shape)] if _count(value) == 1 else value)
    _apply("fill", [buffer], [_npu.like_elements(buffer, value)])


def clear(buffer: _Tile) -> None:
    fill(buffer, 0)


def arith_progression(buffer: _Tile, first_value: _Value, diff_value: _Value, count: _Value) -> None:
    """`buffer[i] = first_value + i * diff_value`, for the first `count`."""
    _apply("sequence", [_run(buffer, count)], [_npu.like_elements(buffer, each) for each in (first_value, diff_value)])


def createvecindex(dst: _Tile, firstValue: _Value) -> None:
    """`dst[i] = firstValue + i`."""
    arith_progression(dst, firstValue, 1, _count(dst))


def _counted(function: str, dst: _Tile, src: _Tile, count: _Value, *scalars: _Value, **rest: _typing.Any) -> None:
    _apply(function, [_run(dst, count), _run(src, count)], [_npu.like_elements(dst, each) for each in scalars], **rest)


_ROUNDINGS = {
    "CAST_NONE": "even", "CAST_RINT": "even", "CAST_ROUND": "away", "CAST_FLOOR": "floor", "CAST_CEIL": "ceil",
    "CAST_TRUNC": "trunc", "CAST_ODD": "odd",
}  # fmt: skip


def cast(dst: _Tile, src: _Tile, mode: str, count: _Value) -> None:
    """Convert the first `count` elements. CAST_RINT and CAST_NONE send ties to even, and CAST_ROUND away from zero."""
    _counted("cast", dst, src, count, rounding=_ROUNDINGS[_choice("a rounding mode", mode, _ROUNDINGS)])


def round(out: _Tile, buffer: _Tile, count: _Value, *, tmp: _Tile | None = None) -> None:
    """Round the first `count` elements to whole numbers, ties to even."""
    _counted("round_even", out, buffer, count, tmp=tmp)


def clamp_max(out: _Tile, buffer: _Tile, scalar_value: _Value, count: _Value, *, tmp: _Tile | None = None) -> None:
    _counted("minimum", out, buffer, count, scalar_value, tmp=tmp)


def clamp_min(out: _Tile, buffer: _Tile, scalar_value: _Value, count: _Value, *, tmp: _Tile | None = None) -> None:
    _counted("maximum", out, buffer, count, scalar_value, tmp=tmp)


def clamp(
    out: _Tile, buffer: _Tile, min_scalar: _Value, max_scalar: _Value, count: _Value, *, tmp: _Tile | None = None
) -> None:
    clamp_min(out, buffer, min_scalar, count, tmp=tmp)
    _npu.emit("barrier", pipe="V")
    clamp_max(out, out, max_scalar, count)


def broadcast(dst: _Tile, src: _Tile, axis: int | None = None, *, tmp: _Tile | None = None) -> None:
    """Repeat a row (axis 0) or a column (axis 1). A flat `src` is a row if its length allows."""
    rows, columns = [1, *_adapter.box(dst).shape][-2:]
    shape = _adapter.box(src).shape
    if axis is None:
        is_column = shape[-1] == 1 and columns != 1 if len(shape) > 1 else shape[0] != columns
        axis = int(is_column)
    if axis not in (0, 1) or _count(src) not in (columns if axis == 0 else rows, rows * columns):
        _context.fail(f"the shape {shape} cannot be broadcast to {(rows, columns)} along axis {axis}")
    _apply("broadcast", [dst, src], tmp=tmp, expand="rows" if axis == 1 else "columns")


def _row_expand(function: str) -> _Callable[..., None]:
    def row_expand(dst: _Tile, src0: _Tile, src1: _Tile, tmp: _Tile | None = None) -> None:
        """Combine each row with its own value of `src1`, which may hold each repeated over 32 bytes."""
        rows = _math.prod(_adapter.box(dst).shape[:-1])
        has_blocks = _values.node(_count(src1) - rows).value != 0
        if has_blocks and _values.node(_count(src1) * _buffers.buffer_of(src1).dtype.bits - rows * 256).value != 0:
            _context.fail(f"this needs a value for each of {rows} rows, but is given {_count(src1)}")
        _apply(function, [dst, src0, src1], tmp=tmp, expand="rows", blocks=has_blocks)

    return row_expand


row_expand_mul = row_expand_mul_experiment = _row_expand("multiply")
row_expand_sub_experiment = _row_expand("subtract")
row_expand_div_experiment = _row_expand("divide")


def brcb(dst: _Tile, src: _Tile, repeat_times: _Value, dst_blk_stride: int, dst_repeat_stride: int) -> None:
    """Repeat each of `8 * repeat_times` elements over a block of 32 bytes."""
    if (dst_blk_stride, dst_repeat_stride) != (1, 8):
        _context.fail("T.tile.brcb is only supported with the strides 1 and 8, which leave no gaps")
    count = 8 * repeat_times
    _apply("broadcast", [_run(dst, count * 256 // _buffers.buffer_of(dst).dtype.bits), _run(src, count)], expand="rows")


brcb_experiment = brcb


def transpose(dst: _Tile, src: _Tile) -> None:
    _apply("transpose", [dst, src])


def compare(dst: _Tile, src0: _Tile, src1: _Tile | _Value, mode: str) -> None:
    """Write one bit for each element, lowest first."""
    _apply_with_last(
        "compare", [dst, src0], src1, mode=_choice("a comparison", mode, ["EQ", "NE", "LT", "LE", "GT", "GE"])
    )


def select(
    dst: _Tile, selMask: _Tile, src0: _Tile, src1: _Tile | _Value, selMode: str, *, tmp: _Tile | None = None
) -> None:
    """Take `src0` where the bit is 1. With VSEL_CMPMASK_SPR, every 256 bytes of values use the first bits again."""
    modes = ["VSEL_CMPMASK_SPR", "VSEL_TENSOR_SCALAR_MODE", "VSEL_TENSOR_TENSOR_MODE"]
    repeats = _choice("a mode of T.tile.select", selMode, modes) == modes[0]
    _apply_with_last("select", [dst, selMask, src0], src1, tmp, repeats_mask=repeats)


def gather(dst: _Tile, src: _Tile, src_offset: _Tile, src_base_addr: _Value, *, tmp: _Tile | None = None) -> None:
    """Take the elements of `src` at the offsets `src_offset + src_base_addr`, which count bytes."""
    count = _builtins.min(_count(dst), _count(src_offset))
    _apply("gather", [_run(dst, count), src, _run(src_offset, count)], [src_base_addr], tmp)


def _repeated(function: str, tiles: list[_Operand], scalars: list[_Value], **attributes: _npu.Setting) -> None:
    for scalar in scalars:
        if isinstance(scalar, list | tuple):
            _context.fail("a mask of single bits is not supported", "give the number of leading elements that count")
    _apply(function, tiles, scalars, None, **attributes)


def gatherb(
    dst: _Tile, src0: _Tile, offset: _Tile, repeat_time: _Value, dst_blk_stride: _Value, dst_rep_stride: _Value
) -> None:
    """Take the blocks of 32 bytes that start at the byte offsets, eight to a repeat. The strides count blocks."""
    _repeated("gather_blocks", [dst, src0, offset], [repeat_time, dst_blk_stride, dst_rep_stride])


def gather_mask(dst: _Tile, src: _Tile, src1Pattern: _Tile | str, *, tmp: _Tile | None = None) -> None:
    """Pack the elements that a pattern keeps. It reads from right to left: "P0101" keeps the even positions.

    A buffer in its place lists the indices of the elements.
    """
    if not isinstance(src1Pattern, str):
        count = _builtins.min(_count(dst), _count(src1Pattern))
        _apply("gather", [_run(dst, count), src, _run(src1Pattern, count)], [0], tmp, by_index=True)
        return
    _choice("a pattern", src1Pattern, ["P0101", "P1010", "P0001", "P0010", "P0100", "P1000", "P1111"])
    _apply("compress", [dst, src], tmp=tmp, pattern=int(src1Pattern[1:], 2))


def sort(dst: _Tile, src: _Tile, actual_num: _Value, *, tmp: _Tile | None = None) -> None:
    """Sort the first `actual_num` elements, descending, into (value, index) pairs. The index has the value's dtype."""
    _apply("sort", [dst, src], [actual_num], tmp)


def topk(dst: _Tile, src: _Tile, K: _Value, actual_num: _Value, *, tmp: _Tile | None = None) -> None:
    """The first `K` pairs of T.tile.sort."""
    _apply("sort", [_run(dst, 2 * K), src], [actual_num], tmp)


def sort32(dst: _Tile, src0: _Tile, src1: _Tile) -> None:
    """Sort each 32 values, descending, into 8-byte records of the value and its uint32 from `src1`."""
    _apply("sort32", [dst, src0, src1])


def merge_sort(
    dst: _Tile,
    src0: _Tile,
    src1: _Tile,
    src2: _Tile | None = None,
    src3: _Tile | None = None,
    *,
    tmp: _Tile | None = None,
) -> None:
    """Merge two to four descending lists of (value, index) pairs."""
    _apply("merge", [dst, *(each for each in (src0, src1, src2, src3) if each is not None)], tmp=tmp)


def atomic_add(dst: _Tile, src: _Tile) -> None:
    """Add a tile of UB or L0C to a tensor, which the caller has zeroed."""
    _adapter.require_dialect("tile.atomic_add")
    _npu.emit("copy", [src, dst], combiner="sum")


def sub_experiment(dst: _Tile, src0: _Tile, src1: _Tile, count: _Value) -> None:
    _apply("subtract", [_run(each, count) for each in (dst, src0, src1)])


def abs_experiment(dst: _Tile, src: _Tile, count: _Value) -> None:
    _counted("abs", dst, src, count)


def mins_experiment(dst: _Tile, src: _Tile, scalarValue: _Value, count: _Value) -> None:
    _counted("minimum", dst, src, count, scalarValue)


def reduce_sum_experiment(dst: _Tile, src: _Tile, count: _Value) -> None:
    """`dst[0]` becomes the sum of the first `count` elements."""
    flat = _context.program().ascend_run(_buffers.region(src), _values.node(count))
    _apply("reduce", [dst, flat], combiner="sum", axis=1, clear=True)


def _block_reduction(combiner: str) -> _Callable[..., None]:
    def block_reduce(
        dst: _Tile,
        src: _Tile,
        repeat: _Value,
        mask: _Value,
        dstPepStride: _Value,
        srcBlkStride: _Value,
        srcRepStride: _Value,
    ) -> None:
        """Reduce each block of 32 bytes. A repeat is eight blocks, whose first `mask` elements count.

        The source's strides count blocks, and the destination's counts eight results. The result of a block that the
        mask leaves out means nothing.
        """
        scalars = [repeat, mask, dstPepStride, srcBlkStride, srcRepStride]
        _repeated("reduce_repeats", [dst, src], scalars, combiner=combiner, results="blocks")

    return block_reduce


_ORDERS = {
    "ORDER_VALUE_INDEX": "value_index", "ORDER_INDEX_VALUE": "index_value", "ORDER_ONLY_VALUE": "value",
    "ORDER_ONLY_INDEX": "index",
}  # fmt: skip


def _whole_extreme(combiner: str) -> _Callable[..., None]:
    def wholereduce(
        dst: _Tile,
        src: _Tile,
        mask: _Value,
        repeattimes: _Value,
        dstrepstride: _Value,
        srcblkstride: _Value,
        srcrepstride: _Value,
        ReduceOrder: str = "ORDER_VALUE_INDEX",
    ) -> None:
        """The extreme of each repeat, as T.tile.wholereducesum goes through them, and its first index in the repeat.

        The index is stored as the bits of a whole number: as wide as the value if it is beside one, and else a uint32.
        """
        scalars = [repeattimes, mask, dstrepstride, srcblkstride, srcrepstride]
        results = _ORDERS[_choice("an order of results", ReduceOrder, _ORDERS)]
        _repeated("reduce_repeats", [dst, src], scalars, combiner=combiner, results=results)

    return wholereduce


block_reduce_sum, block_reduce_max, block_reduce_min = map(_block_reduction, ["sum", "max", "min"])
wholereducemax, wholereducemin = map(_whole_extreme, ["max", "min"])


def wholereducesum(
    dst: _Tile,
    src: _Tile,
    mask: _Value,
    repeattimes: _Value,
    dstrepstride: _Value,
    srcblkstride: _Value,
    srcrepstride: _Value,
) -> None:
    """Add up the first `mask` elements of each repeat, which is eight blocks of 32 bytes.

    The source's strides count blocks, and the destination's counts the results of one repeat.
    """
    scalars = [repeattimes, mask, dstrepstride, srcblkstride, srcrepstride]
    _repeated("reduce_repeats", [dst, src], scalars, combiner="sum", results="value")


def datacachecleanandinvalid_experiment(dst: _Tile, CacheLine: str, DcciDst: str) -> None:
    """Write this core's scalar stores back to global memory: all of them, whatever the arguments say."""
    _npu.emit("flush")


def __getattr__(name: str) -> _typing.Any:
    if _re.fullmatch(r"init_sort_buf|bilinear_.*|.*_experiment", name):
        hint = "use T.reduce_sum, T.reduce_max, T.tile.gather or T.tile.fill on slices"
        return _refused.Refused(f"T.tile.{name}", "takes the raw masks and strides of an instruction", hint)
    raise AttributeError(f"the language has no name T.tile.{name}")
