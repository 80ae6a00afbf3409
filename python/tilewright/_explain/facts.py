"""What the core reports. It fills these fields in order; src/targets/cuda/explain/explanation.h says what they mean."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from tilewright import _core


@dataclass(frozen=True)
class Line:
    path: str
    number: int  # 0 if it is unknown.
    text: str

    @property
    def place(self) -> str:
        return f"{PurePath(self.path).name}:{self.number}" if self.number else ""


@dataclass(frozen=True)
class Remark:
    line: Line
    text: str


@dataclass(frozen=True)
class Digit:
    extent: int
    axis: int  # Negative for one that counts replicas.
    stride: int


def _number(digits: Sequence[Digit], element: Sequence[int]) -> int:
    number = 0
    for digit in reversed(digits):
        number = number * digit.extent + (element[digit.axis] // digit.stride % digit.extent if digit.axis >= 0 else 0)
    return number


@dataclass(frozen=True)
class Fragment:
    name: str
    dtype: str
    shape: list[int]
    first_thread: int
    threads: list[Digit]
    registers: list[Digit]

    @property
    def replicas(self) -> int:
        return math.prod(digit.extent for digit in self.threads if digit.axis < 0)

    def owner(self, element: Sequence[int]) -> tuple[int, int]:
        """The first thread that holds the element, and its place among that thread's elements."""
        return self.first_thread + _number(self.threads, element), _number(self.registers, element)


@dataclass(frozen=True)
class Shared:
    name: str
    dtype: str
    shape: list[int]
    slots: int
    address: int
    size: int
    arrangement: str
    filled_by: str
    arrivals: int
    chunk_banks: list[list[int]]

    def overlaps(self, other: Shared) -> bool:
        return (
            other is not self and self.address < other.address + other.size and other.address < self.address + self.size
        )


@dataclass(frozen=True)
class Team:
    first: int
    count: int
    is_producer: bool
    register_limit: int


@dataclass(frozen=True)
class Pipeline:
    line: Line
    stages: int


@dataclass(frozen=True)
class Work:
    line: Line
    instructions: dict[str, int]
    barriers: dict[str, int]


@dataclass(frozen=True)
class BankUse:
    line: Line
    buffer: str
    access: str
    size: int
    ways: int


@dataclass(frozen=True)
class Kernel:
    name: str
    line: Line
    grid: list[str]
    source_threads: int
    threads: int
    shared_bytes: int
    report: _core.KernelReport | None
    teams: list[Team]
    pipelines: list[Pipeline]
    shared: list[Shared]
    fragments: list[Fragment]
    work: list[Work]
    banks: list[BankUse]
    remarks: list[Remark]


@dataclass(frozen=True)
class AscendExplanation:
    """The core lays this one out itself, since its budget is also what an overflow's error shows."""

    name: str
    text: str
    source: Callable[[], str]


@dataclass(frozen=True)
class Explanation:
    name: str
    target: str
    shared_capacity: int
    kernels: list[Kernel]
    code: str
    origins: list[Line]
    pass_milliseconds: list[tuple[str, float]]

    def listing(self) -> Iterator[tuple[Line, str]]:
        """The generated code, in runs that come from one source line."""
        for line, run in itertools.groupby(
            zip(self.origins, self.code.split("\n"), strict=False), lambda pair: pair[0]
        ):
            yield line, "\n".join(text for _, text in run)
