// mbarriers. A phase ends when no arrival and no byte is missing.
#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/check/names.h"
#include "sim/check/phases.h"
#include "sim/models/barriers.h"
#include "sim/models/memory.h"
#include "sim/models/models.h"
#include "targets/cuda/ops.h"

namespace tilewright::sim {
namespace {

using ir::CheckError;

constexpr int barrier_bytes = 8;
constexpr int64_t count_limit = (1 << 20) - 1;  // Of arrivals and of bytes.
// The state is kept beside shared memory. These bytes stand in its place, to show if something overwrites it.
constexpr uint64_t signature = 0x7265'6972'7261'626D;

Location locate_barrier(Warp& warp, Lanes lanes, const Place& place) {
  if (place.storage->memory != Memory::shared) report_wrong_memory(place, "shared");
  return locate(warp, place, lanes, int64_t{barrier_bytes} * 8);
}

PhaseBarrier& barrier_at(ThreadBlock& owner, Warp& warp, Lanes lanes, const Place& place, int64_t offset) {
  const auto found = owner.phase_barriers.find(place.storage->address + offset);
  bool is_intact = found != owner.phase_barriers.end();
  if (is_intact && &owner == warp.block) {
    is_intact = Port(warp, lanes, place).read(offset, barrier_bytes, Touch::atomic_read).get(0, 64) == signature;
  }
  if (!is_intact || owner.live_warps == 0) {
    throw CheckError(place.span, "bad barrier: {} is used by {}, but {}", name_element(owner, place, offset),
                     name_threads(warp, lanes),
                     is_intact ? "its block has exited" : "has not been initialised or has been overwritten")
        .hint("{}", is_intact ? "end the kernel with a barrier for the cluster"
                              : "initialise it first, and put a barrier for all its users after that");
  }
  return found->second;
}

// Calls `visit(lanes, offset)` for each set of active lanes that name one barrier and agree on the operands.
template <typename Visit>
void for_each_barrier(Warp& warp, const Statement& statement, Visit visit) {
  const Place& place = *statement.places[0];
  const Location location = locate_barrier(warp, warp.active, place);
  for (Lanes rest = warp.active; rest != 0;) {
    Lanes lanes = rest;
    for (const Place::Axis& axis : place.axes) lanes = warp[axis.index].matching_first(lanes);
    for (const Value& operand : statement.operands) {
      require_defined(warp, warp[operand[0]], lanes, statement.span, Use::operand);
      lanes = warp[operand[0]].matching_first(lanes);
    }
    visit(lanes, location.byte_offset(first_lane(rest)));
    rest &= ~lanes;
  }
}

void advance(Warp& warp, ThreadBlock& owner, PhaseBarrier& barrier, int64_t arrivals, int64_t bytes,
             const Statement& statement) {
  const bool is_over_count = arrivals > barrier.missing_arrivals;
  if (is_over_count || bytes < -count_limit || bytes > count_limit ||
      std::abs(barrier.missing_bytes + bytes) > count_limit) {
    throw CheckError(statement.span, "bad barrier: {} gets more {} than a phase can take from {}",
                     name_element(*warp.block, *barrier.place, barrier.offset), is_over_count ? "arrivals" : "bytes",
                     name_threads(warp, warp.active))
        .note_at(barrier.place->span, "its count is {}, and it still waits for {} bytes", barrier.count,
                 barrier.missing_bytes)
        .hint("every thread that calls arrive counts once, and a phase holds under 1 MiB");
  }
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes += bytes;
  ++warp.block->grid->visible_changes;
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  check_phase_end(owner, barrier, statement);
  ++barrier.phase;
  barrier.missing_arrivals = barrier.count;
  barrier.released_before = std::exchange(barrier.released, barrier.arrivals);
}

void initialize(Warp& warp, int lane, const Place& place, int64_t offset, int64_t count, bool needs_fence) {
  ThreadBlock& block = *warp.block;
  require_inside(warp, lane, place, offset, barrier_bytes);
  require_aligned(warp, lane, place, offset, barrier_bytes);
  if (count < 1 || count > count_limit) {
    throw CheckError(place.span, "bad barrier: {} cannot count {} arrivals", name_element(block, place, offset), count)
        .hint("a count runs from 1 to {}", count_limit);
  }
  Chunk chunk{.bytes = barrier_bytes};
  chunk.set(0, 64, signature, 0);
  Port(warp, lane_bit(lane), place).write(offset, chunk);
  const int next_agent = block.barrier_agent(std::ssize(block.phase_barriers));
  const auto [entry, is_new] = block.phase_barriers.try_emplace(place.storage->address + offset);
  entry->second = {.place = &place,
                   .offset = offset,
                   .agent = is_new ? next_agent : entry->second.agent,
                   .count = count,
                   .missing_arrivals = count,
                   .unfenced_by = needs_fence ? warp.thread(lane) : -1};
}

void initialize_one(Warp& warp, const Statement& statement) {
  for_each_barrier(warp, statement, [&](Lanes lanes, int64_t offset) {
    const int lane = first_lane(lanes);
    initialize(warp, lane, *statement.places[0], offset, warp.operand(statement, 0).integer(lane), true);
  });
}

void initialize_all(Warp& warp, const Statement& statement) {
  const Place& place = *statement.places[0];
  for (const int lane : EachLane{warp.active & Team{statement.team.first, 1}.lanes_of(warp.index)}) {
    int64_t offset = locate_barrier(warp, lane_bit(lane), place).byte_offset(lane);
    for (const int64_t count : statement.op->attributes.list("counts")) {
      initialize(warp, lane, place, offset, count, false);
      offset += barrier_bytes;
    }
  }
}

void fence_initialization(Warp& warp, const Statement&) {
  for (auto& [address, barrier] : warp.block->phase_barriers) {
    if ((Team{barrier.unfenced_by, 1}.lanes_of(warp.index) & warp.active) != 0) barrier.unfenced_by = -1;
  }
}

void fence_async(Warp& warp, const Statement& statement) {
  fence_initialization(warp, statement);
  fence_proxy(warp, warp.active);
}

ThreadBlock& addressed_block(Warp& warp, const Statement& statement, int lane) {
  if (statement.operands.size() < 2) return *warp.block;
  std::vector<ThreadBlock>& blocks = warp.block->cluster->blocks;
  const int64_t rank = warp.operand(statement, 1).integer(lane);
  if (rank >= 0 && rank < std::ssize(blocks)) return blocks[rank];
  throw CheckError(statement.span, "out of range: {} arrives at block {} of a cluster of {}",
                   name_threads(warp, lane_bit(lane)), rank, blocks.size());
}

void arrive(Warp& warp, const Statement& statement) {
  const bool counts = !statement.op->is(ir::ops::barrier_expect);
  for_each_barrier(warp, statement, [&](Lanes lanes, int64_t offset) {
    const int lane = first_lane(lanes);
    ThreadBlock& owner = addressed_block(warp, statement, lane);
    PhaseBarrier& barrier = barrier_at(owner, warp, lanes, *statement.places[0], offset);
    if (statement.op->is(ir::ops::async_arrive) && owner.is_checked && owner.code->has_async_loads) {
      Knowledge* loads = owner.agents_in(barrier.arrivals) + owner.async_load_agent(warp.thread(0));
      for (const int each : EachLane{lanes}) loads[each].complete = owner.grid->now;
    }
    follow(owner, barrier.waits, warp, lane);
    if (counts) {
      note_arrival(owner, barrier, warp, lanes, statement);
      release(warp, lanes, barrier.arrivals);
    } else {
      note_announcement(warp, lanes, barrier, statement);
    }
    const int64_t bytes = statement.operands.empty() ? 0 : warp.operand(statement, 0).integer(lane);
    for (int each = 0; each < std::popcount(lanes); ++each)
      advance(warp, owner, barrier, counts ? 1 : 0, bytes, statement);
  });
}

void wait(Warp& warp, const Statement& statement) {
  const Place& place = *statement.places[0];
  for_each_barrier(warp, statement, [&](Lanes lanes, int64_t offset) {
    PhaseBarrier& barrier = barrier_at(*warp.block, warp, lanes, place, offset);
    if (barrier.early_arrival) throw CheckError(*barrier.early_arrival);
    if (((warp.operand(statement, 0).integer(first_lane(lanes)) ^ barrier.phase) & 1) == 0) {
      return warp.divert({statement.start, lanes, Wait::phase, &statement, place.storage->address + offset});
    }
    check_passage(warp, lanes, barrier, statement);
    barrier.seen_phases[warp.index] = barrier.phase;
    acquire(warp, lanes, barrier.released);
    if (barrier.phase > barrier.copy_phase) barrier.unawaited_copy = nullptr;
  });
}

}  // namespace

PhaseBarrier& find_phase_barrier(Warp& warp, int lane, const Place& place) {
  const int64_t offset = locate_barrier(warp, lane_bit(lane), place).byte_offset(lane);
  return barrier_at(*warp.block, warp, lane_bit(lane), place, offset);
}

void land_bytes(Warp& warp, int lane, PhaseBarrier& barrier, int64_t bytes, const Statement& copy) {
  ThreadBlock& block = *warp.block;
  if (block.is_checked) {
    if (barrier.unfenced_by >= 0) {
      throw CheckError(copy.span, "missing proxy fence on {}: this bulk load may not see its initialisation",
                       name_element(block, *barrier.place, barrier.offset))
          .note_at(barrier.place->span, "thread {} initialises it here", barrier.unfenced_by)
          .hint("put T.fence_proxy_async() after the initialisation and before the barrier that follows it");
    }
    block.agents_in(barrier.arrivals)[barrier.agent].complete = block.grid->tick();
    barrier.unawaited_copy = &copy;
    barrier.copy_phase = barrier.phase;
  }
  follow(block, barrier.waits, warp, lane);
  advance(warp, block, barrier, 0, -bytes, copy);
}

ModelTable phase_barrier_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::barrier_init, initialize_all},
      {&ir::ops::barrier_arrive, arrive},
      {&ir::ops::barrier_expect, arrive},
      {&ir::ops::async_arrive, arrive},
      {&ir::ops::barrier_wait, wait},
      {&ir::ops::fence_async, fence_async},
      {&cuda::ops::mbarrier_init, initialize_one},
      {&cuda::ops::mbarrier_init_fence, fence_initialization},
  });
  return table;
}

}  // namespace tilewright::sim
