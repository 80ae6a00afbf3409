"""The gate that adds an embedding's value to each stream of a residual, as far as the stream agrees with its key.

With `dot = <x, w, k>` and `s = dot * rstd_x * rstd_k / sqrt(hidden)`, the result is
`x + sigmoid(sign(s) * sqrt(max(|s|, clamp))) * v`. A block holds whole rows, so each is read once.
"""

from typing import Any, NamedTuple

import torch

import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._checks import FLOATS, OperatorError, check_integer, check_number, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import LONGEST_ROW, load_part, whole_row
from tilewright.ops._versions import also_takes, tensor_at
from tilewright.ops.utils import ceil_div

_PER_THREAD = 16
_MOST_VISITS = 8  # The tokens over which a forward block spreads the cost of reading its weights.
_SHARED_BYTES = 200 << 10
_RESIDENT_THREADS = 512  # On each processor, in the backward pass.


class _Shape(NamedTuple):
    streams: int
    hidden: int
    dtype: torch.dtype
    is_masked: bool

    def rows(self, name: str, tokens: Any) -> Any:
        return strided(name, (tokens, self.streams, self.hidden), self.dtype)

    def values(self, name: str, tokens: Any) -> Any:
        return strided(name, (tokens, self.hidden), self.dtype)


def _read_shape(hidden_states: torch.Tensor, mask: torch.Tensor | None) -> tuple[int, _Shape]:
    tokens, streams, hidden = check_tensor("hidden_states", hidden_states, (3,), FLOATS)
    check_integer("hidden_states.shape[1]", streams, 1, 64)
    check_integer("hidden_states.shape[2]", hidden, 1, LONGEST_ROW)
    return tokens, _Shape(streams, hidden, hidden_states.dtype, mask is not None)


def split_keys(kv: torch.Tensor, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, streams, hidden = check_tensor("hidden_states", hidden_states, (3,))
    if check_tensor("kv", kv, dtypes=(hidden_states.dtype,)) != (tokens, streams + 1, hidden):
        raise OperatorError(f"`kv` must have shape {(tokens, streams + 1, hidden)}, not {tuple(kv.shape)}")
    return kv[:, :streams], kv[:, streams]


@T.macro
def _row_sums(width: int, count: int, terms: Any) -> Any:
    """`terms(j)` gives `count` of them. One exchange serves all."""
    partial, totals = T.alloc_reducer((count,), T.float32), T.alloc_fragment((count,), T.float32)
    T.reducer_init(partial)
    for j in T.Parallel(width):
        for index, term in enumerate(terms(j)):
            T.reducer_update(partial[index], term)
    T.finalize_reducer(partial, totals)
    return totals


@kernel_factory
def _forward_kernel(shape: _Shape, saves: bool, is_in_place: bool) -> Any:
    tokens, (streams, hidden, _, is_masked) = T.dynamic("tokens"), shape
    _, width, threads = whole_row(hidden, _PER_THREAD)
    Saved = T.Tensor((tokens, streams), T.float32)

    @T.prim_func
    def engram_gate(
        hidden_states: shape.rows("hidden_states", tokens),
        k: shape.rows("k", tokens),
        v: shape.values("v", tokens),
        weight_fused: T.Tensor((streams, hidden), T.float32),
        image_token_mask: T.Tensor((tokens,), T.bool),
        output: T.Tensor((tokens, streams, hidden), T.dtype(shape.dtype)),
        dot: Saved,
        gate_score: Saved,
        rstd_x: Saved,
        rstd_k: Saved,
        eps: T.float32,
        clamp_value: T.float32,
        visits: T.int32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, visits) * streams, threads=threads) as block:
            first, stream = block // streams * visits, block % streams
            target = hidden_states if is_in_place else output
            saved = [dot, gate_score, rstd_x, rstd_k] if saves else []
            weights = load_part(weight_fused, (stream, 0), width)
            for token in T.serial(first, first + T.min(visits, tokens - first)):
                if is_masked and image_token_mask[token]:
                    if not is_in_place:
                        T.copy(load_part(hidden_states, (token, stream, 0), width), output[token, stream, 0])
                    for _ in T.Parallel(1):
                        for table in saved:
                            table[token, stream] = 0.0
                else:
                    x, key = (
                        load_part(hidden_states, (token, stream, 0), width),
                        load_part(k, (token, stream, 0), width),
                    )
                    value = load_part(v, (token, 0), width)

                    def terms(j: Any) -> list[Any]:
                        a, b = T.float32(x[j]), T.float32(key[j])  # noqa: B023
                        return [a * weights[j] * b, a * a, b * b]

                    sums = _row_sums(width, 3, terms)
                    product, x_factor, k_factor = (
                        sums[0],
                        T.rsqrt(sums[1] / hidden + eps),
                        T.rsqrt(sums[2] / hidden + eps),
                    )
                    score = product * x_factor * k_factor * hidden**-0.5
                    root = T.sqrt(T.max(T.abs(score), clamp_value))
                    gate = T.sigmoid(T.Select(score > 0.0, root, T.Select(score < 0.0, -root, score)))
                    for j in T.Parallel(width):
                        target[token, stream, j] = T.float32(x[j]) + T.ieee_mul(gate, T.float32(value[j]))
                    for _ in T.Parallel(1):
                        for table, number in zip(saved, (product, gate, x_factor, k_factor), strict=False):
                            table[token, stream] = number

    return engram_gate


