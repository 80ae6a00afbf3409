"""Runs one program for conformance.py, and appends what happens to a file of JSON lines."""

from __future__ import annotations

import argparse
import ast
import collections
import contextlib
import importlib.util
import json
import linecache
import os
import random
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import pytest

import tilewright
from tilewright.autotuner import _tuner

_OUR_NAMES = re.compile(r"\b(tilelang|tilewright|tvm)\b", re.IGNORECASE)
_LARGE = 1 << 20
_REFUSALS = (tilewright.CompileError, tilewright.ArgumentError, tilewright.CheckError)


def follows_a_failed_import(error: BaseException) -> bool:
    """Programs import optional packages inside `try`, and then use their names anyway."""
    if not isinstance(error, NameError):
        return False
    source = "".join(linecache.getlines(traceback.extract_tb(error.__traceback__)[-1].filename))
    imported = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.alias))
    return any((alias.asname or alias.name) == error.name for alias in imported)


def classify(error: BaseException) -> str:
    if isinstance(error, _REFUSALS):
        return "refused"
    if isinstance(error, ImportError | AttributeError) and _OUR_NAMES.search(f"{error} {getattr(error, 'name', '')}"):
        return "refused"
    is_in_triton = any("/triton/" in frame.filename for frame in traceback.extract_tb(error.__traceback__))
    # A reference in Triton needs a GPU, and often one version of its library. A fault of the device may be ours.
    is_device_fault = "CUDA" in str(error) and bool(tilewright._core.devices())
    if isinstance(error, ImportError) or follows_a_failed_import(error) or (is_in_triton and not is_device_fault):
        return "missing package"
    return "wrong" if isinstance(error, AssertionError | pytest.fail.Exception) else "crashed"


class Recorder:
    """It is also the pytest plugin."""

    def __init__(self, log: Path, options: argparse.Namespace) -> None:
        self._log = log
        self._options = options

    def record(self, outcome: str, **details: object) -> None:
        with self._log.open("a") as file:
            file.write(json.dumps({"outcome": outcome, **details}) + "\n")

    def record_error(self, error: BaseException, where: str) -> None:
        while isinstance(error, pytest.Collector.CollectError) and error.__cause__ is not None:
            error = error.__cause__
        outcome = classify(error)
        if not (outcome == "wrong" and self._options.compile_only):
            frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-4:]]
            self.record(outcome, where=where, cause=f"{type(error).__name__}: {error}"[:4000], frames=frames)

    def pytest_addoption(self, parser: Any) -> None:
        parser.addoption("--sample", type=int, default=self._options.sample)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        if (sample := config.getoption("--sample")) is None:
            return
        cases = collections.defaultdict(list)
        for item in items:
            cases[item.nodeid.partition("[")[0].partition("::")[2]].append(item)
        items.clear()
        for name, group in cases.items():
            items += random.Random(f"{name} {self._options.seed}").sample(group, min(sample, len(group)))

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        self.record_error(call.excinfo.value, node.name)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            self.record("test")


