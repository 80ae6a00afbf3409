"""The gradients of RMSNorm."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._checks import FLOATS, check_integer, check_number, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._sums import sum_rows
from tilewright.ops._tiling import (
    LONGEST_ROW,
    SHARED_BYTES,
    RowTiling,
    alloc_rows,
    count_stages,
    load_staged,
    tile_rows,
)
from tilewright.ops.utils import ceil_div

_RESIDENT_THREADS = 512  # On each processor.


def _resident_blocks(tiling: RowTiling) -> int:
    return max(1, _RESIDENT_THREADS // tiling.threads)


@kernel_factory
def _kernel(
    hidden: int, tiling: RowTiling, dtype: torch.dtype, sum_dtype: torch.dtype | None, accumulates: bool, adds: bool
) -> Any:
    tokens, sums = T.dynamic("tokens, sums")
    has_weight = sum_dtype is not None
    step_bytes = (2 + adds) * tiling.rows * tiling.columns * dtype.itemsize
    # With a weight, a block visits many rows. The next one waits in registers, which is fastest, if they can hold it.
    reads_ahead = has_weight and dtype.itemsize == 2 and tiling.threads <= _RESIDENT_THREADS
    stages = count_stages(step_bytes, SHARED_BYTES // _resident_blocks(tiling)) if has_weight and not reads_ahead else 0

    @T.prim_func
    def norm_backward(
        x: strided("x", (tokens, hidden), dtype),
        out_grad: strided("out_grad", (tokens, hidden), dtype),
        weight: T.Tensor((hidden,), T.dtype(dtype)),
        rstd: T.Tensor((tokens,), T.float32),
        residual_out_grad: strided("residual_out_grad", (tokens, hidden), dtype),
        x_grad: T.Tensor((tokens, hidden), T.dtype(dtype)),
        partial: T.Tensor((sums, hidden), T.float32),
        weight_grad: T.Tensor((hidden,), T.dtype(sum_dtype or dtype)),
        out_scale: T.float32,
        blocks: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads) as block:
            T.annotate_min_blocks_per_sm(_resident_blocks(tiling))
            inputs = alloc_rows(tiling, x.dtype)
            incoming, addends = T.alloc_fragment(tiling.shape, x.dtype), T.alloc_fragment(tiling.shape, x.dtype)
            normalized, weighted, products, totals = (T.alloc_fragment(tiling.shape, T.float32) for _ in range(4))
            factors, next_factors, means = (T.alloc_fragment((tiling.rows,), T.float32) for _ in range(3))
            T.copy(rstd[block * tiling.rows], next_factors)
            T.clear(totals)
            loads = [(x, inputs), (out_grad, incoming), (residual_out_grad, addends)][: 2 + adds]
            ahead = [(tensor, rows, alloc_rows(tiling, x.dtype)) for tensor, rows in loads if reads_ahead]
            for tensor, _, waiting in ahead:
                T.copy(tensor[block * tiling.rows, 0], waiting)
            if has_weight:
                gains = T.alloc_fragment((tiling.columns,), x.dtype)
                T.copy(weight[0], gains)
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, tiling.rows) - block, blocks), num_stages=stages):
                top = (block + step * blocks) * tiling.rows
                T.copy(next_factors, factors)
                T.copy(rstd[top + blocks * tiling.rows], next_factors)
                for _, rows, waiting in ahead:
                    T.copy(waiting, rows)
                for tensor, rows in [] if reads_ahead else loads:
                    load_staged(tensor, (top, 0), rows, stages)
                for i, j in T.Parallel(*tiling.shape):
                    gradient = T.float32(incoming[i, j]) * out_scale
                    normalized[i, j] = T.float32(inputs[i, j]) * factors[i]
                    weighted[i, j] = gradient * T.float32(gains[j]) if has_weight else gradient
                    products[i, j] = normalized[i, j] * weighted[i, j]
                    totals[i, j] += normalized[i, j] * gradient
                for tensor, _, waiting in ahead:
                    T.copy(tensor[top + blocks * tiling.rows, 0], waiting)
                T.reduce_sum(products, means, dim=1)
                for i in T.Parallel(tiling.rows):
                    means[i] *= 1 / hidden
                for i, j in T.Parallel(*tiling.shape):
                    result = (weighted[i, j] - normalized[i, j] * means[i]) * factors[i]
                    x_grad[top + i, j] = result + T.float32(addends[i, j]) if adds else result
            if has_weight:
                T.copy(totals, partial[block * tiling.rows, 0])
        if has_weight:
            sum_rows(partial, weight_grad, accumulates)

    return norm_backward


def norm_backward(
    out_grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    rstd: torch.Tensor,
    residual_out_grad: torch.Tensor | None = None,
    out_scale: float = 1.0,
    weight_grad: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The gradients of `x` and `weight`, from the sum and the `rstd` that `norm_forward` returned.

    `residual_out_grad` is added to the first. The second is added into `weight_grad`, if that is given.
    """
    tokens, hidden = check_tensor("x", x, (2,), FLOATS)
    tiling = tile_rows(check_integer("x.shape[-1]", hidden, 1, LONGEST_ROW), 16)
    blocks = ceil_div(tokens, tiling.rows)
    accumulates = weight_grad is not None
    if accumulates:
        require(weight is not None, "`weight_grad` needs a `weight`")
        check_tensor("weight_grad", weight_grad, dtypes=FLOATS)
    partial = sum_dtype = None
    if weight is not None:
        blocks = min(blocks, config.get_num_sms() * _resident_blocks(tiling))
        partial = x.new_empty((blocks * tiling.rows, hidden), dtype=torch.float32)
        weight_grad = x.new_empty((hidden,)) if weight_grad is None else weight_grad
        sum_dtype = weight_grad.dtype
    x_grad = x.new_empty((tokens, hidden))
    kernel = _kernel(hidden, tiling, x.dtype, sum_dtype, accumulates, residual_out_grad is not None)
    scale = check_number("out_scale", out_scale)
    kernel(x, out_grad, weight, rstd, residual_out_grad, x_grad, partial, weight_grad, scale, blocks)
    return x_grad, weight_grad
