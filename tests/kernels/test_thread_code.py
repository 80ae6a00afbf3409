"""Thread-level code: variables, control flow, warps, atomics, printing and assertions."""

import re

import numpy as np
import pytest
from kernel_support import FENCE, exact, filled, same, whole

import tilewright
import tilewright.language as T


def test_tile_and_thread_level_code_need_no_written_barrier(run):
    matrix = T.Tensor((64, 64), T.float16)

    @T.prim_func
    def main(A: matrix, B: matrix, Shares: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((64, 64), T.float16)
            right = T.alloc_shared((64, 64), T.float16)
            total = T.alloc_fragment((64, 64), T.float32)
            staged = T.alloc_shared((64, 64), T.float32)
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, total, clear_accum=True)
            T.copy(total, staged)
            t = T.get_thread_binding()
            share = T.alloc_var(T.float32, init=0)
            for turn in T.serial(32):
                place = turn * 128 + t
                share += staged[place // 64, place % 64]
            Shares[t] = share

    a, b, shares = whole(64, 64, dtype="float16"), whole(64, 64, dtype="float16", seed=1), filled(128)
    run(main, a, b, shares)
    same(shares, (exact(a) @ exact(b)).reshape(32, 128).sum(0))


def test_variable_is_initialised_where_it_is_declared(run):
    @T.prim_func
    def main(X: T.Tensor((32, 4), T.int32), Y: T.Tensor((32, 4), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            running = T.alloc_var(T.int32, init=t)
            for k in T.serial(4):
                before = T.alloc_var(T.int32, init=running)
                fresh = T.alloc_var(T.int32, init=5)
                running += X[t, k]
                fresh += k
                Y[t, k] = before * 100 + fresh

    x, y = whole(32, 4, dtype="int32", low=1), filled(32, 4, dtype="int32")
    run(main, x, y)
    same(y, (np.arange(32)[:, None] + x.cumsum(1) - x) * 100 + 5 + np.arange(4))


def test_named_value_is_a_snapshot(run):
    vector = T.Tensor((256,), T.int32)

    @T.prim_func
    def main(A: vector, B: vector, C: vector):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                saved = A[i]
                A[i] = B[i]
                B[i] = saved
                C[i] = saved * 100 + A[i]

    first, second = whole(256, dtype="int32"), whole(256, dtype="int32", seed=1)
    a, b, c = first.copy(), second.copy(), filled(256, dtype="int32")
    run(main, a, b, c)
    same(np.stack([a, b, c]), [second, first, first * 100 + second])


def test_condition_is_tested_once_where_it_is_written(run):
    vector = T.Tensor((32,), T.int32)

    @T.prim_func
    def main(Stock: vector, Sold: vector, Spare: vector):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            for _ in T.serial(3):
                if Stock[t] >= 4:
                    Stock[t] -= 4
                    Sold[t] += 1
                if Stock[t] >= 4:
                    Spare[t] += 1

    start = np.arange(32, dtype=np.int32)
    stock, sold, spare = start.copy(), 0 * start, 0 * start
    run(main, stock, sold, spare)
    same(sold, np.minimum(start // 4, 3))
    same(spare, np.clip(start // 4 - 1, 0, 3))
    same(stock, start - 4 * sold)


def test_loop_extent_is_read_once(run):
    @T.prim_func
    def main(Counts: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            for _ in T.serial(Counts[t]):
                Counts[t] += 2

    counts = np.arange(-3, 29, dtype=np.int32)
    run(main, counts)
    same(counts, [count * 3 if count > 0 else count for count in range(-3, 29)])


def test_threads_break_continue_and_return_on_their_own(run):
    @T.prim_func
    def main(Y: T.Tensor((96,), T.int32)):
        with T.Kernel(1, threads=96):
            t = T.get_thread_binding()
            if t % 7 == 0:
                T.thread_return()
            value = T.alloc_var(T.int32, init=t)
            steps = T.alloc_var(T.int32, init=0)
            while value != 1:
                steps += 1
                if steps == 40:
                    break
                if value % 2 == 0:
                    value //= 2
                    continue
                if value == 53:
                    T.thread_return()
                value = 3 * value + 1
            Y[t] = steps

    def collatz(value):
        for steps in range(40):
            if value == 1:
                return steps
            if value == 53 and steps < 39:
                return FENCE
            value = 3 * value + 1 if value % 2 else value // 2
        return 40

    y = filled(96, dtype="int32")
    run(main, y)
    same(y, [collatz(t) if t % 7 else FENCE for t in range(96)])


@pytest.mark.parametrize("writes_barriers", [False, True])
def test_tree_reduction_in_shared_memory(run, writes_barriers):
    @T.prim_func
    def main(X: T.Tensor((3, 256), T.int32), Y: T.Tensor((3,), T.int32)):
        with T.Kernel(3, threads=256) as b:
            t = T.get_thread_binding()
            partial = T.alloc_shared((256,), T.int32)
            partial[t] = X[b, t]
            for level in T.serial(8):
                if writes_barriers:
                    T.sync_threads()
                half = 128 >> level
                if t < half:
                    partial[t] += partial[t + half]
            if t == 0:
                Y[b] = partial[0]

    x, y = whole(3, 256, dtype="int32"), filled(3, dtype="int32")
    run(main, x, y)
    same(y, x.sum(1))


def test_branches_on_the_thread_index_make_teams(run):
    @T.prim_func
    def main(X: T.Tensor((2, 4, 40)), Y: T.Tensor((2, 4)), Z: T.Tensor((4,))):
        with T.Kernel(1, threads=192):
            results = T.alloc_shared((2, 4), T.float32)
            for team, (first, end) in enumerate([(0, 64), (64, 192)]):
                if first <= T.get_thread_binding() < end:
                    tile = T.alloc_fragment((4, 40), T.float32)
                    sums = T.alloc_fragment((4,), T.float32)
                    T.copy(X[team, :, :], tile)
                    T.reduce_sum(tile, sums, dim=1)
                    for i in T.Parallel(4):
                        Y[team, i] += sums[i]
                    T.copy(sums, results[team, :])
            for i in T.Parallel(4):
                Z[i] = results[0, i] - results[1, i]

    x, y, z = whole(2, 4, 40), filled(2, 4), filled(4)
    run(main, x, y, z)
    same(y, FENCE + x.sum(2))
    same(z, x[0].sum(1) - x[1].sum(1))


def test_threads_in_three_dimensions(run):
    @T.prim_func
    def main(Y: T.Tensor((2, 4, 8), T.int32)):
        with T.Kernel(1, threads=(8, 4, 2)):
            x, y, z = (T.get_thread_binding(axis) for axis in (0, 1, 2))
            Y[z, y, x] = T.get_warp_idx() * 100 + T.get_lane_idx()

    y = filled(2, 4, 8, dtype="int32")
    run(main, y)
    same(y.ravel(), np.arange(64) // 32 * 100 + np.arange(64) % 32)


@pytest.mark.parametrize("dtype", ["int32", "float16", "float64"])
def test_shuffles(run, dtype):
    @T.prim_func
    def main(X: T.Tensor((64,), dtype), Y: T.Tensor((2, 4, 64), dtype)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for row, width in enumerate([32, 8]):
                Y[row, 0, t] = T.shfl_sync(X[t], t * 5 % 32, width)
                Y[row, 1, t] = T.shfl_xor(X[t], 5, width)
                Y[row, 2, t] = T.shfl_up(X[t], 3, width)
                Y[row, 3, t] = T.shfl_down(X[t], 3, width)

    t, y = np.arange(64), filled(2, 4, 64, dtype=dtype)
    run(main, t.astype(dtype), y)
    for rows, width in zip(y, [32, 8], strict=True):
        lane = t % width
        same(rows, [t - lane + t * 5 % width, t ^ 5, t - 3 * (lane >= 3), t + 3 * (lane + 3 < width)])


def test_warp_reductions_and_votes(run):
    @T.prim_func
    def main(X: T.Tensor((96,), T.int32), Y: T.Tensor((9, 96), T.int64)):
        with T.Kernel(1, threads=96):
            t = T.get_thread_binding()
            x = X[t]
            for row, name in enumerate(["sum", "max", "min", "bitand", "bitor"]):
                Y[row, t] = getattr(T, f"warp_reduce_{name}")(x)
            Y[5, t] = T.any_sync(x > 5)
            Y[6, t] = T.all_sync(x > 0)
            Y[7, t] = T.ballot_sync(x % 2 == 1)
            Y[8, t] = T.match_any_sync(x)

    x = np.stack([whole(32, dtype="int32", low=low, high=high) for low, high in [(-8, 9), (1, 6), (4, 8)]])
    y = filled(9, 96, dtype="int64")
    run(main, x.ravel(), y)
    bits = 1 << np.arange(32)
    per_warp = [x.sum(1), x.max(1), x.min(1), np.bitwise_and.reduce(x, 1), np.bitwise_or.reduce(x, 1)]
    per_warp += [(x > 5).any(1), (x > 0).all(1), (x % 2) @ bits]
    same(y[:8], np.repeat(per_warp, 32, axis=1))
    same(y[8], ((x[:, :, None] == x[:, None, :]) @ bits).ravel())


def test_warps_shuffle_under_their_own_control_flow(run):
    @T.prim_func
    def main(Trips: T.Tensor((4,), T.int32), Y: T.Tensor((128,), T.int32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if Trips[t // 32] < 0:
                T.thread_return()
            value = T.alloc_var(T.int32, init=t)
            for _ in T.serial(Trips[t // 32]):
                value = T.shfl_sync(value, (t + 1) % 32)
            if t % 32 < 16:
                value += 1000 * T.shfl_xor(value, 1, mask=0xFFFF)
            Y[t] = value

    trips, y = np.array([3, 0, -1, 7], np.int32), filled(128, dtype="int32")
    run(main, trips, y)
    t = np.arange(128)
    turned = t // 32 * 32 + (t + trips[t // 32]) % 32
    same(y, np.where(t // 32 == 2, FENCE, turned + 1000 * turned[t ^ 1] * (t % 32 < 16)))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float16", "bfloat16", "float32", "float64"])
def test_atomics_across_blocks(run, dtype):
    @T.prim_func
    def main(X: T.Tensor((6, 64), dtype), Y: T.Tensor((3, 8), dtype)):
        with T.Kernel(6, threads=64) as b:
            t = T.get_thread_binding()
            T.atomic_add(Y[0, t % 8], X[b, t])
            T.atomic_max(Y[1, t % 8], X[b, t] * t)
            T.atomic_min(Y[2, t % 8], X[b, t] * t)

    x, y = whole(6, 64, dtype=dtype, low=-2, high=3), filled(3, 8, dtype=dtype, value=1)
    run(main, x, y)
    scaled = (exact(x) * np.arange(64)).reshape(-1, 8)
    same(y, [1 + exact(x).reshape(-1, 8).sum(0), scaled.max(0), scaled.min(0)])


def test_each_thread_draws_its_own_ticket(run):
    @T.prim_func
    def main(
        Counter: T.Tensor((1,), T.int32), Tickets: T.Tensor((20, 64), T.int32), Counts: T.Tensor((20, 5), T.int32)
    ):
        with T.Kernel(20, threads=64) as b:
            t = T.get_thread_binding()
            counts = T.alloc_shared((5,), T.int32)
            T.clear(counts)
            Tickets[b, t] = T.atomic_add(Counter[0], 1, return_prev=True)
            T.atomic_add(counts[(t + b) % 5], 1)
            T.copy(counts, Counts[b, :])

    counter, tickets, counts = np.zeros(1, np.int32), filled(20, 64, dtype="int32"), filled(20, 5, dtype="int32")
    run(main, counter, tickets, counts)
    same(np.sort(tickets.ravel()), np.arange(1280))
    same(counts, [np.bincount((np.arange(64) + b) % 5) for b in range(20)])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_atomic_tiles_and_vectors(run, dtype):
    @T.prim_func
    def main(X: T.Tensor((4, 16, 64), dtype), Y: T.Tensor((12, 60), dtype), Z: T.Tensor((2, 256), dtype)):
        with T.Kernel(4, threads=64) as b:
            t = T.get_thread_binding()
            tile = T.alloc_fragment((16, 64), dtype)
            T.copy(X[b, :, :], tile)
            T.atomic_add(Y[0, 0], tile)
            T.atomic_addx2(Z[0, t * 2], X[b, t // 32, t % 32 * 2])
            T.atomic_addx4(Z[1, t * 4], X[b, t // 16, t % 16 * 4])

    x, y, z = whole(4, 16, 64, dtype=dtype), filled(12, 60, dtype=dtype), filled(2, 256, dtype=dtype)
    run(main, x, y, z)
    sums = exact(x).sum(0)
    same(y, FENCE + sums[:12, :60])
    same(z, FENCE + np.stack([np.pad(sums[:2].ravel(), (0, 128)), sums[:4].ravel()]))


def test_printing_keeps_the_text_and_shows_the_value(run, capfd):
    @T.prim_func
    def main(X: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            if t % 16 == 3:
                T.print(X[t], msg='100%s "sure" \\')

    run(main, -1000 - np.arange(32, dtype=np.int32))
    assert sorted(re.findall(r'100%s "sure" \\.*(-10\d\d)', capfd.readouterr().out)) == ["-1003", "-1019"]


def test_assertion(run):
    @T.prim_func
    def main(X: T.Tensor((64,), T.int32)):
        with T.Kernel(2, threads=32) as b:
            T.device_assert(X[b * 32 + T.get_thread_binding()] < 64, "too large")

    kernel, x = tilewright.compile(main), np.arange(64, dtype=np.int32)
    run(kernel, x)
    if not run.is_gpu:  # There, a failed assertion leaves the device unusable for the tests that follow.
        with pytest.raises(tilewright.DeviceError, match="too large"):
            run(kernel, x + 1)


def test_value_used_outside_its_branch_is_refused_by_name():
    with pytest.raises(tilewright.CompileError, match="doubled"):

        @T.prim_func
        def main(X: T.Tensor((32,))):
            with T.Kernel(1, threads=32):
                t = T.get_thread_binding()
                if X[t] > 0:
                    doubled = X[t] * 2
                X[t] = doubled


def test_a_statement_reads_shared_memory_before_it_writes(run):
    @T.prim_func
    def main(X: T.Tensor((128,), T.int32)):
        with T.Kernel(1, threads=128):
            line = T.alloc_shared((128,), T.int32)
            t = T.get_thread_binding()
            T.copy(X, line)
            line[t] = line[127 - t] + line[(t + 1) % 128]
            T.copy(line, X)

    x = whole(128, dtype="int32")
    expected = x[::-1] + np.roll(x, -1)
    run(main, x)
    same(x, expected)


def test_without_implicit_barriers_branches_meet_at_one_barrier(run):
    @T.prim_func
    def main(Y: T.Tensor((256,), T.int32)):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((256,), T.int32)
            t = T.get_thread_binding()
            if t < 128:
                with T.attr("default", "async_scope", 1):
                    tile[t] = t
                T.sync_threads()
                Y[t] = tile[255 - t]
            else:
                tile[t] = t
                T.sync_threads()
                Y[t] = tile[255 - t]

    y = np.zeros(256, np.int32)
    run(tilewright.compile(main, pass_configs={"tl.disable_thread_storage_sync": True}), y)
    same(y, np.arange(256)[::-1])


def test_local_array_may_be_far_larger_than_the_registers(run):
    size = 20_000

    @T.prim_func
    def main(X: T.Tensor((size,)), Y: T.Tensor((size,))):
        with T.Kernel(1, threads=1):
            held = T.alloc_local((size,), "float32")
            T.copy(X, held)
            for i in T.serial(size):
                Y[i] = held[size - 1 - i]

    x, y = whole(size), filled(size)
    run(main, x, y)
    same(y, x[::-1])


def test_the_last_block_sees_what_the_others_fenced(run):
    @T.prim_func
    def main(Parts: T.Tensor((4,), T.int32), Done: T.Tensor((1,), T.int32), Total: T.Tensor((1,), T.int32)):
        with T.Kernel(4, threads=1) as block:
            Parts[block] = block + 1
            T.call_extern("handle", "__threadfence")
            if T.atomic_add(Done[0], 1, return_prev=True) == 3:
                T.call_extern("handle", "__threadfence")
                Total[0] = Parts[0] + Parts[1] + Parts[2] + Parts[3]

    total = np.zeros(1, np.int32)
    run(main, np.zeros(4, np.int32), np.zeros(1, np.int32), total)
    assert total[0] == 10


def test_names_that_are_not_needed_again_do_not_cross_a_barrier(run):
    @T.prim_func
    def main(a: T.Tensor((64,), "float32"), b: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            staged = T.alloc_shared((64,), "float32")
            for i in T.Parallel(64):
                value, mirror = a[i], 63 - i
                doubled = value * 2
                staged[i] = doubled
                T.sync_threads()
                b[i] = staged[mirror]

    a = np.arange(64, dtype=np.float32)
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=-1), a), 2 * a[::-1])


def test_the_base_of_a_zeroth_power_keeps_its_effect(run):
    @T.prim_func
    def main(a: T.Tensor((2,), "float32")):
        with T.Kernel(1, threads=1):
            a[0] = T.pow(T.atomic_add(a[1], 1.0, return_prev=True), 0)

    a = np.full(2, 5, np.float32)
    run(tilewright.compile(main), a)
    assert a.tolist() == [1, 6]


def test_a_pasted_function_is_not_taken_for_one_of_the_compilers_own():
    @T.prim_func
    def main(a: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            T.import_source("__device__ float dot4f(float x, float y, float z) { return x * y + z; }")
            a[0] = T.call_extern("float32", "dot4f", a[0], a[0], a[0])

    assert tilewright.compile(main, target="sm_90a").get_kernel_source().count("dot4f(") == 2
