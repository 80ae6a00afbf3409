// The machine: a grid of blocks of warps.
#pragma once

#include <map>
#include <span>

#include "sim/machine/mappings.h"
#include "sim/machine/shadow.h"
#include "sim/sim.h"
#include "support/function_ref.h"

namespace tilewright::sim {

// Names the read that a meaningless value came from: an index into the block's `origins`. 0 is none.
using Origin = uint32_t;

struct OriginRecord {
  const ir::Span* span = nullptr;
  const Place* place = nullptr;  // Null for a shuffle from a lane that takes no part.
  int64_t offset = 0;            // Bytes into the storage.
  const Storage* overwritten_by = nullptr;
};

struct Register {
  alignas(32) std::array<uint64_t, warp_size> bits{};
  Lanes undefined = 0;
  bool is_uniform = false;  // All lanes are known to hold the same bits. Whoever writes `bits` keeps it true.
  std::array<Origin, warp_size> origins{};  // Of the undefined lanes.

  int64_t integer(int lane) const { return static_cast<int64_t>(bits[lane]); }
  Origin origin(int lane) const { return (undefined & lane_bit(lane)) != 0 ? origins[lane] : 0; }
  void set(int lane, uint64_t value, Origin origin) {
    bits[lane] = value;
    is_uniform = false;
    origins[lane] = origin;
    undefined = (undefined & ~lane_bit(lane)) | (origin != 0 ? lane_bit(lane) : 0);
  }
  void fill(uint64_t value) {
    bits.fill(value);
    is_uniform = true;
  }
  Lanes true_lanes() const;
  // Those of `lanes` that hold the same value as the first of them.
  Lanes matching_first(Lanes lanes) const;
};

enum class Wait : uint8_t {
  none,
  warp,       // For more lanes of the warp.
  phase,      // For a phase barrier.
  registers,  // For other warps to give some up.
  spin,       // Gave way in a `while` loop.
  step,       // For the team to finish a tile-level statement.
};

// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t position = 0;
  Lanes lanes = 0;
  Wait wait = Wait::none;
  const Statement* statement = nullptr;  // Where it waits.
  int64_t barrier = 0;                   // The phase barrier's shared address.
};

// The same four bytes of every lane's locals: one register of the hardware.
using LocalWord = std::array<uint32_t, warp_size>;

// What the checker knows of a LocalWord.
struct WordState {
  std::array<Lanes, 4> undefined{all_lanes, all_lanes, all_lanes, all_lanes};  // Byte by byte.
  uint32_t fences_when_read = 0;  // How many register fences the warp had passed at the last plain access.
  uint32_t fences_when_written = 0;
  const Place* last_access = nullptr;
  const Place* product = nullptr;  // The last asynchronous product that used it,
  Time product_time = 0;           // and when that started.
  bool is_accumulator = false;
  bool is_tied = true;  // A wait that covers the product has listed this register.
};

// Asynchronous work that is waited for in groups.
struct Queue {
  std::array<std::vector<Time>, warp_size> groups;  // Per lane, when each group still in flight was closed.
  std::array<Time, warp_size> awaited{};            // Per lane, the latest time that it has waited for,
  Time complete = 0;                                // and the latest of those.
  Time last_start = 0;
  const Statement* last_statement = nullptr;
  int last_lane = 0;
  int64_t started = 0;
};

struct ThreadBlock;
struct Grid;
struct Gate;

struct Warp {
  ThreadBlock* block = nullptr;
  int index = 0;
  Lanes live = 0;
  std::vector<Register> registers;
  std::vector<LocalWord> locals;

  // The running path goes on until `position` reaches `limit`.
  uint32_t position = 0;
  uint32_t limit = 0;
  Lanes active = 0;
  std::vector<Path> paths;  // The others.
  uint32_t jumps = 0;
  uint32_t trips = 0;
  const Statement* last_loop = nullptr;  // The `while` of its latest trip.
  const Gate* gate = nullptr;            // The barrier that holds the whole warp.
  const Statement* gate_statement = nullptr;
  int64_t extra_registers = 0;  // Per thread, against the start. Negative once it has given some up.
  bool is_stopped = false;      // By a finding that is held back.

  std::array<Clock, warp_size> clocks;
  std::vector<WordState> local_states;
  // Byte by byte, then lane by lane. 0 is "never written". Empty until a local is given an undefined value.
  std::vector<Origin> local_origins;
  uint32_t register_fences = 0;
  std::array<Queue, static_cast<size_t>(Channel::bulk_load)> queues;

  Register& operator[](RegisterId id) { return registers[id]; }
  Register& operand(const Statement& statement, size_t number) { return registers[statement.operands.at(number)[0]]; }
  Queue& queue(Channel channel) { return queues[static_cast<size_t>(channel)]; }
  int thread(int lane) const { return index * warp_size + lane; }

  // Sends some of the active lanes elsewhere, or leaves them waiting.
  void divert(const Path& path);
  void jump(Lanes lanes, uint32_t target);
  // Whether all live lanes of `lanes` are here. If not, the active ones wait for them.
  bool converge(const Statement& statement, Lanes lanes = all_lanes);
};

