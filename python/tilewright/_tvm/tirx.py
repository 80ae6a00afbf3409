"""`tvm.tirx`, which older programs call `tvm.tir`. Its scalar functions are the language's."""

from __future__ import annotations

import functools
from typing import Any

from tilewright import language as T
from tilewright.language._buffers import Buffer
from tilewright.language._values import Value, node, wrap

__all__ = ["Buffer", "all", "any", "const", "convert"]


def const(value: Value, dtype: object = None) -> T.PrimExpr:
    return convert(value) if dtype is None else T.cast(value, dtype)


def convert(value: Value) -> T.PrimExpr:
    return wrap(node(value))


def all(*conditions: Value) -> Any:
    return functools.reduce(T.And, conditions)


def any(*conditions: Value) -> Any:
    return functools.reduce(T.Or, conditions)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(T, name):
        raise AttributeError(f"`tvm.tirx.{name}` belongs to TVM's internals, and is not supported")
    return getattr(T, name)
