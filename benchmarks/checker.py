"""Shows that the checker's time and memory grow in line with the work. Needs no GPU.

    python benchmarks/checker.py [--target sm_80]

Each case runs at a unit test's size and at 10 and 100 times that, in a fresh process, with every block checked. Time
is the CPU time of the call. Memory is how far the call raises the process's peak, and includes the output.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

Call = Callable[[], object]
SCALES = (1, 10, 100)


def ones_and_zeros(*shape: int, dtype: Any = np.float16) -> np.ndarray:
    """Made with no wide temporary, whose memory the call could reuse unseen."""
    return np.random.default_rng(0).integers(0, 2, shape, np.int8).astype(dtype)


def matmul_call(m: int, n: int, k: int) -> Call:
    from matmul import matmul

    return functools.partial(matmul(m, n, k), ones_and_zeros(m, k), ones_and_zeros(k, n))


def attention_call(heads: int) -> Call:
    from attention import attention

    return functools.partial(attention(1, heads, 256, 128, False), *[ones_and_zeros(1, heads, 256, 128)] * 3)


def rms_norm_call(rows: int) -> Call:
    from rms_norm import rms_norm

    x = ones_and_zeros(rows, 16384, dtype=ml_dtypes.bfloat16)
    return functools.partial(rms_norm.compile(x, x[0]), x, x[0])


CASES: dict[str, Callable[[int], Call]] = {
    "matmul, 256 x 256 x 512, longer K": lambda scale: matmul_call(256, 256, 512 * scale),
    "matmul, 256 x 256 x 512, more rows": lambda scale: matmul_call(256 * scale, 256, 512),
    "attention, 2 x 256 x 128, more heads": lambda scale: attention_call(2 * scale),
    "RMSNorm, 6 x 16384, more rows": lambda scale: rms_norm_call(6 * scale),
}


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(case: str, scale: int) -> tuple[float, float]:
    call = CASES[case](scale)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is in use.
    memory, start = peak_megabytes(), time.process_time()
    call()
    return time.process_time() - start, peak_megabytes() - memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="sm_90a", help="the architecture to lower for")
    os.environ.update(TILEWRIGHT_CHECK="1", TILEWRIGHT_CHECK_BLOCKS="all", TILEWRIGHT_TARGET=parser.parse_args().target)
    print(f"{'':38}" + "".join(f"{scale:16} x" for scale in SCALES))
    for case in CASES:
        results = []
        for scale in SCALES:
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(measure, case, scale).result())
        cells = "".join(f"{seconds:8.2f} s{megabytes:5.0f} MB" for seconds, megabytes in results)
        print(f"{case:38}{cells}", flush=True)


if __name__ == "__main__":
    main()
