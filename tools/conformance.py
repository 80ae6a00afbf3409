#!/usr/bin/env python3
"""Runs every TileLang program in a folder, unmodified, and sorts the results.

    tools/conformance.py FOLDER --json results.json          run them, on the GPU if there is one
    tools/conformance.py FOLDER --compile-only               compile every kernel to an sm_90a cubin, and run none
    tools/conformance.py FOLDER --list tools/suites/NAME.txt only the programs of a suite
    tools/conformance.py FOLDER --json results.json --retry  only those that have not passed in results.json

A file named test_*.py runs under pytest, and any other as a script. Each gets its own process and working folder.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import fnmatch
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import conformance_probe

# A file's outcome is the first of these that any part of it has.
OUTCOMES = {
    "crashed": "a signal, an internal error, or an exception that names nothing unsupported",
    "wrong": "one of the program's own assertions failed",
    "refused": "Tilewright named what it does not support or accept",
    "timed out": "it ran past the limit",
    "missing package": "it needs a third-party package, another version of one, or a GPU for one",
    "doubtful": "it ran to the end, but printed what reads like a mismatch",
    "passed": "it ran to the end, and compiled a kernel or passed a test",
    "no kernel": "it ran to the end or was skipped, and did neither",
}
_Result = dict[str, Any]
# Many scripts print the result of their check and exit with 0 either way.
_COMPLAINT = re.compile(
    r"^.*([Mm]ismatch|not close|\b([Ff]ailed|FAILED)\b|[:=] *nan\b|WARNING:.*Error).*$", re.MULTILINE
)


class Program(NamedTuple):
    name: str  # Its path in the folder.
    arguments: tuple[str, ...] = ()
    is_large: bool = False  # It takes so much of the GPU's memory that two such cannot run at once.
    driver: str | None = None  # The script that imports and checks it, and is run in its place.
    environment: tuple[str, ...] = ()  # As NAME=value. They are set after Tilewright has chosen its device.


def read_list(path: Path) -> list[Program]:
    """Each line has a `*` if the program is large, any NAME=value, its path, any `via DRIVER`, its arguments."""
    lines = [(shlex.split(line.removeprefix("*"), comments=True), line) for line in path.read_text().splitlines()]
    programs = []
    for words, line in (entry for entry in lines if entry[0]):
        settings = tuple(itertools.takewhile(lambda word: "=" in word, words))
        name, *arguments = words[len(settings) :]
        driver, arguments = (arguments[1], arguments[2:]) if arguments[:1] == ["via"] else (None, arguments)
        programs.append(Program(name, tuple(arguments), line.startswith("*"), driver, settings))
    return programs


def find_programs(options: argparse.Namespace) -> list[Program]:
    def matches(program: Program, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(program.name, pattern) for pattern in patterns)

    def is_program(path: Path) -> bool:
        if path.name in ("conftest.py", "__init__.py", "setup.py"):
            return False
        return bool(options.include or re.search(rb"\btile(lang|wright)\b", path.read_bytes()))

    if options.list:
        programs = read_list(options.list)
    else:
        paths = sorted(filter(is_program, options.folder.rglob("*.py")))
        programs = [Program(str(path.relative_to(options.folder))) for path in paths]
    return [each for each in programs if matches(each, options.include or ["*"]) and not matches(each, options.exclude)]


class Job:
    """One program, in a fork of this process, which has imported torch already but has not touched the GPU."""

    def __init__(self, program: Program, options: argparse.Namespace) -> None:
        self.program = program
        self._options = options
        self._scratch = Path(tempfile.mkdtemp(prefix="tilewright-conformance-"))
        for name in ("events", "output"):
            (self._scratch / name).touch()
        self._start = time.monotonic()
        self._process = os.fork()
        if self._process == 0:
            self._run_program()

    def _run_program(self) -> NoReturn:
        status = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.chdir(self._scratch)
            os.environ.update(setting.partition("=")[::2] for setting in self.program.environment)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(os.open("output", os.O_WRONLY), 1)
            os.dup2(1, 2)
            path = self._options.folder / (self.program.driver or self.program.name)
            status = conformance_probe.run(path, self.program.arguments, self._scratch / "events", self._options)
        except BaseException:
            traceback.print_exc()
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(status)

    def poll(self) -> _Result | None:
        process, status = os.waitpid(self._process, os.WNOHANG)
        if process != 0:
            return self._result(os.waitstatus_to_exitcode(status))
        return self._result(None) if time.monotonic() - self._start > self._options.timeout else None

    def close(self) -> None:
        """No process or file of the program's outlives this."""
        # Build tools put their children in process groups of their own, but those stay in the program's session.
        for process in [int(name) for name in os.listdir("/proc") if name.isdigit()]:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if self._process in (process, os.getsid(process)):
                    os.kill(process, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._process, 0)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _result(self, status: int | None) -> _Result:
        lines = (self._scratch / "events").read_text().splitlines(keepends=True)
        events = [json.loads(line) for line in lines if line.endswith("\n")]
        kernels = sum(event["outcome"] == "kernel" for event in events)
        tests = sum(event["outcome"] == "test" for event in events)
        problems = [event for event in events if event["outcome"] in OUTCOMES]
        if status is None:
            problems.append({"outcome": "timed out", "cause": f"after {self._options.timeout:g} s"})
        elif status != 0:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            problems.append({"outcome": "crashed", "cause": cause})
        output = (self._scratch / "output").read_text(errors="replace")
        if not tests and not self._options.compile_only and (complaint := _COMPLAINT.search(output)):
            problems.append({"outcome": "doubtful", "cause": complaint[0].strip()})
        problems.sort(key=lambda problem: list(OUTCOMES).index(problem["outcome"]))
        return {
            "file": self.program.name,
            "outcome": problems[0]["outcome"] if problems else "passed" if kernels or tests else "no kernel",
            "cause": problems[0]["cause"] if problems else "",
            "kernels": kernels,
            "tests_passed": tests,
            "gpu_megabytes": sum(event.get("megabytes", 0) for event in events),
            "seconds": round(time.monotonic() - self._start, 1),
            "problems": problems,
            "output": output[-3000:],
        }


