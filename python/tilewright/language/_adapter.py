"""The adapter's Ascend dialect, which `T.Kernel(..., is_npu=True)` chooses. Its vector functions are in tile.py."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from tilewright.language import _loops, _math
from tilewright.language._buffers import Buffer, BufferRegion, Tile, buffer_of, place_of
from tilewright.language._context import builder, fail, program
from tilewright.language._dialects import objection_to
from tilewright.language._kernel import Kernel
from tilewright.language._npu import OnCore, allocate, emit, like_elements
from tilewright.language._tensors import Shape
from tilewright.language._values import Value, node, size

__all__ = [
    "Scope", "alloc_L0A", "alloc_L0B", "alloc_L0C", "alloc_L1", "alloc_ub", "annotate_address", "barrier_all",
    "dump_tensor", "gemm_v0", "mma", "pipe_barrier", "printf", "reinterpretcast", "set_cross_flag", "set_deq_scale",
    "set_flag", "sync_all", "wait_cross_flag", "wait_flag",
]  # fmt: skip

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")

# The names that the portable language has too, with other arguments or another meaning.
OVERRIDES: dict[str, Callable[..., Any]] = {}


def overridable(name: str, portable: _Function) -> _Function:
    """The portable function, but for the dialect's own inside one of its kernels."""

    @functools.wraps(portable)
    def either(*arguments: Any, **keywords: Any) -> Any:
        return (OVERRIDES[name] if builder().ascend_dialect() == "adapter" else portable)(*arguments, **keywords)

    return cast(_Function, either)


def _override(function: _Function) -> _Function:
    OVERRIDES[function.__name__] = function
    return function


def require_dialect(name: str) -> None:
    dialect = program().ascend_dialect() or "cuda"
    if objection := objection_to(name, dialect):
        fail(*objection)


def _own(function: _Function) -> _Function:
    """In another dialect's kernel, it names the equivalent."""

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        require_dialect(function.__name__)
        return function(*arguments, **keywords)

    return cast(_Function, checked)


@_own
def Scope(name: str) -> OnCore:
    """Only the cube core ("C") or the vector cores ("V") run the body."""
    if name not in ("C", "V"):
        fail(f'a scope is "C" or "V", not {name!r}')
    return OnCore("cube" if name == "C" else "vector")


@_own
def alloc_ub(shape: Shape, dtype: object) -> Buffer:
    """A tile in the unified buffer of each vector core."""
    return allocate("ub", shape, dtype)


@_own
def alloc_L1(shape: Shape, dtype: object) -> Buffer:
    """A tile in the cube core's L1."""
    return allocate("l1", shape, dtype)


@_own
def alloc_L0A(shape: Shape, dtype: object) -> Buffer:
    """The left operand of T.mma."""
    return allocate("l0a", shape, dtype)


@_own
def alloc_L0B(shape: Shape, dtype: object) -> Buffer:
    """The right operand of T.mma."""
    return allocate("l0b", shape, dtype)


@_own
def alloc_L0C(shape: Shape, dtype: object) -> Buffer:
    """The accumulator of a product."""
    return allocate("l0c", shape, dtype)


def constant(value: Value, what: str) -> int:
    number = node(value).value
    if not isinstance(number, int) or abs(number) >= 2**31:
        fail(f"{what} must be a 32-bit whole number that is known when compiling, not `{value}`")
    return number


@_own
def annotate_address(address_map: Mapping[Buffer, Value]) -> None:
    """Fix the byte at which each buffer starts in its memory. Buffers may overlap."""
    for buffer, address in address_map.items():
        emit("place", [buffer], address=constant(address, "an address"))


def reinterpretcast(dst: Buffer, src: Buffer, casttype: str) -> None:
    """From here on, `dst` names the leading bytes of `src`."""
    if not isinstance(dst, Buffer) or not isinstance(src, Buffer):
        fail("T.reinterpretcast takes two whole buffers", "leave the indices out")
    dst._handle = program().ascend_alias(
        dst.name, dst.dtype._type, [constant(extent, "an extent") for extent in dst.shape], src._handle
    )


@_override
def annotate_layout(layout_map: Mapping[Buffer, object]) -> None:
    """Accepted for `make_zn_layout` and `make_nz_layout`. The order of fractals never shows in a result."""
    for buffer, layout in layout_map.items():
        if not isinstance(layout, FractalLayout):
            fail(f"`{buffer.name}` cannot take this layout", "Ascend's memories have layouts of their own")


