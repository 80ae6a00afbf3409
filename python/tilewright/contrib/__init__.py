"""Questions about compilers and architectures."""

from tilewright.contrib import cc, nvcc

__all__ = ["cc", "nvcc"]
