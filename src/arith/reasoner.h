// The engine behind Facts. Each group of members below has its own file.
//
// An int32 or int64 expression is simplified as a linear form over atoms. Sums, differences and
// products hold modulo the word size, so rearranging them is always right. Dividing, comparing and
// widening need more: the form must be *exact*, its value over the mathematical integers being the
// value that the machine computes. `exact` makes any form so, by hiding what may wrap inside an atom.
// `Origin` says what it may assume about the program's own sums. A sum that a rule makes up gets no such
// credit, and has to pass `stays_exact`.
#pragma once

#include "arith/interval.h"
#include "arith/knowledge.h"
#include "arith/sums.h"
#include "ir/make.h"

namespace tilewright::arith {

inline bool is_index(ir::Type type) { return type == ir::Scalar::int32 || type == ir::Scalar::int64; }
inline bool is_countable(ir::Type type) { return type.lanes == 1 && (type.is_integer() || type.is_boolean()); }

// A form as high + low, where `unit` divides high and 0 <= low < unit.
struct Split {
  int64_t unit = 1;
  LinearForm high;
  LinearForm low;
};

// The two exact sides of a comparison.
struct Sides {
  LinearForm left;
  LinearForm right;
};

class Reasoner {
 public:
  explicit Reasoner(Knowledge known) : known_(std::move(known)) {}
  const Knowledge& knowledge() const { return known_; }

  // simplify.cpp
  ir::Expr simplify(const ir::Expr& value);
  // With each variable that has this member of its Fact replaced by it.
  ir::Expr expand(const ir::Expr& value, ir::Expr Fact::* meaning = &Fact::definition) const;

  // summaries.cpp
  Summary summarize(const ir::Expr& value);

  // learn.cpp
  void learn(const ir::Expr& condition);  // It is already simplified.
  void learn_variable(const ir::Expr& variable, Summary summary);
  void learn_index(const ir::Expr& variable, const ir::Expr& extent);
  void learn_value(const ir::Expr& variable, const ir::Expr& value);

  // comparisons.cpp
  bool is_at_least(const ir::Expr& value, int64_t least);

 private:
  friend class ProofSearch;

  // simplify.cpp
  ir::Expr simplify_node(const ir::Expr& value);
  ir::Expr simplify_cast(const ir::Expr& value);
  ir::Expr simplify_select(const ir::Expr& value);
  ir::Expr simplify_given(const ir::Expr& condition, const ir::Expr& value);
  bool has_definitions(const ir::Expr& value) const;
  bool has_definitions(const LinearForm& form) const;

  // canonical.cpp
  LinearForm form_of(const ir::Expr& value);
  void collect(const ir::Expr& value, int64_t factor, LinearForm& form);
  LinearForm form_of_term(const ir::Expr& value);
  LinearForm atom_form(const ir::Expr& atom);
  LinearForm product(const ir::Expr& left, const ir::Expr& right);
  LinearForm extremum(const ir::Expr& value);
  LinearForm conversion(const ir::Expr& value);
  LinearForm expanded(const LinearForm& form, ir::Type type);
  LinearForm exact(LinearForm form, ir::Type type);
  LinearForm exact_form(const ir::Expr& simplified);
  std::optional<LinearForm> narrowed(const LinearForm& form);
  ir::Expr build(const LinearForm& form, ir::Type type);

  // summaries.cpp
  Summary summarize(const Term& term);
  Summary summarize(const LinearForm& form);
  Summary summarize_node(const ir::Expr& value);
  Summary summarize_division(const ir::Expr& value);
  Summary summarize_machine(const LinearForm& form, ir::Type type, bool& is_exact);
  bool is_exact(const LinearForm& form, ir::Type type);
  bool stays_exact(const LinearForm& form, const LinearForm& original, ir::Type type);
  bool keeps_value(const ir::Expr& cast);
  std::optional<Split> split(const LinearForm& form, int64_t multiple);

  // division.cpp
  LinearForm division(const ir::Expr& value);
  LinearForm symbolic_division(ir::ExprKind kind, const LinearForm& dividend, const LinearForm& divisor, ir::Type type);
  LinearForm constant_division(ir::ExprKind kind, const LinearForm& dividend, int64_t divisor, ir::Type type);
  LinearForm quotient(const LinearForm& dividend, int64_t divisor, ir::Type type);
  LinearForm reduced_quotient(LinearForm dividend, int64_t divisor, ir::Type type);
  LinearForm remainder(const LinearForm& dividend, int64_t divisor, ir::Type type);
  LinearForm reduced_remainder(const LinearForm& dividend, int64_t divisor, ir::Type type);
  LinearForm without_multiples(const LinearForm& form, int64_t divisor);
  bool recombine_once(LinearForm& form, ir::Type type);
  void recombine(LinearForm& form, ir::Type type);

  // bits.cpp
  LinearForm bitwise(const ir::Expr& value);
  LinearForm merge_bits(ir::ExprKind kind, const LinearForm& left, const LinearForm& right, ir::Type type);

  // comparisons.cpp
  ir::Expr simplify_condition(const ir::Expr& condition);
  ir::Expr simplify_connective(const ir::Expr& condition);
  ir::Expr simplify_comparison(const ir::Expr& condition);
  ir::Expr write_inequality(LinearForm margin, const Sides& original, ir::Type type);
  ir::Expr write_comparison(ir::ExprKind kind, const LinearForm& margin, const Sides& original, ir::Type type);
  std::optional<LinearForm> margin_of(ir::ExprKind kind, const ir::Expr& left, const ir::Expr& right);
  bool implies(const ir::Expr& premise, const ir::Expr& conclusion);
  std::optional<bool> decide_equality(const LinearForm& difference);

  // prover.cpp
  bool is_non_negative(const LinearForm& form);
  bool is_negative(const LinearForm& form);
  std::optional<LinearForm> mathematical(const LinearForm& form);
  void tighten(LinearForm& inequality);

  // learn.cpp
  void learn_comparison(const ir::Expr& condition);
  void learn_non_negative(const LinearForm& form);
  void learn_equality(const ir::Expr& variable, const ir::Expr& value);
  void learn_ranges(const LinearForm& inequality);
  void learn_range(const ir::Expr& atom, Interval range);
  void learn_divisor(const LinearForm& form, int64_t divisor);

  Knowledge known_;
  // Summarizing a division by a variable may take a proof, so each is done once.
  std::vector<std::pair<ir::Expr, Summary>> divisions_;
  bool is_checking_divisor_ = false;  // That check runs the prover, which must not come back to it.
};

// The opposite of a simplified condition, with no `not` where a comparison can do without.
ir::Expr negation(const ir::Expr& condition);
// The int64 form with the value of an exact int32 form.
LinearForm widened(const LinearForm& form);
inline bool is_widening(const ir::Expr& value) {
  return value.is(ir::ExprKind::cast) && value.type() == ir::Scalar::int64 &&
         value.operand(0).type() == ir::Scalar::int32;
}

}  // namespace tilewright::arith
