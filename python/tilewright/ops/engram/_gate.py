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
from tilewright.ops._sums import sum_in_order
from tilewright.ops._tiling import LONGEST_ROW, SHARED_BYTES, count_stages, load_part, load_staged, once, whole_row
from tilewright.ops._versions import also_takes, tensor_at
from tilewright.ops.utils import align, ceil_div

_PER_THREAD = 32
_PER_BACKWARD_THREAD = 16
_MOST_VISITS = 8  # The tokens over which a forward block spreads the cost of reading its weights.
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


def _split_keys(kv: torch.Tensor, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, streams, hidden = check_tensor("hidden_states", hidden_states, (3,))
    if check_tensor("kv", kv, dtypes=(hidden_states.dtype,)) != (tokens, streams + 1, hidden):
        raise OperatorError(f"`kv` must have shape {(tokens, streams + 1, hidden)}, not {tuple(kv.shape)}")
    return kv[:, :streams], kv[:, streams]


@T.macro
def _alloc_row(width: int, threads: int, dtype: object) -> Any:
    """In runs of 8, so that 16-bit rows move 16 bytes at a time although the weights are float32."""
    row = T.alloc_fragment((width,), dtype)
    T.annotate_layout(
        {row: T.Fragment((width,), forward_fn=lambda j: (j // 8 % threads, j // 8 // threads * 8 + j % 8))}
    )
    return row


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
            weights = _alloc_row(width, threads, T.float32)
            T.copy(weight_fused[stream, 0], weights)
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
    k, v = _split_keys(kv, hidden_states)
    return forward(hidden_states, k, v, weight_fused, eps, clamp_value, save_for_backward, image_token_mask, inplace)


def _resident_blocks(hidden: int) -> int:
    return max(1, _RESIDENT_THREADS // whole_row(hidden, _PER_BACKWARD_THREAD).threads)


@kernel_factory
def _backward_kernel(shape: _Shape) -> Any:
    (tokens, teams), (streams, hidden, dtype, is_masked) = T.dynamic("tokens, teams"), shape
    _, width, threads = whole_row(hidden, _PER_BACKWARD_THREAD)
    stages = count_stages(5 * width * dtype.itemsize, SHARED_BYTES // _resident_blocks(hidden))
    Saved, share = T.Tensor((tokens, streams), T.float32), align(ceil_div(hidden, streams), 8)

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
        partial: T.Tensor((teams, streams, hidden), T.float32),
        clamp_value: T.float32,
    ) -> None:
        # A block keeps one stream's weights, and their gradient, in registers. The value's gradient is a sum over the
        # streams, of which it takes a share of the columns. Its neighbours load those rows at the same time, so the
        # L2 cache serves one of the two. A step later it would no longer hold them.
        with T.Kernel(teams * streams, threads=threads) as block:
            team, stream = block // streams, block % streams
            weights, totals = _alloc_row(width, threads, T.float32), _alloc_row(width, threads, T.float32)
            incoming, x, key, value = (_alloc_row(width, threads, grad_x.dtype) for _ in range(4))
            shares = [T.alloc_fragment((share,), grad_x.dtype) for _ in range(streams)]
            T.copy(weight_fused[stream, 0], weights)
            T.clear(totals)
            ahead = T.alloc_local((4 + streams,), T.float32)

            @T.macro
            def read_ahead(token: Any) -> None:
                places = [(table, stream) for table in (dot, gate_score, rstd_x, rstd_k)]
                for index, (table, column) in enumerate(places + [(gate_score, other) for other in range(streams)]):
                    ahead[index] = table[token, column]

            read_ahead(team)
            for step in T.Pipelined(T.ceildiv(tokens - team, teams), num_stages=stages):
                token = team + step * teams
                product, gate, x_factor, k_factor, *gates = [once(ahead[index]) for index in range(4 + streams)]
                read_ahead(token + teams)
                is_skipped = is_masked and image_token_mask[token]
                for other, part in enumerate(shares):
                    load_staged(grad_out, (token, other, stream * share), part, stages)
                for rows, row in ((grad_out, incoming), (hidden_states, x), (k, key)):
                    load_staged(rows, (token, stream, 0), row, stages)
                load_staged(v, (token, 0), value, stages)

                sums = _row_sums(width, 1, lambda j: [T.float32(incoming[j]) * T.float32(value[j])])
                factor = x_factor * k_factor * hidden**-0.5
                size = T.abs(product * factor)
                slope = T.Select(size < clamp_value or size == 0.0, 0.0, gate * (1.0 - gate) * 0.5 * T.rsqrt(size))
                x_pull, k_pull = (product * each * each * (1 / hidden) for each in (x_factor, k_factor))
                dot_grad = sums[0] * slope * factor
                for j in T.Parallel(width):
                    a, b, gradient = T.float32(x[j]), T.float32(key[j]), T.float32(incoming[j])
                    x_term, k_term = dot_grad * (weights[j] * b - x_pull * a), dot_grad * (weights[j] * a - k_pull * b)
                    grad_x[token, stream, j] = T.Select(is_skipped, gradient, gradient + x_term)
                    grad_k[token, stream, j] = T.Select(is_skipped, 0.0, k_term)
                    totals[j] += T.Select(is_skipped, 0.0, dot_grad * a * b)
                for j in T.Parallel(share):
                    terms = [each * T.float32(part[j]) for each, part in zip(gates, shares, strict=True)]
                    grad_v[token, stream * share + j] = T.Select(is_skipped, 0.0, sum_in_order(terms))
            T.copy(totals, partial[team, stream, 0])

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
    teams = min(tokens, max(1, _resident_blocks(shape.hidden) * config.get_num_sms() // shape.streams))
    grad_x = hidden_states.new_empty(hidden_states.shape)
    partial = hidden_states.new_empty((teams, shape.streams, shape.hidden), dtype=torch.float32)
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
    inputs = *_split_keys(kv, hidden_states), weight_fused, dot, gate_score, rstd_x, rstd_k
    grad_kv = kv.new_empty(kv.shape)
    gradients = _split_keys(grad_kv, hidden_states)
    grad_x, partial = backward(grad_out, hidden_states, inputs, clamp_value, image_token_mask, gradients)
    return grad_x, grad_kv, partial