class FractalLayout:
    """One of the cube's arrangements of a tile in L1."""


@_override
def copy(
    src: Tile, dst: Tile, enable_relu: bool = False, transpose: bool = False, pad_value: Value | None = None
) -> None:
    """Start a copy. A corner takes the other side's extents, and what lies past a tensor's end is left out.

    The rest of a tile that is loaded from a tensor becomes `pad_value`, or zero. So do the other rows of the first
    matrix of a buffer in L1, when its first rows are loaded. Copies within UB and from L0C convert their values.
    `enable_relu` is for copies from L0C, and `transpose` for those into L0A and L0B.
    """
    if isinstance(src, Buffer) and isinstance(dst, Buffer) and not transpose:
        program().require_same_shape(src._handle, dst._handle)
    is_load = buffer_of(src).scope() == "global"
    padding = [like_elements(dst, 0 if pad_value is None else pad_value)] if is_load else []
    emit(
        "copy",
        [src, dst],
        padding,
        relu=bool(enable_relu),
        transpose=bool(transpose),
        clears_tile=is_load and isinstance(dst, BufferRegion),
    )


@_own
def set_deq_scale(scale: Value) -> None:
    """The factor of later conversions from int32 to float16. It can only be 1."""
    if node(scale).value != 1:
        fail("a scale other than 1 is not supported", "convert to float32, multiply, and convert again")


def _truth(value: Value) -> Value:
    return value if isinstance(value, bool) else value != 0


@_own
def gemm_v0(
    A: Tile, B: Tile, C: Tile, transpose_A: bool = False, transpose_B: bool = False, init: Value = False
) -> None:
    """`C += A @ B`, or `C = A @ B` where `init` holds, with A and B in L1.

    It orders itself after earlier loads and stores of the cube core, and later ones after itself.
    """
    emit("matmul", [A, B, C], [_truth(init)], transpose_a=bool(transpose_A), transpose_b=bool(transpose_B))


@_own
def mma(A: Tile, B: Tile, C: Tile, init: Value = False) -> None:
    """`C += A @ B`, or `C = A @ B` where `init` holds, with A in L0A and B in L0B. It orders nothing."""
    emit("matmul", [A, B, C], [_truth(init)])


def box(tile: Tile) -> BufferRegion:
    place = place_of(tile)
    if not place.shape:
        fail(f"a buffer or a slice is needed here, but `{tile}` is one element", "slice it, as in `tile[i, :]`")
    return place


def leading(tile: Tile, extents: Sequence[Value]) -> BufferRegion:
    """The part with these extents along its last axes."""
    place = box(tile)
    starts = [size(start) for start in place._region.starts]
    extents = [*place.shape[: -len(extents)], *extents][-len(starts) :]
    return place.buffer._locate([slice(start, start + extent) for start, extent in zip(starts, extents, strict=True)])


def _reduction(combiner: str) -> None:
    def reduction(
        buffer: Tile,
        out: Tile,
        dim: int = -1,
        clear: bool | Sequence[Value] = True,
        real_shape: Sequence[Value] | bool | None = None,
        *,
        tmp: Tile | None = None,
    ) -> None:
        """Reduce the rows or the columns of a tile. `real_shape` is the part of it that counts."""
        if isinstance(clear, Sequence) or isinstance(real_shape, bool):  # They may come in either order.
            clear, real_shape = cast(Any, (True if real_shape is None else real_shape, clear))
        shape = list(box(buffer).shape)
        if real_shape:
            given = cast(Sequence[Value], real_shape)
            pairs = zip(reversed(given), reversed(shape), strict=False)
            buffer = leading(buffer, [whole if node(part).value == 0 else part for part, whole in pairs][::-1])
        axis = constant(dim, "`dim`")
        axis -= len(shape) if axis >= 0 else 0
        if axis not in (-1, -2):
            fail(f"only the last two axes of a tile can be reduced, not axis {dim} of {len(shape)}")
        arena = [] if tmp is None else [box(tmp)]
        tiles = [box(out), box(buffer), *arena]
        emit(
            "vector",
            tiles,
            function="reduce",
            combiner=combiner,
            axis=int(axis == -1),
            clear=bool(clear),
            scratch=bool(arena),
        )

    reduction.__name__ = f"reduce_{combiner}"
    _override(reduction)


for _combiner in ("sum", "max", "min"):
    _reduction(_combiner)


