"""The trace in progress on this thread."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from tilewright import _core
from tilewright.language._source import source_of

if TYPE_CHECKING:
    from tilewright.language._buffers import Buffer
    from tilewright.language._legacy import comm_reducer
    from tilewright.language._values import PrimExpr, Var


_NOT_THE_USERS = ("tilewright", "functools", "contextlib")


class Position(NamedTuple):
    """A source statement, and the names that it assigns."""

    span: _core.Span
    names: list[str]


class NeedsSizes(_core.CompileError):
    """A shared tile has a dynamic shape. If a call can tell these symbols, the program is traced again for it."""

    def __init__(self, error: _core.CompileError, symbols: list[_core.Expr]) -> None:
        super().__init__(*error.args)
        self.symbols = symbols


class Trace:
    """One run of a function's body. The eager style subclasses it to give `T.const` a meaning."""

    def __init__(self, name: str, span: _core.Span) -> None:
        self.builder = _core.Builder(name, span)
        self.position = Position(span, [])
        self.macro_depth = 0
        self.thread_reducers: list[comm_reducer] = []
        self.next_arms: dict[int, str] = {}  # What each open T.If takes next, by its depth.
        self.parameters: dict[str, Var] = {}
        self.tensors: dict[str, Buffer] = {}
        self.attrs: dict[str, object] = {}
        self.call_sizes: dict[str, int] = {}  # The values of the dynamic sizes that this trace is for.
        self.sizes_defined: set[str] = set()

    def restarted(self, name: str, span: _core.Span) -> Trace:
        """An empty trace of the same kind."""
        fresh = copy.copy(self)
        Trace.__init__(fresh, name, span)
        return fresh

    def move_to(self, position: Position) -> None:
        self.position = position
        self.builder.move_to(*position)

    def constant(self, name: str, dtype: object) -> PrimExpr | int:
        fail("T.const only has a meaning in an eager @jit function", "take the size as an argument, or use T.dynamic")

    def tensor_declared(self, name: str, tensor: Buffer) -> None:
        """Called when an annotation in the body has given a parameter its shape."""
        self.tensors[name] = tensor

    def kernel_reached(self) -> None:
        """Called before a kernel opens."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.trace: Trace | None = None
        self.idle_builder = _core.Builder("", _core.Span())


_thread = _Thread()


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    outer, _thread.trace = _thread.trace, trace
    try:
        yield
    finally:
        _thread.trace = outer


def current_trace() -> Trace:
    return _thread.trace or fail("this can only be done while a kernel is traced", "put it in a @T.prim_func or @jit")


def program() -> _core.Builder:
    """The builder of the program being traced."""
    return current_trace().builder


def builder() -> _core.Builder:
    """The same, or one for expressions alone: they exist outside programs too."""
    trace = _thread.trace
    return _thread.idle_builder if trace is None else trace.builder


def fail(message: str, hint: str = "") -> NoReturn:
    """Raise a CompileError at the user's line."""
    reporter = builder() if _thread.trace else _core.Builder("", _caller_span())
    reporter.fail(message, hint)


def _caller_span() -> _core.Span:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return source_of(frame.f_code.co_filename, frame.f_globals).handle.span(frame.f_lineno, 0, 0)
