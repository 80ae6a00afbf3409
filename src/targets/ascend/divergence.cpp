#include "targets/ascend/divergence.h"

#include <algorithm>

#include "ir/traverse.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {

Divergence::Divergence(const LoweredKernel& kernel) {
  if (ir::is_constant(kernel.kernel.grid[1], 1)) return;
  ids_.insert(kernel.kernel.block_index[1]->id);
  for (size_t count = 0; count != ids_.size();) {
    count = ids_.size();
    follow(kernel.kernel.body, false);
  }
}

bool Divergence::differs(const ir::Expr& value) const {
  return ir::any_node(value, [&](const ir::Expr& node) {
    return node->buffer ? differs(node->buffer) : node.is(ir::ExprKind::variable) && ids_.contains(node->id);
  });
}

bool Divergence::differs(const ir::Op& op) const {
  bool result = is_loop(op) && jumps_apart(op.body());
  ir::for_each_expr(op, [&](const ir::Expr& value) { result = result || differs(value); });
  return result;
}

bool Divergence::jumps_apart(const ir::Block& block) const {
  return std::ranges::any_of(block, [&](const ir::Op& op) {
    const auto has_such_jump = [&](const ir::Block& inner) { return jumps_apart(inner); };
    return jumps_out(op) && (differs(op) || std::ranges::any_of(op.blocks, has_such_jump));
  });
}

void Divergence::follow(const ir::Block& block, bool is_apart) {
  for (const ir::Op& op : block) {
    if (op.is(ops::vector_function)) continue;
    const bool is_different = differs(op);
    for (const ir::Expr& result : op.results) {
      if (is_different) ids_.insert(result->id);
    }
    if ((is_different || is_apart) && op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::local) {
      ids_.insert(ir::storage_of(op.regions[0].buffer)->id);
    }
    for (const ir::Block& inner : op.blocks) follow(inner, is_apart || is_different);
  }
}

}  // namespace tilewright::ascend
