"""The CPU target removes, moves, doubles and pads tiles. Each test has the case where it must not."""

import ctypes
import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "cpu")
    monkeypatch.setenv("TILEWRIGHT_CHECK", "0")


def whole(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(getattr(ml_dtypes, dtype, dtype))


def tiles_in(kernel):
    """The names of the tiles in the arena."""
    body = kernel.get_kernel_source().split("int tw_block_0(")[1].split(") {")[0]
    return {name for name in re.findall(r"\*restrict (\w+)", body) if name.islower()}


def moves_in(kernel):
    return len(re.findall(r"\{\(const char \*\)", kernel.get_kernel_source()))


def tiled_product(tile, dtype="float32", sums="float32", transposed=(False, False), skipped=-1, **options):
    m, n, k = T.dynamic("m"), T.dynamic("n"), T.dynamic("k")
    tile_m, tile_n, tile_k = tile

    def oriented(side, rows, columns):
        return (columns, rows) if transposed[side] else (rows, columns)

    @T.prim_func
    def main(A: T.Tensor(oriented(0, m, k), dtype), B: T.Tensor(oriented(1, k, n), dtype), C: T.Tensor((m, n), sums)):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=128) as (column, row):
            left = T.alloc_shared(oriented(0, tile_m, tile_k), dtype)
            right = T.alloc_shared(oriented(1, tile_k, tile_n), dtype)
            total = T.alloc_fragment((tile_m, tile_n), sums)
            T.clear(total)
            for step in T.serial(T.ceildiv(k, tile_k)):
                if step == skipped:
                    continue
                first = step * tile_k
                T.copy(A[oriented(0, row * tile_m, first)], left)
                T.copy(B[oriented(1, first, column * tile_n)], right)
                T.gemm(left, right, total, transpose_A=transposed[0], transpose_B=transposed[1])
            T.copy(total, C[row * tile_m, column * tile_n])

    return tilewright.compile(main, out_idx=-1, **options)


def check_product(kernel, m, n, k, dtype="float32", transposed=(False, False), counted=slice(None)):
    a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype, seed=1)
    stored = [np.ascontiguousarray(side.T if flip else side) for side, flip in zip((a, b), transposed, strict=True)]
    np.testing.assert_array_equal(kernel(*stored), a.astype(np.float64)[:, counted] @ b.astype(np.float64)[counted])


@pytest.mark.parametrize(
    "tile, dtype, sums, transposed, moves",
    [
        ((32, 128, 32), "float32", "float32", (False, False), 2),
        ((16, 32, 272), "float32", "float32", (False, False), 2),  # Deeper than one panel.
        ((32, 48, 16), "float16", "float32", (True, False), 2),
        ((16, 64, 32), "bfloat16", "float32", (False, True), 2),
        ((16, 64, 8), "float64", "float64", (False, False), 2),
        ((16, 32, 24), "float32", "float32", (False, False), 1),  # The rows of A are not whole cache lines.
        ((16, 32, 64), "int8", "int32", (False, True), 2),
    ],
    ids=str,
)
def test_product_copies_the_next_tiles_except_at_edges(tile, dtype, sums, transposed, moves):
    kernel = tiled_product(tile, dtype, sums, transposed)
    assert moves_in(kernel) == moves
    for scales in [(1, 1, 1), (2, 2, 4), (1.3, 2.4, 3.6), (1, 1, 0)]:
        check_product(kernel, *(int(size * scale) for size, scale in zip(tile, scales, strict=True)), dtype, transposed)


@pytest.mark.parametrize("compiler", ["gcc -D__AVX512F__", "gcc -U__AVX__ -U__AVX512F__", "clang"])
def test_strips_suit_every_vector_width(compiler, monkeypatch):
    """The compiler splits vectors that are wider than the machine's."""
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    for transposed in [(False, False), (False, True)]:
        check_product(tiled_product((16, 96, 272), transposed=transposed), 20, 200, 900, transposed=transposed)


