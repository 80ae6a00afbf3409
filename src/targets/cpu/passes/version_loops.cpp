// Only the rows at the edge of a tensor, or across the diagonal of a mask, need their tests.
//
//   for j in 0..64:                            if first < n - 63:
//     s[j] = a[first + j] if                     for j in 0..64: s[j] = a[first + j]
//            first + j < n else 0      =>      else:
//                                                (the loop as it was)
//
// Both sides of such a comparison are linear in the index, so it holds on every trip if it holds on the worst one.
// That one is computed in 64 bits, and a side that could wrap on the way there is tested for that too.
#include <algorithm>
#include <limits>
#include <set>

#include "arith/facts.h"
#include "arith/linear.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t shortest_versioned_loop = 8;
constexpr int64_t steepest_slope = int64_t{1} << 24;  // Times an int32 extent, this stays far inside 64 bits.

ir::Expr widened(const ir::Expr& value) { return ir::cast(ir::Scalar::int64, value); }

// start + slope * index.
struct Line {
  ir::Expr start;
  int64_t slope = 0;
};

class Versioner {
 public:
  Versioner(const ir::Op& loop, const arith::Facts& facts)
      : index_(loop.results[0]), last_(widened(loop.operands[0]) - 1), facts_(facts) {
    ir::for_each_op_within(loop, [&](const ir::Op& op) {
      for (const ir::Expr& result : op.results) inner_variables_.insert(result->id);
    });
    ir::for_each_op(loop.body(), [&](const ir::Op& op) {
      if (op.is(ir::ops::branch)) consider(op.operands[0]);
      ir::for_each_expr(op, [&](const ir::Expr& value) {
        ir::for_each_node(value, [&](const ir::Expr& node) {
          if (node.is(ir::ExprKind::select)) consider(node.operand(0));
        });
      });
    });
  }

  ir::Op version(ir::Op loop) const {
    if (decided_.empty()) return loop;
    ir::Block interior{loop};
    ir::rewrite_exprs(interior[0].body(),
                      [&](const ir::Expr& node) { return decided_.contains(node) ? ir::boolean(true) : node; });
    const ir::Span span = loop.span;
    return ir::make_branch(test_, ir::clone(interior), {std::move(loop)}, span);
  }

 private:
  void consider(const ir::Expr& condition) {
    if (condition.is(ir::ExprKind::logical_and)) {
      for (const ir::Expr& part : condition->operands) consider(part);
      return;
    }
    const bool is_order = condition.is(ir::ExprKind::less) || condition.is(ir::ExprKind::less_equal);
    if (!is_order || condition->reads_memory || decided_.contains(condition)) return;
    const ir::Type type = condition.operand(0).type();
    if (type != ir::Scalar::int32 && type != ir::Scalar::int64) return;
    const std::optional<Line> left = line_of(condition.operand(0));
    const std::optional<Line> right = line_of(condition.operand(1));
    if (!left || !right) return;

    const int64_t closing = std::max<int64_t>(left->slope - right->slope, 0);
    ir::Expr test = ir::binary(condition->kind, left->start, right->start - last_ * closing);
    if (type == ir::Scalar::int32) {
      using Limits = std::numeric_limits<int32_t>;
      if (left->slope < 0) test = test && left->start + last_ * left->slope >= Limits::min();
      if (right->slope > 0) test = test && right->start + last_ * right->slope <= Limits::max();
    }
    // A test that can never pass would take the fast version away from all the others.
    const ir::Expr all_tests = facts_.simplify(test_ && test);
    if (ir::is_constant(all_tests, 0)) return;
    test_ = all_tests;
    decided_.insert(condition);
  }

  std::optional<Line> line_of(const ir::Expr& side) const {
    Line line;
    for (const arith::Term& term : arith::linear_form(side).terms) {
      const bool is_index = ir::same(term.atom, index_) || ir::same(term.atom, widened(index_));
      if (is_index && std::abs(term.coefficient) <= steepest_slope) {
        line.slope += term.coefficient;
      } else if (ir::any_node(term.atom, [&](const ir::Expr& node) { return inner_variables_.contains(node->id); })) {
        return std::nullopt;
      }
    }
    line.start = widened(ir::substitute(side, {{index_, ir::zero(index_.type())}}));
    return line;
  }

  ir::Expr index_;
  ir::Expr last_;
  const arith::Facts& facts_;
  std::set<uint64_t> inner_variables_;
  std::set<ir::Expr, ir::ExprOrder> decided_;
  ir::Expr test_ = ir::boolean(true);
};

bool is_worth_versioning(const ir::Op& op) {
  return is_innermost_loop(op) && op.results[0].type() == ir::Scalar::int32 && !op.operands[0]->reads_memory &&
         ir::as_integer(op.operands[0]).value_or(shortest_versioned_loop) >= shortest_versioned_loop;
}

void version_block(ir::Block& block, arith::Facts facts) {
  for (ir::Op& op : block) {
    if (is_worth_versioning(op)) {
      const Versioner versioner(op, facts);
      op = versioner.version(std::move(op));
      continue;
    }
    for (size_t index = 0; index < op.blocks.size(); ++index) version_block(op.blocks[index], facts.inside(op, index));
    facts.step_over(op);
  }
}

}  // namespace

void version_loops(ir::Kernel& kernel, const ir::Program& program) {
  version_block(kernel.body, arith::Facts(program, kernel));
}

}  // namespace tilewright::cpu
