"""The top-k gate, SwiGLU, RMSNorm and rotary embedding."""

import math
from typing import Any

import torch

import tilewright.ascend.language as T
from tilewright.ops import config, transform
from tilewright.ops._ascend._tiles import (
    ROW_UNIT,
    THREADS,
    alloc_stage,
    check_scaling,
    cut,
    each_tile,
    elements_that_fit,
    lacks,
    load,
    quantize_tile,
)
from tilewright.ops._launch import back_end, strided
from tilewright.ops.moe import _topk
from tilewright.ops.quant import _norm_forward, _swiglu, _swiglu_forward
from tilewright.ops.quant._scaling import UNUSED, Scaling
from tilewright.ops.utils import align, ceil_div


@back_end("npu", _topk._experts_kernel)
def _gate(experts: int, count: int, dtype: torch.dtype) -> Any:
    tokens = T.dynamic("tokens")
    slots, columns = align(count, 4), align(experts, ROW_UNIT)
    rows = min(elements_that_fit(columns * dtype.itemsize + slots * 8), 64)  # More would leave cores idle.
    lacks(f"choosing {count} of {experts} experts", rows == 0)

    @T.prim_func
    def topk_gate(scores: strided("scores", (tokens, experts), dtype), out: T.Tensor((tokens, count), T.int64)) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            for block in each_tile(T.ceildiv(tokens, rows), core):
                values, chosen = load(scores, (block * rows, 0), (rows, columns)), alloc_stage((rows, slots), T.int64)
                with T.SimtVF(THREADS):
                    # A key holds the column too, so each round takes the largest that is below the last one taken.
                    last, best = T.alloc_fragment((rows,), T.int64), T.alloc_reducer((rows,), T.int64, op="max")
                    T.fill(last, T.max_value(T.int64))
                    for place in T.serial(count):
                        T.reducer_init(best)
                        for i, j in T.Parallel(rows, experts):
                            key = T.int64(_topk.sort_key(values[i, j])) * 2**32 + (experts - j)
                            if key < last[i]:
                                T.reducer_update(best[i], key)
                        T.finalize_reducer(best, last)
                        for i in T.Parallel(rows):
                            chosen[i, place] = experts - last[i] % 2**32
                T.copy(chosen[:, :count], out[block * rows, 0])

    return topk_gate


@back_end("npu", _swiglu_forward._kernel)
def _activation(
    hidden: int, dtype: torch.dtype, out_dtype: torch.dtype, scaling: Scaling, options: _swiglu.Options, counts: int
) -> Any:
    check_scaling(scaling)
    tokens = T.dynamic("tokens")
    tiling = cut(hidden, 2 * dtype.itemsize + out_dtype.itemsize, scaling.block[1])

    @T.prim_func
    def swiglu_forward(
        x: strided("x", (tokens, 2 * hidden), dtype),
        out: T.Tensor((tokens, hidden), T.dtype(out_dtype)),
        sf: scaling.declare("sf", tokens, hidden),
        floor: T.float32,
        clamped_count: T.Tensor((counts,), T.int64),
        psum_num_tokens_per_expert: T.Tensor((options.experts,), T.int32),
        topk_weights: _swiglu.declare_weights(options, tokens),
        pos_to_token_topk: T.Tensor((tokens,), T.int32),
        routed_scaling_factor: T.float32,
        clamp_value: T.float32,
    ) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            for block in each_tile(tiling.blocks(tokens), core):
                top, left = tiling.corner(block)
                gate, up = load(x, (top, left), tiling.shape), load(x, (top, hidden + left), tiling.shape)
                results = alloc_stage(tiling.shape, out.dtype)
                with T.SimtVF(tiling.threads):
                    tile = results if scaling is UNUSED else T.alloc_fragment(tiling.shape, T.float32)
                    for i, j in T.Parallel(*tiling.shape):
                        value = _swiglu.activate(gate[i, j], up[i, j], clamp_value if options.is_clamped else None)
                        slot = _swiglu.slot_of(top + i, pos_to_token_topk, options)
                        weight = topk_weights[slot] * routed_scaling_factor if options.is_weighted else 1.0
                        tile[i, j] = T.Select(left + j < hidden, value * weight, 0.0)
                    if scaling is not UNUSED:
                        quantize_tile(tile, results, sf, scaling, floor, (top, left))
                    if counts:
                        owned = _swiglu.find_owned_rows(psum_num_tokens_per_expert, options, top, tiling.rows, tokens)
                        _swiglu_forward._count_clamped(gate, up, owned, clamp_value, hidden - left, clamped_count)
                T.copy(results, out[top, left])

    return swiglu_forward


