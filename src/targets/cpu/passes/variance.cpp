#include "targets/cpu/passes/variance.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {

bool counts_each_thread(const ir::Op& op) {
  return op.is(ir::ops::atomic) || op.is(ir::ops::print) || op.is(ir::ops::shuffle) || op.is(ir::ops::vote);
}

Variance::Variance(const ir::Kernel& kernel, passes::BufferSet replicated)
    : threads_(kernel.threads), replicated_(std::move(replicated)), variables_{kernel.thread_index->id} {
  find_homes(kernel.body, nullptr);
  for (size_t known = 0; known != variables_.size() + storage_.size();) {
    known = variables_.size() + storage_.size();
    visit(kernel.body, {});
  }
}

bool Variance::varies(const ir::Expr& value) const {
  return ir::any_node(value, [&](const ir::Expr& node) {
    return node->buffer ? varies(node->buffer) : node.is(ir::ExprKind::variable) && variables_.contains(node->id);
  });
}

bool Variance::has_varying_operand(const ir::Op& op) const {
  bool found = std::ranges::any_of(op.regions, [&](const ir::Region& place) { return varies(place.buffer); });
  ir::for_each_expr(op, [&](const ir::Expr& value) { found = found || varies(value); });
  return found;
}

bool Variance::is_divergent(const ir::Op& loop) const {
  const auto is_exit = [](const ir::Op& op) { return op.is(ir::ops::exit_thread); };
  return has_varying_operand(loop) || has_divergent_jump(loop.body(), false) ||
         (has_divergent_exit_ && ir::any_op(loop.body(), is_exit));
}

bool Variance::has_divergent_jump(const ir::Block& block, bool is_divergent) const {
  return std::ranges::any_of(block, [&](const ir::Op& op) {
    if (ir::is_loop_jump(op)) return is_divergent;
    if (op.blocks.empty() || is_loop(op)) return false;
    const bool diverges = is_divergent || op.is(ir::ops::team) || has_varying_operand(op);
    return std::ranges::any_of(op.blocks, [&](const ir::Block& inner) { return has_divergent_jump(inner, diverges); });
  });
}

void Variance::find_homes(const ir::Block& block, const ir::Op* parallel) {
  const auto note = [&](const ir::Buffer& buffer) {
    if (!buffer || buffer->space != ir::Space::local) return;
    const auto [entry, is_new] = homes_.emplace(ir::storage_of(buffer), parallel);
    if (entry->second != parallel) entry->second = nullptr;
  };
  for (const ir::Op& op : block) {
    for (const ir::Region& region : op.regions) note(region.buffer);
    ir::for_each_expr(op, [&](const ir::Expr& value) {
      ir::for_each_node(value, [&](const ir::Expr& node) { note(node->buffer); });
    });
    for (const ir::Block& inner : op.blocks) find_homes(inner, op.is(ir::ops::parallel) ? &op : parallel);
  }
}

void Variance::visit_writes(const ir::Op& op, Control control) {
  const bool differs = control.is_divergent || counts_each_thread(op) || has_varying_operand(op);
  if (op.is(ir::ops::bind_pointer) && has_varying_operand(op)) storage_.insert(op.regions[0].buffer);
  for (size_t index = 0; index < op.regions.size(); ++index) {
    if (op.info->access_to(index) < ir::Access::write) continue;
    const ir::Buffer& storage = ir::storage_of(op.regions[index].buffer);
    if (storage->space == ir::Space::local) {
      const bool outlives_parallel = control.parallel != homes_.at(storage);
      if (differs || control.is_in_team || outlives_parallel) storage_.insert(storage);
    } else if (differs && control.parallel == nullptr && replicated_.contains(storage)) {
      storage_.insert(storage);
    }
  }
}

void Variance::visit(const ir::Block& block, Control control) {
  for (const ir::Op& op : block) {
    if (!op.regions.empty()) visit_writes(op, control);
    if (op.is(ir::ops::exit_thread) && (control.is_divergent || control.is_in_team || control.parallel != nullptr)) {
      has_divergent_exit_ = true;
    }
    if (op.blocks.empty()) {
      const bool is_per_thread =
          counts_each_thread(op) && (control.parallel == nullptr || op.info->scope == ir::Scope::warp);
      if (!is_per_thread && !has_varying_operand(op)) continue;
      for (const ir::Expr& result : op.results) variables_.insert(result->id);
      continue;
    }
    Control inner = control;
    if (op.is(ir::ops::parallel)) {
      inner = {.parallel = &op};
    } else if (op.is(ir::ops::team)) {
      inner.is_in_team = control.is_in_team || op.attributes.integer("count") != threads_;
    } else if (has_varying_operand(op) || (is_loop(op) && has_divergent_jump(op.body(), false))) {
      inner.is_divergent = true;
    }
    for (const ir::Block& body : op.blocks) visit(body, inner);
  }
}

}  // namespace tilewright::cpu
