"""The steps of a hyper-connection, with autograd. A residual is (..., streams, hidden), and every mix is float32."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from tilewright.ops import mhc
from tilewright.ops._checks import FLOATS, by_token, check_integer, check_matrices, check_tensor, require
from tilewright.ops.mhc import mhc_multilayer_recompute, mhc_post_bwd, mhc_post_fwd
from tilewright.ops.mhc._mixes import count_projections, head_gradients
from tilewright.ops.mhc._streams import MOST_STREAMS, read_streams
from tilewright.ops.modeling.mhc._projection import Projection, lent_gradient, merge, split_projection

__all__ = [
    "expand_to_mhc", "mhc_pre_norm_fn", "mhc_pre_split_mixes", "mhc_head_compute_mix", "sinkhorn_normalize",
    "mhc_pre_apply_mix", "mhc_pre_big_fuse", "mhc_post", "mhc_post_fwd", "mhc_post_bwd", "mhc_multilayer_recompute",
]  # fmt: skip

_Gradients = tuple[torch.Tensor | None, ...]


def _rows(name: str, tensor: torch.Tensor, rank: int = 1) -> torch.Tensor:
    """Contiguous, with all but the last `rank` dimensions as one."""
    shape = check_tensor(name, tensor, dtypes=FLOATS)
    require(len(shape) >= rank, f"`{name}` must have at least {rank} dimensions")
    return by_token(name, tensor.contiguous(), shape[:-rank], *shape[-rank:])


def _result(context: Any, out: torch.Tensor | None, like: torch.Tensor, *shape: int) -> torch.Tensor:
    if out is None:
        return like.new_empty(shape)
    check_tensor("out", out)
    context.mark_dirty(out)
    return out


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, out: torch.Tensor | None, hidden: torch.Tensor, streams: int) -> torch.Tensor:
        rows, (*leading, width) = _rows("hidden", hidden), hidden.shape
        out = _result(context, out, hidden, *leading, streams, width)
        mhc.expand_to_mhc_fwd(rows, by_token("out", out, leading, streams, width))
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> _Gradients:
        gradient = incoming.new_empty((*incoming.shape[:-2], incoming.shape[-1]))
        mhc.expand_to_mhc_bwd(_rows("gradient", incoming, 2), _rows("gradient", gradient))
        return None, gradient, None


def expand_to_mhc(hidden: torch.Tensor, mhc_mult: int, out: torch.Tensor | None = None) -> torch.Tensor:
    """A residual with `hidden` in each of its `mhc_mult` streams."""
    return _Expand.apply(out, hidden, check_integer("mhc_mult", mhc_mult, 1, MOST_STREAMS))


def mhc_pre_norm_fn(
    residual: torch.Tensor,
    mhc_fn: torch.Tensor,
    mhc_norm_weight: torch.Tensor | None,
    mhc_norm_eps: float,
    fuse_grad_acc: bool = True,
    n_splits: int = 16,
) -> torch.Tensor:
    """The RMSNorm of all of a token's streams together, times `mhc_fn.T`. The residual is bfloat16.

    With `fuse_grad_acc`, its gradient is added into `residual.untyped_storage().grad_from_mhc_post` if that is set.
    """
    return Projection.apply(residual, merge(mhc_fn, mhc_norm_weight), mhc_norm_eps, n_splits, fuse_grad_acc)[0]


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        mixes: torch.Tensor,
        scale: torch.Tensor,
        base: torch.Tensor,
        streams: int,
        factor: float,
        eps: float,
    ) -> tuple[torch.Tensor, ...]:
        rows = _rows("input_mixes", mixes)
        results = [rows.new_empty((*mixes.shape[:-1], streams, columns)) for columns in (1, 1, streams)]
        mhc.mhc_pre_split_mixes_fwd(rows, scale, base, *(_rows("mix", x, 2).flatten(1) for x in results), factor, eps)  # type: ignore[call-arg]
        context.save_for_backward(rows, scale, base)
        context.settings = mixes.shape, factor
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *incoming: torch.Tensor) -> _Gradients:
        (rows, scale, base), (shape, factor) = context.saved_tensors, context.settings
        gradients = [tensor.new_empty(tensor.shape) for tensor in (rows, scale, base)]
        by_row = (_rows("gradient", tensor, 2).flatten(1) for tensor in incoming)
        mhc.mhc_pre_split_mixes_bwd(*by_row, rows, None, scale, base, *gradients, factor)  # type: ignore[call-arg]
        return gradients[0].view(shape), *gradients[1:], None, None, None


def mhc_pre_split_mixes(
    input_mixes: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    mhc_mult: int,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> tuple[torch.Tensor, ...]:
    """The results of `mhc_pre_split_mixes_fwd`, as (..., streams, 1) twice and (..., streams, streams)."""
    streams = check_integer("mhc_mult", mhc_mult, 1, MOST_STREAMS)
    return tuple(_Split.apply(input_mixes, mhc_scale, mhc_base, streams, mhc_post_mult_value, mhc_pre_eps))


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, mix: torch.Tensor, scale: torch.Tensor, base: torch.Tensor, eps: float) -> torch.Tensor:
        rows, out = _rows("input_mix", mix), mix.new_empty(mix.shape)
        mhc.mhc_head_compute_mix_fwd(rows, scale, base, out.view(rows.shape), eps)
        context.save_for_backward(rows, scale, base)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> _Gradients:
        mix_grad, *others = head_gradients(_rows("gradient", incoming), *context.saved_tensors)
        return mix_grad.view(incoming.shape), *others, None


def mhc_head_compute_mix(
    input_mix: torch.Tensor, mhc_scale: torch.Tensor, mhc_base: torch.Tensor, mhc_pre_eps: float
) -> torch.Tensor:
    """`sigmoid(input_mix * mhc_scale + mhc_base) + mhc_pre_eps`."""
    return _Head.apply(input_mix, mhc_scale, mhc_base, mhc_pre_eps)


class _Sinkhorn(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, repeat: int, eps: float) -> torch.Tensor:
        matrices, out = _rows("x", x, 2), x.new_empty(x.shape)
        mhc.mhc_sinkhorn_fwd(matrices, out.view(matrices.shape), repeat, eps)
        context.save_for_backward(matrices)
        context.settings = repeat, eps
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> _Gradients:
        (matrices,), gradient = context.saved_tensors, incoming.new_empty(incoming.shape)
        mhc.mhc_sinkhorn_bwd(_rows("gradient", incoming, 2), matrices, gradient.view(matrices.shape), *context.settings)
        return gradient, None, None


def sinkhorn_normalize(x: torch.Tensor, repeat: int = 10, eps: float = 1e-6) -> torch.Tensor:
    """`mhc_sinkhorn_fwd` over (..., streams, streams)."""
    return _Sinkhorn.apply(x, repeat, eps)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, out: torch.Tensor | None, x: torch.Tensor, mix: torch.Tensor) -> torch.Tensor:
        leading, streams, hidden = check_matrices("x", x, FLOATS)
        check_tensor("mix", mix)
        rows, weights = _rows("x", x, 2), by_token("mix", mix.contiguous(), leading, streams, 1).squeeze(-1)
        out = _result(context, out, x, *leading, hidden)
        mhc.mhc_pre_apply_mix_fwd(rows, weights, by_token("out", out, leading, hidden))
        context.save_for_backward(rows, weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> _Gradients:
        (rows, weights), (*leading, hidden) = context.saved_tensors, incoming.shape
        lent, streams = lent_gradient(rows), rows.shape[1]
        total = rows.new_empty(rows.shape) if lent is None else lent
        by_row = _rows("gradient", incoming)
        mix_grad = mhc.mhc_pre_apply_mix_bwd(by_row, rows, weights, total, accumulate=lent is not None)
        return (
            None,
            None if total is lent else total.view(*leading, streams, hidden),
            mix_grad.view(*leading, streams, 1),
        )


def mhc_pre_apply_mix(x: torch.Tensor, mix: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    """The sum of the streams of `x`, weighted by `mix`, which is (..., streams, 1)."""
    return _Apply.apply(out, x, mix)


class _Post(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, out: torch.Tensor | None, *inputs: torch.Tensor) -> torch.Tensor:
        x, residual, post, comb = inputs
        context.save_for_backward(*inputs)
        return mhc_post_fwd(x, residual, post, comb, _result(context, out, residual, *residual.shape))

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> _Gradients:
        return None, *mhc_post_bwd(*context.saved_tensors, incoming)  # type: ignore[call-arg]


def mhc_post(
    x: torch.Tensor,
    residual: torch.Tensor,
    post_layer_mix: torch.Tensor,
    comb_res_mix: torch.Tensor,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """`mhc_post_fwd`: the next residual, from a layer's output `x`."""
    check_tensor("residual", residual)
    return _Post.apply(out, x, residual, post_layer_mix, comb_res_mix)


