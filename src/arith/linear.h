// Integer expressions as sums, and their values at chosen points.
#pragma once

#include "ir/traverse.h"

namespace tilewright::arith {

struct Term {
  ir::Expr atom;  // Anything but a sum, a difference, a constant or a constant multiple.
  int64_t coefficient = 0;
};

struct LinearForm {
  std::vector<Term> terms;  // Distinct atoms in ExprOrder, none with a coefficient of 0.
  int64_t constant = 0;
};

LinearForm linear_form(const ir::Expr& value);
ir::Expr to_expr(const LinearForm& form, ir::Type type);

// Nothing if the expression reads memory, involves a float, or has a variable that `lookup` lacks.
std::optional<int64_t> evaluate(const ir::Expr& value, FunctionRef<std::optional<int64_t>(const ir::Expr&)> lookup);

}  // namespace tilewright::arith
