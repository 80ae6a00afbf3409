// Turns bindings and conditions into knowledge: ranges and divisors of atoms, and inequalities between them.
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {

using ir::Expr;
using ir::ExprKind;

namespace {

// Simplifying such a node runs the prover, which is too slow to do at every use of a variable.
bool takes_proofs(const Expr& node) {
  const bool divides = node->kind >= ExprKind::floor_divide && node->kind <= ExprKind::truncate_modulo;
  return (divides && !node.operand(1).is(ExprKind::constant)) || node.is(ExprKind::minimum) ||
         node.is(ExprKind::maximum) || node.is(ExprKind::select);
}

}  // namespace

void Reasoner::learn_variable(const Expr& variable, Summary summary) { known_.set(variable, {summary}); }

void Reasoner::learn_index(const Expr& variable, const Expr& extent) {
  const Expr count = simplify(extent);
  const Summary summary = summarize(count);
  if (count.type() == ir::Scalar::uint64 && summary.range.min < 0) return learn_variable(variable, {});
  const Origin origin = summary.origin == Origin::fixed ? Origin::fixed : Origin::sized;
  learn_variable(variable, {{0, std::max<int64_t>(summary.range.max, 1) - 1}, 1, origin});
  if (count.is(ExprKind::constant) || count->reads_memory) return;
  if (LinearForm margin = exact_form(count); add_scaled(margin, {{{variable, -1}}, -1})) learn_non_negative(margin);
}

void Reasoner::learn_value(const Expr& variable, const Expr& value) {
  // A chain of variables that each use the last twice would otherwise double at every step.
  constexpr int costliest_definition = 32;
  constexpr int costliest_expansion = 256;
  if (!is_countable(variable.type())) return;
  const Expr simplified = simplify(value);
  Fact fact{summarize(simplified)};
  if (simplified->reads_memory) {
    known_.set(variable, std::move(fact));
    if (!simplified.is(ExprKind::minimum) && !simplified.is(ExprKind::maximum)) return;
    for (const Expr& limit : simplified->operands) {
      learn(simplified.is(ExprKind::minimum) ? variable <= limit : limit <= variable);
    }
    return;
  }

  const Expr definition = has_definitions(simplified) ? simplify(expand(simplified)) : simplified;
  const bool is_cheap = cost(definition) <= costliest_definition &&
                        !ir::any_node(definition, [](const Expr& node) { return takes_proofs(node); });
  if (is_cheap) fact.definition = definition;
  if (Expr full = expand(definition, &Fact::expansion); cost(full) <= costliest_expansion)
    fact.expansion = std::move(full);
  Interval& range = fact.summary.range;
  range = intersect(range, summarize(definition).range);
  if (range.min < 0 && is_at_least(definition, 0)) range = intersect(range, {0});
  known_.set(variable, std::move(fact));
  if (!is_cheap && is_index(variable.type())) learn_equality(variable, definition);
}

// Lets the prover, and it alone, look through the variable.
void Reasoner::learn_equality(const Expr& variable, const Expr& value) {
  auto difference = mathematical(exact_form(value));
  if (!difference || !add_term(*difference, variable, -1)) return;
  Fact fact = known_.get(variable);
  for (const int64_t sign : {1, -1}) {
    LinearForm inequality;
    if (add_scaled(inequality, *difference, sign)) {
      fact.inequalities.push_back(std::make_shared<const LinearForm>(std::move(inequality)));
    }
  }
  known_.set(variable, std::move(fact));
}

void Reasoner::learn(const Expr& condition) {
  if (condition.is(ExprKind::logical_and)) {
    learn(condition.operand(0));
    return learn(condition.operand(1));
  }
  if (condition->reads_memory || condition.is(ExprKind::constant) || condition.type() != ir::Scalar::boolean) return;
  if (ir::is_comparison(condition->kind)) {
    learn_comparison(condition);
  } else if (has_definitions(condition)) {
    learn(simplify(expand(condition)));
  }
  learn_range(condition, {1, 1});
  learn_range(negation(condition), {0, 0});
}

void Reasoner::learn_comparison(const Expr& condition) {
  const auto margin = margin_of(condition->kind, condition.operand(0), condition.operand(1));
  if (!margin) return;
  if (condition.is(ExprKind::less) || condition.is(ExprKind::less_equal)) return learn_non_negative(*margin);
  for (LinearForm form : {*margin, scaled(*margin, -1)}) {
    if (condition.is(ExprKind::not_equal)) {
      if (!is_non_negative(form)) continue;
      --form.constant;
    }
    learn_non_negative(form);
  }
}

void Reasoner::learn_non_negative(const LinearForm& form) {
  auto inequality = mathematical(form);
  const auto is_plain = [&](const Term& term) { return coefficient_of(*inequality, term.atom) != 0; };
  if (!inequality || !std::ranges::all_of(form.terms, is_plain)) learn_ranges(form);
  if (!inequality) return;
  tighten(*inequality);
  learn_ranges(*inequality);
  if (inequality->terms.size() < 2) return;
  const auto shared = std::make_shared<const LinearForm>(std::move(*inequality));
  for (const Term& term : shared->terms) {
    Fact fact = known_.get(term.atom);
    fact.inequalities.push_back(shared);
    known_.set(term.atom, std::move(fact));
  }
}

// Each term has to make up for the most that the others can give.
void Reasoner::learn_ranges(const LinearForm& inequality) {
  std::vector<Interval> ranges;
  for (const Term& term : inequality.terms) ranges.push_back(summarize(term).range);
  for (size_t index = 0; index < ranges.size(); ++index) {
    Interval others{inequality.constant, inequality.constant};
    for (size_t other = 0; other < ranges.size(); ++other) {
      if (other != index) others = others + ranges[other];
    }
    if (!is_bounded({others.max, others.max}) || -others.max <= ranges[index].min) continue;
    const auto& [atom, coefficient] = inequality.terms[index];
    if (coefficient == no_minimum) continue;
    const int64_t limit = floor_divide(others.max, magnitude(coefficient));
    learn_range(atom, coefficient > 0 ? Interval{.min = -limit} : Interval{.max = limit});
  }
}

void Reasoner::learn_range(const Expr& atom, Interval range) {
  if (atom.is(ExprKind::constant)) return;
  Fact fact = known_.get(atom);
  fact.summary.range = intersect(fact.summary.range, range);
  known_.set(atom, std::move(fact));
  if (!is_index(atom.type())) return;

  const auto learn_at_least = [&](const Expr& operand, int64_t sign, Interval least) {
    LinearForm margin;
    if (is_bounded(least) && add_scaled(margin, exact_form(operand), sign) &&
        add_scaled(margin, constant_form(least.min), -sign)) {
      learn_non_negative(margin);
    }
  };
  if (const auto divisor = constant_divisor(atom, ExprKind::floor_divide)) {
    const Interval scale{*divisor, *divisor};
    learn_at_least(atom.operand(0), 1, Interval{range.min, range.min} * scale);
    learn_at_least(atom.operand(0), -1, Interval{range.max, range.max} * scale + Interval{*divisor - 1, *divisor - 1});
  } else if (const auto modulus = constant_divisor(atom, ExprKind::floor_modulo); modulus && range.max == 0) {
    learn_divisor(exact_form(atom.operand(0)), *modulus);
  } else if (atom.is(ExprKind::multiply) && range.min > 0) {
    // No factor is 0, even if the product wraps. This is how a grid of m n tiles shows that n may be divided by.
    for (const Expr& factor : atom->operands) {
      if (summarize(factor).range.min == 0) learn_at_least(factor, 1, {1, 1});
    }
  }
}

void Reasoner::learn_divisor(const LinearForm& form, int64_t divisor) {
  const LinearForm rest = without_multiples(form, divisor);
  if (rest.terms.size() != 1 || rest.constant != 0) return;
  const auto& [atom, coefficient] = rest.terms[0];
  const int64_t needed = divisor / std::gcd(divisor, magnitude(coefficient));
  Fact fact = known_.get(atom);
  int64_t& known = fact.summary.divisor;
  if (int64_t both = 0; !__builtin_mul_overflow(known / std::gcd(known, needed), needed, &both)) known = both;
  known_.set(atom, std::move(fact));
  if (is_widening(atom)) {
    learn_divisor(exact_form(atom.operand(0)), needed);
  } else if (has_definitions(atom) && is_index(atom.type())) {
    learn_divisor(exact_form(simplify(expand(atom))), needed);
  }
}

}  // namespace tilewright::arith
