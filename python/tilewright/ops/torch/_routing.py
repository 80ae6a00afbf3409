"""References for the operators on a gate's results."""

import torch
from torch.nn.functional import pad

from tilewright.ops.quant import QuantTensor
from tilewright.ops.torch._casts import lay_out
from tilewright.ops.torch._numbers import divide, fused_multiply_add, to_e4m3
from tilewright.ops.utils import next_power_of_two


def normalize_weight(topk_weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    slots = topk_weights.shape[1]
    sums = pad(topk_weights, (0, next_power_of_two(slots) - slots))
    while sums.shape[1] > 1:
        sums = torch.add(*sums.tensor_split(2, dim=1))
    denominator = sums[:, 0] + 1e-20
    return denominator, topk_weights / denominator[:, None]


def inplace_unique_group_indices(group_indices: torch.Tensor, num_groups: int) -> None:
    matches = group_indices[:, :, None] == group_indices[:, None, :]
    group_indices.masked_fill_(matches.tril(-1).any(2), -1)


def mask_indices_by_tp(
    indices: torch.Tensor, n: int, num_ep_ranks: int, tp_rank: int, num_tp_ranks: int
) -> torch.Tensor:
    per_rank = n // num_ep_ranks
    owner = indices // per_rank
    is_local = (indices >= 0) & (owner % num_tp_ranks == tp_rank)
    return torch.where(is_local, owner // num_tp_ranks * per_rank + indices % per_rank, -1)


def group_count(group_idx: torch.Tensor, num_groups: int) -> torch.Tensor:
    return torch.bincount(group_idx[(group_idx >= 0) & (group_idx < num_groups)], minlength=num_groups).int()


def aux_fi(topk_idx: torch.Tensor, num_experts: int, num_aux_topk: int) -> torch.Tensor:
    counts = group_count(topk_idx, num_experts).float()
    return divide(counts * num_experts, float(max(topk_idx.shape[0], 1) * num_aux_topk))


def expand_to_fused(x: torch.Tensor, token_topk_to_pos: torch.Tensor, pos_to_expert: torch.Tensor) -> torch.Tensor:
    bits = x.view(torch.uint8) if x.itemsize == 1 else x  # torch cannot scatter 8-bit floats everywhere.
    out = bits.new_zeros((pos_to_expert.shape[0], x.shape[1]))
    tokens, slots = torch.nonzero(token_topk_to_pos >= 0, as_tuple=True)
    out[token_topk_to_pos[tokens, slots]] = bits[tokens]
    return out.view(x.dtype)


def expand_to_fused_with_sf(
    x: QuantTensor,
    num_per_channels: int,
    token_topk_to_pos: torch.Tensor,
    pos_to_expert: torch.Tensor,
    use_tma_aligned_col_major_sf: bool = False,
) -> QuantTensor:
    data, scales = (expand_to_fused(part, token_topk_to_pos, pos_to_expert) for part in x)
    return data, lay_out(scales, use_tma_aligned_col_major_sf)


def reduce_fused(
    x: torch.Tensor | QuantTensor,
    topk_weights: torch.Tensor | None,
    token_topk_to_pos: torch.Tensor,
    fp8_format: str = "",
    sf: torch.Tensor | None = None,
) -> torch.Tensor:
    data, row_scales = x if isinstance(x, tuple) else (x, None)
    sums = data.new_zeros((token_topk_to_pos.shape[0], data.shape[1]), dtype=torch.float32)
    for slot, positions in enumerate(token_topk_to_pos.unbind(1)):
        (tokens,) = torch.nonzero(positions >= 0, as_tuple=True)
        weights = sums.new_ones(len(tokens)) if topk_weights is None else topk_weights[tokens, slot]
        if row_scales is not None:
            weights = weights * row_scales[positions[tokens]]
        sums[tokens] = fused_multiply_add(data[positions[tokens]], weights[:, None], sums[tokens])
    sums = sums if sf is None else sums * sf
    return to_e4m3(sums) if fp8_format or data.dtype == torch.float8_e4m3fn else sums.to(data.dtype)
