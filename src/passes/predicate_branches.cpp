#include "passes/predicate_branches.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/shared_accesses.h"

namespace tilewright::passes {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;
namespace ops = ir::ops;

class Predicator {
 public:
  Predicator(ir::Kernel& kernel, const std::set<const Op*>& branches)
      : kernel_(kernel), original_(kernel), views_(original_), branches_(branches) {}

  void visit(Block& block, ir::Team team) {
    Block result;
    for (Op& op : block) {
      if (branches_.contains(&op)) {
        take_apart(std::move(op), ir::boolean(true), views_.of(team), result);
        continue;
      }
      for (Block& inner : op.blocks) visit(inner, op.is(ops::team) ? threads_of(op) : team);
      result.push_back(std::move(op));
    }
    block = std::move(result);
  }

 private:
  void take_apart(Op branch, const Expr& is_active, const Uniformity& view, Block& result) {
    const Expr taken = ir::variable("taken", ir::Scalar::boolean);
    result.push_back(ir::make_let(taken, is_active && branch.operands[0], branch.span));
    for (Op& op : branch.blocks[0]) predicate(std::move(op), taken, view, result);
    for (Op& op : branch.blocks[1]) predicate(std::move(op), is_active && !taken, view, result);
  }

  void predicate(Op op, const Expr& is_active, const Uniformity& view, Block& result) {
    const ir::Span span = op.span;
    if (op.is(ops::let)) {
      Expr& value = op.operands[0];
      if (value->reads_memory) value = ir::select(is_active, value, ir::zero(value.type()));
      return result.push_back(std::move(op));
    }
    if (can_predicate_within(op, view) && ir::any_op_within(op, &touches_shared_memory)) {
      if (op.is(ops::branch)) return take_apart(std::move(op), is_active, view, result);
      for (Op& inner : std::exchange(op.body(), {})) predicate(std::move(inner), is_active, view, op.body());
      return result.push_back(std::move(op));
    }
    Block guarded;
    Block after;
    for (size_t index = 0; op.blocks.empty() && index < op.results.size(); ++index) {
      const Expr outer = std::exchange(op.results[index], ir::variable("result", op.results[index].type()));
      const ir::Buffer held = kernel_.buffers.emplace_back(ir::make_buffer({.name = outer->name,
                                                                            .element = outer.type(),
                                                                            .space = ir::Space::local,
                                                                            .shape = {1},
                                                                            .origin = ir::Origin::compiler}));
      guarded.push_back(ir::make_store(held, {0}, op.results[index], span));
      after.push_back(ir::make_let(outer, ir::select(is_active, ir::load(held, {0}), ir::zero(outer.type())), span));
    }
    guarded.insert(guarded.begin(), std::move(op));
    result.push_back(ir::make_branch(is_active, std::move(guarded), {}, span));
    ir::append(result, std::move(after));
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  TeamViews views_;
  const std::set<const Op*>& branches_;
};

}  // namespace

bool can_predicate(const Op& branch) {
  return branch.is(ops::branch) && !ir::any_op_within(branch, [](const Op& op) {
           return uses_own_barrier(op) || op.is(ops::team) || op.is(ops::atomic_load) || op.is(ops::bind_pointer);
         });
}

bool can_predicate_within(const Op& op, const Uniformity& view) {
  if (op.is(ops::branch)) return true;
  const auto is_jump = [](const Op& inner) { return ir::is_loop_jump(inner); };
  return op.is(ops::loop) && op.attributes.text("kind") != "vectorized" && !op.operands[0]->reads_memory &&
         view.is_uniform(op.operands[0]) && !ir::any_op(op.body(), is_jump);
}

void predicate_branches(ir::Kernel& kernel, const std::set<const Op*>& branches) {
  Predicator(kernel, branches).visit(kernel.body, threads_of(kernel));
  // A variable that has left its branch must not meet another definition of itself.
  std::set<uint64_t> defined;
  const auto redefines = [&](const Op& op) {
    return std::ranges::any_of(op.results, [&](const Expr& result) { return !defined.insert(result->id).second; });
  };
  if (ir::any_op(kernel.body, redefines)) kernel.body = ir::clone(kernel.body);
}

}  // namespace tilewright::passes
