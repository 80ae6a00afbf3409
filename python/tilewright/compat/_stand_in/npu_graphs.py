"""`torch.npu.NPUGraph` on the host: a capture lists torch's operators and the kernels, and a replay runs them again.

Work does run while it is captured, since later work needs its results' shapes. What it overwrote is put back after.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tilewright import JITKernel
from tilewright.compat._stand_in.tensors import tensors_in

_Step = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any], list[Any]]  # A call, and the tensors that it made.


class _Capture(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, steps: list[_Step]) -> None:
        super().__init__()
        self._steps = steps
        self._originals: dict[
            int, tuple[Any, Any]
        ] = {}  # By address: a storage, and a copy of it as it was first seen.

    def record(self, func: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            storages = [tensor.untyped_storage() for tensor in tensors_in([*arguments, *keywords.values()])]
            for storage in storages:
                if storage.data_ptr() not in self._originals:
                    self._originals[storage.data_ptr()] = storage, storage.clone()
        with _disable_current_modes():
            result = func(*arguments, **keywords)
        self._steps.append((func, arguments, keywords, list(tensors_in(result))))
        return result

    def restore(self) -> None:
        for storage, original in self._originals.values():
            storage.copy_(original)

    def __torch_dispatch__(self, func: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*arguments, **keywords or {})
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a tensor's value cannot be read while a graph is captured")
        return self.record(func, arguments, keywords or {})


class NPUGraph:
    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._capturing = contextlib.ExitStack()

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        self.reset()
        capture = _Capture(self._steps)
        kernel_class: Any = JITKernel
        launch = kernel_class.__call__
        own = vars(kernel_class).get("__call__")
        self._capturing.callback(capture.restore)
        self._capturing.callback(
            lambda: setattr(kernel_class, "__call__", own) if own else delattr(kernel_class, "__call__")
        )
        kernel_class.__call__ = lambda *arguments, **keywords: capture.record(launch, arguments, keywords)
        self._capturing.enter_context(capture)

    def capture_end(self) -> None:
        self._capturing.close()

    def replay(self) -> None:
        with torch.no_grad():
            for func, arguments, keywords, results in self._steps:
                for kept, fresh in zip(results, tensors_in(func(*arguments, **keywords)), strict=True):
                    kept.copy_(fresh)

    def reset(self) -> None:
        self._steps = []


@contextlib.contextmanager
def graph(npu_graph: NPUGraph, pool: object = None, stream: object = None, **options: object) -> Iterator[None]:
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()
