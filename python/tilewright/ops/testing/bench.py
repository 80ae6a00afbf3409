"""Names for test cases."""

from collections.abc import Mapping
from typing import Any

from tilewright.ops.utils import dtype_to_str

__all__ = ["dtype_to_str", "get_cast_params", "make_param_id", "make_param_key"]


def make_param_id(params: Mapping[str, Any]) -> str:
    """As in "hidden=128,dtype=bfloat16". Parameters that are None are left out."""
    shown = (f"{name}={value}" for name, value in params.items() if value is not None)
    return ",".join(shown).replace("torch.", "").replace(" ", "")


make_param_key = make_param_id


def get_cast_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those parameters that are flags of the scaled casts."""
    flags = ("use_tma_aligned_col_major_sf", "round_sf", "use_packed_ue8m0")
    return {name: value for name, value in params.items() if name in flags}
