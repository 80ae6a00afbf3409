"""Memory inside a kernel. It lives until the kernel ends, and starts undefined unless stated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from tilewright._core import CompileError, Space
from tilewright.language._buffers import Buffer, Ref, space_named
from tilewright.language._context import NeedsSizes, fail, program
from tilewright.language._tensors import Shape, element_dtype, extents_of
from tilewright.language._values import Held, Value, nodes, optional_node

__all__ = [
    "alloc_barrier", "alloc_buffer", "alloc_cluster_barrier", "alloc_fragment", "alloc_global", "alloc_local",
    "alloc_shared", "alloc_var",
]  # fmt: skip


class _EmptyTile(Buffer):
    """Programs give a tile no elements where an option leaves it unused, so only a use of it is refused."""

    def __init__(self, error: CompileError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else self._error


def alloc_buffer(shape: Shape, dtype: object = "float32", scope: str = "global") -> Buffer:
    """Memory of any scope: "global", "shared", "local.fragment" or "local"."""
    element, space, extents = element_dtype(dtype), space_named(scope), extents_of(shape)
    if space is Space.GLOBAL:
        return Buffer(program().add_scratch(element._type, extents), element)
    try:
        return Buffer(program().allocate(space, element._type, extents), element)
    except CompileError as error:
        if any(extent.value == 0 for extent in extents):
            return _EmptyTile(error)
        symbols = [symbol for extent in extents for symbol in extent.variables()]
        raise NeedsSizes(error, symbols) if symbols and space is Space.SHARED else error from None


def alloc_shared(shape: Shape, dtype: object, scope: str = "shared.dyn") -> Buffer:
    """A tile in shared memory: one for each block. With a dynamic shape, each size compiles a kernel of its own."""
    return alloc_buffer(shape, dtype, scope)


def alloc_fragment(shape: Shape, dtype: object, scope: str = "local.fragment") -> Buffer:
    """A tile for each block, spread over its threads' registers."""
    return alloc_buffer(shape, dtype, scope)


def alloc_local(shape: Shape, dtype: object, scope: str = "local") -> Buffer:
    """An array for each thread."""
    return alloc_buffer(shape, dtype, scope)


def alloc_global(shape: Shape, dtype: object, scope: str = "global") -> Buffer:
    """Scratch in global memory, which all the kernels of one call share."""
    return alloc_buffer(shape, dtype, scope)


def alloc_var(dtype: object, *arguments: Value | str, scope: str = "local.var", init: Value | None = None) -> Any:
    """A mutable scalar for each thread: `v = e` stores to it.

    `init`, which may be positional, is stored each time control passes here. Without it the variable is zero when
    the kernel starts.
    """
    values = [value for value in (*arguments, init) if value is not None and not isinstance(value, str)]
    if len(values) > 1:
        fail("T.alloc_var takes one initial value")
    if values and isinstance(values[0], Held):
        return values[0]._new_variable()
    if space_named(next((text for text in arguments if isinstance(text, str)), scope)) is not Space.LOCAL:
        fail("a variable belongs to one thread", "allocate a buffer of shape (1,) for any other scope")
    element = element_dtype(dtype)
    variable = Buffer(program().allocate_variable(element._type, optional_node(values[0] if values else None)), element)
    return variable._locate(0)._element(Ref)


def alloc_barrier(arrive_count: Value | Sequence[Value]) -> Buffer:
    """Phase barriers, one for each count of arrivals. They are initialised when the kernel starts."""
    return Buffer(program().allocate_barriers(nodes(arrive_count), False), "uint64")


def alloc_cluster_barrier(arrive_count: Value | Sequence[Value]) -> Buffer:
    """Phase barriers that other blocks of the cluster may arrive at."""
    return Buffer(program().allocate_barriers(nodes(arrive_count), True), "uint64")
