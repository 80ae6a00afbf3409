"""Edges of tensors, addresses and arguments."""

import numpy as np
import pytest
from kernel_support import FENCE, fenced, filled, same, whole

import tilewright
import tilewright.language as T


def test_tail_of_a_dynamic_tensor_reads_zero_and_is_not_written(run):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def main(X: T.Tensor((rows, columns)), Y: T.Tensor((rows, columns)), Sums: T.Tensor((rows,))):
        with T.Kernel(T.ceildiv(rows, 16), threads=128) as b:
            tile = T.alloc_shared((16, 64), T.float32)
            part = T.alloc_fragment((16, 64), T.float32)
            sums = T.alloc_fragment((16,), T.float32)
            T.copy(X[b * 16, 0], tile)
            T.copy(tile, part)
            T.reduce_sum(part, sums, dim=1)
            T.copy(tile, Y[b * 16, 0])
            T.copy(sums, Sums[b * 16])

    kernel = tilewright.compile(main)
    for m, n in [(32, 64), (35, 64), (17, 63), (16, 5), (1, 1)]:
        x, x_storage = fenced(whole(m, n))
        y, y_storage = fenced(filled(m, n))
        sums, sums_storage = fenced(filled(m))
        run(kernel, x, y, sums)
        same(y_storage, x_storage)
        same(sums_storage, fenced(x.sum(1))[1])


