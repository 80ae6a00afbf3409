"""Placeholders for the names of TileLang and TVM that Tilewright does not have."""

from __future__ import annotations

import functools
import inspect
import traceback
from typing import NoReturn

import tilewright


class _Unsupported(type):
    """Each placeholder is a class, so that it can be a base, an annotation or what `isinstance` asks about."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return unsupported(f"{cls.__name__}.{name}")

    def __getitem__(cls, item: object) -> type:
        return cls

    def __call__(cls, *arguments: object, **keywords: object) -> type:
        """Decorating a function only passes the refusal on to whoever calls that."""
        if len(arguments) == 1 and inspect.isfunction(arguments[0]):
            return cls
        cls._refuse()

    def __iter__(cls) -> NoReturn:
        cls._refuse()

    def __bool__(cls) -> NoReturn:
        cls._refuse()

    def _refuse(cls) -> NoReturn:
        caller = traceback.extract_stack(limit=3)[0]
        raise tilewright.CompileError(
            f"error: `{cls.__name__}` is not supported\n"
            f"  --> {caller.filename}:{caller.lineno}\n"
            "   = note: Tilewright has TileLang's language and host API for NVIDIA GPUs and CPUs, but not the "
            "internals of its compiler or of TVM, nor the modules for other hardware"
        )


@functools.cache
def unsupported(name: str) -> type:
    return _Unsupported(name, (), {})
