"""Reading and writing the streams of a residual. Every result is a weighted sum of rows, which `mix` spells once."""

from typing import Any, NamedTuple

import torch

import tilewright.language as T
from tilewright.ops._checks import FLOATS, by_token, check_integer, check_matrices, check_tensor
from tilewright.ops._launch import kernel_factory
from tilewright.ops._sums import sum_in_order
from tilewright.ops._tiling import cut_row, load_part, once

MOST_STREAMS = 8
THREADS = 128


class Streams(NamedTuple):
    count: int  # type: ignore[assignment]
    hidden: int
    dtype: torch.dtype

    def declare(self, tokens: Any) -> tuple[Any, Any]:
        """The types of a residual, and of a layer's input or output."""
        dtype = T.dtype(self.dtype)
        return T.Tensor((tokens, self.count, self.hidden), dtype), T.Tensor((tokens, self.hidden), dtype)


def read_streams(name: str, residual: torch.Tensor) -> tuple[tuple[int, ...], Streams]:
    leading, count, hidden = check_matrices(name, residual, FLOATS)
    return leading, Streams(check_integer(f"{name}.shape[-2]", count, 1, MOST_STREAMS), hidden, residual.dtype)


def read_weights(table: Any, *row: Any) -> list[Any]:
    return [once(table[(*row, index)]) for index in range(table.shape[-1])]


def read_post_weights(post: Any, comb: Any, token: Any) -> list[list[Any]]:
    """For the layer's output and then for each old stream, its weight in each new stream."""
    return [read_weights(post, token), *(read_weights(comb, token, old) for old in range(comb.shape[1]))]


def load_streams(x: Any, token: Any, left: Any, width: int) -> list[Any]:
    return [load_part(x, (token, index, left), width) for index in range(x.shape[1])]


def _weighted_sum(values: list[Any], weights: list[Any]) -> Any:
    total = T.ieee_mul(T.float32(values[0]), weights[0])
    for value, weight in zip(values[1:], weights[1:], strict=True):
        total = T.ieee_fmaf(T.float32(value), weight, total)
    return total


@T.macro
def mix(rows: list[Any], weights: list[Any]) -> Any:
    """Its roundings are spelled out, so that fused and unfused kernels give the same bits."""
    mixed = T.alloc_fragment(rows[0].shape, rows[0].dtype)
    for j in T.Parallel(*mixed.shape):
        mixed[j] = _weighted_sum([row[j] for row in rows], weights)
    return mixed


def mix_streams(rows: list[Any], weights: list[list[Any]]) -> list[Any]:
    return [mix(rows, list(column)) for column in zip(*weights, strict=True)]


@T.macro
def store_streams(streams: list[Any], out: Any, token: Any, left: Any) -> None:
    for index, stream in enumerate(streams):
        T.copy(stream, out[token, index, left])


@T.macro
def _add_dots(dots: Any, rows: list[Any], others: list[Any]) -> None:
    for j in T.Parallel(*rows[0].shape):
        for down, row in enumerate(rows):
            for across, other in enumerate(others):
                T.reducer_update(dots[down, across], T.float32(row[j]) * T.float32(other[j]))


@kernel_factory
def _expand_kernel(streams: Streams, is_backward: bool) -> Any:
    tokens = T.dynamic("tokens")
    Residual, Layer = streams.declare(tokens)
    parts, width, threads = cut_row(streams.hidden, THREADS)

    @T.prim_func
    def expand_to_mhc(x: Layer, o: Residual) -> None:
        with T.Kernel(tokens * parts, threads=threads) as block:
            token, left = block // parts, block % parts * width
            if is_backward:
                gradients = load_streams(o, token, left, width)
                for j in T.Parallel(width):
                    x[token, left + j] = sum_in_order([T.float32(gradient[j]) for gradient in gradients])
            else:
                store_streams([load_part(x, (token, left), width)] * streams.count, o, token, left)

    return expand_to_mhc


def expand_to_mhc_fwd(x: torch.Tensor, o: torch.Tensor) -> None:
    """Copy `x`, of (tokens, hidden), into each stream of `o`, of (tokens, streams, hidden)."""
    _expand_kernel(read_streams("o", o)[1], False)(x, o)


