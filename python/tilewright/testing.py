"""Helpers for tests of kernels. The `requires_` decorators are pytest marks."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import operator
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tilewright import _core
from tilewright.contrib import nvcc
from tilewright.utils.tensor import torch_assert_close

__all__ = [
    "main", "set_random_seed", "torch_assert_close", "process_func", "regression",
    "requires_package", "requires_cuda", "requires_cuda_or_cdna", "requires_llvm",
    "requires_ascend", "requires_cdna", "requires_gfx950", "requires_metal", "requires_rocm",
    "requires_cuda_compute_version", "requires_cuda_compute_version_eq", "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt", "requires_cuda_compute_version_le", "requires_cuda_compute_version_lt",
]  # fmt: skip


class _Requirement:
    """A decorator, with or without parentheses, that skips a test unless a condition holds."""

    def __init__(self, subject: str, is_met: Callable[[], bool]) -> None:
        self._subject = subject
        self._is_met = is_met

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        import pytest

        is_met = support_required != "compile-and-run" or self._is_met()
        return [pytest.mark.skipif(not is_met, reason=f"needs {self._subject}")]

    def __call__(self, func: Any = None, *, support_required: str = "compile-and-run") -> Any:
        (mark,) = self.marks(support_required)
        return mark if func is None else mark(func)


def _has_cuda() -> bool:
    """True also where the host stands in for the GPU."""
    if _core.devices():
        return True
    return _has_package("torch") and bool(importlib.import_module("torch").cuda.is_available())


def _has_package(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return name in sys.modules


requires_cuda = requires_cuda_or_cdna = _Requirement("an NVIDIA GPU", _has_cuda)
requires_llvm = _Requirement("a C compiler", lambda: not _core.describe_cpu().problem)
requires_rocm = requires_cdna = requires_gfx950 = _Requirement("an AMD GPU", lambda: False)
requires_metal = _Requirement("an Apple GPU", lambda: False)
requires_ascend = _Requirement("an Ascend NPU", lambda: _has_package("torch_npu"))  # Or its stand-in.


def requires_package(*packages: str) -> _Requirement:
    return _Requirement(" and ".join(packages), lambda: all(map(_has_package, packages)))


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> _Requirement:
    """`mode` is "eq", "ge", "gt", "le" or "lt", with the GPU's capability on its left."""
    signs = {"eq": "==", "ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
    if mode not in signs:
        raise ValueError(f"`mode` must be one of {', '.join(signs)}, not {mode!r}")

    def is_met() -> bool:
        capability = nvcc.parse_compute_version(nvcc.get_target_compute_version())
        return _has_cuda() and getattr(operator, mode)(capability, (major_version, minor_version))

    return _Requirement(f"compute capability {signs[mode]} {major_version}.{minor_version}", is_met)


requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")


def main() -> NoReturn:
    """Run pytest on the calling file, with the command line's arguments."""
    import pytest

    sys.exit(pytest.main([inspect.stack(0)[1].filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    """Seed Python, NumPy and, if it is installed, torch."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if _has_package("torch"):
        importlib.import_module("torch").manual_seed(seed)


def process_func(func: Callable[..., float], name: str | None = None, /, **keywords: Any) -> None:
    """Call a benchmark that returns milliseconds, and print them under `name` or that of the benchmark's module."""
    print(f"{(name or func.__module__).removeprefix('regression_')}: {float(func(**keywords))}")


def regression(prefixes: Sequence[str] = ("regression_",), verbose: bool = True) -> None:
    """Call the calling module's functions whose names start with one of `prefixes`, in the order of their names."""
    functions = inspect.stack(0)[1].frame.f_globals
    for name in sorted(functions):
        if name.startswith(tuple(prefixes)) and callable(functions[name]):
            if verbose:
                print(f"running {name}", file=sys.stderr)
            functions[name]()
