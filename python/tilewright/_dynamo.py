"""What Dynamo, the first stage of `torch.compile`, is told about our functions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tilewright import _import_hook
from tilewright.language import dtype

_DYNAMO = "torch._dynamo"  # It takes over a second to import, so that is left to whoever needs it.
_waiting: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()
_factories: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()  # A graph names a factory by one. None is used twice, or a stale graph could serve.


def keep_whole(function: Callable[..., Any]) -> None:
    """Have Dynamo put calls of `function` in its graph as they are."""
    _once_loaded(_allow_in_graph, function)


def trace_factory(factory: Callable[..., Any]) -> None:
    """The same for a function that returns a kernel. A graph cannot hold that, so it gets `factory(...)(...)` whole."""
    _once_loaded(_defer_kernels, factory)


def keep_out(cls: type) -> None:
    """Have Dynamo end its graph at a call of an instance of `cls`, and not follow the call."""
    _once_loaded(_hide_calls, cls)


def outside_tracing() -> contextlib.AbstractContextManager[object]:
    """New tensors have memory in this, even while torch traces."""
    dispatch = sys.modules.get("torch.utils._python_dispatch")
    return dispatch._disable_current_modes() if dispatch else contextlib.nullcontext()


def concrete(setting: Any) -> Any:
    """torch traces with symbolic sizes. Reading one as a number makes it check that size at each call."""
    if isinstance(setting, tuple):
        parts = tuple(map(concrete, setting))
        is_same = all(part is given for part, given in zip(parts, setting, strict=True))
        return setting if is_same else getattr(type(setting), "_make", tuple)(parts)
    torch = sys.modules["torch"]
    if isinstance(setting, torch.SymFloat):
        return float(setting)
    return int(setting) if isinstance(setting, torch.SymInt) else setting


def _once_loaded(action: Callable[[Any], object], function: object) -> None:
    if hasattr(sys.modules.get(_DYNAMO), "allow_in_graph"):
        action(function)
    else:
        _waiting[function] = action
        _wait_for_dynamo()


@functools.cache
def _wait_for_dynamo() -> None:
    _import_hook.after_import(_DYNAMO, _serve_the_waiting)


def _serve_the_waiting() -> None:
    for function, action in list(_waiting.items()):
        action(function)


def _allow_in_graph(function: Callable[..., Any]) -> None:
    sys.modules[_DYNAMO].allow_in_graph(function)


def _hide_calls(cls: Any) -> None:
    cls.__call__ = sys.modules[_DYNAMO].disable(cls.__call__)


def _defer_kernels(factory: Any) -> None:
    factory._number = next(_numbers)
    _factories[factory._number] = factory
    factory.__class__ = _deferring(factory.__class__)


@functools.cache
def _deferring(base: Any) -> Any:
    """Dynamo reads only a `__call__` that is written in Python. Until it is loaded, calls are spared that."""
    _allow_in_graph(_call_kernel)
    is_traced = sys.modules["torch"].compiler.is_dynamo_compiling

    class Deferring(base):  # type: ignore[misc]
        def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
            if is_traced():
                return _DeferredKernel(self, arguments, keywords)
            return base.__call__(self, *arguments, **keywords)

    return Deferring


class _DeferredKernel:
    """A factory's call that is not yet made. It may outlive the trace, and then behaves as the kernel does."""

    def __init__(self, factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        # A graph holds only plain values, so a dtype goes as its name and a flag.
        settings = [
            (value._name, True) if isinstance(value, dtype) else (value, False)
            for value in (*arguments, *keywords.values())
        ]
        self._factory = factory  # Keeps it alive.
        self._request = factory._number, tuple(settings), tuple(keywords)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _call_kernel(self._request, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_make_kernel(*self._request), name)


def _make_kernel(factory: int, settings: tuple[tuple[Any, bool], ...], names: tuple[str, ...]) -> Any:
    values = [dtype(value) if is_dtype else concrete(value) for value, is_dtype in settings]
    count = len(values) - len(names)
    return _factories[factory](*values[:count], **dict(zip(names, values[count:], strict=True)))


def _call_kernel(request: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return _make_kernel(*request)(*arguments, **keywords)
