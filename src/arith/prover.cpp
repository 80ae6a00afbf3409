// Proves that a form over the mathematical integers is at least 0, where ranges alone do not show it.
//
// It eliminates one atom at a time, innermost first, by subtracting a multiple of an inequality that
// bounds it: one that was learnt, or one that follows from what the atom is. With b < n / 128 and i < 128:
//
//   n - 128 b - i - 1   =>   n - 128 (n / 128) - i + 127   =>   127 - i
//
// The search has a fixed budget of steps. A proof that it misses costs a test at run time, and no more.
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {

using ir::Expr;
using ir::ExprKind;

namespace {

// Variables are numbered as they are created, so the highest number belongs to the innermost scope.
uint64_t newest_variable(const Expr& value) {
  uint64_t newest = value->id;
  for (const Expr& operand : value->operands) newest = std::max(newest, newest_variable(operand));
  return newest;
}

bool is_further_in(const Term& left, const Term& right) {
  const auto key = [](const Term& term) { return std::pair(newest_variable(term.atom), term.atom->depth); };
  return key(left) != key(right) ? key(left) > key(right) : ir::compare(left.atom, right.atom) < 0;
}

}  // namespace

class ProofSearch {
 public:
  explicit ProofSearch(Reasoner& reasoner) : reasoner_(reasoner) {}

  bool prove(LinearForm goal, int depth = 0) {
    constexpr int deepest = 6;
    if (--budget_ < 0) return false;
    reasoner_.tighten(goal);
    const Interval range = reasoner_.summarize(goal).range;
    if (range.min >= 0) return true;
    if (range.max < 0 || depth == deepest) return false;

    std::vector<Term> candidates;
    for (const Term& term : goal.terms) {
      if (has_bounds(term.atom, goal)) candidates.push_back(term);
    }
    std::ranges::sort(candidates, is_further_in);
    for (const Term& term : candidates) {
      if (by_learnt_bounds(goal, term, depth) || by_structure(goal, term, depth)) return true;
      const int64_t least = reasoner_.summarize(term).range.min;
      if (least == no_minimum || !add_scaled(goal, {{{term.atom, -term.coefficient}}, least})) return false;
      if (reasoner_.summarize(goal).range.max < 0) return false;
    }
    return false;
  }

 private:
  bool has_learnt_bounds(const Expr& atom) const {
    const Fact* fact = reasoner_.known_.find(atom);
    return fact != nullptr && !fact->inequalities.empty();
  }

  // The digits of a thread index are everywhere, and their ranges say all there is to say about them.
  bool has_bounds(const Expr& atom, const LinearForm& goal) {
    if (has_learnt_bounds(atom) || atom.is(ExprKind::minimum) || atom.is(ExprKind::maximum) ||
        atom.is(ExprKind::select)) {
      return true;
    }
    if (!atom.is(ExprKind::floor_divide) && !atom.is(ExprKind::floor_modulo)) return false;
    return reasoner_.summarize(atom).origin != Origin::fixed || ir::any_node(atom, [&](const Expr& part) {
             return part.get() != atom.get() && (coefficient_of(goal, part) != 0 || has_learnt_bounds(part));
           });
  }

  // Proves the goal from `bound` >= 0 and from what is left once the two cancel in this term.
  bool eliminate(const LinearForm& goal, const Term& term, const LinearForm& bound, int depth) {
    const int64_t coefficient = coefficient_of(bound, term.atom);
    if (coefficient == 0 || (coefficient < 0) != (term.coefficient < 0)) return false;
    const int64_t common = std::gcd(magnitude(coefficient), magnitude(term.coefficient));
    LinearForm rest;
    return add_scaled(rest, goal, magnitude(coefficient) / common) &&
           add_scaled(rest, bound, -(magnitude(term.coefficient) / common)) && prove(std::move(rest), depth + 1);
  }

  // A bound that trades the term for one further in, and cancels nothing else, leads away from a proof.
  static bool is_promising(const LinearForm& bound, const LinearForm& goal, const Term& term) {
    bool is_innermost = true;
    for (const Term& other : bound.terms) {
      if (ir::same(other.atom, term.atom)) continue;
      if (coefficient_of(goal, other.atom) != 0) return true;
      is_innermost = is_innermost && is_further_in(term, other);
    }
    return is_innermost;
  }

  bool by_learnt_bounds(const LinearForm& goal, const Term& term, int depth) {
    const Fact* fact = reasoner_.known_.find(term.atom);
    if (fact == nullptr) return false;
    // The latest is the likeliest to have been written for this goal.
    for (size_t index = fact->inequalities.size(); index-- > 0 && budget_ > 0;) {
      const LinearForm* bound = fact->inequalities[index].get();
      if (std::ranges::find(in_use_, bound) != in_use_.end() || (depth > 0 && !is_promising(*bound, goal, term)))
        continue;
      in_use_.push_back(bound);
      const bool is_proven = eliminate(goal, term, *bound, depth);
      in_use_.pop_back();
      if (is_proven) return true;
    }
    return false;
  }

  bool by_structure(const LinearForm& goal, const Term& term, int depth) {
    const Expr& atom = term.atom;
    if (!is_index(atom.type())) return false;
    const bool needs_upper = term.coefficient < 0;
    // Uses that `scale * atom` is at most, or at least, operand + offset.
    const auto by_operand = [&](size_t operand, int64_t scale, int64_t offset) {
      const auto value = reasoner_.mathematical(reasoner_.exact_form(atom.operand(operand)));
      LinearForm bound;
      const int64_t sign = needs_upper ? 1 : -1;
      if (!value || !add_scaled(bound, *value, sign) || !add_scaled(bound, {{{atom, -scale}}, offset}, sign)) {
        return false;
      }
      // A choice between operands gives no inequality that holds by itself, so that cannot be tightened.
      if (scale > 1) reasoner_.tighten(bound);
      return eliminate(goal, term, bound, depth);
    };

    switch (atom->kind) {
      case ExprKind::minimum:
      case ExprKind::maximum:
        return atom.is(ExprKind::minimum) == needs_upper ? by_operand(0, 1, 0) || by_operand(1, 1, 0)
                                                         : by_operand(0, 1, 0) && by_operand(1, 1, 0);
      case ExprKind::select: return by_operand(1, 1, 0) && by_operand(2, 1, 0);
      case ExprKind::floor_divide:
        if (const auto divisor = constant_divisor(atom, ExprKind::floor_divide)) {
          return by_operand(0, *divisor, needs_upper ? 0 : 1 - *divisor);
        }
        return needs_upper && is_at_least(atom.operand(1), 1) && is_at_least(atom.operand(0), 0) && by_operand(0, 1, 0);
      case ExprKind::floor_modulo:
        return needs_upper && is_at_least(atom.operand(1), 1) &&
               (by_operand(1, 1, -1) || (is_at_least(atom.operand(0), 0) && by_operand(0, 1, 0)));
      default: return false;
    }
  }

  bool is_at_least(const Expr& value, int64_t least) {
    auto goal = reasoner_.mathematical(reasoner_.exact_form(value));
    return goal && add_scaled(*goal, constant_form(-least)) && prove(std::move(*goal), 3);
  }

  Reasoner& reasoner_;
  std::vector<const LinearForm*> in_use_;
  int budget_ = 40;
};

bool Reasoner::is_non_negative(const LinearForm& form) {
  const Interval range = summarize(form).range;
  if (range.min >= 0 || range.max < 0) return range.min >= 0;
  auto goal = mathematical(form);
  return goal && ProofSearch(*this).prove(std::move(*goal));
}

bool Reasoner::is_negative(const LinearForm& form) {
  LinearForm opposite = constant_form(-1);
  return add_scaled(opposite, form, -1) && is_non_negative(opposite);
}

// The form as inequalities are kept: without bound variables, and without casts that change no value.
std::optional<LinearForm> Reasoner::mathematical(const LinearForm& form) {
  LinearForm result = constant_form(form.constant);
  for (const Term& term : form.terms) {
    const bool is_expanded = has_definitions(term.atom);
    if (!is_expanded && !keeps_value(term.atom)) {
      if (!add_term(result, term.atom, term.coefficient)) return std::nullopt;
      continue;
    }
    const auto part = mathematical(exact_form(is_expanded ? simplify(expand(term.atom)) : term.atom.operand(0)));
    if (!part || !add_scaled(result, *part, term.coefficient)) return std::nullopt;
  }
  return result;
}

// Over the integers, 8 x - 1 >= 0 means x - 1 >= 0.
void Reasoner::tighten(LinearForm& inequality) {
  int64_t step = 0;
  for (const Term& term : inequality.terms) {
    step = std::gcd(step, summarize(term).divisor);
    if (step == 1) return;
  }
  if (step == 0) return;
  int64_t rounded = 0;
  if (!__builtin_sub_overflow(inequality.constant, floor_modulo(inequality.constant, step), &rounded)) {
    inequality.constant = rounded;
  }
  const int64_t common = common_coefficient(inequality);
  inequality = divided(std::move(inequality), common);
}

}  // namespace tilewright::arith
