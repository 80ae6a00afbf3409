"""`tvm.ir`."""

from tilewright.language import PrimExpr

__all__ = ["PrimExpr"]
