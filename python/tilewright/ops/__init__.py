"""Finished operators behind TileKernels' API. Each runs where its tensors are. docs/operators.md is the reference."""

from tilewright.ops import config, engram, mhc, modeling, moe, quant, rand, testing, torch, transform, transpose, utils
from tilewright.ops._checks import OperatorError
from tilewright.ops.config import *  # noqa: F403

__all__ = [
    "OperatorError",
    "config",
    "engram",
    "mhc",
    "modeling",
    "moe",
    "quant",
    "rand",
    "testing",
    "torch",
    "transform",
    "transpose",
    "utils",
]
__all__ += config.__all__