def expand_to_mhc_bwd(o_grad: torch.Tensor, x_grad: torch.Tensor) -> None:
    """Fill `x_grad` with the sum of the streams of `o_grad`."""
    tokens, _, hidden = check_tensor("o_grad", o_grad, (3,))
    _expand_kernel(read_streams("o_grad", o_grad)[1], True)(by_token("x_grad", x_grad, (tokens,), hidden), o_grad)


@T.macro
def apply_mix(x: Any, weights: Any, out: Any) -> None:
    """A whole kernel."""
    parts, width, threads = cut_row(x.shape[2], THREADS)
    with T.Kernel(x.shape[0] * parts, threads=threads) as block:
        token, left = block // parts, block % parts * width
        T.copy(mix(load_streams(x, token, left, width), read_weights(weights, token)), out[token, left])


@kernel_factory
def _apply_kernel(streams: Streams) -> Any:
    tokens = T.dynamic("tokens")
    Residual, Layer = streams.declare(tokens)

    @T.prim_func
    def mhc_pre_apply_mix(x: Residual, mix: T.Tensor((tokens, streams.count), T.float32), o: Layer) -> None:
        apply_mix(x, mix, o)

    return mhc_pre_apply_mix


def mhc_pre_apply_mix_fwd(x: torch.Tensor, mix: torch.Tensor, o: torch.Tensor) -> None:
    """Fill `o` with the sum of the streams of `x`, weighted by `mix`, which is float32 (tokens, streams)."""
    _apply_kernel(read_streams("x", x)[1])(x, mix, o)


@kernel_factory
def _apply_backward_kernel(streams: Streams, accumulates: bool) -> Any:
    tokens = T.dynamic("tokens")
    (Residual, Layer), Mix = streams.declare(tokens), T.Tensor((tokens, streams.count), T.float32)
    parts, width, threads = cut_row(streams.hidden, 4 * THREADS)

    @T.prim_func
    def mhc_pre_apply_mix_backward(x: Residual, o_grad: Layer, mix: Mix, x_grad: Residual, mix_grad: Mix) -> None:
        with T.Kernel(tokens, threads=threads) as token:
            weights = read_weights(mix, token)
            dots, totals = (
                T.alloc_reducer((1, streams.count), T.float32),
                T.alloc_fragment((1, streams.count), T.float32),
            )
            T.reducer_init(dots)
            for part in T.serial(parts):
                left = part * width
                incoming, rows = load_part(o_grad, (token, left), width), load_streams(x, token, left, width)
                earlier = load_streams(x_grad, token, left, width) if accumulates else None
                _add_dots(dots, [incoming], rows)
                for index, weight in enumerate(weights):
                    for j in T.Parallel(width):
                        share = T.float32(incoming[j]) * weight
                        x_grad[token, index, left + j] = share + T.float32(earlier[index][j]) if earlier else share
            T.finalize_reducer(dots, totals)
            T.copy(totals, mix_grad[token, 0])

    return mhc_pre_apply_mix_backward


def mhc_pre_apply_mix_bwd(
    o_grad: torch.Tensor, x: torch.Tensor, mix: torch.Tensor, x_grad: torch.Tensor, *, accumulate: bool = True
) -> torch.Tensor:
    """Add the gradient of `x` into `x_grad`, or without `accumulate` store it there. Returns the gradient of `mix`."""
    leading, streams = read_streams("x", x)
    mix_grad = x.new_empty((*leading, streams.count), dtype=torch.float32)
    _apply_backward_kernel(streams, bool(accumulate))(x, o_grad, mix, x_grad, mix_grad)
    return mix_grad


def _declare_post_mixes(tokens: Any, count: int) -> tuple[Any, Any]:
    return T.Tensor((tokens, count), T.float32), T.Tensor((tokens, count, count), T.float32)


@kernel_factory
def _post_kernel(streams: Streams) -> Any:
    tokens = T.dynamic("tokens")
    (Residual, Layer), (Post, Comb) = streams.declare(tokens), _declare_post_mixes(tokens, streams.count)
    parts, width, threads = cut_row(streams.hidden, THREADS)

    @T.prim_func
    def mhc_post(x: Layer, residual: Residual, post_layer_mix: Post, comb_res_mix: Comb, out: Residual) -> None:
        T.annotate_restrict_buffers(residual)  # The result may replace it.
        with T.Kernel(tokens * parts, threads=threads) as block:
            token, left = block // parts, block % parts * width
            rows = [load_part(x, (token, left), width), *load_streams(residual, token, left, width)]
            store_streams(mix_streams(rows, read_post_weights(post_layer_mix, comb_res_mix, token)), out, token, left)

    return mhc_post


