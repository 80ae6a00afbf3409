// Only copies and products reach the cube's memories, so there a T.Parallel that moves or clears boxes is one of those.
//
//   parallel i, j: a[i, j] = x[top + i, j]   =>   copy x[top +: 64, 0 +: 32] -> a
//
// Iterations are independent, so each store of the body may run for all of them before the next.
#include <algorithm>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Region;

class CubeLoop {
 public:
  CubeLoop(const Op& loop, const arith::Facts& facts, const LoweredKernel& kernel)
      : loop_(loop), facts_(facts), kernel_(kernel) {}

  std::optional<Block> run() {
    Block body = loop_.body();
    bool has_stored = false;
    for (Op& op : body) {
      if (op.is(ir::ops::let) && !may_change(op.operands[0])) {
        ir::substitute(body, {{op.results[0], op.operands[0]}});
      } else if (op.is(ir::ops::store) && (add_copy(op) || add_clearing(op))) {
        has_stored = true;
      } else {
        return std::nullopt;
      }
    }
    return has_stored ? std::optional(std::move(result_)) : std::nullopt;
  }

 private:
  bool may_change(const Expr& value) const {
    return ir::any_node(value, [&](const Expr& node) {
      return node->buffer && std::ranges::any_of(loop_.body(), [&](const Op& op) {
               return op.is(ir::ops::store) && ir::storage_of(op.regions[0].buffer) == ir::storage_of(node->buffer);
             });
    });
  }

  // The box that an element sweeps, if each of the loop's indices runs along an axis of its own, in order.
  std::optional<Region> swept_box(const ir::Buffer& buffer, const std::vector<Expr>& indices) const {
    Region box{buffer, indices, std::vector<Expr>(indices.size(), 1)};
    size_t level = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (level < loop_.results.size() && ir::uses(indices[axis], loop_.results[level])) {
        box.starts[axis] = facts_.simplify(indices[axis] - loop_.results[level]);
        box.extents[axis] = loop_.operands[level++];
      }
      if (std::ranges::any_of(loop_.results, [&](const Expr& index) { return ir::uses(box.starts[axis], index); }))
        return std::nullopt;
    }
    return level == loop_.results.size() ? std::optional(box) : std::nullopt;
  }

  // A copy is cut off at the far edges of a tensor only. Before an axis it would reach the rows of the plane above.
  void require_no_halo(const Region& box, const ir::Span& span) {
    if (box.buffer->space != ir::Space::global) return;
    for (size_t axis = 0; axis < box.starts.size(); ++axis) {
      const Expr& start = box.starts[axis];
      if (ir::is_constant(box.extents[axis], 1) || facts_.prove(start >= 0)) continue;
      const std::string message =
          format("this loop is a copy, which cannot start before axis {} of `{}`", axis, box.buffer->name);
      if (facts_.prove(start < 0))
        throw ir::CompileError(span, "{}", message).hint("leave the first iterations out, or prepare the values in UB");
      result_.push_back(
          Op(ir::ops::assertion, {}, {start >= 0 || box.extents[axis] <= 0}, {{"message", message}}, span));
    }
  }

  // Later passes repeat and move the bounds of a copy, so they must not read memory.
  Region settled(Region box, const ir::Span& span) {
    for (std::vector<Expr>* bounds : {&box.starts, &box.extents}) {
      for (Expr& bound : *bounds) {
        if (!bound->reads_memory) continue;
        result_.push_back(ir::make_let(ir::variable("bound", bound.type()), bound, span));
        bound = result_.back().results[0];
      }
    }
    require_no_halo(box, span);
    return box;
  }

  bool add_copy(const Op& store) {
    const Expr& stored = store.operands[0];
    const Expr& value = stored.is(ir::ExprKind::cast) && stored.type().is_float() ? stored.operand(0) : stored;
    if (!value.is(ir::ExprKind::load)) return false;
    const Memory from = kernel_.memory_of(value->buffer);
    const Memory to = kernel_.memory_of(store.regions[0].buffer);
    if (from != Memory::l0c && from != Memory::l1 && to != Memory::l1) return false;
    const std::optional<Region> source = swept_box(value->buffer, value->operands);
    const std::optional<Region> target = swept_box(store.regions[0].buffer, store.regions[0].starts);
    if (!source || !target) return false;
    Op copy(ops::copy, {settled(*source, store.span), settled(*target, store.span)}, {}, {}, store.span);
    if (from == Memory::global) copy.operands = {ir::zero(stored.type())};  // As a load past a tensor's edge gives.
    result_.push_back(std::move(copy));
    return true;
  }

  bool add_clearing(const Op& store) {
    const Region& point = store.regions[0];
    const Expr& value = store.operands[0];
    if (kernel_.memory_of(point.buffer) != Memory::l0c || !ir::same(value, ir::zero(value.type()))) return false;
    const std::optional<Region> box = swept_box(point.buffer, point.starts);
    if (!box || box->extents.size() != 2) return false;
    Op fill(ir::ops::fill, {settled(*box, store.span)}, {value}, {}, store.span);
    result_.push_back(std::move(fill));
    return true;
  }

  const Op& loop_;
  const arith::Facts& facts_;
  const LoweredKernel& kernel_;
  Block result_;
};

void lower_cube_loops_in(Block& block, arith::Facts facts, const LoweredKernel& kernel) {
  Block result;
  for (Op& op : block) {
    for (size_t index = 0; index < op.blocks.size() && !op.is(ops::vector_function); ++index) {
      lower_cube_loops_in(op.blocks[index], facts.inside(op, index), kernel);
    }
    facts.step_over(op);
    std::optional<Block> tiles = op.is(ir::ops::parallel) ? CubeLoop(op, facts, kernel).run() : std::nullopt;
    tiles ? ir::append(result, std::move(*tiles)) : result.push_back(std::move(op));
  }
  block = std::move(result);
}

}  // namespace

void lower_cube_loops(LoweredKernel& kernel, const ir::Program& program) {
  lower_cube_loops_in(kernel.kernel.body, arith::Facts(program, kernel.kernel), kernel);
}

}  // namespace tilewright::ascend
