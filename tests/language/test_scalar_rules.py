"""Types, conversions and folding, which also work outside a kernel."""

import math
import pickle

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("float16", 0.5, "float32"),
        ("float16", 2, "float16"),
        ("bfloat16", "float16", "float16"),
        ("int64", "float16", "float16"),
        ("bfloat16", 0.5, "float32"),
        ("bfloat16", "float8_e4m3fn", "bfloat16"),
        ("float4_e2m1fn", "float8_e5m2", "float8_e5m2"),
        ("uint8", 1, "int32"),
        ("int8", "int8", "int8"),
        ("uint32", 127, "uint32"),
        ("uint32", 2**31, "int64"),
        ("bool", "uint8", "uint8"),
        ("float16x2", 2, "float16x2"),
    ],
)
def test_common_type(left, right, common):
    a, b = T.Var("a", left), T.Var("b", right) if isinstance(right, str) else right
    assert (a + b).dtype == (b * a).dtype == T.max(a, b).dtype == T.if_then_else(T.Var("c"), a, b).dtype == common


def test_literal_takes_the_other_type_in_a_bitwise_operation():
    byte, word = T.Var("byte", "uint8"), T.Var("word", "uint32")
    assert {value.dtype for value in (byte << 7, 1 << byte, byte & 255, ~3 & byte, T.bitwise_xor(byte, 1))} == {"uint8"}
    assert {value.dtype for value in (byte << 8, byte & 256, byte | T.int32(1), byte + 1)} == {"int32"}
    assert (word & 0x80000000).dtype == "uint32"


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_constants_round_as_the_format_does(name):
    kind = getattr(ml_dtypes, name, None) or np.dtype(name).type
    largest = float(ml_dtypes.finfo(kind).max)
    generator = np.random.default_rng(0)
    values = generator.integers(-64, 64, 500) * 2.0 ** generator.integers(-30, 8, 500)
    for value in np.clip([*values, *generator.normal(size=200)], -largest, largest).astype(np.float32):
        assert float(T.cast(value, name)) == float(kind(value))
    assert float(T.max_value(name)) == largest == -float(T.min_value(name))


def test_conversions_at_the_edges():
    assert float(T.float16(1e6)) == math.inf
    assert float(T.cast(-T.infinity("float32"), T.float8_e4m3fn)) == -448
    assert [int(T.int32(value)) for value in (-2.9, 1e20, math.nan)] == [-2, 2**31 - 1, 0]
    assert int(T.uint32(0) - 1) == 2**32 - 1
    assert int(T.uint64(2**64 - 1) >> 60) == 15


def test_literal_is_a_float32_but_meets_a_float64_exactly():
    assert float(T.float32(1) * 0.1) == float(np.float32(0.1))
    assert float(T.float64(1) * 0.1) == 0.1


def test_integer_division():
    assert (T.int32(-7) // 2, T.int32(-7) % 2, T.truncdiv(-7, 2), T.truncmod(-7, 2)) == (-4, 1, -3, -1)
    assert T.ceildiv(2**31 - 1, 128) == 2**24
    assert np.zeros(T.ceildiv(10, 4)).shape == (3,)


def test_maximum_ignores_nan():
    assert float(T.max(T.float32(math.nan), 2)) == float(T.min(2.0, math.nan)) == 2


def test_symbols_can_be_keys():
    n, m = T.dynamic("n, m")
    assert {n: 1, m: 2}[m] == 2
    assert (n, 4) == (n, 4) != (m, 4)


def test_dtype():
    assert T.float == "float32" == T.dtype(float) == T.dtype(np.float32) == T.dtype(np.dtype("f4"))
    assert (T.float4_e2m1fn.bits, T.bfloat16x2.lanes, T.bfloat16x2.bytes, T.bool.bytes) == (4, 2, 4, 1)
    assert pickle.loads(pickle.dumps(T.int8)) is T.int8
    assert T.extract_lane(T.float16x2(1, 2.5), 1) == 2.5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda n: n / 2, "`/` between two integers is ambiguous"),
        (lambda n: n * 0.5 // 2, "takes integers"),
        (lambda n: n % 0, "divides by zero"),
        (lambda n: n**2, "does not take run-time values"),
        (lambda n: T.reinterpret(n, "float16"), "cannot be reinterpreted"),
        (lambda n: T.cast(n, "float8_e4m3fnuz"), "belongs to other hardware"),
        (lambda n: T.cast(n, "real"), "is not a dtype"),
        (lambda n: n + 2**64, "does not fit"),
        (lambda n: sum([n] * 1000), "too large"),
        (lambda n: [n := n * n for _ in range(60)], "too large"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(tilewright.CompileError, match=message):
        mistake(T.dynamic("n"))
