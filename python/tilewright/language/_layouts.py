"""Layouts that a program states for itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core
from tilewright.language._context import builder, fail
from tilewright.language._values import PrimExpr, Size, Value, Var, node, nodes, size, wrap

__all__ = ["Fragment", "Layout", "index_to_coordinates"]

IndexFunction = Callable[..., Any]


def index_to_coordinates(index: Value, shape: Sequence[Value]) -> list[Value]:
    """The coordinates of the element at that position in row-major order."""
    coordinates: list[Value] = []
    for extent in reversed(shape):
        coordinates.insert(0, index % extent)
        index = index // extent
    return coordinates


def linear_index(coordinates: Sequence[Value], shape: Sequence[Value]) -> Value:
    index: Value = 0
    for coordinate, extent in zip(coordinates, shape, strict=True):
        index = index * extent + coordinate
    return index


class Layout:
    """Where a buffer's elements are stored: `forward_fn` maps indices to coordinates in a row-major array.

    Indexing is unchanged by it. Only raw pointers, and the caller of a global tensor, see the difference.
    """

    def __init__(self, shape: Sequence[Value], forward_fn: IndexFunction) -> None:
        indices = self._take_shape(shape)
        self._define("storage", indices, forward_fn(*indices))

    def _take_shape(self, shape: Sequence[Value]) -> list[Var]:
        self._shape = [size(extent) for extent in nodes(shape)]
        return [Var(f"i{axis}") for axis in range(len(self._shape))]

    def _define(self, kind: str, indices: list[Var], outputs: Any, replicas: int = 1) -> None:
        self._indices = indices
        self._outputs = [wrap(output) for output in nodes(outputs)]
        self._handle = _core.Layout(kind, nodes(self._shape), nodes(indices), nodes(self._outputs), replicas)

    def _map(self, indices: Sequence[Value]) -> list[PrimExpr]:
        return [wrap(output) for output in builder().map_indices(self._handle, nodes(indices))]

    def _extents(self) -> list[Size]:
        return [size(extent) for extent in builder().output_extents(self._handle)]

    def get_input_shape(self) -> list[Size]:
        return list(self._shape)

    def get_output_shape(self) -> list[Size]:
        return self._extents()

    def get_forward_vars(self) -> list[Var]:
        return self._indices[: len(self._shape)]

    def get_forward_index(self) -> list[PrimExpr]:
        return self.map_forward_index(self.get_forward_vars())

    index = property(get_forward_index)

    def map_forward_index(self, indices: Sequence[Value]) -> list[PrimExpr]:
        return self._map(indices)

    def __call__(self, *indices: Value) -> list[PrimExpr]:
        return self.map_forward_index(indices)

    def expand(self, leading_shape: Sequence[Value] | Value) -> Layout:
        """The same layout for each index of new leading axes."""
        leading = [size(extent) for extent in nodes(leading_shape)]
        count = len(leading)
        return Layout([*leading, *self._shape], lambda *indices: [*indices[:count], *self(*indices[count:])])

    def reshape(self, shape: Sequence[Value]) -> Layout:
        """The same storage, indexed by another shape in row-major order."""
        return Layout(shape, lambda *indices: self(*index_to_coordinates(linear_index(indices, shape), self._shape)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({tuple(self._shape)}, {tuple(self._indices)} -> {tuple(self._outputs)})"


class SwizzledLayout(Layout):
    """A request for whichever swizzle suits the instructions that use a shared buffer."""

    def __init__(self, shape: Sequence[Value]) -> None:
        indices = self._take_shape(shape)
        self._define("swizzled", indices, indices)

    def expand(self, leading_shape: Sequence[Value] | Value) -> Layout:
        return SwizzledLayout([*(size(extent) for extent in nodes(leading_shape)), *self._shape])


class ColumnBlockedLayout:
    """Ascend's NZ order: the rows of the first block of columns, then those of the next."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns = columns
        self.rows = rows  # The buffer's are padded to a multiple of this.


class Fragment(Layout):
    """Which thread holds each element of a fragment, and in which register.

    `forward_fn` returns both, or `forward_thread_fn` the thread and `forward_index_fn`, if given, the register. With
    `replicate` above 1 that many threads hold each element, and the first two take the replica as one more argument.

    Example:
        T.Fragment((4, 128), forward_fn=lambda i, j: (j, i))
    """

    def __init__(
        self,
        shape: Sequence[Value],
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
    ) -> None:
        indices, replica = self._take_shape(shape), Var("replica")
        self.replicate_size = int(replicate)
        arguments = [*indices, replica] if replicate > 1 else indices
        if forward_fn is not None:
            thread, register = forward_fn(*arguments)
        elif forward_thread_fn is not None:
            thread, register = forward_thread_fn(*arguments), forward_index_fn(*indices) if forward_index_fn else None
        else:
            fail("T.Fragment needs forward_fn or forward_thread_fn")
        outputs = [wrap(node(thread))] if register is None else [thread, register]
        self._define("fragment", [*indices, replica], outputs, self.replicate_size)

    @property
    def thread(self) -> PrimExpr:
        return self._outputs[0]

    def get_thread_size(self) -> Size:
        return self._extents()[0]

    def get_output_shape(self) -> list[Size]:
        return self._extents()[1:]

    def map_forward_thread(self, indices: Sequence[Value]) -> list[PrimExpr]:
        return self._map([*indices, 0])[:1]

    def map_forward_index(self, indices: Sequence[Value]) -> list[PrimExpr]:
        return self._map([*indices, 0])[1:]

    def _derive(
        self, shape: Sequence[Value], replicas: int, place: Callable[[Sequence[Value], Value], list[Any]]
    ) -> Fragment:
        def forward(*arguments: Value) -> tuple[Any, Any]:
            thread, *register = place(arguments[: len(shape)], arguments[-1] if replicas > 1 else 0)
            return thread, register[0] if register else None

        return Fragment(shape, forward, replicate=replicas)

    def replicate(self, replicate: int) -> Fragment:
        """Copies of the whole fragment on further threads."""

        def place(indices: Sequence[Value], replica: Value) -> list[Any]:
            thread, *register = self._map([*indices, replica % self.replicate_size])
            return [thread + replica // self.replicate_size * self.get_thread_size(), *register]

        return self._derive(self._shape, self.replicate_size * replicate, place)

    def repeat(self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True) -> Fragment:
        """A larger fragment tiled with this one, on further threads or in further registers."""

        def place(indices: Sequence[Value], replica: Value) -> list[Any]:
            pairs = list(zip(indices, self._shape, strict=True))
            order = 1 if lower_dim_first else -1
            tile = linear_index([index // extent for index, extent in pairs][::order], repeats[::order])
            thread, *register = self._map([*(index % extent for index, extent in pairs), replica])
            if repeat_on_thread:
                return [thread + tile * self.get_thread_size(), *register]
            return [thread, *(slot + tile * math.prod(map(int, self.get_output_shape())) for slot in register)]

        shape = [extent * count for extent, count in zip(self._shape, repeats, strict=True)]
        return self._derive(shape, self.replicate_size, place)


def core_layout(layout: object) -> _core.Layout | None:
    if layout is not None and not isinstance(layout, Layout):
        fail(f"a layout is needed here, but this is of type {type(layout).__name__}", "use T.Fragment or T.Layout")
    return None if layout is None else layout._handle
