// Conditions: decided where the facts allow, and otherwise written with as few terms as possible.
//
// An integer comparison is handled as its margin: the exact form that is at least 0, or is 0, just
// when the comparison holds.
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

bool is_equality(ExprKind kind) { return kind == ExprKind::equal || kind == ExprKind::not_equal; }

void collect_chain(const Expr& condition, ExprKind kind, std::vector<Expr>& parts) {
  if (!condition.is(kind)) return parts.push_back(condition);
  for (const Expr& operand : condition->operands) collect_chain(operand, kind, parts);
}

}  // namespace

Expr negation(const Expr& condition) {
  const auto swapped = [&](ExprKind kind) {
    // With a NaN on either side, both a < b and b <= a are false.
    return condition.operand(0).type().is_float() ? !condition
                                                  : ir::binary(kind, condition.operand(1), condition.operand(0));
  };
  switch (condition->kind) {
    case ExprKind::equal: return ir::not_equal(condition.operand(0), condition.operand(1));
    case ExprKind::not_equal: return ir::equal(condition.operand(0), condition.operand(1));
    case ExprKind::less: return swapped(ExprKind::less_equal);
    case ExprKind::less_equal: return swapped(ExprKind::less);
    case ExprKind::logical_and: return negation(condition.operand(0)) || negation(condition.operand(1));
    case ExprKind::logical_or: return negation(condition.operand(0)) && negation(condition.operand(1));
    default: return !condition;
  }
}

Expr Reasoner::simplify_condition(const Expr& condition) {
  Expr result;
  if (ir::is_comparison(condition->kind)) {
    result = simplify_comparison(condition);
  } else if (condition.is(ExprKind::logical_and) || condition.is(ExprKind::logical_or)) {
    result = simplify_connective(condition);
  } else if (condition.is(ExprKind::logical_not)) {
    result = negation(simplify(condition.operand(0)));
  } else if ((condition.is(ExprKind::bit_and) || condition.is(ExprKind::bit_or)) && !condition->reads_memory) {
    const ExprKind kind = condition.is(ExprKind::bit_and) ? ExprKind::logical_and : ExprKind::logical_or;
    return simplify(ir::binary(kind, condition.operand(0), condition.operand(1)));
  } else {
    result = simplify_node(condition);
  }

  const Fact* fact = known_.find(result);
  if (fact == nullptr) return result;
  if (const Interval truth = summarize(result).range; truth.min == truth.max) return ir::boolean(truth.min != 0);
  if (!fact->definition.defined()) return result;
  const Expr definition = simplify(fact->definition);
  return definition->operands.empty() ? definition : result;
}

// Each part of a chain of `and`s or of `or`s is simplified knowing that those before it did not decide.
Expr Reasoner::simplify_connective(const Expr& condition) {
  const bool is_and = condition.is(ExprKind::logical_and);
  const auto undecided = [&](const Expr& part) { return is_and ? part : negation(part); };
  std::vector<Expr> parts;
  collect_chain(condition, condition->kind, parts);

  Reasoner inner = *this;
  std::vector<Expr> kept;
  size_t droppable = 0;  // Earlier parts may be what makes a load safe.
  for (size_t index = 0; index < parts.size(); ++index) {
    const Expr part = inner.simplify(parts[index]);
    if (part.is(ExprKind::constant)) {
      if ((part->integer != 0) != is_and) return part;
      continue;
    }
    if (part->reads_memory) droppable = kept.size() + 1;
    for (size_t earlier = kept.size(); earlier-- > droppable;) {
      if (implies(undecided(part), undecided(kept[earlier])))
        kept.erase(kept.begin() + static_cast<ptrdiff_t>(earlier));
    }
    kept.push_back(part);
    if (index + 1 < parts.size()) inner.learn(undecided(part));
  }
  Expr result = ir::boolean(is_and);
  for (const Expr& part : kept) result = ir::binary(condition->kind, result, part);
  return result;
}

// By ranges alone, as x + 3 < n implies x < n.
bool Reasoner::implies(const Expr& premise, const Expr& conclusion) {
  const auto margin = [&](const Expr& inequality) {
    const bool is_inequality = inequality.is(ExprKind::less) || inequality.is(ExprKind::less_equal);
    return is_inequality ? margin_of(inequality->kind, inequality.operand(0), inequality.operand(1)) : std::nullopt;
  };
  const auto given = margin(premise);
  auto excess = margin(conclusion);
  return given && excess && add_scaled(*excess, *given, -1) && summarize(*excess).range.min >= 0;
}

std::optional<LinearForm> Reasoner::margin_of(ExprKind kind, const Expr& left, const Expr& right) {
  const ir::Type type = left.type();
  if (!is_countable(type)) return std::nullopt;
  if (type == Scalar::uint64 && (summarize(left).range.min < 0 || summarize(right).range.min < 0)) return std::nullopt;
  LinearForm margin = constant_form(kind == ExprKind::less ? -1 : 0);
  if (!add_scaled(margin, exact_form(right)) || !add_scaled(margin, exact_form(left), -1)) return std::nullopt;
  // This leaves room to negate the margin and to round its constant.
  const auto is_moderate = [](int64_t value) { return magnitude(value) < (int64_t{1} << 60); };
  if (!is_moderate(margin.constant) || !std::ranges::all_of(margin.terms, is_moderate, &Term::coefficient)) {
    return std::nullopt;
  }
  return margin;
}

