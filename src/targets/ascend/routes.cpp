// A copy from L0C to UB under a branch on the vector core's index goes to the cores that take the branch.
//
//   if vid == turn:              for core in 0..2:
//     move c -> s         =>       if core == turn:
//     function [s]                   if core == 0: move c -> s {vector_core=0}  else: move c -> s {vector_core=1}
//                                    if vid == core: function [s]
//
// The cube has no such index, so it goes through the branch once for each core. So do both vector cores, each skipping
// the other's work, which keeps the counts of their flags and versions equal to the cube's.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;

class CoreChooser {
 public:
  explicit CoreChooser(LoweredKernel& kernel) : kernel_(kernel), own_index_(kernel.kernel.block_index[1]) {
    for (const int64_t core : {0, 1}) values_[core][own_index_] = ir::cast(own_index_.type(), core);
  }

  void run() {
    if (ir::any_op(kernel_.kernel.body, [&](const Op& op) { return is_unrouted(op); })) route(kernel_.kernel.body);
  }

 private:
  bool is_unrouted(const Op& op) const {
    return op.is(ops::move) && !op.attributes.has("vector_core") &&
           kernel_.memory_of(op.regions[0].buffer) == Memory::l0c &&
           kernel_.memory_of(op.regions[1].buffer) == Memory::ub;
  }

  bool differs(const Expr& value) const {
    return ir::any_node(value,
                        [&](const Expr& node) { return node.is(ir::ExprKind::variable) && values_[0].contains(node); });
  }

  // A value that differs between the cores gets a twin for each. The simplifier drops those that nothing needs.
  void route(Block& block) {
    Block result;
    for (Op& op : block) {
      if (op.is(ir::ops::let) && !core_of(op) && differs(op.operands[0])) {
        for (ir::Substitution& values : values_) {
          const Expr twin = ir::variable(op.results[0]->name, op.results[0].type());
          result.push_back(ir::make_let(twin, ir::substitute(op.operands[0], values), op.span));
          values[op.results[0]] = twin;
        }
      } else if (op.is(ir::ops::branch) && !core_of(op) && differs(op.operands[0]) &&
                 ir::any_op_within(op, [&](const Op& inner) { return is_unrouted(inner); })) {
        op = for_each_core(std::move(op));
      } else if (!core_of(op)) {
        for (Block& inner : op.blocks) route(inner);
      }
      result.push_back(std::move(op));
    }
    block = std::move(result);
  }

  Op for_each_core(Op branch) const {
    const ir::Span span = branch.span;
    const Expr core = ir::variable("core", own_index_.type());
    ir::Substitution chosen;
    for (const auto& [variable, first] : values_[0]) {
      chosen[variable] = ir::select(ir::equal(core, 0), first, values_[1].at(variable));
    }
    chosen[own_index_] = core;
    Block body{std::move(branch)};
    ir::substitute(body, chosen);
    confine(body, core);
    return ir::make_loop(core, ir::cast(core.type(), kernel_.kernel.grid[1]), std::move(body), "serial", span);
  }

  void confine(Block& block, const Expr& core) const {
    const Expr is_mine = ir::equal(own_index_, core);
    for (Op& op : block) {
      const std::optional<Core> runner = core_of(op);
      if (is_unrouted(op)) {
        Op second = op;
        second.attributes.set("vector_core", 1);
        op = ir::make_branch(ir::equal(core, 0), {op}, {second}, second.span);
        set_core(op, Core::cube);
      } else if (runner == Core::vector && op.is(ir::ops::let)) {
        op.operands[0] = ir::select(is_mine, op.operands[0], ir::zero(op.results[0].type()));
      } else if (runner == Core::vector) {
        op = ir::make_branch(is_mine, {op}, {}, op.span);
        set_core(op, Core::vector);
      } else if (!runner && (op.is(ir::ops::store) || op.is(ir::ops::break_loop) || op.is(ir::ops::continue_loop))) {
        throw ir::CompileError(op.span,
                               "the cube cannot follow this: only the vector core that it copies to comes here")
            .hint("assign variables, and leave loops, outside the branch on the vector core's index");
      } else {
        for (Block& inner : op.blocks) confine(inner, core);
      }
    }
  }

  LoweredKernel& kernel_;
  Expr own_index_;
  std::array<ir::Substitution, 2> values_;  // What the variables that differ are on each core.
};

}  // namespace

void route_to_vector_cores(LoweredKernel& kernel) {
  if (kernel.kernel.attributes.text("dialect") == "mainline") CoreChooser(kernel).run();
}

}  // namespace tilewright::ascend
