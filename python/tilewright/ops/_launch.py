"""From a function that traces a kernel to something that an operator calls."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch

import tilewright
import tilewright.language as T
from tilewright.ops._checks import OperatorError

_Settings = ParamSpec("_Settings")


def kernel_factory(trace: Callable[_Settings, Any]) -> Callable[_Settings, Callable[..., None]]:
    """Compiles once for each set of arguments, which therefore never include a token count."""

    @functools.wraps(trace)
    def build(*arguments: _Settings.args, **keywords: _Settings.kwargs) -> Callable[..., None]:
        kernel = tilewright.compile(trace(*arguments, **keywords))

        def launch(*values: object) -> None:
            try:
                kernel(*values)
            except tilewright.ArgumentError as error:
                raise OperatorError(str(error)) from None

        return launch

    return functools.cache(build)  # type: ignore[return-value]


def strided(name: str, shape: tuple[Any, ...], dtype: object) -> Any:
    """The type of a tensor whose last dimension is dense, and whose other strides are read at each call."""
    strides = [T.dynamic(f"{name}_stride{axis}", T.int64) for axis in range(len(shape) - 1)]
    return T.StridedTensor(shape, (*strides, 1), T.dtype(dtype))


def upload(table: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    """A table of addresses and sizes. The copy waits for nothing, so the host stays ahead of the device."""
    host = torch.tensor(table, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    return host.to(device, non_blocking=True)
