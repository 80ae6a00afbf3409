"""Helpers for testing code that uses the operators."""

from tilewright.ops.testing import bench, generator, moe, numeric, pytest, quant
from tilewright.ops.testing.quant import clear_unused_sf, clear_unused_sf_col_pack

__all__ = ["bench", "clear_unused_sf", "clear_unused_sf_col_pack", "generator", "moe", "numeric", "pytest", "quant"]