def test_skipped_trip_leaves_no_stale_tile():
    counted = np.arange(160) // 32 != 2
    check_product(tiled_product((16, 32, 32), skipped=2), 16, 32, 160, counted=counted)


def test_next_tile_is_not_read_before_this_trip_writes_it():
    @T.prim_func
    def main(X: T.Tensor((4, 16, 16)), W: T.Tensor((16, 16))):
        with T.Kernel(1, threads=32):
            left, right = T.alloc_shared((16, 16), T.float32), T.alloc_shared((16, 16), T.float32)
            total = T.alloc_fragment((16, 16), T.float32)
            for step in T.serial(3):
                T.copy(X[step, :, :], left)
                T.copy(W, right)
                T.gemm(left, right, total, clear_accum=True)
                T.copy(total, X[step + 1, :, :])

    x, w = whole(4, 16, 16), whole(16, 16, seed=1)
    expected = x[0] @ w @ w @ w
    tilewright.compile(main)(x, w)
    np.testing.assert_array_equal(x[3], expected)


def far_into_a_tensor(start, dtype="float32"):
    """The zeros in front are never touched, so they take no memory."""
    tensor = np.zeros(start + 64, dtype)
    tensor[start:] = np.arange(1, 65)
    return tensor


def test_next_tile_is_read_from_far_into_a_tensor():
    size = T.dynamic("size")

    @T.prim_func
    def main(X: T.Tensor((size,)), A: T.Tensor((16, 16)), Y: T.Tensor((16, 16)), start: T.int32, steps: T.int32):
        with T.Kernel(1, threads=32):
            square, bias = T.alloc_shared((16, 16), T.float32), T.alloc_shared((16,), T.float32)
            total = T.alloc_fragment((16, 16), T.float32)
            T.copy(A, square)
            T.clear(total)
            for step in T.serial(steps):
                T.copy(X[start + step * 16], bias)
                T.gemm(square, square, total)
                for i, j in T.Parallel(16, 16):
                    total[i, j] += bias[j]
            T.copy(total, Y)

    kernel = tilewright.compile(main, out_idx=2)
    x, a = far_into_a_tensor(2**27), whole(16, 16)
    assert moves_in(kernel) == 1
    np.testing.assert_array_equal(kernel(x, a, 2**27, 4), 4 * a @ a + x[-64:].reshape(4, 16).sum(0))


@pytest.mark.parametrize("dtype, start", [("float32", 2**27), ("float64", 2**25), ("int8", 2**29)])
def test_address_far_into_a_tensor(dtype, start):
    """Counted in bits, these offsets do not fit an int32. One is a constant, and the other is not."""

    @T.prim_func
    def main(X: T.Tensor((start + 64,), dtype), Y: T.Tensor((64,), dtype), second: T.int32):
        with T.Kernel(1, threads=32):
            head = T.make_tensor(T.address_of(X[start]), (32,), dtype)
            tail = T.make_tensor(T.address_of(X[second]), (32,), dtype)
            for j in T.Parallel(32):
                Y[j] = head[j]
                Y[32 + j] = tail[j]

    x = far_into_a_tensor(start, dtype)
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=1)(x, start + 32), x[-64:])


def test_accumulator_whose_index_runs_off_its_row_is_not_padded():
    def reads_at(offset):
        @T.prim_func
        def main(A: T.Tensor((16, 16)), B: T.Tensor((16, 128)), C: T.Tensor((8, 64))):
            with T.Kernel(1, threads=32):
                total = T.alloc_fragment((16, 128), T.float32)
                left, right = T.alloc_shared((16, 16), T.float32), T.alloc_shared((16, 128), T.float32)
                T.copy(A, left)
                T.copy(B, right)
                T.gemm(left, right, total, clear_accum=True)
                for i, j in T.Parallel(8, 64):
                    C[i, j] = total[i, j + offset]

        return tilewright.compile(main, out_idx=-1)

    a, b = whole(16, 16), whole(16, 128, seed=1)
    for offset, stride in [(64, 144), (100, 128)]:
        kernel = reads_at(offset)
        assert f"&total[0], {stride}," in kernel.get_kernel_source()
        np.testing.assert_array_equal(kernel(a, b), (a @ b).ravel()[offset:][:1024].reshape(8, 128)[:, :64])


