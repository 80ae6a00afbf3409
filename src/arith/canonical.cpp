// From an int32 or int64 expression to its canonical linear form, and back.
#include <numeric>
#include <utility>

#include "arith/reasoner.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

void collect_factors(const Expr& value, std::vector<Expr>& factors) {
  if (!value.is(ExprKind::multiply)) return factors.push_back(value);
  for (const Expr& operand : value->operands) collect_factors(operand, factors);
}

// The low 32 bits of an int64 that is computed from int32 values by ring operations alone.
Expr low_word(const Expr& value) {
  if (value.is(ExprKind::constant)) return ir::cast(Scalar::int32, value);
  if (is_widening(value)) return value.operand(0);
  if (!value.is(ExprKind::add) && !value.is(ExprKind::subtract) && !value.is(ExprKind::multiply) &&
      !value.is(ExprKind::negate)) {
    return {};
  }
  std::vector<Expr> operands;
  for (const Expr& operand : value->operands) {
    operands.push_back(low_word(operand));
    if (!operands.back().defined()) return {};
  }
  return ir::with_operands(value, std::move(operands));
}

}  // namespace

LinearForm widened(const LinearForm& form) {
  LinearForm wide = form;  // Casting every atom keeps their order.
  for (Term& term : wide.terms) term.atom = ir::cast(Scalar::int64, term.atom);
  return wide;
}

LinearForm Reasoner::form_of(const Expr& value) {
  LinearForm form;
  collect(value, 1, form);
  wrap(form, value.type());
  if (form.terms.size() < 2) return form;
  recombine(form, value.type());
  if (form.terms.size() > 1 && has_definitions(form)) {
    if (LinearForm other = expanded(form, value.type()); cost(other) < cost(form)) return other;
  }
  return form;
}

void Reasoner::collect(const Expr& value, int64_t factor, LinearForm& form) {
  switch (value->kind) {
    case ExprKind::constant: add_scaled(form, constant_form(value->integer), factor); return;
    case ExprKind::add:
    case ExprKind::subtract:
      collect(value.operand(0), factor, form);
      return collect(value.operand(1), value.is(ExprKind::add) ? factor : wrapping_multiply(factor, -1), form);
    case ExprKind::negate: return collect(value.operand(0), wrapping_multiply(factor, -1), form);
    case ExprKind::multiply:
      for (const size_t side : {0, 1}) {
        if (!value.operand(side).is(ExprKind::constant)) continue;
        return collect(value.operand(1 - side), wrapping_multiply(factor, value.operand(side)->integer), form);
      }
      break;
    default: break;
  }
  add_scaled(form, form_of_term(value), factor);
}

LinearForm Reasoner::form_of_term(const Expr& value) {
  switch (value->kind) {
    case ExprKind::variable: {
      const Fact* fact = known_.find(value);
      const bool is_alias = fact != nullptr && fact->definition.defined() && fact->definition.is(ExprKind::variable);
      LinearForm form = atom_form(value);
      return is_alias && !form.terms.empty() ? atom_form(fact->definition) : form;
    }
    case ExprKind::multiply: return product(value.operand(0), value.operand(1));
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo: return division(value);
    case ExprKind::bit_and:
    case ExprKind::bit_or:
    case ExprKind::bit_xor:
    case ExprKind::shift_left:
    case ExprKind::shift_right: return bitwise(value);
    case ExprKind::minimum:
    case ExprKind::maximum: return extremum(value);
    case ExprKind::cast: return conversion(value);
    default: {
      const Expr result = simplify_node(value);
      return result.is(value->kind) ? atom_form(result) : linear_form(result);
    }
  }
}

LinearForm Reasoner::atom_form(const Expr& atom) {
  const Interval range = summarize(atom).range;
  return range.min == range.max ? constant_form(range.min) : single_term(atom);
}

// Products are not multiplied out: one multiplication of sums is cheaper than several of atoms.
LinearForm Reasoner::product(const Expr& left, const Expr& right) {
  const ir::Type type = left.type();
  const std::array sides{left, right};
  std::array<LinearForm, 2> forms;
  std::array<bool, 2> is_narrow{};
  for (const size_t side : {0, 1}) {
    // A widened factor stays whole, so that the product is one 32 x 32 bit instruction.
    is_narrow[side] = is_widening(sides[side]);
    forms[side] = form_of(is_narrow[side] ? sides[side].operand(0) : sides[side]);
  }
  for (const size_t side : {0, 1}) {
    if (!forms[side].terms.empty()) continue;
    const LinearForm& other = forms[1 - side];
    return scaled(is_narrow[1 - side] ? widened(exact(other, Scalar::int32)) : other, forms[side].constant);
  }

  int64_t coefficient = 1;
  std::vector<Expr> factors;
  for (const size_t side : {0, 1}) {
    if (is_narrow[side]) {
      factors.push_back(ir::cast(type, build(forms[side], Scalar::int32)));
      continue;
    }
    const LinearForm& form = forms[side];
    const bool is_lone = form.terms.size() == 1 && form.constant == 0;
    const int64_t common =
        is_lone ? form.terms[0].coefficient : std::gcd(common_coefficient(form), magnitude(form.constant));
    coefficient = wrapping_multiply(coefficient, common);
    collect_factors(is_lone ? form.terms[0].atom : build(divided(form, common), type), factors);
  }
  std::ranges::sort(factors, ir::ExprOrder{});
  Expr atom = factors.front();
  for (size_t index = 1; index < factors.size(); ++index) atom = atom * factors[index];
  return scaled(atom_form(atom), coefficient);
}

