"""The device on which generated inputs are made."""

from typing import Any

__all__ = ["get_current_device"]


def get_current_device() -> Any:
    """The index of torch's current GPU, or "cpu"."""
    import torch

    return torch.cuda.current_device() if torch.cuda.is_available() else "cpu"
