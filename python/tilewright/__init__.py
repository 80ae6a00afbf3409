"""Tilewright compiles TileLang programs for NVIDIA GPUs and CPUs, and checks them on a simulator."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from tilewright import _core, language
from tilewright._core import ArgumentError, CheckError, CompileError, DeviceError, InternalError
from tilewright._jit import JITImpl, jit
from tilewright._kernel import JITKernel, compile, par_compile
from tilewright._log import set_log_level
from tilewright.cache import clear_cache, disable_cache, enable_cache, is_cache_enabled
from tilewright.env import env
from tilewright.language import Fragment, Layout, dtypes
from tilewright.language import dtype as DataType
from tilewright.math import cdiv, next_power_of_2
from tilewright.transform import PassConfigKey
from tilewright.utils.tensor import TensorSupplyType

if _typing.TYPE_CHECKING:  # What `__getattr__` imports on first use.
    from tilewright import ascend as ascend
    from tilewright import autotuner as autotuner
    from tilewright import compat as compat
    from tilewright import layout as layout
    from tilewright import ops as ops
    from tilewright import profiler as profiler
    from tilewright import testing as testing
    from tilewright.autotuner import autotune as autotune
    from tilewright.engine import lower as lower
    from tilewright.profiler import Profiler as Profiler

__version__ = "0.1.0"
__all__ = [
    "jit", "JITImpl", "compile", "par_compile", "JITKernel", "PassConfigKey", "TensorSupplyType", "language",
    "ArgumentError", "CheckError", "CompileError", "DeviceError", "InternalError",
    "clear_cache", "disable_cache", "enable_cache", "is_cache_enabled", "env", "set_log_level",
    "cdiv", "next_power_of_2", "DataType", "Fragment", "Layout", "dtypes",
]  # fmt: skip

# These are imported on first use, which keeps `import tilewright` quick.
_LAZY_MODULES = {"ascend", "autotuner", "carver", "compat", "contrib", "layout", "ops", "profiler", "testing"}
_LAZY_NAMES = {
    "autotune": "autotuner",
    "Profiler": "profiler",
    "lower": "engine",
    "register_cuda_postproc": "engine",
}


def __getattr__(name: str) -> _typing.Any:
    if name == "tvm":
        return _importlib.import_module("tilewright._tvm")
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"tilewright.{name}")
    if name in _LAZY_NAMES:
        return getattr(_importlib.import_module(f"tilewright.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'tilewright' has no attribute {name!r}")


_core.add_package_folders([folder for folder in _sys.path if isinstance(folder, str) and folder.isprintable()])
for _error in (ArgumentError, CheckError, CompileError, DeviceError, InternalError):
    _error.__module__ = __name__
