"""Copies and matrix products. An operand is a whole buffer, a slice, or the element at a tile's corner."""

from __future__ import annotations

import enum
from typing import Any

from tilewright import _core
from tilewright.language._buffers import Buffer, Tile, region
from tilewright.language._context import fail, program
from tilewright.language._hints import Annotations, read_annotations
from tilewright.language._layouts import Fragment, core_layout
from tilewright.language._values import Value, node, nodes

__all__ = [
    "GemmWarpPolicy", "async_copy", "clear", "copy", "copy_cluster", "dp4a", "fill", "gemm", "im2col", "tma_copy",
    "transpose", "wgmma_gemm",
]  # fmt: skip


class GemmWarpPolicy(enum.IntEnum):
    """How warps split the accumulator. It never changes the result."""

    Square = 0
    FullRow = 1
    FullCol = 2

    @classmethod
    def from_warp_partition(cls, m_warp: int, n_warp: int) -> GemmWarpPolicy:
        """The policy nearest to that many warps along the rows and the columns."""
        return cls.Square if (m_warp > 1) == (n_warp > 1) else cls.FullRow if m_warp > 1 else cls.FullCol

    def is_square(self) -> bool:
        return self is self.Square

    def is_full_row(self) -> bool:
        return self is self.FullRow

    def is_full_col(self) -> bool:
        return self is self.FullCol


def sides(src: object, dst: object) -> tuple[_core.Region, _core.Region]:
    if isinstance(src, Buffer) and isinstance(dst, Buffer):
        program().require_same_shape(src._handle, dst._handle)
    return region(src), region(dst)


def copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: Value | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    prefer_instruction: str | None = None,
    annotations: Annotations = None,
    loop_layout: Fragment | None = None,
) -> None:
    """Copy a tile, converting its values. It is complete when the next statement starts.

    A corner takes the other side's extents along its last axes. A source element outside its buffer reads as zero,
    and a destination element outside is skipped. `loop_layout` says which thread moves each element. The other
    keywords are hints.

    Example:
        T.copy(A[row * 128, step * 64], tile)
    """
    hints = read_annotations(
        annotations, coalesced_width=coalesced_width, disable_tma=disable_tma, parallel_loop_layout=loop_layout
    )
    layout = core_layout(hints["parallel_loop_layout"])
    avoids_tma = bool(hints["disable_tma"]) or prefer_instruction in ("cp_async", "sync")
    program().copy(*sides(src, dst), avoids_tma, node(hints["coalesced_width"] or 0), layout)


def async_copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: Value | None = None,
    annotations: Annotations = None,
    loop_layout: Fragment | None = None,
) -> None:
    """Start and commit a copy from global to shared memory. `T.ptx_wait_group` waits for it."""
    hints = read_annotations(annotations, parallel_loop_layout=loop_layout, is_async_copy=True)
    program().async_copy(*sides(src, dst), core_layout(hints["parallel_loop_layout"]))


def tma_copy(
    src: Tile,
    dst: Tile,
    *,
    barrier: Tile | None = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Start a bulk copy between global and shared memory.

    A load makes `barrier` expect its bytes, and neither arrives nor waits. `T.tma_store_wait` waits for a store.
    `cluster_mask` is as in T.copy_cluster. With `leader_scope_threads`, the first of every so many threads starts a
    copy of its own. With the annotation "emit_arrive", whoever starts a load arrives too.
    """
    given = read_annotations(
        annotations,
        barrier=barrier,
        cluster_mask=cluster_mask,
        leader_scope_threads=leader_scope_threads,
        emit_arrive=False,
        is_tma_copy=True,
    )
    program().bulk_copy(
        *_multicast_sides(src, dst, given["cluster_mask"]),
        None if given["barrier"] is None else region(given["barrier"]),
        node(given["leader_scope_threads"] or 0),
        bool(given["emit_arrive"]),
    )


def _multicast_sides(src: Tile, dst: Tile, cluster_mask: int | None) -> tuple[_core.Region, _core.Region]:
    source, destination = sides(src, dst)
    return source if cluster_mask is None else program().multicast_source(source, node(cluster_mask)), destination


def copy_cluster(
    src: Tile, dst: Tile, *, dst_block: Value | None = None, cluster_mask: int | None = None, **hints: Any
) -> None:
    """T.copy from global memory, where the blocks in `cluster_mask` all get the tile that the first of them names."""
    if dst_block is not None or hints.get("remote_barrier") is not None:
        fail("a copy to the shared memory of another block is not supported", "pass the tile through global memory")
    mask = read_annotations(hints.get("annotations"), cluster_mask=cluster_mask)["cluster_mask"]
    program().copy(*_multicast_sides(src, dst, mask), False, node(0), None)


def fill(buffer: Tile, value: Value, annotations: Annotations = None) -> None:
    """Set every element of a buffer or slice."""
    program().fill(region(buffer), node(value))


def clear(buffer: Tile, annotations: Annotations = None) -> None:
    """Set every element of a buffer or slice to zero."""
    fill(buffer, 0)


def transpose(src: Tile, dst: Tile, annotations: Annotations = None) -> None:
    """Copy with the last two axes swapped."""
    program().transpose(region(src), region(dst))


def im2col(
    img: Tile,
    col: Tile,
    nhw_step: Value,
    c_step: Value,
    kernel: Value,
    stride: Value,
    dilation: Value,
    pad: Value,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Load tile (`nhw_step`, `c_step`) of the zero-padded patch matrix of an NHWC image."""
    read_annotations(annotations)
    window = nodes([kernel, stride, dilation, pad])
    program().image_to_columns(region(img), region(col), node(nhw_step), node(c_step), window)


def _product(operands: list[Tile], flips: list[Value], policy: int, clear_accum: Value, is_async: bool) -> None:
    names = dict(enumerate(("square", "full_row", "full_column")))
    if policy not in names:
        fail(f"{policy!r} is not a policy", "use T.GemmWarpPolicy.Square, FullRow or FullCol")
    a, b, c = map(region, operands)
    program().gemm(a, b, c, bool(flips[0]), bool(flips[1]), names[policy], node(clear_accum), is_async)


def gemm(
    A: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Value = False,
    mbar: Tile | None = None,
    annotations: Annotations = None,
    *,
    k_pack: int = 1,
    wg_wait: int = 0,
) -> None:
    """`C += A @ B`, or `C = A @ B` where `clear_accum` holds. With `transpose_B`, B is stored as (N, K).

    A and B are in shared memory or fragments, and C is a fragment whose dtype is the accumulator's.
    """
    if mbar is not None:
        fail(
            "T.gemm with `mbar` needs Blackwell, and is not supported",
            "leave it out: the product is complete on return",
        )
    is_async = read_annotations(annotations, wg_wait=wg_wait)["wg_wait"] < 0
    _product([A, B, C], [transpose_A, transpose_B], policy, clear_accum, is_async)


def wgmma_gemm(
    A: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Value = False,
    annotations: Annotations = None,
) -> None:
    """T.gemm without the wait. Nothing may touch the operands until `T.wait_wgmma` has covered it."""
    is_async = read_annotations(annotations, wg_wait=-1)["wg_wait"] < 0
    _product([A, B, C], [transpose_A, transpose_B], policy, clear_accum, is_async)


def dp4a(A: Tile, B: Tile, C: Tile) -> None:
    """Add to the int32 at C the products of the four int8 pairs that start at A and B."""
    program().dot_four(region(A), region(B), region(C))
