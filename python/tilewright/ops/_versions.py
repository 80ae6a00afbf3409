"""Operators whose parameters changed between releases of TileKernels take both lists."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def also_takes(earlier: Callable[..., Any], when: Callable[..., object]) -> Callable[[_Function], _Function]:
    """A call goes to `earlier` if it has a keyword that only that takes, or if `when(*arguments)` holds."""

    def decorate(current: _Function) -> _Function:
        keywords = inspect.signature(earlier).parameters.keys() - inspect.signature(current).parameters.keys()

        @functools.wraps(current)
        def choose(*arguments: Any, **named: Any) -> Any:
            is_earlier = when(*arguments) or any(name in keywords for name in named)
            return (earlier if is_earlier else current)(*arguments, **named)

        return cast(_Function, choose)

    return decorate


def tensor_at(position: int) -> Callable[..., bool]:
    return lambda *arguments: len(arguments) > position and isinstance(arguments[position], torch.Tensor)