def test_halo_is_tested_per_axis_and_reads_the_safe_value(run):
    @T.prim_func
    def main(X: T.Tensor((10, 20)), Z: T.Tensor((10, 20)), Y: T.Tensor((2, 16, 32))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((16, 32), T.float32)
            T.annotate_safe_value({X: -1})
            for i, j in T.Parallel(16, 32):
                Y[0, i, j] = X[i - 3, j - 5] + 100 * Z[12 - i, 25 - j]
            T.copy(X[2, 4], tile)
            T.copy(tile, Y[1, :, :])

    x, z, y = whole(10, 20, low=1), whole(10, 20, low=1, seed=1), filled(2, 16, 32)
    run(main, x, z, y)
    same(y[0], np.pad(x, ((3, 3), (5, 7)), constant_values=-1) + 100 * np.pad(z[::-1, ::-1], ((3, 3), (6, 6))))
    same(y[1], np.pad(x[2:, 4:], ((0, 8), (0, 16)), constant_values=-1))


def test_indices_from_memory_are_guarded(run):
    @T.prim_func
    def main(X: T.Tensor((8, 32)), Pick: T.Tensor((6,), T.int32), Y: T.Tensor((6, 32)), Z: T.Tensor((8, 32))):
        with T.Kernel(6, threads=32) as b:
            for j in T.Parallel(32):
                Y[b, j] = X[Pick[b], j]
                Z[Pick[b], j] = j
                T.atomic_add(Z[Pick[b] + 8, j], 1000)

    x, y = fenced(whole(8, 32, low=1))[0], filled(6, 32)
    z, z_storage = fenced(filled(8, 32))
    run(main, x, np.array([3, 8, -9, 2**31 - 9, -(2**31), 7], np.int32), y, z)
    same(y, np.stack([x[3], *[0 * x[0]] * 4, x[7]]))
    expected = filled(8, 32)
    expected[[3, 7]] = np.arange(32)
    same(z_storage, fenced(expected)[1])


def test_copy_is_bounded_by_the_buffer_and_not_by_the_slice(run):
    @T.prim_func
    def main(X: T.Tensor((2, 40, 3, 16)), Y: T.Tensor((40, 16)), first: T.int32):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((32, 16), T.float32)
            T.copy(X[1, first : first + 32, 2, :], tile)
            T.copy(tile, Y[first : first + 32, :])

    kernel = tilewright.compile(main)
    for first in (0, 5, 20):
        x, y, expected = whole(2, 40, 3, 16), filled(40, 16), filled(40, 16)
        expected[first : first + 32] = x[1, first : first + 32, 2]
        run(kernel, x, y, first)
        same(y, expected)


def test_offset_beyond_int32(run):
    rows, width = T.dynamic("rows"), 1 << 20

    @T.prim_func
    def main(X: T.Tensor((rows, width), T.int8), Pick: T.Tensor((3,), T.int32), Y: T.Tensor((3, 64), T.int8)):
        with T.Kernel(3, threads=64) as b:
            for j in T.Parallel(64):
                Y[b, j] = X[Pick[b], j]

    picks = np.array([1, 2047, 2049], np.int32)
    wanted, y = whole(3, 64, dtype="int8", low=1, high=70), filled(3, 64, dtype="int8")
    x = np.empty((2050, width), np.int8)  # 2 GiB reserved, 192 bytes touched.
    x[picks, :64] = wanted
    run(main, x, picks, y)
    same(y, wanted)


def test_strided_and_misaligned_views(run):
    rows, pitch = T.dynamic("rows"), T.dynamic("pitch")
    window_type = T.StridedTensor((rows, 64), (pitch, 1), T.float16)

    @T.prim_func
    def main(X: window_type, Y: window_type):
        with T.Kernel(T.ceildiv(rows, 8), threads=64) as b:
            tile = T.alloc_shared((8, 64), T.float16)
            T.copy(X[b * 8, 0], tile)
            T.copy(tile, Y[b * 8, 0])

    kernel = tilewright.compile(main)
    for row_pitch, first in [(72, 0), (67, 0), (72, 3), (64, 0)]:
        window = np.s_[:, first : first + 64]
        x, y = whole(20, row_pitch, dtype="float16"), filled(20, row_pitch, dtype="float16")
        expected = y.copy()
        expected[window] = x[window]
        run(kernel, x[window], y[window])
        same(y, expected)


def test_transposed_strides(run):
    @T.prim_func
    def main(X: T.StridedTensor((24, 40), (1, 24), T.float32), Y: T.Tensor((24, 40))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((24, 40), T.float32)
            T.copy(X, tile)
            T.copy(tile, Y)

    x, y = whole(40, 24).T, filled(24, 40)
    run(main, x, y)
    same(y, x)


def test_empty_axis_and_empty_grid(run):
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((m, n)), Y: T.Tensor((m, 32))):
        with T.Kernel(m, threads=32) as b:
            total = T.alloc_fragment((32,), T.float32)
            T.fill(total, 1)
            for k in T.serial(T.ceildiv(n, 32)):
                for j in T.Parallel(32):
                    total[j] += X[b, k * 32 + j] + 1
            T.copy(total, Y[b, :])

    kernel = tilewright.compile(main)
    for rows, chunks in [(4, 0), (4, 2), (0, 2), (4, 0)]:
        x, y = whole(rows, chunks * 32), filled(rows, 32)
        run(kernel, x, y)
        same(y, 1 + (x + 1).reshape(rows, chunks, 32).sum(1))


def test_parallel_loop_of_run_time_extent(run):
    @T.prim_func
    def main(Y: T.Tensor((3, 300), T.int32), count: T.int32):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(3, count):
                Y[i, j] = i * 1000 + j

    kernel = tilewright.compile(main)
    for count in (0, -4, 1, 70, 300):
        y = filled(3, 300, dtype="int32")
        run(kernel, y, count)
        i, j = np.indices(y.shape)
        same(y, np.where(j < count, i * 1000 + j, FENCE))


def test_scalar_arguments_of_every_width(run):
    @T.prim_func
    def main(Y: T.Tensor((6,), T.float64), a: T.int8, b: T.int64, c: T.float16, d: T.float32, e: T.float64, f: T.bool):
        with T.Kernel(1, threads=32):
            if T.get_thread_binding() == 0:
                for position, value in enumerate([a, b, c, d, e, f]):
                    Y[position] = value

    values, y = [-7, -(2**40) - 1, 1.5, -0.375, 0.1, True], filled(6, dtype="float64")
    run(main, y, *values)
    same(y, values)


def test_every_block_of_a_swizzled_grid_runs_once(run):
    @T.prim_func
    def main(Y: T.Tensor((2, 5, 7), T.int32)):
        with T.Kernel(7, 5, 2, threads=32) as (x, y, z):
            T.use_swizzle(3)
            for _ in T.Parallel(1):
                Y[z, y, x] += (z * 5 + y) * 7 + x

    y = filled(2, 5, 7, dtype="int32")
    run(main, y)
    same(y, FENCE + np.arange(70).reshape(2, 5, 7))


def test_kernels_of_one_program_run_in_order(run):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Y: T.Tensor((4, 64))):
        scratch = T.alloc_global((4, 64), T.float32)
        with T.Kernel(4, threads=64) as b:
            for j in T.Parallel(64):
                scratch[b, j] = X[b, j] * 2
        with T.Kernel(4, threads=32) as b:
            for j in T.Parallel(64):
                Y[b, j] = scratch[3 - b, 63 - j]

    x, y = whole(4, 64), filled(4, 64)
    run(main, x, y)
    same(y, 2 * x[::-1, ::-1])


def test_tensor_made_from_a_pointer(run):
    @T.prim_func
    def main(X: T.Tensor((4, 48)), Y: T.Tensor((4, 32)), count: T.int32):
        with T.Kernel(4, threads=32) as b:
            row = T.make_tensor(T.address_of(X[3 - b, 8]), (count,), T.float32)
            for j in T.Parallel(32):
                Y[b, j] = row[j]

    x, y = whole(4, 48, low=1), filled(4, 32)
    run(main, x, y, 20)
    same(y, np.pad(x[::-1, 8:28], ((0, 0), (0, 12))))


