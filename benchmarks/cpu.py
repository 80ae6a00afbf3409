"""Times the float32 examples on the CPU, beside NumPy and, if it is installed, torch.

python benchmarks/cpu.py               # every processor, by the clock
python benchmarks/cpu.py --threads 1   # by the thread's CPU time, which a busy machine disturbs less
"""

import argparse
import ctypes
import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

Clock = Callable[[], float]
REST_SECONDS = 0.15
BURST_SECONDS = 0.1
ATTENTION_TILES = [(128, 128), (256, 128), (64, 64)]

# Twelve independent chains hide the latency of a fused multiply-add on current processors.
PEAK_SOURCE = """
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
double operations(long trips, volatile float *seed) {
  vector sums[12], factor = *seed - (vector){0};
  _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = *seed - (vector){0};
  for (long trip = 0; trip < trips; ++trip)
    _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
  _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) { volatile vector kept = sums[i]; }
  return 2.0 * 12 * trips * (sizeof(vector) / 4);
}
"""


@dataclasses.dataclass(frozen=True)
class Case:
    """The first peer's result is the reference for all."""

    name: str
    operations: float
    peers: dict[str, Callable[[], Any]]
    ours: dict[str, Callable[[], Any]]


def seconds_for(action: Callable[[], object], clock: Clock) -> float:
    start = clock()
    action()
    return clock() - start


def warm_seconds_for(action: Callable[[], object], clock: Clock) -> float:
    """The best of a burst of calls. The last library's idle threads spin for a while, and first get time to stop."""
    time.sleep(REST_SECONDS)
    samples = [seconds_for(action, clock)]
    while len(samples) < 2 or sum(samples) < BURST_SECONDS:
        samples.append(seconds_for(action, clock))
    return min(samples)


def peak_of_one_core() -> float:
    """Floating-point operations a second."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run([os.environ.get("CC", "cc"), *flags], input=PEAK_SOURCE, text=True, check=True)
        operations = ctypes.CDLL(str(library)).operations
    operations.restype = ctypes.c_double
    arguments = ctypes.c_long(5_000_000), ctypes.byref(ctypes.c_float(0.5))
    return operations(*arguments) / min(seconds_for(lambda: operations(*arguments), time.thread_time) for _ in range(9))


def make_cases() -> Iterator[Case]:
    # These read their thread counts as they are imported.
    import numpy as np
    from attention import attention
    from matmul import matmul
    from rms_norm import rms_norm

    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    random = np.random.default_rng(0)

    def sample(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    def peers(numpy: Callable[..., Any], with_torch: Callable[..., Any], *inputs: np.ndarray) -> dict[str, Any]:
        calls = {"NumPy": lambda: numpy(*inputs)}
        if torch:
            calls["torch"] = lambda: with_torch(*map(torch.from_numpy, inputs))
        return calls

    size = 2048
    a, b = sample(size, size), sample(size, size)
    tilings = [(128, 128, 64), (256, 256, 128), (256, 1024, 128)]
    kernels = {tiling: matmul(size, size, size, *tiling, dtype="float32") for tiling in tilings}
    ours = {f"tiles {tiling}": lambda kernel=kernel: kernel(a, b) for tiling, kernel in kernels.items()}
    yield Case(f"GEMM {size}^3", 2 * size**3, peers(np.matmul, lambda a, b: a @ b, a, b), ours)

    heads, length, dim = 8, 1024, 64
    q, k, v = (sample(1, heads, length, dim) for _ in range(3))
    for causal in (False, True):

        def in_numpy(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
            weights = np.exp(q @ k.swapaxes(2, 3) / dim**0.5)
            weights = np.tril(weights) if causal else weights
            return weights @ v / weights.sum(3, keepdims=True)

        def in_torch(*inputs: Any) -> Any:
            return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)

        kernels = {
            tiling: attention(1, heads, length, dim, causal, *tiling, dtype="float32") for tiling in ATTENTION_TILES
        }
        ours = {f"tiles {tiling}": lambda kernel=kernel: kernel(q, k, v) for tiling, kernel in kernels.items()}
        name = f"{'causal ' * causal}attention {heads} x {length} x {dim}"
        yield Case(name, (2 if causal else 4) * heads * length**2 * dim, peers(in_numpy, in_torch, q, k, v), ours)

    rows, width = 1024, 4096
    x, gain = sample(rows, width), sample(width)
    references = peers(
        lambda x, gain: x / np.sqrt(np.square(x).mean(1, keepdims=True) + 1e-6) * gain,
        lambda x, gain: torch.nn.functional.rms_norm(x, (width,), gain, 1e-6),
        x,
        gain,
    )
    yield Case(f"RMSNorm {rows} x {width}", 0, references, {"as written": lambda: rms_norm(x, gain, dtype="float32")})


def report(case: Case, clock: Clock, rounds: int, peak: float) -> None:
    import numpy as np

    calls = case.peers | case.ours
    expected, *results = (np.asarray(call()) for call in calls.values())
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    # Taking turns spreads a change in the machine's load over all of them.
    times = [[warm_seconds_for(call, clock) for call in calls.values()] for _ in range(rounds)]
    best = dict(zip(calls, np.min(times, axis=0), strict=True))
    fastest_peer = min(case.peers, key=best.get)
    print(case.name)
    for name, seconds in best.items():
        speed = case.operations / seconds
        share = f"{speed / 1e9:7.1f} GFLOP/s, {speed / peak:4.0%} of peak" if speed else ""
        print(f"  {name:24} {seconds * 1e3:8.2f} ms  {best[fastest_peer] / seconds:5.2f} x {fastest_peer}  {share}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7, help="the best is reported")
    parser.add_argument("--only", default="", help="part of a case's name")
    options = parser.parse_args()
    for variable in ("TILEWRIGHT_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(options.threads)
    os.environ["TILEWRIGHT_TARGET"] = "cpu"
    peak = peak_of_one_core() * options.threads
    print(f"threads: {options.threads}, peak of fused multiply-adds: {peak / 1e9:.0f} GFLOP/s")
    for case in make_cases():
        if options.only in case.name:
            report(case, time.thread_time if options.threads == 1 else time.perf_counter, options.rounds, peak)


if __name__ == "__main__":
    main()
