"""Accesses that nothing orders."""

import numpy as np
from checker_support import BY_HAND, expect_finding

import tilewright
import tilewright.language as T

VALUES = np.arange(1, 65, dtype=np.int32)
Vector = T.Tensor((64,), "int32")


def test_a_read_of_shared_memory_without_a_barrier():
    @tilewright.jit(out_idx=-1, pass_configs=BY_HAND)
    def reverse(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((2, 32), "int32")
                me = T.get_thread_binding()
                tile[me // 32, me % 32] = x[me]
                if not faulty:
                    T.sync_threads()
                y[me] = tile[1 - me // 32, me % 32]

        return kernel

    expect_finding(
        reverse,
        [VALUES],
        np.roll(VALUES, 32),
        """
        race on `tile[1, 0]`: a write by thread 32 is not ordered after a read by thread 0
        > tile[me // 32, me % 32] = x[me]
        note: the earlier read is here
        > y[me] = tile[1 - me // 32, me % 32]
        hint: put a barrier that both sides pass between the two, such as T.sync_threads()
        """,
    )


def test_lanes_of_one_warp_without_a_barrier():
    @tilewright.jit(out_idx=-1, pass_configs=BY_HAND)
    def swap(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64,), "int32")
                me = T.get_thread_binding()
                tile[me] = x[me]
                if not faulty:
                    T.sync_warp()
                y[me] = tile[me ^ 1]

        return kernel

    expect_finding(
        swap,
        [VALUES],
        VALUES[np.arange(64) ^ 1],
        """
        race on `tile[1]`: a read by thread 0 is not ordered after a write by thread 1
        > y[me] = tile[me ^ 1]
        note: the earlier write is here
        > tile[me] = x[me]
        hint: the lanes of a warp need not run in step: put T.sync_warp() or T.sync_threads() between the two
        """,
    )


def test_threads_that_store_different_values_to_one_place():
    @tilewright.jit(out_idx=-1)
    def first(faulty):
        @T.prim_func
        def kernel(x: Vector, y: T.Tensor((1,), "int32")):
            with T.Kernel(2, threads=64):
                y[0] = x[T.get_thread_binding() if faulty else 0]

        return kernel

    expect_finding(
        first,
        [VALUES],
        [1],
        """
        race on `y[0]`: a write by thread 1 of block 0 is not ordered after a write by thread 0
        > y[0] = x[T.get_thread_binding() if faulty else 0]
        note: the earlier write is here
        > y[0] = x[T.get_thread_binding() if faulty else 0]
        hint: give each thread its own element, or use a reduction or an atomic such as T.atomic_add
        """,
    )


def test_blocks_that_add_without_an_atomic():
    @tilewright.jit
    def total(faulty):
        @T.prim_func
        def kernel(x: Vector, y: T.Tensor((1,), "int32")):
            with T.Kernel(8, 8, threads=1) as (column, row):
                if faulty:
                    y[0] += x[row * 8 + column]
                else:
                    T.atomic_add(y[0], x[row * 8 + column])

        return kernel

    def summed(faulty):
        return lambda x, y: (total(faulty)(x, y), y)[1]

    expect_finding(
        summed,
        [VALUES, np.zeros(1, np.int32)],
        [VALUES.sum()],
        """
        race on `y[0]`: a read by thread 0 of block (1, 0) is not ordered after a write by thread 0 of block (0, 0)
        > y[0] += x[row * 8 + column]
        note: the earlier write is here
        > y[0] += x[row * 8 + column]
        hint: blocks run in any order: use atomics, with release and acquire to order other accesses, or &
        T.sync_grid, or two kernels
        """,
    )


def test_a_flag_that_does_not_release():
    @tilewright.jit(out_idx=-1)
    def hand_over(faulty):
        @T.prim_func
        def kernel(x: Vector, flag: T.Tensor((1,), "int32"), y: Vector):
            with T.Kernel(2, threads=64) as block:
                me = T.get_thread_binding()
                if block == 1:
                    x[me] *= 2
                    T.atomic_add(flag[0], 1, memory_order="relaxed" if faulty else "release")
                else:
                    seen = T.alloc_var("int32", init=0)
                    while seen < 64:
                        seen = T.atomic_load(flag[0], memory_order="acquire")
                    y[me] = x[me]

        return kernel

    expect_finding(
        hand_over,
        [VALUES, np.zeros(1, np.int32)],
        2 * VALUES,
        """
        race on `x[0]`: a read by thread 0 of block 0 is not ordered after a write by thread 0 of block 1
        > y[me] = x[me]
        note: the earlier write is here
        > x[me] *= 2
        hint: blocks run in any order: use atomics, with release and acquire to order other accesses, or &
        T.sync_grid, or two kernels
        """,
    )
