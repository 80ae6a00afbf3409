// Rewriting that needs to know what holds at each place.
#pragma once

#include "arith/facts.h"
#include "support/function_ref.h"

namespace tilewright::passes {

// `ir::rewrite_ops`, with the facts that hold where each statement stands.
void rewrite_with_facts(ir::Block& block, arith::Facts facts,
                        FunctionRef<void(ir::Op, const arith::Facts&, ir::Block&)> replace);

// Whether the operand at `position` is evaluated only if the first one allows.
inline bool is_conditional(const ir::Expr& value, size_t position) {
  return position > 0 &&
         (value.is(ir::ExprKind::select) || value.is(ir::ExprKind::logical_and) || value.is(ir::ExprKind::logical_or));
}

// Whether such an operand is evaluated when the first is false, rather than when it is true.
inline bool runs_on_false(const ir::Expr& value, size_t position) {
  return position == 2 || value.is(ir::ExprKind::logical_or);
}

// The node with `replace(operand, position)` for each operand. It is the same node if none changes.
ir::Expr map_operands(const ir::Expr& value, FunctionRef<ir::Expr(const ir::Expr&, size_t)> replace);

}  // namespace tilewright::passes
