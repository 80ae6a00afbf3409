"""What the forward and backward passes of SwiGLU share."""

from typing import Any, NamedTuple

import torch

import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._checks import by_token, check_number, check_tensor, require


class Options(NamedTuple):
    experts: int  # Zero if every row counts.
    alignment: int
    is_weighted: bool
    is_clamped: bool
    is_gathered: bool  # Rows find their weights through `pos_to_token_topk`.


def read_options(
    psum: torch.Tensor | None,
    weights: torch.Tensor | None,
    factor: float | None,
    limit: float | None,
    slots: torch.Tensor | None = None,
) -> tuple[Options, tuple[object, ...]]:
    """The part that chooses a kernel, and the part that is passed to it."""
    require(factor is None or weights is not None, "`routed_scaling_factor` needs `topk_weights`")
    experts = 0 if psum is None else check_tensor("psum_num_tokens_per_expert", psum, (1,))[0]
    alignment = config.get_token_alignment() if experts else 1
    options = Options(experts, alignment, weights is not None, limit is not None, slots is not None)
    numbers = check_number("routed_scaling_factor", factor, 1.0), check_number("clamp_value", limit, 0.0)
    return options, (psum, weights, slots, *numbers)


def flatten_weights(name: str, weights: torch.Tensor) -> torch.Tensor:
    return by_token(name, weights, check_tensor(name, weights, (2,)))


def declare_weights(options: Options, tokens: Any) -> Any:
    return T.Tensor((T.dynamic("slots") if options.is_gathered else tokens,), T.float32)


def slot_of(row: Any, pos_to_token_topk: Any, options: Options) -> Any:
    """Where a row's weight is. A row of padding has -1, where a load gives zero and a store does nothing."""
    return pos_to_token_topk[row] if options.is_gathered else row


def split_width(width: int) -> int:
    require(width % 2 == 0, "the rows of `x` must be of even length, since each has two halves")
    return width // 2


@T.macro
def load_halves(x: Any, shape: tuple[int, int], top: Any, left: Any) -> tuple[Any, Any]:
    gate, up = T.alloc_fragment(shape, x.dtype), T.alloc_fragment(shape, x.dtype)
    T.copy(x[top, left], gate)
    T.copy(x[top, x.shape[1] // 2 + left], up)
    return gate, up


def clamp(gate: Any, up: Any, limit: Any) -> tuple[Any, Any]:
    """Unlike `T.min` and `T.max`, this keeps NaN."""
    if limit is None:
        return gate, up
    return T.Select(gate > limit, limit, gate), T.Select(up > limit, limit, T.Select(up < -limit, -limit, up))


@T.macro
def activate(gate: Any, up: Any, limit: Any) -> Any:
    g, u = clamp(T.float32(gate), T.float32(up), limit)
    return g / (1.0 + T.exp(-g)) * u


@T.macro
def find_owned_rows(psum: Any, options: Options, top: Any, rows: int, tokens: Any) -> Any:
    """Whether each of a tile's rows belongs to an expert."""
    owned = T.alloc_fragment((rows,), T.bool)
    for i in T.Parallel(rows):
        row = top + i
        if options.experts:
            # A binary search for how many experts end at or before the row.
            ended = T.alloc_var(T.int32, init=0)
            for step in [1 << bit for bit in reversed(range(options.experts.bit_length()))]:
                if ended + step <= options.experts and psum[ended + step - 1] <= row:
                    ended += step
            start = T.if_then_else(ended > 0, T.align_up(psum[ended - 1], options.alignment), 0)
            owned[i] = row < tokens and ended < options.experts and row >= start
        else:
            owned[i] = row < tokens
    return owned
