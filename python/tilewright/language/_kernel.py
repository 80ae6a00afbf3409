"""Kernels, and a thread's place in one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilewright import _core
from tilewright.language._context import current_trace, fail, program
from tilewright.language._values import PrimExpr, Size, Value, nodes, size, wrap

__all__ = [
    "Kernel", "block_rank_in_cluster", "get_block_binding", "get_block_bindings", "get_block_extent",
    "get_block_extents", "get_cluster_dims", "get_cluster_extent", "get_cluster_extents", "get_cluster_id",
    "get_cluster_ids", "get_cluster_size", "get_lane_idx", "get_thread_binding", "get_thread_bindings",
    "get_thread_extent", "get_thread_extents", "get_warp_group_idx", "get_warp_idx", "shuffle_elect", "thread_return",
    "ws",
]  # fmt: skip

_AXES = range(3)


def one_or_all(indices: list[_core.Expr]) -> Any:
    return wrap(indices[0]) if len(indices) == 1 else [wrap(index) for index in indices]


class Kernel:
    """Launch a grid of blocks. The body is the code of each thread, and `as` names the block's indices.

    Args:
        blocks: Up to three extents.
        threads: The size of a block, with up to three extents.
        prelude: CUDA source to paste before the kernel.
        cluster_dims: The size of a cluster, in blocks.
        is_npu: Choose the adapter's Ascend dialect. The grid has one extent, and `as` names the block and its vector
            core. With `threads`, which is then 1 or 2 vector cores, it names the block alone.

    Example:
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), threads=128) as (column, row):
    """

    def __init__(
        self,
        *blocks: Value,
        threads: Value | Sequence[Value] | None = None,
        prelude: str | None = None,
        cluster_dims: Value | Sequence[Value] | None = None,
        is_npu: bool = False,
    ) -> None:
        current_trace().kernel_reached()
        self._is_npu = is_npu
        self._names_vector_core = threads is None
        if is_npu:
            if len(blocks) != 1 or prelude or cluster_dims:
                fail("an Ascend kernel has a grid of one extent, and no prelude or clusters")
            cores = nodes(2 if threads is None else threads)
            if [count.value for count in cores] not in ([1], [2]):
                fail(f"`threads` counts the vector cores of an Ascend block, so it is 1 or 2, not {threads}")
            blocks, threads = (blocks[0], wrap(cores[0])), 1
        self._extents = nodes(blocks), nodes(128 if threads is None else threads), nodes(cluster_dims or 1)
        self._prelude = prelude

    def __enter__(self) -> Any:
        if self._prelude:
            program().import_source(self._prelude)
        indices = program().begin_kernel(*self._extents)
        if not self._is_npu:
            return one_or_all(indices)
        shares_rows = not self._names_vector_core and self._extents[0][1].value == 2
        program().ascend_kernel({"dialect": "adapter", "chip": "a3", "shares_rows": int(shares_rows)})
        return one_or_all(indices if self._names_vector_core else indices[:1])

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            program().end_kernel()


class ws:
    """Run the body on the given warp groups of 128 threads. Groups run at once, and may wait for each other."""

    def __init__(self, *warp_group_idx: int) -> None:
        self._groups = nodes(warp_group_idx)

    def __enter__(self) -> None:
        program().begin_warp_groups(self._groups)

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            program().end_statement()


def thread_return() -> None:
    """End this thread."""
    program().exit_thread()


def get_thread_binding(dim: int = 0) -> PrimExpr:
    """This thread's index in its block."""
    return wrap(program().thread_index(dim))


def get_thread_extent(dim: int = 0) -> int:
    return int(wrap(program().thread_extent(dim)))


def get_block_binding(dim: int = 0) -> PrimExpr:
    """This block's index in the grid."""
    return wrap(program().block_index(dim))


def get_block_extent(dim: int = 0) -> Size:
    return size(program().block_extent(dim))


def get_cluster_dims() -> list[int]:
    """The size of a cluster, in blocks."""
    return [int(wrap(program().cluster_extent(axis))) for axis in _AXES]


def get_cluster_size() -> int:
    return math.prod(get_cluster_dims())


def get_cluster_id(dim: int = 0) -> PrimExpr:
    """This cluster's index in the grid."""
    return get_block_binding(dim) // get_cluster_dims()[dim]


def get_cluster_extent(dim: int = 0) -> Value:
    """The number of clusters along an axis of the grid."""
    return (get_block_extent(dim) + get_cluster_dims()[dim] - 1) // get_cluster_dims()[dim]


def get_thread_bindings() -> list[PrimExpr]:
    return [get_thread_binding(axis) for axis in _AXES]


def get_thread_extents() -> list[int]:
    return [get_thread_extent(axis) for axis in _AXES]


def get_block_bindings() -> list[PrimExpr]:
    return [get_block_binding(axis) for axis in range(program().grid_rank())]


def get_block_extents() -> list[Size]:
    return [get_block_extent(axis) for axis in _AXES]


def get_cluster_ids() -> list[PrimExpr]:
    return [get_cluster_id(axis) for axis in range(program().grid_rank())]


def get_cluster_extents() -> list[Value]:
    return [get_cluster_extent(axis) for axis in _AXES]


def block_rank_in_cluster() -> PrimExpr:
    x, y, z = (get_block_binding(axis) for axis in _AXES)
    width, height, depth = get_cluster_dims()
    return x % width + width * (y % height + height * (z % depth))


def get_lane_idx(warp_size: Value | None = None) -> PrimExpr:
    return wrap(program().linear_thread_index()) % (32 if warp_size is None else warp_size)


def get_warp_idx(warp_size: Value | None = None) -> PrimExpr:
    return wrap(program().linear_thread_index()) // (32 if warp_size is None else warp_size)


def get_warp_group_idx(warp_size: Value | None = None, warps_per_group: Value | None = None) -> PrimExpr:
    return get_warp_idx(warp_size) // (4 if warps_per_group is None else warps_per_group)


def shuffle_elect(thread_extent: int) -> PrimExpr:
    """True in one thread of each `thread_extent`, or with 0 in one thread of the block."""
    thread = wrap(program().linear_thread_index())
    return (thread % thread_extent if thread_extent else thread) < 1
