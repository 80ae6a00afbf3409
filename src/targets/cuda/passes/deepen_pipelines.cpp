// Spends shared memory that no other block could use on more stages.
//
// Registers, or a small grid, often keep a processor from holding as many blocks as its shared memory
// would. The loads that those few blocks have in flight are then too few to cover the memory's latency,
// and with one stage a load overlaps nothing at all. Stages change speed only.
#include <algorithm>

#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/pass_list.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t most_processors = 132;
constexpr int64_t most_stages = 8;
constexpr int64_t enough_in_flight = int64_t{96} * 1024;  // Bytes for each processor.
constexpr int64_t bytes_beside_tiles = 3072;              // The driver's reserve, barriers and padding.

int64_t resident_blocks(const Footprint& found, const ir::Kernel& kernel, const Plan& plan) {
  constexpr int64_t many = 65536;
  int64_t grid = 1;
  for (const ir::Expr& extent : kernel.grid)
    grid *= std::clamp<int64_t>(ir::as_integer(extent).value_or(many), 1, many);
  const int64_t by_grid = ceil_divide(grid, most_processors);
  const int64_t by_registers = registers_per_processor / ((found.registers + registers_for_scalars) * kernel.threads);
  // A tile that only the epilogue uses can lie over the others.
  const int64_t by_memory =
      plan.target.shared_capacity() / std::max(found.ring_bytes + found.single_bytes, found.other_bytes);
  return std::max<int64_t>(std::min({by_grid, by_registers, by_memory}), 1);
}

}  // namespace

void deepen_pipelines(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!program.options.allows("deeper_pipelines") || !program.options.allows("pipelining")) return;
  const Footprint found = footprint_of(kernel, program, plan);
  if (found.registers == 0 || found.stage_bytes == 0) return;

  std::vector<ir::Op*> loops;
  int64_t stages = 0;
  ir::edit_each_op(kernel.body, [&](ir::Op& op) {
    if (op.attributes.integer("stages") == 0) return;
    loops.push_back(&op);
    stages = std::max(stages, op.attributes.integer("stages"));
  });
  const int64_t blocks = resident_blocks(found, kernel, plan);
  const int64_t spare = plan.target.shared_capacity() / blocks - bytes_beside_tiles - found.shared_bytes();
  const int64_t wanted = std::clamp<int64_t>(ceil_divide(enough_in_flight, blocks * found.stage_bytes), 2, most_stages);
  const int64_t extra = std::min(wanted - stages, spare / found.stage_bytes);
  for (ir::Op* loop : loops) {
    const int64_t before = loop->attributes.integer("stages");
    const int64_t after = std::min(before + extra, ir::as_integer(loop->operands[0]).value_or(most_stages));
    if (after <= before) continue;
    loop->attributes.set("stages", after);
    plan.memory_users.insert("deeper_pipelines");
    kernel.remarks.push_back(
        {loop->span, format("this loop has {} stages rather than {}, since shared memory is to spare", after, before)});
  }
}

}  // namespace tilewright::cuda
