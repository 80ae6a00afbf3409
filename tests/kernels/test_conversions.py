"""Conversions between every pair of types, against references that only search tables and compare."""

import functools

import numpy as np
import pytest
from kernel_support import filled, normal, numpy_type, pack_nibbles, same, unpack_nibbles, whole

import tilewright.language as T

SATURATING = ["float4_e2m1fn", "float8_e4m3fn", "float8_e5m2"]
NARROW = [*SATURATING, "float16", "bfloat16"]
FLOATS = [*NARROW, "float32", "float64"]
INTEGERS = ["int4", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TYPES = [*FLOATS, *INTEGERS, "bool"]
COUNT = 4096
WIDE = np.longdouble  # Holds every value of every type.

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bits_of(dtype):
    return 4 if dtype in ("int4", "float4_e2m1fn") else 8 * numpy_type(dtype).itemsize


def decode(codes, dtype):
    """The values of these bit patterns."""
    values = codes.astype(f"u{numpy_type(dtype).itemsize}").view(numpy_type(dtype))
    return (values.astype(np.float32) if dtype in (*NARROW, "int4") else values).astype(WIDE)


@functools.cache
def magnitudes(dtype):
    """A narrow float's finite magnitudes in order. An even position is an even bit pattern."""
    values = decode(np.arange(2 ** (bits_of(dtype) - 1)), dtype)
    return values[np.isfinite(values)]


def narrowed(values, dtype, mode="rn"):
    table = magnitudes(dtype)
    table = np.append(table, 2 * table[-1] - table[-2])  # What would come next stands for an overflow.
    size = np.nan_to_num(np.abs(values), posinf=np.finfo(WIDE).max)
    lower = np.minimum(np.searchsorted(table, size, side="right") - 1, len(table) - 2)
    middle = (table[lower] + table[lower + 1]) / 2
    outward = {
        "rn": (size > middle) | ((size == middle) & (lower % 2 == 1)),
        "rz": np.isinf(values),
        "ru": np.isinf(values) | (values > table[lower]),
        "rd": np.isinf(values) | (values < -table[lower]),
    }[mode]
    table[-1] = table[-2] if dtype in SATURATING else np.inf
    return np.where(np.isnan(values), np.nan, np.copysign(table[lower + outward], values))


def converted(values, source, result):
    if result == source:
        return values
    if result == "bool":
        return (values != 0).astype(WIDE)
    if result in NARROW:
        return narrowed(values, result)
    if result in FLOATS:
        return values.astype(result).astype(WIDE)
    span = 2 ** bits_of(result)
    lowest = 0 if result.startswith("u") else -span // 2
    if source in FLOATS:
        return np.clip(np.trunc(np.where(np.isnan(values), 0, values)), WIDE(lowest), WIDE(lowest + span - 1))
    return np.array([WIDE((int(value) - lowest) % span + lowest) for value in values])


def sample_codes(dtype):
    """Bit patterns: all of a small type's, or else special values, ties of narrower types and their neighbours."""
    random, bits = np.random.default_rng(0), bits_of(dtype)
    if bits <= 8:
        return np.arange(COUNT, dtype=np.uint64) % 257 % (2 if dtype == "bool" else 2**bits)
    ties = [(table[1:] + table[:-1]) / 2 for table in map(magnitudes, NARROW)]
    points = [tie[np.linspace(0, len(tie) - 1, 80).astype(int)] for tie in ties]
    points += [WIDE(2) ** np.arange(-2, 65), WIDE(2) ** np.arange(9, 64) * 257 / 256, [0, 65520, 464, np.inf, np.nan]]
    values = np.concatenate(points)
    values = np.concatenate([values, -values])
    if dtype in INTEGERS:
        codes = np.array([int(value) % 2**bits for value in values[np.isfinite(values)]], np.uint64)
    else:
        codes = values.astype(np.float64).astype(numpy_type(dtype)).view(f"u{bits // 8}").astype(np.uint64)
    codes = np.concatenate([codes, codes + 1, codes - 1, random.integers(0, 2**64, COUNT, np.uint64)])
    return codes[:COUNT] & np.uint64(2**bits - 1)


def tensor_of(codes, dtype):
    return (
        pack_nibbles(codes) if bits_of(dtype) == 4 else codes.astype(f"u{bits_of(dtype) // 8}").view(numpy_type(dtype))
    )


def values_of(tensor, dtype):
    return decode(unpack_nibbles(tensor) if bits_of(dtype) == 4 else tensor.view(f"u{tensor.itemsize}"), dtype)


def assert_same_numbers(actual, expected, inputs, label, signed_zeros):
    wrong = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if signed_zeros:
        wrong |= (np.signbit(actual) != np.signbit(expected)) & ~np.isnan(expected)
    assert not wrong.any(), f"{label}: {inputs[wrong][:4]} gave {actual[wrong][:4]}, not {expected[wrong][:4]}"


@pytest.mark.parametrize("source", TYPES)
def test_conversion_to_every_type(run, source):
    @T.prim_func
    def main(X: T.Tensor((COUNT,), source), Y: T.Tensor((len(TYPES) * COUNT * 8,), T.uint8)):
        views = [T.view(Y, (len(TYPES), COUNT * 64 // bits_of(result)), result) for result in TYPES]
        with T.Kernel(COUNT // 1024, threads=128) as b:
            tile = T.alloc_fragment((1024,), source)
            T.copy(X[b * 1024], tile)
            for row, view in enumerate(views):
                for i in T.Parallel(1024):
                    view[row, b * 1024 + i] = tile[i]

    codes, y = sample_codes(source), np.zeros((len(TYPES), COUNT * 8), np.uint8)
    run(main, tensor_of(codes, source), y.reshape(-1))
    inputs = decode(codes, source)
    for row, result in zip(y, TYPES, strict=True):
        actual = values_of(row[: COUNT * bits_of(result) // 8].view(f"u{max(bits_of(result) // 8, 1)}"), result)
        kept = ~np.isnan(inputs) if result == "float4_e2m1fn" else np.ones(COUNT, bool)  # It has no NaN.
        expected = converted(inputs, source, result)
        assert_same_numbers(actual[kept], expected[kept], inputs[kept], result, signed_zeros=result in FLOATS)


@pytest.mark.parametrize("source", ["float16", "bfloat16"])
def test_every_sixteen_bit_float_survives_a_round_trip_through_copies(run, source):
    @T.prim_func
    def main(X: T.Tensor((65536,), source), Wide: T.Tensor((65536,), T.float32), Y: T.Tensor((65536,), source)):
        with T.Kernel(16, threads=128) as b:
            tile = T.alloc_fragment((4096,), T.float32)
            T.copy(X[b * 4096], tile)
            T.copy(tile, Wide[b * 4096])
            T.copy(tile, Y[b * 4096])

    x, wide, y = tensor_of(np.arange(65536), source), filled(65536), filled(65536, dtype=source)
    run(main, x, wide, y)
    inputs = values_of(x, source)
    assert_same_numbers(wide.astype(WIDE), inputs, inputs, "widened", signed_zeros=True)
    assert_same_numbers(values_of(y, source), inputs, inputs, "narrowed", signed_zeros=True)


def test_powers_of_two_as_scales(run):
    @T.prim_func
    def main(X: T.Tensor((256,), T.float8_e8m0fnu), Wide: T.Tensor((256,)), Y: T.Tensor((256,), T.float8_e8m0fnu)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                value = T.cast(X[i], T.float32)
                Wide[i] = value
                Y[i] = value

    x = tensor_of(np.arange(256), "float8_e8m0fnu")
    wide, y = filled(256), np.ones_like(x)
    run(main, x, wide, y)
    same(wide, [*2.0 ** np.arange(-127, 128), np.nan])
    same(y.view(np.uint8), np.arange(256))


def test_call_of_a_cuda_conversion_that_rounds_toward_zero(run):
    @T.prim_func
    def main(X: T.Tensor((COUNT,), T.float32), Y: T.Tensor((COUNT,), T.float16)):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(COUNT):
                Y[i] = T.call_extern(T.float16, "__float2half_rz", X[i])

    codes, y = sample_codes("float32"), filled(COUNT, dtype="float16")
    run(main, tensor_of(codes, "float32"), y)
    inputs = decode(codes, "float32")
    assert_same_numbers(y.astype(WIDE), narrowed(inputs, "float16", "rz"), inputs, "rz", signed_zeros=True)


@pytest.mark.parametrize("result", ["float16", "bfloat16"])
def test_directed_rounding(run, result):
    modes = ["rz", "ru", "rd"]

    @T.prim_func
    def main(X: T.Tensor((COUNT,), T.float32), Y: T.Tensor((3, COUNT), result)):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(COUNT):
                for row, mode in enumerate(modes):
                    Y[row, i] = T.cast(X[i], result, round=mode)

    codes, y = sample_codes("float32"), filled(3, COUNT, dtype=result)
    run(main, tensor_of(codes, "float32"), y)
    inputs = decode(codes, "float32")
    for row, mode in zip(y, modes, strict=True):
        assert_same_numbers(values_of(row, result), narrowed(inputs, result, mode), inputs, mode, signed_zeros=True)


def test_stochastic_rounding_adds_its_bits_and_truncates(run):
    @T.prim_func
    def main(X: T.Tensor((512,)), Noise: T.Tensor((512,), T.uint32), Y: T.Tensor((512,), T.bfloat16)):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(512):
                Y[i] = T.cast(X[i], T.bfloat16, round="rs", rbits=Noise[i])

    x, noise, y = normal(512), whole(512, dtype="uint32", low=0, high=2**16), filled(512, dtype="bfloat16")
    run(main, x, noise * 0x10001, y)
    same(y.view(np.uint16), (x.view(np.uint32) + noise) >> 16)


def test_narrow_integers_are_widened_before_they_can_overflow(run):
    @T.prim_func
    def main(A: T.Tensor((64,), T.int8), B: T.Tensor((64,), T.uint16), Y: T.Tensor((4, 64), T.int32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                named = A[i] * A[i]
                Y[0, i] = A[i] * A[i] + A[i]
                Y[1, i] = T.uint32(B[i] << 8 | B[i] >> 4)
                Y[2, i] = named
                Y[3, i] = T.reinterpret(B[i] << 8, T.int16)

    a, b = np.arange(-128, 128, 4).astype(np.int8), np.arange(0, 65536, 1031).astype(np.uint16)
    y, wide_a, wide_b = np.zeros((4, 64), np.int32), a.astype(np.int32), b.astype(np.int32)
    run(main, a, b, y)
    expected = [wide_a * wide_a + wide_a, wide_b << 8 | wide_b >> 4, a * a, (b << 8).view(np.int16)]
    np.testing.assert_array_equal(y, expected)


def test_e5m2_has_an_infinity_although_conversions_saturate(run):
    @T.prim_func
    def main(Y: T.Tensor((32,), T.float8_e5m2)):
        with T.Kernel(1):
            T.fill(Y, T.infinity(T.float8_e5m2))

    y = np.zeros(32, numpy_type("float8_e5m2"))
    run(main, y)
    assert (y.view(np.uint8) == 0x7C).all()


def test_call_of_a_cuda_conversion_to_an_integer(run):
    @T.prim_func
    def main(X: T.Tensor((3,)), Y: T.Tensor((3,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(3):
                Y[i] = T.call_extern(T.int32, "__float2int_ru", X[i])

    y = np.zeros(3, np.int32)
    run(main, np.array([7.5, -7.5, 2], np.float32), y)
    assert y.tolist() == [8, -7, 2]
