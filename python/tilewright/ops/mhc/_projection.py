"""The product of a bfloat16 residual and a float32 matrix with few rows, and its gradients.

A float32 operand is split into a bfloat16 and the bfloat16 of what that missed. The two keep 16 bits where TF32 keeps
11, and the residual, which is nearly all of the traffic, goes to the tensor cores as it is.
"""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._launch import kernel_factory
from tilewright.ops._sums import sum_rows
from tilewright.ops._tiling import tile_matrix
from tilewright.ops.utils import align, ceil_div

_WANTED_BLOCKS = 512  # Enough to fill a GPU. It is fixed, so that the order of a sum does not depend on the device.


@T.macro
def _split(x: Any) -> Any:
    """A whole kernel. Rows are padded to 16 bytes."""
    rows, columns = x.shape
    halves = T.alloc_global((2, rows, align(columns, 8)), T.bfloat16)
    tiling = tile_matrix(align(columns, 8), (1, 8), 1024)
    with T.Kernel(tiling.blocks(rows), threads=tiling.threads) as block:
        top, left = tiling.corner(block)
        for i, j in T.Parallel(*tiling.shape):
            value = x[top + i, left + j]
            high = T.bfloat16(value)
            halves[0, top + i, left + j] = high
            halves[1, top + i, left + j] = T.Select(T.isinf(T.float32(high)), 0.0, value - T.float32(high))
    return halves


@T.macro
def _load_halves(halves: Any, top: Any, left: Any, shape: tuple[int, int]) -> list[Any]:
    tiles = [T.alloc_shared(shape, T.bfloat16) for _ in range(2)]
    for half, tile in enumerate(tiles):
        T.copy(halves[half, top, left], tile)
    return tiles


@kernel_factory
def _forward_kernel(count: int, length: int, splits: int) -> Any:
    tokens, (rows, depth), columns = T.dynamic("tokens"), (128, 64), align(count, 16)
    steps = ceil_div(length, depth * splits)

    @T.prim_func
    def mhc_project(
        residual: T.Tensor((tokens, length), T.bfloat16),
        fn: T.Tensor((count, length), T.float32),
        products: T.Tensor((splits, tokens, count), T.float32),
        squares: T.Tensor((splits, tokens), T.float32),
    ) -> None:
        halves = _split(fn)
        with T.Kernel(T.ceildiv(tokens, rows) * splits, threads=128) as block:
            top, split = block // splits * rows, block % splits
            tile = T.alloc_shared((rows, depth), T.bfloat16)
            total = T.alloc_fragment((rows, columns), T.float32)
            partial, sums = T.alloc_reducer((rows,), T.float32), T.alloc_fragment((rows,), T.float32)
            T.clear(total)
            T.reducer_init(partial)
            for step in T.Pipelined(steps, num_stages=4):
                left = (split * steps + step) * depth
                T.copy(residual[top, left], tile)
                high, low = _load_halves(halves, 0, left, (columns, depth))
                T.gemm(tile, low, total, transpose_B=True)
                T.gemm(tile, high, total, transpose_B=True)
                for i, j in T.Parallel(rows, depth):
                    T.reducer_update(partial[i], T.float32(tile[i, j]) * T.float32(tile[i, j]))
            T.finalize_reducer(partial, sums)
            T.copy(total, products[split, top, 0])
            T.copy(sums, squares[split, top])

    return mhc_project


def project(residual: torch.Tensor, fn: torch.Tensor, splits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For each stretch of the columns, `residual @ fn.T` and each row's sum of squares."""
    tokens, count = residual.shape[0], fn.shape[0]
    products, squares = fn.new_empty((splits, tokens, count)), fn.new_empty((splits, tokens))
    _forward_kernel(*fn.shape, splits)(residual, fn, products, squares)  # type: ignore[call-arg]
    return products, squares


@kernel_factory
def _backward_kernel(count: int, length: int, accumulates: bool) -> Any:
    tokens, (rows, width), depth = T.dynamic("tokens"), (64, 128), align(count, 16)
    Residual, parts = T.Tensor((tokens, length), T.bfloat16), ceil_div(length, width)
    shares = min(32, ceil_div(_WANTED_BLOCKS, parts))  # Of the tokens.

    @T.prim_func
    def mhc_project_backward(
        residual: Residual,
        fn: T.Tensor((count, length), T.float32),
        products_grad: T.Tensor((tokens, count), T.float32),
        squares_grad: T.Tensor((tokens,), T.float32),
        residual_grad: Residual,
        fn_grad: T.Tensor((count * length,), T.float32),
    ) -> None:
        partial = T.alloc_global((shares, count, length), T.float32)
        fn_halves, incoming_halves = _split(fn), _split(products_grad)
        with T.Kernel(parts, shares, threads=128) as (part, share):
            left, steps = part * width, T.ceildiv(tokens, rows * shares)
            fn_high, fn_low = _load_halves(fn_halves, 0, left, (depth, width))
            tile, earlier = T.alloc_shared((rows, width), T.bfloat16), T.alloc_shared((rows, width), T.bfloat16)
            gradient, total = T.alloc_fragment((rows, width), T.float32), T.alloc_fragment((width, depth), T.float32)
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=2):
                top = (share * steps + step) * rows
                T.copy(residual[top, left], tile)
                if accumulates:
                    T.copy(residual_grad[top, left], earlier)
                high, low = _load_halves(incoming_halves, top, 0, (rows, depth))
                for i, j in T.Parallel(rows, width):
                    through_norm = 2.0 * squares_grad[top + i] * T.float32(tile[i, j])
                    gradient[i, j] = through_norm + T.float32(earlier[i, j]) if accumulates else through_norm
                for incoming, weights in ((low, fn_high), (high, fn_low), (high, fn_high)):
                    T.gemm(incoming, weights, gradient)
                for half in (low, high):
                    T.gemm(tile, half, total, transpose_A=True)
                T.copy(gradient, residual_grad[top, left])
            for j, i in T.Parallel(width, depth):
                partial[share, i, left + j] = total[j, i]
        sum_rows(T.reshape(partial, (shares, count * length)), fn_grad)

    return mhc_project_backward


def project_backward(
    residual: torch.Tensor,
    fn: torch.Tensor,
    products_grad: torch.Tensor,
    squares_grad: torch.Tensor,
    residual_grad: torch.Tensor,
    accumulates: bool,
) -> torch.Tensor:
    """Fills `residual_grad` or adds into it, and returns the gradient of `fn`."""
    fn_grad = fn.new_empty(fn.shape)
    _backward_kernel(*fn.shape, accumulates)(residual, fn, products_grad, squares_grad, residual_grad, fn_grad.view(-1))  # type: ignore[call-arg]
    return fn_grad
