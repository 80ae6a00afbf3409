// Simplifies every expression under the facts that hold there, and removes what is left with nothing to do.
//
//   for i in 0..1:                         for j in 0..96:
//     let row = i * 8                        s[j] = 0.0
//     for j in 0..96:               =>
//       if j < 128: s[row + j] = 0.0
//
// Expressions have no effects, so dropping one is unobservable. A condition that cannot be decided
// stays: a missed proof costs a comparison, never a wrong result.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "passes/passes.h"

namespace tilewright::passes {
namespace {

using arith::Facts;
using ir::Block;
using ir::Expr;
using ir::Op;
namespace ops = ir::ops;

// Whether a `break` or a `continue` in the block belongs to the loop around it.
bool has_loop_jump(const Block& block) {
  return std::ranges::any_of(block, [](const Op& op) {
    if (ir::is_serial_loop(op)) return false;
    return ir::is_loop_jump(op) || std::ranges::any_of(op.blocks, has_loop_jump);
  });
}

// A loop with {async} is how the vectorizer is told that a move may be asynchronous, even a move of one element.
bool is_single_trip(const Op& loop) {
  return ir::is_constant(loop.operands[0], 1) && !loop.attributes.flag("async") && !has_loop_jump(loop.body());
}

bool runs_nothing(const Op& op, const Facts& facts) {
  if (!op.is(ops::loop) && !op.is(ops::parallel) && !op.is(ops::while_loop)) return false;
  return std::ranges::any_of(op.operands, [&](const Expr& extent) {
    return ir::is_constant(extent, 0) || (extent.type().is_signed() && facts.prove(extent < 1));
  });
}

// An annotation is about the whole kernel, even if it is written in code that never runs.
void keep_annotations(const Block& dead, Block& result) {
  ir::for_each_op(dead, [&](const Op& op) {
    if (op.is(ops::annotate_layout) || op.is(ops::annotate_safe_value)) result.push_back(op);
  });
}

void simplify_into(Block& result, Block block, Facts& facts);

// The block's variables are renewed: a later block may define the same ones, and they are now in its scope.
void splice(Block& result, Block block, Facts& facts) {
  // The shape of a tensor made from a pointer may name one of them, and would be left behind.
  const auto binds_pointer = [](const Op& op) { return op.is(ops::bind_pointer); };
  const auto defines = [](const Op& op) { return op.blocks.empty() && !op.results.empty(); };
  if (std::ranges::any_of(block, defines) && !ir::any_op(block, binds_pointer)) block = ir::clone(block);
  simplify_into(result, std::move(block), facts);
}

void simplify_into(Block& result, Op op, Facts& facts) {
  if (op.is(ops::annotate_layout)) return result.push_back(std::move(op));
  ir::edit_each_expr(op, [&](const Expr& value) { return facts.simplify(value); });

  if (op.is(ops::branch) && ir::as_integer(op.operands[0])) {
    const size_t taken = op.operands[0]->integer != 0 ? 0 : 1;
    keep_annotations(op.blocks[1 - taken], result);
    return splice(result, std::move(op.blocks[taken]), facts);
  }
  if (runs_nothing(op, facts)) return keep_annotations(op.body(), result);
  if (op.is(ops::loop) && is_single_trip(op)) {
    ir::substitute(op.body(), {{op.results[0], ir::zero(op.results[0].type())}});
    return splice(result, std::move(op.body()), facts);
  }
  if ((op.is(ops::assertion) || op.is(ops::assume)) && ir::is_constant(op.operands[0], 1)) return;

  for (size_t index = 0; index < op.blocks.size(); ++index) {
    if (op.blocks[index].empty()) continue;
    Facts inner = facts.inside(op, index);
    simplify_into(op.blocks[index], std::exchange(op.blocks[index], {}), inner);
  }
  facts.step_over(op);
  result.push_back(std::move(op));
}

void simplify_into(Block& result, Block block, Facts& facts) {
  for (Op& op : block) simplify_into(result, std::move(op), facts);
}

// Walks backward, so that every use of a variable has been seen by the time its definition is.
class Sweeper {
 public:
  void sweep(Block& block) {
    Block kept;
    kept.reserve(block.size());
    for (size_t index = block.size(); index-- > 0;) {
      Op& op = block[index];
      for (Block& inner : op.blocks) sweep(inner);
      if (is_idle(op)) continue;
      if (op.is(ops::branch) && op.blocks[0].empty()) {
        op.operands[0] = Facts().simplify(!op.operands[0]);
        std::swap(op.blocks[0], op.blocks[1]);
      }
      note_uses(op);
      kept.push_back(std::move(op));
    }
    std::ranges::reverse(kept);
    block = std::move(kept);
  }

  bool is_used(const ir::Buffer& buffer) const { return buffers_.contains(buffer); }

 private:
  bool is_idle(const Op& op) const {
    if (op.is(ops::let)) return !variables_.contains(op.results[0]->id);
    const bool is_container = op.is(ops::loop) || op.is(ops::parallel) || op.is(ops::branch) || op.is(ops::group);
    return is_container && std::ranges::all_of(op.blocks, &Block::empty);
  }

  void note_uses(const Op& op) {
    for (const ir::Region& region : op.regions) note_use(region.buffer);
    ir::for_each_expr(op, [&](const Expr& value) { note_uses(value); });
  }

  void note_uses(const Expr& value) {
    if (value.is(ir::ExprKind::variable)) variables_.insert(value->id);
    if (value->buffer) note_use(value->buffer);
    for (const Expr& operand : value->operands) note_uses(operand);
  }

  // A tensor made from a pointer may have a shape that the kernel computes.
  void note_use(const ir::Buffer& buffer) {
    if (!buffers_.insert(buffer).second) return;
    for (const Expr& extent : buffer->shape) note_uses(extent);
    for (const Expr& stride : buffer->strides) note_uses(stride);
    if (buffer->base) note_use(buffer->base);
  }

  std::unordered_set<uint64_t> variables_;
  BufferSet buffers_;
};

}  // namespace

void simplify(ir::Kernel& kernel, const ir::Program& program) {
  Facts facts(program, kernel);
  simplify_into(kernel.body, std::exchange(kernel.body, {}), facts);
  Sweeper sweeper;
  sweeper.sweep(kernel.body);
  std::erase_if(kernel.buffers, [&](const ir::Buffer& buffer) { return !sweeper.is_used(buffer); });
}

}  // namespace tilewright::passes
