"""`torch.cuda` for one H100 whose work is always complete, because it is done at once on the host."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import types
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from tilewright import DeviceError
from tilewright.carver.arch import driver
from tilewright.compat._stand_in.tensors import absent_kind, device_of_kind, storage_claim, tag_storage, variants

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES
_PROPERTIES = types.SimpleNamespace(
    name=driver.get_device_name(),
    major=9,
    minor=0,
    multi_processor_count=driver.get_num_sms(),
    total_memory=HOST_BYTES,
    L2_cache_size=50 << 20,
    shared_memory_per_block=driver.get_shared_memory_per_block(),
    shared_memory_per_block_optin=driver.get_max_dynamic_shared_size_bytes(),
    shared_memory_per_multiprocessor=228 << 10,
    regs_per_multiprocessor=driver.get_registers_per_block(),
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    clock_rate=1_980_000,
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
    uuid=uuid.UUID(int=0),
    pci_domain_id=0,
    pci_bus_id=0,
    pci_device_id=0,
    is_integrated=0,
    is_multi_gpu_board=0,
)


def _always(answer: object) -> Callable[..., Any]:
    return lambda *arguments, **keywords: answer


class Event:
    wait = synchronize = staticmethod(_always(None))
    query = staticmethod(_always(True))

    def __init__(self, *arguments: object, **keywords: object) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        return (end_event._seconds - self._seconds) * 1e3


class Stream:
    wait_event = wait_stream = synchronize = staticmethod(_always(None))
    query = staticmethod(_always(True))
    is_capturing = staticmethod(_always(False))
    device = torch.device("cuda", 0)
    device_index = cuda_stream = stream_id = priority = 0

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def __enter__(self) -> Stream:
        _streams.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _streams.pop()


_default_stream = Stream()
_streams = [_default_stream]  # The current one is last.


class _DeviceContext(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        _set_device(device)


def _set_device(device: object) -> None:
    """There is nothing to set, but a second GPU is refused."""
    if device != -1:
        absent_kind(device)


def _set_stream(stream: Stream) -> None:
    _streams[-1] = stream


def _refuse_graphs(*arguments: object, **keywords: object) -> NoReturn:
    raise DeviceError("error: CUDA graphs need a real GPU, and here the host stands in for one")


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """It draws the host generator's numbers, which are not those that a GPU would draw from the same seed."""

    def __new__(cls, device: object = "cpu") -> Any:
        kind = absent_kind(device)
        generator = super().__new__(cls, "cpu" if kind else device)
        generator._device = device_of_kind(kind) if kind else torch.device(device)
        return generator

    @property
    def device(self) -> Any:
        return self._device


def _for_any_device(own: Any, stand_in: type) -> Any:
    """A class to replace `torch.Stream` or `torch.Event`, which makes a `stand_in` where the device is absent."""

    class Either(type(own)):  # type: ignore[misc]
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            if cls is not replacement:
                return super().__call__(*arguments, **keywords)
            device = arguments[0] if arguments else keywords.get("device")
            is_absent = "stream_id" not in keywords and absent_kind("cuda" if device is None else device)
            return (stand_in if is_absent else own)(*arguments, **keywords)

        def __instancecheck__(cls, instance: object) -> bool:
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, (own, stand_in)) if cls is replacement else super().__subclasscheck__(other)

    replacement = Either(own.__name__, (own,), {"__module__": "torch"})
    return replacement


_DO_NOTHING = (
    "init", "synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats", "reset_max_memory_allocated",
    "reset_accumulated_memory_stats", "set_per_process_memory_fraction", "set_sync_debug_mode",
)  # fmt: skip
_ZERO = ("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")

FUNCTIONS: dict[str, object] = {
    **dict.fromkeys(_DO_NOTHING, _always(None)),
    **dict.fromkeys(_ZERO, _always(0)),
    "is_available": _always(True),
    "is_bf16_supported": _always(True),
    "is_current_stream_capturing": _always(False),
    "device_count": _always(1),
    "get_device_name": _always(_PROPERTIES.name),
    "get_device_capability": _always((_PROPERTIES.major, _PROPERTIES.minor)),
    "get_device_properties": _always(_PROPERTIES),
    "mem_get_info": lambda device=None: (os.sysconf("SC_AVPHYS_PAGES") * _PAGE_BYTES, _PROPERTIES.total_memory),
    "set_device": _set_device,
    "device": _DeviceContext,
    "device_of": lambda tensor: contextlib.nullcontext(),
    "Event": Event,
    "Stream": Stream,
    "stream": lambda stream: stream or contextlib.nullcontext(),
    "set_stream": _set_stream,
    "current_stream": lambda device=None: _streams[-1],
    "default_stream": _always(_default_stream),
    "manual_seed": torch.default_generator.manual_seed,
    "manual_seed_all": torch.default_generator.manual_seed,
    "initial_seed": torch.default_generator.initial_seed,
    "get_rng_state": lambda device="cuda": torch.get_rng_state(),
    "set_rng_state": lambda state, device="cuda": torch.set_rng_state(state),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state_all": lambda states: torch.set_rng_state(*states),
    "seed": torch.default_generator.seed,
    "seed_all": torch.default_generator.seed,
    "default_generators": (torch.default_generator,),
    "CUDAGraph": type("CUDAGraph", (), {"__init__": _refuse_graphs}),
}


def _compile(model: Any = None, **options: object) -> Any:
    """torch's compiler would generate code for the GPU that the tensors claim. Eager mode gives the same results."""
    return _compile if model is None else model


def _name_device_for_autocast() -> None:
    initialize = torch.autocast.__init__

    def with_known_device(self: Any, device_type: str, *arguments: Any, **keywords: Any) -> None:
        if kind := absent_kind(device_type):
            device_of_kind(kind)
        initialize(self, device_type, *arguments, **keywords)

    torch.autocast.__init__ = with_known_device


def _saved_location(storage: Any) -> str | None:
    kind = storage_claim(storage)
    return kind and f"{kind}:0"


def _restored(storage: Any, location: str) -> Any:
    if kind := absent_kind(location):
        tag_storage(storage, kind)
    return storage if kind else None


def _histogram(input: Any, *arguments: Any, **keywords: Any) -> Any:
    """The host counts only floats."""
    if input.is_floating_point():
        return torch.histc(input, *arguments, **keywords)
    return torch.histc(input.double(), *arguments, **keywords).to(input.dtype)


def install() -> None:
    vars(torch.cuda).update(FUNCTIONS)
    torch.Stream, torch.Event = _for_any_device(torch.Stream, Stream), _for_any_device(torch.Event, Event)
    torch._C._cuda_getCurrentRawStream = _always(Stream.cuda_stream)
    variants["cuda", torch.histc] = variants["cuda", torch.Tensor.histc] = _histogram
    if accelerator := getattr(torch, "accelerator", None):
        vars(accelerator).update({name: value for name, value in FUNCTIONS.items() if hasattr(accelerator, name)})
        accelerator.current_accelerator = _always(torch.device("cuda"))
        accelerator.current_device_index, accelerator.set_device_index = _always(0), _set_device
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, _always(0))
    torch.cuda.profiler.start = torch.cuda.profiler.stop = _always(None)


@functools.cache
def install_for_any_device() -> None:
    torch.Tensor.record_stream = _always(None)
    torch.Generator = Generator
    torch.compile = _compile
    torch.serialization.register_package(5, _saved_location, _restored)  # The host's own has priority 10.
    _name_device_for_autocast()
