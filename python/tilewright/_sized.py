"""Kernels whose shared tiles take their shape from the call. Layouts need static tiles, so each size is compiled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from tilewright import _core
from tilewright.language._prim_func import PrimFunc, SizedPrimFunc


class SizedKernel:
    """Stands for a `JITKernel`. What is asked of it, other than a call, is answered by the kernel last called."""

    def __init__(self, func: SizedPrimFunc, outputs: list[int], compile: Callable[[PrimFunc], Any]) -> None:
        names = func.parameter_names
        self._func = func
        self._compile = compile
        self._names = [name for index, name in enumerate(names) if not {index, index - len(names)} & set(outputs)]
        self._kernels: dict[tuple[int, ...], Any] = {}
        self._latest: Any = None

    def _read(self, symbol: str, given: Mapping[str, Any]) -> int:
        for parameter, axis in self._func.sources[symbol]:
            value = given.get(parameter)
            if axis is None and hasattr(value, "__index__"):
                return operator.index(given[parameter])
            if axis is not None and len(shape := getattr(value, "shape", ())) > axis:
                return int(shape[axis])
        owners = " or ".join(f"`{source.parameter}`" for source in self._func.sources[symbol])
        raise _core.ArgumentError(f"error: the kernel reads `{symbol}` from {owners}, but this call does not give it")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(self._names, arguments, strict=False)) | keywords
        sizes = {symbol: self._read(symbol, given) for symbol in self._func.sources}
        key = tuple(sizes.values())
        if key not in self._kernels:
            self._kernels[key] = self._compile(self._func.trace(sizes))
        kernel = self._latest = self._kernels[key]
        return kernel(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._func if self._latest is None else self._latest, name)
