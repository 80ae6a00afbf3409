"""Moving rows from token order into expert order, and summing them back."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import FLOATS, check_choice, check_integer, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import once
from tilewright.ops.quant._scaling import QuantTensor, read_quantized, row_groups
from tilewright.ops.utils import align, ceil_div

_THREADS = 128
_MOST_SLOTS = 128


def _cut_row(hidden: int, most: int) -> tuple[int, int]:
    """The number of parts, and their width."""
    parts = max(1, ceil_div(hidden, most))
    return parts, align(max(1, ceil_div(hidden, parts)), 16)


def _slot_count(token_topk_to_pos: torch.Tensor) -> int:
    slots = check_tensor("token_topk_to_pos", token_topk_to_pos, (2,))[1]
    return check_integer("token_topk_to_pos.shape[1]", slots, 1, _MOST_SLOTS)


@T.macro
def _expand_part(
    source: Any, target: Any, row: Any, left: Any, width: int, slot_to_pos: Any, pos_to_expert: Any
) -> None:
    """`row` counts both as a token, which is copied, and as a stretch of positions, whose padding is cleared."""
    values, slots = T.alloc_fragment((width,), source.dtype), slot_to_pos.shape[1]
    positions = [row * slots + slot for slot in range(slots)]
    experts = [once(pos_to_expert[position]) for position in positions]
    if row < source.shape[0]:
        T.copy(source[row, left], values)
        for slot in T.unroll(slots):
            T.copy(values, target[slot_to_pos[row, slot], left])
    for position, expert in zip(positions, experts, strict=True):
        if expert < 0:
            T.fill(target[position, left : left + width], 0)


@kernel_factory
def _expand_kernel(
    hidden: int, dtype: torch.dtype, slots: int, scales: int, scale_dtype: torch.dtype, is_column_major: bool
) -> Any:
    tokens, positions, pitch, row_step, column_step = T.dynamic("tokens, positions, pitch, row_step, column_step")
    parts, width = _cut_row(hidden, 8192 // dtype.itemsize)

    @T.prim_func
    def expand_to_fused(
        x: strided("x", (tokens, hidden), dtype),
        x_sf: T.StridedTensor((tokens, scales), (row_step, column_step), T.dtype(scale_dtype)),
        token_topk_to_pos: T.Tensor((tokens, slots), T.int32),
        pos_to_expert: T.Tensor((positions,), T.int32),
        out: T.Tensor((positions, hidden), T.dtype(dtype)),
        sf: T.StridedTensor((positions, scales), (1, pitch) if is_column_major else (scales, 1), T.dtype(scale_dtype)),
    ) -> None:
        with T.Kernel(T.max(tokens, T.ceildiv(positions, slots)) * parts, threads=_THREADS) as block:
            row, part = block // parts, block % parts
            _expand_part(x, out, row, part * width, width, token_topk_to_pos, pos_to_expert)
            if scales and part == 0:
                _expand_part(x_sf, sf, row, 0, scales, token_topk_to_pos, pos_to_expert)

    return expand_to_fused


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, slot_to_pos: torch.Tensor, pos_to_expert: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(slot_to_pos)
        return expand_to_fused(x, slot_to_pos, pos_to_expert)

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return reduce_fused(with_dense_rows(incoming), None, *context.saved_tensors), None, None


def expand_to_fused(x: torch.Tensor, token_topk_to_pos: torch.Tensor, pos_to_expert: torch.Tensor) -> torch.Tensor:
    """Copy each row of `x` to its positions, as `get_fused_mapping` gives them. Padding is zero."""
    _, hidden = check_tensor("x", x, (2,))
    (positions,) = check_tensor("pos_to_expert", pos_to_expert, (1,))
    if wants_gradient(x):
        return _Expand.apply(x, token_topk_to_pos, pos_to_expert)
    out = x.new_empty((positions, hidden))
    kernel = _expand_kernel(hidden, x.dtype, _slot_count(token_topk_to_pos), 0, torch.float32, False)
    kernel(x, None, token_topk_to_pos, pos_to_expert, out, None)
    return out


def expand_to_fused_with_sf(
    x: QuantTensor,
    num_per_channels: int,
    token_topk_to_pos: torch.Tensor,
    pos_to_expert: torch.Tensor,
    use_tma_aligned_col_major_sf: bool = False,
) -> QuantTensor:
    """`expand_to_fused` for the data and the scales of a per-token cast."""
    data, _, source, _, hidden = read_quantized("x", x, row_groups(num_per_channels))
    (positions,) = check_tensor("pos_to_expert", pos_to_expert, (1,))
    scaling = source._replace(is_column_major=bool(use_tma_aligned_col_major_sf))
    out, scales = data.new_empty((positions, data.shape[1])), scaling.new_scales(data, positions, hidden)
    layout = scales.shape[1], scales.dtype, scaling.is_column_major
    kernel = _expand_kernel(data.shape[1], data.dtype, _slot_count(token_topk_to_pos), *layout)
    kernel(data, x[1], token_topk_to_pos, pos_to_expert, out, scales)
    return out, scales


@kernel_factory
def _reduce_kernel(
    hidden: int, dtype: torch.dtype, out_dtype: torch.dtype, slots: int, has_weights: bool, has_x_sf: bool, has_sf: bool
) -> Any:
    tokens, positions = T.dynamic("tokens, positions")
    parts, width = _cut_row(hidden, 16 * _THREADS // dtype.itemsize)

    @T.prim_func
    def reduce_fused(
        x: strided("x", (positions, hidden), dtype),
        x_sf: T.Tensor((positions,), T.float32),
        token_topk_to_pos: T.Tensor((tokens, slots), T.int32),
        topk_weights: T.Tensor((tokens, slots), T.float32),
        sf: T.Tensor((1,), T.float32),
        out: strided("out", (tokens, hidden), out_dtype),
    ) -> None:
        with T.Kernel(tokens * parts, threads=_THREADS) as block:
            T.annotate_min_blocks_per_sm(8 if slots <= 8 else 1)  # Left to itself, ptxas spills to fit more.
            token, left = block // parts, block % parts * width
            rows = [T.alloc_fragment((width,), x.dtype) for _ in range(slots)]
            sums = T.alloc_fragment((width,), T.float32)
            for slot, row in enumerate(rows):
                T.copy(x[token_topk_to_pos[token, slot], left], row)
            T.clear(sums)
            for slot, row in enumerate(rows):
                position = token_topk_to_pos[token, slot]
                weight = (topk_weights[token, slot] if has_weights else 1.0) * (x_sf[position] if has_x_sf else 1.0)
                if position >= 0:
                    for j in T.Parallel(width):
                        sums[j] = T.ieee_fmaf(T.float32(row[j]), weight, sums[j])
            for j in T.Parallel(width):
                out[token, left + j] = sums[j] * sf[0] if has_sf else sums[j]

    return reduce_fused


@kernel_factory
def _reduce_backward_kernel(hidden: int, dtype: torch.dtype, slots: int, has_weights: bool) -> Any:
    tokens, positions = T.dynamic("tokens, positions")
    Weights, (parts, width) = T.Tensor((tokens, slots), T.float32), _cut_row(hidden, 32 * _THREADS)

    @T.prim_func
    def reduce_fused_backward(
        x: strided("x", (positions, hidden), dtype),
        topk_weights: Weights,
        token_topk_to_pos: T.Tensor((tokens, slots), T.int32),
        out_grad: strided("out_grad", (tokens, hidden), dtype),
        x_grad: T.Tensor((positions, hidden), T.dtype(dtype)),
        weights_grad: Weights,
    ) -> None:
        with T.Kernel(T.int64(tokens) * slots, threads=_THREADS) as block:
            token, slot = block // slots, block % slots
            position, weight = token_topk_to_pos[token, slot], topk_weights[token, slot] if has_weights else 1.0
            terms, total = T.alloc_fragment((width,), T.float32), T.alloc_fragment((1,), T.float32)
            T.clear(terms)
            if position >= 0:
                for part in T.serial(parts):
                    for j in T.Parallel(width):
                        gradient = T.float32(out_grad[token, part * width + j])
                        x_grad[position, part * width + j] = gradient * weight
                        if has_weights:
                            terms[j] += gradient * T.float32(x[position, part * width + j])
            if has_weights:
                T.reduce_sum(terms, total, dim=0)
                T.copy(total, weights_grad[token, slot])

    return reduce_fused_backward


class _Reduce(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weights: Any, slot_to_pos: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, weights, slot_to_pos)
        return reduce_fused(x, weights, slot_to_pos)

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weights, slot_to_pos = context.saved_tensors
        gradients = x.new_zeros(x.shape), None if weights is None else torch.empty_like(weights)
        kernel = _reduce_backward_kernel(x.shape[1], x.dtype, slot_to_pos.shape[1], weights is not None)
        kernel(x, weights, slot_to_pos, with_dense_rows(incoming), *gradients)
        return *gradients, None


def reduce_fused(
    x: torch.Tensor | QuantTensor,
    topk_weights: torch.Tensor | None,
    token_topk_to_pos: torch.Tensor,
    fp8_format: str = "",
    sf: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """For each token, the weighted sum of the rows at its positions, in slot order and in float32.

    `x` may be a pair with one float32 scale for each row. With `fp8_format="e4m3"` the sum is multiplied by `sf[0]`,
    if that is given, and converted. Otherwise the result has the dtype of `x`.
    """
    data, x_sf = check_pair("x", x) if isinstance(x, tuple | list) else (x, None)
    _, hidden = check_tensor("x", data, (2,), (*FLOATS, torch.float8_e4m3fn))
    check_choice("fp8_format", fp8_format, ("", "e4m3"))
    require(sf is None or fp8_format, "`sf` needs an `fp8_format`")
    if x_sf is None and out is None and not fp8_format and wants_gradient(data, topk_weights):
        return _Reduce.apply(data, topk_weights, token_topk_to_pos)
    slots, dtype = _slot_count(token_topk_to_pos), torch.float8_e4m3fn if fp8_format else data.dtype
    out = data.new_empty((token_topk_to_pos.shape[0], hidden), dtype=dtype) if out is None else out
    kernel = _reduce_kernel(
        hidden, data.dtype, dtype, slots, topk_weights is not None, x_sf is not None, sf is not None
    )
    kernel(data, x_sf, token_topk_to_pos, topk_weights, sf, out)
    return out
