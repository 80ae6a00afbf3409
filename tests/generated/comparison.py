"""Runs a generated program in several places, and compares each with the simulator's reading of its source."""

from __future__ import annotations

import dataclasses
import os
import re
import runpy
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
from runners import Runner

import tilewright

SOURCE = "source"
_MARGIN = 64  # Elements before and after each tensor, which no kernel may change.


@dataclasses.dataclass(frozen=True)
class Failure:
    place: str  # A runner's name, or SOURCE if the program could not be traced or has a fault of its own.
    message: str

    @property
    def kind(self) -> str:
        """The first line without its numbers and names. Shrinking keeps this."""
        return re.sub(r"`[^`]*`|\w*\d\w*", "_", self.message.partition("\n")[0])


class _Tensor:
    """Its contents depend only on its name, so that shrinking leaves them alone."""

    def __init__(self, parameter: Any, module: dict[str, Any]) -> None:
        self.name = parameter.name
        shape, strides = (
            [module["SIZES"].get(str(size), size) for size in sizes]
            for sizes in (parameter.shape, parameter.strides or [])
        )
        dtype = np.dtype(getattr(ml_dtypes, str(parameter.dtype), str(parameter.dtype)))
        pitch = strides[0] if len(strides) == 2 and isinstance(strides[0], int) else shape[-1]
        padded = (*shape[:-1], pitch)
        count = int(np.prod(padded))
        memory = np.empty((count + 2 * _MARGIN + 16) * dtype.itemsize, np.uint8)
        skipped = -memory.ctypes.data % 16 + dtype.itemsize * (self.name in module["MISALIGNED"])
        self.memory = memory[skipped : skipped + (count + 2 * _MARGIN) * dtype.itemsize].view(dtype)
        self.memory[:] = (
            np.random.default_rng(zlib.crc32(self.name.encode())).integers(-8, 9, self.memory.size).astype(np.float32)
        )
        self.array = self.memory[_MARGIN : _MARGIN + count].reshape(padded)[..., : shape[-1]]

    def difference_from(self, expected: _Tensor) -> str | None:
        found, wanted = self.array.astype(np.float64), expected.array.astype(np.float64)
        wrong = np.argwhere(found != wanted)
        if len(wrong):
            first = tuple(wrong[0].tolist())
            return (
                f"wrong numbers\n{len(wrong)} of the {found.size} in {self.name}, from {first} to "
                f"{tuple(wrong[-1].tolist())}: the first is {found[first]} and should be {wanted[first]}"
            )
        is_same = np.array_equal(self.memory.astype(np.float64), expected.memory.astype(np.float64))
        return None if is_same else f"a write outside a tensor\n{self.name}"


def compare(
    text: str,
    runners: Sequence[Runner],
    notify: Callable[[str], object] = lambda _: None,
    *,
    checks_source: bool = True,
) -> Failure | None:
    """The first failure. `notify` gets the name of each place before it is tried."""
    place = SOURCE
    with tempfile.TemporaryDirectory() as folder:
        try:
            notify(place)
            path = Path(folder, "generated.py")
            path.write_text(text, encoding="utf-8")
            module = runpy.run_path(str(path))
            kernel = tilewright.compile(module["main"], target="cpu", pass_configs=module["CONFIGS"])
            expected = [_Tensor(parameter, module) for parameter in kernel.params]
            kernel._interpret(tuple(tensor.array for tensor in expected), checks_source)
            for runner in runners:
                notify(place := runner.name)
                tensors = [_Tensor(parameter, module) for parameter in kernel.params]
                with mock.patch.dict(os.environ, runner.environment, TILEWRIGHT_VERIFY="1"):
                    runner(kernel, *(tensor.array for tensor in tensors))
                for tensor, wanted in zip(tensors, expected, strict=True):
                    if difference := tensor.difference_from(wanted):
                        return Failure(place, difference)
        except Exception as error:
            return Failure(place, f"{type(error).__name__}: {error}".replace(folder + os.sep, ""))
    return None