@back_end("npu", _norm_forward._kernel)
def _norm(variant: _norm_forward._Variant, scaling: Scaling) -> Any:
    check_scaling(scaling)
    lacks("`mega_moe_sf`", variant.mega_block)
    batches, tokens, mega_rows = T.dynamic("batches, tokens, mega_rows")
    hidden, dtype, plain_dtype = variant.hidden, variant.dtype, variant.plain_dtype or variant.dtype
    shape = (batches, tokens, hidden) if variant.is_batched else (tokens, hidden)
    staged = dtype.itemsize * (1 + variant.has_residual) + plain_dtype.itemsize + (scaling is not UNUSED)
    tiling = cut(hidden, staged, scaling.block[1], keeps_rows_whole=True)

    @T.prim_func
    def norm_forward(
        x: strided("x", shape, dtype),
        weight: T.Tensor((hidden,), T.dtype(dtype)),
        residual: strided("residual", shape, dtype),
        residual_out: strided("residual_out", shape, dtype),
        out: strided("out", shape, plain_dtype),
        rstd: T.Tensor(shape[:-1], T.float32),
        out_data: strided("out_data", shape, scaling.dtype),
        out_sf: scaling.declare("out_sf", *shape),
        mega_moe_sf: T.Tensor((hidden // 128, mega_rows, 4), T.uint8),
        floor: T.float32,
        eps: T.float32,
        out_scale: T.float32,
    ) -> None:
        T.annotate_restrict_buffers(x, residual)  # The sum and the result may replace the inputs.
        tiles = T.ceildiv(tokens, tiling.rows)
        with T.Kernel(config.get_num_vec_cores()) as core:
            for block in each_tile(tiles * batches if variant.is_batched else tiles, core):
                corner = (*((block // tiles,) if variant.is_batched else ()), block % tiles * tiling.rows, 0)
                sums = load(x, corner, tiling.shape)
                addends = load(residual, corner, tiling.shape) if variant.has_residual else None
                plain, codes = alloc_stage(tiling.shape, out.dtype), alloc_stage(tiling.shape, out_data.dtype)
                with T.SimtVF(tiling.threads):
                    squares = T.alloc_reducer((tiling.rows,), T.float32)
                    factors, tile = T.alloc_fragment((tiling.rows,), T.float32), T.alloc_fragment(tiling.shape, x.dtype)
                    T.reducer_init(squares)
                    for i, j in T.Parallel(*tiling.shape):
                        if variant.has_residual:
                            sums[i, j] = T.float32(sums[i, j]) + T.float32(addends[i, j])
                        T.reducer_update(squares[i], T.float32(sums[i, j]) * T.float32(sums[i, j]))
                    T.finalize_reducer(squares, factors)
                    for i in T.Parallel(tiling.rows):
                        factors[i] = T.rsqrt(factors[i] / hidden + eps)
                        if variant.has_rstd:
                            rstd[(*corner[:-2], corner[-2] + i)] = factors[i]
                    for i, j in T.Parallel(*tiling.shape):
                        gain = T.float32(weight[j]) * out_scale if variant.has_weight else out_scale
                        tile[i, j] = T.float32(sums[i, j]) * factors[i] * gain
                        if variant.plain_dtype:
                            plain[i, j] = tile[i, j]
                    if scaling is not UNUSED:
                        quantize_tile(tile, codes, out_sf, scaling, floor, corner)
                if variant.has_residual:
                    T.copy(sums, residual_out[corner])
                if variant.plain_dtype:
                    T.copy(plain, out[corner])
                if scaling is not UNUSED:
                    T.copy(codes, out_data[corner])

    return norm_forward


@back_end("npu", transform._kernel)
def _rotary(variant: transform._Variant) -> Any:
    batches, tokens, cached = T.dynamic("batches, tokens, cached")
    leading = (batches, tokens) if variant.is_batched else (tokens,)
    width, half, columns = variant.width, variant.width // 2, align(variant.width, ROW_UNIT)
    most_heads = elements_that_fit(2 * variant.dtype.itemsize) // columns

    @T.macro
    def rotate(x: Any, token: tuple[Any, ...], cache: Any, row: Any) -> None:
        heads = min(x.shape[-2], most_heads)
        for part in T.serial(ceil_div(x.shape[-2], heads)):
            tile = load(x, (*token, part * heads, 0), (heads, columns))
            with T.SimtVF(THREADS):
                for head, j in T.Parallel(heads, half):
                    first, second = (2 * j, 2 * j + 1) if variant.is_interleaved else (j, half + j)
                    cosine = T.if_then_else(row >= 0 and row < cached, cache[row, j], math.nan)
                    sine = -cache[row, half + j] if variant.is_conjugate else cache[row, half + j]
                    a, b = T.float32(tile[head, first]), T.float32(tile[head, second])
                    tile[head, first] = T.ieee_mul(a, cosine) - T.ieee_mul(b, sine)
                    tile[head, second] = T.ieee_mul(a, sine) + T.ieee_mul(b, cosine)
            T.copy(tile, x[(*token, part * heads, 0)])

    @T.prim_func
    def apply_rotary(
        query: strided("query", (*leading, variant.query_heads, width), variant.dtype),
        key: strided("key", (*leading, variant.key_heads, width), variant.dtype),
        cos_sin_cache: strided("cos_sin_cache", (cached, width), T.float32),
        positions: strided("positions", leading, variant.position_dtype or T.int32),
        seqlen_offset: T.int32,
    ) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            for block in each_tile(math.prod(leading), core):
                token = (block // tokens, block % tokens) if variant.is_batched else (block,)
                row = seqlen_offset + (positions[token] if variant.position_dtype else token[-1])
                for x in (query, key):
                    if x.shape[-2]:
                        rotate(x, token, cos_sin_cache, row)

    return apply_rotary
