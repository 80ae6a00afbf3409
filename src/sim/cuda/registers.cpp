// setmaxnreg. The warps of a block share the registers that it started with, so one that asks for more waits until
// others have given enough back.
#include <algorithm>

#include "ir/ops.h"
#include "sim/cuda/models.h"
#include "sim/machine/state.h"

namespace tilewright::sim {
namespace {

constexpr int64_t register_step = 8;
constexpr int64_t fewest_registers = 24;
constexpr int64_t most_registers = 256;

void set_register_limit(Warp& warp, const Statement& statement) {
  const ThreadBlock& block = *warp.block;
  if (!block.code->is_lowered || !warp.converge(statement)) return;
  const int64_t count = statement.op->attributes.integer("count");
  if (count < fewest_registers || count > most_registers || count % register_step != 0) {
    throw ir::CheckError(statement.span, "bad register limit: a thread cannot have {} registers", count)
        .hint("choose a multiple of {} from {} to {}", register_step, fewest_registers, most_registers);
  }
  const int64_t extra = count - registers_at_entry(*block.code);
  int64_t overdraft = extra;
  for (const Warp& other : block.warps) {
    if (&other != &warp) overdraft += other.live != 0 ? other.extra_registers : -registers_at_entry(*block.code);
  }
  if (overdraft > 0) return warp.divert({statement.start, warp.active, Wait::registers, &statement});
  warp.extra_registers = extra;
}

}  // namespace

int64_t registers_at_entry(const Code& code) {
  constexpr int64_t processor_registers = 65536;
  const int64_t blocks = std::clamp<int64_t>(code.kernel.attributes.integer("min_blocks_per_processor"), 1, 32);
  const int64_t share = processor_registers / (blocks * code.warps() * warp_size);
  return std::min(share / register_step * register_step, most_registers);
}

ModelTable register_models() {
  static constexpr auto table = std::to_array<ModelEntry>({{&ir::ops::set_register_limit, set_register_limit}});
  return table;
}

}  // namespace tilewright::sim
