#include "targets/cuda/passes/walk.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"

namespace tilewright::cuda {

Place::Place(const ir::Kernel& kernel, const ir::Program& program) : facts(program, kernel), team{0, kernel.threads} {}

Place Place::inside(ir::Op& op, size_t block) const {
  Place inner = *this;
  inner.facts = facts.inside(op, block);
  inner.enclosing.push_back(&op);
  if (op.is(ir::ops::team)) inner.team = ir::threads_of(op);
  return inner;
}

ir::Op* Place::innermost(const ir::OpInfo& kind) const {
  const auto found = std::find_if(enclosing.rbegin(), enclosing.rend(), [&](const ir::Op* op) { return op->is(kind); });
  return found == enclosing.rend() ? nullptr : *found;
}

void walk(ir::Block& block, Place place, FunctionRef<void(ir::Op&, const Place&)> visit) {
  for (ir::Op& op : block) {
    visit(op, place);
    for (size_t index = 0; index < op.blocks.size(); ++index) walk(op.blocks[index], place.inside(op, index), visit);
    place.facts.step_over(op);
  }
}

void replace_ops(ir::Block& block, Place place, FunctionRef<Replacement(ir::Op&, const Place&)> replace) {
  // The block stays whole until its end, so that `replace` may look at the enclosing statements.
  std::vector<Replacement> replacements;
  for (ir::Op& op : block) {
    replacements.push_back(replace(op, place));
    if (replacements.back()) continue;
    for (size_t index = 0; index < op.blocks.size(); ++index)
      replace_ops(op.blocks[index], place.inside(op, index), replace);
    place.facts.step_over(op);
  }
  ir::Block rewritten;
  for (size_t index = 0; index < block.size(); ++index) {
    if (Replacement& replacement = replacements[index]) {
      ir::append(rewritten, std::move(*replacement));
    } else {
      rewritten.push_back(std::move(block[index]));
    }
  }
  block = std::move(rewritten);
}

void Edits::insert_before(const ir::Op& op, ir::Block block) { ir::append(edits_[&op].before, std::move(block)); }
void Edits::insert_after(const ir::Op& op, ir::Block block) { ir::append(edits_[&op].after, std::move(block)); }

void Edits::insert_first_after(const ir::Op& op, ir::Block block) {
  std::swap(edits_[&op].after, block);
  insert_after(op, std::move(block));
}

void Edits::remove(const ir::Op& op) { edits_[&op].is_removed = true; }

void Edits::apply(ir::Block& block) {
  ir::Block edited;
  for (ir::Op& op : block) {
    for (ir::Block& inner : op.blocks) apply(inner);
    auto entry = edits_.extract(&op);
    if (entry) ir::append(edited, std::move(entry.mapped().before));
    if (!entry || !entry.mapped().is_removed) edited.push_back(std::move(op));
    if (entry) ir::append(edited, std::move(entry.mapped().after));
  }
  block = std::move(edited);
}

void relist_buffers(ir::Kernel& kernel, const ir::Program& program) {
  passes::BufferSet named;  // In order of creation, so bases come first.
  for (const ir::Op& op : kernel.body) {
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
      named.insert(region.buffer);
      named.insert(ir::storage_of(region.buffer));
    });
  }
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) named.erase(parameter.buffer);
  }
  kernel.buffers.assign(named.begin(), named.end());
}

bool touches(const ir::Op& op, const ir::Buffer& storage) {
  bool found = false;
  ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
    found = found || ir::storage_of(region.buffer) == storage;
  });
  return found;
}

bool contains(const ir::Block& block, const ir::OpInfo& kind) {
  return ir::any_op(block, [&](const ir::Op& op) { return op.is(kind); });
}

bool has_address_taken(const ir::Kernel& kernel, const ir::Buffer& storage) {
  return ir::any_op(kernel.body, [&](const ir::Op& op) {
    return std::ranges::any_of(op.operands, [&](const ir::Expr& operand) {
      return ir::any_node(operand, [&](const ir::Expr& node) {
        return node.is(ir::ExprKind::address) && ir::storage_of(node->buffer) == storage;
      });
    });
  });
}

bool is_defined_within(const ir::Expr& value, const ir::Op& op) {
  return ir::any_op_within(op, [&](const ir::Op& inner) {
    return std::ranges::any_of(inner.results, [&](const ir::Expr& result) { return ir::uses(value, result); });
  });
}

bool may_jump_out(const ir::Op& op) {
  if (ir::is_serial_loop(op)) {
    return contains(op.body(), ir::ops::exit_thread);
  }
  return ir::is_jump(op) || std::ranges::any_of(op.blocks, [](const ir::Block& block) {
           return std::ranges::any_of(block, may_jump_out);
         });
}

}  // namespace tilewright::cuda
