#include "passes/uniformity.h"

#include <algorithm>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "ir/verify.h"

namespace tilewright::passes {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;
namespace ops = ir::ops;

// Data that varies with the thread may still turn out the same everywhere.
Variance through_data(Variance variance) { return std::min(variance, Variance::unknown); }

// The value of a `let`, or of a shuffle that hands one lane's function of the thread index to its warp.
Expr definition_in(const Op& op, const Expr& thread_index, FunctionRef<Expr(const Expr&)> expand) {
  if (op.is(ops::let)) return op.operands[0];
  if (!op.is(ops::shuffle) || op.attributes.text("mode") != "index" || !ir::as_integer(op.operands[1]) ||
      !ir::is_constant(op.operands[2], ir::Team::warp_size)) {
    return {};
  }
  const Expr value = expand(op.operands[0]);
  if (!value.defined()) return {};
  const Expr warp_size = ir::Team::warp_size;
  const Expr lane = ir::cast(ir::Scalar::int32, op.operands[1]) % warp_size;
  return ir::substitute(value, {{thread_index, thread_index / warp_size * warp_size + lane}});
}

}  // namespace

Uniformity::Uniformity(const ir::Kernel& kernel, ir::Team team) : team_(team), thread_index_(kernel.thread_index) {
  record_definitions(kernel);
  do {
    has_changed_ = false;
    for (const Op& op : kernel.body) visit(op, Variance::uniform, false);
  } while (has_changed_);
}

void Uniformity::record_definitions(const ir::Kernel& kernel) {
  // Sibling blocks may define one variable in different ways, and then it has no definition.
  ir::for_each_op(kernel.body, [&](const Op& op) {
    for (const Expr& result : op.results) {
      const Expr value = op.is(ops::let) ? op.operands[0] : Expr();
      const auto [place, is_new] = variables_.try_emplace(result->id, Variable{.definition = value});
      Variable& known = place->second;
      if (is_new || (value.defined() && known.definition.defined() && ir::same(value, known.definition))) continue;
      known = {.depth = -1};
    }
    for (size_t index = 0; index < op.regions.size(); ++index) {
      if (op.info->access_to(index) >= ir::Access::write)
        ++storage_[ir::storage_of(op.regions[index].buffer)->id].writes;
    }
  });
  constexpr int max_expanded_depth = 12;
  const auto expand = [&](const Expr& value) {
    const int depth = thread_only_depth(value);
    if (depth == 0 || depth > max_expanded_depth) return Expr();
    Expr expanded = value;
    for (int round = 0; round < depth; ++round) {
      expanded = ir::rewrite(
          expanded, [&](const Expr& node) { return definition_of(node).defined() ? definition_of(node) : node; });
    }
    return expanded;
  };
  ir::for_each_op(kernel.body, [&](const Op& op) {
    if (op.results.size() != 1 || variables_.at(op.results[0]->id).depth != 0) return;
    Variable& known = variables_.at(op.results[0]->id);
    known.definition = definition_in(op, thread_index_, expand);
    if (known.definition.defined()) known.depth = thread_only_depth(known.definition);
  });
}

// Zero if the value depends on anything else, or is too deep to evaluate by recursion.
int Uniformity::thread_only_depth(const Expr& value) const {
  if (value->buffer || value->reads_memory || value.type().is_float() || value.type().lanes != 1) return 0;
  int depth = 0;
  if (value.is(ExprKind::variable) && value.get() != thread_index_.get()) {
    const auto found = variables_.find(value->id);
    if (found == variables_.end() || found->second.depth <= 0) return 0;
    depth = found->second.depth;
  }
  for (const Expr& operand : value->operands) {
    const int inner = thread_only_depth(operand);
    if (inner == 0) return 0;
    depth = std::max(depth, inner);
  }
  return depth < ir::max_expression_depth ? depth + 1 : 0;
}

std::optional<int64_t> Uniformity::value_in(int64_t thread, const Expr& value) const {
  return arith::evaluate(value, [&](const Expr& variable) -> std::optional<int64_t> {
    if (variable.get() == thread_index_.get()) return thread;
    const Variable& known = variables_.at(variable->id);
    known.values.resize(team_.count);
    std::optional<int64_t>& remembered = known.values[thread - team_.first];
    if (!remembered) remembered = value_in(thread, known.definition);
    return remembered;
  });
}

bool Uniformity::is_same_throughout(const Expr& value) const {
  const std::optional<int64_t> last = value_in(team_.end() - 1, value);
  for (int64_t thread = team_.first; last && thread < team_.end() - 1; ++thread) {
    if (value_in(thread, value) != last) return false;
  }
  return last.has_value();
}

Variance Uniformity::of(const Expr& value) const {
  if (team_.count == 1 || value.is(ExprKind::constant)) return Variance::uniform;
  if (value.get() == thread_index_.get()) return Variance::thread;
  if (value.is(ExprKind::variable)) {
    const auto found = variables_.find(value->id);
    return found == variables_.end() ? Variance::uniform : found->second.variance;
  }
  Variance variance = Variance::uniform;
  for (const Expr& operand : value->operands) variance = std::max(variance, of(operand));
  if (value.is(ExprKind::load)) return std::max(through_data(variance), of(value->buffer));
  if (variance == Variance::thread && thread_only_depth(value) > 0 && is_same_throughout(value))
    return Variance::uniform;
  return variance;
}

