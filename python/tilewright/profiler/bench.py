"""Timing a function."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright import _core, _npu

__all__ = ["do_bench", "suppress_stdout_stderr"]

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_MOST_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class KernelProfile:
    """What the backend "msprof_detail" returns. The pipes' counters are not collected, which 0 cycles stands for."""

    dur_ns: float
    aic_total_cycles: int = 0
    aiv_total_cycles: int = 0

    @property
    def dur_us(self) -> float:
        return self.dur_ns / 1e3

    def tflops(self, flops: float) -> float:
        return flops / self.dur_ns / 1e3

    def gbps(self, size: float) -> float:
        return size / self.dur_ns


class _WallClock:
    # A call on the host may take seconds, so one has to do as the estimate.
    runs_for_estimate = 1

    def __init__(self, synchronize: Callable[[], object] = lambda: None) -> None:
        self._synchronize = synchronize

    def measure(self, fn: Callable[[], object], runs: int) -> list[float]:
        times = []
        for _ in range(runs):
            self._synchronize()
            start = time.perf_counter()
            fn()
            self._synchronize()
            times.append((time.perf_counter() - start) * 1e3)
        return times


class _GpuClock:
    """Each run starts with a cold L2 cache. The flush also keeps the GPU busy while the host queues the run."""

    runs_for_estimate = 5

    def __init__(self, kind: str, flush_megabytes: int) -> None:
        self._torch = sys.modules["torch"]
        self._api = getattr(self._torch, kind)
        self._ballast = self._torch.empty(flush_megabytes << 18, dtype=self._torch.float32, device=kind)

    def measure(self, fn: Callable[[], object], runs: int) -> list[float]:
        events = [(self._api.Event(enable_timing=True), self._api.Event(enable_timing=True)) for _ in range(runs)]
        for start, end in events:
            self._ballast.zero_()
            start.record()
            fn()
            end.record()
        self._api.synchronize()
        return [start.elapsed_time(end) for start, end in events]

    def measure_kernels(self, fn: Callable[[], object], runs: int) -> list[float]:
        """The time spent in kernels, without the gaps between them. The profiler gives only the mean."""
        torch = self._torch
        # The flush is told from the function's own kernels by name, so it is one that no benchmark is likely to use.
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(runs):
                self._ballast.nextafter_(self._ballast)
                fn()
            torch.cuda.synchronize()
        on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        microseconds = sum(event.time_range.elapsed_us() for event in on_gpu if "nextafter" not in event.name)
        return [microseconds / runs / 1e3] if microseconds > 0 else self.measure(fn, runs)

    def measure_npu_kernels(self, fn: Callable[[], object], runs: int) -> list[float]:
        """The same, from CANN's profiler, with a warm cache. In its trace, only device work has a task type."""
        profiler = sys.modules["torch_npu"].profiler
        with tempfile.TemporaryDirectory() as folder:
            with profiler.profile(activities=[profiler.ProfilerActivity.NPU]) as profile:
                for _ in range(runs):
                    fn()
                self._api.synchronize()
            profile.export_chrome_trace(f"{folder}/trace.json")
            with open(f"{folder}/trace.json") as file:
                trace = json.load(file)
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        tasks = ((event.get("args", {}).get("Task Type", ""), event.get("dur", 0)) for event in events)
        microseconds = sum(float(length) for kind, length in tasks if "AI" in kind)
        return [microseconds / runs / 1e3] if microseconds > 0 else self.measure(fn, runs)

    def measure_graph(self, fn: Callable[[], object], runs: int) -> list[float]:
        """Runs follow each other inside one CUDA graph, so the host takes no part and the cache stays warm."""
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph):
            for _ in range(runs):
                fn()
        return [total / runs for total in self.measure(graph.replay, 10)]


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    """Silence Python and native code alike. torch's profiler prints from C++."""
    sys.stdout.flush()
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield


