"""Pipelined loops give the serial loop's result, and so does asynchronous work that the user schedules."""

import numpy as np
import pytest
from kernel_support import exact, filled, same, whole

import tilewright
import tilewright.language as T


def test_fewer_trips_than_stages(run):
    depth = T.dynamic("depth")

    @T.prim_func
    def main(A: T.Tensor((64, depth), T.float16), B: T.Tensor((depth, 64), T.float16), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((64, 32), T.float16)
            right = T.alloc_shared((32, 64), T.float16)
            total = T.alloc_fragment((64, 64), T.float32)
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(depth, 32), num_stages=4):
                T.copy(A[0, k * 32], left)
                T.copy(B[k * 32, 0], right)
                T.gemm(left, right, total)
            T.copy(total, C)

    kernel = tilewright.compile(main)
    for size in [32, 40, 0, 96, 101, 128, 288]:
        a, b, c = whole(64, size, dtype="float16"), whole(size, 64, dtype="float16", seed=1), filled(64, 64)
        run(kernel, a, b, c)
        same(c, exact(a) @ exact(b))


def test_trips_skipped_on_a_loaded_flag(run):
    @T.prim_func
    def main(X: T.Tensor((7, 256)), Use: T.Tensor((7,), T.int32), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((256,), T.float32)
            total = T.alloc_fragment((256,), T.float32)
            T.clear(total)
            for k in T.Pipelined(7, num_stages=3):
                wanted = Use[k]
                if wanted != 0:
                    T.copy(X[k, :], tile)
                    for j in T.Parallel(256):
                        total[j] += tile[255 - j]
            T.copy(total, Y)

    kernel = tilewright.compile(main)
    for flags in ([1, 0, 0, 1, 1, 0, 1], [0, 0, 0, 0, 0, 0, 1], [0] * 7, [1] * 7):
        x, use, y = whole(7, 256), np.array(flags, np.int32), filled(256)
        run(kernel, x, use, y)
        same(y, (use @ x)[::-1])


@pytest.mark.parametrize("stages", [0, 2, 3])
def test_read_before_the_copy_sees_the_previous_tile(run, stages):
    @T.prim_func
    def main(X: T.Tensor((6, 256)), Y: T.Tensor((6, 256))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((256,), T.float32)
            earlier = T.alloc_fragment((256,), T.float32)
            T.clear(tile)
            for k in T.Pipelined(6, num_stages=stages):
                T.copy(tile, earlier)
                T.copy(X[k, :], tile)
                for j in T.Parallel(256):
                    Y[k, j] = tile[j] - earlier[j]

    x, y = whole(6, 256), filled(6, 256)
    run(main, x, y)
    same(y, np.diff(x, axis=0, prepend=0))


def test_indirect_rows_and_the_last_tile_after_the_loop(run):
    @T.prim_func
    def main(X: T.Tensor((8, 16, 64)), Pages: T.Tensor((2, 5), T.int32), Y: T.Tensor((2, 16, 64))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 64), T.float32)
            total = T.alloc_fragment((16, 64), T.float32)
            for outer in T.serial(2):
                T.clear(total)
                for k in T.Pipelined(1, 5 - outer, num_stages=3):
                    T.copy(X[Pages[outer, k], :, :], tile)
                    for i, j in T.Parallel(16, 64):
                        total[i, j] += tile[i, j] * k
                for i, j in T.Parallel(16, 64):
                    Y[outer, i, j] = total[i, j] + 100 * tile[15 - i, j]

    x, pages, y = whole(8, 16, 64), whole(2, 5, dtype="int32", low=0, high=8), filled(2, 16, 64)
    run(main, x, pages, y)
    for outer, row in enumerate(pages):
        same(y[outer], sum(x[row[k]] * k for k in range(1, 5 - outer)) + 100 * x[row[4 - outer], ::-1])


def test_address_that_the_loop_itself_computes(run):
    @T.prim_func
    def main(X: T.Tensor((8, 64), T.int32), Y: T.Tensor((6, 64), T.int32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((64,), T.int32)
            row = T.alloc_var(T.int32, init=0)
            for k in T.Pipelined(6, num_stages=2):
                T.copy(X[row, :], tile)
                T.copy(tile, Y[k, :])
                row = tile[k]

    x, y = whole(8, 64, dtype="int32", low=0, high=8), filled(6, 64, dtype="int32")
    run(main, x, y)
    row = 0
    for k in range(6):
        same(y[k], x[row])
        row = x[row, k]


def test_break_from_a_pipelined_loop(run):
    @T.prim_func
    def main(X: T.Tensor((8, 128)), Y: T.Tensor((128,)), stop: T.int32):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((128,), T.float32)
            total = T.alloc_fragment((128,), T.float32)
            T.clear(total)
            for k in T.Pipelined(8, num_stages=3):
                T.copy(X[k, :], tile)
                if k == stop:
                    break
                for j in T.Parallel(128):
                    total[j] += tile[127 - j]
            T.copy(total, Y)

    x, y = whole(8, 128), filled(128)
    run(main, x, y, 3)
    same(y, x[:3].sum(0)[::-1])


def test_persistent_blocks_reuse_their_pipeline(run):
    @T.prim_func
    def main(A: T.Tensor((192, 96), T.float16), B: T.Tensor((96, 128), T.float16), C: T.Tensor((192, 128))):
        with T.Kernel(4, threads=128) as worker:
            left = T.alloc_shared((64, 32), T.float16)
            right = T.alloc_shared((32, 64), T.float16)
            total = T.alloc_fragment((64, 64), T.float32)
            for row, column in T.Persistent([3, 2], 4, worker):
                T.clear(total)
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(A[row * 64, k * 32], left)
                    T.copy(B[k * 32, column * 64], right)
                    T.gemm(left, right, total)
                T.copy(total, C[row * 64, column * 64])

    a, b, c = whole(192, 96, dtype="float16"), whole(96, 128, dtype="float16", seed=1), filled(192, 128)
    run(main, a, b, c)
    same(c, exact(a) @ exact(b))


def test_asynchronous_copies_with_explicit_waits(run):
    @T.prim_func
    def main(X: T.Tensor((2, 512)), Y: T.Tensor((512,))):
        with T.Kernel(1, threads=128):
            first = T.alloc_shared((512,), T.float32)
            second = T.alloc_shared((512,), T.float32)
            T.async_copy(X[0, :], first)
            T.async_copy(X[1, :], second)
            T.ptx_wait_group(0)
            T.sync_threads()
            for i in T.Parallel(512):
                Y[i] = first[511 - i] - second[i]

    x, y = whole(2, 512), filled(512)
    run(main, x, y)
    same(y, x[0, ::-1] - x[1])


def test_asynchronous_copy_with_a_layout_needs_only_its_own_threads_wait(run):
    @T.prim_func
    def main(X: T.Tensor((512,)), Y: T.Tensor((512,))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((512,), T.float32)
            T.async_copy(X, tile, loop_layout=T.Fragment((512,), lambda i: (i // 4, i % 4)))
            T.ptx_wait_group(0)
            for k in T.serial(4):
                Y[T.get_thread_binding() * 4 + k] = tile[T.get_thread_binding() * 4 + 3 - k]

    x, y = whole(512), filled(512)
    kernel = tilewright.compile(main, target="sm_90a", pass_configs={"tl.disable_thread_storage_sync": True})
    run(kernel, x, y)
    same(y, x.reshape(128, 4)[:, ::-1].ravel())
    assert "cp.async.cg" in kernel.get_kernel_source()


def test_producer_and_consumer_teams(run):
    @T.prim_func
    def main(X: T.Tensor((5, 256)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((256,), T.float32)
            total = T.alloc_fragment((256,), T.float32)
            full = T.alloc_barrier(128)
            free = T.alloc_barrier(128)
            with T.ws(0):
                T.clear(total)
                for k in T.serial(5):
                    T.barrier_wait(full, k % 2)
                    for i in T.Parallel(256):
                        total[i] += tile[255 - i]
                    T.barrier_arrive(free)
                T.copy(total, Y)
            with T.ws(1):
                for k in T.serial(5):
                    T.barrier_wait(free, (k + 1) % 2)
                    T.copy(X[k, :], tile)
                    T.barrier_arrive(full)

    x, y = whole(5, 256), filled(256)
    run(main, x, y)
    same(y, x.sum(0)[::-1])


def test_a_consumer_team_updates_one_shared_element_once(run):
    @T.prim_func
    def main(Y: T.Tensor((1,))):
        with T.Kernel(1, threads=256):
            total = T.alloc_shared((1,), T.float32)
            ready = T.alloc_barrier(128)
            with T.ws(0):
                T.barrier_wait(ready, 0)
                total[0] += 2
                T.copy(total, Y)
            with T.ws(1):
                T.fill(total, 5)
                T.barrier_arrive(ready)

    y = filled(1)
    run(main, y)
    same(y, np.array([7]))
