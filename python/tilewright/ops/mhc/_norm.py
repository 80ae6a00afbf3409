"""The RMSNorm before the projections. Its weight is merged into their matrix, and its factor is applied after them."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_integer, check_number, check_tensor
from tilewright.ops._launch import kernel_factory
from tilewright.ops._sums import sum_in_order
from tilewright.ops.utils import ceil_div, next_power_of_two

MOST_PROJECTIONS = 128
MOST_SPLITS = 128
_MOST_GROUPS = 8
_THREADS = 128


def _read_matrix(fn: torch.Tensor) -> tuple[int, int]:
    count, length = check_tensor("fn", fn, (2,))
    return check_integer("fn.shape[0]", count, 1, MOST_PROJECTIONS), length


@kernel_factory
def _merge_kernel(count: int, length: int) -> Any:
    Matrix, width = T.Tensor((count, length), T.float32), 8 * _THREADS

    @T.prim_func
    def mhc_fn_normw_merge(fn: Matrix, normw: T.Tensor((length,), T.float32), out_fn: Matrix) -> None:
        with T.Kernel(ceil_div(length, width), count, threads=_THREADS) as (part, row):
            for j in T.Parallel(width):
                out_fn[row, part * width + j] = fn[row, part * width + j] * normw[part * width + j]

    return mhc_fn_normw_merge


def mhc_fn_normw_merge_fwd(fn: torch.Tensor, normw: torch.Tensor, out_fn: torch.Tensor) -> None:
    """Fill `out_fn` with `fn * normw`, in float32."""
    _merge_kernel(*_read_matrix(fn))(fn, normw, out_fn)


@kernel_factory
def _merge_backward_kernel(count: int, length: int) -> Any:
    Matrix, Row, width = T.Tensor((count, length), T.float32), T.Tensor((length,), T.float32), 64

    @T.prim_func
    def mhc_fn_normw_merge_backward(
        fn: Matrix, normw: Row, out_fn_grad: Matrix, fn_grad: Matrix, normw_grad: Row
    ) -> None:
        with T.Kernel(ceil_div(length, width), threads=_THREADS) as part:
            left = part * width
            values, incoming, earlier = (T.alloc_fragment((count, width), T.float32) for _ in range(3))
            sums = T.alloc_fragment((width,), T.float32)
            for source, tile in ((fn, values), (out_fn_grad, incoming), (fn_grad, earlier)):
                T.copy(source[0, left], tile)
            for i, j in T.Parallel(count, width):
                fn_grad[i, left + j] = earlier[i, j] + incoming[i, j] * normw[left + j]
                values[i, j] *= incoming[i, j]
            T.reduce_sum(values, sums, dim=0)
            for j in T.Parallel(width):
                normw_grad[left + j] += sums[j]

    return mhc_fn_normw_merge_backward


def mhc_fn_normw_merge_bwd(
    fn: torch.Tensor, normw: torch.Tensor, out_fn_grad: torch.Tensor, fn_grad: torch.Tensor, normw_grad: torch.Tensor
) -> None:
    """Add into the two gradients."""
    _merge_backward_kernel(*_read_matrix(fn))(fn, normw, out_fn_grad, fn_grad, normw_grad)


def sum_splits(partial: Any, *index: Any) -> Any:
    return sum_in_order(partial[(split, *index)] for split in range(partial.shape[0]))


def reciprocal_rms(squares: Any, size: Any, eps: Any) -> Any:
    return T.rsqrt(squares / size + eps)


@kernel_factory
def _reduce_kernel(splits: int, groups: int, count: int) -> Any:
    tokens, rows = T.dynamic("tokens"), _THREADS // next_power_of_two(count)

    @T.prim_func
    def mhc_reduce_partials_and_rmsnorm(
        out_mul_splitted: T.Tensor((splits, tokens, groups, count), T.float32),
        sqrsum_splitted: T.Tensor((splits, tokens, groups), T.float32),
        out_mul: T.Tensor((tokens, groups, count), T.float32),
        sqrsum: T.Tensor((tokens, groups), T.float32),
        out: T.Tensor((tokens, count), T.float32),
        size: T.float32,
        eps: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, rows), threads=_THREADS) as block:
            T.annotate_min_blocks_per_sm(4)  # That leaves registers for all of a thread's loads to be in flight.
            for i, j in T.Parallel(rows, count):
                token, terms = block * rows + i, []
                for group in list(range(groups)):
                    product, squares = (
                        sum_splits(out_mul_splitted, token, group, j),
                        sum_splits(sqrsum_splitted, token, group),
                    )
                    out_mul[token, group, j] = product
                    if j == 0:
                        sqrsum[token, group] = squares
                    terms.append(T.ieee_mul(product, reciprocal_rms(squares, size, eps)))
                out[token, j] = sum_in_order(terms)

    return mhc_reduce_partials_and_rmsnorm


def _read_products(name: str, products: torch.Tensor, rank: int) -> tuple[int, int]:
    *_, groups, count = check_tensor(name, products, (rank,))
    groups = check_integer(f"{name}.shape[-2]", groups, 1, _MOST_GROUPS)
    return groups, check_integer(f"{name}.shape[-1]", count, 1, MOST_PROJECTIONS)


def _read_norm(rms_group_size: int, rms_eps: float) -> tuple[float, float]:
    return float(check_integer("rms_group_size", rms_group_size)), check_number("rms_eps", rms_eps)


def mhc_reduce_partials_and_rmsnorm_fwd(
    out_mul_splitted: torch.Tensor,
    sqrsum_splitted: torch.Tensor,
    out_mul: torch.Tensor,
    sqrsum: torch.Tensor,
    out: torch.Tensor,
    rms_group_size: int,
    rms_eps: float,
    n_splits: int,
) -> None:
    """Finish a projection that was split along its sum. All tensors are float32.

    Args:
        out_mul_splitted: (n_splits, tokens, groups, projections), whose sum over the splits fills `out_mul`.
        sqrsum_splitted: (n_splits, tokens, groups), whose sum fills `sqrsum`.
        out: Receives the sum over the groups of `out_mul * rsqrt(sqrsum / rms_group_size + rms_eps)`.
    """
    splits = check_integer("n_splits", n_splits, 1, MOST_SPLITS)
    kernel = _reduce_kernel(splits, *_read_products("out_mul_splitted", out_mul_splitted, 4))
    kernel(out_mul_splitted, sqrsum_splitted, out_mul, sqrsum, out, *_read_norm(rms_group_size, rms_eps))


@kernel_factory
def _reduce_backward_kernel(groups: int, count: int) -> Any:
    tokens, columns = T.dynamic("tokens"), next_power_of_two(count)
    Products, Squares = T.Tensor((tokens, groups, count), T.float32), T.Tensor((tokens, groups), T.float32)
    rows = 4 * _THREADS // columns

    @T.prim_func
    def mhc_reduce_partials_and_rmsnorm_backward(
        out_mul: Products,
        sqrsum: Squares,
        out_grad: T.Tensor((tokens, count), T.float32),
        out_mul_grad: Products,
        sqrsum_grad: Squares,
        size: T.float32,
        eps: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, rows), groups, threads=_THREADS) as (block, group):
            top = block * rows
            incoming, terms = T.alloc_fragment((rows, columns), T.float32), T.alloc_fragment((rows, columns), T.float32)
            factors, dots = T.alloc_fragment((rows,), T.float32), T.alloc_fragment((rows,), T.float32)
            T.copy(out_grad[top, 0], incoming)
            for i, j in T.Parallel(rows, columns):
                terms[i, j] = incoming[i, j] * out_mul[top + i, group, j]
            for i in T.Parallel(rows):
                factors[i] = reciprocal_rms(sqrsum[top + i, group], size, eps)
            T.reduce_sum(terms, dots, dim=1)
            for i, j in T.Parallel(rows, columns):
                out_mul_grad[top + i, group, j] = incoming[i, j] * factors[i]
            for i in T.Parallel(rows):
                sqrsum_grad[top + i, group] = dots[i] * factors[i] * factors[i] * factors[i] * (-0.5 / size)

    return mhc_reduce_partials_and_rmsnorm_backward


def mhc_reduce_partials_and_rmsnorm_bwd(
    out_grad: torch.Tensor,
    out_mul: torch.Tensor,
    sqrsum: torch.Tensor,
    out_mul_grad: torch.Tensor,
    sqrsum_grad: torch.Tensor,
    rms_group_size: int,
    rms_eps: float,
) -> None:
    """Fill the gradients of `out_mul` and `sqrsum`."""
    kernel = _reduce_backward_kernel(*_read_products("out_mul", out_mul, 3))
    kernel(out_mul, sqrsum, out_grad, out_mul_grad, sqrsum_grad, *_read_norm(rms_group_size, rms_eps))