@torch.no_grad()
def mhc_pre_big_fuse(
    residual: torch.Tensor,
    fn: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    rms_eps: float,
    mhc_pre_eps: float,
    mhc_sinkhorn_eps: float,
    mhc_post_mult_value: float,
    sinkhorn_repeat: int,
    n_splits: int = 16,
    *,
    norm_weight: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For inference: the two mixes for `mhc_post` and the layer's input, with the same bits as the separate steps."""
    leading, (streams, hidden, _) = read_streams("residual", residual)
    matrix, count = merge(fn, norm_weight), count_projections(streams)
    require(matrix.shape[0] == count, f"`fn` must have {count} rows for {streams} streams")
    rows, *partial = split_projection(residual, matrix, n_splits)
    post, comb = (matrix.new_empty((*leading, streams, columns)) for columns in (1, streams))
    layer_input = residual.new_empty((*leading, hidden))
    results = *(_rows("mix", mix, 2).flatten(1) for mix in (post, comb)), _rows("layer_input", layer_input)
    numbers = rms_eps, mhc_pre_eps, mhc_sinkhorn_eps, mhc_post_mult_value, sinkhorn_repeat, n_splits
    mhc.mhc_pre_big_fuse_fwd(*partial, mhc_scale, mhc_base, rows.unflatten(1, (streams, hidden)), *results, *numbers)  # type: ignore[call-arg]
    return post, comb, layer_input
