"""Runs the same unmodified programs under Tilewright and under TileLang, and compares their kernels and compiles.

    python benchmarks/programs.py tilelang/examples gemm/example_gemm.py "norm/layernorm.py --some-option"
    python benchmarks/programs.py tilelang/examples @benchmarks/programs.txt

Each program runs to its end with its own checks, but without its timing loops or tuning. The first call of each
distinct kernel is kept. When all have ended, those calls are timed one at a time, each after a flush of the L2 cache.
A program's time is the sum over its kernels. Compile times are processor seconds from an empty cache, for tracing,
compiling and the first call. A ratio above 1 favours Tilewright. Last, each program runs under Tilewright again, in a
new process on the cache that it filled, for the same time per kernel. The exit status is 1 if anything failed.
"""

import argparse
import contextlib
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Row = dict[str, Any]
COMPILERS = "tilewright", "tilelang"
PROBE = Path(__file__).resolve().with_name("program_probe.py")


class Run:
    """One program under one compiler, in a process of its own."""

    def __init__(
        self, program: str, compiler: str, scratch: str, options: argparse.Namespace, cache: Path | None = None
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.cache = cache or self.folder / "cache"
        self.result: Row = {}
        file, *arguments = shlex.split(program)
        paths = [str(options.tilelang)] if options.tilelang and compiler == "tilelang" else []
        paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        environment = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",
            "CUDA_CACHE_DISABLE": "1",
            f"{compiler.upper()}_CACHE_DIR": str(self.cache),
        }
        path = options.folder.resolve() / file
        with (self.folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, PROBE, compiler, scratch, str(options.jobs), path, *arguments],
                cwd=self.folder,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def collect(self, name: str, deadline: float) -> bool:
        """Waits for one of the probe's reports. A process that fails to give it is stopped."""
        report = self.folder / name
        while not report.exists() and self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if report.exists():
            self.result |= json.loads(report.read_text())
            return True
        problem = "it ran out of time" if self.process.poll() is None else "the process died"
        self.stop()
        self.result.setdefault("error", f"{problem}: {(self.folder / 'output').read_text(errors='replace')[-1000:]}")
        return False

    def time_kernels(self, seconds: float) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        if self.collect("timed.json", time.monotonic() + seconds) and not self.result["kernels"]:
            self.result.setdefault("error", "it called no kernel")

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def microseconds(result: Row) -> float:
    return sum(kernel["microseconds"] for kernel in result["kernels"])


def compile_seconds(result: Row) -> float:
    return result["compile_seconds"] + result["first_call_seconds"]


def compare(program: str, ours: Row, theirs: Row) -> Row:
    row = {"program": program, "tilewright": ours, "tilelang": theirs}
    errors = [f"{compiler}: {row[compiler]['error']}" for compiler in COMPILERS if "error" in row[compiler]]
    if not errors and len(ours["kernels"]) != len(theirs["kernels"]):
        errors = [f"it called {len(ours['kernels'])} kernels, but {len(theirs['kernels'])} under TileLang"]
    if errors:
        return row | {"error": "\n".join(errors)}
    return row | {
        "speed_ratio": microseconds(theirs) / microseconds(ours),
        "compile_ratio": compile_seconds(theirs) / compile_seconds(ours),
    }


def describe(row: Row) -> str:
    def columns(measure: Any, digits: int, ratio: str) -> str:
        cells = [f"{measure(row[name]):.{digits}f}" if row[name].get("kernels") else "-" for name in COMPILERS]
        return "".join(f"{cell:>11}" for cell in cells) + (f"{row[ratio]:8.2f}" if ratio in row else " " * 8)

    figures = columns(microseconds, 1, "speed_ratio") + columns(compile_seconds, 2, "compile_ratio")
    failure = "\n    FAILED " + row["error"][:1500].replace("\n", "\n      ") if "error" in row else ""
    return f"{figures}  {row['program']}{failure}"


def summarize(rows: dict[str, Row]) -> Row:
    compared = [row for row in rows.values() if "error" not in row]
    ratios = {name: [row[name] for row in compared] for name in ("speed_ratio", "compile_ratio")}
    means = {name: statistics.geometric_mean(values) for name, values in ratios.items() if values}
    return {"compared": len(compared), "failed": len(rows) - len(compared), **means}


