"""Copies and products that are still in flight."""

import numpy as np
from checker_support import BY_HAND, expect_finding

import tilewright
import tilewright.language as T

VALUES = np.random.default_rng(0).integers(-4, 5, (64, 64)).astype(np.float16)
SQUARE = VALUES.astype(np.float32) @ VALUES.astype(np.float32)
Matrix = T.Tensor((64, 64), "float16")
Product = T.Tensor((64, 64), "float32")


def test_a_read_before_the_wait_for_a_copy():
    @tilewright.jit(out_idx=-1, pass_configs=BY_HAND)
    def stage(faulty):
        @T.prim_func
        def kernel(x: Matrix, y: Matrix):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64, 64), "float16")
                T.async_copy(x, tile)
                T.ptx_wait_group(1 if faulty else 0)
                T.sync_threads()
                for j in T.serial(64):
                    y[T.get_thread_binding(), j] = tile[T.get_thread_binding(), j]

        return kernel

    expect_finding(
        stage,
        [VALUES],
        VALUES,
        """
        `tile[32, 0]` is still in use: a read by thread 32 does not wait for a write by the asynchronous copy of &
        thread 0
        > y[T.get_thread_binding(), j] = tile[T.get_thread_binding(), j]
        note: the earlier write is here
        > T.async_copy(x, tile)
        hint: wait for the copy first, with T.ptx_wait_group
        """,
    )


def test_a_wait_for_the_wrong_phase_of_a_bulk_load():
    @tilewright.jit(out_idx=-1)
    def stage(faulty):
        @T.prim_func
        def kernel(x: Matrix, y: Matrix):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64, 64), "float16")
                landed = T.alloc_barrier(64)
                T.tma_copy(x, tile, barrier=landed)
                T.barrier_arrive(landed)
                T.barrier_wait(landed, 1 if faulty else 0)
                for j in T.serial(64):
                    y[T.get_thread_binding(), j] = tile[T.get_thread_binding(), j]

        return kernel

    expect_finding(
        stage,
        [VALUES],
        VALUES,
        """
        race on `tile[32, 0]`: a write by the bulk load of thread 0 is not ordered after a read by thread 32
        > T.tma_copy(x, tile, barrier=landed)
        note: the earlier read is here
        > y[T.get_thread_binding(), j] = tile[T.get_thread_binding(), j]
        hint: readers of the old contents must finish before they release the buffer, and readers of the new ones &
        must wait for the copy: check the order and the parities
        """,
    )


def test_an_exit_with_a_bulk_load_in_flight():
    @tilewright.jit(out_idx=-1)
    def prefetch(faulty):
        @T.prim_func
        def kernel(x: Matrix, y: Matrix):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64, 64), "float16")
                landed = T.alloc_barrier(64)
                T.tma_copy(x, tile, barrier=landed)
                T.barrier_arrive(landed)
                T.copy(x, y)
                if not faulty:
                    T.barrier_wait(landed, 0)

        return kernel

    expect_finding(
        prefetch,
        [VALUES],
        VALUES,
        """
        the block exits while this bulk load may still be writing `tile`
        > T.tma_copy(x, tile, barrier=landed)
        hint: wait on `landed[0]` before the end of the kernel
        """,
    )


def test_an_exit_with_a_bulk_store_in_flight():
    @tilewright.jit(out_idx=-1, pass_configs=BY_HAND)
    def store(faulty):
        @T.prim_func
        def kernel(y: Matrix):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64, 64), "float16")
                T.fill(tile, 3)
                T.fence_proxy_async()
                T.sync_threads()
                T.tma_copy(tile, y)
                if not faulty:
                    T.tma_store_wait()

        return kernel

    expect_finding(
        store,
        [],
        np.full((64, 64), 3),
        """
        the block exits while the bulk store of thread 0 may still be reading `tile`
        > T.tma_copy(tile, y)
        hint: wait for the store before the end of the kernel, with T.tma_store_wait
        """,
    )


def square(*, waits=True, overwrites=False):
    @T.prim_func
    def kernel(x: Matrix, y: Product):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            for i, j in T.Parallel(64, 64):
                tile[i, j] = x[i, j]
            T.sync_threads()
            T.wgmma_gemm(tile, tile, total, clear_accum=True)
            if overwrites:
                tile[5, 9] = 100
            if waits:
                T.wait_wgmma(0)
            T.copy(total, y)

    return tilewright.compile(kernel, out_idx=-1, pass_configs=BY_HAND)


def test_an_accumulator_read_before_its_wait():
    expect_finding(
        lambda faulty: square(waits=not faulty),
        [VALUES],
        SQUARE,
        """
        register 0 of `total` is still in use: a read by threads 96-127 does not wait for an asynchronous product
        > T.copy(total, y)
        note: the product starts here
        > T.wgmma_gemm(tile, tile, total, clear_accum=True)
        hint: wait for the product first, with T.wait_wgmma
        """,
    )


def test_an_operand_written_during_its_product():
    expect_finding(
        lambda faulty: square(overwrites=faulty),
        [VALUES],
        SQUARE,
        """
        `tile[5, 9]` is still in use: a write by thread 96 does not wait for a read by the asynchronous product of &
        threads 96-127
        > tile[5, 9] = 100
        note: the earlier read is here
        > T.wgmma_gemm(tile, tile, total, clear_accum=True)
        hint: wait for the product first, with T.wait_wgmma
        """,
    )


def test_a_read_of_what_another_lane_has_waited_for():
    @tilewright.jit(out_idx=-1, pass_configs=BY_HAND)
    def stage(faulty):
        @T.prim_func
        def kernel(x: Matrix, y: T.Tensor((32,), "float16")):
            with T.Kernel(1, threads=32):
                tile = T.alloc_shared((4, 64), "float16")
                T.async_copy(x[:4, :], tile)
                T.ptx_wait_group(0)
                if not faulty:
                    T.sync_warp()
                y[T.get_thread_binding()] = tile[1, T.get_thread_binding()]

        return kernel

    expect_finding(
        stage,
        [VALUES],
        VALUES[1, :32],
        """
        race on `tile[1, 0]`: a read by thread 0 is not ordered after a write by the asynchronous copy of thread 8
        > y[T.get_thread_binding()] = tile[1, T.get_thread_binding()]
        note: the earlier write is here
        > T.async_copy(x[:4, :], tile)
        hint: the lanes of a warp need not run in step: put T.sync_warp() or T.sync_threads() between the two
        """,
    )


def store_twice(*, waits):
    @T.prim_func
    def kernel(y: T.Tensor((128, 64), "float16")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((64, 64), "float16")
            for half in T.serial(2):
                T.fill(tile, half)
                T.sync_threads()
                T.tma_copy(tile, y[half * 64 : half * 64 + 64, :])
                T.tma_store_wait(0 if waits else 1)
                T.sync_threads()

    return tilewright.compile(kernel, out_idx=-1, pass_configs=BY_HAND)


HALVES = np.repeat([0, 1], 64 * 64).reshape(128, 64)


def test_a_write_to_the_source_of_a_bulk_store():
    expect_finding(
        lambda faulty: store_twice(waits=not faulty),
        [],
        HALVES,
        """
        `tile[0, 0]` is still in use: a write by thread 0 does not wait for a read by the bulk store of thread 0
        > T.fill(tile, half)
        note: the earlier read is here
        > T.tma_copy(tile, y[half * 64 : half * 64 + 64, :])
        hint: wait for the store first, with T.tma_store_wait
        """,
    )