Variance Uniformity::of(const ir::Buffer& buffer) const {
  const auto found = storage_.find(ir::storage_of(buffer)->id);
  if (found == storage_.end() || team_.count == 1) return Variance::uniform;
  // With several writes, the one that is read may be uniform.
  return found->second.writes > 1 ? through_data(found->second.variance) : found->second.variance;
}

Variance Uniformity::of_jumps(const ir::Block& block, Variance control) const {
  Variance variance = Variance::uniform;
  for (const Op& op : block) {
    if (ir::is_loop_jump(op)) variance = std::max(variance, control);
    if (ir::is_serial_loop(op) || op.is(ops::parallel) || (op.is(ops::team) && !threads_of(op).overlaps(team_)))
      continue;
    for (const ir::Block& inner : op.blocks) {
      if (!ir::any_op(inner, [](const Op& each) { return ir::is_loop_jump(each); })) continue;
      // Teams that each leave a loop by their own jump may well leave it together.
      const Variance decision = op.is(ops::team) ? through_data(of_control(op)) : of_control(op);
      variance = std::max(variance, of_jumps(inner, std::max(control, decision)));
    }
  }
  return variance;
}

Variance Uniformity::of_control(const Op& op) const {
  if (op.is(ops::team)) return threads_of(op).contains(team_) ? Variance::uniform : Variance::thread;
  if (op.is(ops::parallel)) return team_.count == 1 ? Variance::uniform : Variance::thread;
  if (op.is(ops::branch)) return of(op.operands[0]);
  if (ir::is_serial_loop(op)) return std::max(of(op.operands[0]), of_jumps(op.body(), Variance::uniform));
  return Variance::uniform;
}

std::optional<ThreadSet> Uniformity::threads_where(const Expr& condition, bool outcome) const {
  if (thread_only_depth(condition) == 0) return std::nullopt;
  ThreadSet threads;
  for (int64_t thread = team_.first; thread < team_.end(); ++thread) {
    const std::optional<int64_t> value = value_in(thread, condition);
    if (!value) return std::nullopt;
    if ((*value != 0) != outcome) continue;
    if (threads.count++ == 0) threads.hull.first = thread;
    threads.hull.count = thread + 1 - threads.hull.first;
  }
  return threads;
}

Expr Uniformity::definition_of(const Expr& variable) const {
  const auto found = variable.is(ExprKind::variable) ? variables_.find(variable->id) : variables_.end();
  return found == variables_.end() ? Expr() : found->second.definition;
}

void Uniformity::raise(Variance& known, Variance found) {
  has_changed_ = has_changed_ || found > known;
  known = std::max(known, found);
}

void Uniformity::visit(const Op& op, Variance control, bool is_in_parallel) {
  visit_effects(op, control, is_in_parallel);
  if (op.blocks.empty() || (op.is(ops::team) && !threads_of(op).overlaps(team_))) return;
  const Variance decision = of_control(op);
  const bool is_decided = op.is(ops::branch) && decision == Variance::uniform && thread_only_depth(op.operands[0]) > 0;
  for (size_t index = 0; index < op.blocks.size(); ++index) {
    if (is_decided && value_in(team_.first, op.operands[0]) == (index == 0 ? 0 : 1)) continue;
    for (const Op& inner : op.blocks[index])
      visit(inner, std::max(control, decision), is_in_parallel || op.is(ops::parallel));
  }
}

void Uniformity::visit_effects(const Op& op, Variance control, bool is_in_parallel) {
  ir::for_each_expr(op, [&](const Expr& value) {
    ir::for_each_node(value, [&](const Expr& node) {
      if (!node.is(ExprKind::address) || node->buffer->space != ir::Space::local) return;
      raise(storage_[ir::storage_of(node->buffer)->id].variance, Variance::unknown);
    });
  });
  const auto inputs = [&] {
    Variance variance = Variance::uniform;
    ir::for_each_expr(op, [&](const Expr& value) { variance = std::max(variance, of(value)); });
    if (op.is(ops::let) || op.is(ops::store)) return variance;
    for (const ir::Region& region : op.regions) variance = std::max(variance, of(region.buffer));
    const bool is_function_of_inputs = op.info->is_pure && (op.info->scope != ir::Scope::warp || op.regions.empty());
    return is_function_of_inputs ? through_data(variance) : Variance::unknown;
  };
  for (const Expr& result : op.results) {
    Variable& known = variables_.at(result->id);
    if (op.is(ops::parallel)) raise(known.variance, Variance::thread);
    if (op.blocks.empty()) raise(known.variance, known.definition.defined() ? of(known.definition) : inputs());
  }
  for (size_t index = 0; index < op.regions.size(); ++index) {
    const ir::Buffer& storage = ir::storage_of(op.regions[index].buffer);
    // Outside tile statements, each thread writes its own copy of a fragment.
    const bool is_own_copy = storage->space == ir::Space::local ||
                             (storage->space == ir::Space::fragment && op.is(ops::store) && !is_in_parallel);
    if (!is_own_copy || op.info->access_to(index) < ir::Access::write) continue;
    Variance& known = storage_.at(storage->id).variance;
    if (known == Variance::uniform || storage_.at(storage->id).writes == 1)
      raise(known, std::max(through_data(control), inputs()));
  }
}

const Uniformity& TeamViews::of(ir::Team team) {
  const auto found = std::ranges::find(views_, team, &Uniformity::team);
  return found != views_.end() ? *found : views_.emplace_back(kernel_, team);
}

}  // namespace tilewright::passes
