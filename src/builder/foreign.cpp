#include "builder/foreign.h"

#include <algorithm>
#include <cctype>

#include "builder/barriers.h"
#include "builder/scalars.h"
#include "builder/warps.h"
#include "ir/math_functions.h"

namespace tilewright::builder {
namespace {

// A CUDA function that converts its arguments to `argument` and then does what `function` does.
struct Equivalent {
  std::string_view name;
  size_t arity;
  Scalar argument;
  std::string_view function;
};

constexpr auto equivalents = std::to_array<Equivalent>({
    {"__expf", 1, Scalar::float32, "fast_exp"},
    {"__exp10f", 1, Scalar::float32, "fast_exp10"},
    {"__logf", 1, Scalar::float32, "fast_log"},
    {"__log2f", 1, Scalar::float32, "fast_log2"},
    {"__log10f", 1, Scalar::float32, "fast_log10"},
    {"__sinf", 1, Scalar::float32, "fast_sin"},
    {"__cosf", 1, Scalar::float32, "fast_cos"},
    {"__tanf", 1, Scalar::float32, "fast_tan"},
    {"__fdividef", 2, Scalar::float32, "fast_divide"},
    {"__frsqrt_rn", 1, Scalar::float32, "ieee_rsqrt"},
    {"fabsf", 1, Scalar::float32, "abs"},
    {"rintf", 1, Scalar::float32, "round_even"},
    {"nearbyintf", 1, Scalar::float32, "round_even"},
    {"roundf", 1, Scalar::float32, "round_away"},
    {"__popc", 1, Scalar::uint32, "popcount"},
    {"__popcll", 1, Scalar::uint64, "popcount"},
    {"__clz", 1, Scalar::uint32, "count_leading_zeros"},
    {"__clzll", 1, Scalar::uint64, "count_leading_zeros"},
    {"__ffs", 1, Scalar::uint32, "first_set_bit"},
    {"__ffsll", 1, Scalar::uint64, "first_set_bit"},
    {"__mulhi", 2, Scalar::int32, "multiply_high"},
    {"__umulhi", 2, Scalar::uint32, "multiply_high"},
});

// These are followed by a rounding mode, as in `__fadd_rz`.
constexpr auto rounded_equivalents = std::to_array<Equivalent>({
    {"__fadd_", 2, Scalar::float32, "ieee_add"},
    {"__fsub_", 2, Scalar::float32, "ieee_subtract"},
    {"__fmul_", 2, Scalar::float32, "ieee_multiply"},
    {"__fdiv_", 2, Scalar::float32, "ieee_divide"},
    {"__fmaf_", 3, Scalar::float32, "ieee_fma"},
    {"__fsqrt_", 1, Scalar::float32, "ieee_sqrt"},
});

struct Reinterpretation {
  std::string_view name;
  Scalar from;
  Scalar to;
};

constexpr auto reinterpretations = std::to_array<Reinterpretation>({
    {"__float_as_int", Scalar::float32, Scalar::int32},
    {"__float_as_uint", Scalar::float32, Scalar::uint32},
    {"__int_as_float", Scalar::int32, Scalar::float32},
    {"__uint_as_float", Scalar::uint32, Scalar::float32},
});

// The rounding mode that follows `prefix`, or nothing.
std::string mode_after(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return {};
  const std::string_view mode = name.substr(prefix.size());
  return mode == "rn" || mode == "rz" || mode == "ru" || mode == "rd" ? std::string(mode) : std::string();
}

Exprs converted(const Builder& builder, Type type, Exprs values) {
  for (Expr& value : values) value = convert(builder, type, value);
  return values;
}

// Undefined if there is none.
Expr arithmetic_equivalent(const Builder& builder, const std::string& name, const Exprs& arguments) {
  const size_t count = arguments.size();
  for (const Equivalent& known : equivalents) {
    if (known.name != name || known.arity != count) continue;
    return apply_function(builder, std::string(known.function), converted(builder, known.argument, arguments));
  }
  for (const Equivalent& known : rounded_equivalents) {
    const std::string mode = mode_after(name, known.name);
    if (mode.empty() || known.arity != count) continue;
    return apply_function(builder, std::string(known.function), converted(builder, known.argument, arguments), mode);
  }
  if (count == 2 && (name == "fmaxf" || name == "fminf")) {
    const Exprs sides = converted(builder, Scalar::float32, arguments);
    return apply_binary(builder, name == "fmaxf" ? ExprKind::maximum : ExprKind::minimum, sides[0], sides[1]);
  }
  // C's own names for float32, such as `expf`.
  const std::string stem =
      name.ends_with('f') && name.find('_') == std::string::npos ? name.substr(0, name.size() - 1) : "";
  const bool is_only_ours = stem == "abs" || stem == "popcount" || stem == "dot4";
  if (const auto* function = ir::find_math_function(stem);
      function != nullptr && static_cast<size_t>(function->arity) == count && !is_only_ours) {
    return apply_function(builder, stem, converted(builder, Scalar::float32, arguments));
  }
  return {};
}

Expr conversion_equivalent(const Builder& builder, const std::string& name, const Expr& value) {
  for (const Reinterpretation& known : reinterpretations) {
    if (known.name == name) return reinterpret_bits(builder, known.to, convert(builder, known.from, value));
  }
  for (const auto& [prefix, type] :
       {std::pair("__float2half_", Scalar::float16), std::pair("__float2bfloat16_", Scalar::bfloat16)}) {
    const std::string mode = mode_after(name, prefix);
    if (!mode.empty()) return convert_rounding(builder, type, convert(builder, Scalar::float32, value), mode, {});
  }
  return {};
}

Expr warp_equivalent(Builder& builder, const std::string& name, const Exprs& arguments) {
  const size_t count = arguments.size();
  for (const std::string mode : {"any", "all", "ballot", "match_any"}) {
    if (count == 2 && name == "__" + mode + "_sync") return vote(builder, mode, arguments[1], arguments[0]);
  }
  for (const std::string mode : {"index", "xor", "up", "down"}) {
    if ((count != 3 && count != 4) || name != (mode == "index" ? "__shfl_sync" : "__shfl_" + mode + "_sync")) continue;
    return shuffle(builder, mode, arguments[1], arguments[2], count == 4 ? arguments[3] : 32, arguments[0]);
  }
  return count == 0 && name == "__activemask" ? vote(builder, "active", 1, -1) : Expr();
}

Op foreign_call(const Builder& builder, const std::string& function, const Exprs& arguments) {
  // A qualified name or a template's instance, and nothing that could end the call.
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_:<>, ").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (function.empty() || !std::ranges::all_of(function, is_allowed)) {
    throw builder.error("'{}' is not the name of a function", function);
  }
  return Op(ops::call_foreign, {}, arguments, {{"function", function}});
}

}  // namespace

