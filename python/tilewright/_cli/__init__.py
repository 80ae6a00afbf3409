"""The `tilewright` command."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import tilewright
from tilewright import _core

_RUN_USAGE = (
    "tilewright run [--check] [--ops] [--device {cuda,npu}] [--target TARGET] [--no-stand-in]\n"
    "                      (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
)


def _add_script_options(command: argparse.ArgumentParser, target_help: str) -> None:
    command.add_argument("--call", help="skip the script's main part, and evaluate this in it: 'matmul(512, 512, 512)'")
    command.add_argument("--target", help=target_help)
    command.add_argument("script")
    command.add_argument("arguments", nargs="*", help="for the script, after --")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tilewright", description=tilewright.__doc__)
    parser.add_argument("--version", action="version", version=f"tilewright {tilewright.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    summary = "run a Python program, with `tilelang` resolving to Tilewright"
    run = commands.add_parser("run", help=summary, description=summary, usage=_RUN_USAGE, allow_abbrev=False)
    run.add_argument("--check", action="store_true", help="run kernels on the simulator, and report races and hangs")
    run.add_argument("--ops", action="store_true", help="resolve `tile_kernels` to Tilewright's operators too")
    run.add_argument("--device", choices=["cuda", "npu"], help="the device that operator libraries choose")
    run.add_argument("--target", help="the default target, such as sm_80")
    run.add_argument("--no-stand-in", action="store_true", help='do not let the host stand in for "cuda" and "npu"')

    summary = "show the layouts, memory, pipeline and code of the kernels that a script compiles"
    explain = commands.add_parser("explain", help=summary, description=summary)
    _add_script_options(explain, "the GPU to plan for, such as sm_80")
    explain.add_argument("--html", metavar="FILE", help="also write a page with pictures of the layouts")
    explain.add_argument("--code", action="store_true", help="show the generated code beside the source lines")

    summary = "write the kernel that a script compiles as a shared library and a C header"
    export = commands.add_parser("export", help=summary, description=summary)
    _add_script_options(export, "cpu, or a GPU such as sm_90a")
    export.add_argument("--output", "-o", metavar="FILE", required=True, help="the library, such as dist/libmatmul.so")

    summary = "check the language's names and keywords in source files, without running them"
    audit = commands.add_parser("audit", help=summary, description=summary, allow_abbrev=False)
    audit.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file, or a folder of Python files")
    audit.add_argument("--dialect", choices=["cuda", "adapter", "mainline"], help="by default, what each file imports")
    for option, summary in (("--absent", "a name, such as T.gemm"), ("--absent-namespace", "all of one, as in T.tile")):
        audit.add_argument(option, action="append", default=[], metavar="NAME", help=f"also object to {summary}")

    demo = commands.add_parser("demo", help="compile, verify and time a GEMM and attention")
    demo.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    commands.add_parser("info", help="show the devices and tool chains found")
    cache = commands.add_parser("cache", help="show the disk cache, or empty it")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser


def _split_program(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those for Python, which are never read by us. `run` passes on the script, -m or -c too."""
    if words and words[0] in ("explain", "export") and "--" in words:
        end = words.index("--")
        return list(words[:end]), list(words[end + 1 :])
    if not words or words[0] != "run":
        return list(words), []
    end = 1
    while end < len(words) and (words[end].startswith("--") or words[end] == "-h"):
        end += 2 if words[end] in ("--target", "--device") else 1
    return [word for word in words[:end] if word != "--"], list(words[end:])


def _run(options: argparse.Namespace, program: list[str]) -> NoReturn:
    """Becomes Python itself, so that arguments, signals, tracebacks and the exit status are exactly Python's."""
    if options.check:
        os.environ["TILEWRIGHT_CHECK"] = "1"
    if options.target:
        _core.resolve_target(options.target)
        os.environ["TILEWRIGHT_TARGET"] = options.target
    tilewright.compat.install(stand_in=not options.no_stand_in, ops=options.ops, device=options.device)
    os.execv(sys.executable, [sys.executable, *program])


def _describe_library(status: _core.LibraryStatus) -> str:
    return status.problem or f"CUDA {status.version}, {status.path}"


def _describe_cache() -> str:
    usage = _core.cache_usage()
    if not (folder := _core.cache_directory()):
        return "none: set TILEWRIGHT_CACHE_DIR or HOME"
    text = f"{folder}: {usage.entries} entries, {usage.bytes / 2**20:.1f} of {usage.capacity >> 20} MiB"
    if not tilewright.is_cache_enabled():
        return f"{text} (switched off)"
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path))
    return text if nearest.is_dir() and os.access(nearest, os.W_OK) else f"{text} (cannot be written)"


def _info() -> None:
    cpu = _core.describe_cpu()
    gpus = [
        (f"GPU {index}", f"{gpu.name}, sm_{gpu.architecture}, {gpu.processors} SMs, {gpu.memory_bytes >> 30} GiB")
        for index, gpu in enumerate(_core.devices())
    ]
    rows = [
        ("Tilewright", f"{tilewright.__version__}, on Python {platform.python_version()}"),
        ("CPU", f"{platform.machine()}, {cpu.vectors}, {cpu.threads} threads"),
        ("C compiler", cpu.compiler or cpu.problem),
        *(gpus or [("GPU", "none")]),
        ("NVIDIA driver", _describe_library(_core.driver_status())),
        ("NVRTC", _describe_library(_core.nvrtc_status())),
        ("Default target", _core.resolve_target("auto")),
        ("Cache", _describe_cache()),
    ]
    for name, value in rows:
        print(f"{name:16}" + value.removeprefix("error: ").replace("\n   ", "\n" + " " * 16))


def main(words: Sequence[str] | None = None) -> int:
    parser = _parser()
    ours, program = _split_program((sys.argv[1:] if words is None else words) or ["--help"])
    options = parser.parse_args(ours)
    try:
        if options.command == "run":
            if not program:
                parser.error("run needs a script, -m MODULE or -c CODE")
            _run(options, program)
        if options.command in ("explain", "export"):
            from tilewright._cli import scripts

            options.arguments += program
            return scripts.explain(options) if options.command == "explain" else scripts.export(options)
        if options.command == "audit":
            from tilewright._cli import audit

            return audit.main(options)
        if options.command == "demo":
            from tilewright._cli import demo

            return demo.main(on_cpu=options.cpu)
        if options.command == "info":
            _info()
        else:
            if options.action == "clear":
                tilewright.clear_cache()
            print(_describe_cache())
    except (tilewright.ArgumentError, tilewright.CompileError, tilewright.DeviceError) as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0