def rows_from_pointers():
    @T.prim_func
    def main(X: T.Tensor((4, 136)), Y: T.Tensor((4, 128))):
        with T.Kernel(4, threads=32) as b:
            row = T.make_tensor(T.address_of(X[b, 2 * b]), (128,), T.float32)
            T.copy(row, Y[b, :])

    return main


def test_tensor_from_a_pointer_that_may_be_aligned(run):
    x, y = whole(4, 136), filled(4, 128)
    run(rows_from_pointers(), x, y)
    same(y, np.stack([x[b, 2 * b : 2 * b + 128] for b in range(4)]))


def test_tensor_from_an_aligned_pointer_moves_in_vectors():
    assert "*(f32x4*)&row[" in tilewright.compile(rows_from_pointers(), target="sm_90a").get_kernel_source()


def rows_at_addresses(step, promised):
    @T.prim_func
    def main(X: T.Tensor((4, 136)), Y: T.Tensor((4, 128))):
        with T.Kernel(4, threads=32) as b:
            address = T.reinterpret(T.address_of(X[b, step * b]), T.int64)
            T.assume(address % promised == 0)
            T.copy(T.make_tensor(address, (128,), T.float32), Y[b, :])

    return main


@pytest.mark.parametrize(("step", "promised"), [(0, 16), (2, 8)])
def test_tensor_at_an_address_of_promised_alignment(run, step, promised):
    x, y = whole(4, 136), filled(4, 128)
    run(rows_at_addresses(step, promised), x, y)
    same(y, np.stack([x[b, step * b : step * b + 128] for b in range(4)]))


@pytest.mark.parametrize(("promised", "is_tested"), [(8, True), (16, False), (64, False)])
def test_address_is_tested_unless_its_alignment_is_known(promised, is_tested):
    source = tilewright.compile(rows_at_addresses(0, promised), target="sm_90a").get_kernel_source()
    assert "*(f32x4*)&tensor[" in source
    assert ("% 16ull" in source) == is_tested


def test_cache_key_includes_a_captured_value(run):
    def scaler(factor):
        @T.prim_func
        def main(X: T.Tensor((64,)), Y: T.Tensor((64,))):
            with T.Kernel(1, threads=64):
                for i in T.Parallel(64):
                    Y[i] = X[i] * factor

        return main

    for factor in [1.5, 3.0, 1.5, 1.5 + 2.0**-23]:
        y = filled(64)
        run(scaler(factor), filled(64, value=4), y)
        same(y, filled(64, value=4 * factor))


@pytest.mark.parametrize("mistake", ["rank", "dtype", "static size", "dynamic size", "strides"])
def test_mismatched_argument_is_refused_before_anything_is_written(run, mistake):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(result: T.Tensor((rows, 32)), samples: T.Tensor((rows, 32))):
        with T.Kernel(rows, threads=32) as b:
            for j in T.Parallel(32):
                result[b, j] = samples[b, j]

    bad = {
        "rank": whole(8, 32, 2),
        "dtype": whole(8, 32, dtype="int32"),
        "static size": whole(8, 16),
        "dynamic size": whole(7, 32),
        "strides": whole(32, 8).T,
    }[mistake]
    result = filled(8, 32)
    with pytest.raises(tilewright.ArgumentError, match="samples"):
        run(main, result, bad)
    same(result, filled(8, 32))


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_indices_into_an_axis_past_32_bits_do_not_wrap(run, is_dynamic):
    step = 2**30 + 128
    size = T.dynamic("size", "int64") if is_dynamic else 2 * step + 128

    @T.prim_func
    def main(Rows: T.Tensor((3,), "int32"), X: T.Tensor((size,), "int8"), Y: T.Tensor((3, 3, 128), "int8")):
        with T.Kernel(3, threads=128) as b:
            tile = T.alloc_shared((128,), "int8")
            start = Rows[b] * step
            for i in T.Parallel(128):
                Y[b, 0, i] = X[b * step + i]
                Y[b, 1, i] = X[start + i]
            for turn in T.Pipelined(3, num_stages=2):
                T.copy(X[turn * step], tile)
                if turn == b:
                    T.copy(tile, Y[b, 2, 0])

    # Only three pages of it are ever touched.
    x, y, rows = np.zeros(2 * step + 128, np.int8), filled(3, 3, 128, dtype="int8"), whole(3, 128, dtype="int8")
    for index, row in enumerate(rows):
        x[index * step :][:128] = row
    run(main, np.array([2, 1, 0], np.int32), x, y)
    same(y, np.stack([rows, rows[::-1], rows], axis=1))


def test_flattened_tensor_may_have_more_elements_than_32_bits_count(run):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "int8"), Y: T.Tensor((rows,), "int8")):
        with T.Kernel(rows, threads=1) as b:
            Y[b] = T.reshape(X, (rows * columns,))[b * columns + 5]

    x, y = np.zeros((3, 2**30), np.int8), filled(3, dtype="int8")
    x[:, 5] = [1, 2, 3]
    run(main, x, y)
    same(y, [1, 2, 3])
