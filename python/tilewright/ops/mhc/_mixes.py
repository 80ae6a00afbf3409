"""From a token's projections to its mixes.

The projections are `streams` for reading the residual, `streams` for writing a layer's output, and `streams^2` for
mixing the residual with itself. Each kind has one scale, and each projection a base. The first two pass a sigmoid.
"""

from collections.abc import Callable
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops import _sums, config
from tilewright.ops._checks import check_integer, check_number, check_tensor
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops.mhc._streams import MOST_STREAMS
from tilewright.ops.utils import align, ceil_div, next_power_of_two

_TOKENS = 32  # To a block...
_SUMMED_TOKENS = 64  # ...and to each step of a block that sums gradients.
_THREADS = 128

Projection = Callable[[Any, Any], Any]  # Of a token and a column.


def count_projections(streams: int) -> int:
    return streams * (streams + 2)


def logits(projection: Projection, scale: Any, base: Any, kind: int, streams: int) -> Projection:
    """Those of one kind."""
    first = kind * streams
    return lambda token, j: T.ieee_fmaf(projection(token, first + j), scale[kind], base[first + j])


def _gate(logit: Any, factor: Any, floor: Any) -> Any:
    return T.ieee_fmaf(T.sigmoid(logit), factor, floor)


@T.macro
def _read_logits(logit: Projection, top: Any, width: int) -> Any:
    values = T.alloc_fragment((_TOKENS, width), T.float32)
    for i, j in T.Parallel(_TOKENS, width):
        values[i, j] = logit(top + i, j)
    return values


@T.macro
def store_gates(logit: Projection, out: Any, top: Any, rows: int, factor: Any, floor: Any) -> None:
    for i, j in T.Parallel(rows, out.shape[1]):
        out[top + i, j] = _gate(logit(top + i, j), factor, floor)


def _count_streams(name: str, mix: torch.Tensor) -> int:
    return check_integer(f"{name}.shape[1]", check_tensor(name, mix, (2,))[1], 1, MOST_STREAMS)


def _floats(*shape: Any) -> Any:
    return T.Tensor(shape, T.float32)


@kernel_factory
def _split_kernel(streams: int) -> Any:
    tokens, count = T.dynamic("tokens"), count_projections(streams)

    @T.prim_func
    def mhc_pre_split_mixes(
        input_mixes: _floats(tokens, count),
        mhc_scale: _floats(3),
        mhc_base: _floats(count),
        pre_layer_mix: _floats(tokens, streams),
        post_layer_mix: _floats(tokens, streams),
        comb_res_mix: _floats(tokens, streams * streams),
        post_factor: T.float32,
        pre_eps: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, _TOKENS), threads=_THREADS) as block:
            top = block * _TOKENS
            # All three are read before any is stored, so that the block waits for memory once.
            pre, post, comb = (
                _read_logits(logits(lambda *at: input_mixes[at], mhc_scale, mhc_base, kind, streams), top, width)
                for kind, width in enumerate((streams, streams, streams * streams))
            )
            T.copy(comb, comb_res_mix[top, 0])
            for i, j in T.Parallel(_TOKENS, streams):
                pre_layer_mix[top + i, j] = _gate(pre[i, j], 1.0, pre_eps)
                post_layer_mix[top + i, j] = _gate(post[i, j], post_factor, 0.0)

    return mhc_pre_split_mixes


def mhc_pre_split_mixes_fwd(
    input_mixes: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    pre_layer_mix: torch.Tensor,
    post_layer_mix: torch.Tensor,
    comb_res_mix: torch.Tensor,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> None:
    """Fill `sigmoid(z) + mhc_pre_eps`, `sigmoid(z) * mhc_post_mult_value` and `z`, for `z = mixes * scale + base`.

    All are float32 with one row to a token. The results have `streams`, `streams` and `streams^2` columns.
    """
    numbers = check_number("mhc_post_mult_value", mhc_post_mult_value), check_number("mhc_pre_eps", mhc_pre_eps)
    kernel = _split_kernel(_count_streams("pre_layer_mix", pre_layer_mix))
    kernel(input_mixes, mhc_scale, mhc_base, pre_layer_mix, post_layer_mix, comb_res_mix, *numbers)


@kernel_factory
def _head_kernel(streams: int) -> Any:
    tokens = T.dynamic("tokens")

    @T.prim_func
    def mhc_head_compute_mix(
        input_mix: strided("input_mix", (tokens, streams), T.float32),
        mhc_scale: _floats(1),
        mhc_base: _floats(streams),
        output_mix: _floats(tokens, streams),
        pre_eps: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, _TOKENS), threads=_THREADS) as block:
            logit = logits(lambda *at: input_mix[at], mhc_scale, mhc_base, 0, streams)
            store_gates(logit, output_mix, block * _TOKENS, _TOKENS, 1.0, pre_eps)

    return mhc_head_compute_mix


