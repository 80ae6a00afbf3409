"""Resolving the name of a target."""

from typing import Any

import tilewright
from tilewright import _core, _npu, _options

__all__ = [
    "check_cuda_availability",
    "check_hip_availability",
    "determine_platform",
    "determine_target",
    "target_is_cuda",
    "target_is_hip",
    "target_is_hopper",
]


def determine_target(target: object = "auto", return_object: bool = False) -> Any:
    """ "cpu", "ascend" or, as in "cuda -arch=sm_90a", CUDA and its architecture. With `return_object`, a `Target`."""
    text = _options.tvm_spelling(_core.resolve_target(_options.target_text(target)))
    return tilewright.tvm.target.Target(text) if return_object else text


def determine_platform(platform: str = "auto") -> str:
    """The Ascend chip of the adapter's dialect: "A2", "A3" or "A5"."""
    return _npu.platform(platform)


def target_is_cuda(target: object) -> bool:
    return bool(determine_target(target).startswith("cuda"))


def target_is_hopper(target: object) -> bool:
    return "sm_90" in determine_target(target)


def check_cuda_availability() -> bool:
    """Whether kernels can be compiled for a GPU. That needs none to be present."""
    return not _core.nvrtc_status().problem


def check_hip_availability() -> bool:
    """Never: Tilewright has no AMD target."""
    return False


def target_is_hip(target: object) -> bool:
    """Programs ask this to choose their CUDA path. An AMD target itself is refused when it is compiled for."""
    return _options.target_text(target).partition(" ")[0] in ("hip", "rocm")
