#!/usr/bin/env python3
"""Runs every TileLang program in a folder, unmodified, and sorts the results.

    tools/conformance.py FOLDER --json results.json          run them, on the GPU if there is one
    tools/conformance.py FOLDER --compile-only               compile every kernel to an sm_90a cubin, and run none

A file named test_*.py runs under pytest, and any other as a script. Each gets its own process and working folder.
"""

from __future__ import annotations

import argparse
import collections
import concurrent.futures
import contextlib
import fnmatch
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

# A file's outcome is the first of these that any part of it has.
OUTCOMES = {
    "crashed": "a signal, an internal error, or an exception that names nothing unsupported",
    "wrong": "one of the program's own assertions failed",
    "refused": "Tilewright named what it does not support or accept",
    "timed out": "it ran past the limit",
    "missing package": "it needs a third-party package, or a GPU for one",
    "passed": "it ran to the end, and compiled at least one kernel",
    "no kernel": "it ran to the end or was skipped, and compiled nothing",
}
_PROBE = Path(__file__).with_name("conformance_probe.py")
_interrupted = threading.Event()  # Programs have sessions of their own, so Ctrl-C does not reach them.


def find_programs(folder: Path, include: list[str], exclude: list[str]) -> list[Path]:
    def is_wanted(path: Path) -> bool:
        name = str(path.relative_to(folder))
        if path.name in ("conftest.py", "__init__.py", "setup.py") or any(fnmatch.fnmatch(name, x) for x in exclude):
            return False
        is_included = not include or any(fnmatch.fnmatch(name, pattern) for pattern in include)
        return is_included and re.search(rb"\btile(lang|wright)\b", path.read_bytes()) is not None

    return sorted(filter(is_wanted, folder.rglob("*.py")))


def _wait(command: list[str], scratch: Path, environment: dict[str, str], timeout: float) -> int | None:
    """The exit status, or None after a timeout. No process of the program's outlives this."""
    with (scratch / "output").open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + timeout
    try:
        while process.poll() is None and time.monotonic() < deadline and not _interrupted.wait(0.05):
            pass
        return process.returncode
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_program(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tilewright-conformance-") as name:
        scratch = Path(name)
        log = scratch / "events"
        log.touch()
        mode = "compile-only" if options.compile_only else "cubin" if options.cubin else "run"
        flags = ["--check"] * options.check + ["--target", "sm_90a"] * (mode != "run")
        command = [sys.executable, "-m", "tilewright", "run", *flags, str(_PROBE), mode, str(log), str(path)]
        folders = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), options.folder, *options.path]
        search_path = os.pathsep.join(map(os.path.abspath, folders))
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": search_path}
        status = _wait(command, scratch, environment, options.timeout)
        events = [json.loads(line) for line in log.read_text().splitlines(keepends=True) if line.endswith("\n")]
        output = (scratch / "output").read_text(errors="replace")[-3000:]

    kernels = sum(event["outcome"] == "kernel" for event in events)
    problems = [event for event in events if event["outcome"] in OUTCOMES]
    if status is None:
        problems.append({"outcome": "timed out", "cause": f"after {options.timeout:g} s"})
    elif status != 0:
        cause = str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"
        problems.append({"outcome": "crashed", "cause": cause})
    problems.sort(key=lambda problem: list(OUTCOMES).index(problem["outcome"]))
    return {
        "file": str(path.relative_to(options.folder)),
        "outcome": problems[0]["outcome"] if problems else "passed" if kernels else "no kernel",
        "cause": problems[0]["cause"] if problems else "",
        "kernels": kernels,
        "tests_passed": sum(event["outcome"] == "test" for event in events),
        "seconds": round(time.monotonic() - start, 1),
        "problems": problems,
        "output": output if problems else "",
    }


def parse_options() -> argparse.Namespace:
    legend = "outcomes:\n" + "\n".join(f"  {name:17}{meaning}" for name, meaning in OUTCOMES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=legend, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--include", action="append", default=[], metavar="GLOB", help="only files that match")
    parser.add_argument("--exclude", action="append", default=[], metavar="GLOB", help="no files that match")
    parser.add_argument("--path", action="append", default=[], help="another folder for the programs to import from")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="programs to run at once")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each program")
    parser.add_argument("--json", type=Path, help="write the results here, after every program")
    parser.add_argument("--check", action="store_true", help="run kernels on the checking simulator")
    parser.add_argument("--cubin", action="store_true", help="also compile every kernel to an sm_90a cubin")
    parser.add_argument("--compile-only", action="store_true", help="compile to cubins; skip launches and checks")
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    return options


def main() -> int:
    options = parse_options()
    programs = find_programs(options.folder, options.include, options.exclude)
    results: list[dict[str, Any]] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        pool = concurrent.futures.ThreadPoolExecutor(options.jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(_interrupted.set)
        for future in concurrent.futures.as_completed(pool.submit(run_program, path, options) for path in programs):
            result = future.result()
            results.append(result)
            cause = result["cause"].partition("\n")[0][:160]
            print(f"{result['outcome']:16}{result['file']} [{result['kernels']} kernels] {cause}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(sorted(results, key=lambda item: item["file"]), indent=1) + "\n")
    counts = collections.Counter(result["outcome"] for result in results)
    print(f"{len(results)} programs: " + ", ".join(f"{counts[name]} {name}" for name in OUTCOMES))
    return 1 if counts["wrong"] or counts["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