@_override
def Pipelined(
    start: Value,
    stop: Value | None = None,
    num_stages: Value = 0,
    order: Sequence[int] | None = None,
    stage: Sequence[int] | None = None,
    sync: object = None,
    group: object = None,
    cross_interval: int = 1,
) -> _loops.Loop:
    """A serial loop whose loads and stores may overlap other trips. The cores hand over in every trip."""
    return _loops.Pipelined(start, stop, num_stages, order, stage)


@_override
def use_swizzle(
    cid: Value,
    m: int,
    n: int,
    k: int,
    block_m: int,
    block_n: int,
    off: int = 1,
    dir: int = 0,
    in_loop: bool = False,
) -> Value:
    """Renumber the tiles of a product so that they snake through bands of `off` rows, or with `dir=1` of columns.

    A number past the last tile stays as it is.
    """
    if off < 1 or m % block_m or n % block_n:
        fail("T.use_swizzle needs whole tiles, and a positive `off`")
    rows, columns = m // block_m, n // block_n
    across, along = (columns, rows) if dir else (rows, columns)
    band, within = cid // (off * along), cid % (off * along)
    width = _math.max(_math.min(off, across - band * off), 1)
    first = band * off + within % width
    second = _math.if_then_else(band % 2 == 1, along - 1 - within // width, within // width)
    tile = second * columns + first if dir else first * columns + second
    return _math.if_then_else(cid < rows * columns, tile, cid)


def _pipe(name: str) -> str:
    if str(name).upper() not in _PIPES:
        fail(f"{name!r} is not a pipe", f"use one of {', '.join(pipe.lower() for pipe in _PIPES)}")
    return name.upper()


@_own
def set_flag(src: str, dst: str, eventId: Value) -> None:
    """Fire once the earlier work of pipe `src` is complete."""
    emit("set_flag", (), [eventId], **{"from": _pipe(src), "to": _pipe(dst)})


@_own
def wait_flag(src: str, dst: str, eventId: Value) -> None:
    """Hold pipe `dst` until the flag has fired, and clear it."""
    emit("wait_flag", (), [eventId], **{"from": _pipe(src), "to": _pipe(dst)})


@_own
def pipe_barrier(pipe: str) -> None:
    """The pipe, or with "all" the core, finishes its earlier work first."""
    emit("barrier", pipe=None if str(pipe).upper() == "ALL" else _pipe(pipe))


@_own
def barrier_all() -> None:
    """All pipes of this core finish their earlier work first."""
    emit("barrier")


@_own
def sync_all() -> None:
    """Every core of every block finishes its earlier work, and waits for the others."""
    emit("sync_all")


@_own
def set_cross_flag(pipe: str, flag: Value, mode: int = 2) -> None:
    """Signal other cores, once the earlier work of `pipe` is complete.

    Mode 0 joins all cores of this kind, 1 the vector cores of the block, and 2 the cube with both vector cores.
    """
    if mode not in (0, 1, 2):
        fail(f"the mode of a cross-core flag is 0, 1 or 2, not {mode!r}")
    emit("set_cross_flag", (), [flag], pipe=_pipe(pipe), reach=mode)


@_own
def wait_cross_flag(flag: Value, pipe: str = "") -> None:
    """Hold this core until the others have set the flag. The A2/A3 holds all of it, whatever `pipe` says."""
    if pipe:
        _pipe(pipe)
    emit("wait_cross_flag", (), [flag])


def _in_some_kernel(name: str) -> contextlib.AbstractContextManager[object]:
    """Outside a kernel, printing gets one of its own."""
    if not program().is_in_kernel():
        return Kernel(1, threads=1, is_npu=True)
    require_dialect(name)
    return contextlib.nullcontext()


def printf(format_str: str, *args: Value) -> None:
    """Print with a C format, on each core that gets here."""
    with _in_some_kernel("printf"):
        emit("printf", (), args, message=str(format_str))


def dump_tensor(tensor: Tile, desc: int, dump_size: Value, shape_info: Sequence[Value] = ()) -> None:
    """Print the first `dump_size` elements under the tag `desc`, in rows of the last extent of `shape_info`."""
    columns = constant(shape_info[-1], "a shape") if shape_info else None
    message = f"{buffer_of(tensor).name} (tag {desc})"
    with _in_some_kernel("dump_tensor"):
        emit("dump", [box(tensor)], message=message, count=constant(dump_size, "`dump_size`"), columns=columns)
