"""The tile language."""

from tilewright.language._prim_func import PrimFunc

__all__ = ["PrimFunc"]
