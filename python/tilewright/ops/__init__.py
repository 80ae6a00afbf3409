"""Finished operators behind TileKernels' API. Each runs where its tensors are. docs/operators.md is the reference."""

import inspect

from tilewright import _dynamo
from tilewright.ops import config, engram, mhc, modeling, moe, quant, rand, testing, torch, transform, transpose, utils
from tilewright.ops._attention import attention
from tilewright.ops._checks import OperatorError
from tilewright.ops._matmul import matmul
from tilewright.ops.config import *  # noqa: F403

__all__ = [
    "OperatorError",
    "attention",
    "config",
    "engram",
    "matmul",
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

_dynamo.keep_whole(attention)
_dynamo.keep_whole(matmul)
for _family in (
    engram,
    mhc,
    modeling.engram,
    modeling.mhc.functional,
    modeling.mhc.ops,
    moe,
    quant,
    transform,
    transpose,
):
    for _operator in filter(inspect.isfunction, map(vars(_family).get, _family.__all__)):
        _dynamo.keep_whole(_operator)
