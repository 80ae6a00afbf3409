"""Runs one program under one compiler for programs.py, and times its kernels when told to.

    python program_probe.py COMPILER SCRATCH SLOTS PROGRAM [ARGUMENT...]

It writes ready.json to its working folder when the program has ended, waits for a line on its input, and then writes
timed.json. Everything here uses only what the two compilers have in common.
"""

import contextlib
import dataclasses
import fcntl
import functools
import gc
import importlib
import json
import os
import resource
import runpy
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import timing
import torch


def processor_seconds() -> float:
    """Of this process and the tools that it ran. Unlike the clock, they do not count the wait for a free core."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


class Slot:
    """Only a few programs run at a time, since their references take much GPU memory. A lock dies with its process."""

    def __init__(self, folder: Path, count: int) -> None:
        self.files = [(folder / f"slot{index}").open("w") for index in range(count)]

    def take(self) -> None:
        while True:
            for file in self.files:
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)

    def give_up(self) -> None:
        with contextlib.suppress(RuntimeError):  # A faulty kernel spoils the context, and is reported elsewhere.
            torch.cuda.empty_cache()
        for file in self.files:
            fcntl.flock(file, fcntl.LOCK_UN)


@dataclasses.dataclass
class Call:
    name: str
    source: str
    repeat: Callable[[], object]


class Probe:
    def __init__(self, slot: Slot, is_cold: bool) -> None:
        self.slot = slot
        self.is_cold = is_cold
        self.calls: dict[str, Call] = {}  # The first of each distinct kernel, by its source.
        self.called: dict[int, object] = {}  # Holding the kernels keeps their ids apart.
        self.compiles = 0
        self.seconds = {"program": 0.0, "compile": 0.0, "first call": 0.0}
        self.activity, self.since = "program", processor_seconds()

    def switch_to(self, activity: str) -> None:
        now = processor_seconds()
        self.seconds[self.activity] += now - self.since
        self.activity, self.since = activity, now

    @contextlib.contextmanager
    def charged_to(self, activity: str) -> Iterator[None]:
        outer = self.activity
        self.switch_to(activity)
        try:
            yield
        finally:
            self.switch_to(outer)

    def watch_compiles(self, package: Any) -> None:
        initialize = package.JITKernel.__init__

        def build(kernel: Any, *arguments: Any, **keywords: Any) -> None:
            self.compiles += 1
            with self.charged_to("program"):
                self.slot.give_up()
            try:
                with self.charged_to("compile"):
                    initialize(kernel, *arguments, **keywords)
                    if self.is_cold and hasattr(kernel, "_prepare"):
                        kernel._prepare()  # Tilewright would leave the machine code to the first call.
            finally:
                with self.charged_to("program"):
                    self.slot.take()

        package.JITKernel.__init__ = build
        jitted = sys.modules[package.jit.__module__].JITImpl
        for owner, name in (jitted, "__call__"), (jitted, "compile"), (package, "compile"):
            setattr(owner, name, self.charged_to("compile")(getattr(owner, name)))

    def watch_calls(self, package: Any) -> None:
        launch, get_profiler = package.JITKernel.__call__, package.JITKernel.get_profiler

        @self.charged_to("program")
        def call(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
            if id(kernel) in self.called:
                return launch(kernel, *arguments, **keywords)
            self.called[id(kernel)] = kernel
            held = [value.detach() if isinstance(value, torch.Tensor) else value for value in arguments]
            name, source = str(kernel.prim_func.attrs.get("global_symbol", "kernel")), kernel.get_kernel_source()
            if timing.has_gpu() and not self.is_cold:
                torch.empty(1 << 28, dtype=torch.int8, device="cuda")  # So that torch has memory in hand for outputs.
            timing.synchronize()
            with self.charged_to("first call"):  # Both compilers leave some loading or linking until now.
                result = launch(kernel, *arguments, **keywords)
            self.calls.setdefault(source, Call(name, source, functools.partial(launch, kernel, *held, **keywords)))
            return result

        def profiler_that_calls(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
            profiler = get_profiler(kernel, *arguments, **keywords)
            profiler.adapter = kernel  # TileLang's would go round the call above.
            return profiler

        package.JITKernel.__call__ = call
        package.JITKernel.get_profiler = profiler_that_calls


def skip_timing_and_tuning(package: Any) -> None:
    """A program's timing loop makes one call, and its autotuner tries only the first configuration."""

    def bench(fn: Callable[[], object], *arguments: Any, quantiles: Any = None, **keywords: Any) -> Any:
        fn()
        return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0

    def profile(profiler: Any, func: Any = None, *arguments: Any, input_tensors: Any = None, **keywords: Any) -> Any:
        if func is not None:  # A reference.
            return bench(lambda: None, **keywords)
        return bench(lambda: profiler.func(*input_tensors) if input_tensors else profiler.run_once(), **keywords)

    def tune_first(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(tuner.configs, list):
            tuner.configs = tuner.configs[:1]
        return tune(tuner, *arguments, **keywords)

    package.profiler.do_bench = package.profiler.bench.do_bench = bench
    package.Profiler.do_bench = profile
    tune, package.autotuner.AutoTuner.run = package.autotuner.AutoTuner.run, tune_first


def publish(name: Path, content: object) -> None:
    name.with_suffix(".part").write_text(json.dumps(content))
    name.with_suffix(".part").rename(name)


def main(compiler: str, scratch: str, slots: str, program: str, *arguments: str) -> None:
    folder = Path.cwd()
    is_cold = not Path(os.environ[f"{compiler.upper()}_CACHE_DIR"]).exists()
    if compiler == "tilewright":
        importlib.import_module("tilewright.compat").install()
    package = importlib.import_module(compiler)
    for module in "profiler.bench", "autotuner":
        importlib.import_module(f"{compiler}.{module}")
    if timing.has_gpu():
        torch.zeros(1, device="cuda")  # Starting CUDA is no part of a compile.
    torch.manual_seed(0)
    gc.freeze()  # Nor is a collection of all that the imports made.

    probe = Probe(Slot(Path(scratch), int(slots)), is_cold)
    probe.watch_compiles(package)
    probe.watch_calls(package)
    skip_timing_and_tuning(package)
    sys.argv, sys.path[0] = [program, *arguments], str(Path(program).parent)
    report: dict[str, Any] = {"version": package.__version__}
    probe.slot.take()
    try:
        runpy.run_path(program, run_name="__main__")
        timing.synchronize()
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            traceback.print_exc()
            report["error"] = f"{type(error).__name__}: {error}"[:2000]
    gc.collect()
    probe.slot.give_up()
    seconds = {"compile_seconds": probe.seconds["compile"], "first_call_seconds": probe.seconds["first call"]}
    publish(folder / "ready.json", report | seconds | {"compiles": probe.compiles})

    if sys.stdin.readline():
        kernels = [
            {"name": call.name, "microseconds": 1e6 * timing.cold_seconds(call.repeat), "source": call.source}
            for call in probe.calls.values()
        ]
        card = torch.cuda.get_device_name() if timing.has_gpu() else "the CPU"
        publish(folder / "timed.json", {"card": card, "kernels": kernels})
        sys.stdin.read()  # Tearing down a context would disturb the next program's timing.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
