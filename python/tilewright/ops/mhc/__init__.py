"""Manifold-constrained hyper-connections: a residual of several streams, and the small matrices that mix them.

These are single passes, most of which fill tensors that the caller provides. `modeling.mhc` has them with autograd.
"""

from tilewright.ops.mhc._fused import mhc_pre_big_fuse_fwd
from tilewright.ops.mhc._mixes import (
    mhc_head_compute_mix_bwd,
    mhc_head_compute_mix_fwd,
    mhc_pre_split_mixes_bwd,
    mhc_pre_split_mixes_fwd,
)
from tilewright.ops.mhc._norm import (
    mhc_fn_normw_merge_bwd,
    mhc_fn_normw_merge_fwd,
    mhc_reduce_partials_and_rmsnorm_bwd,
    mhc_reduce_partials_and_rmsnorm_fwd,
)
from tilewright.ops.mhc._recompute import mhc_multilayer_recompute
from tilewright.ops.mhc._sinkhorn import mhc_sinkhorn_bwd, mhc_sinkhorn_fwd
from tilewright.ops.mhc._streams import (
    expand_to_mhc_bwd,
    expand_to_mhc_fwd,
    mhc_post_bwd,
    mhc_post_fwd,
    mhc_pre_apply_mix_bwd,
    mhc_pre_apply_mix_fwd,
)

__all__ = [
    "expand_to_mhc_fwd", "expand_to_mhc_bwd", "mhc_pre_apply_mix_fwd", "mhc_pre_apply_mix_bwd",
    "mhc_post_fwd", "mhc_post_bwd",
    "mhc_fn_normw_merge_fwd", "mhc_fn_normw_merge_bwd",
    "mhc_reduce_partials_and_rmsnorm_fwd", "mhc_reduce_partials_and_rmsnorm_bwd",
    "mhc_pre_split_mixes_fwd", "mhc_pre_split_mixes_bwd", "mhc_head_compute_mix_fwd", "mhc_head_compute_mix_bwd",
    "mhc_sinkhorn_fwd", "mhc_sinkhorn_bwd", "mhc_pre_big_fuse_fwd", "mhc_multilayer_recompute",
]  # fmt: skip
