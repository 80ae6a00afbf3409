"""TileLang's `env` object."""

import os
import shutil
from pathlib import Path

from tilewright import cache

__all__ = ["env"]


class _Environment:
    """Settings that live in environment variables, where the core and child processes read them."""

    enable_cache = staticmethod(cache.enable_cache)
    disable_cache = staticmethod(cache.disable_cache)
    is_cache_enabled = staticmethod(cache.is_cache_enabled)

    @property
    def TILELANG_CACHE_DIR(self) -> str:
        return os.environ.get("TILELANG_CACHE_DIR") or cache.get_cache_dir()

    @TILELANG_CACHE_DIR.setter
    def TILELANG_CACHE_DIR(self, path: str) -> None:
        os.environ["TILELANG_CACHE_DIR"] = os.fspath(path)

    @property
    def CUDA_HOME(self) -> str:
        """The CUDA toolkit's folder, or an empty string. Tilewright itself needs none."""
        nvcc = shutil.which("nvcc")
        return os.environ.get("CUDA_HOME") or (str(Path(nvcc).parent.parent) if nvcc else "")


env = _Environment()


def __getattr__(name: str) -> object:
    """Programs also import the settings from the module."""
    return getattr(env, name)
