"""Questions about NVIDIA's tools and architectures."""

from tilewright.contrib import nvcc

__all__ = ["nvcc"]
