"""Routing for mixtures of experts. An index of -1 means no expert."""

from tilewright.ops.moe._expand import expand_to_fused, expand_to_fused_with_sf, reduce_fused
from tilewright.ops.moe._gate import moe_topk_gate_forward, top2_sum_gate
from tilewright.ops.moe._gate_backward import moe_topk_gate_backward
from tilewright.ops.moe._indices import inplace_unique_group_indices, mask_indices_by_tp, normalize_weight
from tilewright.ops.moe._mapping import aux_fi, get_fused_mapping, group_count
from tilewright.ops.moe._topk import topk_gate, topk_sum_and_topk_group_idx

moe_topk_gate = moe_topk_gate_forward

__all__ = [
    "topk_gate", "topk_sum_and_topk_group_idx", "moe_topk_gate", "moe_topk_gate_forward", "moe_topk_gate_backward",
    "top2_sum_gate", "normalize_weight", "inplace_unique_group_indices", "mask_indices_by_tp",
    "group_count", "aux_fi", "get_fused_mapping", "expand_to_fused", "expand_to_fused_with_sf", "reduce_fused",
]  # fmt: skip
