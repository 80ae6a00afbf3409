"""The inputs that configurations are tried on."""

from __future__ import annotations

import contextlib
import contextvars
import copy
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from tilewright import _frameworks

_inputs: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("autotune_inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Inside this block, tune on copies of these arguments, given one by one or as a list, and not on random ones."""
    token = _inputs.set(list(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs))
    try:
        yield
    finally:
        _inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    """What the innermost `set_autotune_inputs` was given."""
    return _inputs.get()


def scratch_copy(value: Any) -> Any:
    """Trials run many times, and must not write to the caller's tensors."""
    kind = _frameworks.kind_of(type(value))
    if kind == "numpy" and not value.flags.forc:
        return _with_same_strides(value)
    return copy.deepcopy(value.detach() if kind == "torch" else value) if kind else value


def _with_same_strides(array: Any) -> Any:
    """NumPy's own copies close the gaps, and a kernel may have been compiled for them."""
    import numpy as np

    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    memory = np.zeros(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    result = np.ndarray(array.shape, array.dtype, memory, -sum(min(reach, 0) for reach in reaches), array.strides)
    result[...] = array
    return result


def fingerprint(value: Any) -> Hashable:
    """What of an argument can change the best configuration: its value, or a tensor's type, shape and place."""
    if _frameworks.kind_of(type(value)):
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return str(value.dtype), tuple(value.shape), strides, str(_frameworks.device_of([value]))
    if isinstance(value, Mapping):
        return tuple(sorted(((str(name), fingerprint(item)) for name, item in value.items()), key=lambda pair: pair[0]))
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    return (type(value).__name__, value) if isinstance(value, Hashable) else repr(value)
