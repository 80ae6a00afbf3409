"""Matrix products on the tensor cores. No size is compiled in."""

from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient
from tilewright.ops._checks import FLOATS, OperatorError, check_choice, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided

_HALVES = (torch.bfloat16, torch.float16)
_BYTES = (torch.float8_e4m3fn, torch.float8_e5m2)
_GROUP = 128  # Values that share a scale along a row of `a`, and along each side of a block of `b`.
_FULL_GRID = 96  # With fewer tiles than this, too many of a GPU's processors would idle.


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int
    threads: int


_HALF_TILES = (
    _Tile(128, 256, 64, 4, 256),
    _Tile(128, 64, 64, 6, 128),
    _Tile(64, 32, 256, 4, 128),
    _Tile(16, 32, 256, 6, 128),
)
_BYTE_TILES = _Tile(128, _GROUP, _GROUP, 5, 256), _Tile(64, 64, _GROUP, 8, 128)


def _choose_tile(tiles: tuple[_Tile, ...], rows: Any, columns: Any) -> Any:
    """The index of the largest tile that fills the GPU and is more than half used, since TMA is slow to pad."""
    chosen: Any = len(tiles) - 1
    for index, tile in reversed(list(enumerate(tiles[:-1]))):
        blocks = T.int64(T.ceildiv(rows, tile.rows)) * T.ceildiv(columns, tile.columns)
        chosen = T.Select(T.And(blocks >= _FULL_GRID, rows > tile.rows // 2), index, chosen)
    return chosen


@T.macro
def _multiply(a: Any, b: Any, out: Any, scales: Any, flips: tuple[bool, bool], tile: _Tile, is_chosen: Any) -> None:
    """A whole kernel, with no blocks unless it is chosen. An operand that flips is stored transposed."""
    (rows, columns, depth, stages, threads), (flips_a, flips_b) = tile, flips
    down = T.Select(is_chosen, T.ceildiv(out.shape[0], rows), 0)
    with T.Kernel(down, T.ceildiv(out.shape[1], columns), threads=threads) as (row, column):
        top, left = row * rows, column * columns
        a_tile = T.alloc_shared((depth, rows) if flips_a else (rows, depth), a.dtype)
        b_tile = T.alloc_shared((columns, depth) if flips_b else (depth, columns), b.dtype)
        total = T.alloc_fragment((rows, columns), T.float32)
        # The 8-bit tensor cores keep few bits of a sum, so theirs is moved into float32 at every step.
        is_promoted = a.dtype.bits == 8
        product = T.alloc_fragment((rows, columns), T.float32) if is_promoted else total
        T.clear(total)
        for step in T.Pipelined(T.ceildiv(a.shape[0 if flips_a else 1], depth), num_stages=stages):
            T.copy(a[step * depth, top] if flips_a else a[top, step * depth], a_tile)
            T.copy(b[left, step * depth] if flips_b else b[step * depth, left], b_tile)
            if scales:
                factors = T.alloc_fragment((rows,), T.float32)
                for i in T.Parallel(rows):
                    factors[i] = scales[0][top + i, step] * scales[1][step, left // _GROUP]
            T.gemm(a_tile, b_tile, product, transpose_A=flips_a, transpose_B=flips_b, clear_accum=is_promoted)
            if is_promoted:
                for i, j in T.Parallel(rows, columns):
                    total[i, j] += product[i, j] * factors[i] if scales else product[i, j]
        T.copy(total, out[top, left])


def _declare_scales(name: str, *shape: Any) -> Any:
    return T.StridedTensor(shape, T.dynamic(f"{name}_stride0, {name}_stride1", T.int64), T.float32)


@kernel_factory
def _kernel(dtype: torch.dtype, out_dtype: torch.dtype, flips: tuple[bool, bool], is_scaled: bool) -> Any:
    m, n, k = T.dynamic("m, n, k")
    tiles = _HALF_TILES if dtype in _HALVES else _BYTE_TILES

    @T.prim_func
    def matmul(
        a: strided("a", (k, m) if flips[0] else (m, k), dtype),
        b: strided("b", (n, k) if flips[1] else (k, n), dtype),
        a_sf: _declare_scales("a_sf", m, T.ceildiv(k, _GROUP)),
        b_sf: _declare_scales("b_sf", T.ceildiv(k, _GROUP), T.ceildiv(n, _GROUP)),
        out: T.Tensor((m, n), T.dtype(out_dtype)),
    ) -> None:
        # All tilings are in one program, so that a new batch size never compiles.
        scales = (a_sf, b_sf) if is_scaled else None
        for index, tile in enumerate(tiles):
            _multiply(a, b, out, scales, flips, tile, _choose_tile(tiles, m, n) == index)

    return matmul


def _as_stored(x: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """A view with dense rows, and whether it is the transpose. Any other layout is copied."""
    if x.stride(1) == 1 and x.stride(0) >= x.shape[1]:
        return x, False
    return (x.T, True) if x.stride(0) == 1 and x.stride(1) >= x.shape[0] else (x.contiguous(), False)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: torch.Tensor, b: torch.Tensor, out_dtype: torch.dtype | None) -> torch.Tensor:
        context.save_for_backward(a, b)
        return matmul(a, b, out_dtype)

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (a, b), (needs_a, needs_b, _) = context.saved_tensors, context.needs_input_grad
        gradient, b_grad = incoming.to(a.dtype), None
        if needs_b:
            # It takes the layout of `b`, so that the gradient of a transposed weight needs no copy.
            rows, incoming_rows = a.flatten(0, -2), gradient.flatten(0, -2)
            b_grad = matmul(rows.T, incoming_rows) if b.stride(1) == 1 else matmul(incoming_rows.T, rows).T
        return matmul(gradient, b.T) if needs_a else None, b_grad, None


def matmul(a: Any, b: Any, out_dtype: torch.dtype | None = None) -> torch.Tensor:
    """`a @ b` for (..., k) and (k, n), summed in float32. Either may be a transposed view, as in `matmul(x, weight.T)`.

    Args:
        a: bfloat16, float16 or an 8-bit float; or the pair from `per_token_cast(x, "e4m3", 128)`.
        b: Of the same kind. A pair has blocks of (128, 128), as from `per_block_cast`. 8-bit floats are fastest when
            `a` is row-major and `b` column-major.
        out_dtype: By default that of the operands, or bfloat16 for 8-bit ones.
    """
    is_scaled, a_sf, b_sf = isinstance(a, tuple | list), None, None
    if is_scaled:
        (a, a_sf), (b, b_sf) = check_pair("a", a), check_pair("b", b)
    *leading, depth = check_tensor("a", a, (2,) if is_scaled else (2, 3, 4), _BYTES if is_scaled else _HALVES + _BYTES)
    inner, columns = check_tensor("b", b, (2,), (a.dtype,))
    if inner != depth:
        raise OperatorError(f"`b` must have {depth} rows, as `a` has columns, not {inner}")
    is_half = b.dtype in _HALVES
    if is_half and wants_gradient(a, b):
        return _Product.apply(a, b, out_dtype)
    dtype = out_dtype or (b.dtype if is_half else torch.bfloat16)
    check_choice("out_dtype", dtype, FLOATS)
    require(columns < 1 << 22, "`b` must have fewer than 2^22 columns")
    rows = a.flatten(0, -2)
    (first, flips_a), (second, flips_b) = _as_stored(rows), _as_stored(b)
    out = rows.new_empty((*leading, columns), dtype=dtype)
    _kernel(b.dtype, dtype, (flips_a, flips_b), is_scaled)(first, second, a_sf, b_sf, out.flatten(0, -2))
    return out
