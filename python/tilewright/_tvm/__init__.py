"""The few names of TVM that TileLang programs use, as aliases of the language's own."""

from tilewright import testing
from tilewright._tvm import ir, target, tirx
from tilewright.language import dtype as DataType

tir = tirx

__all__ = ["DataType", "ir", "target", "testing", "tir", "tirx"]
