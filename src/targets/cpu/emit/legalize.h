#pragma once

#include "ir/expr.h"

namespace tilewright::cpu {

// An equal scalar expression in which narrow floats are only moved, selected, reinterpreted and converted, and that
// has no `fast_` function, and no `ieee_` one that rounds to nearest but `ieee_rsqrt`.
ir::Expr legalize(const ir::Expr& value);

}  // namespace tilewright::cpu
