"""Declaring tensors and the symbols in their shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tilewright import _core
from tilewright.language import _types
from tilewright.language._buffers import Buffer, address, buffer_of
from tilewright.language._context import current_trace, fail, program
from tilewright.language._values import Operand, Value, Var, node, nodes

__all__ = ["StridedTensor", "Tensor", "const", "dynamic", "empty", "make_tensor", "reshape", "view"]

Shape = Sequence[Value] | Value


def extents_of(shape: Shape) -> list[_core.Expr]:
    """With the values of the dynamic sizes that this trace is for. From here on their symbols mean those values."""
    trace, extents = current_trace(), nodes(shape)
    if not trace.call_sizes:
        return extents
    for symbol in [symbol for extent in extents for symbol in extent.variables()]:
        if str(symbol) in trace.call_sizes.keys() - trace.sizes_defined:
            trace.sizes_defined.add(str(symbol))
            trace.builder.define_symbol(symbol, node(trace.call_sizes[str(symbol)]))
    return [trace.builder.flatten(extent) for extent in extents]


def element_dtype(dtype: object) -> _types.dtype:
    """A table of pointers holds 64-bit integers."""
    element = _types.dtype(dtype)
    return _types.dtype("int64") if element == "handle" else element


class Tensor:
    """The type of a dense, row-major tensor parameter: `A: T.Tensor((m, n), T.float16)`.

    `T.Tensor[(m, n), T.float16]` means the same. With `data=other.data` it is a view of another buffer instead.
    """

    shape: tuple[Value, ...]
    dtype: _types.dtype
    strides: tuple[Value, ...]

    def __new__(
        cls,
        shape: Shape,
        dtype: object = "float32",
        data: Buffer | None = None,
        strides: Sequence[Value] | None = None,
        scope: str | None = None,
    ) -> Any:
        if data is not None:
            return _over(data, shape, dtype, strides)
        self = super().__new__(cls)
        self.shape = tuple(shape) if isinstance(shape, Iterable) and not isinstance(shape, Operand) else (shape,)
        self.dtype = element_dtype(dtype)
        self.strides = tuple(strides or ())
        return self

    def __class_getitem__(cls, key: Any) -> Any:
        has_dtype = isinstance(key, tuple) and any(isinstance(part, Sequence) or _types.is_dtype(part) for part in key)
        return cls(*key) if has_dtype else cls(key)

    def __or__(self, other: object) -> Tensor:
        """Any tensor that the body does not use may be None, so `| None` adds nothing."""
        return self

    @staticmethod
    def from_ptr(
        pointer: Value, shape: Shape, dtype: object = "float32", strides: Sequence[Value] | None = None
    ) -> Buffer:
        return make_tensor(pointer, shape, dtype, strides)


class StridedTensor(Tensor):
    """The type of a tensor parameter with strides, in elements. They may be symbols."""

    def __new__(
        cls,
        shape: Shape,
        strides: Sequence[Value],
        dtype: object = "float32",
        scope: str | None = None,
        *,
        data: Buffer | None = None,
    ) -> Any:
        return super().__new__(cls, shape, dtype, data, strides)


def make_tensor(ptr: Value, shape: Shape, dtype: object = "float32", strides: Sequence[Value] | None = None) -> Buffer:
    """View a `T.ptr` parameter, or an address read from a table of pointers, as a tensor."""
    element = element_dtype(dtype)
    pointer = address(ptr) if isinstance(ptr, Buffer) else ptr
    return Buffer(program().make_tensor(node(pointer), element._type, extents_of(shape), nodes(strides or ())), element)


def empty(*shape: Any, dtype: object = "float32") -> Buffer:
    """An output of an eager function, allocated uninitialised by each call. The function must return it.

    Example:
        y = T.empty((m, n), T.float16)
    """
    extents = list(shape)
    element = element_dtype(extents.pop() if extents and _types.is_dtype(extents[-1]) else dtype)
    return Buffer(
        program().add_output(element._type, extents_of(extents[0] if len(extents) == 1 else extents)), element
    )


def _over(data: Buffer, shape: Shape, dtype: object, strides: Sequence[Value] | None) -> Buffer:
    """On Ascend, `data` is a bare address: the tensor ignores the shape there, and may take a part of a tile."""
    if not isinstance(data, Buffer) or not program().ascend_dialect() or (strides and "shared" in data.scope()):
        return view(data, shape, dtype, strides)
    if "shared" not in data.scope():
        gaps = (stride - math.prod(data.shape[axis + 1 :]) for axis, stride in enumerate(data.strides))
        if not strides and all(node(gap).value == 0 for gap in gaps):
            return view(data, shape, dtype)
        element = element_dtype(dtype)
        handle = program().ascend_tensor_over(element._type, extents_of(shape), nodes(strides or ()), data._handle)
        return Buffer(handle, element)
    extents: list[Any] = [extent.value for extent in extents_of(shape)]
    if not all(isinstance(extent, int) for extent in extents):
        return view(data, shape, dtype)
    element = element_dtype(dtype)
    return Buffer(program().ascend_alias(f"{data.name}_view", element._type, extents, data._handle), element)


def view(
    src: Buffer, shape: Shape | None = None, dtype: object = None, strides: Sequence[Value] | None = None
) -> Buffer:
    """The same storage with another shape or dtype, in row-major order. The number of bits must not change."""
    if not isinstance(src, Buffer):
        fail("only a whole buffer can be viewed or reshaped", f"view `{buffer_of(src).name}`, then slice the view")
    element = element_dtype(dtype or src.dtype)
    extents = extents_of(src.shape if shape is None else shape)
    return Buffer(program().make_view(src._handle, element._type, extents, nodes(strides or ())), element)


def reshape(src: Buffer, shape: Shape) -> Buffer:
    """View `src` with a new shape. No data moves: each element of a fragment stays with the threads that hold it."""
    return view(src, shape)


def _one_or_several(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def dynamic(name: str, dtype: object = "int32") -> Any:
    """A size that each call reads from its tensors, without compiling again. `"m, n"` makes several."""
    return _one_or_several([Var(part, dtype) for part in re.findall(r"[^\s,]+", name)])


def const(name: str, dtype: object = "int32") -> Any:
    """A size that an eager function reads from its tensors, and compiles for. `"m, n"` makes several."""
    return _one_or_several([current_trace().constant(part, dtype) for part in re.findall(r"[^\s,]+", name)])
