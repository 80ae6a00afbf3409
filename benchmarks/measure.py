"""The measurements. They run in a process of their own, because one faulty kernel spoils its whole CUDA context."""

import argparse
import contextlib
import functools
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import timing
import torch
from cases import Case, Function, Setting, all_cases, example

import tilewright

ROTATED_BYTES = 200e6  # Four times an H100's L2 cache.
DYNAMIC = " dynamic"

# What a new process does, once the disk cache holds the kernel. It has a CUDA context, as a program with tensors has.
CACHED_START = """
import json, sys, time
import cases, timing, torch
case = next(case for case in cases.all_cases(int(sys.argv[2])) if case.name == sys.argv[1])
inputs = case.inputs(sys.argv[3])
cases.example(case.example)
timing.synchronize()
start = time.perf_counter()
kernel = case.compile("tilewright", case.settings[0])
planned = time.perf_counter()
kernel(*inputs)
called = time.perf_counter()
print(json.dumps({"tracing and planning": 1e3 * (planned - start), "first call": 1e3 * (called - planned)}))
"""


def check(results: Any, references: Any, tolerance: float) -> None:
    if isinstance(results, torch.Tensor):
        results, references = [results], [references]
    for result, expected in zip(results, references, strict=True):
        # A row's errors follow its own size, unless its terms cancel, as in the first query's gradient under a mask.
        squares = expected.square().mean(-1, keepdim=True)
        allowed = tolerance * (expected.abs() + 2 * squares.maximum(squares.mean() / 100).sqrt())
        wrong = int((~((result.float() - expected).abs() <= allowed)).sum())
        result.fill_(math.nan)  # The next contender may be given this memory.
        if wrong:
            raise ValueError(f"WRONG RESULT in {wrong} of {expected.numel()} elements")


def label(compiler: str, setting: Setting, is_dynamic: bool = False) -> str:
    return f"{compiler} {'/'.join(map(str, setting.values()))}{DYNAMIC * is_dynamic}"


class Session:
    """Reports to the supervisor in run.py: what it is about to try, and each row of results."""

    def __init__(self, options: argparse.Namespace, supervisor: Connection, finished: set[tuple[str, str]]) -> None:
        self.options, self.supervisor, self.finished = options, supervisor, finished
        self.device = "cpu" if options.dry_run else "cuda"
        self.shrink = 32 if options.dry_run else 1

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

    def settings(self, case: Case) -> list[Setting]:
        return case.settings[: self.options.settings]

    def compile_ahead(self, cases: list[Case]) -> dict[tuple[str, str], Future[Any]]:
        def build(case: Case, setting: Setting, is_dynamic: bool) -> Any:
            kernel = case.compile("tilewright", setting, is_dynamic)
            kernel._prepare()
            return kernel

        for case in cases:
            example(case.example)  # Imported once, before the threads start.
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return {
                (case.name, label("tilewright", setting, is_dynamic)): pool.submit(build, case, setting, is_dynamic)
                for case in cases
                for setting in self.settings(case)
                for is_dynamic in ([False, True] if case.dynamic else [False])
            }

    def peers(self, case: Case) -> Iterator[tuple[str, Callable[[], Function]]]:
        def widened(*tensors: torch.Tensor) -> torch.Tensor:
            return case.reference(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)

        if "torch.compile" in self.options.peers and case.baseline_name == "copy":
            yield "torch.compile", lambda: torch.compile(widened, dynamic=False)
        if "triton" in self.options.peers and case.example == "matmul":
            yield "triton", lambda: __import__("triton_matmul").matmul
        if "tilelang" in self.options.peers:
            for setting in self.settings(case):
                yield label("tilelang", setting), functools.partial(case.compile, "tilelang", setting)

    def speed(self, case: Case, kernels: dict[tuple[str, str], Future[Any]]) -> None:
        self.announce(case.name, "")
        first = case.inputs(self.device)
        count = 1 if self.options.dry_run else max(2, math.ceil(ROTATED_BYTES / sum(x.nbytes for x in first)))
        sets = [first, *(case.inputs(self.device) for _ in range(count - 1))]
        expected = case.reference(*(x.float() for x in first))
        # A rough speed is enough to size the burst.
        rough_seconds = case.work / (700 if case.unit == "TFLOP/s" else 3000)
        turns = 1 if self.options.dry_run else max(1, min(20, round(timing.BURST_SECONDS / rough_seconds / count)))

        makers = {case.baseline_name: lambda: case.baseline}
        makers |= {name: future.result for (owner, name), future in kernels.items() if owner == case.name}
        timers, details = {}, {}
        for name, make in (makers | dict(self.peers(case))).items():
            if (case.name, name) in self.finished:
                continue
            with self.attempt(case.name, name):
                function = make()
                own = [case.baseline_inputs(*inputs) for inputs in sets] if name == case.baseline_name else sets
                check(function(*own[0]), first[0].float() if name == "copy" else expected, case.tolerance)
                if isinstance(function, tilewright.JITKernel) and self.device == "cuda":
                    report = max(function._binary().kernels, key=lambda report: report.registers)
                    details[name] = {key: getattr(report, key) for key in ("registers", "stack_bytes", "notes")}
                timers[name] = timing.make_timer(function, own, turns)

        seconds = timing.race(timers, self.options.rounds, functools.partial(self.announce, case.name))
        for name, value in seconds.items():
            ratio = seconds[case.baseline_name] / value if case.baseline_name in seconds else None
            figures = {"microseconds": value * 1e6, "speed": case.work / value, "unit": case.unit, "ratio": ratio}
            if name.endswith(DYNAMIC) and name.removesuffix(DYNAMIC) in seconds:
                figures["ratio_to_static"] = seconds[name.removesuffix(DYNAMIC)] / value
            self.report(case.name, name, **figures, **details.get(name, {}))

    def compile_time(self, case: Case) -> None:
        """From Python source to machine code, in a warm process with the disk cache off."""
        function, arguments = case.jit_call("tilewright", case.settings[0])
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

    def cached_start(self, case: Case) -> None:
        """From Python source to the first launch, in a new process that finds the machine code on disk."""
        case.compile("tilewright", case.settings[0])(*case.inputs(self.device))
        command = [sys.executable, "-c", CACHED_START, case.name, str(self.shrink), self.device]
        folders = [str(Path(__file__).parent), *sys.path]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)})
        self.report("cached", case.name, milliseconds=json.loads(output))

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

        cases = list(all_cases(self.shrink))
        wanted = [case for case in cases if self.is_wanted(case.name, case.is_default)]
        kernels = self.compile_ahead(wanted)
        for case in wanted:
            self.speed(case, kernels)
            self.supervisor.send(("done", {"case": case.name}))
        for title, measure, examples in (
            ("compile", self.compile_time, ["matmul", "attention", "rms_norm"]),
            ("cached", self.cached_start, ["matmul", "attention"]),
        ):
            for name in examples:
                case = next(case for case in cases if case.example == name)
                if self.is_wanted(title) and (title, case.name) not in self.finished:
                    with self.attempt(title, case.name):
                        measure(case)
        if self.is_wanted("launch"):
            self.announce("launch", "")
            for name, make in self.launch_costs().items():
                if ("launch", name) not in self.finished:
                    with self.attempt("launch", name):
                        self.report("launch", name, microseconds=1e6 * timing.host_seconds(make()))
        self.supervisor.send(("end", {}))
