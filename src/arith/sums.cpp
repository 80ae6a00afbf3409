#include "arith/sums.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/make.h"
#include "support/integer.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;

void collect(const Expr& value, int64_t factor, LinearForm& form) {
  if (const auto number = ir::as_integer(value)) {
    add_scaled(form, constant_form(*number), factor);
  } else if (value.is(ExprKind::add) || value.is(ExprKind::subtract)) {
    collect(value.operand(0), factor, form);
    collect(value.operand(1), value.is(ExprKind::add) ? factor : wrapping_multiply(factor, -1), form);
  } else if (value.is(ExprKind::negate)) {
    collect(value.operand(0), wrapping_multiply(factor, -1), form);
  } else if (value.is(ExprKind::multiply) && ir::as_integer(value.operand(1))) {
    collect(value.operand(0), wrapping_multiply(factor, value.operand(1)->integer), form);
  } else if (value.is(ExprKind::multiply) && ir::as_integer(value.operand(0))) {
    collect(value.operand(1), wrapping_multiply(factor, value.operand(0)->integer), form);
  } else {
    add_term(form, value, factor);
  }
}

// As people write an offset: what is added before what is subtracted, and long strides before short ones.
bool is_written_before(const Term& left, const Term& right) {
  const auto key = [](const Term& term) {
    return std::tuple(term.coefficient > 0, term.atom.is(ExprKind::multiply), magnitude(term.coefficient));
  };
  return key(left) != key(right) ? key(left) > key(right) : ir::compare(left.atom, right.atom) < 0;
}

bool can_negate(int64_t value, ir::Type type) {
  const int64_t negated = wrapping_multiply(value, -1);
  return value < 0 && negated > 0 && ir::wrap_integer(negated, type) == negated;
}

}  // namespace

LinearForm linear_form(const Expr& value) {
  if (!value.type().is_integer()) return ir::as_integer(value) ? constant_form(value->integer) : single_term(value);
  LinearForm form;
  collect(value, 1, form);
  return form;
}

Expr to_expr(const LinearForm& form, ir::Type type) {
  if (form.terms.empty()) return ir::integer(type, form.constant);
  std::vector<const Term*> terms;
  terms.reserve(form.terms.size());
  for (const Term& term : form.terms) terms.push_back(&term);
  std::ranges::sort(terms, [](const Term* left, const Term* right) { return is_written_before(*left, *right); });

  const bool is_constant_first = terms.front()->coefficient < 0 && form.constant > 0;  // As in 7 - x.
  Expr sum = is_constant_first ? ir::integer(type, form.constant) : Expr();
  for (const Term* term : terms) {
    const bool is_subtracted = can_negate(term->coefficient, type);
    const int64_t factor = is_subtracted ? -term->coefficient : term->coefficient;
    Expr part = ir::cast(type, term->atom);
    if (factor != 1) part = part * ir::integer(type, factor);
    if (sum.defined()) {
      sum = is_subtracted ? sum - part : sum + part;
    } else {
      sum = is_subtracted ? ir::unary(ExprKind::negate, part) : part;
    }
  }
  if (is_constant_first || form.constant == 0) return sum;
  return can_negate(form.constant, type) ? sum - ir::integer(type, -form.constant)
                                         : sum + ir::integer(type, form.constant);
}

bool add_term(LinearForm& form, const Expr& atom, int64_t coefficient) {
  if (coefficient == 0) return true;
  auto place = form.terms.begin();
  for (; place != form.terms.end(); ++place) {
    const int order = ir::compare(place->atom, atom);
    if (order > 0) break;
    if (order < 0) continue;
    const bool has_wrapped = __builtin_add_overflow(place->coefficient, coefficient, &place->coefficient);
    if (place->coefficient == 0) form.terms.erase(place);
    return !has_wrapped;
  }
  form.terms.insert(place, {atom, coefficient});
  return true;
}

bool add_scaled(LinearForm& form, const LinearForm& other, int64_t factor) {
  int64_t product = 0;
  bool has_wrapped = __builtin_mul_overflow(other.constant, factor, &product);
  has_wrapped |= __builtin_add_overflow(form.constant, product, &form.constant);
  for (const Term& term : other.terms) {
    has_wrapped |= __builtin_mul_overflow(term.coefficient, factor, &product);
    has_wrapped |= !add_term(form, term.atom, product);
  }
  return !has_wrapped;
}

LinearForm scaled(const LinearForm& form, int64_t factor) {
  LinearForm result;
  add_scaled(result, form, factor);
  return result;
}

LinearForm divided(LinearForm form, int64_t factor) {
  for (Term& term : form.terms) term.coefficient /= factor;
  form.constant = floor_divide(form.constant, factor);
  return form;
}

void wrap(LinearForm& form, ir::Type type) {
  form.constant = ir::wrap_integer(form.constant, type);
  bool has_zero = false;
  for (Term& term : form.terms) {
    term.coefficient = ir::wrap_integer(term.coefficient, type);
    has_zero = has_zero || term.coefficient == 0;
  }
  if (has_zero) std::erase_if(form.terms, [](const Term& term) { return term.coefficient == 0; });
}

int64_t coefficient_of(const LinearForm& form, const Expr& atom) {
  for (const Term& term : form.terms) {
    if (ir::same(term.atom, atom)) return term.coefficient;
  }
  return 0;
}

int64_t common_coefficient(const LinearForm& form) {
  int64_t common = 0;
  for (const Term& term : form.terms) common = std::gcd(common, magnitude(term.coefficient));
  return common;
}

int64_t magnitude(int64_t value) {
  if (value == std::numeric_limits<int64_t>::min()) return int64_t{1} << 62;
  return value < 0 ? -value : value;
}

int64_t wrapping_multiply(int64_t left, int64_t right) {
  return static_cast<int64_t>(static_cast<uint64_t>(left) * static_cast<uint64_t>(right));
}

int cost(const Expr& value) {
  int total = value->operands.empty() ? 0 : 1;
  for (const Expr& operand : value->operands) total += cost(operand);
  return total;
}

int cost(const LinearForm& form) {
  if (form.terms.empty()) return 0;
  int total = form.constant == 0 ? -1 : 0;
  for (const Term& term : form.terms) total += cost(term.atom) + (magnitude(term.coefficient) == 1 ? 1 : 2);
  return total;
}

std::optional<int64_t> constant_divisor(const Expr& value, ExprKind kind) {
  if (!value.is(kind) || !value.type().is_signed()) return std::nullopt;
  const auto divisor = ir::as_integer(value.operand(1));
  return divisor > 0 ? divisor : std::nullopt;
}

}  // namespace tilewright::arith
