// Native code runs a block's teams one after another, and blocks in no promised order. A program in which one
// has to wait for another's progress would hang there, or read too early.
#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "passes/passes.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/passes/variance.h"

namespace tilewright::cpu {
namespace {

bool polls(const ir::Op& op) {
  return op.is(ir::ops::atomic_load) ||
         (op.is(ir::ops::atomic) && !op.results.empty() && ir::is_constant(op.operands[0], 0));
}

// Whether only another thread can end the loop: it polls, or tests common memory and writes nothing that it tests.
bool spins(const ir::Op& loop) {
  if (ir::any_op(loop.body(), &polls)) return true;
  const passes::Effects effects = passes::effects_of(loop.body());
  bool reads_common = false;
  bool makes_progress = !effects.is_pure;
  ir::for_each_node(loop.operands[0], [&](const ir::Expr& node) {
    if (!node->buffer) return;
    reads_common = reads_common || node->buffer->space != ir::Space::local;
    makes_progress = makes_progress || effects.writes.contains(ir::storage_of(node->buffer));
  });
  return reads_common && !makes_progress;
}

class WaitFinder {
 public:
  explicit WaitFinder(const ir::Kernel& kernel) : kernel_(kernel), variance_(kernel) {}

  // `team` is the number of threads that reach the block together, or 0 if threads go their own ways.
  std::optional<std::string> find(const ir::Block& block, int64_t team) const {
    for (const ir::Op& op : block) {
      if (const char* reason = reason_for(op, team)) return format("{} at {}", reason, op.span);
      int64_t inner = op.is(ir::ops::team) ? op.attributes.integer("count") : team;
      if (!op.blocks.empty() && variance_.has_varying_operand(op)) inner = 0;
      for (const ir::Block& body : op.blocks) {
        if (auto reason = find(body, inner)) return reason;
      }
    }
    return std::nullopt;
  }

 private:
  const char* reason_for(const ir::Op& op, int64_t team) const {
    const bool has_cluster = std::ranges::any_of(kernel_.cluster, [](int64_t extent) { return extent > 1; });
    if (op.is(ir::ops::sync_grid) || (has_cluster && (op.is(ir::ops::sync_cluster) || arrives_remotely(op)))) {
      return "blocks wait for each other";
    }
    if (op.is(ir::ops::barrier_wait) && team != kernel_.threads)
      return "some threads wait for others on a phase barrier";
    if (op.is(ir::ops::sync_threads) && !op.operands.empty() &&
        (op.attributes.flag("arrive_only") || !ir::is_constant(op.operands[1], team))) {
      return "teams meet at a named barrier";
    }
    if (op.is(ir::ops::call_foreign) && op.attributes.text("function").starts_with("__threadfence"))
      return "a fence orders memory for other blocks";
    if (op.is(ir::ops::while_loop) && spins(op)) return "a loop waits for another thread to write memory";
    if (op.is(ir::ops::bind_pointer) && has_varying_shape(op)) return "each thread gives a tensor its own shape";
    return nullptr;
  }

  static bool arrives_remotely(const ir::Op& op) { return op.is(ir::ops::barrier_arrive) && op.operands.size() > 1; }

  bool has_varying_shape(const ir::Op& op) const {
    const auto varies = [&](const ir::Expr& value) { return variance_.varies(value); };
    const ir::Buffer& tensor = op.regions[0].buffer;
    return std::ranges::any_of(tensor->shape, varies) || std::ranges::any_of(tensor->strides, varies);
  }

  const ir::Kernel& kernel_;
  Variance variance_;
};

}  // namespace

std::optional<std::string> needs_simulator(const ir::Program& program) {
  for (ir::Kernel kernel : program.kernels) {
    passes::resolve_teams(kernel, program);
    if (auto reason = WaitFinder(kernel).find(kernel.body, kernel.threads)) return reason;
  }
  return std::nullopt;
}

}  // namespace tilewright::cpu