def watch_kernels(recorder: Recorder, wants_cubins: bool) -> None:
    kernel_class: Any = tilewright.JITKernel
    initialize = kernel_class.__init__

    def watched(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(kernel, *arguments, **keywords)
        if wants_cubins:
            kernel.get_cubin()
        recorder.record("kernel")

    kernel_class.__init__ = watched


def skip_large_references() -> None:
    """torch leaves large floating-point results uncomputed. Integers are computed, since they may become sizes."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves, tree_map_only

    def is_large(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() >= _LARGE

    class Skipper(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
            keywords = keywords or {}
            if func._schema.is_mutable and func.__name__.partition(".")[0].endswith("_") and is_large(arguments[0]):
                if torch.Tag.inplace_view not in func.tags:
                    return arguments[0]
            elif not func.is_view and not func._schema.is_mutable:
                is_factory = "device" in keywords
                if is_factory or any(map(is_large, tree_leaves(arguments))):
                    with contextlib.suppress(RuntimeError, NotImplementedError):
                        shapes = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), arguments)
                        result = func(*shapes, **keywords | ({"device": "meta"} if is_factory else {}))
                        if is_large(result):
                            return torch.empty_like(result, device="cpu")
            return func(*arguments, **keywords)

    Skipper().__enter__()


def skip_launches() -> None:
    """Calls still check their arguments and allocate. Comparisons pass, so that later kernels are reached."""
    import torch

    def call(kernel: Any, *arguments: Any) -> Any:
        outputs = kernel._allocate(arguments)
        for output in outputs if isinstance(outputs, list) else [outputs]:
            if isinstance(output, torch.Tensor) and not output.is_floating_point():
                output.untyped_storage().fill_(0)
        return outputs

    package: Any = tilewright
    package.JITKernel.__call__ = call
    package.Profiler.assert_allclose = package.Profiler.manual_assert_close = lambda *arguments, **keywords: None
    package.Profiler.do_bench = lambda *arguments, **keywords: package.profiler.do_bench(lambda: None, **keywords)
    torch.allclose = torch.testing.assert_close = lambda *arguments, **keywords: True
    for module in (package.utils, package.utils.tensor, package.testing):
        module.torch_assert_close = torch.allclose


def skip_timing() -> None:
    """A benchmark calls its function once, and a search stops at the second configuration that compiles."""

    def bench_once(fn: Any, *arguments: Any, quantiles: Any = None, **keywords: Any) -> Any:
        fn()
        quantiles = arguments[4] if len(arguments) > 4 else quantiles
        return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0

    def compile_two(search: Any) -> dict[int, Any]:
        tuner, kernels = search._tuner, {}
        for index, config in enumerate(tuner.configs):
            try:
                if isinstance(candidate := tuner._trace(config), Exception):
                    raise candidate
                kernels[index] = candidate.compile()
            except Exception as error:
                search._fail(index, error)
            if len(kernels) == 2:
                break
        return kernels

    package: Any = tilewright
    search_class: Any = _tuner._Search
    package.profiler.do_bench = package.profiler.bench.do_bench = bench_once
    search_class._compile_all = compile_two
    os.environ["TILELANG_AUTO_TUNING_DISABLE_CACHE"] = "1"  # Nobody else should get these results.
    if importlib.util.find_spec("triton"):  # References written in Triton tune themselves too.
        importlib.import_module("triton.runtime.autotuner").Autotuner.prune_configs = lambda self, _: self.configs[:1]


def prepare(options: argparse.Namespace) -> None:
    """Does once what every program would. It must not start the GPU's driver, which would be dead in a fork."""
    folders = [os.path.abspath(folder) for folder in (options.folder, *options.path)]
    inherited = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    os.environ.update(PYTHONPATH=os.pathsep.join(folders + inherited), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    if options.check:
        os.environ["TILEWRIGHT_CHECK"] = "1"
    if options.cubin or options.compile_only:
        os.environ["TILEWRIGHT_TARGET"] = "sm_90a"
    tilewright.compat.install()
    for name in ("numpy", "torch", "torch._dynamo", "tilelang.language", "tilelang.testing"):
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    if options.quick or options.compile_only:
        skip_timing()
    sys.path[:1] = folders
    sys.dont_write_bytecode = True


def run_tests(program: Path, arguments: tuple[str, ...], folder: Path, recorder: Recorder) -> int:
    # The settings of whichever project the folder happens to lie in are not the program's.
    settings = ["--config-file", os.devnull, "--rootdir", str(folder), "-p", "no:cacheprovider"]
    status = pytest.main([str(program), "--quiet", "--tb=short", *settings, *arguments], [recorder])
    return int(status) if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR) else 0


def run_script(program: Path, recorder: Recorder) -> int:
    try:
        runpy.run_path(str(program), run_name="__main__")
    except SystemExit as request:
        return 0 if request.code in (0, None) else 1
    except Exception as error:
        traceback.print_exc()
        recorder.record_error(error, "the script")
    return 0


def run(program: Path, arguments: tuple[str, ...], log: Path, options: argparse.Namespace) -> int:
    """The exit status. A failure that was recorded counts as 0."""
    recorder = Recorder(log, options)
    watch_kernels(recorder, wants_cubins=options.cubin or options.compile_only)
    if options.compile_only:
        skip_launches()
        if not tilewright._core.devices():
            skip_large_references()
    if "--torch-compile" in arguments:  # Its reference counts on being fused.
        arguments = tuple(word for word in arguments if word != "--torch-compile")
    elif (options.quick or options.compile_only) and (torch := sys.modules.get("torch")):
        vars(torch)["compile"] = lambda model=None, **options: (lambda func: func) if model is None else model
    sys.argv = [str(program), *arguments]
    sys.path.insert(0, str(program.parent))
    is_test = program.name.startswith("test_")
    status = run_tests(program, arguments, options.folder, recorder) if is_test else run_script(program, recorder)
    if (torch := sys.modules.get("torch")) and tilewright._core.devices() and torch.cuda.is_initialized():
        recorder.record("memory", megabytes=torch.cuda.max_memory_reserved() >> 20)
    return status
