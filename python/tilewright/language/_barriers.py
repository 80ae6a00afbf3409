"""Barriers, fences and waits. Plain accesses to shared memory need none: the compiler orders those."""

from __future__ import annotations

import math

from tilewright.language._buffers import Tile, region
from tilewright.language._context import program
from tilewright.language._kernel import get_thread_extents
from tilewright.language._values import PrimExpr, Value, node, optional_node, wrap
from tilewright.language._warps import ALL_LANES

__all__ = [
    "cluster_sync", "cp_async_barrier_noinc", "dec_max_nreg", "fence_proxy_async", "inc_max_nreg", "mbarrier_arrive",
    "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_wait_parity", "named_barrier_arrive", "pdl_sync",
    "pdl_trigger", "ptx_commit_group", "ptx_cp_async", "ptx_wait_group", "set_max_nreg", "sync_grid", "sync_threads",
    "sync_warp", "syncthreads_and", "syncthreads_count", "syncthreads_or", "tma_store_arrive",
    "tma_store_wait", "wait_wgmma", "warpgroup_commit_batch",
]  # fmt: skip


def _statement(name: str, **attributes: Value) -> None:
    program().simple_statement(name, [(key, node(value)) for key, value in attributes.items()])


def sync_threads(barrier_id: Value | None = None, arrive_count: Value | None = None) -> None:
    """Wait for the threads that run this code or, at a numbered barrier, for `arrive_count` threads."""
    if barrier_id is None and arrive_count is None:
        _statement("sync_threads")
    else:
        program().named_barrier(node(0 if barrier_id is None else barrier_id), optional_node(arrive_count), False)


def named_barrier_arrive(barrier_id: Value, thread_count: Value) -> None:
    """Count towards a numbered barrier without waiting."""
    program().named_barrier(node(barrier_id), node(thread_count), True)


def syncthreads_count(predicate: Value) -> PrimExpr:
    """Wait for the block, and count the threads where the predicate holds."""
    return wrap(program().count_threads(node(predicate)))


def syncthreads_or(predicate: Value) -> PrimExpr:
    return (syncthreads_count(predicate) > 0).astype("int32")


def syncthreads_and(predicate: Value) -> PrimExpr:
    return (syncthreads_count(predicate) >= math.prod(get_thread_extents())).astype("int32")


def sync_warp(mask: Value | None = None) -> None:
    program().sync_warp(node(ALL_LANES if mask is None else mask))


def sync_grid() -> None:
    """Wait for every thread of the grid. All blocks must fit on the device at once."""
    _statement("sync_grid")


def cluster_sync() -> None:
    """Wait for every thread of the cluster."""
    _statement("sync_cluster")


def pdl_sync() -> None:
    """Wait for the previous kernel of the stream, if launches overlap."""
    _statement("launch_wait")


def pdl_trigger() -> None:
    """Let the next kernel of the stream start."""
    _statement("launch_release")


def mbarrier_arrive(mbarrier: Tile, cta_id: Value | None = None) -> None:
    """Arrive once for this thread, at this block's barrier or at that of another block of the cluster."""
    program().barrier_arrive(region(mbarrier), node(0), optional_node(cta_id))


def mbarrier_expect_tx(mbarrier: Tile, tx: Value) -> None:
    """Make the current phase also wait for `tx` bytes."""
    program().barrier_expect(region(mbarrier), node(tx))


def mbarrier_arrive_expect_tx(mbarrier: Tile, tx: Value) -> None:
    program().barrier_arrive(region(mbarrier), node(tx), None)


def mbarrier_wait_parity(mbarrier: Tile, parity: Value) -> None:
    """Wait until the phase of that parity has ended. On a fresh barrier, parity 1 passes at once."""
    program().barrier_wait(region(mbarrier), node(parity))


def ptx_cp_async(
    dst_access_ptr: Value, src_access_ptr: Value, num_elems: Value, predicate: Value | None = None
) -> None:
    """Start loading 4, 8 or 16 bytes from global to shared memory. Where `predicate` is false it writes zeros."""
    valid = True if predicate is None else predicate
    program().async_load(node(dst_access_ptr), node(src_access_ptr), node(num_elems), node(valid))


def ptx_commit_group() -> None:
    """Close this thread's group of asynchronous loads."""
    _statement("async_commit")


def ptx_wait_group(num: Value) -> None:
    """Wait until at most `num` of this thread's groups are in flight."""
    _statement("async_wait", pending=num)


def cp_async_barrier_noinc(barrier: Tile) -> None:
    """Arrive at the barrier once this thread's asynchronous loads have landed."""
    program().async_arrive(region(barrier))


def tma_store_arrive() -> None:
    """Close one more group for `tma_store_wait` to count. Each store closes its own, so this one is empty."""
    _statement("bulk_store_commit")


def tma_store_wait(count: Value = 0, read: bool = True) -> None:
    """Wait until all but `count` bulk stores have read their source or, without `read`, are complete."""
    _statement("bulk_store_wait", pending=count, source_only=bool(read))


def warpgroup_commit_batch() -> None:
    """Close one more group for `wait_wgmma` to count. Each product closes its own, so this one is empty."""
    _statement("gemm_commit")


def wait_wgmma(id: Value) -> None:
    """Wait until at most `id` asynchronous products are in flight."""
    _statement("gemm_wait", pending=id)


def fence_proxy_async() -> None:
    """Order this thread's shared accesses before later bulk copies and asynchronous products."""
    _statement("fence_async")


def set_max_nreg(reg_count: Value, is_inc: Value) -> None:
    """Raise or lower the number of registers of each thread in this warp group. It is a hint."""
    _statement("set_register_limit", count=reg_count, increase=is_inc)


def inc_max_nreg(reg_count: Value) -> None:
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: Value) -> None:
    set_max_nreg(reg_count, 0)
