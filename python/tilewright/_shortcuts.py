"""Descriptions of calls that a jitted function has served, by which the core serves the next ones like them."""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.language import dtype

# The core tries them in turn, so a long list would slow the calls that match none.
MOST_SHORTCUTS = 16


class Shortcut(NamedTuple):
    """A call's values are counted together: the positional ones, then the keywords in the order given."""

    positional_count: int
    names: tuple[str, ...]
    fixed: tuple[tuple[int, object], ...]  # Each compile-time value, with its place.
    extents: tuple[tuple[int, int, int], ...]  # The place, axis and extent of each `T.const`.
    order: tuple[int | None, ...] | None  # The place of each of the kernel's arguments. None if it is only returned.
    defaults: tuple[object, ...]  # For those that have no place.
    kernel: object


def _never_changes(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_never_changes, value))
    torch_dtype = getattr(sys.modules.get("torch"), "dtype", None)
    return type(value) in (int, bool, float, str, type(None), dtype, torch_dtype) or isinstance(value, enum.Enum)


def describe(
    signature: inspect.Signature,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    kernel: object,
    run_time: Mapping[str, Any] | None = None,
    constants: Iterable[tuple[str, int]] = (),
) -> Shortcut | None:
    """None if the core could not tell a call like this from one that needs another kernel.

    An eager function gives its `run_time` arguments, and the tensor and axis from which each constant is read.
    """
    positional = [name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if len(arguments) > len(positional) or keywords.keys() & positional[: len(arguments)]:
        return None
    places = {name: place for place, name in enumerate([*positional[: len(arguments)], *keywords])}
    values = [*arguments, *keywords.values()]
    passed = run_time or {}
    fixed = tuple((place, values[place]) for name, place in places.items() if name not in passed)
    unstated = [
        each.default for name, each in signature.parameters.items() if name not in places and name not in passed
    ]
    if not all(_never_changes(value) for _, value in fixed) or not all(
        value is inspect.Parameter.empty or _never_changes(value) for value in unstated
    ):
        return None
    extents = []
    for name, axis in constants:
        if name not in places or len(getattr(passed[name], "shape", ())) <= axis:
            return None
        extents.append((places[name], axis, int(passed[name].shape[axis])))
    order = None if run_time is None else tuple(map(places.get, passed))
    defaults = tuple(None if name in places else value for name, value in passed.items())
    return Shortcut(len(arguments), tuple(keywords), fixed, tuple(extents), order, defaults, kernel)
