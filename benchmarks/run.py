"""Checks Tilewright's kernels on the GPU, then times them beside the vendor's libraries in the same run.

    python benchmarks/run.py                         the default cases
    python benchmarks/run.py "gemm 8192" causal      the cases whose names hold all the words of any one filter
    python benchmarks/run.py compile cached launch   cold compiles, cached kernels in a new process, the cost of a call

Times are medians of CUDA-graph replays over inputs rotated through 200 MB, each a short burst after a rest.
The numbers after a compiler's name are the tile settings of cases.py. The exit status is 1 if anything failed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import plot

Row = dict[str, Any]
STARTUP_SECONDS = 240  # For importing torch and compiling every kernel.


def work(options: argparse.Namespace, supervisor: Connection, finished: set[tuple[str, str]]) -> None:
    from measure import Session

    Session(options, supervisor, finished).run()


def describe(row: Row) -> str:
    if "error" in row:
        return "FAILED: " + row["error"][:1000].replace("\n", "\n      ")
    if "milliseconds" in row:
        parts = ", ".join(f"{name} {value:.0f}" for name, value in row["milliseconds"].items())
        return f"{sum(row['milliseconds'].values()):9.0f} ms  ({parts})"
    text = f"{row['microseconds']:9.1f} us"
    if "speed" in row:
        text += f" {row['speed']:7.0f} {row['unit']:8}" + (f"{row['ratio']:6.3f}x" if row["ratio"] else "")
    if "ratio_to_static" in row:
        text += f"  {row['ratio_to_static']:.3f} of static"
    if "registers" in row:
        text += f"  {row['registers']} registers" + f", {row['stack_bytes']} bytes of stack" * (row["stack_bytes"] > 0)
        text += "".join(f", {note[:5]}" for note in row["notes"])
    return text


class Supervisor:
    """Collects rows from a worker. If that dies or hangs, what it was trying has failed, and a new one goes on."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.machine: Row = {}
        self.rows: list[Row] = []
        self.finished: set[tuple[str, str]] = set()  # An empty contender stands for the whole case.

    def record(self, row: Row) -> None:
        if not self.rows or self.rows[-1]["case"] != row["case"]:
            print(f"\n{row['case']}")
        print(f"  {row['contender']:38}{describe(row)}", flush=True)
        self.rows.append(row)
        self.finished.add((row["case"], row["contender"]))
        if self.options.json:
            self.options.json.write_text(json.dumps({**self.machine, "rows": self.rows}, indent=1) + "\n")

    def follow(self, messages: Connection) -> bool:
        """Returns whether the worker reached the end."""
        trying = None
        try:
            while messages.poll(self.options.timeout if trying else STARTUP_SECONDS):
                kind, content = messages.recv()
                if kind == "end":
                    return True
                if kind == "trying":
                    trying = content
                elif kind == "row":
                    self.record(content)
                elif kind == "done":
                    self.finished.add((content["case"], ""))
                elif not self.machine:
                    self.machine = content
                    print(", ".join(f"{name}: {value}" for name, value in content.items()))
            problem = "it hung"
        except EOFError:
            problem = "the process died"
        if trying is None:
            sys.exit(f"The benchmark could not start: {problem}. It needs an NVIDIA GPU, and torch with CUDA.")
        if not any("error" in row and trying.items() <= row.items() for row in self.rows):
            self.record({**trying, "error": problem})
        return False

    def run(self) -> None:
        context = multiprocessing.get_context("spawn")
        is_complete = False
        while not is_complete:
            messages, sender = context.Pipe(duplex=False)
            worker = context.Process(target=work, args=(self.options, sender, self.finished))
            worker.start()
            sender.close()
            try:
                is_complete = self.follow(messages)
                worker.join(5 if is_complete else 0)
            finally:
                worker.kill()
                worker.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="FILTER")
    parser.add_argument("--all", action="store_true", help="also float16, small shapes, int4, backward and MLA")
    parser.add_argument("--peers", nargs="+", default=[], choices=["torch.compile", "triton", "tilelang"])
    parser.add_argument("--settings", type=int, metavar="N", help="try only each case's first N tile settings")
    parser.add_argument("--rounds", type=int, default=7, help="samples of each contender")
    parser.add_argument("--timeout", type=float, help="seconds before a contender counts as hung")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw them as an SVG picture")
    parser.add_argument("--dry-run", action="store_true", help="small shapes on the CPU, to try the benchmark itself")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.timeout = options.timeout or (120 if options.peers or options.dry_run else 30)

    supervisor = Supervisor(options)
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC has a cache of its own, which would make a cold compile warm.
        os.environ |= {"TILEWRIGHT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        supervisor.run()
    if not supervisor.rows:
        parser.error("no case matches")
    if options.plot:
        options.plot.write_text(plot.picture([plot.kernels_panel({**supervisor.machine, "rows": supervisor.rows})]))
    return int(any("error" in row for row in supervisor.rows))


if __name__ == "__main__":
    sys.exit(main())
