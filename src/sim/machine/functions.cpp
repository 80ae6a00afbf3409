// The functions of math_functions.h. Approximate ones get their exact value, which is within their bounds.
#include <cfenv>
#include <cmath>

#include "sim/machine/arithmetic.h"
#include "sim/machine/state.h"

namespace tilewright::sim {
namespace {

// One lane's arguments.
struct Arguments {
  const Instruction& instruction;
  std::array<uint64_t, 3> bits;

  double real(int index) const { return decode(instruction.source, bits[index]); }
  bool is_double() const { return instruction.source == Scalar::float64; }
  // Narrow floats compute in float32.
  uint64_t result(double value) const {
    return encode(instruction.type, is_double() ? value : static_cast<float>(value));
  }
};

// Computes on the host's own floats under the instruction's rounding. `volatile` keeps the work between the switches.
template <typename Real, typename Operation>
double under_rounding(const Arguments& arguments, Operation operation) {
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  const volatile auto first = static_cast<Real>(arguments.real(0));
  const volatile auto second = static_cast<Real>(arguments.real(1));
  const volatile auto third = static_cast<Real>(arguments.real(2));
  const int previous = std::fegetround();
  const int wanted = modes[static_cast<size_t>(arguments.instruction.rounding)];
  if (wanted != previous) std::fesetround(wanted);
  const volatile Real result = operation(Real{first}, Real{second}, Real{third});
  if (wanted != previous) std::fesetround(previous);
  return result;
}

// Narrow floats go through float64, where the first rounding is too fine to change the second.
template <typename Operation>
uint64_t rounded(const Arguments& arguments, Operation operation) {
  const Instruction& instruction = arguments.instruction;
  const double value = instruction.type == Scalar::float32 ? under_rounding<float>(arguments, operation)
                                                           : under_rounding<double>(arguments, operation);
  return encode(instruction.type, value, instruction.rounding);
}

uint64_t fused_multiply_add(const Arguments& arguments) {
  return rounded(arguments, [](auto x, auto y, auto z) { return std::fma(x, y, z); });
}

uint64_t magnitude(const Arguments& arguments) {
  const ir::Type type = arguments.instruction.type;
  const Width width(type);
  const uint64_t bits = arguments.bits[0];
  if (type.is_signed()) return static_cast<int64_t>(bits) < 0 ? width.wrap(0 - bits) : bits;
  return type.is_float() && type.scalar != Scalar::float8_e8m0fnu ? bits & width.mask() >> 1 : bits;
}

uint64_t next_after(const Arguments& arguments) {
  const double from = arguments.real(0);
  const double toward = arguments.real(1);
  if (std::isnan(from)) return arguments.bits[0];
  if (std::isnan(toward) || from == toward) return arguments.bits[1];
  if (from == 0) return encode(arguments.instruction.type, std::copysign(0.0, toward)) + 1;
  return (from < toward) == (from > 0) ? arguments.bits[0] + 1 : arguments.bits[0] - 1;
}

// A plain conversion truncates into an integer, whatever the rounding.
uint64_t cast_with_rounding(const Arguments& in) {
  const Instruction& cast = in.instruction;
  if (ir::Type(cast.type).is_float()) return convert(cast.type, cast.source, in.bits[0], cast.rounding);
  const double value = decode(cast.source, in.bits[0]);
  const std::array whole{std::nearbyint(value), std::trunc(value), std::ceil(value), std::floor(value)};
  return encode(cast.type, whole.at(static_cast<size_t>(cast.rounding)));
}

uint64_t multiply_high(const Arguments& arguments) {
  const ir::Type type = arguments.instruction.type;
  const auto widen = [&](uint64_t bits) {
    return type.is_signed() ? static_cast<__uint128_t>(static_cast<int64_t>(bits)) : __uint128_t{bits};
  };
  return Width(type).wrap(static_cast<uint64_t>(widen(arguments.bits[0]) * widen(arguments.bits[1]) >> type.bits()));
}

uint64_t unsigned_bits(const Arguments& arguments) {
  return arguments.bits[0] & Width(arguments.instruction.source).mask();
}

struct Function {
  std::string_view name;
  uint64_t (*on_bits)(const Arguments&) = nullptr;
  double (*unary)(double) = nullptr;
  double (*binary)(double, double) = nullptr;
};

constexpr Function unary(std::string_view name, double (*function)(double)) { return {name, nullptr, function}; }
constexpr Function binary(std::string_view name, double (*function)(double, double)) {
  return {name, nullptr, nullptr, function};
}

using In = const Arguments&;

// A name that starts with "fast_" and is not here is looked up without it.
constexpr auto functions = std::to_array<Function>({
    // clang-format off
    unary("exp", std::exp), unary("exp2", std::exp2), unary("expm1", std::expm1), unary("log", std::log),
    unary("log2", std::log2), unary("log10", std::log10), unary("log1p", std::log1p), unary("sqrt", std::sqrt),
    unary("cbrt", std::cbrt), unary("erf", std::erf), unary("erfc", std::erfc), unary("sin", std::sin),
    unary("cos", std::cos), unary("tan", std::tan), unary("asin", std::asin), unary("acos", std::acos),
    unary("atan", std::atan), unary("sinh", std::sinh), unary("cosh", std::cosh), unary("tanh", std::tanh),
    unary("asinh", std::asinh), unary("acosh", std::acosh), unary("atanh", std::atanh), unary("floor", std::floor),
    unary("ceil", std::ceil), unary("trunc", std::trunc), unary("round_even", std::nearbyint),
    unary("round_away", std::round), binary("pow", std::pow), binary("hypot", std::hypot), binary("fmod", std::fmod),
    binary("atan2", std::atan2), binary("copysign", std::copysign),
    unary("exp10", [](double x) { return std::pow(10.0, x); }),
    unary("rsqrt", [](double x) { return 1 / std::sqrt(x); }),
    unary("fast_reciprocal", [](double x) { return 1 / x; }),
    binary("fast_divide", [](double x, double y) { return x / y; }),
    binary("minimum_nan", [](double x, double y) { return std::isunordered(x, y) ? x + y : std::fmin(x, y); }),
    binary("maximum_nan", [](double x, double y) { return std::isunordered(x, y) ? x + y : std::fmax(x, y); }),
    {"abs", magnitude}, {"nextafter", next_after}, {"fma", fused_multiply_add}, {"ieee_fma", fused_multiply_add},
    {"ldexp", [](In in) { return in.result(std::ldexp(in.real(0), static_cast<int>(in.bits[1]))); }},
    {"isnan", [](In in) { return uint64_t{std::isnan(in.real(0))}; }},
    {"isinf", [](In in) { return uint64_t{std::isinf(in.real(0))}; }},
    {"isfinite", [](In in) { return uint64_t{std::isfinite(in.real(0))}; }},
    {"ieee_add", [](In in) { return rounded(in, [](auto x, auto y, auto) { return x + y; }); }},
    {"ieee_subtract", [](In in) { return rounded(in, [](auto x, auto y, auto) { return x - y; }); }},
    {"ieee_multiply", [](In in) { return rounded(in, [](auto x, auto y, auto) { return x * y; }); }},
    {"ieee_divide", [](In in) { return rounded(in, [](auto x, auto y, auto) { return x / y; }); }},
    {"ieee_sqrt", [](In in) { return rounded(in, [](auto x, auto, auto) { return std::sqrt(x); }); }},
    {"ieee_rsqrt", [](In in) {
       const auto exact = 1 / std::sqrt(static_cast<long double>(in.real(0)));
       return encode(in.instruction.type, static_cast<double>(exact), in.instruction.rounding);
     }},
    {"ieee_cast", cast_with_rounding},
    {"stochastic_cast", [](In in) {
       return encode_stochastically(in.instruction.type, as_float(in.bits[0]), static_cast<uint32_t>(in.bits[1]));
     }},
    {"popcount", [](In in) { return static_cast<uint64_t>(std::popcount(unsigned_bits(in))); }},
    {"count_leading_zeros", [](In in) {
       return static_cast<uint64_t>(Width(in.instruction.source).bits() - std::bit_width(unsigned_bits(in)));
     }},
    {"multiply_high", multiply_high},
    // clang-format on
});

void call_function(Warp& warp, const Instruction& instruction) {
  const auto& [first, second, third] = instruction.in;
  for (const int lane : EachLane{warp.active}) {
    warp[instruction.out].bits[lane] =
        apply_function(instruction, {warp[first].bits[lane], warp[second].bits[lane], warp[third].bits[lane]});
  }
  warp[instruction.out].is_uniform = false;
  inherit_undefined(warp, instruction, 3);
}

}  // namespace

uint64_t apply_function(const Instruction& instruction, const std::array<uint64_t, 3>& arguments) {
  const Function& function = functions[instruction.immediate];
  const Arguments in{instruction, arguments};
  if (function.unary != nullptr) return in.result(function.unary(in.real(0)));
  return function.binary != nullptr ? in.result(function.binary(in.real(0), in.real(1))) : function.on_bits(in);
}

bool choose_function(Instruction& instruction, std::string_view name) {
  for (size_t index = 0; index < functions.size(); ++index) {
    if (functions[index].name != name) continue;
    instruction.run = call_function;
    instruction.immediate = static_cast<uint32_t>(index);
    return true;
  }
  constexpr std::string_view fast = "fast_";
  return name.starts_with(fast) && choose_function(instruction, name.substr(fast.size()));
}

}  // namespace tilewright::sim
