// The functions that `ExprKind::call` may name. Every target and the simulator implement all of them.
//
// Unless noted, the arguments and the result have one float type and the meaning is C's. Under fast
// math a target may approximate any whose name does not start with "ieee_".
#pragma once

#include <array>
#include <string_view>

namespace tilewright::ir {

struct MathFunction {
  std::string_view name;
  int arity;
};

inline constexpr auto math_functions = std::to_array<MathFunction>({
    // clang-format off
    {"abs", 1},  // Integers too.
    {"exp", 1}, {"exp2", 1}, {"exp10", 1}, {"expm1", 1}, {"log", 1}, {"log2", 1}, {"log10", 1}, {"log1p", 1},
    {"sqrt", 1}, {"rsqrt", 1}, {"cbrt", 1}, {"pow", 2}, {"hypot", 2}, {"fmod", 2}, {"erf", 1}, {"erfc", 1},
    {"sin", 1}, {"cos", 1}, {"tan", 1}, {"asin", 1}, {"acos", 1}, {"atan", 1}, {"atan2", 2},
    {"sinh", 1}, {"cosh", 1}, {"tanh", 1}, {"asinh", 1}, {"acosh", 1}, {"atanh", 1},
    {"floor", 1}, {"ceil", 1}, {"trunc", 1}, {"round_even", 1}, {"round_away", 1},
    {"copysign", 2}, {"nextafter", 2}, {"fma", 3},
    {"ldexp", 2},  // The exponent is an int32.
    {"isnan", 1}, {"isinf", 1}, {"isfinite", 1},  // These return a boolean.
    {"minimum_nan", 2}, {"maximum_nan", 2},  // NaN if either side is.

    // Approximate with or without fast math.
    {"fast_exp", 1}, {"fast_exp2", 1}, {"fast_exp10", 1}, {"fast_log", 1}, {"fast_log2", 1}, {"fast_log10", 1},
    {"fast_sin", 1}, {"fast_cos", 1}, {"fast_tan", 1}, {"fast_reciprocal", 1}, {"fast_divide", 2},

    // Correctly rounded and never fused. The last argument is a constant `Rounding`.
    {"ieee_add", 3}, {"ieee_subtract", 3}, {"ieee_multiply", 3}, {"ieee_divide", 3}, {"ieee_fma", 4},
    {"ieee_sqrt", 2}, {"ieee_rsqrt", 2}, {"ieee_cast", 2},
    // (float32, uint32 of random bits), rounded stochastically to the call's narrower float type.
    {"stochastic_cast", 2},

    // Integers. The counts return an int32.
    {"popcount", 1}, {"count_leading_zeros", 1}, {"multiply_high", 2},
    {"dot4", 3},  // (int8x4, int8x4, int32): the products, summed onto the third.
    // clang-format on
});

enum class Rounding { nearest_even, toward_zero, up, down };

constexpr const MathFunction* find_math_function(std::string_view name) {
  for (const MathFunction& function : math_functions) {
    if (function.name == name) return &function;
  }
  return nullptr;
}

}  // namespace tilewright::ir
