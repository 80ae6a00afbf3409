"""Operators whose parameters changed between releases of TileKernels take both lists."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Test = Callable[[tuple[Any, ...], dict[str, Any]], object]
Function = TypeVar("Function", bound=Callable[..., Any])


def also_takes(earlier: Callable[..., Any], when: Test) -> Callable[[Function], Function]:
    """A call goes to `earlier` if it has a keyword that only that takes, or if `when(arguments, keywords)` holds."""

    def decorate(current: Function) -> Function:
        keywords = inspect.signature(earlier).parameters.keys() - inspect.signature(current).parameters.keys()

        @functools.wraps(current)
        def choose(*arguments: Any, **named: Any) -> Any:
            is_earlier = when(arguments, named) or not keywords.isdisjoint(named)
            return (earlier if is_earlier else current)(*arguments, **named)

        return cast(Function, choose)

    return decorate


def tensor_at(position: int) -> Test:
    return lambda arguments, _: len(arguments) > position and isinstance(arguments[position], torch.Tensor)


def has_weights_by_token(position: int) -> Test:
    """Before 2.0, SwiGLU took `topk_weights` as a matrix, and a tensor in the place of `routed_scaling_factor`."""

    def test(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
        weights, after, *_ = *arguments[position : position + 2], None, None
        weights = named.get("topk_weights", weights)
        is_matrix = isinstance(weights, torch.Tensor) and weights.dim() == 2
        return is_matrix or isinstance(after, torch.Tensor) or (weights is None and after is not None)

    return test
