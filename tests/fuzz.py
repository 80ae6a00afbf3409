"""Runs random valid programs on every target, and shrinks those on which the targets disagree.

python tests/fuzz.py --seeds 0:1000 --jobs 4
python tests/fuzz.py --seeds 0:10000 --thorough-every 10 --record fuzz.txt
python tests/fuzz.py --places cuda,cuda_sm80 --seeds 0:500
python tests/fuzz.py build/fuzz/17.py
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import gc
import math
import multiprocessing
import os
import queue
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

from generated.comparison import SOURCE, Failure, compare
from generated.programs import generate
from generated.shrinking import shrink
from runners import RUNNERS, Runner, has_gpu


def _serve(connection: Connection) -> None:
    os.environ["TILEWRIGHT_DISABLE_CACHE"] = "1"
    gc.freeze()
    gc.set_threshold(50_000)  # Syntax trees would start a collection every few statements.
    with contextlib.suppress(EOFError):
        while True:
            text, runners, checks_source = connection.recv()
            connection.send(compare(text, runners, connection.send, checks_source=checks_source))


class Worker:
    """A process of its own, so that a crash or a hang is one more kind of failure."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote,), daemon=True)
        self._process.start()
        remote.close()

    def _restart(self) -> None:
        self._process.kill()
        self._process.join()
        self._start()

    def compare(self, text: str, runners: Sequence[Runner], checks_source: bool = True) -> Failure | None:
        self._connection.send((text, runners, checks_source))
        place = SOURCE
        try:
            while self._connection.poll(self._timeout):
                reply = self._connection.recv()
                if isinstance(reply, str):
                    place = reply
                    continue
                if reply and reply.message.startswith("DeviceError"):  # A GPU's context does not survive a fault.
                    self._restart()
                return reply
            failure = Failure(place, "no answer in time")
        except (EOFError, ConnectionError):
            failure = Failure(place, "the process crashed")
        self._restart()
        return failure


def _parse_arguments() -> argparse.Namespace:
    places = [runner.name for runner in RUNNERS if has_gpu() or not runner.is_gpu]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="programs to run instead of generated ones")
    parser.add_argument("--seeds", default="0:100", metavar="A:B", help="from A up to B (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--places", default=",".join(places), help="default: %(default)s")
    parser.add_argument(
        "--shrink", type=int, default=2, metavar="N", help="shrink N failures of each kind (default: 2)"
    )
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one program in one place")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no program after this long")
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="where failing programs are kept")
    parser.add_argument(
        "--record", type=Path, help="a file that gets the outcome of each program; those that agree there are skipped"
    )
    parser.add_argument(
        "--thorough-every",
        type=int,
        default=1,
        metavar="N",
        help="halve the time of all other seeds: compile their C with -O0, skip sim_sm80, read their source unchecked",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.places.split(",")) - {SOURCE, *places}:
        parser.error(f"--places takes {', '.join(places)} on this machine, not {', '.join(sorted(unknown))}")
    return arguments


def _remaining_seeds(arguments: argparse.Namespace) -> list[int]:
    recorded = arguments.record.read_text().splitlines() if arguments.record and arguments.record.exists() else []
    agreed = {line.split()[0] for line in recorded if " agrees on " in line}
    return [seed for seed in range(*map(int, arguments.seeds.split(":"))) if str(seed) not in agreed]


def _write_unoptimizing_compiler(folder: str) -> str:
    """The last -O counts, and Tilewright puts its own after whatever CC holds."""
    script = Path(folder, "cc")
    script.write_text(f'#!/bin/sh\nexec {os.environ.get("CC", "cc")} "$@" -O0\n')
    script.chmod(0o755)
    return str(script)


def _fuzz(arguments: argparse.Namespace, quick_compiler: str) -> int:
    usual = [runner for runner in RUNNERS if runner.name in arguments.places.split(",")]
    quick = [dataclasses.replace(runner, compiler=quick_compiler) for runner in usual if runner.name != "sim_sm80"]
    cases = arguments.files or _remaining_seeds(arguments)
    kinds: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for _ in range(arguments.jobs):
        workers.put(Worker(arguments.timeout))

    def investigate(case: int | Path, worker: Worker) -> None:
        name, text = (case.stem, case.read_text()) if isinstance(case, Path) else (str(case), generate(case))
        is_thorough = isinstance(case, Path) or case % arguments.thorough_every == 0
        runners = usual if is_thorough else quick
        failure = worker.compare(text, runners, is_thorough)
        if arguments.record:
            places = ",".join(runner.name for runner in runners)
            outcome = f"fails on {failure.place}: {failure.kind}" if failure else f"agrees on {places}"
            with arguments.record.open("a") as record:
                print(name, outcome, file=record)
        if failure is None:
            return
        alike = kinds[failure.place, failure.kind]
        alike.append(name)
        suspects = [runner for runner in runners if runner.name == failure.place]

        def still_fails(smaller: str) -> bool:
            nonlocal failure
            found = worker.compare(smaller, suspects)
            is_same = found is not None and (found.place, found.kind) == (failure.place, failure.kind)
            failure = found if is_same else failure
            return is_same

        if len(alike) <= arguments.shrink and failure.kind != "no answer in time":
            text = shrink(text, still_fails)
        arguments.output.mkdir(parents=True, exist_ok=True)
        (arguments.output / f"{name}.py").write_text(text)
        print(f"---- {arguments.output / name}.py on {failure.place}: {failure.message}", flush=True)

    deadline = time.monotonic() + 60 * arguments.minutes

    def run(case: int | Path) -> bool:
        if time.monotonic() > deadline:
            return False
        worker = workers.get()
        try:
            investigate(case, worker)
        finally:
            workers.put(worker)
        return True

    with ThreadPoolExecutor(arguments.jobs) as pool:
        count = sum(pool.map(run, cases))
    for (place, kind), names in sorted(kinds.items()):
        print(f"{len(names):5} on {place}: {kind} ({' '.join(names[:8])})")
    print(f"{count - sum(map(len, kinds.values()))} of {count} programs agree")
    return int(bool(kinds))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        return _fuzz(_parse_arguments(), _write_unoptimizing_compiler(folder))


if __name__ == "__main__":
    sys.exit(main())
