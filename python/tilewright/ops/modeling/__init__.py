"""Layers with autograd, made of the single passes in `engram` and `mhc`."""

from tilewright.ops.modeling import engram, mhc

__all__ = ["engram", "mhc"]