def _quantile(times: list[float], share: float) -> float:
    ordered = sorted(times)
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * fraction


def _uses_gpu(device: object = None) -> bool:
    """Whether torch is working on a real GPU, as opposed to the host that stands in for one."""
    torch = sys.modules.get("torch")
    return torch is not None and str(device) != "cpu" and bool(_core.devices()) and torch.cuda.is_available()


def _accelerator(device: object) -> str | None:
    if "torch_npu" in sys.modules and _npu.is_present() and str(device) != "cpu":
        return "npu"
    return "cuda" if _uses_gpu(device) else None


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """The milliseconds that a call of `fn` takes: on torch's GPU if there is one, and otherwise on the host.

    Args:
        warmup: Milliseconds to spend warming up, unless `_n_warmup` gives a number of runs.
        rep: Milliseconds to spend measuring, unless `_n_repeat` gives a number of runs.
        quantiles: Return these quantiles instead of `return_mode`: a list, or one number if there is one.
        fast_flush: Accepted for TileLang's sake.
        backend: "event" times with CUDA events, "cupti" adds up kernel times, "cudagraph" replays a graph, and
            "wall" uses the host's clock. "msprof" is an NPU's "cupti", and "msprof_detail" gives its mean as a
            KernelProfile. With no device, all use the host's clock, and those two time only one call.
        return_mode: "min", "max", "mean" or "median".
        cache_size: The megabytes written between runs, to flush the GPU's L2 cache.
        early_stop_baseline: If a first estimate is slower than this, return the estimate.
    """
    if backend == "msprof_detail":
        mean = do_bench(fn, warmup, rep, _n_warmup, _n_repeat, backend="msprof", device=device, cache_size=cache_size)
        return KernelProfile(mean * 1e6)
    if backend not in ("event", "cupti", "cudagraph", "msprof", "wall"):
        raise ValueError(f'`backend` must be "event", "cupti", "cudagraph", "msprof" or "wall", not {backend!r}')
    if return_mode not in _SUMMARIES:
        raise ValueError(f"`return_mode` must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    if not all(0 <= share <= 1 for share in quantiles or ()):
        raise ValueError(f"`quantiles` must lie between 0 and 1, unlike {quantiles}")

    with contextlib.ExitStack() as stack:
        clock: _WallClock | _GpuClock = _WallClock()
        if kind := _accelerator(device):
            if backend in (("msprof",) if kind == "cuda" else ("cupti", "cudagraph")):
                raise ValueError(f'the backend "{backend}" cannot time work on "{kind}"')
            api = getattr(sys.modules["torch"], kind)
            stack.enter_context(api.device(device))
            clock = _WallClock(api.synchronize) if backend == "wall" else _GpuClock(kind, cache_size)

        is_simulated = backend == "msprof" and kind is None  # No number of runs would say anything about an NPU.
        clock.measure(fn, 0 if is_simulated else 1)  # The first call may compile.
        start = time.perf_counter()
        times = clock.measure(fn, clock.runs_for_estimate)
        cost = (time.perf_counter() - start) * 1e3 / len(times)  # With the flush, since the budgets pay for it.
        is_hopeless = early_stop_baseline is not None and min(times) > early_stop_baseline
        if not (is_hopeless or is_simulated) and (_n_repeat or cost < rep):
            clock.measure(fn, _n_warmup or min(_MOST_RUNS, int(warmup / cost)))
            measure = clock.measure
            if isinstance(clock, _GpuClock):
                kernels = {"cupti": clock.measure_kernels, "msprof": clock.measure_npu_kernels}
                measure = clock.measure_graph if backend == "cudagraph" else kernels.get(backend, measure)
            times = measure(fn, _n_repeat or min(_MOST_RUNS, int(rep / cost)))

    if not quantiles:
        return _SUMMARIES[return_mode](times)
    values = [_quantile(times, share) for share in quantiles]
    return values[0] if len(values) == 1 else values
