"""One warp-specialised product, with each of the usual mistakes in its ring of buffers."""

import numpy as np
from checker_support import expect_finding

import tilewright
import tilewright.language as T

STEPS = 6
A = np.random.default_rng(0).integers(-2, 3, (128, 16 * STEPS)).astype(np.float16)
B = np.random.default_rng(1).integers(-2, 3, (16 * STEPS, 64)).astype(np.float16)


def ring(mistake):
    @T.prim_func
    def kernel(a: T.Tensor(A.shape, "float16"), b: T.Tensor(B.shape, "float16"), c: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=384):
            left = T.alloc_shared((2, 128, 16), "float16")
            right = T.alloc_shared((2, 16, 64), "float16")
            total = T.alloc_fragment((128, 64), "float32")
            full = T.alloc_barrier([128, 128])
            empty = T.alloc_barrier([{"low count": 128, "high count": 384}.get(mistake, 256)] * 2)
            if T.get_thread_binding() >= 256:
                T.dec_max_nreg({"greedy": 40, "odd limit": 20}.get(mistake, 24))
                for step in T.serial(STEPS - (mistake == "short")):
                    slot = step % 2
                    T.barrier_wait(empty[slot], 1 if mistake == "fixed parity" else (step // 2 + 1) % 2)
                    if mistake == "arrives first":
                        T.barrier_arrive(full[slot])
                    T.tma_copy(a[:, step * 16 : step * 16 + 16], left[slot, :, :], barrier=full[slot])
                    T.tma_copy(b[step * 16 : step * 16 + 16, :], right[slot, :, :], barrier=full[slot])
                    if mistake != "arrives first":
                        T.barrier_arrive(full[slot])
            else:
                T.inc_max_nreg(240)
                T.clear(total)
                for step in T.serial(STEPS):
                    slot = step % 2
                    T.barrier_wait(full[slot], step // 2 % 2)
                    T.wgmma_gemm(left[slot, :, :], right[slot, :, :], total)
                    T.wait_wgmma(1 if mistake == "releases early" else 0)
                    T.barrier_arrive(empty[slot])
                T.copy(total, c)

    return tilewright.compile(kernel, out_idx=-1)


def expect(mistake, message):
    product = A.astype(np.float32) @ B.astype(np.float32)
    expect_finding(lambda faulty: ring(mistake if faulty else None), [A, B], product, message)


def test_a_count_below_the_threads_that_arrive():
    expect(
        "low count",
        """
        early arrival at `empty[0]`: the arrival of threads 128-159 in phase 1 could also fall in phase 0
        > T.barrier_arrive(empty[slot])
        note: its count is 128
        > empty = T.alloc_barrier([{"low count": 128, "high count": 384}.get(mistake, 256)] * 2)
        hint: make the count match the threads that arrive in a phase, and check the parity of the wait before
        """,
    )


def test_a_count_above_them():
    expect(
        "high count",
        """
        deadlock: no thread of the block can go on
        note: threads 0-255 wait for phase 1 (parity 1) of `full[0]` to end: it has 0 of 128 arrivals
        > T.barrier_wait(full[slot], step // 2 % 2)
        note: threads 256-383 wait for phase 0 (parity 0) of `empty[0]` to end: it has 256 of 384 arrivals
        > T.barrier_wait(empty[slot], 1 if mistake == "fixed parity" else (step // 2 + 1) % 2)
        hint: make the barrier's count match the threads that arrive in each phase
        """,
    )


def test_a_producer_that_stops_short():
    expect(
        "short",
        """
        deadlock: no thread of the block can go on
        note: threads 0-255 wait for phase 2 (parity 0) of `full[1]` to end: it has 0 of 128 arrivals
        > T.barrier_wait(full[slot], step // 2 % 2)
        note: threads 256-383 have exited
        hint: check that each wait has its arrivals, and that the parity flips after each phase
        """,
    )


def test_a_parity_that_never_flips():
    expect(
        "fixed parity",
        """
        `left[0, 0, 0]` is still in use: a write by the bulk load of thread 256 does not wait for a write by the bulk &
        load of thread 256
        > T.tma_copy(a[:, step * 16 : step * 16 + 16], left[slot, :, :], barrier=full[slot])
        note: the earlier write is here
        > T.tma_copy(a[:, step * 16 : step * 16 + 16], left[slot, :, :], barrier=full[slot])
        hint: wait until the readers release the buffer before loading it again: check the slot and the parity
        """,
    )


def test_an_arrival_before_its_copy():
    expect(
        "arrives first",
        """
        late bytes on `full[0]`: nothing keeps phase 0 from ending before thread 256 announces them
        > T.tma_copy(b[step * 16 : step * 16 + 16, :], right[slot, :, :], barrier=full[slot])
        note: the phase ends here
        > T.barrier_arrive(full[slot])
        hint: start the copy first and arrive afterwards, in the same thread
        """,
    )


def test_a_release_before_the_product_is_done():
    expect(
        "releases early",
        """
        race on `left[0, 0, 0]`: a write by the bulk load of thread 256 is not ordered after a read by the &
        asynchronous product of threads 0-31
        > T.tma_copy(a[:, step * 16 : step * 16 + 16], left[slot, :, :], barrier=full[slot])
        note: the earlier read is here
        > T.wgmma_gemm(left[slot, :, :], right[slot, :, :], total)
        hint: readers of the old contents must finish before they release the buffer, and readers of the new ones &
        must wait for the copy: check the order and the parities
        """,
    )


def test_registers_that_do_not_add_up():
    expect(
        "greedy",
        """
        deadlock: no thread of the block can go on
        note: threads 0-223 wait for phase 1 (parity 1) of `full[0]` to end: it has 0 of 128 arrivals
        > T.barrier_wait(full[slot], step // 2 % 2)
        note: threads 224-255 wait for 240 registers each, but the block has only 168 a thread
        > T.inc_max_nreg(240)
        note: threads 256-383 wait for phase 0 (parity 0) of `empty[0]` to end: it has 224 of 256 arrivals
        > T.barrier_wait(empty[slot], 1 if mistake == "fixed parity" else (step // 2 + 1) % 2)
        hint: a warp group can take only the registers that others give up: lower a count of T.set_max_nreg
        """,
    )


def test_a_register_limit_that_the_hardware_lacks():
    expect(
        "odd limit",
        """
        bad register limit: a thread cannot have 20 registers
        > T.dec_max_nreg({"greedy": 40, "odd limit": 20}.get(mistake, 24))
        hint: choose a multiple of 8 from 24 to 256
        """,
    )
