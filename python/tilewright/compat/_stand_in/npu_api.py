"""`torch.npu` and `torch_npu` for one NPU whose work is done at once on the host."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

import torch

from tilewright import DeviceError, _npu
from tilewright.compat._stand_in import cuda_api
from tilewright.compat._stand_in.npu_graphs import NPUGraph, graph
from tilewright.compat._stand_in.npu_operators import OPERATORS, VARIANTS
from tilewright.compat._stand_in.tensors import claim, device_of_kind, variants


def _properties(device: object = None) -> types.SimpleNamespace:
    """Of the chip that kernels are compiled for: TL_PLATFORM's, or else the one that the program's dialect takes."""
    is_mainline = _npu.is_chosen() or "tilewright.ascend.language" in sys.modules
    is_950 = os.environ.get("TL_PLATFORM", "A5" if is_mainline else "A3") == "A5"
    name, groups = ("Ascend950", 32) if is_950 else ("Ascend910", 24)
    return types.SimpleNamespace(
        name=name,
        cube_core_num=groups,
        vector_core_num=2 * groups,
        multi_processor_count=groups,
        total_memory=cuda_api.HOST_BYTES,
    )


def _refused(name: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise DeviceError(f"error: `{name}` needs a real NPU, and here the host stands in for one")

    return refuse


def _vendor_operator(name: str) -> Callable[..., NoReturn]:
    if not name.startswith("npu_"):
        raise AttributeError(f"the stand-in for torch_npu has no `{name}`")
    return _refused(f"torch_npu.{name}")


def _module(name: str, members: dict[str, object]) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name, __doc__)
    vars(module).update(members, __spec__=ModuleSpec(name, None, is_package=True), __path__=[], __file__=__file__)
    return module


def _to_npu(value: Any, device: object = None, non_blocking: bool = False) -> Any:
    return value.to(f"npu:{device}" if isinstance(device, int) else device or "npu")


def _set_device(device: object) -> None:
    """There is nothing to set, but a second NPU is refused."""
    _to_npu(torch.empty(0), device)


class Stream(cuda_api.Stream):
    npu_stream = 0

    @property
    def device(self) -> Any:
        return device_of_kind("npu")


def install() -> None:
    stream = Stream()
    members = {
        **{name: value for name, value in cuda_api.FUNCTIONS.items() if name != "CUDAGraph"},
        "get_device_name": lambda device=None: _properties().name,
        "get_device_properties": _properties,
        "get_device_capability": lambda device=None: None,
        "is_initialized": lambda: True,
        "_is_in_bad_fork": lambda: False,
        "set_device": _set_device,
        "set_compile_mode": lambda **options: None,
        "config": types.SimpleNamespace(allow_internal_format=False),
        "Stream": Stream,
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        "current_stream": lambda device=None: stream,
        "default_stream": lambda device=None: stream,
        "set_op_timeout_ms": lambda timeout: None,
        "NPUGraph": NPUGraph,
        "graph": graph,
    }
    torch.npu = sys.modules["torch_npu.npu"] = _module("torch.npu", members)
    _module("torch_npu", {"npu": torch.npu, "__version__": torch.__version__, "__getattr__": _vendor_operator})
    for name, operator in OPERATORS.items():
        setattr(sys.modules["torch_npu"], name, operator)
        setattr(torch.ops.npu, name, operator)
    variants.update({("npu", original): variant for original, variant in VARIANTS.items()})
    torch.Tensor.npu = torch.nn.Module.npu = _to_npu
    torch.Tensor.is_npu = property(lambda tensor: claim(tensor) == "npu")
