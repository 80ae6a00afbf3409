"""Offsets and sizes past 32 bits. The tensors are mostly zeros that nothing touches, and those take no memory."""

import numpy as np
import pytest
from kernel_support import filled, same, whole

import tilewright
import tilewright.language as T

ROWS, WIDTH = 2100, 2**20 + 64
MARKS = np.arange(1, 65)


@pytest.fixture
def run(run):
    if run.is_gpu:
        pytest.skip("a copy for the GPU would touch every page")
    return run


def marked_at_the_end(*shape):
    tensor = np.zeros(shape, np.int8)
    tensor.reshape(-1)[-64:] = MARKS
    return tensor


def sizes(kind, **constants):
    return [value if kind == "static" else T.dynamic(name, kind) for name, value in constants.items()]


@pytest.mark.parametrize("kind", ["static", "int64"])
def test_index_is_measured_against_a_long_axis_in_64_bits(run, kind):
    (size,) = sizes(kind, size=ROWS * WIDTH - 32)

    @T.prim_func
    def main(X: T.Tensor((size,), "int8"), Y: T.Tensor((4, 64), "int8"), row: T.int32, shift: T.int64):
        with T.Kernel(1, threads=64):
            last = size - 1
            shifted = row * WIDTH + shift
            for i in T.Parallel(64):
                index = row * WIDTH + (WIDTH - 64) + i
                Y[0, i] = T.if_then_else(index < size, X[index], -1)
                Y[1, i] = X[T.min(index, last)]
                Y[2, i] = T.min(size - index, 20)
                Y[3, i] = X[shifted + i]

    y = filled(4, 64, dtype="int8")
    run(main, marked_at_the_end(ROWS * WIDTH - 32), y, ROWS - 1, WIDTH - 96)
    same(y, [[*MARKS[32:], *[-1] * 32], np.minimum(MARKS + 32, 64), np.minimum(33 - MARKS, 20), MARKS])


def test_grid_over_a_flattened_matrix(run):
    rows, columns = T.dynamic("rows, columns")

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "int8"), Y: T.Tensor((rows, 64), "int8")):
        with T.Kernel(T.ceildiv(rows * columns, WIDTH), threads=64) as b:
            flat = T.reshape(X, (rows * columns,))
            for i in T.Parallel(64):
                index = b * WIDTH + (WIDTH - 64) + i
                if index < rows * columns:
                    Y[b, i] = flat[index]

    x, y = marked_at_the_end(ROWS, WIDTH), filled(ROWS, 64, dtype="int8")
    run(main, x, y)
    same(y[-1], MARKS)
    assert not y[:-1].any()


