"""The instructions of `T.SimdVF`, on registers of 256 bytes and predicates of one bit for each byte.

A lane is active if the predicate has the bit of its first byte, and with no mask all are. Inactive lanes of a
result are zero, unless its mode is "MODE_MERGING": then the variable that it is assigned to keeps its own.
"""

# ruff: noqa: F403
import typing as _typing

from tilewright.ascend.language.simd._arithmetic import *
from tilewright.ascend.language.simd._lanes import *
from tilewright.ascend.language.simd._memory import *


def __getattr__(name: str) -> _typing.Any:
    raise AttributeError(f"the language has no name T.simd.{name}")
