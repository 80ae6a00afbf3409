"""Autocast for tensors that claim a device.

torch keeps the device's own switch and dtype, so that whoever asks is told the truth. They have no effect on host
memory, so each call on such tensors casts its inputs here, or borrows the host's autocast for its duration.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _functions(names: str) -> set[Any]:
    owners = (torch, Tensor, functional)
    return {getattr(owner, name) for owner in owners for name in names.split() if hasattr(owner, name)}


# A GPU runs these in autocast's dtype.
PRODUCTS = _functions(
    "matmul __matmul__ mm bmm addmm baddbmm mv einsum linear conv1d conv2d conv3d scaled_dot_product_attention"
)
# A GPU runs these in float32, and the host in the dtype of their inputs.
_IN_FLOAT32 = _functions(
    "acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 pow __pow__ __rpow__ __rtruediv__ reciprocal rsqrt "
    "softplus softmax softmin log_softmax logsumexp sum cumsum cumprod norm normalize renorm dist layer_norm "
    "group_norm cosine_similarity"
)


def cast(value: Any, dtypes: tuple[Any, ...], dtype: Any) -> Any:
    """`value`, with each tensor in it that has one of `dtypes` converted."""
    if isinstance(value, dict):
        return {name: cast(item, dtypes, dtype) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(cast(item, dtypes, dtype) for item in value)
    return value.to(dtype) if isinstance(value, Tensor) and value.dtype in dtypes else value


def call(kind: str, func: Callable[..., Any], run: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """`run` does the work of `func`, and is called as autocast would call that on this kind of device."""
    is_enabled, dtype = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
    if is_enabled and "out" not in keywords and (func in PRODUCTS or func in _IN_FLOAT32):
        eligible = (torch.float16, torch.bfloat16, torch.float32)
        arguments, keywords = cast((arguments, keywords), eligible, dtype if func in PRODUCTS else torch.float32)
        is_enabled = False
    host_is_enabled, host_dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    _set_for_host(is_enabled, dtype)
    try:
        return run(*arguments, **keywords)
    finally:
        _set_for_host(host_is_enabled, host_dtype)


def _set_for_host(is_enabled: bool, dtype: Any) -> None:
    torch.set_autocast_enabled("cpu", is_enabled)
    torch.set_autocast_dtype("cpu", dtype)