def centred(width, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((3, width), dtype), Y: T.Tensor((3, width), dtype)):
        with T.Kernel(3, threads=32) as row:
            line, squares = T.alloc_fragment((256,), T.float32), T.alloc_fragment((256,), T.float32)
            energy = T.alloc_fragment((1,), T.float32)
            T.copy(X[row, 0:256], line)
            for j in T.Parallel(256):
                squares[j] = line[j] * line[j]
            T.reduce_sum(squares, energy, dim=0)
            for j in T.Parallel(256):
                Y[row, width - 1 - j] = line[j] - energy[0]

    return tilewright.compile(main)


@pytest.mark.parametrize("width", [256, 200])
def test_tiles_that_only_pass_values_on_are_removed_unless_the_source_is_overwritten(width):
    kernel = centred(width)
    assert tiles_in(kernel) == set()
    x, y = whole(3, width), whole(3, width)
    expected = (x - np.square(x).sum(1, keepdims=True))[:, ::-1]
    kernel(x, y)
    np.testing.assert_array_equal(y, expected)
    kernel(x, x)
    np.testing.assert_array_equal(x, expected)


def test_exported_library_works_in_place(tmp_path):
    centred(256).export_library(tmp_path / "libcentre.so")
    x = whole(3, 256)
    expected = (x - np.square(x).sum(1, keepdims=True))[:, ::-1]
    assert ctypes.CDLL(str(tmp_path / "libcentre.so")).centre_launch(*[ctypes.c_void_p(x.ctypes.data)] * 2, 1) == 0
    np.testing.assert_array_equal(x, expected)


def test_tensors_that_overlap_in_part():
    @T.prim_func
    def main(X: T.Tensor((256,)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((256,), T.float32)
            T.copy(X, tile)
            T.copy(tile, Y)

    kernel = tilewright.compile(main)
    for source, destination in [(0, 1), (0, 255), (255, 0), (0, 256)]:
        memory = np.arange(512, dtype=np.float32)
        kernel(memory[source:][:256], memory[destination:][:256])
        np.testing.assert_array_equal(memory[destination:][:256], np.arange(256) + source)


def test_copy_of_a_tile_that_then_changes_is_kept():
    @T.prim_func
    def main(X: T.Tensor((128,)), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=32):
            now, before = T.alloc_fragment((128,), T.float32), T.alloc_fragment((128,), T.float32)
            T.copy(X, now)
            T.clear(Y)
            for _ in T.serial(3):
                T.copy(now, before)
                for j in T.Parallel(128):
                    now[j] = now[j] * 2
                for j in T.Parallel(128):
                    Y[j] += now[j] - before[j]

    x = whole(128)
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1)(x), 7 * x)


def test_tile_that_the_next_trip_reads_through_a_removed_copy_is_kept():
    """Once `before` is gone, its reader is all that shows `latest` to be read ahead of its definition."""

    @T.prim_func
    def main(X: T.Tensor((4, 128)), Y: T.Tensor((4, 128)), Z: T.Tensor((4, 128))):
        with T.Kernel(1, threads=32):
            latest, before = T.alloc_fragment((128,), T.float32), T.alloc_fragment((128,), T.float32)
            for step in T.serial(4):
                T.copy(latest, before)
                if step > 0:
                    T.copy(before, Y[step, :])
                T.copy(X[step, :], latest)
                T.copy(latest, Z[step, :])

    kernel = tilewright.compile(main)
    x, y, z = whole(4, 128), whole(4, 128, seed=1), whole(4, 128, seed=2)
    assert tiles_in(kernel) == {"latest"}
    kernel(x, y, z)
    np.testing.assert_array_equal(y[1:], x[:-1])
    np.testing.assert_array_equal(z, x)


