// Waits for each wgmma product as late as possible: just before the first statement that conflicts
// with it. Products complete in order, so a wait names how many later ones may stay in flight.
//
// Nothing stays in flight across a loop or a branch, where ptxas would lose track of the registers.
#include <algorithm>

#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

// The hardware orders products into one accumulator.
bool must_wait(const ir::Op& product, const ir::Op& next) {
  const bool is_warp_store = next.attributes.flag("stores_by_warps");
  if (!next.blocks.empty() && !next.is(ir::ops::parallel) && !next.attributes.flag("confines_mask") && !is_warp_store)
    return true;
  passes::Effects effects = passes::effects_of(product);
  if (next.is(planned::group_gemm) && next.regions[2].buffer == product.regions[2].buffer) {
    effects.reads.erase(product.regions[2].buffer);
    effects.writes.erase(product.regions[2].buffer);
  }
  passes::Effects following = passes::effects_of(next);
  if (is_warp_store) following.is_pure = true;  // Its waits and fences concern only the warp's own staging rows.
  return next.attributes.flag("async") || passes::conflict(effects, following);
}

// Waits for the first `count` products, and lists their operands.
void retire(ir::Block& in_flight, size_t count, ir::Block& block) {
  if (count == 0) return;
  passes::BufferSet operands;
  for (size_t index = 0; index < count; ++index) {
    for (const ir::Region& region : in_flight[index].regions) operands.insert(ir::storage_of(region.buffer));
  }
  ir::Op wait(ir::ops::gemm_wait, {}, {}, {{"pending", static_cast<int64_t>(in_flight.size() - count)}},
              in_flight[count - 1].span);
  for (const ir::Buffer& operand : operands) wait.regions.push_back(ir::whole(operand));
  in_flight.erase(in_flight.begin(), in_flight.begin() + static_cast<ptrdiff_t>(count));
  block.push_back(std::move(wait));
}

void place_in(ir::Block& block, bool may_overlap) {
  ir::Block placed;
  ir::Block in_flight;
  for (ir::Op& op : block) {
    size_t count = in_flight.size();
    while (may_overlap && count > 0 && !must_wait(in_flight[count - 1], op)) --count;
    retire(in_flight, count, placed);
    for (ir::Block& inner : op.blocks) place_in(inner, may_overlap);
    if (op.is(planned::group_gemm) && !op.attributes.flag("async")) in_flight.push_back(op);
    placed.push_back(std::move(op));
  }
  retire(in_flight, in_flight.size(), placed);
  block = std::move(placed);
}

// The user's own waits name no operands, but the emitter must know which registers they complete.
void complete_users_waits(ir::Kernel& kernel, const ir::Program& program) {
  std::vector<std::pair<ir::Team, ir::Buffer>> accumulators;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if (op.is(planned::group_gemm) && op.attributes.flag("async"))
      accumulators.emplace_back(place.team, op.regions[2].buffer);
  });
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    const auto is_awaited_here = [&](const auto& product) { return place.team.contains(product.first); };
    if (op.is(ir::ops::gemm_commit) && std::ranges::none_of(accumulators, is_awaited_here)) return ir::Block{};
    if (!op.is(ir::ops::gemm_wait)) return std::nullopt;
    for (const auto& [team, accumulator] : accumulators) {
      if (place.team.contains(team) && !touches(op, accumulator)) op.regions.push_back(ir::whole(accumulator));
    }
    op.attributes.set("explicit", 1);
    return op.regions.empty() ? ir::Block{} : only(op);
  });
}

}  // namespace

void place_gemm_waits(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  complete_users_waits(kernel, program);
  place_in(kernel.body, program.options.allows("late_waits"));
}

}  // namespace tilewright::cuda
