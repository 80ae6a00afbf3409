// Narrow floats compute in float32 and round once. That is correctly rounded for the basic operations, as float32
// has more than twice their precision, and rounding twice in one direction is the same as rounding once.
#include "targets/cpu/emit/legalize.h"

#include "ir/make.h"
#include "ir/math_functions.h"
#include "ir/queries.h"
#include "ir/traverse.h"

namespace tilewright::cpu {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

constexpr std::string_view fast_prefix = "fast_";

// The C compiler is told not to fuse, so plain arithmetic is already IEEE's.
Expr without_rounding(const Expr& call) {
  const std::string& name = call->name;
  const std::vector<Expr> arguments(call->operands.begin(), call->operands.end() - 1);
  if (name == "ieee_add") return arguments[0] + arguments[1];
  if (name == "ieee_subtract") return arguments[0] - arguments[1];
  if (name == "ieee_multiply") return arguments[0] * arguments[1];
  if (name == "ieee_divide") return arguments[0] / arguments[1];
  if (name == "ieee_cast") return ir::cast(call.type(), arguments[0]);
  if (name == "ieee_rsqrt") return call;
  return ir::call(name == "ieee_fma" ? "fma" : "sqrt", call.type(), arguments);
}

Expr with_plain_functions(const Expr& node) {
  if (!node.is(ExprKind::call)) return node;
  const std::string& name = node->name;
  if (name == "fast_divide") return node.operand(0) / node.operand(1);
  if (name == "fast_reciprocal") return ir::real(node.type(), 1) / node.operand(0);
  if (name == "fast_exp" && node.type() == Scalar::float32) return node;
  if (name.starts_with(fast_prefix)) return ir::call(name.substr(fast_prefix.size()), node.type(), node->operands);
  if (!name.starts_with("ieee_")) return node;
  const int64_t rounding = node->operands.back()->integer;
  if (name == "ieee_cast" && !node.type().is_float()) {
    constexpr std::array functions{"round_even", "trunc", "ceil", "floor"};  // In the order of Rounding.
    const Expr& value = node.operand(0);
    return ir::cast(node.type(),
                    value.type().is_float() ? ir::call(functions.at(rounding), value.type(), {value}) : value);
  }
  return rounding == static_cast<int64_t>(ir::Rounding::nearest_even) ? without_rounding(node) : node;
}

// One step of the narrow type: nudge toward the goal in float32, then round that way.
Expr narrow_next_after(const Expr& from, const Expr& toward, ir::Type type) {
  const Expr nudged = ir::call("nextafter", from.type(), {from, toward});
  const auto rounded = [&](ir::Rounding rounding) {
    return ir::call("ieee_cast", type, {nudged, static_cast<int>(rounding)});
  };
  return ir::select(from < toward, rounded(ir::Rounding::up), rounded(ir::Rounding::down));
}

Expr in_wide_floats(const Expr& node) {
  const bool only_moves = node->operands.empty() || node->buffer || node.is(ExprKind::cast) ||
                          node.is(ExprKind::reinterpret) || node.is(ExprKind::select);
  if (only_moves || !ir::is_narrow_float(node.operand(0).type())) return node;
  // A product of narrow floats is exact in a float64, and there is room for the sum's guard bits.
  const ir::Type wide = node->name == "fma" ? Scalar::float64 : Scalar::float32;
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) operand = ir::is_narrow_float(operand.type()) ? ir::cast(wide, operand) : operand;
  const ir::Type type = node.type();
  if (!node.is(ExprKind::call)) return ir::cast(type, ir::with_operands(node, std::move(operands)));
  if (node->name == "nextafter") return narrow_next_after(operands[0], operands[1], type);
  if (node->name == "ieee_cast" || !ir::is_narrow_float(type)) return ir::call(node->name, type, std::move(operands));
  const Expr result = ir::call(node->name, wide, operands);
  const bool is_directed = node->name.starts_with("ieee_") && !ir::is_constant(operands.back(), 0);
  return is_directed ? ir::call("ieee_cast", type, {result, operands.back()}) : ir::cast(type, result);
}

}  // namespace

Expr legalize(const Expr& value) { return ir::rewrite(ir::rewrite(value, &with_plain_functions), &in_wide_floats); }

}  // namespace tilewright::cpu
