"""Scalar operators and mathematical functions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from kernel_support import exact, filled, normal, numpy_type, same, whole

import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply_each(run, functions, *inputs, result=None):
    """A row of results for each function, which gets one element of each input."""
    table = np.stack(inputs)
    dtype, count = table.dtype.name, table.shape[1]
    result = result or dtype

    @T.prim_func
    def main(X: T.Tensor(table.shape, dtype), Y: T.Tensor((len(functions), count), result)):
        with T.Kernel(1, threads=128):
            for row, function in enumerate(functions):
                for i in T.Parallel(count):
                    Y[row, i] = function(*[X[position, i] for position in range(len(inputs))])

    y = filled(len(functions), count, dtype=result)
    run(main, table, y)
    return y


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_integer_operators_wrap_and_divide_as_python_does(run, dtype):
    limits = np.iinfo(dtype)
    plain = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.and_, operator.or_]
    plain += [operator.xor, operator.lt, operator.ge, operator.eq, lambda a, b: -a, lambda a, b: ~a]
    cases = [(function, function) for function in plain]

    def typed(value):
        return T.cast(value, dtype)

    def wrapped(value):
        return (value - limits.min) % 2**limits.bits + limits.min

    cases += [
        (T.min, min),
        (T.max, max),
        (lambda a, b: T.abs(a), lambda a, b: abs(a)),
        (T.truncdiv, truncated_quotient),
        (T.truncmod, lambda a, b: a - truncated_quotient(a, b) * b),
        (lambda a, b: a // typed(8), lambda a, b: a // 8),
        (lambda a, b: a % typed(8), lambda a, b: a % 8),
        (lambda a, b: a // typed(7), lambda a, b: a // 7),
        (lambda a, b: a % typed(7), lambda a, b: a % 7),
        (lambda a, b: T.truncdiv(a, typed(8)), lambda a, b: truncated_quotient(a, 8)),
        (lambda a, b: a << (b & typed(7)), lambda a, b: a << (b & 7)),
        (lambda a, b: a >> (b & typed(7)), lambda a, b: a >> (b & 7)),
        (lambda a, b: (a * b) >> typed(3), lambda a, b: wrapped(a * b) >> 3),
        (lambda a, b: a + b < a, lambda a, b: wrapped(a + b) < a),
        (lambda a, b: T.popcount(a), lambda a, b: (a % 2**limits.bits).bit_count()),
        (lambda a, b: T.clz(a), lambda a, b: limits.bits - (a % 2**limits.bits).bit_length()),
    ]
    values = [0, 1, 2, 3, 7, 8, 9, 100, -1, -2, -7, -8, -9, limits.min, limits.min + 1, limits.max]
    pairs = [(wrapped(a), wrapped(b) or 5) for a in values for b in values]
    results = apply_each(run, [case[0] for case in cases], *np.array(pairs, dtype).T)
    for position, (row, (_, reference)) in enumerate(zip(results, cases, strict=True)):
        assert row.tolist() == [wrapped(reference(a, b)) for a, b in pairs], f"case {position}"


def test_division_by_zero_does_not_stop_the_kernel(run):
    a, b = whole(128, dtype="int32"), whole(128, dtype="int32", low=-1, high=2, seed=1)
    results = apply_each(run, [operator.floordiv, operator.mod, T.truncdiv, T.truncmod], a, b)
    same(results[:, b != 0], np.stack([a * b, 0 * a, a * b, 0 * a])[:, b != 0])


def special_pairs(dtype):
    specials = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-40, 6e-8, 60000.0, 3e38, np.inf, -np.inf, np.nan]
    a, b = (side.ravel() for side in np.meshgrid(specials, specials))
    return (
        np.concatenate([side, 4 * normal(316, seed=seed)]).astype(numpy_type(dtype)) for seed, side in enumerate((a, b))
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_exact_float_operations(run, dtype):
    plain = [
        operator.add,
        operator.sub,
        operator.mul,
        operator.truediv,
        operator.lt,
        operator.le,
        operator.eq,
        operator.ne,
    ]
    cases = [(function, function) for function in plain]
    cases += [(T.min, np.fmin), (T.max, np.fmax), (T.copysign, np.copysign), (T.fmod, np.fmod)]
    unary = [(operator.neg, operator.neg), (T.abs, np.abs), (T.sqrt, np.sqrt), (T.floor, np.floor), (T.ceil, np.ceil)]
    unary += [(T.trunc, np.trunc), (T.round, np.rint), (T.nearbyint, np.rint)]
    unary += [(T.isnan, np.isnan), (T.isinf, np.isinf), (T.isfinite, np.isfinite)]
    unary += [(lambda a: T.ldexp(a, 3), lambda a: a * 8)]
    cases += [(lambda a, b, f=f: f(a), lambda a, b, g=g: g(a)) for f, g in unary]
    a, b = special_pairs(dtype)
    results = apply_each(run, [case[0] for case in cases], a, b)
    for position, (row, (_, reference)) in enumerate(zip(results, cases, strict=True)):
        expected = reference(exact(a), exact(b)).astype(np.float64).astype(a.dtype)
        np.testing.assert_array_equal(exact(row), exact(expected), err_msg=f"case {position}")


def test_narrow_floats_round_after_each_operation(run):
    a, b = normal(256, dtype="bfloat16"), normal(256, dtype="bfloat16", seed=1)
    results = apply_each(run, [lambda a, b: (a + b) - b, lambda a, b: (a + b) * 0.3], a, b, result="float32")
    same(results, [(a + b) - b, (a + b).astype(np.float32) * np.float32(0.3)])


# The errors, in units in the last place of a float32, that every target must stay within.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 2),
    "exp10": (lambda x: 10**x, 2),
    "log": (np.log, 1),
    "log2": (np.log2, 2),
    "log10": (np.log10, 2),
    "log1p": (np.log1p, 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "tanh": (np.tanh, 3),
    "erf": (np.vectorize(math.erf), 2),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tan": (np.tan, 4),
    "asin": (np.arcsin, 2),
    "acos": (np.arccos, 2),
    "atan": (np.arctan, 2),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 2),
    "asinh": (np.arcsinh, 3),
    "acosh": (np.arccosh, 4),
    "atanh": (np.arctanh, 3),
}


def assert_within_ulps(actual, expected, ulps, label):
    """Counted from the correctly rounded result."""
    rounded = expected.astype(actual.dtype)
    unit = np.abs(exact(np.nextafter(np.abs(rounded), actual.dtype.type(np.inf))) - np.abs(exact(rounded)))
    actual, rounded = exact(actual), exact(rounded)
    is_right = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded)) | (np.abs(actual - rounded) <= ulps * unit)
    assert is_right.all(), f"{label}: {actual[~is_right][:4]} instead of {rounded[~is_right][:4]}"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_functions_over_their_whole_range(run, dtype):
    edges = [0, 1, np.inf, np.nan, 1e-45, 1e-39, 3.4e38, 88.7, 88.8, 87.4, 103.9, 127.9, 128, 126.5, 149, 151, 38.5, 44]
    spread = np.concatenate([edges, np.geomspace(1e-44, 1e38, 238), np.linspace(0, 3, 512), np.linspace(3, 150, 256)])
    x = np.concatenate([spread, -spread]).astype(numpy_type(dtype))
    results = apply_each(run, [getattr(T, name) for name in FUNCTIONS], x)
    for row, (name, (reference, ulps)) in zip(results, FUNCTIONS.items(), strict=True):
        # In float64, the reference has an error of its own.
        assert_within_ulps(row, reference(exact(x)), {"float32": ulps, "float64": ulps + 2}.get(dtype, 1), name)


def test_exp_is_correctly_rounded_off_the_gpu(run):
    x = np.linspace(-105, 90, 1 << 14, dtype=np.float32)
    assert_within_ulps(apply_each(run, [T.exp], x)[0], np.exp(exact(x)), 2 * run.is_gpu, "exp")


def test_functions_of_two_arguments(run):
    a, b = special_pairs("float32")
    cases = {"pow": (np.power, 4), "hypot": (np.hypot, 3), "atan2": (np.arctan2, 3)}
    results = apply_each(run, [T.nextafter, *[getattr(T, name) for name in cases]], a, b)
    same(results[0], np.nextafter(a, b))
    for row, (name, (reference, ulps)) in zip(results[1:], cases.items(), strict=True):
        assert_within_ulps(row, reference(exact(a), exact(b)), ulps, name)


def test_approximate_functions(run):
    cases = {"__exp": np.exp, "__exp10": lambda x: 10**x, "__log": np.log, "__log2": np.log2, "__log10": np.log10}
    cases |= {"__sin": np.sin, "__cos": np.cos, "__tan": np.tan, "fast_rcp": np.reciprocal}
    cases |= {"sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    x = np.linspace(0.05, 1.3, 256, dtype=np.float32)
    results = apply_each(run, [getattr(T, name) for name in cases], x)
    np.testing.assert_allclose(results, [reference(exact(x)) for reference in cases.values()], rtol=2e-6, atol=1e-6)


def round_fraction(value, mode):
    nearest = np.float32(value)  # Through a float64, which is enough to find a neighbour.
    below = nearest if Fraction(float(nearest)) <= value else np.nextafter(nearest, np.float32(-np.inf))
    above = nearest if Fraction(float(nearest)) >= value else np.nextafter(nearest, np.float32(np.inf))
    return {"rn": nearest, "rd": below, "ru": above, "rz": below if value > 0 else above}[mode]


def test_ieee_operations_in_every_rounding_mode(run):
    operations = [
        (lambda a, b, c, mode: T.ieee_add(a, b, mode), lambda a, b, c: a + b),
        (lambda a, b, c, mode: T.ieee_sub(a, b, mode), lambda a, b, c: a - b),
        (lambda a, b, c, mode: T.ieee_mul(a, b, mode), lambda a, b, c: a * b),
        (lambda a, b, c, mode: T.ieee_fdiv(a, b, mode), lambda a, b, c: a / b),
        (T.ieee_fmaf, lambda a, b, c: a * b + c),
        (lambda a, b, c, mode: T.ieee_fsqrt(T.abs(a), mode), lambda a, b, c: Fraction(math.sqrt(abs(a)))),
    ]
    cases = [(*operation, mode) for operation in operations for mode in ("rn", "rz", "ru", "rd")]
    inputs = [normal(128, seed=seed) for seed in range(3)]
    results = apply_each(run, [lambda a, b, c, f=f, mode=mode: f(a, b, c, mode) for f, _, mode in cases], *inputs)
    fractions = [[Fraction(float(value)) for value in triple] for triple in zip(*inputs, strict=True)]
    same(results, [[round_fraction(reference(*triple), mode) for triple in fractions] for _, reference, mode in cases])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_packed_pairs(run, dtype):
    pair = getattr(T, f"{dtype}x2")

    @T.prim_func
    def main(X: T.Tensor((2, 128), dtype), Y: T.Tensor((3, 128), dtype)):
        pairs = T.view(Y, (3, 64), pair)
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            a = pair(X[0, 2 * t], X[0, 2 * t + 1])
            b = pair(X[1, 2 * t], X[1, 2 * t + 1])
            pairs[0, t] = T.fma2(a, b, a)
            pairs[1, t] = T.max2(T.abs2(a), b)
            pairs[2, t] = T.sub2(T.mul2(a, a), T.min2(a, b))

    x, y = whole(2, 128, dtype=dtype), filled(3, 128, dtype=dtype)
    run(main, x, y)
    a, b = exact(x)
    same(y, [a * b + a, np.maximum(abs(a), b), a * a - np.minimum(a, b)])


def test_reinterpreting_and_dot_products_of_bytes(run):
    @T.prim_func
    def main(X: T.Tensor((64,)), Bytes: T.Tensor((2, 64, 4), T.int8), Y: T.Tensor((3, 64), T.int32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            left = T.alloc_local((4,), T.int8)
            right = T.alloc_local((4,), T.int8)
            total = T.alloc_local((1,), T.int32)
            for k in T.vectorized(4):
                left[k] = Bytes[0, t, k]
                right[k] = Bytes[1, t, k]
            total[0] = t
            T.dp4a(left[0], right[0], total[0])
            Y[0, t] = total[0]
            Y[1, t] = (T.reinterpret(X[t], T.uint32) >> 23 & 255) - 127
            Y[2, t] = T.reinterpret(T.float16x2(T.float16(X[t]), T.float16(1)), T.int32)

    x, codes, y = normal(64), whole(2, 64, 4, dtype="int8", low=-128, high=128), filled(3, 64, dtype="int32")
    run(main, x, codes, y)
    halves = np.stack([x, np.ones(64)], axis=1).astype(np.float16).view(np.int32)[:, 0]
    same(y, [np.arange(64) + exact(codes).prod(0).sum(1), np.frexp(x)[1] - 1, halves])
