// Only names that CUDA or C reserve are known. A function in pasted source could mean anything, whatever its name.
#include "passes/foreign_calls.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/math_functions.h"
#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::passes {
namespace {

using ir::Expr;
using ir::Scalar;
using Arguments = std::vector<Expr>;

// A function of math_functions.h under another name.
struct Alias {
  std::string_view foreign;
  std::string_view function;
  Scalar argument = Scalar::float32;
  Scalar result = argument;
};

constexpr auto aliases = std::to_array<Alias>({
    {"fabsf", "abs"},
    {"rintf", "round_even"},
    {"nearbyintf", "round_even"},
    {"roundf", "round_away"},
    {"__expf", "fast_exp"},
    {"__exp10f", "fast_exp10"},
    {"__logf", "fast_log"},
    {"__log2f", "fast_log2"},
    {"__log10f", "fast_log10"},
    {"__sinf", "fast_sin"},
    {"__cosf", "fast_cos"},
    {"__tanf", "fast_tan"},
    {"__powf", "pow"},
    {"__fdividef", "fast_divide"},
    {"__popc", "popcount", Scalar::uint32, Scalar::int32},
    {"__popcll", "popcount", Scalar::uint64, Scalar::int32},
    {"__clz", "count_leading_zeros", Scalar::int32},
    {"__clzll", "count_leading_zeros", Scalar::int64, Scalar::int32},
    {"__mulhi", "multiply_high", Scalar::int32},
    {"__umulhi", "multiply_high", Scalar::uint32},
    {"__mul64hi", "multiply_high", Scalar::int64},
    {"__umul64hi", "multiply_high", Scalar::uint64},
});

// These are followed by one of `rounding_suffixes`.
constexpr auto rounded_aliases = std::to_array<Alias>({
    {"__fadd", "ieee_add"},
    {"__fsub", "ieee_subtract"},
    {"__fmul", "ieee_multiply"},
    {"__fdiv", "ieee_divide"},
    {"__fmaf", "ieee_fma"},
    {"__fsqrt", "ieee_sqrt"},
    {"__frsqrt", "ieee_rsqrt"},
    {"__float2half", "ieee_cast", Scalar::float32, Scalar::float16},
    {"__float2bfloat16", "ieee_cast", Scalar::float32, Scalar::bfloat16},
    {"__float2int", "ieee_cast", Scalar::float32, Scalar::int32},
    {"__float2uint", "ieee_cast", Scalar::float32, Scalar::uint32},
    {"__int2float", "ieee_cast", Scalar::int32, Scalar::float32},
    {"__uint2float", "ieee_cast", Scalar::uint32, Scalar::float32},
    {"__double2float", "ieee_cast", Scalar::float64, Scalar::float32},
});
constexpr std::array<std::string_view, 4> rounding_suffixes{"_rn", "_rz", "_ru", "_rd"};  // In the order of Rounding.

constexpr auto reinterpretations = std::to_array<Alias>({
    {"__float_as_int", "", Scalar::float32, Scalar::int32},
    {"__float_as_uint", "", Scalar::float32, Scalar::uint32},
    {"__int_as_float", "", Scalar::int32, Scalar::float32},
    {"__uint_as_float", "", Scalar::uint32, Scalar::float32},
});

// C's float functions whose name, less the "f", is ours too.
constexpr std::string_view c_functions =
    " exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt cbrt pow hypot fmod erf erfc sin cos tan asin acos atan"
    " atan2 sinh cosh tanh asinh acosh atanh floor ceil trunc copysign nextafter fma ";

Expr call_alias(const Alias& alias, Arguments arguments, std::optional<int> rounding = std::nullopt) {
  for (Expr& argument : arguments) argument = ir::cast(alias.argument, argument);
  if (rounding) arguments.emplace_back(*rounding);
  if (ir::find_math_function(alias.function)->arity != std::ssize(arguments)) return {};
  return ir::call(std::string(alias.function), alias.result, std::move(arguments));
}

// Undefined if the function is unknown or gets the wrong number of arguments.
Expr value_of(std::string_view name, const Arguments& arguments) {
  for (const Alias& alias : aliases) {
    if (name == alias.foreign) return call_alias(alias, arguments);
  }
  for (const Alias& alias : rounded_aliases) {
    if (!name.starts_with(alias.foreign)) continue;
    const auto* suffix = std::ranges::find(rounding_suffixes, name.substr(alias.foreign.size()));
    if (suffix != rounding_suffixes.end()) return call_alias(alias, arguments, suffix - rounding_suffixes.begin());
  }
  for (const Alias& alias : reinterpretations) {
    if (name == alias.foreign && arguments.size() == 1) {
      return ir::reinterpret(alias.result, ir::cast(alias.argument, arguments[0]));
    }
  }
  const std::string_view stem = name.substr(0, name.size() - 1);
  if (name.ends_with('f') && ir::find_math_function(stem) != nullptr &&
      c_functions.find(format(" {} ", stem)) != std::string_view::npos) {
    return call_alias({name, stem}, arguments);
  }
  if (arguments.size() != 2) return {};
  if (name == "__builtin_expect") return arguments[0];
  if (name != "fmaxf" && name != "fminf") return {};
  return ir::binary(name == "fmaxf" ? ir::ExprKind::maximum : ir::ExprKind::minimum,
                    ir::cast(Scalar::float32, arguments[0]), ir::cast(Scalar::float32, arguments[1]));
}

// CUDA's votes take the mask first.
Expr append_vote(const ir::Op& call, ir::Block& out) {
  for (const std::string_view mode : {"any", "all", "ballot", "match_any"}) {
    if (call.attributes.text("function") != format("__{}_sync", mode) || call.operands.size() != 2) continue;
    const Expr value = mode == "match_any" ? call.operands[1] : ir::cast(Scalar::boolean, call.operands[1]);
    ir::Op& vote = out.emplace_back(ir::Op(ir::ops::vote, {}, {value, ir::cast(Scalar::uint32, call.operands[0])},
                                           {{"mode", std::string(mode)}}, call.span));
    return vote.results.emplace_back(
        ir::variable("vote", mode == "any" || mode == "all" ? Scalar::boolean : Scalar::uint32));
  }
  return {};
}

bool is_plain_number(const Expr& value) { return value.type().lanes == 1 && value.type() != Scalar::pointer; }

}  // namespace

void resolve_foreign_calls(ir::Kernel& kernel, const ir::Program& /*program*/) {
  ir::rewrite_ops(kernel.body, [](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::call_foreign)) return out.push_back(std::move(op));
    const std::string_view name = op.attributes.text("function");
    Expr value;
    if (std::ranges::all_of(op.operands, is_plain_number) && std::ranges::all_of(op.results, is_plain_number)) {
      value = value_of(name, op.operands);
      if (!value.defined()) value = append_vote(op, out);
    }
    if (!value.defined()) {
      throw ir::CompileError(op.span, "the foreign function `{}` can run only on a GPU", name)
          .note("elsewhere, only CUDA's own arithmetic, conversion and vote functions are known")
          .hint("write it as a T.macro, or call the kernel with CUDA tensors");
    }
    for (const Expr& result : op.results) out.push_back(ir::make_let(result, ir::cast(result.type(), value), op.span));
  });
}

}  // namespace tilewright::passes