def run_all(programs: list[Program], limit: int, options: argparse.Namespace) -> Generator[_Result, None, None]:
    waiting = programs.copy()
    running: list[Job] = []
    try:
        while waiting or running:
            for program in waiting.copy():
                if len(running) < limit and not (program.is_large and any(job.program.is_large for job in running)):
                    waiting.remove(program)
                    running.append(Job(program, options))
            time.sleep(0.02)
            for job in running.copy():
                if result := job.poll():
                    job.close()
                    running.remove(job)
                    yield result
    finally:
        for job in running:
            job.close()


def ran_out_of_memory(result: _Result) -> bool:
    pattern = re.compile("out.of.memory|ALLOC_FAILED", re.IGNORECASE)
    return any(pattern.search(problem["cause"]) for problem in result["problems"])


def write_results(path: Path, results: dict[str, _Result]) -> None:
    """The file is whole whenever the run is stopped."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps([results[name] for name in sorted(results)], indent=1) + "\n")
    partial.replace(path)


def parse_options() -> argparse.Namespace:
    legend = "outcomes:\n" + "\n".join(f"  {name:17}{meaning}" for name, meaning in OUTCOMES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=legend, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--list", type=Path, help="a file that names the programs, and gives their arguments")
    parser.add_argument(
        "--include", action="append", default=[], metavar="GLOB", help="the files that match, and no others"
    )
    parser.add_argument("--exclude", action="append", default=[], metavar="GLOB", help="no files that match")
    parser.add_argument("--path", action="append", default=[], help="another folder for the programs to import from")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="programs to run at once")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each program")
    parser.add_argument("--json", type=Path, help="write the results here, after every program")
    parser.add_argument("--retry", action="store_true", help="keep the passes in the --json file, and run the rest")
    parser.add_argument("--check", action="store_true", help="run kernels on the checking simulator")
    parser.add_argument("--cubin", action="store_true", help="also compile every kernel to an sm_90a cubin")
    parser.add_argument("--compile-only", action="store_true", help="compile to cubins; skip launches and checks")
    parser.add_argument("--quick", action="store_true", help="time nothing, barely tune, and skip torch.compile")
    parser.add_argument(
        "--sample", type=int, metavar="N", help="run N of each test function's cases; a list can say it too"
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    if options.retry and not options.json:
        parser.error("--retry needs --json")
    return options


def main() -> int:
    options = parse_options()
    programs = find_programs(options)
    conformance_probe.prepare(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    earlier = json.loads(options.json.read_text()) if options.retry and options.json.exists() else []
    results: dict[str, _Result] = {result["file"]: result for result in earlier}
    programs = [each for each in programs if results.get(each.name, {}).get("outcome") not in ("passed", "no kernel")]
    # A program that ran out of memory may have lost it to its neighbours, so it runs again with fewer.
    for limit in sorted({options.jobs, min(options.jobs, 3), 1}, reverse=True):
        with contextlib.closing(run_all(programs, limit, options)) as finished:
            for result in finished:
                results[result["file"]] = result
                cause = result["cause"].partition("\n")[0][:160]
                print(f"{result['outcome']:16}{result['file']} [{result['kernels']} kernels] {cause}", flush=True)
                if options.json:
                    write_results(options.json, results)
        programs = [program for program in programs if ran_out_of_memory(results[program.name])]
    counts = collections.Counter(result["outcome"] for result in results.values())
    print(f"{len(results)} programs: " + ", ".join(f"{counts[name]} {name}" for name in OUTCOMES))
    return 1 if counts["wrong"] or counts["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