@pytest.mark.parametrize("kind", ["static", "int64"])
def test_position_is_split_into_coordinates_in_64_bits(run, kind):
    rows, columns = sizes(kind, rows=ROWS // 3, columns=WIDTH)

    @T.prim_func
    def main(X: T.Tensor((3, rows, columns), "int8"), Y: T.Tensor((2, 64), "int8"), row: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                position = row * WIDTH + (WIDTH - 64) + i
                line, column = position // columns, position % columns
                Y[0, i] = X[line // rows, line % rows, column]
                Y[1, i] = X[tuple(T.index_to_coordinates(position, X.shape))]

    y = filled(2, 64, dtype="int8")
    run(main, marked_at_the_end(3, ROWS // 3, WIDTH), y, ROWS - 1)
    same(y, [MARKS, MARKS])


def test_hash_into_a_large_table_still_wraps(run):
    @T.prim_func
    def main(Table: T.Tensor((ROWS, WIDTH), "int8"), Y: T.Tensor((64,), "int8"), key: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                Y[i] = Table[key * 1103515245 % ROWS, i]

    table, y = np.zeros((ROWS, WIDTH), np.int8), filled(64, dtype="int8")
    table[((7 * 1103515245 + 2**31) % 2**32 - 2**31) % ROWS, :64] = MARKS
    run(main, table, y, 7)
    same(y, MARKS)


@pytest.mark.parametrize("kind", ["static", "int32", "int64"])
def test_offset_of_a_pointer(run, kind):
    rows, columns = sizes(kind, rows=ROWS, columns=WIDTH)

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "int8"), Y: T.Tensor((64,), "int8"), row: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(T.make_tensor(T.access_ptr(X[1, 0], offset=row * WIDTH - 64), (64,), "int8"), Y)

    y = filled(64, dtype="int8")
    run(main, marked_at_the_end(ROWS, WIDTH), y, ROWS - 1)
    same(y, MARKS)


def test_sizes_that_the_kernel_reads_from_memory(run):
    @T.prim_func
    def main(X: T.Tensor((2, ROWS, WIDTH), "int8"), Shape: T.Tensor((2,), "int32"), Y: T.Tensor((2, 64), "int8")):
        with T.Kernel(1, threads=64):
            rows, columns = Shape[0], Shape[1]
            flat = T.make_tensor(T.address_of(X[1, 0, 0]), (rows * WIDTH,), "int8")
            layers = T.make_tensor(T.address_of(X[0, 0, 0]), (2, rows, columns), "int8", (rows * columns, columns, 1))
            T.copy(flat[rows * WIDTH - 64], Y[0, :])
            T.copy(layers[1, rows - 1, columns - 64], Y[1, :])

    y = filled(2, 64, dtype="int8")
    run(main, marked_at_the_end(2, ROWS, WIDTH), np.array([ROWS, WIDTH], np.int32), y)
    same(y, [MARKS, MARKS])


def rows_times_width(place, kind="int32"):
    rows = T.dynamic("rows", kind)
    size = rows * 2**20
    Flat = T.Tensor((size if place == "shape" else T.dynamic("length", "int64"),), "int8")
    Layers = T.StridedTensor(
        (1, rows, 2**20), (size if place == "stride" else T.dynamic("step", "int64"), 2**20, 1), "int8"
    )

    @T.prim_func
    def main(X: T.Tensor((rows, 2**20), "int8"), F: Flat, L: Layers, Y: T.Tensor((2,), "int64")):
        with T.Kernel(T.min(size, 1) if place == "grid" else 1, threads=1):
            count = rows * 2**20
            Y[0] = T.reshape(X, (size, 1))[0, 0] if place == "view" else F[0] + L[0, 0, 0]
            Y[1] = count if place == "value" else rows

    return tilewright.compile(main)


@pytest.mark.parametrize("place", ["shape", "stride", "view", "grid", "value"])
def test_size_that_overflows_is_refused_until_it_has_64_bits(run, place):
    def call(kernel, rows):
        x, y = np.zeros((rows, 2**20), np.int8), filled(2, dtype="int64")
        run(kernel, x, x.reshape(-1), x[None], y)
        same(y, [0, rows * 2**20 if place == "value" else rows])

    kernel = rows_times_width(place)
    call(kernel, 2047)
    problem = r"(?s)`rows \* 1048576` is 2147483648 in this call of `main`.*test_large_tensors.py.*T.int64"
    with pytest.raises(tilewright.ArgumentError, match=problem):
        call(kernel, 2048)
    call(rows_times_width(place, "int64"), 2048)


def test_size_may_overflow_in_a_hash_or_where_it_is_not_reached(run):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "int8"), Y: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=1):
            Y[0] = n * 1103515245
            Y[1] = T.if_then_else(n > 1000, -1, n * n)
            if n < 1000:
                Y[2] = n * n * n

    y = filled(3, dtype="int32", value=5)
    run(main, np.zeros(70001, np.int8), y)
    same(y, [70001 * 1103515245, -1, 5])


@pytest.mark.parametrize("kind", ["static", "int64"])
def test_tile_statement_over_a_long_axis_counts_in_64_bits(kind):
    (size,) = sizes(kind, size=2**32 + 2048)

    @T.prim_func
    def main(X: T.Tensor((size,), "int8")):
        with T.Kernel(1, threads=128):
            T.fill(X, 1)

    source = tilewright.compile(main, target="sm_90a").get_kernel_source()
    trips = f"{(2**32 + 2048) // 1024}ll" if kind == "static" else ""
    assert f"for (i64 chunk = 0; chunk < {trips}" in source


def test_lanes_of_a_tensor_of_vectors_are_counted_in_64_bits():
    @T.prim_func
    def main(X: T.Tensor((2**30,), "int32x4"), Y: T.Tensor((1,), "int32x4"), index: T.int32):
        with T.Kernel(1, threads=1):
            T.atomic_add(X[index], Y[0])

    assert "((int*)X)[i64(index) * 4ll + 3ll]" in tilewright.compile(main, target="sm_90a").get_kernel_source()


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_pipelined_product_of_rows_that_lie_far_apart(run, dtype):
    rows, pitch, count = T.dynamic("rows"), T.dynamic("pitch"), 2**26 + 64
    total_type = "int32" if dtype == "int8" else "float32"
    Operand = T.StridedTensor((rows, 256), (pitch, 1), dtype)

    @T.prim_func
    def main(A: Operand, C: T.Tensor((64, 64), total_type)):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 64), dtype), T.alloc_fragment((64, 64), total_type)
            T.clear(total)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(A[0, step * 64], tile)
                T.gemm(tile, tile, total, transpose_B=True)
            T.copy(total, C)

    a, c = np.zeros((64, count // np.dtype(dtype).itemsize + 32), dtype)[:, :256], filled(64, 64, dtype=total_type)
    a[...] = whole(64, 256, dtype=dtype)
    run(main, a, c)
    same(c, a.astype(np.int64) @ a.astype(np.int64).T)