def mhc_head_compute_mix_fwd(
    input_mix: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    output_mix: torch.Tensor,
    mhc_pre_eps: float,
    token_block_size: int = 0,
) -> None:
    """The first result of `mhc_pre_split_mixes_fwd` alone. `token_block_size` is a hint that is not needed."""
    kernel = _head_kernel(_count_streams("input_mix", input_mix))
    kernel(input_mix, mhc_scale, mhc_base, output_mix, check_number("mhc_pre_eps", mhc_pre_eps))


@T.macro
def _backward(
    inputs: Any, scale: Any, base: Any, kinds: list[tuple[Any, Any]], gradients: Any, block: Any, blocks: Any
) -> tuple[Any, Any]:
    """`kinds` has each result's gradient, and the factor on its sigmoid or None. Returns the block's sums."""
    (tokens, count), streams = inputs.shape, kinds[0][0].shape[1]
    shape = (_SUMMED_TOKENS, next_power_of_two(count))  # Each thread then keeps to its own columns.
    values, arriving, by_scale, by_base = (T.alloc_fragment(shape, T.float32) for _ in range(4))
    factors, offsets = T.alloc_fragment(shape[1:], T.float32), T.alloc_fragment(shape[1:], T.float32)
    T.clear(by_scale)
    T.clear(by_base)

    def kind_of(j: Any) -> Any:
        return T.min(j // streams, len(kinds) - 1)

    for j in T.Parallel(shape[1]):
        factors[j], offsets[j] = scale[kind_of(j)], base[j]
    for tile in T.serial(block, T.ceildiv(tokens, _SUMMED_TOKENS), blocks):
        top = tile * _SUMMED_TOKENS
        T.copy(inputs[top, 0], values)
        for i, j in T.Parallel(*shape):  # A load gives zero outside its tensor, so one term is left.
            arriving[i, j] = _sums.sum_in_order(
                each[top + i, j - index * streams] for index, (each, _) in enumerate(kinds)
            )
        for i, j in T.Parallel(*shape):
            gate = T.sigmoid(T.ieee_fmaf(values[i, j], factors[j], offsets[j]))
            slope = T.alloc_var(T.float32, init=1.0)
            for index, (_, factor) in enumerate(kinds):
                if factor is not None:
                    slope = T.Select(kind_of(j) == index, gate * (1.0 - gate) * factor, slope)
            gradient = arriving[i, j] * slope
            gradients[top + i, j] = gradient * factors[j]
            by_scale[i, j] += gradient * values[i, j]
            by_base[i, j] += gradient

    sums = T.alloc_reducer((len(kinds),), T.float32)
    scale_sums, base_sums = T.alloc_fragment((len(kinds),), T.float32), T.alloc_fragment(shape[1:], T.float32)
    T.reducer_init(sums)
    for i, j in T.Parallel(*shape):
        for index, _ in enumerate(kinds):
            T.reducer_update(sums[index], T.Select(kind_of(j) == index, by_scale[i, j], 0.0))
    T.finalize_reducer(sums, scale_sums)
    T.reduce_sum(by_base, base_sums, dim=0)
    return scale_sums, base_sums


def _count_sums(streams: int) -> int:
    """Those of the bases and of the three scales, padded so that a row is read 16 bytes at a time."""
    return align(count_projections(streams) + 3, 4)


@kernel_factory
def _split_backward_kernel(streams: int) -> Any:
    (tokens, blocks), count = T.dynamic("tokens, blocks"), count_projections(streams)

    @T.prim_func
    def mhc_pre_split_mixes_backward(
        pre_layer_mix_grad: _floats(tokens, streams),
        post_layer_mix_grad: _floats(tokens, streams),
        comb_res_mix_grad: _floats(tokens, streams * streams),
        input_mixes: _floats(tokens, count),
        mhc_scale: _floats(3),
        mhc_base: _floats(count),
        input_mixes_grad: _floats(tokens, count),
        mhc_scale_grad: _floats(3),
        mhc_base_grad: _floats(count),
        partial: _floats(blocks, _count_sums(streams)),
        post_factor: T.float32,
    ) -> None:
        with T.Kernel(blocks, threads=2 * _THREADS) as block:
            kinds = [(pre_layer_mix_grad, 1.0), (post_layer_mix_grad, post_factor), (comb_res_mix_grad, None)]
            by_scale, by_base = _backward(input_mixes, mhc_scale, mhc_base, kinds, input_mixes_grad, block, blocks)
            for j in T.Parallel(count):
                partial[block, j] = by_base[j]
            T.copy(by_scale, partial[block, count])
        with T.Kernel(ceil_div(count + 3, _sums.COLUMNS), threads=_sums.THREADS) as block:
            sums = _sums.column_sums(partial, block * _sums.COLUMNS)
            for j in T.Parallel(_sums.COLUMNS):
                column = block * _sums.COLUMNS + j
                if column < count:
                    mhc_base_grad[column] = sums[j]
                else:
                    mhc_scale_grad[column - count] = sums[j]

    return mhc_pre_split_mixes_backward


def mhc_pre_split_mixes_bwd(
    pre_layer_mix_grad: torch.Tensor,
    post_layer_mix_grad: torch.Tensor,
    comb_res_mix_grad: torch.Tensor,
    input_mixes: torch.Tensor,
    post_layer_mix: torch.Tensor | None,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    input_mixes_grad: torch.Tensor,
    mhc_scale_grad: torch.Tensor,
    mhc_base_grad: torch.Tensor,
    mhc_post_mult_value: float,
) -> None:
    """Fill the three gradients. `post_layer_mix` is computed again, so it may be None."""
    streams = _count_streams("pre_layer_mix_grad", pre_layer_mix_grad)
    blocks = min(config.get_num_sms(), ceil_div(pre_layer_mix_grad.shape[0], _SUMMED_TOKENS))
    partial = pre_layer_mix_grad.new_empty((blocks, _count_sums(streams)), dtype=torch.float32)
    inputs = pre_layer_mix_grad, post_layer_mix_grad, comb_res_mix_grad, input_mixes, mhc_scale, mhc_base
    factor = check_number("mhc_post_mult_value", mhc_post_mult_value)
    _split_backward_kernel(streams)(*inputs, input_mixes_grad, mhc_scale_grad, mhc_base_grad, partial, factor)


@kernel_factory
def _head_backward_kernel(streams: int, sums_blocks: bool) -> Any:
    tokens, blocks = T.dynamic("tokens, blocks")

    @T.prim_func
    def mhc_head_compute_mix_backward(
        output_mix_grad: _floats(tokens, streams),
        input_mix: strided("input_mix", (tokens, streams), T.float32),
        mhc_scale: _floats(1),
        mhc_base: _floats(streams),
        input_mix_grad: _floats(tokens, streams),
        mhc_scale_grad_partial: _floats(blocks, 1),
        mhc_base_grad_partial: _floats(blocks, streams),
        scale_grad: _floats(1),
        base_grad: _floats(streams),
    ) -> None:
        with T.Kernel(blocks, threads=_THREADS) as block:
            kinds = [(output_mix_grad, 1.0)]
            by_scale, by_base = _backward(input_mix, mhc_scale, mhc_base, kinds, input_mix_grad, block, blocks)
            T.copy(by_scale, mhc_scale_grad_partial[block, 0])
            T.copy(by_base, mhc_base_grad_partial[block, 0])
        if sums_blocks:
            _sums.sum_rows(mhc_scale_grad_partial, scale_grad)
            _sums.sum_rows(mhc_base_grad_partial, base_grad)

    return mhc_head_compute_mix_backward


def mhc_head_compute_mix_bwd(
    output_mix_grad: torch.Tensor,
    input_mix: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    input_mix_grad: torch.Tensor,
    mhc_scale_grad_partial: torch.Tensor,
    mhc_base_grad_partial: torch.Tensor,
    num_sms: int,
    token_block_size: int = 0,
) -> None:
    """Fill the three gradients. The last two have `num_sms` rows, which remain to be summed."""
    rows = check_tensor("mhc_scale_grad_partial", mhc_scale_grad_partial, (2,))[0]
    check_integer("mhc_scale_grad_partial.shape[0]", rows, check_integer("num_sms", num_sms), num_sms)
    results = input_mix_grad, mhc_scale_grad_partial, mhc_base_grad_partial
    kernel = _head_backward_kernel(_count_streams("input_mix", input_mix), False)
    kernel(output_mix_grad, input_mix, mhc_scale, mhc_base, *results, None, None)


def head_gradients(
    incoming: torch.Tensor, inputs: torch.Tensor, scale: torch.Tensor, base: torch.Tensor
) -> list[torch.Tensor]:
    """`mhc_head_compute_mix_bwd`, with the sums finished."""
    (tokens, streams), blocks = inputs.shape, config.get_num_sms()
    shapes = (tokens, streams), (blocks, 1), (blocks, streams), (1,), (streams,)
    results = [inputs.new_empty(shape) for shape in shapes]
    _head_backward_kernel(streams, True)(incoming, inputs, scale, base, *results)
    return [results[0], *results[3:]]
