"""The normalised projection of a residual, with autograd."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from tilewright.ops import mhc
from tilewright.ops._checks import by_token, check_integer, check_matrices, check_tensor
from tilewright.ops.mhc._norm import MOST_PROJECTIONS, MOST_SPLITS
from tilewright.ops.mhc._projection import project, project_backward
from tilewright.ops.modeling import _main_grad


def lent_gradient(residual: torch.Tensor) -> torch.Tensor | None:
    """A caller can hang a buffer on the residual's storage, into which its gradient is then added, past autograd.

    No layer here hangs one: if the residual had another reader, autograd would sum elsewhere and lose those terms.
    """
    lent = getattr(residual.untyped_storage(), "grad_from_mhc_post", None)
    return None if lent is None else lent.view(residual.shape)


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fn: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        merged = fn.new_empty(fn.shape)
        mhc.mhc_fn_normw_merge_fwd(fn, weight, merged)
        context.save_for_backward(fn, weight)
        context.buffers = _main_grad.find_buffers(fn, weight)
        return merged

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = context.saved_tensors
        gradients = _main_grad.accumulators(context.buffers, inputs)
        mhc.mhc_fn_normw_merge_bwd(*inputs, incoming.contiguous(), *gradients)  # type: ignore[call-arg]
        return tuple(_main_grad.for_autograd(context.buffers, gradients))


def merge(fn: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
    check_integer("fn.shape[0]", check_tensor("fn", fn, (2,), (torch.float32,))[0], 1, MOST_PROJECTIONS)
    return fn if weight is None else _Merge.apply(fn, weight)


def split_projection(residual: torch.Tensor, fn: torch.Tensor, splits: int) -> tuple[torch.Tensor, ...]:
    """The residual with one row to a token, and the partial sums of its products and its squares."""
    leading, streams, hidden = check_matrices("residual", residual, (torch.bfloat16,))
    rows = by_token("residual", residual.contiguous(), leading, streams, hidden).flatten(1)
    return rows, *project(rows, fn, check_integer("n_splits", splits, 1, MOST_SPLITS))


class Projection(torch.autograd.Function):
    """Its second result is the residual again. The gradient that comes back there is added to in place."""

    @staticmethod
    def forward(
        context: Any, residual: torch.Tensor, fn: torch.Tensor, eps: float, splits: int, borrows: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, partial_products, partial_squares = split_projection(residual, fn, splits)
        (tokens, length), count = rows.shape, fn.shape[0]
        products, squares, out = (fn.new_empty(tokens, *rest) for rest in ((1, count), (1,), (count,)))
        partial = partial_products.unsqueeze(2), partial_squares.unsqueeze(2)
        mhc.mhc_reduce_partials_and_rmsnorm_fwd(*partial, products, squares, out, length, eps, splits)
        context.save_for_backward(rows, fn, products, squares)
        context.settings = residual.shape, eps, borrows
        context.set_materialize_grads(False)
        return out.view(*residual.shape[:-2], count), residual.view(residual.shape)

    @staticmethod
    @once_differentiable
    def backward(
        context: Any, incoming: torch.Tensor | None, passed_back: torch.Tensor | None
    ) -> tuple[torch.Tensor | None, ...]:
        if incoming is None:
            return passed_back, None, None, None, None
        (rows, fn, products, squares), (shape, eps, borrows) = context.saved_tensors, context.settings
        products_grad, squares_grad = products.new_empty(products.shape), squares.new_empty(squares.shape)
        by_row = incoming.contiguous().view(rows.shape[0], fn.shape[0])
        mhc.mhc_reduce_partials_and_rmsnorm_bwd(
            by_row, products, squares, products_grad, squares_grad, rows.shape[1], eps
        )
        lent = lent_gradient(rows) if borrows else None
        earlier = lent if passed_back is None else passed_back.contiguous().view(rows.shape)
        total = rows.new_empty(rows.shape) if earlier is None else earlier
        fn_grad = project_backward(rows, fn, products_grad[:, 0], squares_grad[:, 0], total, earlier is not None)
        return None if total is lent else total.view(shape), fn_grad, None, None, None


def project_and_pass_on(
    residual: torch.Tensor, fn: torch.Tensor, weight: torch.Tensor | None, eps: float, splits: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The residual that is passed on must go to `mhc_pre_apply_mix` alone, whose gradient no one else holds."""
    return Projection.apply(residual, merge(fn, weight), eps, splits, True)  # type: ignore[no-any-return]
