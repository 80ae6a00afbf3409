"""Properties of a GPU. With none present the answers are an H100's, which is what the simulator models."""

from typing import Any

from tilewright import _core

__all__ = [
    "get_cuda_device_properties",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_registers_per_block",
    "get_shared_memory_per_block",
]

_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


def _property(name: str, device_id: int, without_gpu: Any) -> Any:
    devices = _core.devices()
    return getattr(devices[device_id], name) if devices else without_gpu


def _in_units(size: int, units: str) -> int:
    if units not in _UNITS:
        raise ValueError(f"`format` must be one of {', '.join(_UNITS)}, not {units!r}")
    return size // _UNITS[units]


def get_device_name(device_id: int = 0) -> str:
    return str(_property("name", device_id, "Tilewright stand-in for NVIDIA H100"))


def get_num_sms(device_id: int = 0) -> int:
    return int(_property("processors", device_id, 132))


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    """What a block gets without asking for more, which is the same on every supported GPU."""
    return _in_units(48 << 10, format)


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """The most shared memory that one block can have."""
    return _in_units(_core.shared_capacity(_property("architecture", device_id, 90)), format)


def get_registers_per_block(device_id: int = 0) -> int:
    """The same on every supported GPU."""
    return 1 << 16


def get_cuda_device_properties(device_id: int = 0) -> Any:
    """What torch says of the GPU, or None if it has none."""
    import torch

    return torch.cuda.get_device_properties(device_id) if torch.cuda.is_available() else None
