"""Compute capabilities. With no GPU the answers are for sm_90a, which is what the simulator models."""

import re

from tilewright import _core, _options
from tilewright.env import env

__all__ = [
    "find_cuda_path", "get_cuda_version", "get_target_arch", "get_target_compute_version", "have_bf16", "have_fp16",
    "have_fp8", "have_int8", "have_mbarrier", "have_pdl", "have_tensorcore", "have_tma", "is_hopper",
    "parse_compute_version",
]  # fmt: skip


def get_target_compute_version(target: object = None) -> str:
    """The capability, such as "9.0", of the named architecture or else of the first GPU."""
    named = re.search(r"sm_(\d+)", _options.target_text(target)) or re.search(r"sm_(\d+)", _core.resolve_target("cuda"))
    assert named is not None
    return "{}.{}".format(*divmod(int(named[1]), 10))


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """From "9.0" to (9, 0)."""
    parts = re.match(r"(\d+)\.(\d+)", compute_version)
    if parts is None:
        raise ValueError(f'a compute capability looks like "9.0", unlike {compute_version!r}')
    return int(parts[1]), int(parts[2])


def get_target_arch(compute_version: str | tuple[int, int]) -> str:
    """From "9.0" to "90a", the part of an architecture's name after "sm_"."""
    major, minor = parse_compute_version(compute_version) if isinstance(compute_version, str) else compute_version
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def get_cuda_version(cuda_path: str | None = None) -> tuple[int, ...]:
    """The CUDA release of the NVRTC that Tilewright compiles with."""
    status = _core.nvrtc_status()
    if status.problem:
        raise _core.DeviceError(status.problem)
    return parse_compute_version(status.version)


def find_cuda_path() -> str:
    """The CUDA toolkit's folder. Tilewright itself needs none."""
    if not env.CUDA_HOME:
        raise _core.DeviceError("error: no CUDA toolkit was found\n   = hint: set CUDA_HOME")
    return env.CUDA_HOME


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_fp8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 9)


def have_tensorcore(compute_version: str | None = None, target: object = None) -> bool:
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)


def have_mbarrier(target: object) -> bool:
    return parse_compute_version(get_target_compute_version(target)) >= (8, 0)


def have_tma(target: object) -> bool:
    return parse_compute_version(get_target_compute_version(target)) >= (9, 0)


have_pdl = have_tma


def is_hopper(target: object) -> bool:
    return get_target_compute_version(target) == "9.0"
