"""RMSNorm, alone and fused with a cast. Both run one kernel, so they sum a row in the same order."""

from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import FLOATS, check_choice, check_integer, check_number, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import LONGEST_ROW, alloc_rows, tile_rows
from tilewright.ops.quant._norm_backward import norm_backward
from tilewright.ops.quant._scaling import PACKED, UNUSED, QuantTensor, Scaling, output_scaling, row_groups
from tilewright.ops.quant._tile_scales import exponent_of, store_quantized
from tilewright.ops.utils import align

_GROUPS = (16, 32, 64, 128)


class _Variant(NamedTuple):
    hidden: int
    is_batched: bool
    dtype: torch.dtype
    plain_dtype: torch.dtype | None
    has_weight: bool
    has_residual: bool
    has_rstd: bool
    mega_block: int


def _mega_row(token: Any, block: int) -> Any:
    """Each block of tokens is padded to a multiple of 128 rows, and each 128 is transposed as 4 by 32."""
    within = token % block
    return token // block * align(block, 128) + within // 128 * 128 + within % 32 * 4 + within % 128 // 32


@kernel_factory
def _kernel(variant: _Variant, scaling: Scaling) -> Any:
    batches, tokens, mega_rows = T.dynamic("batches, tokens, mega_rows")
    hidden, dtype = variant.hidden, variant.dtype
    shape = (batches, tokens, hidden) if variant.is_batched else (tokens, hidden)
    tiling = tile_rows(hidden, 32, multiple=max(_GROUPS))

    @T.prim_func
    def norm_forward(
        x: strided("x", shape, dtype),
        weight: T.Tensor((hidden,), T.dtype(dtype)),
        residual: strided("residual", shape, dtype),
        residual_out: strided("residual_out", shape, dtype),
        out: strided("out", shape, variant.plain_dtype or dtype),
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
        with T.Kernel(tiles * batches if variant.is_batched else tiles, threads=tiling.threads) as block:
            batch = (block // tiles,) if variant.is_batched else ()
            top = (block % tiles if variant.is_batched else block) * tiling.rows
            corner = (*batch, top, 0)
            rows = alloc_rows(tiling, x.dtype)
            T.copy(x[corner], rows)
            if variant.has_residual:
                addends = T.alloc_fragment(tiling.shape, x.dtype)
                T.copy(residual[corner], addends)
                for i, j in T.Parallel(*tiling.shape):
                    rows[i, j] = T.float32(rows[i, j]) + T.float32(addends[i, j])
                T.copy(rows, residual_out[corner])

            squares = T.alloc_fragment(tiling.shape, T.float32)
            factors = T.alloc_fragment((tiling.rows,), T.float32)
            for i, j in T.Parallel(*tiling.shape):
                squares[i, j] = T.float32(rows[i, j]) * T.float32(rows[i, j])
            T.reduce_sum(squares, factors, dim=1)
            for i in T.Parallel(tiling.rows):
                factors[i] = T.rsqrt(factors[i] / hidden + eps)
            for i, j in T.Parallel(*tiling.shape):
                gain = T.float32(weight[j]) * out_scale if variant.has_weight else out_scale
                rows[i, j] = T.float32(rows[i, j]) * factors[i] * gain

            if variant.plain_dtype:
                T.copy(rows, out[corner])
            if variant.has_rstd:
                T.copy(factors, rstd[(*batch, top)])
            if scaling is not UNUSED:
                scales = store_quantized(rows, out_data, out_sf, scaling, floor, top, 0, batch, is_shared=True)
            if variant.mega_block:
                for i, j in T.Parallel(*scales.shape):
                    if top + i < tokens:
                        mega_moe_sf[j // 4, _mega_row(top + i, variant.mega_block), j % 4] = exponent_of(scales[i, j])

    return norm_forward


def _normalize(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    eps: float,
    residual: torch.Tensor | None,
    out_scale: float,
    residual_out: torch.Tensor | None,
    with_rstd: bool,
    plain: torch.Tensor | None,
    scaling: Scaling = UNUSED,
    pair: QuantTensor = (None, None),
    mega: tuple[torch.Tensor | None, int] = (None, 0),
) -> tuple[torch.Tensor | None, torch.Tensor]:
    """Fills `plain` and `pair`, and returns the reciprocal RMS and the sum."""
    shape = x.shape
    hidden = check_integer("x.shape[-1]", shape[-1], 1, LONGEST_ROW)
    if residual is None:
        residual_out = None
    elif residual_out is None:
        residual_out = x.new_empty(shape)
    rstd = x.new_empty(shape[:-1], dtype=torch.float32) if with_rstd else None
    present = weight is not None, residual is not None, rstd is not None
    variant = _Variant(hidden, len(shape) == 3, x.dtype, None if plain is None else plain.dtype, *present, mega[1])
    numbers = scaling.floor, check_number("eps", eps), check_number("out_scale", out_scale)
    quantized = pair[0], scaling.argument(pair[1]), mega[0]
    _kernel(variant, scaling)(x, weight, residual, residual_out, plain, rstd, *quantized, *numbers)
    return rstd, x if residual is None else residual_out


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, weight: Any, residual: Any, eps: float, out_scale: float
    ) -> tuple[torch.Tensor | None, ...]:
        out, rstd, total = norm_forward(x, weight, eps, residual, out_scale, with_rstd=True)
        context.save_for_backward(total, weight, rstd)
        context.mark_non_differentiable(rstd)
        context.set_materialize_grads(False)
        context.out_scale = out_scale
        return out, rstd, None if residual is None else total

    @staticmethod
    @once_differentiable
    def backward(context: Any, out_grad: Any, _: None, total_grad: Any) -> tuple[torch.Tensor | None, ...]:
        (total, weight, rstd), x_grad, weight_grad = context.saved_tensors, total_grad, None
        if out_grad is not None:
            incoming, rows = with_dense_rows(out_grad.flatten(0, -2)), total.flatten(0, -2)
            addends = None if total_grad is None else with_dense_rows(total_grad.flatten(0, -2))
            by_row, weight_grad = norm_backward(incoming, rows, weight, rstd.view(-1), addends, context.out_scale)
            x_grad = by_row.view(total.shape)
        return x_grad, weight_grad, x_grad if context.needs_input_grad[2] else None, None, None


def norm_forward(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    eps: float,
    residual: torch.Tensor | None = None,
    out_scale: float = 1.0,
    out: torch.Tensor | None = None,
    residual_out: torch.Tensor | None = None,
    with_rstd: bool = False,
) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]:
    """`s * rstd * (weight * out_scale)`, where `s = x + residual` and `rstd = rsqrt(mean(s^2) + eps)`.

    `s` is rounded to the dtype of `x`.
    `x` is (tokens, hidden) or (batch, tokens, hidden). Returns the result, `rstd` or None, and `s`.
    """
    shape = check_tensor("x", x, (2, 3), FLOATS)
    if out is None:
        if residual_out is None and wants_gradient(x, weight, residual):
            out, rstd, total = _Norm.apply(x, weight, residual, eps, out_scale)
            return out, rstd if with_rstd else None, x if residual is None else total
        out = x.new_empty(shape)
    else:
        check_tensor("out", out, dtypes=(x.dtype,))
    return out, *_normalize(x, weight, eps, residual, out_scale, residual_out, with_rstd, out)


def _mega_bytes(scales: torch.Tensor, block: int, shape: tuple[int, ...], scaling: Scaling) -> torch.Tensor:
    """All of the memory behind the view, whose columns are longer than its shape says."""
    require(len(shape) == 2 and shape[1] % 128 == 0, "`mega_moe_sf` needs a 2-D `x` with a multiple of 128 columns")
    require(scaling.is_rounded and scaling.block[1] == 32, "`mega_moe_sf` needs `round_sf` and groups of 32")
    tokens, words = shape[0], shape[1] // 128
    is_shaped = check_tensor("mega_moe_sf", scales, (2,), (PACKED,)) == (tokens, words)
    require(is_shaped and scales.stride(0) == 1, "`mega_moe_sf` must be column-major, of shape (tokens, hidden / 128)")
    pitch = scales.stride(1)
    is_stored = 4 * (scales.storage_offset() + words * pitch) <= scales.untyped_storage().nbytes()
    is_long = pitch >= align(tokens, block) // block * align(block, 128)
    require(is_stored and is_long, "the columns of `mega_moe_sf` have no room for the padded blocks of tokens")
    return scales.as_strided((words, pitch, 1), (pitch, 1, 1)).view(torch.uint8)


def norm_forward_and_per_token_cast(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    eps: float,
    fmt: str,
    num_per_channels: int,
    residual: torch.Tensor | None = None,
    out_scale: float = 1.0,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    with_out_bf16: bool = False,
    out: QuantTensor | None = None,
    out_bf16: torch.Tensor | None = None,
    residual_out: torch.Tensor | None = None,
    mega_moe_sf: torch.Tensor | None = None,
    mega_moe_block_m: int = 0,
    with_rstd: bool = False,
) -> tuple[QuantTensor, torch.Tensor | None, torch.Tensor | None, torch.Tensor]:
    """`per_token_cast` of `norm_forward`. Returns the pair, the bfloat16 result or None, `rstd` or None, and the sum.

    `mega_moe_sf` receives the scales' exponents again, with its rows permuted in blocks of `mega_moe_block_m` tokens.
    """
    shape = check_tensor("x", x, (2, 3), FLOATS)
    check_choice("num_per_channels", num_per_channels, _GROUPS)
    scaling = output_scaling(
        fmt, row_groups(num_per_channels), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    data, scales = (None, None) if out is None else check_pair("out", out)
    if scales is not None:
        scaling.check_scales("out[1]", scales, *shape)
    out = (
        scaling.new_data(x, *shape) if data is None else data,
        scaling.new_scales(x, *shape) if scales is None else scales,
    )
    if out_bf16 is not None:
        require(with_out_bf16, "`out_bf16` needs `with_out_bf16`")
        check_tensor("out_bf16", out_bf16, dtypes=(torch.bfloat16,))
    elif with_out_bf16:
        out_bf16 = x.new_empty(shape, dtype=torch.bfloat16)
    mega = None, 0
    if mega_moe_sf is not None or mega_moe_block_m:
        block = check_integer("mega_moe_block_m", mega_moe_block_m)
        mega = _mega_bytes(mega_moe_sf, block, shape, scaling), block
    rest = _normalize(x, weight, eps, residual, out_scale, residual_out, with_rstd, out_bf16, scaling, out, mega)
    return out, out_bf16, *rest
