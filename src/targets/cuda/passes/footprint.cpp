#include "targets/cuda/passes/footprint.h"

#include <algorithm>

#include "ir/ops.h"
#include "passes/effects.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {

int64_t register_limit(int64_t threads) {
  constexpr int64_t least_for_producer = 24;
  constexpr int64_t highest = 240;
  return std::min((registers_per_processor - least_for_producer * warp_group_size) / threads, highest);
}

Footprint footprint_of(ir::Kernel& kernel, const ir::Program& program, const Plan& plan) {
  struct Load {
    int64_t stages = 0;
    bool is_copy = false;
  };
  std::map<ir::Buffer, Load, ir::BufferOrder> loads;
  passes::BufferSet operands;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    for (const ir::Region& region : op.regions) {
      if (op.is(planned::group_gemm) && region.buffer->space == ir::Space::fragment) operands.insert(region.buffer);
    }
    if (!op.is(ir::ops::copy) && !op.is(ir::ops::parallel)) return;
    const passes::Effects effects = passes::effects_of(op);
    if (std::ranges::count(effects.reads, ir::Space::global, &ir::BufferNode::space) == 0) return;
    const ir::Op* loop = place.innermost(ir::ops::loop);
    for (const ir::Buffer& tile : effects.writes)
      loads[tile] = {loop == nullptr ? 0 : loop->attributes.integer("stages"), op.is(ir::ops::copy)};
  });

  Footprint found;
  for (const ir::Buffer& tile : kernel.buffers) {
    if (tile->space != ir::Space::shared || tile->base) continue;
    const Load load = loads[tile];
    int64_t& kind = !load.is_copy ? found.other_bytes : load.stages > 0 ? found.ring_bytes : found.single_bytes;
    kind += ir::byte_count(tile) * std::max<int64_t>(load.stages, 1);
    if (load.stages > 0) found.stage_bytes += ir::byte_count(tile);
  }
  for (const ir::Buffer& fragment : operands)
    found.registers += plan.layouts.at(fragment).register_count() * fragment->element.bits() / 32;
  return found;
}

}  // namespace tilewright::cuda
