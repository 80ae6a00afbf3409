"""Resolves `tilelang` and `tvm` to Tilewright's modules."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tilewright

# The release of TileLang whose language and API Tilewright follows. Programs compare versions with it.
_TILELANG_VERSION = "0.1.15"

# `tilelang.x.y` is `tilewright.x.y`, unless it or a module above it is here. TileLang has many paths to one name.
_MOVED = {
    "tilelang.autotuner.capture": "tilewright.autotuner",
    "tilelang.autotuner.param": "tilewright.autotuner",
    "tilelang.autotuner.tuner": "tilewright.autotuner",
    "tilelang.backend": "tilewright.utils",
    "tilelang.carver.arch.driver.cuda_driver": "tilewright.carver.arch.driver",
    "tilelang.cuda": "tilewright.utils",
    "tilelang.engine.callback": "tilewright.engine",
    "tilelang.engine.lower": "tilewright.engine",
    "tilelang.jit": "tilewright",
    "tilelang.jit.kernel": "tilewright",
    "tilelang.layout.swizzle": "tilewright.layout",
    "tilelang.primitives": "tilewright.language",
    "tilelang.primitives.gemm": "tilewright.language",
    "tilelang.primitives.gemm.base": "tilewright.language",
    "tilelang.tileop": "tilewright.language",
    "tilelang.tileop.base": "tilewright.language",
    "tilelang.transform.pass_config": "tilewright.transform",
    "tilelang.tvm": "tilewright.tvm",
    "tilelang": "tilewright",
    "tvm.testing": "tilewright.testing",
    "tvm.testing.utils": "tilewright.testing",
    "tvm": "tilewright.tvm",
}


def _resolve(name: str) -> Any:
    """The module, or the namespace in one, that `name` stands for. None if there is none."""
    if name in _MOVED:
        return functools.reduce(getattr, _MOVED[name].split(".")[1:], tilewright)
    parent_name, _, child = name.rpartition(".")
    parent = _resolve(parent_name)
    if parent is None or child.startswith("_"):
        return None
    if hasattr(parent, "__path__") and importlib.util.find_spec(f"{parent.__name__}.{child}"):
        return importlib.import_module(f"{parent.__name__}.{child}")
    return getattr(parent, child, None)


class _Alias(ModuleType):
    """Shows another module's names under TileLang's path.

    Importing `a.b` stores the module in `a.b`. On Tilewright's own package that would replace the function `jit`.
    """

    __slots__ = ("_target",)

    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in _MOVED and not hasattr(self._target, name):
            return importlib.import_module(f"{self.__name__}.{name}")
        value = getattr(self._target, name)
        is_ours = isinstance(value, ModuleType) and value.__name__.startswith("tilewright.")
        return importlib.import_module(f"{self.__name__}.{name}") if is_ours and not name.startswith("_") else value

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or name == "_target":
            super().__setattr__(name, value)
        elif not isinstance(value, _Alias):
            setattr(self._target, name, value)
        elif isinstance(getattr(self._target, name, value), ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return dir(self._target)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in ("tilelang", "tvm"):
            return None
        if _resolve(name) is None:
            raise ModuleNotFoundError(
                f"`{name}` is not supported: Tilewright provides TileLang's language and host API for NVIDIA GPUs "
                "and CPUs, but not its compiler's internals, TVM's, or the modules for other hardware",
                name=name,
            )
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        alias, target = _Alias(spec.name), _resolve(spec.name)
        alias._target = target
        alias.__doc__ = target.__doc__
        if not hasattr(target, "__all__"):
            alias.__all__ = [name for name in dir(target) if not name.startswith("_")]
        if spec.name == "tilelang":
            alias.__version__ = _TILELANG_VERSION
        return alias

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""


def install() -> bool:
    """False if this was done already."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return False
    for name in ("tilelang", "tvm"):
        if name in sys.modules:
            raise ImportError(f"`{name}` is already imported, so call tilewright.compat.install() earlier", name=name)
    sys.meta_path.insert(0, _Finder())
    return True
