"""`tilewright explain` and `export`, which run a script to find the kernels that it compiles."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback
from pathlib import Path

import tilewright
from tilewright import _core, _explain, _kernel

_HOW_TO_CALL = "name one, as in --call 'matmul(512, 512, 512)', or in the eager style 'norm.compile(width=4096)'"


def _run(options: argparse.Namespace) -> None:
    sys.argv = [options.script, *options.arguments]
    sys.path.insert(0, str(Path(options.script).resolve().parent))
    namespace = runpy.run_path(options.script, run_name="__explained__" if options.call else "__main__")
    if options.call:
        value = eval(compile(options.call, "--call", "eval"), namespace)
        if isinstance(value, tilewright.language.PrimFunc):
            tilewright.compile(value)


def _report(error: Exception) -> None:
    """The traceback starts where the user's code does."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy", "pkgutil"):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _compiled_kernels(options: argparse.Namespace) -> tuple[list[tilewright.JITKernel], bool]:
    """The distinct kernels, and whether the script succeeded. Those made before a failure are still of interest."""
    kernels: dict[tuple[str, str], tilewright.JITKernel] = {}
    _kernel.observers.append(lambda kernel: kernels.setdefault((kernel.get_host_source(), kernel.target), kernel))
    succeeded = True
    try:
        _run(options)
    except SystemExit as stop:
        succeeded = not stop.code
    except Exception as error:
        _report(error)
        succeeded = False
    finally:
        _kernel.observers.pop()
    return list(kernels.values()), succeeded


def _find_kernels(options: argparse.Namespace) -> tuple[list[tilewright.JITKernel], bool]:
    if not Path(options.script).is_file():
        sys.exit(f"error: there is no script {options.script}")
    if options.target:
        _core.resolve_target(options.target)
        os.environ["TILEWRIGHT_TARGET"] = options.target
    tilewright.compat.install()
    kernels, succeeded = _compiled_kernels(options)
    if not kernels:
        hint = f"\n   = hint: {_HOW_TO_CALL}" if succeeded or options.call else ""
        sys.exit(f"error: {options.script} compiled no kernel{hint}")
    return kernels, succeeded


def export(options: argparse.Namespace) -> int:
    kernels, succeeded = _find_kernels(options)
    if not succeeded:
        return 1
    if len(kernels) > 1:
        sys.exit(f"error: {options.script} compiled {len(kernels)} kernels\n   = hint: choose one with --call")
    try:
        header = kernels[0].export_library(options.output, options.target)
    except OSError as error:
        sys.exit(f"error: cannot write {error.filename}: {error.strerror}")
    print(f"Wrote {options.output} and {header}")
    return 0


def explain(options: argparse.Namespace) -> int:
    kernels, succeeded = _find_kernels(options)
    explanations = [_explain.explanation_of(kernel) for kernel in kernels]
    print(_explain.as_text(explanations, options.code))
    if options.html:
        try:
            Path(options.html).write_text(_explain.as_page(explanations), encoding="utf-8")
        except OSError as error:
            sys.exit(f"error: cannot write {options.html}: {error.strerror}")
    return 0 if succeeded else 1
