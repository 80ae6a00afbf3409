"""Replaying several layers in one call. It uses the single passes' macros, and gives the same bits."""

from collections.abc import Sequence
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import by_token, check_tensor, require
from tilewright.ops._launch import kernel_factory, upload
from tilewright.ops._tiling import cut_row, load_part
from tilewright.ops.mhc._streams import (
    THREADS,
    Streams,
    load_streams,
    mix,
    mix_streams,
    read_post_weights,
    read_streams,
    read_weights,
    store_streams,
)

ALIGNMENT = 16  # Bytes, of the tensors in a list.
LAYERS_AHEAD = 4


def _entry(buffer: Any, index: Any) -> Any:
    return buffer[(index, *[slice(None)] * (len(buffer.shape) - 1))]


@T.macro
def _load_weights(mixes: Any, token: Any) -> Any:
    weights = T.alloc_fragment(mixes.shape[1:], T.float32)
    T.copy(_entry(mixes, token), weights)
    return weights


@kernel_factory
def _recompute_kernel(streams: Streams) -> Any:
    """A row of the table has the addresses of one layer's tensors, in the order of the operator's lists.

    Each layer waits for the one before, so the loads of several layers are issued together, ahead of their turns.
    """
    (tokens, layers), (count, hidden, dtype) = T.dynamic("tokens, layers"), streams
    parts, width, threads = cut_row(hidden, 2 * THREADS)
    mixes = {"pre": (count,), "post": (count,), "comb": (count, count)}
    shapes = mixes | {"output": (hidden,), "input": (hidden,), "residual": (count, hidden)}
    columns = "pre", "output", "post", "comb", "input", "residual"

    @T.macro
    def tensor(table: Any, layer: Any, name: str) -> Any:
        address = table[layer, columns.index(name)]
        T.assume(address % ALIGNMENT == 0)
        return T.make_tensor(address, (tokens, *shapes[name]), T.float32 if name in mixes else T.dtype(dtype))

    @T.prim_func
    def mhc_multilayer_recompute(
        initial_residual: streams.declare(tokens)[0], table: T.Tensor((layers, 6), T.int64), finished: T.int32
    ) -> None:
        with T.Kernel(tokens * parts, threads=threads) as block:
            token, left = block // parts, block % parts * width
            rows = load_streams(initial_residual, token, left, width)
            pre, post, comb = (T.alloc_shared((LAYERS_AHEAD, *shape), T.float32) for shape in mixes.values())
            for group in T.serial(T.ceildiv(finished, LAYERS_AHEAD)):
                ahead = [T.min(group * LAYERS_AHEAD + step, finished - 1) for step in range(LAYERS_AHEAD)]
                outputs = [load_part(tensor(table, layer, "output"), (token, left), width) for layer in ahead]
                loaded = [[_load_weights(tensor(table, layer, name), token) for name in mixes] for layer in ahead]
                for step, of_layer in enumerate(loaded):
                    for weights, staged in zip(of_layer, (pre, post, comb), strict=True):
                        T.copy(weights, _entry(staged, step))
                for step, output in enumerate(outputs):
                    layer = group * LAYERS_AHEAD + step
                    if layer < finished:
                        T.copy(mix(rows, read_weights(pre, step)), tensor(table, layer, "input")[token, left])
                        fresh = mix_streams([output, *rows], read_post_weights(post, comb, step))
                        store_streams(fresh, tensor(table, layer, "residual"), token, left)
                        for new, old in zip(fresh, rows, strict=True):
                            T.copy(new, old)
            if finished < layers:
                last = read_weights(tensor(table, finished, "pre"), token)
                T.copy(mix(rows, last), tensor(table, finished, "input")[token, left])

    return mhc_multilayer_recompute


def mhc_multilayer_recompute(
    initial_residual: torch.Tensor,
    pre_mix_list: Sequence[torch.Tensor],
    layer_output_list: Sequence[torch.Tensor],
    post_mix_list: Sequence[torch.Tensor],
    comb_mix_list: Sequence[torch.Tensor],
    layer_input_list: Sequence[torch.Tensor],
    residual_list: Sequence[torch.Tensor],
) -> None:
    """Replay `mhc_pre_apply_mix` and `mhc_post` through several layers, and fill the last two lists.

    The residual stays in registers. The last layer may lack its output, its two later mixes and its residual.
    """
    leading, streams = read_streams("initial_residual", initial_residual)
    count, hidden, dtype = streams
    layers, finished = len(pre_mix_list), len(layer_output_list)
    require(layers > 0, "`pre_mix_list` must not be empty")
    require(layers - finished in (0, 1), "`layer_output_list` must be as long as `pre_mix_list`, or shorter by one")
    columns = (
        ("pre_mix_list", pre_mix_list, layers, (count, 1), torch.float32),
        ("layer_output_list", layer_output_list, finished, (hidden,), dtype),
        ("post_mix_list", post_mix_list, finished, (count, 1), torch.float32),
        ("comb_mix_list", comb_mix_list, finished, (count, count), torch.float32),
        ("layer_input_list", layer_input_list, layers, (hidden,), dtype),
        ("residual_list", residual_list, finished, (count, hidden), dtype),
    )
    table, device = [[0] * len(columns) for _ in range(layers)], initial_residual.device
    for column, (name, tensors, length, shape, wanted) in enumerate(columns):
        require(len(tensors) == length, f"`{name}` must have {length} tensors, not {len(tensors)}")
        for layer, tensor in enumerate(tensors):
            check_tensor(f"{name}[{layer}]", tensor, dtypes=(wanted,))
            address = table[layer][column] = by_token(f"{name}[{layer}]", tensor, leading, *shape).data_ptr()
            is_placed = tensor.device == device and address % ALIGNMENT == 0
            where = f"aligned to {ALIGNMENT} bytes, on the device of `initial_residual`"
            require(is_placed, f"`{name}[{layer}]` must be {where}")
    residual = by_token("initial_residual", initial_residual, leading, count, hidden)
    _recompute_kernel(streams)(residual, upload(table, device), finished)
