#include "sim/run/hangs.h"

#include <algorithm>

#include "sim/check/names.h"
#include "sim/cuda/models.h"

namespace tilewright::sim {
namespace {

using ir::CheckError;

// How likely a group is to be the cause of a hang, rather than its victim.
enum class Suspicion : uint8_t { unstarted, idle, miscounted, certain };

// Threads that are stuck for one reason.
struct Group {
  const Statement* statement = nullptr;
  std::string reason;
  std::string_view hint;
  Suspicion suspicion = Suspicion::miscounted;
  std::vector<int> threads;
};

constexpr std::string_view uniform_hint =
    "every thread that a barrier counts must reach it: move it out of the branch or loop that only some take";

Group describe_gate(const Warp& warp) {
  const ThreadBlock& block = *warp.block;
  const Gate& gate = *warp.gate;
  const Grid& grid = *block.grid;
  if (&gate == &block.grid_gate && gate.is_counted) {
    const bool fits = grid.started_blocks == grid.launch->blocks();
    return {warp.gate_statement,
            format("for the grid: {} of {} blocks have arrived", grid.blocks_at_barrier, grid.launch->blocks()),
            fits ? uniform_hint : "all blocks must be on the device at once: launch fewer, and loop over the tiles"};
  }
  std::string name = &gate == &block.grid_gate ? "for the grid" : "for the cluster";
  if (&gate != &block.grid_gate && &gate != &block.cluster_gate)
    name = format("at barrier {}", &gate - block.gates.data());
  return {warp.gate_statement,
          format("{}: {} of {} threads have arrived", name, gate.arrived * warp_size, gate.expected * warp_size),
          uniform_hint};
}

Group describe_phase(const Warp& warp, const Path& path) {
  const PhaseBarrier& barrier = warp.block->phase_barriers.at(path.barrier);
  const std::string reason = format("for phase {} (parity {}) of {} to end: it has {} of {} arrivals", barrier.phase,
                                    barrier.phase % 2, name_element(*warp.block, *barrier.place, barrier.offset),
                                    barrier.count - barrier.missing_arrivals, barrier.count);
  if (barrier.missing_arrivals == 0) {
    return {path.statement,
            format("{}, but its copies bring {} bytes {} than it expects", reason, std::abs(barrier.missing_bytes),
                   barrier.missing_bytes > 0 ? "fewer" : "more"),
            "T.tma_copy announces its own bytes: announce others only for copies that name this barrier",
            Suspicion::certain};
  }
  const auto seen = barrier.seen_phases.find(warp.index);
  const int64_t missed = barrier.phase - (seen == barrier.seen_phases.end() ? 0 : seen->second);
  if (missed > 1) {
    return {path.statement, format("{}, and {} phases have ended unseen", reason, missed),
            "a wait that falls two phases behind hangs: keep the threads that arrive from running ahead of it"};
  }
  if (barrier.missing_arrivals < barrier.count) {
    return {path.statement, reason, "make the barrier's count match the threads that arrive in each phase"};
  }
  if (barrier.phase == 0) {
    return {path.statement, reason,
            "check that someone arrives, and that the first wait for a free buffer has parity 1", Suspicion::unstarted};
  }
  return {path.statement, reason, "check that each wait has its arrivals, and that the parity flips after each phase",
          Suspicion::idle};
}

Group describe_registers(const ThreadBlock& block, const Path& path) {
  return {path.statement,
          format("for {} registers each, but the block has only {} a thread",
                 path.statement->op->attributes.integer("count"), registers_at_entry(*block.code)),
          "a warp group can take only the registers that others give up: lower a count of T.set_max_nreg",
          Suspicion::certain};
}

Group describe(const Warp& warp, const Path& path) {
  if (warp.gate != nullptr) return describe_gate(warp);
  switch (path.wait) {
    case Wait::phase: return describe_phase(warp, path);
    case Wait::registers: return describe_registers(*warp.block, path);
    case Wait::warp: return {path.statement, "for the other lanes of their warp", uniform_hint};
    case Wait::step: return {path.statement, "for the rest of their team", uniform_hint};
    default: return {warp.last_loop, "for this loop to end", ""};
  }
}

std::vector<Group> groups_of(const ThreadBlock& block) {
  std::vector<Group> groups;
  for (const Warp& warp : block.warps) {
    for (const Path& path : warp.paths) {
      const Group group = describe(warp, path);
      auto found = std::ranges::find_if(groups, [&](const Group& other) {
        return other.statement == group.statement && other.reason == group.reason;
      });
      if (found == groups.end()) found = groups.insert(found, group);
      std::ranges::copy(threads_of(warp.index, path.lanes), std::back_inserter(found->threads));
    }
  }
  for (Group& group : groups) std::ranges::sort(group.threads);
  std::ranges::sort(groups, {}, [](const Group& group) { return group.threads.front(); });
  return groups;
}

std::vector<std::string_view> hints_of(const std::vector<Group>& groups) {
  const Suspicion highest = std::ranges::max_element(groups, {}, &Group::suspicion)->suspicion;
  std::vector<std::string_view> hints;
  for (const Group& group : groups) {
    if (group.suspicion == highest && std::ranges::count(hints, group.hint) == 0) hints.push_back(group.hint);
  }
  return hints;
}

const Statement* loop_of(const ThreadBlock& block) {
  const auto warp =
      std::ranges::max_element(block.warps, {}, [](const Warp& each) { return each.live != 0 ? each.trips : 0; });
  return warp->live != 0 ? warp->last_loop : nullptr;
}

// The first block that is in a loop, if loops are the trouble, and otherwise the first that is still running.
const ThreadBlock& culprit(const Grid& grid, Hang hang) {
  const ThreadBlock* first = nullptr;
  for (const auto& cluster : grid.resident) {
    for (const ThreadBlock& block : cluster->blocks) {
      if (block.live_warps == 0) continue;
      if (hang == Hang::deadlock || loop_of(block) != nullptr) return block;
      if (first == nullptr) first = &block;
    }
  }
  if (first == nullptr) ir::internal_error("a grid with no running block hangs");
  return *first;
}

std::string name_subject(const ThreadBlock& block) {
  const Launch& launch = *block.grid->launch;
  return launch.blocks() == 1 ? "the block" : name_block(launch, block.index);
}

}  // namespace

void report_hang(const Grid& grid, Hang hang) {
  constexpr size_t most_groups = 8;
  const ThreadBlock& block = culprit(grid, hang);
  const std::string who = name_subject(block);
  const std::vector<Group> groups = groups_of(block);
  CheckError error({}, "deadlock: no thread of {} can go on", who);
  std::vector<std::string_view> hints = hints_of(groups);
  if (hang == Hang::spin) {
    error = CheckError({}, "endless loop: {} spins, and nothing that it reads changes", who);
    hints = {"make sure that some running thread ends the loop; blocks that have not started yet cannot"};
  } else if (hang == Hang::endless) {
    error = CheckError({}, "endless loop: {} is still running after {} trips", who, grid.launch->settings->trip_limit);
    hints = {"check that the loop's condition can become false"};
  }
  for (const Group& group : std::span(groups).first(std::min(groups.size(), most_groups))) {
    error.note_at(group.statement != nullptr ? group.statement->span : ir::Span{}, "{} wait{} {}",
                  name_threads(group.threads), group.threads.size() == 1 ? "s" : "", group.reason);
  }
  const Team all{0, static_cast<int>(block.code->kernel.threads)};
  std::vector<int> exited;
  for (const Warp& warp : block.warps) {
    std::ranges::copy(threads_of(warp.index, all.lanes_of(warp.index) & ~warp.live), std::back_inserter(exited));
  }
  if (!exited.empty()) error.note("{} {} exited", name_threads(exited), exited.size() == 1 ? "has" : "have");
  for (const std::string_view hint : hints) error.hint("{}", hint);
  throw std::move(error);
}

void check_exit(ThreadBlock& block) {
  constexpr size_t group_warps = 4;
  const std::string who = name_subject(block);
  for (const auto& [address, barrier] : block.phase_barriers) {
    if (barrier.unawaited_copy == nullptr) continue;
    throw CheckError(barrier.unawaited_copy->span, "{} exits while this bulk load may still be writing `{}`", who,
                     barrier.unawaited_copy->places[1]->buffer->name)
        .hint("wait on {} before the end of the kernel", name_element(block, *barrier.place, barrier.offset));
  }
  for (Warp& warp : block.warps) {
    if (const Queue& stores = warp.queue(Channel::bulk_source); stores.last_start > stores.complete) {
      throw CheckError(stores.last_statement->span,
                       "{} exits while the bulk store of thread {} may still be reading `{}`", who,
                       warp.thread(stores.last_lane), stores.last_statement->places[0]->buffer->name)
          .hint("wait for the store before the end of the kernel, with T.tma_store_wait");
    }
    const Queue& products = warp.queue(Channel::product);
    const size_t first = warp.index / group_warps * group_warps;
    for (size_t other = first; other < first + group_warps && products.started > 0; ++other) {
      if (other < block.warps.size() && block.warps[other].queue(Channel::product).started == products.started)
        continue;
      throw CheckError(products.last_statement->span,
                       "warps {} and {} of {} do not start the same asynchronous products", warp.index, other, who)
          .hint("a product needs all 128 threads of a warp group, starting at a multiple of 128");
    }
  }
}

}  // namespace tilewright::sim
