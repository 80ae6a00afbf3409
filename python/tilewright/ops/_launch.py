"""From a function that traces a kernel to something that an operator calls."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch

import tilewright
import tilewright.language as T
from tilewright import _dynamo
from tilewright.ops import config
from tilewright.ops._checks import OperatorError, require

_Settings = ParamSpec("_Settings")
Launch = Callable[..., None]

# For a device, the functions that trace in the place of portable ones.
_BACK_ENDS: dict[str, dict[Callable[..., Any], Callable[..., Any]]] = {}


def kernel_factory(trace: Callable[_Settings, Any]) -> Callable[_Settings, Launch]:
    """Compiles once for each set of arguments, which therefore never include a token count."""

    @functools.cache
    def build(device: str, *settings: Any) -> Launch:
        if device == "npu":
            importlib.import_module("tilewright.ops._ascend")
        special = _BACK_ENDS.get(device, {}).get(find)
        function = special(*settings) if special else trace(*settings)  # type: ignore[call-arg]
        require(special or device != "npu", f"there is no Ascend kernel for `{function._program.name}`")
        kernel = tilewright.compile(function)

        def launch(*values: object) -> None:
            try:
                kernel(*values)
            except tilewright.ArgumentError as error:
                raise OperatorError(str(error)) from None

        return launch

    @functools.wraps(trace)
    def find(*settings: Any) -> Launch:
        try:
            return build(config.get_device(), *settings)
        except TypeError:
            if (concrete := _dynamo.concrete(settings)) is settings:
                raise
        return build(config.get_device(), *concrete)

    return find  # type: ignore[return-value]


def back_end(device: str, factory: Callable[_Settings, Launch]) -> Callable[[Callable[_Settings, Any]], None]:
    """Where `config.get_device()` is `device`, the decorated function traces in the place of the factory's own.

    Its program takes the same parameters, so checks, allocation and autograd are shared.
    """
    return functools.partial(_BACK_ENDS.setdefault(device, {}).__setitem__, factory)


def strided(name: str, shape: tuple[Any, ...], dtype: object) -> Any:
    """The type of a tensor whose last dimension is dense, and whose other strides are read at each call."""
    strides = [T.dynamic(f"{name}_stride{axis}", T.int64) for axis in range(len(shape) - 1)]
    return T.StridedTensor(shape, (*strides, 1), T.dtype(dtype))


def upload(table: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    """A table of addresses and sizes. The copy waits for nothing, so the host stays ahead of the device."""
    host = torch.tensor(table, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    return host.to(device, non_blocking=True)
