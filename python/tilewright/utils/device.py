"""The machine, and the device on which generated inputs are made."""

import os
from typing import Any

__all__ = ["device_synchronize", "get_available_cpu_count", "get_current_device"]


def get_current_device() -> Any:
    """The index of torch's current GPU, or "cpu"."""
    import torch

    return torch.cuda.current_device() if torch.cuda.is_available() else "cpu"


def device_synchronize(device: Any = None) -> None:
    """Wait for a GPU. Calls on the CPU are complete when they return."""
    import torch

    if torch.cuda.is_available() and str(device) != "cpu":
        torch.cuda.synchronize(device)


def get_available_cpu_count() -> int:
    return len(os.sched_getaffinity(0))
