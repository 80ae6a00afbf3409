// The cube does its work once for each vector core on whose index that work depends, and copies to that core's UB.
//
//   if vid == turn:              for core in 0..2:
//     move c -> s         =>       if core == turn:
//     function [s]                   if core == 0: move c -> s {vector_core=0}  else: move c -> s {vector_core=1}
//                                    if vid == core: function [s]
//
// Both vector cores go through that loop too, each skipping the other's work, which keeps the counts of their flags and
// versions equal to the cube's. So every core needs both values of what differs: a variable gets two twins, and a local
// one more axis. A copy from L0C to UB that names no core goes to both.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/divergence.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;

class CoreChooser {
 public:
  explicit CoreChooser(LoweredKernel& kernel)
      : kernel_(kernel), divergence_(kernel), own_index_(kernel.kernel.block_index[1]) {
    for (const int64_t core : {0, 1}) values_[core][own_index_] = ir::cast(own_index_.type(), core);
  }

  void run() {
    Block& body = kernel_.kernel.body;
    if (!ir::any_op(body, [&](const Op& op) { return is_repeated(op); })) return;
    for (size_t count = SIZE_MAX; count != doubled_.size();) {
      count = doubled_.size();
      find_doubled_locals(body);
    }
    ir::rewrite_accesses(body, [&](ir::Region region) {
      const auto found = doubled_.find(region.buffer);
      if (found == doubled_.end()) return region;
      region.buffer = found->second;
      region.starts.insert(region.starts.begin(), own_index_);
      if (!region.is_point()) region.extents.insert(region.extents.begin(), 1);
      return region;
    });
    route(body);
  }

 private:
  bool is_unrouted(const Op& op) const {
    return op.is(ops::move) && !op.attributes.has("vector_core") &&
           kernel_.memory_of(op.regions[0].buffer) == Memory::l0c &&
           kernel_.memory_of(op.regions[1].buffer) == Memory::ub;
  }

  bool stores_doubled(const Op& op) const {
    return !core_of(op) && op.is(ir::ops::store) && std::ranges::any_of(doubled_, [&](const auto& entry) {
      return entry.first == op.regions[0].buffer || entry.second == op.regions[0].buffer;
    });
  }

  // Whether it must run once for each vector core.
  bool is_repeated(const Op& op) const {
    if (core_of(op) == Core::vector) return false;
    if (stores_doubled(op) || (is_unrouted(op) && is_on(kernel_, "auto_cross_flags"))) return true;
    return divergence_.differs(op) && ir::any_op_within(op, [&](const Op& inner) {
             return core_of(inner) == Core::cube || stores_doubled(inner);
           });
  }

  void find_doubled_locals(const Block& block) {
    for (const Op& op : block) {
      if (op.is(ir::ops::let)) definitions_[op.results[0]] = op.operands[0];
      if (is_repeated(op)) {
        add_locals_of(op);
      } else if (core_of(op) != Core::vector) {
        for (const Block& inner : op.blocks) find_doubled_locals(inner);
      }
    }
  }

  void add_locals_of(const Op& op) {
    if (core_of(op) == Core::vector) return;
    if (op.is(ir::ops::store)) add_local(op.regions[0].buffer);
    ir::for_each_expr(op, [&](const Expr& value) { add_locals_of(value); });
    for (const Block& block : op.blocks) {
      for (const Op& inner : block) add_locals_of(inner);
    }
  }

  void add_locals_of(const Expr& value) {
    ir::for_each_node(value, [&](const Expr& node) {
      if (node->buffer) add_local(node->buffer);
      if (!node.is(ir::ExprKind::variable)) return;
      if (const auto definition = definitions_.extract(node)) add_locals_of(definition.mapped());
    });
  }

