"""Kernels that would never end."""

import numpy as np
from checker_support import expect_finding

import tilewright
import tilewright.language as T

VALUES = np.arange(512, dtype=np.int32).reshape(4, 128)
Rows = T.Tensor((4, 128), "int32")
Row = T.Tensor((128,), "int32")


def test_a_producer_that_starts_on_the_wrong_parity():
    @tilewright.jit(out_idx=-1)
    def relay(faulty):
        @T.prim_func
        def kernel(x: Rows, y: Rows):
            with T.Kernel(1, threads=256):
                slot = T.alloc_shared((128,), "int32")
                full = T.alloc_barrier(128)
                empty = T.alloc_barrier(128)
                with T.ws(1):
                    for step in T.serial(4):
                        T.barrier_wait(empty, (step + (0 if faulty else 1)) % 2)
                        T.copy(x[step, :], slot)
                        T.barrier_arrive(full)
                with T.ws(0):
                    for step in T.serial(4):
                        T.barrier_wait(full, step % 2)
                        T.copy(slot, y[step, :])
                        T.barrier_arrive(empty)

        return kernel

    expect_finding(
        relay,
        [VALUES],
        VALUES,
        """
        deadlock: no thread of the block can go on
        note: threads 0-127 wait for phase 0 (parity 0) of `full[0]` to end: it has 0 of 128 arrivals
        > T.barrier_wait(full, step % 2)
        note: threads 128-255 wait for phase 0 (parity 0) of `empty[0]` to end: it has 0 of 128 arrivals
        > T.barrier_wait(empty, (step + (0 if faulty else 1)) % 2)
        hint: check that someone arrives, and that the first wait for a free buffer has parity 1
        """,
    )


def test_a_barrier_that_counts_more_threads_than_come():
    @tilewright.jit(out_idx=-1)
    def meet(faulty):
        @T.prim_func
        def kernel(y: Row):
            with T.Kernel(1, threads=128):
                me = T.get_thread_binding()
                if me < 64:
                    T.sync_threads(3, 96 if faulty else 64)
                y[me] = me

        return kernel

    expect_finding(
        meet,
        [],
        VALUES[0],
        """
        deadlock: no thread of the block can go on
        note: threads 0-63 wait at barrier 3: 64 of 96 threads have arrived
        > T.sync_threads(3, 96 if faulty else 64)
        note: threads 64-127 have exited
        hint: every thread that a barrier counts must reach it: move it out of the branch or loop that only some take
        """,
    )


def test_a_shuffle_that_half_of_a_warp_skips():
    @tilewright.jit(out_idx=-1)
    def spread(faulty):
        @T.prim_func
        def kernel(y: T.Tensor((32,), "int32")):
            with T.Kernel(1, threads=32):
                me = T.get_thread_binding()
                value = T.alloc_var("int32", init=me)
                if me % 2 == 0:
                    value = T.shfl_sync(me, 2, mask=0xFFFFFFFF if faulty else 0x55555555)
                T.sync_threads()
                y[me] = value

        return kernel

    expect_finding(
        spread,
        [],
        np.where(np.arange(32) % 2, np.arange(32), 2),
        """
        deadlock: no thread of the block can go on
        note: threads 0, 2, 4, 6 and 12 more wait for the other lanes of their warp
        > value = T.shfl_sync(me, 2, mask=0xFFFFFFFF if faulty else 0x55555555)
        note: threads 1, 3, 5, 7 and 12 more wait for the other lanes of their warp
        > T.sync_threads()
        hint: every thread that a barrier counts must reach it: move it out of the branch or loop that only some take
        """,
    )


def test_a_spin_on_a_flag_that_is_never_set():
    @tilewright.jit(out_idx=-1)
    def wait(faulty):
        @T.prim_func
        def kernel(count: T.Tensor((1,), "int32"), y: T.Tensor((2,), "int32")):
            with T.Kernel(2, threads=1) as block:
                T.atomic_add(count[0], 1)
                seen = T.alloc_var("int32", init=0)
                while seen < (3 if faulty else 2):
                    seen = T.atomic_load(count[0])
                y[block] = seen

        return kernel

    expect_finding(
        wait,
        [np.zeros(1, np.int32)],
        [2, 2],
        """
        endless loop: block 0 spins, and nothing that it reads changes
        note: thread 0 waits for this loop to end
        > while seen < (3 if faulty else 2):
        hint: make sure that some running thread ends the loop; blocks that have not started yet cannot
        """,
    )


