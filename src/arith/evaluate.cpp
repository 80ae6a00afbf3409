// The value of an integer or boolean expression at one point. It shares no rule with the simplifier,
// so it serves as the simplifier's oracle.
#include <bit>

#include "arith/linear.h"
#include "arith/sums.h"
#include "ir/make.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;

std::optional<int64_t> apply_unary(const Expr& value, int64_t operand) {
  const ir::Type type = value.type();
  switch (value->kind) {
    case ExprKind::cast:
    case ExprKind::reinterpret: return ir::wrap_integer(operand, type);
    case ExprKind::negate: return ir::wrap_integer(wrapping_multiply(operand, -1), type);
    case ExprKind::logical_not:
    case ExprKind::bit_not: return type.is_boolean() ? int64_t{operand == 0} : ir::wrap_integer(~operand, type);
    default: break;
  }
  const int spare_bits = 64 - value.operand(0).type().scalar_bits();
  const uint64_t bits = static_cast<uint64_t>(operand) << spare_bits >> spare_bits;
  if (value->name == "popcount") return std::popcount(bits);
  if (value->name == "count_leading_zeros") return std::countl_zero(bits) - spare_bits;
  if (value->name != "abs") return std::nullopt;
  return type.is_signed() && operand < 0 ? ir::wrap_integer(wrapping_multiply(operand, -1), type) : operand;
}

}  // namespace

std::optional<int64_t> evaluate(const Expr& value, FunctionRef<std::optional<int64_t>(const Expr&)> lookup) {
  const ir::Type type = value.type();
  if (type.lanes != 1 || !(type.is_integer() || type.is_boolean()) || value->buffer) return std::nullopt;
  if (value.is(ExprKind::constant)) return value->integer;
  if (value.is(ExprKind::variable)) return lookup(value);
  if (value->operands.empty()) return std::nullopt;

  const auto first = evaluate(value.operand(0), lookup);
  if (!first) return std::nullopt;
  if (value->operands.size() == 1) return apply_unary(value, *first);
  if (value.is(ExprKind::select)) return evaluate(value.operand(*first != 0 ? 1 : 2), lookup);
  if (value.is(*first != 0 ? ExprKind::logical_or : ExprKind::logical_and)) return first;
  const auto second = evaluate(value.operand(1), lookup);
  if (!second) return std::nullopt;
  return ir::fold_integers(value->kind, value.operand(0).type(), *first, *second);
}

}  // namespace tilewright::arith
