"""The device, and the settings that operators share. They hold for the whole process."""

import dataclasses
import functools

import torch

from tilewright import _npu
from tilewright.carver.arch import driver
from tilewright.ops._checks import check_choice, check_integer, check_number, require

__all__ = [
    "is_ascend", "get_device", "get_device_num_sms", "get_max_smem_per_sm", "get_max_ub_per_vector_core",
    "get_num_sms", "set_num_sms", "get_num_ai_cores", "get_num_cube_cores", "get_num_vec_cores",
    "get_pdl", "set_pdl", "get_token_alignment", "set_token_alignment",
    "get_amax_clamp_for_quant", "set_amax_clamp_for_quant",
    "get_deterministic_algorithms", "use_deterministic_algorithms", "reset_runtime_config",
]  # fmt: skip

# With e4m3 scales, the floor is what gives the smallest e4m3 number as a scale.
_FLOORS = {
    ("e4m3", False): 1e-4, ("e2m1", False): 6 * 2.0**-126, ("e5m6", False): 1e-4,
    ("e4m3", True): 448 / 512, ("e2m1", True): 6 / 512, ("e5m6", True): 65024 / 512,
}  # fmt: skip
_FORMATS = ("e4m3", "e2m1", "e5m6")


@dataclasses.dataclass
class _Settings:
    processors: int | None = None
    uses_dependent_launch: bool = False
    is_deterministic: bool = False
    token_alignment: int = 128
    floors: dict[tuple[str, bool], float] = dataclasses.field(default_factory=_FLOORS.copy)


_settings = _Settings()


def reset_runtime_config() -> None:
    """Restore every default."""
    vars(_settings).update(vars(_Settings()))


@functools.cache
def is_ascend() -> bool:
    """Whether there is an Ascend NPU, or `tilewright run --device npu` stands in for one."""
    return _npu.is_chosen()


@functools.cache
def get_device() -> str:
    """Where to put tensors: "npu" on Ascend, "cuda" if torch has a GPU, and otherwise "cpu"."""
    return "npu" if is_ascend() else "cuda" if torch.cuda.is_available() else "cpu"


@functools.cache
def get_device_num_sms() -> int:
    """The GPU's processors. Without one it is an H100's count, so that work is split, and summed, as it is there."""
    if is_ascend():
        return int(torch.npu.get_device_properties(torch.npu.current_device()).cube_core_num)
    return driver.get_num_sms()


def get_max_smem_per_sm() -> int:
    """In bytes. The driver keeps 1 KiB of it for each block."""
    return driver.get_max_dynamic_shared_size_bytes() + 1024


def get_max_ub_per_vector_core(use_simt: bool = True) -> int:
    """In bytes, on the Ascend 950. SIMT code gives part of it up to a data cache."""
    require(is_ascend(), "only an Ascend NPU has a unified buffer")
    return (216 if use_simt else 248) * 1024


def get_num_sms() -> int:
    """The processors that operators with long-lived blocks plan for."""
    return _settings.processors or get_device_num_sms()


def set_num_sms(num_sms: int) -> None:
    _settings.processors = check_integer("num_sms", num_sms, 1, get_device_num_sms())


get_num_ai_cores = get_num_cube_cores = get_num_sms


def get_num_vec_cores() -> int:
    return 2 * get_num_sms()


def get_pdl() -> bool:
    return _settings.uses_dependent_launch


def set_pdl(use_pdl: bool) -> None:
    """Recorded only. The compiler decides for each kernel whether its launch may overlap the one before."""
    _settings.uses_dependent_launch = bool(use_pdl)


def get_deterministic_algorithms() -> bool:
    return _settings.is_deterministic


def use_deterministic_algorithms(enabled: bool) -> None:
    """Makes the gradients of `attention` the same bits on every run, as all other results always are."""
    _settings.is_deterministic = bool(enabled)


def get_token_alignment() -> int:
    """Each expert's rows start at a multiple of this."""
    return _settings.token_alignment


def set_token_alignment(token_alignment: int) -> None:
    _settings.token_alignment = check_integer("token_alignment", token_alignment)


def get_amax_clamp_for_quant(fmt: str, use_e4m3_sf: bool) -> float:
    """The least that a group's largest magnitude is taken to be."""
    check_choice("fmt", fmt, _FORMATS)
    return _settings.floors[fmt, bool(use_e4m3_sf)]


def set_amax_clamp_for_quant(fmt: str, use_e4m3_sf: bool, clamp_min_value: float) -> None:
    check_choice("fmt", fmt, _FORMATS)
    floor = check_number("clamp_min_value", clamp_min_value)
    require(floor >= 0, f"`clamp_min_value` must not be negative, but it is {floor}")
    _settings.floors[fmt, bool(use_e4m3_sf)] = floor
