"""Casts to and from 8-bit and 4-bit floats, and the activations and norms that feed them."""

from tilewright.ops.quant._cast import cast
from tilewright.ops.quant._cast_back import cast_back, per_token_cast_back
from tilewright.ops.quant._lossless import per_block_cast_lossless
from tilewright.ops.quant._norm_backward import norm_backward
from tilewright.ops.quant._norm_forward import norm_forward, norm_forward_and_per_token_cast
from tilewright.ops.quant._scaled_casts import (
    per_block_cast,
    per_block_cast_with_precomputed_sf,
    per_block_cast_with_sf_only,
    per_channel_cast,
    per_channel_cast_and_transpose,
    per_channel_cast_fused,
    per_token_cast,
    per_token_cast_and_cast_back,
    per_token_cast_with_precomputed_sf,
    per_token_cast_with_sf_only,
)
from tilewright.ops.quant._scaling import QuantTensor, unpack_from_e2m1fn_x2
from tilewright.ops.quant._swiglu_backward import swiglu_backward, swiglu_backward_and_per_token_cast
from tilewright.ops.quant._swiglu_forward import (
    swiglu_forward,
    swiglu_forward_and_per_channel_cast_and_transpose,
    swiglu_forward_and_per_token_cast,
)
from tilewright.ops.quant._weight_scales import batched_transpose_weight_sf

__all__ = [
    "QuantTensor", "cast", "cast_back", "per_token_cast_back", "unpack_from_e2m1fn_x2",
    "per_token_cast", "per_token_cast_with_sf_only", "per_token_cast_with_precomputed_sf",
    "per_token_cast_and_cast_back",
    "per_block_cast", "per_block_cast_with_sf_only", "per_block_cast_with_precomputed_sf", "per_block_cast_lossless",
    "per_channel_cast", "per_channel_cast_fused", "per_channel_cast_and_transpose", "batched_transpose_weight_sf",
    "swiglu_forward", "swiglu_forward_and_per_token_cast", "swiglu_forward_and_per_channel_cast_and_transpose",
    "swiglu_backward", "swiglu_backward_and_per_token_cast",
    "norm_forward", "norm_forward_and_per_token_cast", "norm_backward",
]  # fmt: skip
