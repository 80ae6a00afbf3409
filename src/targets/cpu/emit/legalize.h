#pragma once

#include "ir/expr.h"

namespace tilewright::cpu {

inline bool is_narrow_float(ir::Type type) { return type.is_float() && type.scalar_bits() < 32; }

// An equal scalar expression in which narrow floats are only moved, selected, reinterpreted and converted, and that
// has no `fast_` function, and no `ieee_` one that rounds to nearest but `ieee_rsqrt`.
ir::Expr legalize(const ir::Expr& value);

}  // namespace tilewright::cpu
