"""Times each operator beside a copy of as many bytes, and with --peer beside the installed TileKernels on TileLang.

python benchmarks/operators.py [--peer] [--tokens 8192 64 1] [--json FILE] [NAME ...]
"""

import argparse
import contextlib
import functools
import importlib
import json
import statistics
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from operator_cases import CASES, Case
from timing import Inputs, cold_seconds, make_timer

from tilewright import ops
from tilewright.ops.testing.numeric import calc_diff, count_bytes

ROTATED_BYTES = 200 << 20  # Inputs take turns until this much has passed, so that none is found in the L2 cache.
MOST_SETS = 24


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


def seconds(function: Callable[..., Any], sets: list[Inputs], moved: int, is_captured: bool = True) -> float:
    turns = max(1, min(48, (1 << 31) // moved) // len(sets)) if sets[0][0].is_cuda else 1
    function(*sets[0])
    if not is_captured:
        return cold_seconds(lambda: function(*sets[0]))
    timer = make_timer(function, sets, turns)
    return statistics.median(timer() for _ in range(3))


def measure(case: Case, tokens: int, peer: ModuleType | None) -> dict[str, float]:
    inputs = case.inputs(tokens)
    results = flatten(case.run(ops, *copies(inputs)))
    if case.expected and not agree(results, flatten(case.expected(*inputs))):
        raise AssertionError("the result differs from the reference")
    moved, contenders = count_bytes(inputs, results), {"seconds": functools.partial(case.run, ops)}
    record = {"bytes": moved}
    if peer and case.has_peer:
        with contextlib.suppress(AssertionError, AttributeError):  # It refuses the shape, or lacks the operator.
            record["agrees"] = agree(results, flatten(case.run(peer, *copies(inputs))))
            contenders["peer"] = functools.partial(case.run, peer)
    if case.rival:
        contenders["torch"] = case.rival
    del results
    sets = rotate(inputs)
    record |= {name: seconds(function, sets, moved, case.is_captured) for name, function in contenders.items()}
    sources = [[inputs[0].new_zeros(max(1, moved // 8), dtype=torch.float32)] for _ in sets]
    record["copy"] = seconds(torch.neg, sources, moved)  # A kernel, since a graph would turn `clone` into a DMA.
    return record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the operators whose names contain one of these")
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192, 64, 1])
    parser.add_argument("--peer", action="store_true", help="time `tile_kernels` too")
    parser.add_argument("--json", type=argparse.FileType("w"), help="write the measurements here too, one to a line")
    options = parser.parse_args()
    peer = importlib.import_module("tile_kernels") if options.peer else None
    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if ops.get_device() == "cuda" else "CPU")
    print(f"{'tokens':>36}" + "".join(f"{tokens:>33}" for tokens in options.tokens))
    print(" " * 36 + f"{'us':>10}{'GB/s':>7}{'of copy':>8}{'of peer':>8}" * len(options.tokens))
    failures = 0
    for name, case in CASES.items():
        if options.names and not any(part in name for part in options.names):
            continue
        line, notes = f"{name:36}", ""
        try:
            for tokens in options.tokens:
                result = measure(case, tokens, peer)
                if options.json:
                    print(json.dumps({"name": name, "tokens": tokens, **result}), file=options.json, flush=True)
                time = result["seconds"]
                line += f"{time * 1e6:10.1f}{result['bytes'] / time / 1e9:7.0f}{result['copy'] / time:8.2f}"
                line += f"{result['peer'] / time:8.2f}" if "peer" in result else " " * 8
                notes += f"  {result['torch'] / time:.1f}x torch" if "torch" in result else ""
                notes += "" if result.get("agrees", True) else "  the peer's result differs"
        except Exception:
            failures += 1
            notes = "  FAILED\n" + traceback.format_exc(limit=-2)
        print(line + notes, flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
