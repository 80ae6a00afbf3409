// A warp runs until it must wait, so each gets as far ahead of the others as the program lets it.
// Within a warp, the lanes at the earliest instruction run first. Code is laid out in source order, so
// that brings lanes back together after a branch, and when they must wait the later ones still get a turn.
//
// One cluster runs at a time. More are started only when those running wait for something outside them.
#include "sim/run/scheduler.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "sim/check/findings.h"
#include "sim/models/tiles.h"
#include "sim/run/hangs.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

// Memory starts as NaN or -1, so that a result which depends on it is plainly wrong.
constexpr uint32_t garbage = 0xFFFFFFFF;

void preset_registers(Warp& warp, const Launch& launch, bool is_new) {
  using enum Code::Preset::Kind;
  for (const Code::Preset& preset : launch.code->presets) {
    if (!is_new && preset.kind != block_index) continue;
    Register& out = warp[preset.id];
    switch (preset.kind) {
      case constant: out.fill(preset.value); break;
      case parameter: out.fill(Width(preset.type).wrap(launch.slots[preset.value])); break;
      case block_index: out.fill(warp.block->index[preset.value]); break;
      case thread_index: std::iota(out.bits.begin(), out.bits.end(), warp.thread(0)); break;
      case processor_count: out.fill(launch.settings->processors); break;
    }
  }
}

// The large arrays of a finished block are used again.
void start_warp(Warp& warp, ThreadBlock& block, int index) {
  const Code& code = *block.code;
  const bool is_new = warp.registers.empty();
  warp = {.block = &block,
          .index = index,
          .live = Team{0, static_cast<int>(code.kernel.threads)}.lanes_of(index),
          .registers = std::move(warp.registers),
          .locals = std::move(warp.locals),
          .local_states = std::move(warp.local_states)};
  warp.paths.push_back({.lanes = warp.live});
  warp.registers.resize(code.register_count);
  warp.locals.resize(ceil_divide(code.local_bytes, sizeof(uint32_t)));
  for (LocalWord& word : warp.locals) word.fill(garbage);
  if (block.is_checked) warp.local_states.assign(warp.locals.size(), {});
  preset_registers(warp, *block.grid->launch, is_new);
}

void start_block(ThreadBlock& block, Grid& grid, Cluster& cluster, const std::array<int64_t, 3>& index,
                 bool is_checked) {
  const Code& code = *grid.launch->code;
  block = {.code = &code,
           .grid = &grid,
           .cluster = &cluster,
           .id = static_cast<uint32_t>(grid.block_indices.size()),
           .index = index,
           .warps = std::move(block.warps),
           .live_warps = code.warps(),
           .shared = std::move(block.shared),
           .is_checked = is_checked,
           .shadow = std::move(block.shadow),
           .shared_states = std::move(block.shared_states)};
  ++grid.started_blocks;
  block.shared.assign(code.shared_bytes, static_cast<uint8_t>(garbage));
  if (is_checked) {
    grid.block_indices.push_back(index);
    block.shadow.clear();
    block.shared_states.assign(code.shared_bytes, 0);
    block.origins.resize(1);
  }
  block.warps.resize(code.warps());
  for (int warp = 0; warp < code.warps(); ++warp) start_warp(block.warps[warp], block, warp);
}

// Makes the earliest path that is not waiting the running one, with all others at its instruction.
bool choose_path(Warp& warp) {
  const auto earliest = std::ranges::min_element(
      warp.paths, {}, [](const Path& path) { return std::pair(path.wait != Wait::none, path.position); });
  if (earliest == warp.paths.end() || earliest->wait != Wait::none) return false;
  warp.position = earliest->position;
  warp.limit = static_cast<uint32_t>(warp.block->code->instructions.size());
  std::erase_if(warp.paths, [&](const Path& path) {
    const bool joins = path.position == warp.position && path.wait != Wait::step;
    if (joins) warp.active |= path.lanes;
    if (path.position > warp.position) warp.limit = std::min(warp.limit, path.position);
    return joins;
  });
  return true;
}

// Returns whether the warp did more than find that it must go on waiting.
bool run_warp(Warp& warp) {
  for (Path& path : warp.paths) {
    if (path.wait != Wait::step) path.wait = Wait::none;
  }
  const Instruction* instructions = warp.block->code->instructions.data();
  bool has_progressed = false;
  while (warp.gate == nullptr && choose_path(warp)) {
    const uint32_t start = warp.position;
    const uint32_t jumps = warp.jumps;
    const Lanes live = warp.live;
    while (warp.position < warp.limit) {
      const Instruction& instruction = instructions[warp.position++];
      instruction.run(warp, instruction);
    }
    has_progressed = has_progressed || warp.active != 0 || warp.jumps != jumps || warp.live != live ||
                     warp.paths.back().position != start;
    if (warp.active != 0) warp.divert({warp.position, warp.active});
  }
  return has_progressed;
}

class Scheduler {
 public:
  Scheduler(const Launch& launch, FunctionRef<std::optional<Job>()> next_job, FunctionRef<void()> poll)
      : grid_{.launch = &launch, .poll = poll}, next_job_(next_job), random_(launch.settings->schedule_seed) {}

  void run() {
    while (!grid_.resident.empty() || admit(1)) {
      const uint64_t local_changes = grid_.local_changes;
      const uint64_t visible_changes = grid_.visible_changes;
      const bool has_progressed = run_round();
      if (grid_.held_finding && (!has_progressed || grid_.trips > last_exit_ + patience)) throw *grid_.held_finding;
      if (retire()) continue;
      if (grid_.visible_changes != visible_changes) last_visible_change_ = last_change_ = grid_.trips;
      if (grid_.local_changes != local_changes) last_change_ = grid_.trips;
      unblock(has_progressed);
    }
  }

