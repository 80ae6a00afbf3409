"""The gradients of SwiGLU."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import FLOATS, check_choice, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import alloc_tile, tile_matrix
from tilewright.ops._versions import also_takes, tensor_at
from tilewright.ops.quant._cast_back import PLAIN_FORMATS
from tilewright.ops.quant._scaling import (
    UNUSED,
    Quantized,
    QuantTensor,
    Scaling,
    output_scaling,
    read_quantized,
    row_groups,
)
from tilewright.ops.quant._swiglu import (
    Options,
    clamp,
    declare_weights,
    find_owned_rows,
    flatten_weights,
    load_halves,
    read_options,
    slot_of,
    split_width,
)
from tilewright.ops.quant._tile_scales import scale_at, store_quantized
from tilewright.ops.utils import str_to_dtype


@kernel_factory
def _kernel(
    hidden: int, dtypes: tuple[torch.dtype, ...], source: Scaling, scaling: Scaling, options: Options, recomputes: bool
) -> Any:
    tokens = T.dynamic("tokens")
    dtype, gradient_dtype, out_dtype = map(T.dtype, dtypes)
    is_quantized = scaling is not UNUSED
    # Tiles must not overhang, or the gate's gradient would be stored over that of `up`.
    if is_quantized:  # Its codes are bytes, so a thread takes a run of 16.
        tiling = tile_matrix(hidden, scaling.block, 4096, may_overhang=False, run=16, most_columns=4096)
        tiling = tiling._replace(threads=256)
    else:
        tiling = tile_matrix(hidden, scaling.block, 1024, may_overhang=False)
    # A weight's gradient is a sum along its row, so one block then visits the whole row.
    visits = tiling.across if options.is_weighted else 1
    Weights = declare_weights(options, tokens)

    @T.prim_func
    def swiglu_backward(
        x: strided("x", (tokens, 2 * hidden), source.dtype if is_quantized else dtype),
        x_sf: source.declare("x_sf", tokens, 2 * hidden),
        act_x_grad: strided("act_x_grad", (tokens, hidden), gradient_dtype),
        x_grad: T.Tensor((tokens, 2 * hidden), out_dtype),
        out: T.Tensor((tokens, 2 * hidden), scaling.dtype),
        sf: scaling.declare("sf", tokens, 2 * hidden),
        floor: T.float32,
        weight_grad: Weights,
        activation: T.Tensor((tokens, hidden), out_dtype),
        psum_num_tokens_per_expert: T.Tensor((options.experts,), T.int32),
        topk_weights: Weights,
        pos_to_token_topk: T.Tensor((tokens,), T.int32),
        routed_scaling_factor: T.float32,
        clamp_value: T.float32,
    ) -> None:
        with T.Kernel(tiling.blocks(tokens) // visits, threads=tiling.threads) as block:
            top, first = (block * tiling.rows, 0) if options.is_weighted else tiling.corner(block)
            limit = clamp_value if options.is_clamped else None
            incoming = alloc_tile(tiling, gradient_dtype)
            gate_grad, up_grad, outputs, products = (T.alloc_fragment(tiling.shape, T.float32) for _ in range(4))
            if options.is_weighted:
                owned = find_owned_rows(psum_num_tokens_per_expert, options, top, tiling.rows, tokens)
                weights = T.alloc_fragment((tiling.rows,), T.float32)
                for i in T.Parallel(tiling.rows):
                    weight = topk_weights[slot_of(top + i, pos_to_token_topk, options)]
                    weights[i] = T.Select(owned[i], weight * routed_scaling_factor, 0.0)
                T.clear(products)

            for visit in T.serial(visits):
                left = first + visit * tiling.columns
                gate, up = load_halves(x, tiling.shape, top, left)
                T.copy(act_x_grad[top, left], incoming)
                for i, j in T.Parallel(*tiling.shape):
                    free_g, free_u, gradient = T.float32(gate[i, j]), T.float32(up[i, j]), T.float32(incoming[i, j])
                    given_g = free_g * scale_at(x_sf, source, top + i, left + j) if is_quantized else free_g
                    given_u = free_u * scale_at(x_sf, source, top + i, hidden + left + j) if is_quantized else free_u
                    g, u = clamp(given_g, given_u, limit)
                    denominator = 1.0 + T.exp(-g)
                    sigmoid = 1.0 / denominator
                    common = (gradient * weights[i] if options.is_weighted else gradient) * sigmoid
                    stops_g = options.is_clamped and given_g > clamp_value
                    stops_u = options.is_clamped and T.abs(given_u) > clamp_value
                    gate_grad[i, j] = T.Select(stops_g, 0.0, common * u * T.ieee_fmaf(g, 1.0 - sigmoid, 1.0))
                    up_grad[i, j] = T.Select(stops_u, 0.0, common * g)
                    # Only a value that is returned has to match the forward pass in every bit.
                    value = (g / denominator if recomputes else g * sigmoid) * u
                    if recomputes:
                        outputs[i, j] = value * weights[i] if options.is_weighted else value
                    if options.is_weighted:
                        products[i, j] += gradient * value
                for half, start in ((gate_grad, left), (up_grad, hidden + left)):
                    T.copy(half, x_grad[top, start])
                    if is_quantized:
                        store_quantized(half, out, sf, scaling, floor, top, start)
                if recomputes:
                    T.copy(outputs, activation[top, left])

            if options.is_weighted:
                sums = T.alloc_fragment((tiling.rows,), T.float32)
                T.reduce_sum(products, sums, dim=1)
                for i in T.Parallel(tiling.rows):
                    if top + i < tokens:
                        slot = slot_of(top + i, pos_to_token_topk, options)
                        weight_grad[slot] = T.Select(owned[i], sums[i], 0.0) * routed_scaling_factor

    return swiglu_backward


def _backward(
    x: Quantized, act_x_grad: torch.Tensor, dtype: torch.dtype, scaling: Scaling, recomputes: bool, *optional: Any
) -> tuple[Any, ...]:
    data, x_sf, source, tokens, width = x
    hidden = split_width(width)
    require(hidden % scaling.block[1] == 0, "`num_per_channels` must divide each half of a row of `x`")
    gradient = _flatten_batch("act_x_grad", act_x_grad)
    options, values = read_options(*optional)
    x_grad = data.new_empty((tokens, width), dtype=dtype)
    pair = (
        None if scaling is UNUSED else (scaling.new_data(data, tokens, width), scaling.new_scales(data, tokens, width))
    )
    weight_grad = data.new_empty((tokens,), dtype=torch.float32) if options.is_weighted else None
    if options.is_gathered:
        weight_grad = torch.zeros_like(optional[1])  # A slot with no expert has no row.
    activation = x_grad.new_empty((tokens, hidden)) if recomputes else None
    out, scales = pair or (None, None)
    kernel = _kernel(hidden, (data.dtype, gradient.dtype, dtype), source, scaling, options, bool(recomputes))
    kernel(data, x_sf, gradient, x_grad, out, scaling.argument(scales), scaling.floor, weight_grad, activation, *values)
    return tuple(result for result in (x_grad, pair, weight_grad, activation) if result is not None)


def _flatten_batch(name: str, tensor: torch.Tensor) -> torch.Tensor:
    return tensor if len(check_tensor(name, tensor, (2, 3), FLOATS)) == 2 else tensor.flatten(0, 1)


def swiglu_backward(
    x: torch.Tensor,
    act_x_grad: torch.Tensor,
    fmt: str,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    do_recompute: bool = False,
) -> tuple[torch.Tensor, ...]:
    """The gradient of `x`; then that of `topk_weights`, if given; then the forward result, if `do_recompute`.

    The arguments are those of `swiglu_forward`. Rows that no expert owns must be zero in `x` and `act_x_grad`.
    """
    check_choice("fmt", fmt, PLAIN_FORMATS)
    rows = _flatten_batch("x", x)
    optional = psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value
    source = Quantized(rows, None, UNUSED, *rows.shape)
    return _backward(source, act_x_grad, str_to_dtype(fmt), UNUSED, do_recompute, *optional)


def _cast_with_weights_by_token(
    x: QuantTensor,
    grad_out: torch.Tensor,
    weight: torch.Tensor,
    pos_to_token_topk: torch.Tensor,
    token_topk_to_pos: torch.Tensor,
    num_per_channels: int,
    round_sf: bool = False,
    swiglu_clamp_value: float | None = None,
) -> tuple[Any, ...]:
    """`token_topk_to_pos` says nothing that `pos_to_token_topk` does not."""
    check_tensor("pos_to_token_topk", pos_to_token_topk)
    scaling = output_scaling("e4m3", row_groups(num_per_channels), round_sf=round_sf)
    data, scales = check_pair("x", x)
    source = read_quantized(
        "x", (data.flatten(0, 1) if len(check_tensor("x[0]", data)) == 3 else data, scales), scaling.block
    )
    optional = None, flatten_weights("weight", weight), None, swiglu_clamp_value, pos_to_token_topk
    x_grad, pair, weight_grad, activation = _backward(source, grad_out, torch.bfloat16, scaling, True, *optional)
    return activation, pair, x_grad, weight_grad.view(weight.shape)


@also_takes(_cast_with_weights_by_token, when=tensor_at(2))
def swiglu_backward_and_per_token_cast(
    x: QuantTensor,
    act_x_grad: torch.Tensor,
    fmt: str,
    num_per_channels: int,
    psum_num_tokens_per_expert: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    routed_scaling_factor: float | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    clamp_value: float | None = None,
    do_recompute: bool = False,
) -> tuple[Any, ...]:
    """`swiglu_backward` into bfloat16 for a quantised `x`, with the quantised gradient of `x` as a second result."""
    scaling = output_scaling(
        fmt, row_groups(num_per_channels), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    optional = psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value
    return _backward(
        read_quantized("x", x, scaling.block), act_x_grad, torch.bfloat16, scaling, do_recompute, *optional
    )