bool Reasoner::is_at_least(const Expr& value, int64_t least) {
  const auto margin = margin_of(ExprKind::less_equal, ir::integer(value.type(), least), value);
  return margin && is_non_negative(*margin);
}

std::optional<bool> Reasoner::decide_equality(const LinearForm& difference) {
  if (difference.terms.empty()) return difference.constant == 0;
  const int64_t step = summarize(LinearForm{difference.terms, 0}).divisor;
  if (step != 0 && difference.constant % step != 0) return false;
  const LinearForm opposite = scaled(difference, -1);
  if (is_negative(difference) || is_negative(opposite)) return false;
  if (is_non_negative(difference) && is_non_negative(opposite)) return true;
  return std::nullopt;
}

Expr Reasoner::simplify_comparison(const Expr& condition) {
  const ExprKind kind = condition->kind;
  const Expr left = simplify(condition.operand(0));
  const Expr right = simplify(condition.operand(1));
  const auto margin = margin_of(kind, left, right);
  if (!margin) return ir::binary(kind, left, right);

  if (is_equality(kind)) {
    if (const auto is_equal = decide_equality(*margin)) return ir::boolean(*is_equal == (kind == ExprKind::equal));
  } else if (is_non_negative(*margin)) {
    return ir::boolean(true);
  } else if (is_negative(*margin)) {
    return ir::boolean(false);
  }
  const ir::Type type = left.type();
  if (!is_index(type)) return ir::binary(kind, left, right);

  Sides sides{exact_form(left), exact_form(right)};
  Expr result;
  if (is_equality(kind)) {
    const bool is_swapped = margin->terms[0].coefficient > 0;
    if (is_swapped) std::swap(sides.left, sides.right);
    result =
        write_comparison(kind, scaled(divided(*margin, common_coefficient(*margin)), is_swapped ? -1 : 1), sides, type);
  } else {
    result = write_inequality(*margin, sides, type);
  }
  return result.defined() ? result : ir::binary(kind, left, right);
}

Expr Reasoner::write_inequality(LinearForm margin, const Sides& original, ir::Type type) {
  // Low digits cannot change the sign: with n % 8 == 0 and 0 <= e < 8, 8 x + e < n is 8 x < n.
  int64_t step = 1;
  if (auto parts = split(margin, 0); parts && !parts->high.terms.empty()) {
    const int64_t common = common_coefficient(parts->high);
    step = parts->unit % common == 0 ? parts->unit / common : 1;
    margin = divided(std::move(parts->high), common);
  }

  if (margin.terms.size() == 1 && magnitude(margin.terms[0].coefficient) == 1) {
    // x / 32 < 4 is x < 128.
    const auto& [atom, sign] = margin.terms[0];
    if (const auto divisor = constant_divisor(atom, ExprKind::floor_divide)) {
      const LinearForm number = exact_form(atom.operand(0));
      LinearForm undivided = constant_form(sign > 0 ? 0 : *divisor - 1);
      if (add_scaled(undivided, number, sign) && add_scaled(undivided, constant_form(margin.constant), *divisor) &&
          fits({undivided.constant, undivided.constant}, Scalar::int32)) {
        const Sides sides = sign > 0 ? Sides{{}, number} : Sides{number, {}};
        if (Expr result = write_inequality(undivided, sides, type); result.defined()) return result;
      }
    }
  }

  // The terms are multiples of `step`, so t + c >= 0 is also t + c + step > 0. Whichever reads better is written.
  const bool has_right = std::ranges::any_of(margin.terms, [](const Term& term) { return term.coefficient > 0; });
  const bool has_left = std::ranges::any_of(margin.terms, [](const Term& term) { return term.coefficient < 0; });
  if (has_right && (has_left ? margin.constant == 0 : margin.constant != -step)) {
    return write_comparison(ExprKind::less_equal, margin, original, type);
  }
  margin.constant += step;
  return write_comparison(ExprKind::less, margin, original, type);
}

// The comparison of two sides whose difference is `margin`. Terms go to the side where they are added, unless
// that could overflow, and then they stay where they were. Nothing if even that could.
Expr Reasoner::write_comparison(ExprKind kind, const LinearForm& margin, const Sides& original, ir::Type type) {
  for (const bool may_move : {true, false}) {
    Sides sides;
    auto& [left, right] = sides;
    for (const auto& [atom, coefficient] : margin.terms) {
      if (may_move ? coefficient < 0 : coefficient_of(original.left, atom) != 0) {
        left.terms.push_back({atom, -coefficient});
      } else {
        right.terms.push_back({atom, coefficient});
      }
    }
    (right.terms.empty() ? right : left).constant = right.terms.empty() ? margin.constant : -margin.constant;
    if (!stays_exact(left, original.left, type) || !stays_exact(right, original.right, type)) continue;
    const auto narrow_left = type == Scalar::int64 ? narrowed(left) : std::nullopt;
    const auto narrow_right = narrow_left ? narrowed(right) : std::nullopt;
    if (!narrow_right) return ir::binary(kind, build(left, type), build(right, type));
    return ir::binary(kind, build(*narrow_left, Scalar::int32), build(*narrow_right, Scalar::int32));
  }
  return {};
}

}  // namespace tilewright::arith
