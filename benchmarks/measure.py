"""The measurements. They run in a process of their own, because one faulty kernel spoils its whole CUDA context."""

import argparse
import contextlib
import functools
import math
import os
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import timing
import torch
from cases import Case, Function, Setting, all_cases, example

import tilewright

ROTATED_BYTES = 200e6  # Four times an H100's L2 cache.
# Rounding to bfloat16 moves an element by up to 2^-8 of itself, and attention also rounds the weights of its row.
TOLERANCE = 2.0**-7


def check(result: torch.Tensor, expected: torch.Tensor) -> None:
    allowed = TOLERANCE * (expected.abs() + 2 * expected.square().mean(-1, keepdim=True).sqrt())
    wrong = int((~((result.float() - expected).abs() <= allowed)).sum())
    result.fill_(math.nan)  # The next contender may be given this memory.
    if wrong:
        raise ValueError(f"WRONG RESULT in {wrong} of {expected.numel()} elements")


def label(compiler: str, setting: Setting) -> str:
    return f"{compiler} {'/'.join(map(str, setting.values()))}"


class Session:
    """Reports to the supervisor in run.py: what it is about to try, and each row of results."""

    def __init__(self, options: argparse.Namespace, supervisor: Connection, finished: set[tuple[str, str]]) -> None:
        self.options, self.supervisor, self.finished = options, supervisor, finished
        self.device = "cpu" if options.dry_run else "cuda"

    def announce(self, case: str, contender: str) -> None:
        self.supervisor.send(("trying", {"case": case, "contender": contender}))

    def report(self, case: str, contender: str, **figures: Any) -> None:
        self.supervisor.send(("row", {"case": case, "contender": contender, **figures}))

    @contextlib.contextmanager
    def attempt(self, case: str, contender: str) -> Iterator[None]:
        self.announce(case, contender)
        try:
            yield
            timing.synchronize()
        except Exception as error:
            self.report(case, contender, error=f"{type(error).__name__}: {error}")
            try:
                timing.synchronize()
            except RuntimeError:
                os._exit(1)  # The context is lost. The supervisor starts afresh.

    def inputs(self, case: Case, device: str | None = None) -> timing.Inputs:
        return [torch.randn(shape, dtype=case.dtype, device=device or self.device) for shape in case.shapes]

    def settings(self, case: Case) -> list[Setting]:
        return case.settings[: self.options.settings]

    def compile_ahead(self, cases: list[Case]) -> dict[tuple[str, str], Future[Any]]:
        def build(case: Case, setting: Setting) -> Any:
            kernel = case.compile("tilewright", setting, self.inputs(case, "meta"))
            kernel._prepare()
            return kernel

        for case in cases:
            example(case.example)  # Imported once, before the threads start.
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return {
                (case.name, label("tilewright", setting)): pool.submit(build, case, setting)
                for case in cases
                for setting in self.settings(case)
            }

    def peers(self, case: Case, inputs: timing.Inputs) -> Iterator[tuple[str, Callable[[], Function]]]:
        def widened(*tensors: torch.Tensor) -> torch.Tensor:
            return case.reference(*(tensor.float() for tensor in tensors)).to(case.dtype)

        if "torch.compile" in self.options.peers and case.baseline_name == "copy":
            yield "torch.compile", lambda: torch.compile(widened, dynamic=False)
        if "triton" in self.options.peers and case.example == "matmul":
            yield "triton", lambda: __import__("triton_matmul").matmul
        if "tilelang" in self.options.peers:
            for setting in self.settings(case):
                yield label("tilelang", setting), functools.partial(case.compile, "tilelang", setting, inputs)

    def speed(self, case: Case, kernels: dict[tuple[str, str], Future[Any]]) -> None:
        self.announce(case.name, "")
        first = self.inputs(case)
        count = 1 if self.options.dry_run else max(2, math.ceil(ROTATED_BYTES / sum(x.nbytes for x in first)))
        sets = [first, *(self.inputs(case) for _ in range(count - 1))]
        expected = case.reference(*(x.float() for x in first))
        # A rough speed is enough to size the burst.
        rough_seconds = case.work / (700 if case.unit == "TFLOP/s" else 3000)
        turns = 1 if self.options.dry_run else max(1, min(20, round(timing.BURST_SECONDS / rough_seconds / count)))

        makers = {case.baseline_name: lambda: case.baseline}
        makers |= {name: future.result for (owner, name), future in kernels.items() if owner == case.name}
        timers, details = {}, {}
        for name, make in (makers | dict(self.peers(case, first))).items():
            if (case.name, name) in self.finished:
                continue
            with self.attempt(case.name, name):
                function = make()
                check(function(*first), first[0].float() if name == "copy" else expected)
                if isinstance(function, tilewright.JITKernel) and self.device == "cuda":
                    report = function._binary().kernels[0]
                    details[name] = {key: getattr(report, key) for key in ("registers", "stack_bytes", "notes")}
                timers[name] = timing.make_timer(function, sets, turns)

        seconds = timing.race(timers, self.options.rounds, functools.partial(self.announce, case.name))
        for name, value in seconds.items():
            ratio = seconds[case.baseline_name] / value if case.baseline_name in seconds else None
            figures = {"microseconds": value * 1e6, "speed": case.work / value, "unit": case.unit, "ratio": ratio}
            self.report(case.name, name, **figures, **details.get(name, {}))

    def compile_time(self, case: Case) -> None:
        """From Python source to machine code, in a warm process with the disk cache off."""
        function, arguments = case.jit_call("tilewright", case.settings[0], self.inputs(case, "meta"))
        configs = function.compile(**arguments).pass_configs
        stages: list[Any] = []
        steps = {
            "tracing": lambda: stages.append(function.get_tir(**arguments)),
            "passes": lambda: stages.append(tilewright.compile(stages[-1], target="cuda", pass_configs=configs)),
            "nvrtc": lambda: stages[-1].get_cubin(),
        }
        tilewright.disable_cache()
        try:
            samples = [{name: timing.seconds_for(step) for name, step in steps.items()} for _ in range(3)]
        finally:
            tilewright.enable_cache()
        medians = {name: 1e3 * statistics.median(sample[name] for sample in samples) for name in steps}
        self.report("compile", case.name, milliseconds=medians)

    def launch_costs(self) -> dict[str, Callable[[], Callable[[], object]]]:
        x = torch.randn(128, 128, dtype=torch.bfloat16, device=self.device)
        gain, partial = x[0].clone(), functools.partial
        return {
            "torch.add": lambda: partial(torch.add, x, x),
            "torch.mm": lambda: partial(torch.mm, x, x),
            "tilewright eager rms_norm": lambda: partial(example("rms_norm").rms_norm, x, gain),
            "tilewright matmul": lambda: partial(example("matmul").matmul(128, 128, 128, dtype="bfloat16"), x, x),
        }

    def is_wanted(self, name: str, is_default: bool = True) -> bool:
        filters = [text.split() for text in self.options.filters]
        matches = any(all(word in name for word in words) for words in filters)
        return (name, "") not in self.finished and (matches if filters else is_default or self.options.all)

    def run(self) -> None:
        torch.manual_seed(0)
        card = "the CPU" if self.options.dry_run else torch.cuda.get_device_name()
        versions = {"tilewright": tilewright.__version__, "torch": torch.__version__, "cuda": torch.version.cuda}
        self.supervisor.send(("machine", {"card": card, **versions}))

        cases = list(all_cases(shrink=32 if self.options.dry_run else 1))
        wanted = [case for case in cases if self.is_wanted(case.name, case.is_default)]
        kernels = self.compile_ahead(wanted)
        for case in wanted:
            self.speed(case, kernels)
            self.supervisor.send(("done", {"case": case.name}))
        if self.is_wanted("compile"):
            for name in "matmul", "attention", "rms_norm":
                case = next(case for case in cases if case.example == name)
                if ("compile", case.name) not in self.finished:
                    with self.attempt("compile", case.name):
                        self.compile_time(case)
        if self.is_wanted("launch"):
            self.announce("launch", "")
            for name, make in self.launch_costs().items():
                if ("launch", name) not in self.finished:
                    with self.attempt("launch", name):
                        self.report("launch", name, microseconds=1e6 * timing.host_seconds(make()))
        self.supervisor.send(("end", {}))