def test_a_wait_that_has_been_overtaken():
    @tilewright.jit(out_idx=-1)
    def tick(faulty):
        @T.prim_func
        def kernel(y: Row):
            with T.Kernel(1, threads=128):
                ticked = T.alloc_barrier(1)
                me = T.get_thread_binding()
                for step in T.serial(2):
                    if me == 0:
                        T.barrier_arrive(ticked)
                    T.barrier_wait(ticked, step)
                    if not faulty:
                        T.sync_threads()
                y[me] = me

        return kernel

    expect_finding(
        tick,
        [],
        VALUES[0],
        """
        deadlock: no thread of the block can go on
        note: threads 32-127 wait for phase 2 (parity 0) of `ticked[0]` to end: it has 0 of 1 arrivals, and 2 phases &
        have ended unseen
        > T.barrier_wait(ticked, step)
        note: threads 0-31 have exited
        hint: a wait that falls two phases behind hangs: keep the threads that arrive from running ahead of it
        """,
    )


def test_a_wait_that_skips_a_phase():
    @tilewright.jit(out_idx=-1)
    def count_two(faulty):
        @T.prim_func
        def kernel(y: Row):
            with T.Kernel(1, threads=128):
                ticked = T.alloc_barrier(1)
                me = T.get_thread_binding()
                if me == 127:
                    T.barrier_arrive(ticked)
                if not faulty:
                    T.sync_threads()
                if me == 127:
                    T.barrier_arrive(ticked)
                T.barrier_wait(ticked, 1)
                y[me] = me

        return kernel

    expect_finding(
        count_two,
        [],
        VALUES[0],
        """
        early wait on `ticked[0]`: the wait of threads 0-31 for phase 1 also passes before phase 0 has ended
        > T.barrier_wait(ticked, 1)
        hint: a wait tells only the parity of a phase: wait for every phase in turn, starting with parity 0
        """,
    )


def test_a_wait_that_the_next_phase_may_overtake():
    @tilewright.jit(out_idx=-1)
    def relay(faulty):
        @T.prim_func
        def kernel(x: Rows, y: Row):
            with T.Kernel(1, threads=256):
                slot = T.alloc_shared((128,), "int32")
                filled = T.alloc_barrier(128)
                started = T.alloc_barrier(128)
                with T.ws(0):
                    T.barrier_arrive(filled)
                    T.barrier_wait(filled, 0)
                    T.barrier_arrive(started)
                    T.copy(x[1, :], slot)
                    T.barrier_arrive(filled)
                with T.ws(1):
                    if not faulty:
                        T.barrier_wait(started, 0)
                    T.barrier_wait(filled, 1)
                    T.copy(slot, y)

        return kernel

    expect_finding(
        relay,
        [VALUES],
        VALUES[1],
        """
        late wait on `filled[0]`: nothing keeps phase 0 from ending before the wait of threads 224-255
        > T.barrier_wait(filled, 1)
        note: the phase ends here, and from then on that wait would hang
        > T.barrier_arrive(filled)
        hint: let only threads wait that the next phase depends on, or make these arrive somewhere too
        """,
    )


def test_a_barrier_in_a_branch_that_depends_on_data():
    @tilewright.jit(out_idx=-1)
    def meet(faulty):
        @T.prim_func
        def kernel(x: Rows, y: Row):
            with T.Kernel(1, threads=128):
                me = T.get_thread_binding()
                if x[0, me if faulty else 0] < 64:
                    T.sync_threads()  # In the branch.
                y[me] = me
                T.sync_threads()

        return kernel

    expect_finding(
        meet,
        [VALUES],
        VALUES[0],
        """
        divergent barrier: threads 64-95 reach this one while threads 0-31 wait at another
        > T.sync_threads()
        note: they wait here
        > T.sync_threads()  # In the branch.
        hint: a branch or loop around a barrier or a tile statement must go the same way in all of its threads
        """,
    )


def test_warps_that_arrive_and_exit_count_once(monkeypatch):
    @T.prim_func
    def hand_over(x: Row, y: Row):
        with T.Kernel(1, threads=256):
            slot = T.alloc_shared((128,), "int32")
            me = T.get_thread_binding()
            if me < 128:
                T.sync_threads(1, 256)
                y[me] = slot[127 - me]
            else:
                slot[me - 128] = x[me - 128]
                T.named_barrier_arrive(1, 256)

    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    np.testing.assert_array_equal(tilewright.compile(hand_over, out_idx=-1)(VALUES[1]), VALUES[1, ::-1])