@pytest.mark.parametrize("overwritten, kept", [(0, {"before"}), (1, {"before"}), (2, set())])
def test_copy_is_kept_if_its_source_changes_before_its_last_reader(overwritten, kept):
    @T.macro
    def double(tile, place):
        if place == overwritten:
            for j in T.Parallel(128):
                tile[j] *= 2

    @T.prim_func
    def main(X: T.Tensor((128,)), Y: T.Tensor((3, 128))):
        with T.Kernel(1, threads=32):
            now, before = T.alloc_fragment((128,), T.float32), T.alloc_fragment((128,), T.float32)
            T.copy(X, now)
            T.copy(now, before)
            double(now, 0)
            T.copy(before, Y[0, :])
            double(now, 1)
            T.copy(before, Y[1, :])
            double(now, 2)
            T.copy(now, Y[2, :])

    kernel = tilewright.compile(main, out_idx=-1)
    x = whole(128)
    assert tiles_in(kernel) == {"now", *kept}
    np.testing.assert_array_equal(kernel(x), [x, x, 2 * x])


def test_every_tile_of_a_long_block_is_removed():
    count = 60

    @T.macro
    def add_rows(X, Y, row):
        first, total = T.alloc_fragment((128,), T.float32), T.alloc_fragment((128,), T.float32)
        T.copy(X[row, :], first)
        for j in T.Parallel(128):
            total[j] = first[j] + X[row + 1, j]
        T.copy(total, Y[row, :])

    def add_all_rows(X, Y, start):
        for row in range(count):
            add_rows(X, Y, start + row)

    @T.prim_func
    def main(X: T.Tensor((2 * count + 1, 128)), Y: T.Tensor((2 * count, 128))):
        with T.Kernel(1, threads=32):
            for half in T.serial(2):
                add_all_rows(X, Y, half * count)

    kernel = tilewright.compile(main, out_idx=-1)
    x = whole(2 * count + 1, 128)
    assert tiles_in(kernel) == set()
    np.testing.assert_array_equal(kernel(x), x[:-1] + x[1:])


