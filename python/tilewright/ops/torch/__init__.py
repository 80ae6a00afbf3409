"""References in plain torch, which say what each operator must give. No operator calls them."""

from tilewright.ops.torch._casts import (
    batched_transpose_weight_sf,
    cast,
    cast_back,
    cast_back_from_e5m6,
    cast_to_e5m6,
    per_channel_cast_fused,
)
from tilewright.ops.torch._engram import (
    engram_gate_ref,
    engram_hash_ref,
    engram_sinkhorn_finalize_ref,
    engram_sinkhorn_momentum_update_ref,
    engram_sinkhorn_step_ref,
    make_offsets,
)
from tilewright.ops.torch._gates import (
    moe_topk_gate_backward,
    moe_topk_gate_forward,
    sqrt_softplus_ref,
    stable_topk,
    top2_sum_gate,
    topk_sum_and_topk_group_idx,
)
from tilewright.ops.torch._layers import (
    get_mapping_from_psum,
    norm_backward_ref,
    norm_forward_ref,
    rotary_embedding_ref,
    swiglu_backward,
    swiglu_forward,
)
from tilewright.ops.torch._mhc import (
    expand_to_mhc_ref,
    mhc_head_compute_mix_ref,
    mhc_post_ref,
    mhc_pre_apply_mix_ref,
    mhc_pre_norm_fn_partials_ref,
    mhc_pre_norm_fn_ref,
    mhc_pre_split_mixes_ref,
    sinkhorn_normalize_ref,
)
from tilewright.ops.torch._routing import (
    aux_fi,
    expand_to_fused,
    expand_to_fused_with_sf,
    group_count,
    inplace_unique_group_indices,
    mask_indices_by_tp,
    normalize_weight,
    reduce_fused,
)

__all__ = [
    "cast", "cast_back", "cast_to_e5m6", "cast_back_from_e5m6", "per_channel_cast_fused", "batched_transpose_weight_sf",
    "swiglu_forward", "swiglu_backward", "get_mapping_from_psum", "norm_forward_ref", "norm_backward_ref",
    "rotary_embedding_ref",
    "stable_topk", "topk_sum_and_topk_group_idx", "sqrt_softplus_ref", "moe_topk_gate_forward",
    "moe_topk_gate_backward", "top2_sum_gate", "normalize_weight", "inplace_unique_group_indices",
    "mask_indices_by_tp", "group_count", "aux_fi", "expand_to_fused", "expand_to_fused_with_sf", "reduce_fused",
    "make_offsets", "engram_hash_ref", "engram_gate_ref", "engram_sinkhorn_momentum_update_ref",
    "engram_sinkhorn_step_ref", "engram_sinkhorn_finalize_ref",
    "expand_to_mhc_ref", "sinkhorn_normalize_ref", "mhc_head_compute_mix_ref", "mhc_pre_split_mixes_ref",
    "mhc_pre_apply_mix_ref", "mhc_post_ref", "mhc_pre_norm_fn_ref", "mhc_pre_norm_fn_partials_ref",
]  # fmt: skip