// A barrier that whole warps arrive at.
struct Gate {
  int expected = 0;  // Warps.
  int arrived = 0;
  uint32_t arrived_warps = 0;  // One bit each.
  std::vector<Warp*> waiting;
  const Statement* first_statement = nullptr;
  bool is_counted = false;  // In the grid's `blocks_at_barrier`.
  Clock clock;
};

// A warp's use of a phase barrier, which has to come before the running phase ends.
struct Passage {
  const Statement* statement = nullptr;
  int warp = 0;
  Lanes lanes = 0;
  Time time = 0;
};

struct PhaseBarrier {
  const Place* place = nullptr;  // Where it was initialised.
  int64_t offset = 0;
  int agent = 0;
  int64_t count = 0;
  int64_t missing_arrivals = 0;
  int64_t missing_bytes = 0;
  int64_t phase = 0;      // How many have ended.
  int unfenced_by = -1;   // The thread that initialised it, until that passes a fence.
  Clock arrivals;         // All so far.
  Clock released;         // Those up to the end of the last phase.
  Clock released_before;  // And of the one before.
  // The waits and the announcements of bytes in this phase that no arrival has been seen to follow.
  std::vector<Passage> waits;
  std::vector<Passage> announcements;
  std::map<int, int64_t> seen_phases;           // By warp, how many had ended at its last wait.
  std::optional<ir::CheckError> early_arrival;  // It does harm only if someone waits afterwards.
  const Statement* unawaited_copy = nullptr;
  int64_t copy_phase = 0;
};

struct Cluster;

struct ThreadBlock {
  static constexpr int named_barriers = 16;
  // In `shared_states`, with the index of the storage that was written. Anything else is an Origin.
  static constexpr uint32_t written = uint32_t{1} << 31;

  const Code* code = nullptr;
  Grid* grid = nullptr;
  Cluster* cluster = nullptr;
  uint32_t id = 0;  // Among the checked blocks.
  std::array<int64_t, 3> index{};
  std::vector<Warp> warps;
  int live_warps = 0;
  uint32_t exited_warps = 0;  // One bit each.
  std::vector<uint8_t> shared;
  std::array<Gate, named_barriers> gates;
  Gate cluster_gate;
  Gate grid_gate;
  std::map<int64_t, PhaseBarrier> phase_barriers;  // By shared address.

  bool is_checked = false;
  Clock exits;
  std::map<uint64_t, Clock> released;  // By the address of a shared atomic.
  Shadow shadow;
  std::vector<uint32_t> shared_states;
  std::vector<OriginRecord> origins;
  std::map<std::pair<const void*, int64_t>, Origin> origin_index;

  int barrier_agent(int64_t number) const { return static_cast<int>(warps.size() * agents_per_warp + number); }
  int async_load_agent(int thread) const { return barrier_agent(code->phase_barriers) + thread; }
  size_t agent_count() const { return async_load_agent(code->has_async_loads ? code->warps() * warp_size : 0); }
  Knowledge* agents_in(Clock& clock) const { return clock.edit(id, agent_count()); }
  Origin intern(const OriginRecord& record);
};

// Blocks that start together.
struct Cluster {
  std::vector<ThreadBlock> blocks;
};

// A tensor of one call.
struct Tensor {
  uint64_t address = 0;
  int64_t begin = 0;  // The bytes that its elements span, from `address`.
  int64_t end = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  bool is_scratch = false;
  bool may_change = false;       // During the running kernel. If not, it cannot be raced on.
  std::vector<uint8_t> written;  // Per byte, while that is known, for tensors that start undefined.
};

// What all the blocks of one kernel launch have in common.
struct Launch {
  const Code* code = nullptr;
  const Settings* settings = nullptr;
  std::span<const uint64_t> slots;
  std::span<Tensor> tensors;  // By parameter.
  std::array<int64_t, 3> extents{};
  bool is_sampled = false;

  int64_t blocks() const { return extents[0] * extents[1] * extents[2]; }
};

// The blocks that one host thread runs.
struct Grid {
  const Launch* launch = nullptr;
  FunctionRef<void()> poll;
  uint32_t jumps = 0;
  std::vector<std::unique_ptr<Cluster>> resident;
  int64_t started_blocks = 0;
  int64_t blocks_at_barrier = 0;
  Mappings mappings;

  // What tells a slow loop from one that will never end.
  uint64_t trips = 0;
  uint64_t local_changes = 0;
  uint64_t visible_changes = 0;

  Time now = 1;
  Time barrier_time = 0;  // Of the last grid-wide barrier.
  Shadow shadow;
  std::vector<std::array<int64_t, 3>> block_indices;  // Of checked blocks, by id.
  std::map<uint64_t, Clock> released;                 // By the address of a global atomic.
  // A use of an unwritten value. It waits while other warps run, since it is often a race's first symptom.
  std::optional<ir::CheckError> held_finding;

  Time tick() { return now++; }
};

}  // namespace tilewright::sim
