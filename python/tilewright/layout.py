"""Ready-made layouts, for `T.annotate_layout`."""

from __future__ import annotations

from tilewright.language._buffers import Tile, buffer_of
from tilewright.language._layouts import ColumnBlockedLayout, Fragment, Layout, SwizzledLayout, linear_index

__all__ = [
    "Fragment", "Layout", "make_swizzled_layout", "make_wgmma_swizzled_layout", "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout", "make_quarter_bank_swizzled_layout", "make_linear_layout",
    "make_fully_replicated_layout_fragment", "make_gemm_fragment_8x8", "make_gemm_fragment_8x8_transposed",
    "make_ascend_compact_nz_layout",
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
    return ColumnBlockedLayout()


def make_fully_replicated_layout_fragment(buffer: Tile, threads: int) -> Fragment:
    """Every thread holds every element."""
    shape = buffer_of(buffer).shape
    return Fragment(shape, forward_thread_fn=lambda *indices: indices[-1] if threads > 1 else 0, replicate=threads)


def make_gemm_fragment_8x8() -> Fragment:
    """The tile that tensor-core operands are made of: each lane holds two neighbours in a row."""
    return Fragment((8, 8), lambda row, column: (row * 4 + column // 2, column % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    return Fragment((8, 8), lambda row, column: (column * 4 + row // 2, row % 2))
