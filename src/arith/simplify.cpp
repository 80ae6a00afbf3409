// The simplifier's walk over an expression of any type, and its rules for casts and selects.
#include <cmath>

#include "arith/reasoner.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

// The type holds every whole number up to this one. Negative if it does not even hold 0.
double largest_whole_number(ir::Type type) {
  switch (type.scalar) {
    case Scalar::float64:
    case Scalar::float32: return 1 << 24;
    case Scalar::float16: return 2048;
    case Scalar::bfloat16: return 256;
    case Scalar::float8_e8m0fnu: return -1;
    default: return 4;
  }
}

}  // namespace

Expr Reasoner::simplify(const Expr& value) {
  if (value.is(ExprKind::constant)) return value;
  const ir::Type type = value.type();
  if (is_index(type)) return build(form_of(value), type);
  if (type == Scalar::boolean) return simplify_condition(value);
  Expr result = simplify_node(value);
  if (!is_countable(type) || result->reads_memory) return result;
  const Interval range = summarize(result).range;
  return range.min == range.max ? ir::integer(type, range.min) : result;
}

Expr Reasoner::simplify_node(const Expr& value) {
  if (value.is(ExprKind::select) && value.operand(0).type().lanes == 1) return simplify_select(value);
  if (value.is(ExprKind::cast)) return simplify_cast(value);
  std::vector<Expr> operands;  // Stays empty until one changes, so that untouched trees are shared.
  for (size_t index = 0; index < value->operands.size(); ++index) {
    Expr operand = simplify(value.operand(index));
    if (ir::same(operand, value.operand(index))) continue;
    if (operands.empty()) operands = value->operands;
    operands[index] = std::move(operand);
  }
  return operands.empty() ? value : ir::with_operands(value, std::move(operands));
}

Expr Reasoner::simplify_cast(const Expr& value) {
  const ir::Type type = value.type();
  Expr source = simplify(value.operand(0));
  if (source.is(ExprKind::constant) && type.is_float() && type.lanes == 1) {
    const double number = source.type().is_float() ? source->real : static_cast<double>(source->integer);
    const bool is_huge = source.type() == Scalar::uint64 && source->integer < 0;
    if (!is_huge && std::abs(number) <= largest_whole_number(type) && number == std::trunc(number)) {
      return ir::real(type, number);
    }
  }
  // An inner cast is needless if it changes no value, or only bits that the outer one drops.
  while (source.is(ExprKind::cast) && is_countable(type) && type.is_integer() && source.type().is_integer() &&
         is_countable(source.operand(0).type()) && (type.bits() <= source.type().bits() || keeps_value(source))) {
    source = Expr(source.operand(0));
  }
  return source.get() == value.operand(0).get() ? value : ir::cast(type, source);
}

Expr Reasoner::simplify_select(const Expr& value) {
  const Expr condition = simplify(value.operand(0));
  if (condition.is(ExprKind::constant)) return simplify(value.operand(condition->integer != 0 ? 1 : 2));
  Expr if_true = simplify_given(condition, value.operand(1));
  const Expr if_false = simplify_given(negation(condition), value.operand(2));
  if (ir::same(if_true, if_false) && !if_true->reads_memory) return if_true;
  if (value.type() == Scalar::boolean && ir::is_constant(if_false, 0)) return condition && if_true;
  if (value.type() == Scalar::boolean && ir::is_constant(if_true, 1)) return condition || if_false;
  if (if_true.is(ExprKind::select) && if_true.operand(0).type().lanes == 1 && ir::same(if_true.operand(2), if_false) &&
      !if_false->reads_memory) {
    return ir::select(condition && if_true.operand(0), if_true.operand(1), if_false);
  }
  return ir::select(condition, if_true, if_false);
}

Expr Reasoner::simplify_given(const Expr& condition, const Expr& value) {
  const auto is_literal = [](const Expr& part) { return part.is(ExprKind::constant); };
  if (is_literal(value) || (value.is(ExprKind::vector) && std::ranges::all_of(value->operands, is_literal))) {
    return value;
  }
  Reasoner inner = *this;
  inner.learn(condition);
  return inner.simplify(value);
}

Expr Reasoner::expand(const Expr& value, Expr Fact::* meaning) const {
  return ir::rewrite(value, [&](const Expr& node) {
    const Fact* fact = node.is(ExprKind::variable) ? known_.find(node) : nullptr;
    return fact != nullptr && (fact->*meaning).defined() ? fact->*meaning : node;
  });
}

bool Reasoner::has_definitions(const Expr& value) const {
  if (value.is(ExprKind::variable)) {
    const Fact* fact = known_.find(value);
    return fact != nullptr && fact->definition.defined();
  }
  for (const Expr& operand : value->operands) {
    if (has_definitions(operand)) return true;
  }
  return false;
}

bool Reasoner::has_definitions(const LinearForm& form) const {
  return std::ranges::any_of(form.terms, [&](const Term& term) { return has_definitions(term.atom); });
}

}  // namespace tilewright::arith