def forward(
    hidden_states: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    weight_fused: torch.Tensor,
    eps: float,
    clamp_value: float,
    save_for_backward: bool = True,
    image_token_mask: torch.Tensor | None = None,
    inplace: bool = False,
) -> tuple[Any, ...]:
    tokens, shape = _read_shape(hidden_states, image_token_mask)
    require(not (inplace and save_for_backward), "`inplace` overwrites what the backward pass reads")
    numbers = check_number("eps", eps), check_number("clamp_value", clamp_value)
    output = None if inplace else hidden_states.new_empty(hidden_states.shape)
    saved = [
        hidden_states.new_empty((tokens, shape.streams), dtype=torch.float32) if save_for_backward else None
        for _ in range(4)
    ]
    visits = min(_MOST_VISITS, 1 + tokens * shape.streams // (16 * config.get_num_sms()))
    kernel = _forward_kernel(shape, bool(save_for_backward), bool(inplace))
    kernel(hidden_states, k, v, weight_fused, image_token_mask, output, *saved, *numbers, visits)
    return hidden_states if inplace else output, *saved


@also_takes(forward, when=tensor_at(3))
def engram_gate_fwd(
    hidden_states: torch.Tensor,
    kv: torch.Tensor,
    weight_fused: torch.Tensor,
    eps: float,
    clamp_value: float,
    save_for_backward: bool = True,
    image_token_mask: torch.Tensor | None = None,
    inplace: bool = False,
) -> tuple[Any, ...]:
    """The result, and then `dot`, `gate_score`, `rstd_x` and `rstd_k`: float32 (tokens, streams), or None.

    Args:
        hidden_states: (tokens, streams, hidden).
        kv: (tokens, streams + 1, hidden), each stream's key and then the value. `k` and `v` may be passed apart.
        weight_fused: float32 (streams, hidden), from `fused_weight`.
        image_token_mask: Tokens where it is True pass unchanged, and save zeros.
    """
    k, v = split_keys(kv, hidden_states)
    return forward(hidden_states, k, v, weight_fused, eps, clamp_value, save_for_backward, image_token_mask, inplace)


def _total_bytes(shape: _Shape) -> int:
    return 4 * shape.streams * whole_row(shape.hidden, _PER_THREAD).width


@kernel_factory
def _backward_kernel(shape: _Shape) -> Any:
    (tokens, blocks), (streams, hidden, _, is_masked) = T.dynamic("tokens, blocks"), shape
    _, width, threads = whole_row(hidden, _PER_THREAD)
    Saved, fits = T.Tensor((tokens, streams), T.float32), _total_bytes(shape) <= _SHARED_BYTES

    @T.prim_func
    def engram_gate_backward(
        hidden_states: shape.rows("hidden_states", tokens),
        grad_out: shape.rows("grad_out", tokens),
        k: shape.rows("k", tokens),
        v: shape.values("v", tokens),
        weight_fused: T.Tensor((streams, hidden), T.float32),
        dot: Saved,
        gate_score: Saved,
        rstd_x: Saved,
        rstd_k: Saved,
        image_token_mask: T.Tensor((tokens,), T.bool),
        grad_x: T.Tensor((tokens, streams, hidden), T.dtype(shape.dtype)),
        grad_k: shape.rows("grad_k", tokens),
        grad_v: shape.values("grad_v", tokens),
        partial: T.Tensor((blocks, streams, hidden), T.float32),
        clamp_value: T.float32,
    ) -> None:
        with T.Kernel(blocks, threads=threads) as block:
            # The weights' gradient would not fit in the registers beside the rows.
            totals, home = (T.alloc_shared((1, streams, width), T.float32), 0) if fits else (partial, block)
            value_total = T.alloc_fragment((width,), T.float32)
            T.clear(totals[home, :, :])
            T.sync_threads()
            for token in T.serial(block, tokens, blocks):
                T.clear(value_total)
                if is_masked and image_token_mask[token]:
                    T.copy(grad_out[token, :, :], grad_x[token, :, :])
                    T.clear(grad_k[token, :, :])
                else:
                    value = load_part(v, (token, 0), width)
                    for stream in T.serial(streams):
                        incoming, x, key = (
                            load_part(rows, (token, stream, 0), width) for rows in (grad_out, hidden_states, k)
                        )
                        weights = load_part(weight_fused, (stream, 0), width)
                        product, gate = dot[token, stream], gate_score[token, stream]
                        x_factor, k_factor = rstd_x[token, stream], rstd_k[token, stream]
                        factor = x_factor * k_factor * hidden**-0.5
                        size = T.abs(product * factor)
                        slope = T.Select(
                            size < clamp_value or size == 0.0, 0.0, gate * (1.0 - gate) * 0.5 * T.rsqrt(size)
                        )
                        x_pull, k_pull = product * x_factor * x_factor / hidden, product * k_factor * k_factor / hidden
                        sums = _row_sums(width, 1, lambda j: [T.float32(incoming[j]) * T.float32(value[j])])  # noqa: B023
                        dot_grad = sums[0] * slope * factor
                        for j in T.Parallel(width):
                            a, b, gradient = T.float32(x[j]), T.float32(key[j]), T.float32(incoming[j])
                            grad_x[token, stream, j] = gradient + dot_grad * (weights[j] * b - x_pull * a)
                            grad_k[token, stream, j] = dot_grad * (weights[j] * a - k_pull * b)
                            totals[home, stream, j] += dot_grad * a * b
                            value_total[j] += gate * gradient
                T.copy(value_total, grad_v[token, 0])
            if fits:
                T.copy(totals, partial[block, 0, 0])

    return engram_gate_backward


def backward(
    grad_out: torch.Tensor,
    hidden_states: torch.Tensor,
    inputs: tuple[torch.Tensor | None, ...],
    clamp_value: float,
    mask: torch.Tensor | None,
    key_gradients: tuple[torch.Tensor, torch.Tensor],
) -> tuple[torch.Tensor, torch.Tensor]:
    """`inputs` are the keys, the value, the weights and what the forward pass saved."""
    tokens, shape = _read_shape(hidden_states, mask)
    threads = whole_row(shape.hidden, _PER_THREAD).threads
    resident = max(1, min(ceil_div(_RESIDENT_THREADS, threads), _SHARED_BYTES // _total_bytes(shape)))
    blocks = min(tokens, resident * config.get_num_sms())
    grad_x = hidden_states.new_empty(hidden_states.shape)
    partial = hidden_states.new_empty((blocks, shape.streams, shape.hidden), dtype=torch.float32)
    limit = check_number("clamp_value", clamp_value)
    _backward_kernel(shape)(hidden_states, grad_out, *inputs, mask, grad_x, *key_gradients, partial, limit)
    return grad_x, partial


def _backward_apart(
    grad_out: torch.Tensor,
    hidden_states: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    weight_fused: torch.Tensor,
    dot: torch.Tensor,
    gate_score: torch.Tensor,
    rstd_x: torch.Tensor,
    rstd_k: torch.Tensor,
    clamp_value: float,
) -> tuple[torch.Tensor, ...]:
    shapes = check_tensor("k", k), check_tensor("v", v)
    gradients = k.new_empty(shapes[0]), v.new_empty(shapes[1])
    inputs = k, v, weight_fused, dot, gate_score, rstd_x, rstd_k
    grad_x, partial = backward(grad_out, hidden_states, inputs, clamp_value, None, gradients)
    return grad_x, *gradients, partial


@also_takes(_backward_apart, when=tensor_at(8))
def engram_gate_bwd(
    grad_out: torch.Tensor,
    hidden_states: torch.Tensor,
    kv: torch.Tensor,
    weight_fused: torch.Tensor,
    dot: torch.Tensor,
    gate_score: torch.Tensor,
    rstd_x: torch.Tensor,
    rstd_k: torch.Tensor,
    clamp_value: float,
    image_token_mask: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    """The gradients of `hidden_states` and `kv`, and partial sums of that of `weight_fused`, for `grad_w_reduce`.

    If `k` and `v` are passed apart, so are their gradients.
    """
    inputs = *split_keys(kv, hidden_states), weight_fused, dot, gate_score, rstd_x, rstd_k
    grad_kv = kv.new_empty(kv.shape)
    gradients = split_keys(grad_kv, hidden_states)
    grad_x, partial = backward(grad_out, hidden_states, inputs, clamp_value, image_token_mask, gradients)
    return grad_x, grad_kv, partial