 private:
  // Loops that have changed nothing for this many trips never will.
  static constexpr uint64_t patience = 1 << 16;

  // As many as the largest GPU holds at once.
  size_t capacity() const {
    const Code& code = *grid_.launch->code;
    constexpr int64_t processors = 132;
    const int64_t by_memory = code.is_lowered ? int64_t{228} * 1024 / (code.shared_bytes + 1024) : 32;
    const int64_t blocks = processors * std::clamp<int64_t>(std::min<int64_t>(64 / code.warps(), by_memory), 1, 32);
    const auto& [x, y, z] = code.kernel.cluster;
    return blocks / (x * y * z);
  }

  bool admit(size_t count) {
    const size_t before = grid_.resident.size();
    while (grid_.resident.size() < std::min(before + count, capacity())) {
      const std::optional<Job> job = next_job_();
      if (!job) break;
      grid_.poll();
      grid_.resident.push_back(spare_ ? std::move(spare_) : std::make_unique<Cluster>());
      start_cluster(*grid_.resident.back(), *job);
    }
    return grid_.resident.size() > before;
  }

  void start_cluster(Cluster& cluster, Job job) {
    const std::array<int64_t, 3>& shape = grid_.launch->code->kernel.cluster;
    cluster.blocks.resize(shape[0] * shape[1] * shape[2]);
    for (int64_t rank = 0; rank < std::ssize(cluster.blocks); ++rank) {
      std::array<int64_t, 3> index{};
      int64_t outer = job.cluster;
      int64_t inner = rank;
      for (size_t axis = 0; axis < index.size(); ++axis) {
        const int64_t clusters = grid_.launch->extents[axis] / shape[axis];
        index[axis] = outer % clusters * shape[axis] + inner % shape[axis];
        outer /= clusters;
        inner /= shape[axis];
      }
      start_block(cluster.blocks[rank], grid_, cluster, index, job.is_checked);
    }
  }

  bool run_block(ThreadBlock& block) {
    order_.resize(block.warps.size());
    std::iota(order_.begin(), order_.end(), 0);
    if (grid_.launch->settings->schedule_seed != 0) std::ranges::shuffle(order_, random_);
    bool has_progressed = false;
    for (const int index : order_) {
      Warp& warp = block.warps[index];
      if (warp.is_stopped) continue;
      try {
        has_progressed = run_warp(warp) || has_progressed;
      } catch (const WarpStopped&) {
        warp.divert({warp.position, warp.active});
        warp.is_stopped = has_progressed = true;
      }
    }
    return (!block.code->is_lowered && finish_steps(block)) || has_progressed;
  }

  bool run_round() {
    bool has_progressed = false;
    for (const auto& cluster : grid_.resident) {
      for (ThreadBlock& block : cluster->blocks) has_progressed = run_block(block) || has_progressed;
    }
    return has_progressed;
  }

  bool retire() {
    bool has_retired = false;
    for (auto& cluster : grid_.resident) {
      if (std::ranges::any_of(cluster->blocks, [](const ThreadBlock& block) { return block.live_warps > 0; })) continue;
      for (ThreadBlock& block : cluster->blocks) {
        if (block.is_checked) check_exit(block);
      }
      spare_ = std::move(cluster);
      last_exit_ = last_visible_change_ = last_change_ = grid_.trips;
      has_retired = true;
    }
    std::erase(grid_.resident, nullptr);
    return has_retired;
  }

  bool leave_steps_early() {
    bool has_left = false;
    for (const auto& cluster : grid_.resident) {
      for (ThreadBlock& block : cluster->blocks) has_left = leave_step_early(block) || has_left;
    }
    return has_left;
  }

  // If the running blocks seem to wait in vain, tries what might help them, and then gives up.
  void unblock(bool has_progressed) {
    const uint64_t warps = grid_.resident.size() * grid_.resident[0]->blocks.size() * grid_.launch->code->warps();
    const uint64_t idle_trips = grid_.trips - last_change_;
    const uint64_t quiet_trips = grid_.trips - last_visible_change_;
    const auto trip_limit = static_cast<uint64_t>(grid_.launch->settings->trip_limit);
    const bool is_idle = idle_trips > 256 * warps;
    // A loop that counts its own trips is never idle, but may be polling all the same.
    const bool may_poll = !grid_.launch->code->has_independent_blocks && quiet_trips > 4096 * warps;
    const bool waits_for_others = has_progressed ? is_idle || may_poll : grid_.blocks_at_barrier > 0;
    if (waits_for_others && admit(grid_.resident.size())) {
      last_visible_change_ = last_change_ = grid_.trips;
      return;
    }
    if ((!has_progressed || is_idle || quiet_trips > trip_limit / 2) && leave_steps_early()) return;
    if (!has_progressed) report_hang(grid_, Hang::deadlock);
    if (is_idle && idle_trips > patience) report_hang(grid_, Hang::spin);
    if (grid_.trips - last_exit_ > trip_limit) report_hang(grid_, Hang::endless);
  }

  Grid grid_;
  FunctionRef<std::optional<Job>()> next_job_;
  std::unique_ptr<Cluster> spare_;
  std::minstd_rand random_;
  std::vector<int> order_;
  // The count of trips when each last happened.
  uint64_t last_change_ = 0;
  uint64_t last_visible_change_ = 0;
  uint64_t last_exit_ = 0;
};

}  // namespace

void run_clusters(const Launch& launch, FunctionRef<std::optional<Job>()> next_job, FunctionRef<void()> poll) {
  Scheduler(launch, next_job, poll).run();
}

}  // namespace tilewright::sim
