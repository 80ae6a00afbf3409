"""`tilewright demo`: compiles, verifies and times two kernels on the best device present, without torch."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from rich.console import Console
from rich.table import Table

import tilewright
from tilewright import _core
from tilewright._cli import demo_kernels

_Array = np.ndarray[Any, Any]
# Rounding a result to bfloat16 changes it by up to 2^-8 of itself, and attention also rounds its weights.
_TOLERANCE = 2.0**-7


@dataclasses.dataclass(frozen=True)
class _Case:
    name: str
    trace: Callable[[], Any]
    shape: tuple[int, ...]  # Of every input, and of the output.
    inputs: int
    operations: int
    reference: Callable[..., _Array]


def _attention_reference(q: _Array, k: _Array, v: _Array) -> _Array:
    out = np.empty_like(q)
    for head in range(len(q)):
        logits = q[head] @ k[head].T / np.float32(q.shape[-1] ** 0.5)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        out[head] = weights @ v[head] / weights.sum(axis=1, keepdims=True)
    return out


def _cases(on_gpu: bool) -> list[_Case]:
    kernels: Any = demo_kernels
    size, heads, length, width = (4096, 32, 4096, 128) if on_gpu else (1024, 4, 1024, 128)
    # Hopper has the shared memory for large tiles. The small ones fit every supported GPU.
    is_large = not on_gpu or _core.devices()[0].architecture == 90
    gemm_tiles = (128, 256, 64, 4, 256) if is_large else (128, 128, 32, 3, 128)
    attention_tiles = (128, 2, 256) if is_large else (64, 2, 128)
    return [
        _Case(
            f"GEMM {size}x{size}x{size}",
            lambda: kernels.matmul(size, "bfloat16", *gemm_tiles),
            shape=(size, size),
            inputs=2,
            operations=2 * size**3,
            reference=np.matmul,
        ),
        _Case(
            f"attention {heads}x{length}x{width}",
            lambda: kernels.attention(heads, length, width, "bfloat16", *attention_tiles),
            shape=(heads, length, width),
            inputs=3,
            operations=4 * heads * length**2 * width,
            reference=_attention_reference,
        ),
    ]


def _upload(array: _Array) -> _core.DeviceArray:
    uploaded = _core.DeviceArray(array.shape, array.dtype.name, 0)
    uploaded.write(array.tobytes())
    return uploaded


def _time_on_gpu(call: Callable[[], object]) -> float:
    runs = 20
    return statistics.median(_core.time_on_device(0, lambda: [call() for _ in range(runs)]) / runs for _ in range(5))


def _measure(case: _Case, on_gpu: bool) -> tuple[list[str], bool]:
    """The case's row of the table, and whether its result is right."""
    start = time.perf_counter()
    fast_math = {tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    kernel = tilewright.compile(case.trace(), target="cuda" if on_gpu else "cpu", pass_configs=fast_math)
    kernel._prepare()
    compile_seconds = time.perf_counter() - start

    random = np.random.default_rng(0)
    inputs = [random.standard_normal(case.shape, np.float32).astype(ml_dtypes.bfloat16) for _ in range(case.inputs)]
    output = np.full(case.shape, np.nan, ml_dtypes.bfloat16)
    if on_gpu:
        tensors = [_upload(array) for array in (*inputs, output)]
        milliseconds = _time_on_gpu(lambda: kernel(*tensors))
        output = np.frombuffer(tensors[-1].read(), output.dtype).reshape(case.shape)
    else:
        milliseconds = tilewright.profiler.do_bench(lambda: kernel(*inputs, output), rep=300, return_mode="median")

    expected = case.reference(*(array.astype(np.float32) for array in inputs))
    error = np.max(np.abs(output.astype(np.float32) - expected)) / np.max(np.abs(expected))
    is_right = bool(error <= _TOLERANCE)
    rate = case.operations / milliseconds
    speed = f"{rate / 1e9:.0f} TFLOP/s" if on_gpu else f"{rate / 1e6:.0f} GFLOP/s"
    verdict = f"[green]ok[/] ({error:.0e})" if is_right else f"[red]WRONG[/] ({error:.0e})"
    return [case.name, f"{compile_seconds:.2f} s", f"{milliseconds:.2f} ms", speed, verdict], is_right


def _can_use_gpu(console: Console) -> bool:
    if not _core.devices():
        return False
    problem = _core.nvrtc_status().problem
    if _core.devices()[0].architecture < 80:
        problem = "the oldest supported GPU is sm_80"
    if problem:
        console.print(f"Using the CPU, although there is a GPU: {problem}", markup=False)
    return not problem


def main(on_cpu: bool = False) -> int:
    console = Console(highlight=False)
    on_gpu = not on_cpu and _can_use_gpu(console)
    cpu = _core.describe_cpu()
    device = _core.devices()[0].name if on_gpu else f"the CPU ({cpu.threads} threads, {cpu.vectors})"
    table = Table("Kernel, bfloat16", "Compile", "Run", "Speed", "Against NumPy", title=f"Tilewright on {device}")
    tilewright.disable_cache()  # So that the compile times are real.
    all_right = True
    for case in _cases(on_gpu):
        with console.status(case.name):
            row, is_right = _measure(case, on_gpu)
        table.add_row(*row)
        all_right &= is_right
    console.print(table)
    console.print("In parentheses: the worst error, as a share of the largest element.")
    console.print(f"The kernels are in {demo_kernels.__file__}", markup=False, soft_wrap=True)
    console.print("Run a TileLang program of your own with: tilewright run program.py")
    return 0 if all_right else 1
