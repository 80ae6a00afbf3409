"""How time is taken. A GPU slows down under sustained load, so each sample is a short burst after a rest."""

import random
import statistics
import time
from collections.abc import Callable

import torch

REST_SECONDS = 0.04
BURST_SECONDS = 0.002
_DEVICES = torch.cuda.device_count()  # Read now, before the host can stand in for a GPU.

Inputs = list[torch.Tensor]
Timer = Callable[[], float]  # Returns seconds per call.


def has_gpu() -> bool:
    return _DEVICES > 0


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def make_timer(function: Callable[..., object], sets: list[Inputs], turns: int) -> Timer:
    """One sample calls the function on each set of inputs, `turns` times over. On a GPU it replays a graph of that."""

    def work() -> None:
        for _ in range(turns):
            outputs = [function(*inputs) for inputs in sets]  # Held together, so that they rotate too.
            del outputs

    calls = turns * len(sets)
    if not sets[0][0].is_cuda:
        return lambda: seconds_for(work) / calls
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def replay(_keeps_alive: object = sets) -> float:  # A graph holds only the addresses of its inputs.
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # Wakes the GPU, and hides the launch of the timed replay.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls

    return replay


def cold_seconds(call: Callable[[], object]) -> float:
    """The median time of a call that finds nothing in the L2 cache. The events around it add a few microseconds."""
    if not has_gpu():
        return seconds_for(call)
    filler = torch.empty(128 << 20, dtype=torch.int8, device="cuda")
    samples: list[float] = []
    for _ in range(5):
        count = max(1, min(8, int(BURST_SECONDS / samples[-1]))) if samples else 1
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        time.sleep(REST_SECONDS / 2)
        torch.cuda._sleep(2_000_000)  # Cycles. The host gets ahead, so that none of its time is counted.
        for start, end in events:
            filler.zero_()
            start.record()
            call()
            end.record()
        synchronize()
        samples += [start.elapsed_time(end) / 1e3 for start, end in events]
    return statistics.median(samples)


def race(timers: dict[str, Timer], rounds: int, announce: Callable[[str], None]) -> dict[str, float]:
    """Each contender's median. They take turns in shuffled order, so drift falls on all alike."""
    order = random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name in order.sample(list(timers), len(timers)):
            announce(name)
            time.sleep(REST_SECONDS)
            samples[name].append(timers[name]())
    return {name: statistics.median(values) for name, values in samples.items()}


def host_seconds(call: Callable[[], object]) -> float:
    """What one asynchronous call costs the host. A batch is short enough never to fill the launch queue."""
    calls = 200

    def batch() -> None:
        for _ in range(calls):
            call()

    samples = []
    for _ in range(15):
        synchronize()
        samples.append(seconds_for(batch) / calls)
    return statistics.median(samples)
