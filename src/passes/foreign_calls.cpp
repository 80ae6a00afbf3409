// The builder has replaced the functions that the language can say on every target. These are the rest that CUDA
// reserves: the GPU calls them by name. A function in pasted source could mean anything, whatever its name.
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
    {"__powf", "pow"},
    {"__mul64hi", "multiply_high", Scalar::int64},
    {"__umul64hi", "multiply_high", Scalar::uint64},
});

// These are followed by one of `rounding_suffixes`.
constexpr auto rounded_aliases = std::to_array<Alias>({
    {"__float2int", "ieee_cast", Scalar::float32, Scalar::int32},
    {"__float2uint", "ieee_cast", Scalar::float32, Scalar::uint32},
    {"__int2float", "ieee_cast", Scalar::int32, Scalar::float32},
    {"__uint2float", "ieee_cast", Scalar::uint32, Scalar::float32},
    {"__double2float", "ieee_cast", Scalar::float64, Scalar::float32},
});
constexpr std::array<std::string_view, 4> rounding_suffixes{"_rn", "_rz", "_ru", "_rd"};  // In the order of Rounding.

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