def save(rows: dict[str, Row], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps({**summarize(rows), "programs": [*rows.values()]}, indent=1) + "\n")


def save_sources(row: Row, folder: Path | None) -> None:
    for compiler in COMPILERS:
        for index, kernel in enumerate(row[compiler].get("kernels", [])):
            source = kernel.pop("source")
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{Path(shlex.split(row['program'])[0]).stem}.{index}.{compiler}.cu").write_text(source)


def measure(rows: dict[str, Row], options: argparse.Namespace, programs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        runs = time_programs(rows, options, programs, scratch, cleanup)
        time_cached_starts(rows, options, runs, scratch, cleanup)


def time_programs(
    rows: dict[str, Row], options: argparse.Namespace, programs: list[str], scratch: str, cleanup: contextlib.ExitStack
) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {program: [] for program in programs}
    for program, pair in runs.items():
        for compiler in COMPILERS:
            pair.append(Run(program, compiler, scratch, options))
            cleanup.callback(pair[-1].process.wait)
    for pair in runs.values():  # All are stopped before any is waited for.
        for run in pair:
            cleanup.callback(run.stop)
    deadline = time.monotonic() + options.timeout
    ready = [run for pair in runs.values() for run in pair if run.collect("ready.json", deadline)]

    print(f"{'GPU microseconds':>22}{'compile seconds':>30}\n" + " Tilewright   TileLang   ratio" * 2)
    for program, pair in runs.items():
        for run in filter(ready.__contains__, pair):
            run.time_kernels(options.kernel_timeout)
        row = rows[program] = compare(program, *(run.result for run in pair))
        save_sources(row, options.sources)
        print(describe(row), flush=True)
        save(rows, options.json)
    for pair in runs.values():
        for run in pair:
            run.stop()
    return runs


def time_cached_starts(
    rows: dict[str, Row],
    options: argparse.Namespace,
    runs: dict[str, list[Run]],
    scratch: str,
    cleanup: contextlib.ExitStack,
) -> None:
    runs = {program: pair for program, pair in runs.items() if "error" not in pair[0].result}  # Those filled a cache.
    reruns = [Run(program, "tilewright", scratch, options, pair[0].cache) for program, pair in runs.items()]
    for run in reruns:
        cleanup.callback(run.process.wait)
        cleanup.callback(run.stop)
    print("\nmilliseconds to start a cached kernel")
    deadline = time.monotonic() + options.timeout
    for program, run in zip(runs, reruns, strict=True):
        row = rows[program]
        if run.collect("ready.json", deadline) and "error" not in run.result and run.result["compiles"]:
            row["cached_milliseconds"] = 1e3 * compile_seconds(run.result) / run.result["compiles"]
            row["cached"] = run.result
            print(f"{row['cached_milliseconds']:11.1f}  {row['program']}", flush=True)
            save(rows, options.json)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, fromfile_prefix_chars="@"
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("programs", nargs="+", metavar="FILE", help="within the folder, with any arguments of its own")
    parser.add_argument("--tilelang", type=Path, metavar="FOLDER", help="import TileLang from here")
    parser.add_argument("--jobs", type=int, default=6, help="programs that may use the GPU at once before the timing")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for all the programs to end")
    parser.add_argument("--kernel-timeout", type=float, default=10, help="seconds for timing one program's kernels")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument("--sources", type=Path, metavar="FOLDER", help="write both compilers' CUDA source here")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    options.programs = [program for program in options.programs if program.strip()]
    for program in options.programs:
        if not (options.folder / shlex.split(program)[0]).is_file():
            parser.error(f"{options.folder} has no file {shlex.split(program)[0]}")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the programs are stopped too.
    rows: dict[str, Row] = {}
    measure(rows, options, options.programs)
    # Programs hold their tensors until they are timed. One that found too little memory runs again, alone.
    for program in [program for program, row in rows.items() if "out of memory" in row.get("error", "")]:
        measure(rows, options, [program])
    summary = summarize(rows)
    if summary["compared"]:
        print(
            f"{summary['speed_ratio']:30.2f}{summary['compile_ratio']:30.2f}  geometric mean of {summary['compared']}"
        )
    return int(summary["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
