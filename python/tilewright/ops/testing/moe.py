"""Inputs for testing gates."""

from collections.abc import Mapping
from typing import Any

import torch

from tilewright.ops.config import get_device
from tilewright.ops.torch import sqrt_softplus_ref

__all__ = ["construct_logits"]

_MARGIN = 1e-6


def construct_logits(params: Mapping[str, Any], kwargs: Mapping[str, Any]) -> torch.Tensor:
    """Normal logits whose best `num_topk` lead the rest by a margin, so that rounding cannot change the choice.

    `kwargs` has the gate's `bias`, `image_bias` and `image_token_mask`, each of which may be None.
    """
    tokens = params.get("num_seqs", 1) * (params["num_tokens"] + params["num_padded_tokens"])
    logits = torch.randn(tokens, params["num_routed_experts"], device=get_device())
    bias = 0.0 if kwargs["bias"] is None else kwargs["bias"]
    if (is_image := kwargs["image_token_mask"]) is not None:
        bias = torch.where(is_image[:, None], kwargs["image_bias"], bias)
    for _ in range(100):
        ranked = (sqrt_softplus_ref(logits) + bias).sort(descending=True).values
        gaps = -ranked.diff()[:, params["num_topk"] - 1 : params["num_topk"]]
        is_close = (gaps <= _MARGIN).any(1, keepdim=True)
        if not is_close.any():
            return logits
        logits = torch.where(is_close, torch.randn_like(logits), logits)
    raise ValueError("the biases leave no margin between the chosen experts and the rest")
