"""What a call accepts, what it refuses, and what it returns."""

import concurrent.futures

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T


@pytest.fixture(scope="module")
def scale():
    rows = T.dynamic("rows")

    @T.prim_func
    def scale(samples: T.Tensor((rows, 4), T.float32), factor: T.float32, result: T.Tensor((rows, 4), T.float32)):
        with T.Kernel(rows, threads=32) as row:
            for j in T.Parallel(4):
                result[row, j] = samples[row, j] * factor

    return scale


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


def copier(dtype, size=8):
    @T.prim_func
    def copy(source: T.Tensor((size,), dtype), result: T.Tensor((size,), dtype)):
        with T.Kernel(1, threads=32):
            T.copy(source, result)

    return tilewright.compile(copy, out_idx=-1)


def scalar_keeper(dtype):
    @T.prim_func
    def keep(value: T.dtype(dtype), result: T.Tensor((1,), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(1):
                result[i] = value

    return tilewright.compile(keep)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_outputs_take_their_shape_from_the_inputs(run, scale, rows):
    samples = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
    np.testing.assert_array_equal(run(tilewright.compile(scale, out_idx=-1), samples, 3), samples * 3, strict=True)


@pytest.mark.parametrize(
    ("samples", "problem"),
    [
        (ones(2, 4, 1), "has shape (2, 4, 1), but it is declared with (rows, 4)"),
        (ones(2, 5), "has shape (2, 5), but it is declared with (rows, 4)"),
        (ones(2, 4, dtype=np.float16), "has dtype float16, but it is declared as float32"),
        (ones(2, 4, dtype=">f4"), "has dtype >f4, which kernels cannot use"),
        (ones(2, 4, dtype=object), "has dtype object, which kernels cannot use"),
        (ones(4, 2).T, "is not contiguous: it has shape (2, 4) and strides (1, 2)"),
        (np.broadcast_to(ones(4), (2, 4)), "is not contiguous: it has shape (2, 4) and strides (0, 1)"),
        (ones(2, 4)[::-1], "has a negative stride: its strides are (-4, 1)"),
        (np.zeros((2, 4), "f4,u1")["f0"], "has a stride that is not a whole number of elements"),
        (
            np.zeros(33, "u1")[1:].view("f4").reshape(2, 4),
            "starts at an address that is not a multiple of its element size",
        ),
        (ones(*[1] * 17), "has 17 dimensions, and the limit is 16"),
        (None, "is None, but the kernel uses it"),
        (1.0, "is a number, but it is declared as a tensor"),
        ([[1.0] * 4] * 2, "has type list, which is neither a tensor nor a number"),
    ],
)
def test_a_mismatch_is_named_before_anything_is_written(scale, samples, problem):
    result = np.zeros((2, 4), np.float32)
    with pytest.raises(tilewright.ArgumentError) as error:
        tilewright.compile(scale)(samples, 1.0, result)
    assert str(error.value).splitlines()[0] == f"error: argument `samples` of `scale` {problem}"
    assert "test_arguments.py" in str(error.value)
    assert not result.any()


def test_a_symbol_must_agree_everywhere(scale):
    with pytest.raises(
        tilewright.ArgumentError, match=r"(?s)`result` .* has shape \(3, 4\).*`rows` is 2, from `samples`"
    ):
        tilewright.compile(scale)(ones(2, 4), 1.0, ones(3, 4))


def test_only_written_arrays_need_to_be_writable(scale):
    kernel = tilewright.compile(scale)
    result = ones(2, 4)
    kernel(read_only(ones(2, 4)), 2.0, result)
    assert (result == 2).all()
    with pytest.raises(tilewright.ArgumentError, match="`result` of `scale` is read-only, but the kernel writes it"):
        kernel(ones(2, 4), 2.0, read_only(result))


def test_counts_and_keywords(scale):
    kernel = tilewright.compile(scale, out_idx=[2])
    assert (kernel(factor=2, samples=ones(1, 4)) == 2).all()
    with pytest.raises(
        tilewright.ArgumentError, match=r"(?s)takes 2 arguments \(samples, factor\), but got 3.*returns result"
    ):
        kernel(ones(1, 4), 2, ones(1, 4))
    with pytest.raises(tilewright.ArgumentError, match="`factor` of `scale` is missing"):
        kernel(ones(1, 4), scale=2)
    with pytest.raises(tilewright.ArgumentError, match="unknown or repeated keyword"):
        kernel(ones(1, 4), 2, factor=2)


@pytest.mark.parametrize("out_idx", [3, -4, 1, "last", [2**70]])
def test_an_invalid_out_idx_is_refused(scale, out_idx):
    with pytest.raises(tilewright.CompileError, match="out_idx"):
        tilewright.compile(scale, out_idx=out_idx)


def test_strides_optional_tensors_and_the_order_of_outputs(run):
    rows, pitch, spare = T.dynamic("rows"), T.dynamic("pitch"), T.dynamic("spare")

    @T.prim_func
    def ends(
        x: T.StridedTensor((rows, 4), (pitch, 1), T.int32),
        unused: T.Tensor((spare,), T.int32),
        first: T.Tensor((rows,), T.int32),
        last: T.Tensor((rows,), T.int32),
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(rows):
                first[i] = x[i, 0]
                last[i] = x[i, 3]

    x = np.arange(35, dtype=np.int32).reshape(5, 7)[:, 1:5]
    last, first = run(tilewright.compile(ends, out_idx=[3, 2]), x, None)
    np.testing.assert_array_equal([first, last], [x[:, 0], x[:, 3]])


def test_an_output_gets_its_declared_strides():
    @T.prim_func
    def transpose(x: T.Tensor((2, 3), T.int32), y: T.StridedTensor((2, 3), (1, 4), T.int32)):
        with T.Kernel(1, threads=32):
            T.copy(x, y)

    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    y = tilewright.compile(transpose, out_idx=-1)(x)
    assert (y.strides, y.tolist()) == ((4, 16), x.tolist())


def test_a_dynamic_argument_can_be_flattened(run):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def number(x: T.Tensor((rows, columns, 2), T.int32)):
        with T.Kernel(1, threads=32):
            flat = T.reshape(x, (rows * columns * 2,))
            for i in T.Parallel(rows * columns * 2):
                flat[i] = i

    x = np.zeros((3, 7, 2), np.int32)
    run(number, x)
    assert x.ravel().tolist() == list(range(42))


def test_a_broken_promise_is_refused():
    size = T.dynamic("size")

    @T.prim_func
    def clear(x: T.Tensor((size,), T.float32)):
        T.assume(size % 8 == 0)
        with T.Kernel(size // 8, threads=32) as block:
            T.clear(x[block * 8 : block * 8 + 8])

    kernel = tilewright.compile(clear)
    kernel(ones(16))
    with pytest.raises(tilewright.ArgumentError, match=r"(?s)assumes `size % 8 == 0`.*`size` is 12, from `x`"):
        kernel(ones(12))


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float64"])
def test_numpy_dtypes_come_back(dtype):
    source = np.arange(8).astype(getattr(ml_dtypes, dtype, dtype))
    result = copier(dtype)(source)
    assert (result.dtype, result.tobytes()) == (source.dtype, source.tobytes())


def test_four_bit_elements_are_packed_in_any_dtype():
    kernel = copier("int4", 16)
    packed = np.arange(120, 128, dtype=np.uint8)
    for source in (packed, packed.view(np.int32)):
        assert kernel(source).tobytes() == packed.tobytes()
    with pytest.raises(tilewright.ArgumentError, match=r"has shape \(32\), but it is declared with \(16\)"):
        kernel(np.zeros(16, np.uint8))
    with pytest.raises(tilewright.ArgumentError, match="has one int4 to a byte"):
        kernel(np.zeros(16, ml_dtypes.int4))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float32", "float64"])
def test_float_scalars_round_to_nearest_even(dtype):
    kernel, result = scalar_keeper(dtype), np.zeros(1, getattr(ml_dtypes, dtype, dtype))
    random = np.random.default_rng(0)
    values = np.ldexp(random.integers(-4096, 4096, 2000), random.integers(-36, -4, 2000))
    for value in [0.0, -0.0, 1, True, np.float32(0.3), *values.tolist()]:
        kernel(value, result)
        assert result.tobytes() == np.array([value], np.float64).astype(result.dtype).tobytes(), value


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_integer_scalars_must_fit(dtype):
    kernel, result, limits = scalar_keeper(dtype), np.zeros(1, dtype), np.iinfo(dtype)
    for value in (limits.min, limits.max, np.int16(7)):
        kernel(value, result)
        assert result[0] == value
    for value in (limits.min - 1, limits.max + 1, 10**400, 1.0, "1", None, result):
        with pytest.raises(tilewright.ArgumentError, match="argument `value` of `keep`"):
            kernel(value, result)


def test_any_dlpack_producer_is_accepted(scale):
    class Foreign:
        def __init__(self, array):
            self.__array = array

        def __dlpack__(self, **options):
            return self.__array.__dlpack__(**options)

    kernel = tilewright.compile(scale, out_idx=-1)
    assert (kernel(Foreign(ones(2, 4)), 5) == 5).all()
    with pytest.raises(tilewright.ArgumentError, match="`samples` of `scale` does not share its memory"):
        kernel(Foreign(ones(2, 4, dtype=object)), 5)


def test_threads_may_share_a_kernel_from_its_first_call(scale):
    kernel = tilewright.compile(scale, out_idx=-1)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda rows: kernel(ones(rows, 4), rows).sum(), range(100)))
    assert sums == [4 * rows * rows for rows in range(100)]


def test_only_a_pointer_takes_an_address():
    @T.prim_func
    def main(source: T.ptr, y: T.Tensor((4,)), n: T.int32):
        x = T.make_tensor(source, (n,), T.float32)
        with T.Kernel(1):
            T.copy(x[0], y)

    kernel, x, y = tilewright.compile(main), np.arange(1, 5, dtype=np.float32), np.empty(4, np.float32)
    kernel(x.ctypes.data, y, 3)
    assert y.tolist() == [1, 2, 3, 0]
    for address in (0, -4, x.ctypes.data + 1):
        with pytest.raises(tilewright.ArgumentError, match="is not the address of a float32"):
            kernel(address, y, 3)
    with pytest.raises(RuntimeError, match="`y` of `main` is a number"):
        kernel(x, y.ctypes.data, 4)


def test_a_size_that_only_an_absent_tensor_has_is_zero():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(a: T.Tensor((m,)), b: T.Tensor((n,)), c: T.Tensor((n,)), sizes: T.Tensor((2,), T.int32)):
        with T.Kernel(1):
            sizes[0], sizes[1] = m, n

    kernel, sizes = tilewright.compile(main), np.ones(2, np.int32)
    kernel(None, None, np.zeros(3, np.float32), sizes)
    assert sizes.tolist() == [0, 3]
    with pytest.raises(tilewright.ArgumentError, match="cannot tell the value of `n`"):
        kernel(None, None, None, sizes)
