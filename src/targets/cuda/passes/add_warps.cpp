// Doubles a block's threads when its products' operands would not fit their registers.
//
// A spill sends an accumulator to memory and back in every trip, and makes each wgmma wait for the last.
// Which thread runs an iteration or holds an element is unspecified, so a kernel made only of tile
// statements cannot tell how many threads it has. One that could tell is left alone.
#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/mma_layouts.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/product.h"

namespace tilewright::cuda {
namespace {

bool can_tell_thread_count(const ir::Block& block, bool is_in_parallel) {
  return std::ranges::any_of(block, [&](const ir::Op& op) {
    // Each thread does these for itself, unless they belong to an iteration.
    if (op.is(ir::ops::atomic) || op.is(ir::ops::reducer_update)) return !is_in_parallel;
    if (op.is(ir::ops::annotate_layout)) return op.attributes.text("kind") == "fragment";
    if (op.is(ir::ops::sync_threads)) return !op.operands.empty();
    if (op.is(ir::ops::assume) || op.is(ir::ops::annotate_safe_value)) return false;
    if (!op.info->is_pure || op.is(ir::ops::team) || op.info->scope == ir::Scope::warp) return true;
    // A variable could carry a value from one iteration to the next of the same thread.
    if (op.is(ir::ops::parallel) &&
        std::ranges::count(passes::effects_of(op).writes, ir::Space::local, &ir::BufferNode::space) > 0) {
      return true;
    }
    return std::ranges::any_of(op.blocks, [&](const ir::Block& inner) {
      return can_tell_thread_count(inner, is_in_parallel || op.is(ir::ops::parallel));
    });
  });
}

// The registers of the whole block that the products of one statement take.
int64_t operand_registers(const ir::Op& statement) {
  passes::BufferSet fragments;
  ir::for_each_access(statement, [&](const ir::Region& region, ir::Access, const ir::Op& op) {
    if (op.is(ir::ops::gemm) && region.buffer->space == ir::Space::fragment)
      fragments.insert(ir::storage_of(region.buffer));
  });
  int64_t registers = 0;
  for (const ir::Buffer& fragment : fragments) registers += ir::byte_count(fragment) / 4;
  return registers;
}

}  // namespace

void add_warps(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  int64_t registers = 0;
  for (const ir::Op& op : kernel.body) registers = std::max(registers, operand_registers(op));
  const auto fits = [&](int64_t threads) {
    return registers / threads + registers_for_scalars <= register_limit(threads);
  };
  const int64_t threads = 2 * kernel.threads;
  if (!program.options.allows("more_warps") || kernel.threads % warp_size != 0 || threads > most_threads ||
      fits(kernel.threads) || !fits(threads) || kernel.attributes.has("min_blocks_per_processor")) {
    return;
  }
  // Each warp must still have rows of its own, or the new ones would only hold replicas.
  const bool lacks_rows = ir::any_op(kernel.body, [&](const ir::Op& op) {
    return op.is(ir::ops::gemm) && Product(op).rows % (threads / warp_size * warp_rows) != 0;
  });
  const auto uses_thread = [&](const ir::Op& op) { return ir::uses(op, kernel.thread_index); };
  if (lacks_rows || std::ranges::any_of(kernel.body, uses_thread) || can_tell_thread_count(kernel.body, false)) return;
  kernel.remarks.push_back({kernel.span, format("a block has {} threads rather than {}, so that its accumulators fit "
                                                "their registers",
                                                threads, kernel.threads)});
  kernel.threads = threads;
}

}  // namespace tilewright::cuda
