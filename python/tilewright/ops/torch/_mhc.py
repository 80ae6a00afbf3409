"""References for the hyper-connections. Their gradients come from autograd."""

import torch


def expand_to_mhc_ref(hidden: torch.Tensor, mhc_mult: int) -> torch.Tensor:
    return torch.stack([hidden.float()] * mhc_mult, dim=-2).to(hidden.dtype)


def sinkhorn_normalize_ref(x: torch.Tensor, repeat: int = 10, eps: float = 1e-6) -> torch.Tensor:
    balanced = torch.softmax(x, -1) + eps
    for axis in ([-1, -2] * repeat)[1:]:
        balanced = balanced / (balanced.sum(axis, keepdim=True) + eps)
    return balanced


def mhc_head_compute_mix_ref(
    input_mix: torch.Tensor, mhc_scale: torch.Tensor, mhc_base: torch.Tensor, mhc_pre_eps: float
) -> torch.Tensor:
    return torch.addcmul(mhc_base, input_mix, mhc_scale).sigmoid() + mhc_pre_eps


def mhc_pre_split_mixes_ref(
    input_mixes: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    mhc_mult: int,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    sizes = [mhc_mult, mhc_mult, mhc_mult**2]
    kinds = zip(mhc_base.split(sizes), input_mixes.split(sizes, -1), mhc_scale, strict=True)
    pre, post, comb = (torch.addcmul(*kind).unflatten(-1, (mhc_mult, -1)) for kind in kinds)
    return pre.sigmoid() + mhc_pre_eps, post.sigmoid() * mhc_post_mult_value, comb


def mhc_pre_apply_mix_ref(x: torch.Tensor, mix: torch.Tensor) -> torch.Tensor:
    return (mix * x.float()).sum(-2).to(x.dtype)


def mhc_post_ref(
    x: torch.Tensor, residual: torch.Tensor, post_layer_mix: torch.Tensor, comb_res_mix: torch.Tensor
) -> torch.Tensor:
    return (post_layer_mix * x.float()[..., None, :] + comb_res_mix.mT @ residual.float()).to(residual.dtype)


def mhc_pre_norm_fn_ref(
    residual: torch.Tensor, mhc_fn: torch.Tensor, mhc_norm_weight: torch.Tensor | None, mhc_norm_eps: float
) -> torch.Tensor:
    """In float64, since a caller's permission to use TF32 would otherwise make it the less exact side."""
    rows = residual.flatten(-2).double()
    matrix = mhc_fn if mhc_norm_weight is None else mhc_fn * mhc_norm_weight
    return (rows @ matrix.double().T * torch.rsqrt(rows.square().mean(-1, keepdim=True) + mhc_norm_eps)).float()


def mhc_pre_norm_fn_partials_ref(
    residual: torch.Tensor, fn: torch.Tensor, n_splits: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The first two arguments of `mhc_reduce_partials_and_rmsnorm_fwd`, with one group."""
    rows = residual.reshape(-1, fn.shape[1]).float()
    stretches = list(zip(rows.tensor_split(n_splits, 1), fn.tensor_split(n_splits, 1), strict=True))
    products = torch.stack([values @ matrix.T for values, matrix in stretches])
    return products.unsqueeze(2), torch.stack([values.square().sum(1, keepdim=True) for values, _ in stretches])