def _flatten_post_inputs(
    tensors: tuple[torch.Tensor, ...], leading: tuple[int, ...], streams: Streams
) -> tuple[torch.Tensor, ...]:
    count, hidden, _ = streams
    names = "x", "residual", "post_layer_mix", "comb_res_mix"
    shapes = (hidden,), (count, hidden), (count, 1), (count, count)
    x, residual, post, comb = (
        by_token(name, x, leading, *shape) for name, x, shape in zip(names, tensors, shapes, strict=True)
    )
    return x, residual, post.squeeze(-1), comb


def mhc_post_fwd(
    x: torch.Tensor,
    residual: torch.Tensor,
    post_layer_mix: torch.Tensor,
    comb_res_mix: torch.Tensor,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The next residual: stream `n` is `post_layer_mix[n] * x` plus the sum of `comb_res_mix[m, n] * residual[m]`.

    Args:
        x: (..., hidden), a layer's output.
        residual: (..., streams, hidden).
        post_layer_mix: float32 (..., streams, 1).
        comb_res_mix: float32 (..., streams, streams).
    """
    leading, streams = read_streams("residual", residual)
    inputs = _flatten_post_inputs((x, residual.contiguous(), post_layer_mix, comb_res_mix), leading, streams)
    out = residual.new_empty(residual.shape) if out is None else out
    _post_kernel(streams)(*inputs, by_token("out", out, leading, streams.count, streams.hidden))
    return out


@kernel_factory
def _post_backward_kernel(streams: Streams) -> Any:
    tokens, count = T.dynamic("tokens"), streams.count
    (Residual, Layer), (Post, Comb) = streams.declare(tokens), _declare_post_mixes(tokens, count)
    parts, width, threads = cut_row(streams.hidden, 2 * THREADS)  # A block takes its parts one after another.

    @T.prim_func
    def mhc_post_backward(
        x: Layer,
        residual: Residual,
        post_layer_mix: Post,
        comb_res_mix: Comb,
        d_o: Residual,
        d_x: Layer,
        d_residual: Residual,
        d_post: Post,
        d_comb: Comb,
    ) -> None:
        with T.Kernel(tokens, threads=threads) as token:
            weights = read_post_weights(post_layer_mix, comb_res_mix, token)
            dots, totals = (
                T.alloc_reducer((count + 1, count), T.float32),
                T.alloc_fragment((count + 1, count), T.float32),
            )
            T.reducer_init(dots)
            for part in T.serial(parts):
                left = part * width
                incoming = load_streams(d_o, token, left, width)
                rows = [load_part(x, (token, left), width), *load_streams(residual, token, left, width)]
                _add_dots(dots, rows, incoming)
                T.copy(mix(incoming, weights[0]), d_x[token, left])
                store_streams([mix(incoming, row) for row in weights[1:]], d_residual, token, left)
            T.finalize_reducer(dots, totals)
            for i, j in T.Parallel(count + 1, count):
                if i == 0:
                    d_post[token, j] = totals[i, j]
                else:
                    d_comb[token, i - 1, j] = totals[i, j]

    return mhc_post_backward


def mhc_post_bwd(
    x: torch.Tensor, residual: torch.Tensor, post_layer_mix: torch.Tensor, comb_res_mix: torch.Tensor, d_o: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The gradients of the four inputs of `mhc_post_fwd`."""
    leading, streams = read_streams("residual", residual)
    check_tensor("d_o", d_o)
    given = x, residual.contiguous(), post_layer_mix, comb_res_mix
    inputs = _flatten_post_inputs(given, leading, streams)
    incoming = by_token("d_o", d_o.contiguous(), leading, streams.count, streams.hidden)
    gradients = [tensor.new_empty(tensor.shape) for tensor in inputs]
    _post_backward_kernel(streams)(*inputs, incoming, *gradients)
    return tuple(gradient.view(tensor.shape) for gradient, tensor in zip(gradients, given, strict=True))
