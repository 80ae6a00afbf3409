"""Buffers, and the elements and slices that indexing them gives."""

from __future__ import annotations

from typing import Any, NoReturn

from tilewright import _core
from tilewright._core import Space
from tilewright.language import _types
from tilewright.language._context import builder, fail, program
from tilewright.language._values import Operand, PrimExpr, Size, Value, blank, node, nodes, size

__all__ = ["BufferLoad", "BufferRegion", "Ramp", "Ref"]

_SCOPES = {
    Space.GLOBAL: "global",
    Space.SHARED: "shared.dyn",
    Space.FRAGMENT: "local.fragment",
    Space.REDUCER: "local.reducer",
    Space.LOCAL: "local",
}


def space_named(scope: str) -> Space:
    spaces = {name: space for space, name in _SCOPES.items()} | {"shared": Space.SHARED, "local.var": Space.LOCAL}
    if scope not in spaces or spaces[scope] is Space.REDUCER:
        fail(f"the scope {scope!r} is not supported", "use 'global', 'shared', 'local.fragment' or 'local'")
    return spaces[scope]


class Ramp:
    """The index of `lanes` consecutive elements: `A[T.Ramp(i, 1, 4)]` is `A[i:i + 4]`.

    Unlike any other index, each lane that is negative at run time counts from the end.
    """

    def __init__(self, base: Value, stride: Value, lanes: Value) -> None:
        if node(stride).value != 1:
            fail("T.Ramp is only supported with a stride of 1", "loop over the elements")
        self.slice = slice(base, base + lanes)


class Buffer(Operand):
    """An array in global, shared, fragment or local memory. Index it for an element, or slice it for a region."""

    def __init__(self, handle: _core.Buffer, dtype: object) -> None:
        self._handle = handle
        self.dtype = _types.dtype(dtype)
        self.shape = tuple(size(extent) for extent in handle.shape)

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def strides(self) -> tuple[Size, ...]:
        return tuple(size(stride) for stride in self._handle.strides)

    @property
    def data(self) -> Buffer:
        """The storage, for `T.Tensor(shape, dtype, data)` and for foreign calls."""
        return self

    def scope(self) -> str:
        return _SCOPES[self._handle.space]

    def access_ptr(self, access_mask: object = "rw", offset: Value = 0) -> PrimExpr:
        return address(self, offset)

    def _locate(self, key: Any) -> BufferRegion:
        parts = [
            part.slice if isinstance(part, Ramp) else part for part in (key if isinstance(key, tuple | list) else [key])
        ]
        if not any(isinstance(part, slice) for part in parts):
            return BufferRegion(self, builder().element_at(self._handle, nodes(parts)))
        starts, stops = [], list[_core.Expr | None]()
        for axis, part in enumerate(parts):
            if not isinstance(part, slice):
                starts.append(node(part))
                stops.append(None)
                continue
            if part.step is not None and node(part.step).value != 1:
                fail("a slice cannot have a step", "loop over the elements")
            end = self.shape[axis] if axis < len(self.shape) else 0
            starts.append(node(0 if part.start is None else part.start))
            stops.append(node(end if part.stop is None else part.stop))
        is_ramp = isinstance(key[-1] if isinstance(key, tuple | list) else key, Ramp)
        return (_Lanes if is_ramp else BufferRegion)(self, builder().slice(self._handle, starts, stops))

    def __getitem__(self, key: Any) -> Any:
        place = self._locate(key)
        return place if place._region.extents else place._element(BufferLoad)

    def __setitem__(self, key: Any, value: Value) -> None:
        self._locate(key)._store(value)

    def _as_node(self) -> NoReturn:
        fail(f"`{self.name}` is a buffer, but a value is needed here", "index it, inside T.Parallel for every element")

    def __iter__(self) -> NoReturn:
        fail(f"Python cannot iterate over the buffer `{self.name}`", "loop over its indices with T.serial")

    def __repr__(self) -> str:
        return self.name


class BufferRegion(Operand):
    """A slice of a buffer. A short one along the last axis is also a vector value."""

    def __init__(self, buffer: Buffer, region: _core.Region) -> None:
        self.buffer = buffer
        self._region = region

    @property
    def dtype(self) -> _types.dtype:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(size(extent) for extent in self._region.extents)

    def _as_node(self) -> _core.Expr:
        return builder().load(self._region)

    def _element(self, kind: type[BufferLoad]) -> BufferLoad:
        element = blank(kind, self._as_node())
        element._origin = element._place = self
        return element

    def _fixed(self) -> BufferRegion:
        """With the indices as they are now."""
        return BufferRegion(self.buffer, builder().snapshot(self._region))

    def _store(self, value: Value) -> None:
        program().store(self._region, node(value))

    def __repr__(self) -> str:
        return str(self._region)


class _Lanes(BufferRegion):
    """What indexing the last axis with a T.Ramp gives."""

    def _as_node(self) -> _core.Expr:
        return builder().load_wrapping(self._region)

    def _fixed(self) -> BufferRegion:
        return _Lanes(self.buffer, super()._fixed()._region)

    def _store(self, value: Value) -> None:
        program().store_wrapping(self._region, node(value))


class BufferLoad(PrimExpr):
    """An element: a value where one is needed, and a position for T.copy, atomics and pointers."""

    _place: BufferRegion

    @property
    def buffer(self) -> Buffer:
        return self._place.buffer

    @property
    def indices(self) -> list[Size]:
        return [size(start) for start in self._place._region.starts]

    def _variable(self) -> Buffer:
        if self.buffer.shape != (1,):
            fail(f"`{self}` is one element, and cannot be indexed again", "give all indices at once, as in `A[i, j]`")
        return self.buffer

    # A variable is a buffer of one element, and programs also use it as one.
    def __getitem__(self, key: Any) -> Any:
        return self._variable()[key]

    def __setitem__(self, key: Any, value: Value) -> None:
        self._variable()[key] = value

    def __iter__(self) -> NoReturn:
        fail(f"`{self}` is one element, and cannot be unpacked")


class Ref(BufferLoad):
    """What assignment writes through: a T.alloc_var, or a macro's parameter annotated `T.Ref`."""

    def __class_getitem__(cls, item: object) -> type[Ref]:
        return cls


Tile = Buffer | BufferRegion | PrimExpr


def place_of(tile: object) -> BufferRegion:
    """A whole buffer, a slice, or the position of an element."""
    if isinstance(tile, Buffer):
        return BufferRegion(tile, builder().whole_buffer(tile._handle))
    if isinstance(tile, BufferRegion):
        return tile
    if isinstance(tile, PrimExpr) and tile._origin is not None:
        return tile._origin
    fail(f"a buffer, a slice or an element is needed here, but this is `{tile!r}`")


def region(tile: object) -> _core.Region:
    return place_of(tile)._region


def buffer_of(tile: object) -> Buffer:
    return tile if isinstance(tile, Buffer) else place_of(tile).buffer


def address(tile: object, offset: Value = 0) -> PrimExpr:
    place = place_of(tile)
    if node(offset).value != 0:
        # The offset carries into the outer axes, so that bounds and layouts see the element that is meant.
        indices: list[Value] = [size(start) for start in place._region.starts]
        indices[-1] += offset
        for axis in range(len(indices) - 1, 0, -1):
            extent = place.buffer.shape[axis]
            indices[axis - 1 : axis + 1] = indices[axis - 1] + indices[axis] // extent, indices[axis] % extent
        place = place.buffer._locate(indices)
    pointer = blank(PrimExpr, builder().address_of(place._region))
    pointer._pointee = place
    return pointer