void import_source(Builder& builder, const std::string& text) {
  // A macro that is used twice pastes its text twice.
  std::string& source = builder.program().foreign_source;
  if (source.find(text + "\n") == std::string::npos) source += text + "\n";
}

Expr call_foreign(Builder& builder, Type result, const std::string& function, const Exprs& arguments) {
  Expr known = arithmetic_equivalent(builder, function, arguments);
  if (!known.defined() && arguments.size() == 1) known = conversion_equivalent(builder, function, arguments[0]);
  if (!known.defined()) known = warp_equivalent(builder, function, arguments);
  if (function == "__builtin_expect" && arguments.size() == 2) known = arguments[0];
  if (known.defined()) return convert(builder, result, known);
  const Op op = foreign_call(builder, function, arguments);
  return builder.defer(result, [op, result](Builder& inner) { return inner.emit(op, "result", result); });
}

void call_foreign_procedure(Builder& builder, const std::string& function, const Exprs& arguments) {
  // A sleep may be as short as no time at all.
  if (function == "__nanosleep" && arguments.size() == 1) return static_cast<void>(builder.flatten(arguments[0]));
  if (function == "__syncthreads" && arguments.empty()) return builder.emit(Op(ops::sync_threads));
  if (function == "__syncwarp" && arguments.size() <= 1)
    return sync_warp(builder, arguments.empty() ? -1 : arguments[0]);
  builder.emit(foreign_call(builder, function, arguments));
}

}  // namespace tilewright::builder
