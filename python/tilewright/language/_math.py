"""Scalar functions. They take Python numbers too, and fold constants."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

from tilewright._core import Operator
from tilewright.language import _types
from tilewright.language._context import builder, fail
from tilewright.language._types import core_type
from tilewright.language._values import PrimExpr, Value, binary, node, nodes, optional_node, size, wrap

__all__ = [
    "EQ", "GE", "GT", "LE", "LT", "NE", "Div",
    "And", "Broadcast", "Cast", "Not", "Or", "Select", "Shuffle", "__cos", "__exp", "__exp10", "__ffs", "__fns",
    "__log", "__log10", "__log2", "__sin", "__tan", "abs", "acos", "acosh", "add2", "align_up", "asin", "asinh", "atan",
    "atan2", "atanh", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil", "ceildiv", "clamp",
    "clz", "copysign", "cos", "cosh", "erf", "exp", "exp10", "exp2", "expm1", "extract_lane", "fast_rcp", "floor",
    "floordiv", "floormod", "fma", "fmod", "hypot", "ieee_add", "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_frsqrt",
    "ieee_fsqrt", "ieee_mul", "ieee_sub", "if_then_else", "infinity", "isfinite", "isinf", "isnan", "ldexp", "likely",
    "log", "log10", "log1p", "log2", "max", "max_value", "min", "min_value", "mul2", "nearbyint", "nextafter",
    "popcount", "pow", "reinterpret", "round", "rsqrt", "shift_left", "shift_right", "sigmoid", "sin", "sinh", "sqrt",
    "sub2", "tan", "tanh", "trunc", "truncdiv", "truncmod",
]  # fmt: skip


def _keep_static(result: PrimExpr, *operands: object) -> Any:
    """Python integers give a Python integer, so that host code can use the result as a size."""
    return size(result._node) if all(isinstance(operand, int) for operand in operands) else result


def _operator(operator: Operator) -> Callable[[Value, Value], Any]:
    return lambda a, b: _keep_static(binary(operator, a, b), a, b)


def _call(name: str, *arguments: Value, rounding_mode: str = "rn") -> PrimExpr:
    return wrap(builder().apply_function(name, nodes(arguments), rounding_mode))


class Function(Protocol):
    def __call__(self, *arguments: Value, dtype: object = None) -> PrimExpr: ...


def _function(name: str) -> Function:
    # Older programs state the result's dtype, which is always the argument's.
    return lambda *arguments, dtype=None: _call(name, *arguments)


def _rounded(name: str) -> Callable[..., PrimExpr]:
    def function(*arguments: Any, rounding_mode: str = "rn") -> PrimExpr:
        """Correctly rounded and never fused. The mode is "rn", "rz", "ru" or "rd"."""
        if arguments and isinstance(arguments[-1], str):
            arguments, rounding_mode = arguments[:-1], arguments[-1]
        return _call(name, *arguments, rounding_mode=rounding_mode)

    return function


floordiv = _operator(Operator.floor_divide)
floormod = _operator(Operator.floor_modulo)
truncdiv = _operator(Operator.truncate_divide)
truncmod = _operator(Operator.truncate_modulo)
bitwise_and = _operator(Operator.bit_and)
bitwise_or = _operator(Operator.bit_or)
bitwise_xor = _operator(Operator.bit_xor)
shift_left = _operator(Operator.shift_left)
shift_right = _operator(Operator.shift_right)
And = _operator(Operator.logical_and)
Or = _operator(Operator.logical_or)
add2 = _operator(Operator.add)
sub2 = _operator(Operator.subtract)
mul2 = _operator(Operator.multiply)
EQ = _operator(Operator.equal)
NE = _operator(Operator.not_equal)
LT = _operator(Operator.less)
LE = _operator(Operator.less_equal)

abs = _function("abs")
exp = _function("exp")
exp2 = _function("exp2")
exp10 = _function("exp10")
expm1 = _function("expm1")
log = _function("log")
log2 = _function("log2")
log10 = _function("log10")
log1p = _function("log1p")
sqrt = _function("sqrt")
rsqrt = _function("rsqrt")
pow = _function("pow")
hypot = _function("hypot")
fmod = _function("fmod")
erf = _function("erf")
sigmoid = _function("sigmoid")
sin = _function("sin")
cos = _function("cos")
tan = _function("tan")
asin = _function("asin")
acos = _function("acos")
atan = _function("atan")
atan2 = _function("atan2")
sinh = _function("sinh")
cosh = _function("cosh")
tanh = _function("tanh")
asinh = _function("asinh")
acosh = _function("acosh")
atanh = _function("atanh")
floor = _function("floor")
ceil = _function("ceil")
trunc = _function("trunc")
copysign = _function("copysign")
nextafter = _function("nextafter")
ldexp = _function("ldexp")
fma = _function("fma")
isnan = _function("isnan")
isinf = _function("isinf")
isfinite = _function("isfinite")
popcount = _function("popcount")
nearbyint = _function("round_even")
clz = _function("count_leading_zeros")
__ffs = _function("first_set_bit")

# These are approximate with or without fast math.
__exp = _function("fast_exp")
__exp10 = _function("fast_exp10")
__log = _function("fast_log")
__log2 = _function("fast_log2")
__log10 = _function("fast_log10")
__sin = _function("fast_sin")
__cos = _function("fast_cos")
__tan = _function("fast_tan")
fast_rcp = _function("fast_reciprocal")

ieee_add = _rounded("ieee_add")
ieee_sub = _rounded("ieee_subtract")
ieee_mul = _rounded("ieee_multiply")
ieee_fdiv = _rounded("ieee_divide")
ieee_fmaf = _rounded("ieee_fma")
ieee_fsqrt = _rounded("ieee_sqrt")
ieee_frsqrt = _rounded("ieee_rsqrt")


def GT(a: Value, b: Value) -> Any:
    return LT(b, a)


def GE(a: Value, b: Value) -> Any:
    return LE(b, a)


def Div(a: Value, b: Value) -> Any:
    """C's `/`, which truncates between integers."""
    is_whole = all("int" in node(operand).type_name for operand in (a, b))
    return truncdiv(a, b) if is_whole else binary(Operator.divide, a, b)