  void add_local(const Buffer& local) {
    if (local->space != ir::Space::local || !divergence_.differs(local) || doubled_.contains(local)) return;
    if (local->base)
      throw ir::CompileError(local->span, "the cube cannot follow a view that differs between the vector cores");
    ir::BufferNode both = *local;
    both.shape.insert(both.shape.begin(), 2);
    doubled_[local] = ir::make_buffer(both);
  }

  // The simplifier drops the twins that nothing needs.
  void route(Block& block) {
    Block result;
    for (Op& op : block) {
      if (op.is(ir::ops::let) && !core_of(op) && divergence_.differs(op.results[0])) {
        for (ir::Substitution& values : values_) {
          const Expr twin = ir::variable(op.results[0]->name, op.results[0].type());
          result.push_back(ir::make_let(twin, ir::substitute(op.operands[0], values), op.span));
          values[op.results[0]] = twin;
        }
      } else if (is_repeated(op)) {
        op = for_each_core(std::move(op));
      } else if (core_of(op) != Core::vector) {
        for (Block& inner : op.blocks) route(inner);
      }
      result.push_back(std::move(op));
    }
    block = std::move(result);
  }

  // A loop that one core leaves early is run twice, which would repeat what the cube does there for both.
  void refuse_common_work(const Op& op) const {
    bool has_own_reason = false;
    ir::for_each_expr(op, [&](const Expr& value) { has_own_reason = has_own_reason || divergence_.differs(value); });
    if (has_own_reason || is_unrouted(op)) return;
    if (core_of(op) == Core::cube && op.blocks.empty()) {
      throw ir::CompileError(op.span, "this is for both vector cores, but one of them may leave its loop alone")
          .hint("put that core's work under an `if`, in place of the jump");
    }
    for (const Block& block : op.blocks) {
      for (const Op& inner : block) refuse_common_work(inner);
    }
  }

  Op for_each_core(Op op) const {
    refuse_common_work(op);
    const ir::Span span = op.span;
    const Expr core = ir::variable("core", own_index_.type());
    ir::Substitution chosen;
    for (const auto& [variable, first] : values_[0]) {
      chosen[variable] = ir::select(ir::equal(core, 0), first, values_[1].at(variable));
    }
    chosen[own_index_] = core;
    Block body{std::move(op)};
    confine(body, core, chosen);
    return ir::make_loop(core, ir::cast(core.type(), 2), std::move(body), "serial", span);
  }

  void confine(Block& block, const Expr& core, const ir::Substitution& chosen) const {
    const Expr is_mine = ir::equal(own_index_, core);
    for (Op& op : block) {
      if (core_of(op) == Core::vector && op.is(ir::ops::let)) {
        op.operands[0] = ir::select(is_mine, op.operands[0], ir::zero(op.results[0].type()));
      } else if (core_of(op) == Core::vector) {
        op = ir::make_branch(is_mine, {op}, {}, op.span);
        set_core(op, Core::vector);
      } else {
        ir::edit_each_expr(op, [&](const Expr& value) { return ir::substitute(value, chosen); });
        for (Block& inner : op.blocks) confine(inner, core, chosen);
        if (!is_unrouted(op)) continue;
        Op second = op;
        second.attributes.set("vector_core", 1);
        op = ir::make_branch(ir::equal(core, 0), {op}, {second}, second.span);
        set_core(op, Core::cube);
      }
    }
  }

  LoweredKernel& kernel_;
  Divergence divergence_;
  Expr own_index_;
  std::array<ir::Substitution, 2> values_;  // What the variables that differ are on each core.
  ir::Substitution definitions_;            // Those not yet searched for locals.
  std::map<Buffer, Buffer, ir::BufferOrder> doubled_;
};

}  // namespace

void route_to_vector_cores(LoweredKernel& kernel) {
  const bool has_two = !ir::is_constant(kernel.kernel.grid[1], 1);
  if (has_two && kernel.kernel.attributes.text("dialect") == "mainline") CoreChooser(kernel).run();
}

}  // namespace tilewright::ascend
