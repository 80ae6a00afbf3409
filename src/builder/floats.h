// Floating-point constants.
//
// A literal is a float32 that keeps all the digits it was written with until something uses it, so
// `0.1` meets a float64 exactly. `settled` rounds it; the builder does so before any statement holds it.
#pragma once

#include "ir/expr.h"

namespace tilewright::builder {

// What a cast to `type` gives. Nothing where the result is left to the target.
std::optional<double> round_to(ir::Type type, double value);
double largest_finite(ir::Type type);

ir::Expr float_literal(double value);
ir::Expr settled(const ir::Expr& constant);

}  // namespace tilewright::builder
