// Finds the guards that differ between lanes only at the edge of a tensor, as in i + e < n.
//
// If both sides of an inequality are linear in the lane, and neither wraps between the first lane and
// the last, then it holds in every lane once it holds in those two.
#include <algorithm>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "passes/vectorize/lanes.h"

namespace tilewright::passes::vectors {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;

class GuardFinder {
 public:
  explicit GuardFinder(const Lanes& lanes) : lanes_(lanes) {}

  std::optional<Version> run() {
    ir::for_each_op(lanes_.body, [&](const Op& op) {
      if (op.is(ir::ops::branch) && has_vector_access(op.blocks[0])) consider(op.operands[0]);
      ir::for_each_expr(op, [&](const Expr& value) {
        ir::for_each_node(value, [&](const Expr& node) {
          if (node.is(ExprKind::select) && has_vector_load(node.operand(1))) consider(node.operand(0));
        });
      });
    });
    if (guards_.empty()) return std::nullopt;

    Version version{lanes_.outside.simplify(all_pass_), lanes_.body};
    if (ir::is_constant(version.condition, 0)) return std::nullopt;
    ir::rewrite_exprs(version.body, [&](const Expr& node) { return is_known(node) ? ir::boolean(true) : node; });
    return version;
  }

 private:
  bool is_vector(const ir::Buffer& buffer, const std::vector<Expr>& indices) const {
    return buffer->space != ir::Space::local && lanes_.width(buffer, indices, 2) == 2;
  }

  bool has_vector_load(const Expr& value) const {
    return ir::any_node(
        value, [&](const Expr& node) { return node.is(ExprKind::load) && is_vector(node->buffer, node->operands); });
  }

  bool has_vector_access(const ir::Block& block) const {
    bool found = false;
    for (const Op& op : block) {
      ir::for_each_access(op, [&](const ir::Region& place, ir::Access, const Op&) {
        found = found || is_vector(place.buffer, place.starts);
      });
    }
    return found;
  }

  bool is_known(const Expr& condition) const {
    return std::ranges::any_of(guards_, [&](const Expr& guard) { return ir::same(guard, condition); });
  }

  // The condition that a linear side runs from its first value to its last without wrapping.
  Expr is_steady(const Expr& side) const {
    constexpr int64_t steepest = 1 << 20;
    if (side.type() != ir::Scalar::int32 && side.type() != ir::Scalar::int64) return {};
    const Expr first = lanes_.at(side, 0);
    const auto slope = ir::as_integer(lanes_.outside.simplify(lanes_.at(side, 1) - first));
    if (!slope || *slope > steepest || *slope < -steepest) return {};
    const Expr line = first + ir::cast(side.type(), lanes_.index) * *slope;
    if (!ir::is_constant(lanes_.inside.simplify(side - line), 0)) return {};
    const Expr last = lanes_.at(side, lanes_.count - 1);
    return *slope < 0 ? last <= first : first <= last;
  }

  void consider(const Expr& condition) {
    if (condition.is(ExprKind::logical_and)) {
      consider(condition.operand(0));
      return consider(condition.operand(1));
    }
    if (!condition.is(ExprKind::less) && !condition.is(ExprKind::less_equal)) return;
    if (condition->reads_memory || lanes_.is_invariant(condition) || !lanes_.depends_only_on_lane(condition)) return;
    if (is_known(condition)) return;
    const Expr left = is_steady(condition.operand(0));
    const Expr right = is_steady(condition.operand(1));
    if (!left.defined() || !right.defined()) return;
    guards_.push_back(condition);
    all_pass_ = all_pass_ && lanes_.at(condition, 0) && lanes_.at(condition, lanes_.count - 1) && left && right;
  }

  const Lanes& lanes_;
  std::vector<Expr> guards_;
  Expr all_pass_ = ir::boolean(true);
};

}  // namespace

std::optional<Version> unguarded_version(const Lanes& lanes) {
  return lanes.count < 2 ? std::nullopt : GuardFinder(lanes).run();
}

}  // namespace tilewright::passes::vectors
