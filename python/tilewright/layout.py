"""Ready-made layouts, for `T.annotate_layout`."""

from __future__ import annotations

from tilewright.language._buffers import Tile, buffer_of
from tilewright.language._layouts import ColumnBlockedLayout, Fragment, Layout, SwizzledLayout, linear_index

__all__ = [
    "Fragment", "Layout", "make_swizzled_layout", "make_wgmma_swizzled_layout", "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout", "make_quarter_bank_swizzled_layout", "make_linear_layout",
    "make_fully_replicated_layout_fragment", "make_gemm_fragment_8x8", "make_gemm_fragment_8x8_transposed",
    "make_ascend_compact_nz_layout", "make_ascend_nz_layout", "make_ascend_major_k_layout",
    "make_ascend_major_mn_layout", "make_ascend_l0c_layout", "make_ascend_sf_layout",
]  # fmt: skip


def make_swizzled_layout(buffer: Tile, k_major: bool = True, allow_pad: bool = True) -> Layout:
    """Store a shared buffer so that its rows do not meet in the same banks. The compiler picks the swizzle."""
    return SwizzledLayout(buffer_of(buffer).shape)


def make_wgmma_swizzled_layout(buffer: Tile, continuity: int | None = None, k_major: bool = True) -> Layout:
    """The same as `make_swizzled_layout`: the compiler's swizzle always suits the products that read the buffer."""
    return make_swizzled_layout(buffer)


make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_swizzled_layout
make_quarter_bank_swizzled_layout = make_swizzled_layout


def make_linear_layout(buffer: Tile) -> Layout:
    """Plain row-major storage."""
    shape = buffer_of(buffer).shape
    return Layout(shape, lambda *indices: linear_index(indices, shape))


def make_ascend_compact_nz_layout(buffer: Tile) -> ColumnBlockedLayout:
    """A UB matrix that T.copy reads and writes in blocks of columns, as T.simd.vsstb stores them."""
    return ColumnBlockedLayout(256 // buffer_of(buffer).dtype.bits, 1)


def make_ascend_nz_layout(buffer: Tile) -> ColumnBlockedLayout:
    """The layout of the cube's operands: fractals of 16 rows by 32 bytes, down each block of columns in turn."""
    return ColumnBlockedLayout(256 // buffer_of(buffer).dtype.bits, 16)


def make_ascend_major_k_layout(buffer: Tile, k_align: int = 1) -> ColumnBlockedLayout:
    """The same, for an operand whose columns are the depth."""
    return make_ascend_nz_layout(buffer)


def make_ascend_major_mn_layout(buffer: Tile, k_align: int = 1) -> ColumnBlockedLayout:
    """The same, for an operand whose rows are the depth."""
    return make_ascend_nz_layout(buffer)


def make_ascend_l0c_layout(buffer: Tile) -> ColumnBlockedLayout:
    """The layout of the cube's sums, in fractals of 16 by 16. A UB matrix that has it takes them as they are."""
    return ColumnBlockedLayout(16, 16)


def make_ascend_sf_layout(buffer: Tile) -> ColumnBlockedLayout:
    """The layout that a product's scales have in L1."""
    return ColumnBlockedLayout(max(16 // buffer_of(buffer).dtype.bits, 1), 16)


def make_fully_replicated_layout_fragment(buffer: Tile, threads: int) -> Fragment:
    """Every thread holds every element."""
    shape = buffer_of(buffer).shape
    return Fragment(shape, forward_thread_fn=lambda *indices: indices[-1] if threads > 1 else 0, replicate=threads)


def make_gemm_fragment_8x8() -> Fragment:
    """The tile that tensor-core operands are made of: each lane holds two neighbours in a row."""
    return Fragment((8, 8), lambda row, column: (row * 4 + column // 2, column % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    return Fragment((8, 8), lambda row, column: (column * 4 + row // 2, row % 2))
