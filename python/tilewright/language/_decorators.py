"""Running the decorators of a function whose body is traced.

A decorator holds the function as Python compiled it, but what has to run is the rewritten one, or a kernel. So its
wrapper is copied, with that in the place of the original. The copy shares the wrapper's other variables.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from tilewright import _core
from tilewright.language._source import is_empty, source_of


def redecorated(decorated: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """`replacement`, under the decorators that `decorated` has."""
    if not hasattr(decorated, "__wrapped__"):
        # A decorator may read the name or the signature of what it calls.
        return functools.wraps(decorated)(functools.partial(replacement))
    below = decorated.__wrapped__
    inner = redecorated(below, replacement)
    if isinstance(decorated, staticmethod):
        return inner
    cells = (decorated.__closure__ or ()) if isinstance(decorated, FunctionType) else ()
    holders = [not is_empty(cell) and cell.cell_contents is below for cell in cells]
    if not any(holders):
        _refuse(decorated)
    closure = tuple(CellType(inner) if holds else cell for cell, holds in zip(cells, holders, strict=True))
    wrapper = FunctionType(decorated.__code__, decorated.__globals__, None, decorated.__defaults__, closure)
    wrapper.__kwdefaults__ = decorated.__kwdefaults__
    return functools.wraps(decorated)(wrapper)


def _refuse(decorated: Any) -> None:
    function = inspect.unwrap(decorated)
    name = decorated.__code__.co_name if isinstance(decorated, FunctionType) else type(decorated).__name__
    code = function.__code__
    span = source_of(code.co_filename, function.__globals__).handle.span(code.co_firstlineno, 0, 0)
    _core.Builder("", span).fail(
        f"the decorator that wraps `{function.__name__}` in a `{name}` cannot run, since that function is traced",
        "put it first, above the others, or write it as a function that closes over the one it wraps",
    )
