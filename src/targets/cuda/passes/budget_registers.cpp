// Sizes the producer so that it costs the other threads as few registers as it can.
//
// All warps of a kernel start with the same number of registers, and each quarter of a processor holds
// every fourth warp. So a lone producer warp is nearly free beside small tiles, but beside two warp
// groups it cuts their limit from 255 to 168. There the producer becomes a whole warp group, which can
// hand its registers over with setmaxnreg.
#include <algorithm>

#include "ir/traverse.h"
#include "passes/effects.h"
#include "support/integer.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t reserved_shared_bytes = 1024;
constexpr int64_t most_useful_blocks = 4;
constexpr int64_t granule = 8;
constexpr int64_t highest_limit = 240;

int64_t round_down(int64_t registers) { return registers / granule * granule; }

// A guess from the largest set of arrays that are in use at once. Those of a single statement come and go.
int64_t registers_needed(const ir::Block& block) {
  struct Lifetime {
    int64_t first;
    int64_t last;
  };
  std::map<ir::Buffer, Lifetime, ir::BufferOrder> lifetimes;
  int64_t time = 0;
  const auto visit = [&](const ir::Block& inner, const auto& self) -> void {
    for (const ir::Op& op : inner) {
      const int64_t start = ++time;
      if (op.is(ir::ops::group) || op.blocks.empty()) {
        ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
          if (region.buffer->space == ir::Space::local)
            lifetimes.try_emplace(ir::storage_of(region.buffer), start, start).first->second.last = start;
        });
        continue;
      }
      for (const ir::Block& nested : op.blocks) self(nested, self);
      for (auto& [local, lifetime] : lifetimes)
        lifetime.last = lifetime.first < start && lifetime.last > start ? time : lifetime.last;
    }
  };
  visit(block, visit);

  int64_t peak = 0;
  for (int64_t moment = 0; moment < time; ++moment) {
    int64_t live = 0;
    for (const auto& [local, lifetime] : lifetimes)
      live += lifetime.first <= moment && moment < lifetime.last ? ceil_divide(ir::byte_count(local), 4) : 0;
    peak = std::max(peak, live);
  }
  return peak + peak / 8 + registers_for_scalars;
}

// ptxas refuses a wgmma that does not fit the limit at entry, even where setmaxnreg has raised that.
int64_t least_at_entry(const ir::Block& block) {
  constexpr int64_t beside_accumulator = 30;
  int64_t least = 0;
  ir::for_each_op(block, [&](const ir::Op& op) {
    if (!op.is(ops::wgmma)) return;
    least =
        std::max(least, op.attributes.integer("n") * op.regions[2].buffer->element.bits() / 64 + beside_accumulator);
  });
  return least;
}

int64_t limit_at_entry(int64_t threads, int64_t blocks) {
  return std::min<int64_t>(round_down(registers_per_processor / round_up(threads * blocks, warp_group_size)), 255);
}

int64_t limit_after_handover(int64_t consumers, int64_t blocks, int64_t producer_limit) {
  const int64_t pool = limit_at_entry(consumers + warp_group_size, blocks) * (consumers + warp_group_size);
  return std::min(round_down((pool - producer_limit * warp_group_size) / consumers), highest_limit);
}

ir::Op set_limit(int64_t count, bool increases, const ir::Span& span) {
  return ir::Op(ir::ops::set_register_limit, {}, {}, {{"count", count}, {"increase", increases ? 1 : 0}}, span);
}

}  // namespace

void budget_registers(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!plan.target.is_hopper()) {
    ir::rewrite_ops(kernel.body, [](ir::Op op, ir::Block& block) {
      if (!op.is(ir::ops::set_register_limit)) block.push_back(std::move(op));
    });
  }
  if (kernel.body.size() < 2 || !kernel.body.back().attributes.flag("producer")) return;
  ir::Op& producer = kernel.body.back();
  ir::Op& others = kernel.body.end()[-2];
  const int64_t consumers = producer.attributes.integer("first");
  const bool can_hand_over = plan.target.is_hopper() && others.is(ir::ops::team) && consumers % warp_group_size == 0 &&
                             consumers + warp_group_size <= most_threads && program.options.allows("register_handover");
  const int64_t needed = others.is(ir::ops::team) ? registers_needed(others.body()) : 0;
  const int64_t shared_bytes = kernel.attributes.integer("shared_bytes") + reserved_shared_bytes;
  const int64_t fitting = std::min((plan.target.shared_capacity() + reserved_shared_bytes) / shared_bytes,
                                   2 * most_threads / (consumers + warp_group_size));

  int64_t blocks = std::clamp<int64_t>(fitting, 1, most_useful_blocks);
  const auto best_limit = [&] {
    return std::max(limit_at_entry(kernel.threads, blocks),
                    can_hand_over ? limit_after_handover(consumers, blocks, 24) : 0);
  };
  const int64_t least = least_at_entry(kernel.body);
  const int64_t most_started = can_hand_over ? consumers + warp_group_size : kernel.threads;
  while (blocks > 1 && (best_limit() < needed || limit_at_entry(most_started, blocks) < least)) --blocks;
  kernel.attributes.set("min_blocks_per_processor", blocks);
  const int64_t alone = limit_at_entry(kernel.threads, blocks);
  kernel.attributes.set("register_limit", alone);
  if (best_limit() == alone || alone >= needed + registers_for_scalars) return;

  const int64_t producer_limit = limit_after_handover(consumers, blocks, 40) >= needed ? 40 : 24;
  const int64_t limit = limit_after_handover(consumers, blocks, producer_limit);
  kernel.attributes.set("register_limit", limit);
  kernel.threads = consumers + warp_group_size;
  producer.attributes.set("count", warp_group_size);
  producer.body().insert(producer.body().begin(), set_limit(producer_limit, false, kernel.span));
  others.body().insert(others.body().begin(), set_limit(limit, true, kernel.span));
}

}  // namespace tilewright::cuda
