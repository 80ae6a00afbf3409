"""Running programs that were written for TileLang, and for a GPU or an NPU, as they are."""

import importlib.abc
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from tilewright import _import_hook, _npu
from tilewright.compat import _aliases

__all__ = ["install"]


def install(*, stand_in: bool = True, ops: bool = False, device: str | None = None) -> None:
    """Do what `tilewright run` does, for this process and its children. A second call only adds `ops` or `device`.

    `tilelang` and the few `tvm` names that programs use resolve to Tilewright. With `stand_in`, the host
    stands for torch's "cuda" and "npu" where the machine lacks them. With `ops`, `tile_kernels` resolves to
    `tilewright.ops`. `device`, "cuda" or "npu", is the one that libraries with kernels for both will choose.
    """
    if device not in (None, "cuda", "npu"):
        raise ValueError(f'`device` must be "cuda" or "npu", not {device!r}')
    if device:
        os.environ["TILEWRIGHT_DEVICE"] = device
    if stand_in and _npu.is_chosen() and not os.path.exists(_npu.DRIVER_NODE):
        _claim_the_driver_node()
    if ops:
        _aliases.install("tile_kernels")
        os.environ["TILEWRIGHT_OPS"] = "1"
    if not _aliases.install("tilelang", "tvm"):
        return
    os.environ.update(_child_environment(stand_in))
    if stand_in and not _npu.is_present():
        sys.meta_path.insert(0, _TorchNpuFinder())
        _import_hook.after_import("torch", _stand_in_for_absent_devices)


def _child_environment(stand_in: bool) -> dict[str, str]:
    """Python imports `sitecustomize` as it starts, and the one on this path calls `install` when it is needed."""
    site = str(Path(__file__).with_name("_site"))
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", site)]
    return {"PYTHONPATH": os.pathsep.join([site, *others]), "TILEWRIGHT_STAND_IN": str(int(stand_in))}


def _claim_the_driver_node() -> None:
    """Libraries tell an Ascend machine by this file."""
    exists = os.path.exists
    os.path.exists = lambda path: path == _npu.DRIVER_NODE or exists(path)


def _stand_in_for(kind: str) -> None:
    from tilewright.compat import _stand_in

    _stand_in.install(kind)


class _TorchNpuFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "torch_npu" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        importlib.import_module("torch")
        _stand_in_for("npu")
        return sys.modules["torch_npu"]

    def exec_module(self, module: ModuleType) -> None:
        """The stand-in has filled it."""


def _stand_in_for_absent_devices() -> None:
    """Beside a real GPU torch is left alone, unless the program asks for an NPU."""
    # Unlike `is_available`, this does not start the driver, after which the process could no longer fork.
    has_gpu = sys.modules["torch"].cuda.device_count() > 0
    if not has_gpu:
        _stand_in_for("cuda")
    if not has_gpu or _npu.is_chosen():
        _stand_in_for("npu")
