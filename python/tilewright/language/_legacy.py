"""Spellings that came from TVM, for the programs that still use them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright import _core
from tilewright.language import _barriers, _types, _warps
from tilewright.language._buffers import Buffer, address, place_of
from tilewright.language._context import current_trace, fail, program
from tilewright.language._hints import Annotations
from tilewright.language._kernel import get_thread_binding, get_thread_extent
from tilewright.language._loops import Loop
from tilewright.language._tensors import Shape, make_tensor
from tilewright.language._values import PrimExpr, Value, Var, node, wrap

__all__ = [
    "attr", "comm_reducer", "evaluate", "launch_thread", "let", "match_buffer", "meta_var", "thread_binding",
    "tvm_access_ptr", "tvm_storage_sync",
    "tvm_thread_allreduce", "tvm_warp_activemask", "tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up",
]  # fmt: skip

_THREAD_AXES = {"threadIdx.x": 0, "threadIdx.y": 1, "threadIdx.z": 2}


class _ThreadBinding(Var, Loop):
    """A thread's index, which a `for` statement also takes as a loop of one trip."""

    def __init__(self, index: _core.Expr) -> None:
        self._node = index

    def _expansion(self) -> list[PrimExpr]:
        return [wrap(self._node)]


def thread_binding(
    start: Value, stop: Value | None = None, thread: str = "", *, annotations: Annotations = None
) -> PrimExpr:
    """T.get_thread_binding, for the axis named as in "threadIdx.x". The bounds must be the kernel's."""
    if thread not in _THREAD_AXES:
        fail(f"T.thread_binding cannot bind {thread!r}", "open the grid with `with T.Kernel(...)`")
    axis = _THREAD_AXES[thread]
    first, last = (0, start) if stop is None else (start, stop)
    if node(first).value != 0 or node(last).value != get_thread_extent(axis):
        fail(f"{thread} runs from 0 to {get_thread_extent(axis)} in this kernel", "give these bounds to `threads=`")
    return _ThreadBinding(get_thread_binding(axis)._node)


def let(v: PrimExpr, value: Value) -> contextlib.AbstractContextManager[PrimExpr]:
    """Give a value to a symbol made by `T.int32()` or the like."""
    program().define_symbol(node(v), node(value))
    return contextlib.nullcontext(v)


def launch_thread(thread: str, extent: Value) -> PrimExpr:
    return thread_binding(extent, thread=thread)


def match_buffer(
    param: Value, shape: Shape, dtype: object = "float32", strides: Sequence[Value] | None = None, align: int = 0
) -> Buffer:
    """T.make_tensor."""
    return make_tensor(param, shape, dtype, strides)


def tvm_access_ptr(ptype: object, data: Buffer, offset: Value, extent: Value, rw_mask: Value) -> PrimExpr:
    """The pointer `offset` elements into a dense buffer."""
    if not isinstance(data, Buffer) or _types.core_type(ptype) != data.dtype._type:
        fail("T.tvm_access_ptr takes the dtype of a buffer, and its `data`", "use T.access_ptr on an element")
    return address(data, offset)


def meta_var(value: Any) -> Any:
    """The value itself: any Python object can be given a name."""
    return value


def evaluate(value: object) -> None:
    """Evaluate an expression for the sake of its effects."""
    if isinstance(value, PrimExpr) and program().is_in_kernel():
        program().evaluate(value._node)


class comm_reducer:
    """How `T.tvm_thread_allreduce` joins two values."""

    def __init__(self, combiner: Callable[[Any, Any], Any], identity: Sequence[Value]) -> None:
        if len(identity) != 1:
            fail("T.comm_reducer is only supported for one value at a time")
        self._left, self._right = (Var(name, wrap(node(identity[0])).dtype) for name in ("left", "right"))
        self._joined = node(combiner(self._left, self._right))


@contextlib.contextmanager
def _reducing_with(reducer: comm_reducer) -> Iterator[None]:
    current_trace().thread_reducers.append(reducer)
    yield
    current_trace().thread_reducers.pop()


def attr(node: object, attr_key: str, value: object) -> contextlib.AbstractContextManager[None]:
    """`with T.attr(reducer, "reduce_scope", ...)` chooses the reducer of the all-reductions inside it.

    "pragma_import_c" is T.import_source. Other pragmas, and "async_scope", are hints.
    """
    if attr_key == "reduce_scope" and isinstance(node, comm_reducer):
        return _reducing_with(node)
    if attr_key == "pragma_import_c":
        program().import_source(str(value))
    elif attr_key != "async_scope" and not attr_key.startswith("pragma_"):
        fail(f"the attribute {attr_key!r} belongs to TVM's internals, and is not supported")
    return contextlib.nullcontext()


def tvm_thread_allreduce(
    count: Value, value: Value, condition: Value, result: PrimExpr, *threads: PrimExpr, dtype: object = None
) -> None:
    """Join `value` over the threads that differ only in the given indices, and store it to `result` in each."""
    if not current_trace().thread_reducers or node(count).value != 1 or not node(condition).value:
        fail(
            "T.tvm_thread_allreduce takes one value and the condition True, under T.attr(reducer, 'reduce_scope', ...)"
        )
    reducer, total = current_trace().thread_reducers[-1], node(value)
    for thread in threads:
        total = program().thread_reduce(total, node(thread), reducer._left._node, reducer._right._node, reducer._joined)
    place_of(result)._store(wrap(total))


def tvm_warp_shuffle(mask: Value, value: Value, warp_id: Value, width: Value, warp_size: Value) -> PrimExpr:
    return _warps.shfl_sync(value, warp_id, width, mask)


def tvm_warp_shuffle_up(mask: Value, value: Value, offset: Value, width: Value, warp_size: Value) -> PrimExpr:
    return _warps.shfl_up(value, offset, width, mask)


def tvm_warp_shuffle_down(mask: Value, value: Value, offset: Value, width: Value, warp_size: Value) -> PrimExpr:
    return _warps.shfl_down(value, offset, width, mask)


def tvm_warp_activemask() -> PrimExpr:
    return _warps.activemask().astype("uint32")


def tvm_storage_sync(storage_scope: str) -> None:
    {"warp": _barriers.sync_warp, "global": _barriers.sync_grid}.get(storage_scope, _barriers.sync_threads)()
