"""SwiGLU, alone and fused with a cast."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import FLOATS, check_choice, check_number, check_tensor, check_together, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import alloc_tile, tile_matrix
from tilewright.ops._versions import also_takes, has_weights_by_token
from tilewright.ops.quant._cast_back import PLAIN_FORMATS
from tilewright.ops.quant._quantize import alloc_for_transposing, tile_for_transposing
from tilewright.ops.quant._scaling import UNUSED, QuantTensor, Scaling, column_groups, output_scaling, row_groups
from tilewright.ops.quant._swiglu import (
    Options,
    activate,
    declare_weights,
    find_owned_rows,
    flatten_weights,
    load_halves,
    read_options,
    slot_of,
    split_width,
)
from tilewright.ops.quant._swiglu_backward import swiglu_backward
from tilewright.ops.quant._tile_scales import store_quantized
from tilewright.ops.utils import dtype_to_str, str_to_dtype


@T.macro
def _count_clamped(gate: Any, up: Any, owned: Any, limit: Any, width: Any, counts: Any) -> None:
    """`width` is how many of the tile's columns exist."""
    partial = T.alloc_reducer((4,), T.int32)
    totals = T.alloc_fragment((4,), T.int32)
    T.reducer_init(partial)
    for i, j in T.Parallel(*gate.shape):
        if owned[i] and j < width:
            for kind, holds in enumerate((gate[i, j] > limit, up[i, j] > limit, up[i, j] < -limit, True)):
                T.reducer_update(partial[kind], T.int32(holds))
    T.finalize_reducer(partial, totals)
    for kind in T.Parallel(4):
        if kind < counts.shape[0] and totals[kind] != 0:
            T.atomic_add(counts[kind], T.int64(totals[kind]))


@kernel_factory
def _kernel(
    hidden: int, dtype: torch.dtype, out_dtype: torch.dtype, scaling: Scaling, options: Options, counts: int
) -> Any:
    tokens = T.dynamic("tokens")
    run = 8 if scaling is UNUSED else 16
    tiling = tile_matrix(hidden, scaling.block, 4096 if counts else 128 * run, run=run)

    @T.prim_func
    def swiglu_forward(
        x: strided("x", (tokens, 2 * hidden), dtype),
        out: T.Tensor((tokens, hidden), T.dtype(out_dtype) if scaling is UNUSED else scaling.dtype),
        sf: scaling.declare("sf", tokens, hidden),
        floor: T.float32,
        clamped_count: T.Tensor((counts,), T.int64),
        psum_num_tokens_per_expert: T.Tensor((options.experts,), T.int32),
        topk_weights: declare_weights(options, tokens),
        pos_to_token_topk: T.Tensor((tokens,), T.int32),
        routed_scaling_factor: T.float32,
        clamp_value: T.float32,
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            # The gaps between experts are computed like any row: finding them would take longer.
            if not options.experts or top < psum_num_tokens_per_expert[options.experts - 1]:
                gate, up = load_halves(x, tiling.shape, top, left)
                tile = alloc_tile(tiling, T.float32)
                for i, j in T.Parallel(*tiling.shape):
                    # Dividing 0 takes a slow path, and rows past the last token read as 0.
                    opened = gate[i, j] if scaling is UNUSED else T.Select(top + i < tokens, gate[i, j], 1)
                    value = activate(opened, up[i, j], clamp_value if options.is_clamped else None)
                    if options.is_weighted:
                        weight = topk_weights[slot_of(top + i, pos_to_token_topk, options)]
                        tile[i, j] = value * (weight * routed_scaling_factor)
                    else:
                        tile[i, j] = value
                if scaling is UNUSED:
                    T.copy(tile, out[top, left])
                else:
                    for i, j in T.Parallel(*tiling.shape):
                        tile[i, j] = T.Select(left + j < hidden, tile[i, j], 0.0)
                    store_quantized(tile, out, sf, scaling, floor, top, left)
                if counts:
                    owned = find_owned_rows(psum_num_tokens_per_expert, options, top, tiling.rows, tokens)
                    _count_clamped(gate, up, owned, clamp_value, hidden - left, clamped_count)

    return swiglu_forward


def _forward(
    x: torch.Tensor,
    fmt: str,
    scaling: Scaling,
    clamped_count: torch.Tensor | None,
    *optional: Any,
    kinds: int = 4,
    floor: float | None = None,
) -> QuantTensor:
    tokens, width = check_tensor("x", x, (2,), FLOATS)
    hidden = split_width(width)
    options, values = read_options(*optional)
    require(clamped_count is None or options.is_clamped, "`clamped_count` needs a `clamp_value`")
    if scaling is UNUSED:
        out, scales = x.new_empty((tokens, hidden), dtype=str_to_dtype(fmt)), None
    else:
        out, scales = scaling.new_data(x, tokens, hidden), scaling.new_scales(x, tokens, hidden)
    kernel = _kernel(hidden, x.dtype, out.dtype, scaling, options, 0 if clamped_count is None else kinds)
    kernel(x, out, scaling.argument(scales), check_number("sf_clamp_min", floor, scaling.floor), clamped_count, *values)
    return out, scales


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weights: Any, fmt: str, psum: Any, *rest: Any) -> torch.Tensor:
        context.save_for_backward(x, psum, weights)
        context.numbers = rest[:2]
        return swiglu_forward(x, fmt, psum, weights, *rest)

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, *optional = context.saved_tensors + context.numbers
        gradients = swiglu_backward(x, with_dense_rows(incoming), dtype_to_str(x.dtype), *optional)
        return gradients + (None,) * (len(context.needs_input_grad) - len(gradients))