def test_forwarded_value_is_still_rounded_to_its_tile():
    @T.prim_func
    def main(X: T.Tensor((256,)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=32):
            narrow = T.alloc_fragment((256,), T.bfloat16)
            T.copy(X, narrow)
            T.copy(narrow, Y)

    kernel = tilewright.compile(main, out_idx=-1)
    x = np.linspace(1, 2, 256, dtype=np.float32)
    assert tiles_in(kernel) == set()
    np.testing.assert_array_equal(kernel(x), x.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_costly_value_that_is_read_twice_is_computed_once():
    @T.prim_func
    def main(X: T.Tensor((128,)), Y: T.Tensor((2, 128))):
        with T.Kernel(1, threads=32):
            powers = T.alloc_fragment((128,), T.float32)
            for j in T.Parallel(128):
                powers[j] = T.exp2(X[j])
            for i, j in T.Parallel(2, 128):
                Y[i, j] = powers[j] + i

    kernel = tilewright.compile(main, out_idx=-1)
    x = whole(128)
    assert tiles_in(kernel) == {"powers"}
    np.testing.assert_array_equal(kernel(x), 2**x + np.arange(2)[:, None])


def test_costly_value_stays_out_of_a_loop_that_scatters():
    @T.prim_func
    def main(X: T.Tensor((128,)), Places: T.Tensor((128,), T.int32), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=32):
            powers = T.alloc_fragment((128,), T.float32)
            for j in T.Parallel(128):
                powers[j] = T.exp2(X[j])
            for j in T.Parallel(128):
                Y[Places[j]] = powers[j]

    kernel = tilewright.compile(main, out_idx=-1)
    x, places = whole(128), np.random.default_rng(0).permutation(128).astype(np.int32)
    assert tiles_in(kernel) == {"powers"}
    np.testing.assert_array_equal(kernel(x, places)[places], 2**x)


def test_index_of_the_next_tile_does_not_grow_exponentially():
    @T.macro
    def scrambled(value):
        mixed = (value * value) ^ (value * 3 + value // 2)
        return mixed

    def place(step):
        for _ in range(4):
            step = scrambled(step)
        return step % 4

    @T.prim_func
    def main(X: T.Tensor((4, 16, 16)), Y: T.Tensor((16, 16))):
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_shared((16, 16), T.float32), T.alloc_fragment((16, 16), T.float32)
            T.clear(total)
            for step in T.serial(6):
                T.copy(X[place(step), :, :], tile)
                T.gemm(tile, tile, total)
            T.copy(total, Y)

    kernel = tilewright.compile(main, out_idx=-1)
    assert len(kernel.get_kernel_source().split("int tw_block_0(")[1]) < 4000
    x, places = whole(4, 16, 16), np.arange(6, dtype=np.int32)
    for _ in range(4):
        places = (places * places) ^ (places * 3 + places // 2)
    np.testing.assert_array_equal(kernel(x), (x @ x)[places % 4].sum(0))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("dtype, width", [("float32", 1001), ("float16", 1024), ("int8", 2304)])
def test_long_rows_of_a_large_output_go_past_the_caches(dtype, width, compiler, monkeypatch):
    """Only some rows of 1001 are aligned, and each has a remainder. The last block prefetches outside the input."""
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, width)), Y: T.Tensor((rows, width), dtype)):
        with T.Kernel(rows, threads=128) as row:
            for j in T.Parallel(width):
                Y[row, j] = X[row, j]

    kernel = tilewright.compile(main)
    assert "tw_stream(&Y" in kernel.get_kernel_source()
    for count, offset in [(3, 0), (4100, 0), (4100, 1)]:
        x, memory = whole(count, width), np.full(count * width + 65, 99, dtype)
        kernel(x, memory[offset:][: x.size].reshape(x.shape))
        np.testing.assert_array_equal(memory, np.concatenate([[99] * offset, x.ravel(), [99] * (65 - offset)]))


def test_streamed_rows_keep_their_order_among_other_stores_and_reach_the_next_kernel():
    rows, width = 2100, 1024

    @T.prim_func
    def main(X: T.Tensor((rows, width)), Y: T.Tensor((rows, width))):
        scratch = T.alloc_global((rows, width), T.float32)
        with T.Kernel(rows, threads=128) as row:
            scratch[row, 5] = 7
            for j in T.Parallel(width):
                scratch[row, j] = X[row, j]
            for j in T.Parallel(20):
                scratch[row, 100 + j] = 9
        with T.Kernel(rows, threads=128) as row:
            T.copy(scratch[rows - 1 - row, :], Y[row, :])

    kernel = tilewright.compile(main, out_idx=1)
    x = whole(rows, width)
    expected = x[::-1].copy()
    expected[:, 100:120] = 9
    assert "tw_stream(&scratch" in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(x), expected)


def test_large_output_that_is_read_back_is_not_streamed():
    rows, width = 2100, 1024

    @T.prim_func
    def main(X: T.Tensor((rows, width)), Y: T.Tensor((rows, width))):
        with T.Kernel(rows, threads=1) as row:
            flat = T.reshape(Y, (rows * width,))
            Y[row, 0] = X[row, 0]
            for j in T.serial(width - 1):
                Y[row, j + 1] = flat[row * width + j] + X[row, j + 1]

    kernel = tilewright.compile(main, out_idx=1)
    x = whole(rows, width)
    assert "tw_stream" not in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(x), x.cumsum(1))
