// Prepares innermost loops for version_loops and for the C compiler's vectoriser.
//
//   for j in 0..64:                           let value = pick[i]
//     let column = first + j          =>      for j in 0..64:
//     y[i, j] = x[pick[i], column]              y[i, j] = x[value, first + j]
//
// A load may move out of a branch or out of a loop that makes no trip, because it gets its bounds guard afterwards,
// from what is known in its new place. Only loads from storage that the loop cannot write are moved.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int deepest_inlined_index = 6;  // A chain of definitions could otherwise grow exponentially.

bool is_index_arithmetic(const ir::Expr& value) {
  return value.type().is_signed() && value->depth <= deepest_inlined_index &&
         !ir::any_node(value, [](const ir::Expr& node) {
           using enum ir::ExprKind;
           return !(node.is(constant) || node.is(variable) || node.is(add) || node.is(subtract) || node.is(multiply));
         });
}

class Hoister {
 public:
  Hoister(const ir::Op& loop, bool tensors_may_overlap, ir::Block& before)
      : written_(passes::effects_of(loop).writes), before_(before) {
    const auto is_global = [](const ir::Buffer& buffer) { return buffer->space == ir::Space::global; };
    const auto orders_memory = [](const ir::Op& op) {
      return op.attributes.has("order") || op.is(ir::ops::atomic_load);
    };
    tensors_may_change_ =
        (tensors_may_overlap && std::ranges::any_of(written_, is_global)) || ir::any_op(loop.body(), orders_memory);
    ir::for_each_op_within(loop, [&](const ir::Op& op) {
      for (const ir::Expr& result : op.results) inner_variables_.insert(result->id);
    });
  }

  void visit(ir::Op& op) {
    ir::edit_each_expr(op, [&](const ir::Expr& value) { return hoist(ir::substitute(value, inlined_)); });
    if (!op.is(ir::ops::let)) return;
    const ir::Expr& value = op.operands[0];
    if (is_index_arithmetic(value)) {
      inlined_[op.results[0]] = value;
    } else if (is_invariant(value)) {
      inlined_[op.results[0]] = value.is(ir::ExprKind::variable) ? value : define(before_, op.results[0]->name, value);
    }
  }

 private:
  bool is_invariant(const ir::Expr& value) const {
    return !ir::any_node(value, [&](const ir::Expr& node) {
      if (!node->buffer) return node.is(ir::ExprKind::variable) && inner_variables_.contains(node->id);
      return written_.contains(ir::storage_of(node->buffer)) ||
             (node->buffer->space == ir::Space::global && tensors_may_change_);
    });
  }

  ir::Expr hoist(const ir::Expr& value) {
    if (!value->reads_memory) return value;
    if (is_invariant(value)) {
      ir::Expr& variable = hoisted_[value];
      if (!variable.defined()) variable = define(before_, value->buffer ? value->buffer->name + "_at" : "value", value);
      return variable;
    }
    Exprs operands;
    for (const ir::Expr& operand : value->operands) operands.push_back(hoist(operand));
    return ir::with_operands(value, std::move(operands));
  }

  passes::BufferSet written_;
  bool tensors_may_change_ = false;
  std::set<uint64_t> inner_variables_;
  ir::Substitution inlined_;
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> hoisted_;
  ir::Block& before_;
};

}  // namespace

void hoist_invariants(ir::Kernel& kernel, const ir::Program& program) {
  // No guard can tell whether a pointer is valid, so loads stay under the branches that the user put them in.
  if (binds_pointers(kernel)) return;
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (is_innermost_loop(op)) {
      Hoister hoister(op, program.options.tensors_may_overlap, out);
      ir::edit_each_op(op.body(), [&](ir::Op& inner) { hoister.visit(inner); });
    }
    out.push_back(std::move(op));
  });
}

}  // namespace tilewright::cpu