def swiglu_forward(
    x: torch.Tensor,
    fmt: str,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    clamped_count: torch.Tensor | None = None,
) -> torch.Tensor:
    """`g / (1 + exp(-g)) * u` in float32, where a row of `x` is `g` and then `u`.

    Args:
        x: (tokens, 2 * hidden).
        fmt: "bf16", "fp16" or "fp32".
        psum_num_tokens_per_expert: int32. Expert `e` owns the rows from `psum[e - 1]`, rounded up to the token
            alignment, until `psum[e]`. The result in other rows is unspecified.
        topk_weights: float32 (tokens,). Each row is multiplied by its weight times `routed_scaling_factor`.
        clamp_value: Bounds `g` above, and `u` on both sides.
        clamped_count: int64 (4,). To it are added the numbers of `g` high, `u` high, `u` low and all owned elements.
    """
    check_choice("fmt", fmt, PLAIN_FORMATS)
    if wants_gradient(x, topk_weights):
        rest = routed_scaling_factor, clamp_value, clamped_count
        return _Swiglu.apply(x, topk_weights, fmt, psum_num_tokens_per_expert, *rest)
    optional = psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value
    return _forward(x, fmt, UNUSED, clamped_count, *optional)[0]


def _cast_with_weights_by_token(
    x: torch.Tensor,
    fmt: str,
    num_per_channels: int,
    pos_to_token_topk: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    pos_to_expert: torch.Tensor | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    swiglu_clamp_value: float | None = None,
    clamped_count: torch.Tensor | None = None,
    sf_clamp_min: float | None = None,
) -> QuantTensor:
    """`pos_to_expert` only says which rows of the result are unspecified."""
    check_together(pos_to_token_topk=pos_to_token_topk, topk_weights=topk_weights)
    group = row_groups(num_per_channels or check_tensor("x", x, (2,))[1] // 2)
    scaling = output_scaling(fmt, group, use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0)
    weights = None if topk_weights is None else flatten_weights("topk_weights", topk_weights)
    optional = None, weights, None, swiglu_clamp_value, pos_to_token_topk
    return _forward(x, fmt, scaling, clamped_count, *optional, kinds=3, floor=sf_clamp_min)


@also_takes(_cast_with_weights_by_token, when=has_weights_by_token(4))
def swiglu_forward_and_per_token_cast(
    x: torch.Tensor,
    fmt: str,
    num_per_channels: int,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    clamp_value: float | None = None,
    clamped_count: torch.Tensor | None = None,
) -> QuantTensor:
    """`per_token_cast` of the float32 result of `swiglu_forward`."""
    scaling = output_scaling(
        fmt, row_groups(num_per_channels), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    optional = psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value
    return _forward(x, fmt, scaling, clamped_count, *optional)


@kernel_factory
def _per_channel_kernel(hidden: int, dtype: torch.dtype, scaling: Scaling, is_clamped: bool, transposes: bool) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_for_transposing(hidden, scaling)

    @T.prim_func
    def swiglu_per_channel(
        x: strided("x", (tokens, 2 * hidden), dtype),
        out: T.Tensor((hidden, tokens) if transposes else (tokens, hidden), scaling.dtype),
        sf: scaling.declare("sf", tokens, hidden),
        floor: T.float32,
        swiglu_clamp_value: T.float32,
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            tile = alloc_for_transposing(tiling.shape)
            gate, up = load_halves(x, tiling.shape, top, left)
            for i, j in T.Parallel(*tiling.shape):
                tile[i, j] = T.cast(activate(gate[i, j], up[i, j], swiglu_clamp_value if is_clamped else None), x.dtype)
            store_quantized(tile, out, sf, scaling, floor, top, left, is_transposed=transposes, is_shared=True)

    return swiglu_per_channel


def swiglu_forward_and_per_channel_cast_and_transpose(
    x: torch.Tensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    without_transpose: bool = False,
    swiglu_clamp_value: float | None = None,
) -> QuantTensor:
    """`per_channel_cast_and_transpose` of `swiglu_forward`, whose result is first rounded to the dtype of `x`."""
    check_choice("fmt", fmt, ("e4m3",))
    tokens, width = check_tensor("x", x, (2,), FLOATS)
    hidden = split_width(width)
    scaling = output_scaling(fmt, column_groups(num_per_tokens), round_sf=round_sf)
    out = scaling.new_data(x, *((tokens, hidden) if without_transpose else (hidden, tokens)))
    scales = scaling.new_scales(x, tokens, hidden)
    kernel = _per_channel_kernel(hidden, x.dtype, scaling, swiglu_clamp_value is not None, not without_transpose)
    kernel(x, out, scales, scaling.floor, check_number("swiglu_clamp_value", swiglu_clamp_value, 0.0))
    return out, scales
