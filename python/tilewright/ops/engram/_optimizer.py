"""The steps of an optimiser that scales the rows and columns of its update in turn, until all have equal norms.

The update itself is never rewritten. An iterate is `row_scale[:, None] * matrix * col_scale`.
"""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._checks import FLOATS, by_token, check_integer, check_number, check_tensor
from tilewright.ops._launch import kernel_factory
from tilewright.ops._sums import sum_rows
from tilewright.ops._tiling import LONGEST_ROW, RowTiling, alloc_rows, tile_rows
from tilewright.ops.utils import ceil_div

_TILE = 1024
_RESIDENT_THREADS = 768  # On each processor.


@kernel_factory
def _momentum_kernel(grad_dtype: torch.dtype, dtype: torch.dtype, is_nesterov: bool) -> Any:
    count = T.dynamic("count", T.int64)

    @T.prim_func
    def engram_momentum_update(
        grad: T.Tensor((count,), T.dtype(grad_dtype)),
        momentum_buffer: T.Tensor((count,), T.dtype(dtype)),
        out: T.Tensor((count,), T.float32),
        kept: T.float32,
        added: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(count, _TILE), threads=_TILE // 4) as block:
            for i in T.Parallel(_TILE):
                index = T.int64(block) * _TILE + i
                gradient = T.float32(grad[index])
                momentum = T.ieee_fmaf(T.float32(momentum_buffer[index]), kept, T.ieee_mul(gradient, added))
                momentum_buffer[index] = momentum
                out[index] = T.ieee_fmaf(gradient, added, T.ieee_mul(momentum, kept)) if is_nesterov else momentum

    return engram_momentum_update


def engram_sinkhorn_momentum_update(
    grad: torch.Tensor, momentum_buffer: torch.Tensor, beta1: float, nesterov: bool = True
) -> torch.Tensor:
    """Replace the momentum by `beta1 * momentum + (1 - beta1) * grad`, and return that in float32.

    With `nesterov`, the result takes the same step once more.
    """
    shape = check_tensor("momentum_buffer", momentum_buffer, dtypes=FLOATS)
    check_tensor("grad", grad, dtypes=FLOATS)
    inputs = by_token("grad", grad, shape), by_token("momentum_buffer", momentum_buffer, shape)
    kept, out = check_number("beta1", beta1), momentum_buffer.new_empty(shape, dtype=torch.float32)
    _momentum_kernel(grad.dtype, momentum_buffer.dtype, bool(nesterov))(*inputs, out.view(-1), kept, 1 - kept)
    return out


@T.macro
def _load_iterate(matrix: Any, row_scale: Any, col_scale: Any, tiling: RowTiling, top: Any) -> tuple[Any, Any, Any]:
    """Its rows, their scales and their norms."""
    iterate, squares = alloc_rows(tiling, T.float32), T.alloc_fragment(tiling.shape, T.float32)
    scales, norms = T.alloc_fragment((tiling.rows,), T.float32), T.alloc_fragment((tiling.rows,), T.float32)
    T.copy(matrix[top, 0], iterate)
    T.copy(row_scale[top], scales)
    for i, j in T.Parallel(*tiling.shape):
        iterate[i, j] = scales[i] * iterate[i, j] * col_scale[j]
        squares[i, j] = iterate[i, j] * iterate[i, j]
    T.reduce_sum(squares, norms, dim=1)
    for i in T.Parallel(tiling.rows):
        norms[i] = T.sqrt(norms[i])
    return iterate, scales, norms


def _read_matrix(matrix: torch.Tensor) -> tuple[int, int, RowTiling]:
    rows, width = check_tensor("matrix", matrix, (2,))
    return rows, width, tile_rows(check_integer("matrix.shape[1]", width, 1, LONGEST_ROW), 32, run=4)


@kernel_factory
def _step_kernel(width: int, tiling: RowTiling) -> Any:
    rows, blocks = T.dynamic("rows, blocks")

    @T.prim_func
    def engram_sinkhorn_step(
        matrix: T.Tensor((rows, width), T.float32),
        row_scale: T.Tensor((rows,), T.float32),
        col_scale: T.Tensor((width,), T.float32),
        row_norm: T.Tensor((rows,), T.float32),
        partial: T.Tensor((blocks, width), T.float32),
        eps: T.float32,
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads) as block:
            totals, factors = alloc_rows(tiling, T.float32), T.alloc_fragment((tiling.rows,), T.float32)
            T.clear(totals)
            for tile in T.serial(block, T.ceildiv(rows, tiling.rows), blocks):
                top = tile * tiling.rows
                iterate, scales, norms = _load_iterate(matrix, row_scale, col_scale, tiling, top)
                for i in T.Parallel(tiling.rows):
                    factors[i] = T.Select(top + i < rows, 1.0 / (norms[i] + eps), 0.0)
                for i in T.Parallel(tiling.rows):
                    row_norm[top + i], row_scale[top + i] = norms[i], scales[i] * factors[i]
                for i, j in T.Parallel(*tiling.shape):
                    scaled = iterate[i, j] * factors[i]
                    totals[i, j] += scaled * scaled
            sums = T.alloc_fragment((tiling.columns,), T.float32)
            T.reduce_sum(totals, sums, dim=0)
            T.copy(sums, partial[block, 0])

    return engram_sinkhorn_step


def engram_sinkhorn_step(
    matrix: torch.Tensor, row_scale: torch.Tensor, col_scale: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Divide `row_scale` by the iterate's row norms plus `eps`. All tensors are float32.

    Returns those norms, and partial sums of the squares in each column of the new iterate.
    """
    rows, width, tiling = _read_matrix(matrix)
    blocks = min(ceil_div(rows, tiling.rows), config.get_num_sms() * ceil_div(_RESIDENT_THREADS, tiling.threads))
    norms, partial = matrix.new_empty((rows,)), matrix.new_empty((blocks, width))
    _step_kernel(width, tiling)(matrix, row_scale, col_scale, norms, partial, check_number("eps", eps))
    return norms, partial


@kernel_factory
def _reduce_kernel(width: int) -> Any:
    @T.prim_func
    def engram_sinkhorn_step_reduce(
        col_sumsq_partial: T.Tensor((T.dynamic("blocks"), width), T.float32), col_sumsq: T.Tensor((width,), T.float32)
    ) -> None:
        sum_rows(col_sumsq_partial, col_sumsq)

    return engram_sinkhorn_step_reduce


def engram_sinkhorn_step_reduce(col_sumsq_partial: torch.Tensor, col_sumsq: torch.Tensor) -> None:
    """Fill `col_sumsq` with the sum of the rows of `col_sumsq_partial`."""
    _reduce_kernel(check_tensor("col_sumsq_partial", col_sumsq_partial, (2,))[1])(col_sumsq_partial, col_sumsq)


@kernel_factory
def _finalize_kernel(width: int, tiling: RowTiling) -> Any:
    rows = T.dynamic("rows")

    @T.prim_func
    def engram_sinkhorn_finalize(
        matrix: T.Tensor((rows, width), T.float32),
        row_scale: T.Tensor((rows,), T.float32),
        col_scale: T.Tensor((width,), T.float32),
        out: T.Tensor((rows, width), T.float32),
        eps: T.float32,
        alpha: T.float32,
    ) -> None:
        T.annotate_restrict_buffers(matrix)  # The result may replace it.
        with T.Kernel(T.ceildiv(rows, tiling.rows), threads=tiling.threads) as block:
            top = block * tiling.rows
            iterate, _, factors = _load_iterate(matrix, row_scale, col_scale, tiling, top)
            for i in T.Parallel(tiling.rows):
                factors[i] = alpha / (factors[i] + eps)
            for i, j in T.Parallel(*tiling.shape):
                out[top + i, j] = iterate[i, j] * factors[i]

    return engram_sinkhorn_finalize


def engram_sinkhorn_finalize(
    matrix: torch.Tensor,
    row_scale: torch.Tensor,
    col_scale: torch.Tensor,
    eps: float,
    alpha: float,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The iterate, with each row multiplied by `alpha / (norm + eps)`."""
    rows, width, tiling = _read_matrix(matrix)
    out = matrix.new_empty((rows, width)) if out is None else out
    _finalize_kernel(width, tiling)(
        matrix, row_scale, col_scale, out, check_number("eps", eps), check_number("alpha", alpha)
    )
    return out