LinearForm Reasoner::extremum(const Expr& value) {
  const ir::Type type = value.type();
  const LinearForm left = form_of(value.operand(0));
  const LinearForm right = form_of(value.operand(1));
  if (LinearForm excess = exact(left, type); add_scaled(excess, exact(right, type), -1)) {
    const bool is_minimum = value.is(ExprKind::minimum);
    if (is_non_negative(excess)) return is_minimum ? right : left;
    if (add_scaled(excess, constant_form(-1)) && is_negative(excess)) return is_minimum ? left : right;
  }
  Expr first = build(left, type);
  Expr second = build(right, type);
  if (left.terms.empty() || (!right.terms.empty() && ir::compare(second, first) < 0)) std::swap(first, second);
  return atom_form(ir::binary(value->kind, first, second));
}

LinearForm Reasoner::conversion(const Expr& value) {
  if (is_widening(value)) return widened(exact(form_of(value.operand(0)), Scalar::int32));
  const Expr result = simplify_cast(value);
  if (!result.is(ExprKind::cast)) return linear_form(result);
  if (is_widening(result)) return widened(exact_form(result.operand(0)));
  if (result.type() == Scalar::int32 && result.operand(0).type() == Scalar::int64) {
    if (const Expr low = low_word(result.operand(0)); low.defined()) return form_of(low);
  }
  return atom_form(result);
}

// The same machine value with no bound variable in it.
LinearForm Reasoner::expanded(const LinearForm& form, ir::Type type) {
  LinearForm result = constant_form(form.constant);
  for (const Term& term : form.terms) {
    if (has_definitions(term.atom)) {
      collect(expand(term.atom), term.coefficient, result);
    } else {
      add_term(result, term.atom, term.coefficient);
    }
  }
  wrap(result, type);
  recombine(result, type);
  return result;
}

// Wrapping never disturbs the low bits, so terms that only fill those stay outside the new atom.
LinearForm Reasoner::exact(LinearForm form, ir::Type type) {
  wrap(form, type);
  if (is_exact(form, type)) return form;
  if (auto parts = split(form, int64_t{1} << 30); parts && !parts->high.terms.empty()) {
    add_term(parts->low, build(parts->high, type), 1);
    if (is_exact(parts->low, type)) return std::move(parts->low);
  }
  return single_term(build(form, type));
}

LinearForm Reasoner::exact_form(const Expr& simplified) {
  if (is_widening(simplified)) return widened(exact_form(simplified.operand(0)));
  if (!is_index(simplified.type())) {
    return simplified.is(ExprKind::constant) ? constant_form(simplified->integer) : single_term(simplified);
  }
  LinearForm form = linear_form(simplified);
  if (simplified.type() == Scalar::int64) {
    // `build` gathers small terms under one cast.
    for (const Term& term : std::exchange(form.terms, {})) {
      add_scaled(form, is_widening(term.atom) ? exact_form(term.atom) : single_term(term.atom), term.coefficient);
    }
  }
  return exact(std::move(form), simplified.type());
}

// The int32 form with the same value, if ranges alone show that there is one.
std::optional<LinearForm> Reasoner::narrowed(const LinearForm& form) {
  LinearForm narrow = form;
  for (Term& term : narrow.terms) {
    if (!is_widening(term.atom)) return std::nullopt;
    term.atom = term.atom.operand(0);
  }
  if (!fits(summarize(narrow).range, Scalar::int32) || !is_exact(narrow, Scalar::int32)) return std::nullopt;
  return narrow;
}

// 64-bit arithmetic is slow on a GPU, so as many terms as provably fit are summed in 32 bits. The
// constant stays outside, where it can become part of an instruction.
Expr Reasoner::build(const LinearForm& form, ir::Type type) {
  if (type != Scalar::int64 || form.terms.size() < 2) return to_expr(form, type);
  std::vector<std::pair<int64_t, const Term*>> candidates;
  for (const Term& term : form.terms) {
    if (!is_widening(term.atom)) continue;
    const Interval range = summarize(term).range;
    candidates.emplace_back(std::max(magnitude(range.min), magnitude(range.max)), &term);
  }
  std::ranges::sort(candidates);  // Pointers into one vector order as its elements do.

  LinearForm narrow;
  LinearForm rest = form;
  int64_t room = range_of(Scalar::int32).max;
  for (const auto& [size, term] : candidates) {
    if (size > room) break;
    room -= size;
    add_term(narrow, term->atom.operand(0), term->coefficient);
    add_term(rest, term->atom, wrapping_multiply(term->coefficient, -1));
  }
  if (narrow.terms.size() < 2) return to_expr(form, type);
  add_term(rest, ir::cast(type, to_expr(narrow, Scalar::int32)), 1);
  return to_expr(rest, type);
}

}  // namespace tilewright::arith
