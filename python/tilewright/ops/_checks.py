"""Checks on an operator's arguments.

An operator checks here only what it needs in order to choose a kernel. The kernel's signature states every other
shape, dtype and stride under the operator's own names, and the launcher checks those before anything is written.
"""

import math
import numbers
from collections.abc import Collection, Sequence

import torch

import tilewright

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INDICES = (torch.int32, torch.int64)


class OperatorError(tilewright.ArgumentError, AssertionError):
    """A bad argument. It is an `AssertionError` too, which is what callers of TileKernels catch."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise OperatorError(rule)


def _alternatives(choices: Collection[object]) -> str:
    *others, last = map(repr, choices)
    return f"{', '.join(others)} or {last}" if others else last


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise OperatorError(f"`{name}` must be {_alternatives(choices)}, not {value!r}")


def check_integer(name: str, value: int, least: int = 1, most: int = 2**31 - 1) -> int:
    if not (type(value) is int or isinstance(value, numbers.Integral | torch.SymInt)) or not least <= value <= most:
        raise OperatorError(f"`{name}` must be an integer from {least} to {most}, not {value!r}")
    return int(value)


def check_number(name: str, value: float | None, default: float | None = None) -> float:
    """`default`, if there is one, stands for None."""
    if value is None and default is not None:
        return default
    if value is None or not (type(value) is float or isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt)):
        raise OperatorError(f"`{name}` must be a number, not {value!r}")
    return float(value)


def check_tensor(
    name: str, value: torch.Tensor, ranks: Sequence[int] = (), dtypes: Sequence[torch.dtype] = ()
) -> tuple[int, ...]:
    """Returns the shape. With no `ranks` or no `dtypes`, any will do."""
    if not isinstance(value, torch.Tensor):
        raise OperatorError(f"`{name}` must be a tensor, not a {type(value).__name__}")
    shape: tuple[int, ...] = value.shape
    if ranks and len(shape) not in ranks:
        raise OperatorError(f"`{name}` must have {_alternatives(ranks)} dimensions, but its shape is {tuple(shape)}")
    if dtypes and value.dtype not in dtypes:
        raise OperatorError(f"`{name}` must have dtype {_alternatives(dtypes)}, not {value.dtype}")
    return shape


def by_token(name: str, value: torch.Tensor, leading: Sequence[int], *trailing: int) -> torch.Tensor:
    """A view of a contiguous tensor of this shape, in which the leading dimensions are one."""
    if check_tensor(name, value) != (*leading, *trailing):
        raise OperatorError(f"`{name}` must have shape {(*leading, *trailing)}, not {tuple(value.shape)}")
    if not value.is_contiguous():
        raise OperatorError(f"`{name}` must be contiguous")
    return value if len(leading) == 1 else value.view(math.prod(leading), *trailing)


def check_matrices(name: str, value: torch.Tensor, dtypes: Sequence[torch.dtype]) -> tuple[tuple[int, ...], int, int]:
    """For one matrix to a token: the leading dimensions, the rows and the columns."""
    shape = check_tensor(name, value, dtypes=dtypes)
    if len(shape) < 2:
        raise OperatorError(f"`{name}` must have at least 2 dimensions, but its shape is {tuple(shape)}")
    return shape[:-2], shape[-2], shape[-1]


def check_pair(name: str, value: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise OperatorError(f"`{name}` must be a pair of tensors, not a {type(value).__name__}")
    return value[0], value[1]


def check_together(**arguments: object) -> None:
    if len({value is None for value in arguments.values()}) > 1:
        raise OperatorError(f"{' and '.join(f'`{name}`' for name in arguments)} must be given together")
