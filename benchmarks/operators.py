"""Times each operator beside a copy of as many bytes, and with --peer beside the installed TileKernels on TileLang.

python benchmarks/operators.py [--peer] [--tokens 8192 64 1] [--jobs N] [--json FILE.jsonl] [NAME ...]
"""

import argparse
import contextlib
import functools
import gc
import importlib
import itertools
import json
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from operator_cases import CASES, Case
from timing import REST_SECONDS, Inputs, cold_seconds, make_timer, synchronize

from tilewright import ops
from tilewright.ops.testing.numeric import calc_diff, count_bytes

ROTATED_BYTES = 200 << 20  # Inputs take turns until this much has passed, so that none is found in the L2 cache.
MOST_SETS = 24
ROUNDS = 9
FEWEST_UNCAPTURED_TOKENS = 1024  # With fewer, the GPU waits for the host unless a graph is replayed.

Contender = tuple[Callable[..., Any], list[Inputs]]


def flatten(results: Any) -> Inputs:
    if isinstance(results, tuple | list):
        return [each for part in results for each in flatten(part)]
    return [] if results is None else [results]


def agree(results: Inputs, expected: Inputs) -> bool:
    """The tests are the stricter check. This one keeps a timing honest."""
    pairs = zip(results, expected, strict=False)
    return all(x.shape == y.shape and calc_diff(x.float(), y.float()) < 1e-5 for x, y in pairs)


def copies(inputs: Inputs) -> Inputs:
    return [tensor.clone() for tensor in inputs]


def rotate(inputs: Inputs) -> list[Inputs]:
    count = min(MOST_SETS, -(-ROTATED_BYTES // count_bytes(inputs))) if inputs[0].is_cuda else 1
    return [inputs, *(copies(inputs) for _ in range(count - 1))]


def compare(contenders: dict[str, Contender], moved: int, is_captured: bool) -> dict[str, float]:
    """Each one's median. Capturing a graph frees memory, which slows what runs next, so all are captured first."""
    if not is_captured:
        return {name: cold_seconds(functools.partial(call, *sets[0])) for name, (call, sets) in contenders.items()}
    timers = {}
    for name, (call, sets) in contenders.items():
        call(*sets[0])
        turns = max(1, min(48, (1 << 31) // moved) // len(sets)) if sets[0][0].is_cuda else 1
        timers[name] = make_timer(call, sets, turns)
    time.sleep(REST_SECONDS if moved > 1e7 else 0)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in timers}


def measure(case: Case, tokens: int, peer: ModuleType | None) -> dict[str, Any]:
    inputs = case.inputs(tokens)
    results = flatten(case.run(ops, *copies(inputs)))
    if case.expected and not agree(results, flatten(case.expected(*inputs))):
        raise AssertionError("the result differs from the reference")
    moved, contenders = count_bytes(inputs, results), {"seconds": functools.partial(case.run, ops)}
    record: dict[str, Any] = {"bytes": moved}
    if peer:
        try:
            record["agrees"] = agree(results, flatten(case.run(peer, *copies(inputs))))
            contenders["peer"] = functools.partial(case.run, peer)
        except Exception as error:  # It refuses the shape, or lacks the operator.
            record["peer_error"] = repr(error)[:200]
    if case.rival:
        contenders["torch"] = case.rival
    del results
    sets = rotate(inputs)
    sources = [[inputs[0].new_zeros(max(1, moved // 8), dtype=torch.float32)] for _ in sets]
    # Kernels, since a graph would turn `clone` into a DMA. Ours is launched as early as the operators are.
    copiers = {"copy": (torch.neg, sources), "own copy": (lambda x: ops.quant.cast(x, x.dtype), sources)}
    times = compare({name: (call, sets) for name, call in contenders.items()} | copiers, moved, case.is_captured)
    times["copy"] = min(times["copy"], times.pop("own copy"))
    return record | times


def describe(name: str, record: dict[str, Any]) -> str:
    taken = record["seconds"]
    line = f"{name:38}{taken * 1e6:9.1f} us{record['bytes'] / taken / 1e9:7.0f} GB/s"
    line += "".join(
        f"{record[other] / taken:7.2f} of {other}" for other in ("copy", "peer", "torch") if other in record
    )
    return line + ("" if record.get("agrees", True) else "  the peer's result differs")


def load(library: str) -> ModuleType:
    module = importlib.import_module(library)
    if hasattr(module, "set_pdl"):
        module.set_pdl(True)  # Ours always overlap their launches, so the peer may too.
    return module


def compile_case(library: str, name: str) -> None:
    """Into the library's disk cache. What fails here is reported when it is measured."""
    with contextlib.suppress(Exception):
        CASES[name].run(load(library), *CASES[name].inputs(128))
        synchronize()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the operators whose names contain one of these")
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192, 64, 1])
    parser.add_argument("--peer", action="store_true", help="time `tile_kernels` too")
    parser.add_argument("--jobs", type=int, default=0, help="compile everything first, in so many processes")
    parser.add_argument("--json", type=argparse.FileType("w"), help="write the measurements here too, one to a line")
    options = parser.parse_args()
    names = [name for name in CASES if not options.names or any(part in name for part in options.names)]
    if options.jobs:
        libraries = ["tile_kernels"] * options.peer + ["tilewright.ops"]
        with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
            pool.starmap(compile_case, itertools.product(libraries, names), chunksize=1)
    peer = load("tile_kernels") if options.peer else None
    gc.freeze()  # Capturing a graph collects garbage first, which would take most of the time.
    torch.manual_seed(0)
    failures, device = 0, torch.cuda.get_device_name() if ops.get_device() == "cuda" else "CPU"
    for tokens in options.tokens:
        print(f"{device}, {tokens} tokens")
        ratios = []
        for name in names:
            if not CASES[name].is_captured and tokens < FEWEST_UNCAPTURED_TOKENS:
                continue
            try:
                record = measure(CASES[name], tokens, peer)
            except Exception:
                failures += 1
                print(f"{name:38}FAILED\n{traceback.format_exc(limit=-2)}", flush=True)
                continue
            print(describe(name, record), flush=True)
            ratios += [record["peer"] / record["seconds"]] if "peer" in record else []
            if options.json:
                line = json.dumps({"name": name, "tokens": tokens, "device": device, **record})
                print(line, file=options.json, flush=True)
        if ratios:
            print(
                f"Of the peer: {statistics.geometric_mean(ratios):.2f} as a geometric mean, {min(ratios):.2f} at least"
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
