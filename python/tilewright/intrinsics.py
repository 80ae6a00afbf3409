"""The layouts that the adapter's Ascend dialect names."""

from tilewright.language._adapter import FractalLayout
from tilewright.language._buffers import Buffer

__all__ = ["make_nz_layout", "make_zn_layout"]


def make_zn_layout(buffer: Buffer) -> FractalLayout:
    """For a tile in L1. Its elements keep their indices, so this changes no result."""
    return FractalLayout()


make_nz_layout = make_zn_layout
