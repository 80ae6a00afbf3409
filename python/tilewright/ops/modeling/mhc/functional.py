"""What a model calls: once after its embedding, around each layer, and before its head."""

import torch

from tilewright.ops._checks import check_tensor
from tilewright.ops.modeling.mhc import ops
from tilewright.ops.modeling.mhc._projection import project_and_pass_on
from tilewright.ops.modeling.mhc.ops import mhc_post

__all__ = ["expand_from_embedding", "mhc_head", "mhc_post", "mhc_pre"]


def expand_from_embedding(x: torch.Tensor, mhc_mult: int = 4) -> torch.Tensor:
    """The first residual, with `x` in each of its `mhc_mult` streams."""
    return ops.expand_to_mhc(x, mhc_mult)


def mhc_pre(
    residual: torch.Tensor,
    fn: torch.Tensor,
    scale: torch.Tensor,
    base: torch.Tensor,
    *,
    norm_weight: torch.Tensor | None = None,
    norm_eps: float = 1e-6,
    mhc_mult: int = 4,
    post_mult_value: float = 1.0,
    pre_eps: float = 1e-6,
    sinkhorn_eps: float = 1e-6,
    sinkhorn_repeat: int = 10,
    n_splits: int = 16,
) -> tuple[torch.Tensor, tuple[torch.Tensor, torch.Tensor]]:
    """A layer's input, and the two mixes that `mhc_post` takes after the layer.

    Args:
        residual: bfloat16 (..., streams, hidden).
        fn: float32 (streams * (streams + 2), streams * hidden).
        scale: float32 (3,).
        base: float32 (streams * (streams + 2),).
        norm_weight: float32 (streams * hidden,).
    """
    if not torch.is_grad_enabled():
        numbers = norm_eps, pre_eps, sinkhorn_eps, post_mult_value, sinkhorn_repeat, n_splits
        post, comb, layer_input = ops.mhc_pre_big_fuse(residual, fn, scale, base, *numbers, norm_weight=norm_weight)
        return layer_input, (post, comb)
    projections, residual = project_and_pass_on(residual, fn, norm_weight, norm_eps, n_splits)
    pre, post, comb = ops.mhc_pre_split_mixes(projections, scale, base, mhc_mult, post_mult_value, pre_eps)
    return ops.mhc_pre_apply_mix(residual, pre), (post, ops.sinkhorn_normalize(comb, sinkhorn_repeat, sinkhorn_eps))


def mhc_head(
    residual: torch.Tensor,
    fn: torch.Tensor,
    scale: torch.Tensor,
    base: torch.Tensor,
    *,
    norm_weight: torch.Tensor | None = None,
    norm_eps: float = 1e-6,
    mhc_mult: int = 4,
    pre_eps: float = 1e-6,
    n_splits: int = 16,
) -> torch.Tensor:
    """The first result of `mhc_pre` alone. `fn` and `base` have one row for each stream, and `scale` one element."""
    check_tensor("scale", scale)
    projections, residual = project_and_pass_on(residual, fn, norm_weight, norm_eps, n_splits)
    mix = ops.mhc_head_compute_mix(projections[..., :mhc_mult], scale.reshape(-1), base, pre_eps)
    return ops.mhc_pre_apply_mix(residual, mix.unsqueeze(-1))