def ieee_frcp(x: Value, rounding_mode: str = "rn") -> PrimExpr:
    return ieee_fdiv(1, x, rounding_mode)


def min(a: Value, *others: Value) -> Any:
    """The smallest operand that is not NaN."""
    return functools.reduce(_operator(Operator.minimum), others, a)


def max(a: Value, *others: Value) -> Any:
    """The largest operand that is not NaN."""
    return functools.reduce(_operator(Operator.maximum), others, a)


def clamp(dst: Value, min_val: Value, max_val: Value) -> PrimExpr:
    """`T.min(T.max(dst, min_val), max_val)`, except that NaN in any operand gives NaN."""
    return _call("clamp", dst, min_val, max_val)


def ceildiv(lhs: Value, rhs: Value) -> Any:
    """`(lhs + rhs - 1) // rhs`."""
    return _keep_static(wrap(builder().ceiling_divide(node(lhs), node(rhs))), lhs, rhs)


def align_up(x: Value, y: Value) -> Any:
    """The first multiple of `y` from `x` on."""
    return ceildiv(x, y) * y


def round(x: Value, rounding_mode: str | None = "ties-to-even") -> PrimExpr:
    """The nearest whole number, with "ties-to-even" or "ties-away-from-zero"."""
    names = {None: "round_even", "ties-to-even": "round_even", "ties-away-from-zero": "round_away"}
    if rounding_mode not in names:
        fail(f"there is no rounding mode {rounding_mode!r}", "use 'ties-to-even' or 'ties-away-from-zero'")
    return _call(names[rounding_mode], x)


def __fns(mask: Value, base: Value, offset: Value) -> PrimExpr:
    """The position of the `offset`th set bit of `mask` from bit `base` on, downward if negative. All ones if none."""
    return _call("nth_set_bit", mask, base, offset)


def bitwise_not(x: Value) -> PrimExpr:
    return ~wrap(node(x))


def Not(x: Value) -> PrimExpr:
    return wrap(builder().apply_unary(Operator.logical_not, node(x)))


def if_then_else(cond: Value, t: Value, f: Value, dtype: object = None) -> PrimExpr:
    """`t if cond else f`. Only the chosen arm is evaluated."""
    return wrap(builder().choose(node(cond), node(t), node(f)))


def Select(condition: Value, true_value: Value, false_value: Value) -> PrimExpr:
    """As T.if_then_else, but a shuffle or an atomic in either arm always happens."""
    return wrap(builder().choose_from_both(node(condition), node(true_value), node(false_value)))


def likely(cond: Value) -> Value:
    """The condition itself."""
    return cond


def cast(value: Value, dtype: object, round: str = "", sat: bool = True, rbits: Value | None = None) -> PrimExpr:
    """Convert as a store does: floats round to nearest-even, truncate into integers, and saturate in fp8 and fp4.

    `round` is "rn", "rz", "rp" or "rm", or "rs" for stochastic rounding with the random bits `rbits`.
    """
    target = _types.dtype(dtype)
    if not sat and target.startswith("float") and target.bits <= 8:
        fail(f"a cast to {target} always saturates", "leave out sat=False")
    if not round and rbits is None:
        return target(value)
    return wrap(builder().convert_rounding(target._type, node(value), round, optional_node(rbits)))


def Cast(dtype: object, value: Value) -> PrimExpr:
    """T.cast, with the dtype first."""
    return cast(value, dtype)


def reinterpret(value: Any, dtype: Any) -> PrimExpr:
    """The same bits as another dtype of the same width. The arguments may come in either order."""
    if _types.is_dtype(value):
        value, dtype = dtype, value
    return wrap(builder().reinterpret_bits(core_type(dtype), node(value)))


def infinity(dtype: object) -> PrimExpr:
    return wrap(builder().infinity(core_type(dtype)))


def max_value(dtype: object) -> PrimExpr:
    """The highest finite value."""
    return wrap(builder().extreme_value(core_type(dtype), True))


def min_value(dtype: object) -> PrimExpr:
    """The lowest finite value."""
    return wrap(builder().extreme_value(core_type(dtype), False))


def extract_lane(vector: Value, lane: Value) -> PrimExpr:
    return wrap(builder().extract_lane(node(vector), node(lane)))


def Broadcast(value: Value, lanes: int) -> PrimExpr:
    """A vector with `value` in every lane. A call for a random number in it draws once for each lane."""
    scalar = wrap(node(value))
    return wrap(builder().broadcast_draws(node(scalar), core_type(scalar.dtype.with_lanes(int(lanes)))))


def Shuffle(vectors: list[Value], indices: list[Value]) -> PrimExpr:
    """The vector of the given lanes of `vectors`, laid end to end."""
    joined = wrap(builder().pack_lanes(nodes(vectors)))
    return wrap(builder().pack_lanes(nodes([extract_lane(joined, index) for index in indices])))
