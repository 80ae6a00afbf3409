// Barriers that hold whole warps: the named ones of a block, and those of a cluster and of the grid.
#include <algorithm>

#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/check/names.h"
#include "sim/models/barriers.h"
#include "sim/models/models.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

int warps_in(int64_t threads) { return static_cast<int>(ceil_divide(threads, warp_size)); }

// A barrier for the whole block does not wait for warps that have exited.
bool is_full(const ThreadBlock& block, const Gate& gate) {
  const bool is_for_all = gate.expected == std::ssize(block.warps);
  const int excused = is_for_all ? std::popcount(block.exited_warps & ~gate.arrived_warps) : 0;
  return gate.arrived > 0 && gate.arrived + excused >= gate.expected;
}

void open(ThreadBlock& block, Gate& gate, const Clock& clock) {
  for (Warp* warp : gate.waiting) {
    warp->gate = nullptr;
    if (block.is_checked) warp->clocks.fill(clock);  // It holds all that the warp knew.
  }
  gate = {};
}

void arrive_at_gate(Warp& warp, const Statement& statement, Gate& gate, int expected, bool waits) {
  if (gate.arrived == 0) gate = {.expected = expected, .first_statement = &statement};
  if (gate.expected != expected) {
    throw ir::CheckError(statement.span, "mismatched barrier: {} expect {} threads where others expect {}",
                         name_threads(warp, warp.active), expected * warp_size, gate.expected * warp_size)
        .note_at(gate.first_statement->span, "the others arrived here")
        .hint("name the same count wherever a barrier is met, and give each group of threads an id of its own");
  }
  const Statement& first = *gate.first_statement;
  if (&first != &statement && first.op->attributes.flag("team") && statement.op->attributes.flag("team")) {
    throw ir::CheckError(statement.span, "divergent barrier: {} reach this one while {} wait at another",
                         name_threads(warp, warp.active),
                         name_threads(threads_of(gate.waiting.front()->index, gate.waiting.front()->live)))
        .note_at(first.span, "they wait here")
        .hint("a branch or loop around a barrier or a tile statement must go the same way in all of its threads");
  }
  release(warp, warp.active, gate.clock);
  ++gate.arrived;
  gate.arrived_warps |= uint32_t{1} << warp.index;
  if (waits) {
    gate.waiting.push_back(&warp);
    warp.gate = &gate;
    warp.gate_statement = &statement;
    warp.limit = 0;
  }
  open_gates(*warp.block);
}

void sync_threads(Warp& warp, const Statement& statement) {
  if (!warp.converge(statement)) return;
  ThreadBlock& block = *warp.block;
  std::array<int64_t, 2> arguments{0, statement.team.count};
  for (size_t index = 0; index < std::min(statement.operands.size(), arguments.size()); ++index) {
    require_defined(warp, warp.operand(statement, index), warp.active, statement.span, Use::operand);
    arguments[index] = warp.operand(statement, index).integer(first_lane(warp.active));
  }
  const auto [id, count] = arguments;
  const bool is_whole_warps = count > 0 && count % warp_size == 0 && count <= std::ssize(block.warps) * warp_size;
  if (id < 0 || id >= ThreadBlock::named_barriers || !(is_whole_warps || count == block.code->kernel.threads)) {
    throw ir::CheckError(statement.span, "bad barrier: {} ask for barrier {} with {} threads",
                         name_threads(warp, warp.active), id, count)
        .hint("ids run from 0 to 15, and the count is a multiple of 32 up to the block's {} threads",
              block.code->kernel.threads);
  }
  arrive_at_gate(warp, statement, block.gates[id], warps_in(count), !statement.op->attributes.flag("arrive_only"));
}

template <Gate ThreadBlock::* gate>
void sync_blocks(Warp& warp, const Statement& statement) {
  if (warp.converge(statement))
    arrive_at_gate(warp, statement, warp.block->*gate, warps_in(statement.team.count), true);
}

void open_cluster_gate(Cluster& cluster) {
  const auto has_arrived = [](const ThreadBlock& block) {
    return block.live_warps == 0 || is_full(block, block.cluster_gate);
  };
  if (!std::ranges::all_of(cluster.blocks, has_arrived)) return;
  Clock clock;
  for (const ThreadBlock& block : cluster.blocks) clock.join(block.cluster_gate.clock);
  for (ThreadBlock& block : cluster.blocks) open(block, block.cluster_gate, clock);
}

void open_grid_gate(Grid& grid) {
  if (grid.blocks_at_barrier < grid.launch->blocks()) return;
  grid.blocks_at_barrier = 0;
  grid.barrier_time = grid.tick();
  ++grid.visible_changes;
  for (const auto& cluster : grid.resident) {
    for (ThreadBlock& block : cluster->blocks) open(block, block.grid_gate, block.grid_gate.clock);
  }
}

}  // namespace

void open_gates(ThreadBlock& block) {
  for (Gate& gate : block.gates) {
    if (!is_full(block, gate)) continue;
    if (gate.expected == std::ssize(block.warps)) gate.clock.join(block.exits);
    open(block, gate, gate.clock);
  }
  if (block.live_warps == 0 || is_full(block, block.cluster_gate)) open_cluster_gate(*block.cluster);
  if (is_full(block, block.grid_gate) && !block.grid_gate.is_counted) {
    block.grid_gate.is_counted = true;
    ++block.grid->blocks_at_barrier;
    open_grid_gate(*block.grid);
  }
}

ModelTable gate_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::sync_threads, sync_threads},
      {&ir::ops::sync_cluster, sync_blocks<&ThreadBlock::cluster_gate>},
      {&ir::ops::sync_grid, sync_blocks<&ThreadBlock::grid_gate>},
  });
  return table;
}

}  // namespace tilewright::sim
