"""Resolves `tilelang`, `tvm` and `tile_kernels` to Tilewright's modules."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.util
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tilewright
from tilewright.compat._unsupported import unsupported

# The release of TileLang whose language and API Tilewright follows. Programs compare versions with it.
_TILELANG_VERSION = "0.1.15"

# Those of the language's modules whose own name is not also a name of the language.
_LANGUAGE_PARTS = """annotations atomic builtin common copy_op customize eager eager.builder fill_op gemm_op kernel
logical loop math_intrinsics proxy reduce_op scan_op symbolics tile_schedule utils"""
_REFERENCE_PARTS = "cast cast_e5m6 engram mhc moe norm per_channel_cast_fused reduce_fused rope swiglu topk"
# These plugins of TileKernels look after TileLang's compile times and warnings, and a shared GPU. They load as nothing.
_IDLE_PLUGINS = "gpu_mem precompile tilelang_warning xdist_failfast"
_MHC_PARTS = """expand head_compute_mix multilayer_recompute norm_fn post pre_apply_mix pre_big_fuse pre_split_mixes
sinkhorn"""

# `tilelang.x.y` is `tilewright.x.y`, unless it or a module above it is here. TileLang has many paths to one name.
_MOVED = {
    "tile_kernels": "ops",
    "tile_kernels.quant.common": "ops.quant",
    "tile_kernels.quant.types": "ops.quant",
    **{f"tile_kernels.torch.{name}": "ops.torch" for name in _REFERENCE_PARTS.split()},
    **{f"tile_kernels.modeling.mhc.ops.{name}": "ops.modeling.mhc.ops" for name in _MHC_PARTS.split()},
    **{f"tile_kernels.testing.pytest.{name}": "ops.testing.pytest" for name in _IDLE_PLUGINS.split()},
    "tile_kernels.modeling.engram.engram_gate": "ops.modeling.engram",
    "tilelang": "",
    "tilelang.autotuner.capture": "autotuner",
    "tilelang.autotuner.param": "autotuner",
    "tilelang.autotuner.tuner": "autotuner",
    "tilelang.backend.target": "utils.target",
    "tilelang.carver.arch.driver.cuda_driver": "carver.arch.driver",
    "tilelang.cpu.language": "language",
    "tilelang.cuda.intrinsics.layout.mma_layout.make_mma_swizzle_layout": "layout.make_swizzled_layout",
    "tilelang.cuda.intrinsics.make_mma_swizzle_layout": "layout.make_swizzled_layout",
    "tilelang.cuda.intrinsics.sparse_layout": "language._sparse",
    "tilelang.cuda.language": "language",
    "tilelang.cuda.target": "utils.target",
    "tilelang.engine.callback": "engine",
    "tilelang.engine.lower": "engine",
    "tilelang.intrinsics.make_mma_swizzle_layout": "layout.make_swizzled_layout",
    "tilelang.jit": "",
    "tilelang.jit.kernel": "",
    **{f"tilelang.language.{name}": "language" for name in _LANGUAGE_PARTS.split()},
    "tilelang.layout.fragment": "layout",
    "tilelang.layout.layout": "layout",
    "tilelang.layout.swizzle": "layout",
    "tilelang.rocm.target.check_hip_availability": "utils.target.check_hip_availability",
    "tilelang.rocm.target.target_is_cdna": "utils.target.target_is_hip",
    "tilelang.rocm.target.target_is_gfx950": "utils.target.target_is_hip",
    "tilelang.rocm.target.target_is_hip": "utils.target.target_is_hip",
    "tilelang.tileop.base": "language",
    "tilelang.transform.pass_config": "transform",
    "tilelang.transform.simplify.apply_simplify": "transform.apply_simplify",
    "tilelang.transform.simplify.simplify_prim_func": "transform.simplify_prim_func",
    "tvm": "tvm",
    "tvm.testing": "testing",
    "tvm.testing.utils": "testing",
    "tvm.tir.expr": "tvm.tirx",
    "tvm.tirx.expr": "tvm.tirx",
}

# What Tilewright lacks below these can still be imported, and is refused when it is used. Programs often import
# such names for a path that they do not take: another kind of hardware, or an option that is off.
_REFUSED_ON_USE = re.compile(
    r"tilelang\.(analysis|ascend|backend|carver|contrib|cpu|cuda|engine|instrumentation|intrinsics|ir|metal|rocm"
    r"|tileop|tools|transform|webgpu)(\..*)?|tvm\..*"
)


def _resolve(name: str) -> Any:
    """What `name` stands for, or None."""
    name = re.sub(r"^tilelang\.tvm\b", "tvm", name)
    name = re.sub(r"^(tile_kernels\.(engram|mhc|moe|quant|rand|transform|transpose))\.\w+_kernel$", r"\1", name)
    if name in _MOVED:
        return functools.reduce(getattr, filter(None, _MOVED[name].split(".")), tilewright)
    parent_name, _, child = name.rpartition(".")
    parent = _resolve(parent_name)
    if parent is None or child.startswith("_"):
        return None
    if hasattr(parent, "__path__") and importlib.util.find_spec(f"{parent.__name__}.{child}"):
        return importlib.import_module(f"{parent.__name__}.{child}")
    if isinstance(parent, ModuleType) and hasattr(parent, child):
        return getattr(parent, child)
    return unsupported(name) if _REFUSED_ON_USE.fullmatch(name) else None


class _Alias(ModuleType):
    """Shows the names of one of Tilewright's modules under TileLang's path.

    The module itself cannot stand there: importing `a.b` stores it in `a.b`, which would replace the function `jit`.
    """

    __slots__ = ("_target",)

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if isinstance(self._target, ModuleType) and (found := getattr(self._target, name, self)) is not self:
            if name.startswith("_") or not (isinstance(found, ModuleType) and found.__name__.startswith("tilewright")):
                return found
        elif name.startswith("_") or (found := _resolve(path)) is None:
            raise AttributeError(f"`{path}` is not among the names that Tilewright provides")
        has_moved_parts = any(moved.startswith(f"{path}.") for moved in _MOVED)
        return importlib.import_module(path) if isinstance(found, ModuleType) or has_moved_parts else found

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or name == "_target":
            super().__setattr__(name, value)
        elif not isinstance(value, _Alias):
            setattr(self._target, name, value)
        elif isinstance(vars(self._target).get(name, value), ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return dir(self._target)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: tuple[str, ...]) -> None:
        self.packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.packages:
            return None
        if _resolve(name) is None:
            raise ModuleNotFoundError(f"`{name}` is not among the modules that Tilewright provides", name=name)
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        alias: Any = _Alias(spec.name)
        alias._target = target = _resolve(spec.name)
        alias.__doc__ = target.__doc__
        if not hasattr(target, "__all__"):
            alias.__all__ = [name for name in dir(target) if not name.startswith("_")]
        # pytest looks for a plugin's hooks in its `__dict__`.
        vars(alias).update({name: getattr(target, name) for name in dir(target) if name.startswith("pytest_")})
        if spec.name == "tilelang":
            alias.__version__ = _TILELANG_VERSION
        return alias  # type: ignore[no-any-return]

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""


def install(*packages: str) -> bool:
    """False if this was done already."""
    if any(isinstance(finder, _Finder) and finder.packages == packages for finder in sys.meta_path):
        return False
    for name in packages:
        if name in sys.modules:
            raise ImportError(f"`{name}` is already imported, so call tilewright.compat.install() earlier", name=name)
    sys.meta_path.insert(0, _Finder(packages))
    return True
