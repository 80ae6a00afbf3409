// Memory, and a core's way to it. Every access is checked here.
//
// Instructions run whole, one at a time, but each carries a clock of what is certain to be complete before it
// starts. Two accesses conflict unless the later one's clock covers the earlier, so a finding does not depend on the
// order that the simulator happened to choose.
#pragma once

#include <map>
#include <set>

#include "sim/ascend/code.h"
#include "sim/ascend/history.h"
#include "sim/sim.h"

namespace tilewright::sim::npu {

using Clock = std::vector<uint32_t>;  // For each line of the resident cores, the last tick that is complete.

struct Store {
  uint8_t* data = nullptr;
  int64_t bytes = 0;
  Shadow shadow;                          // Empty for a tensor that nothing writes.
  bool is_given = false;                  // It has values before the first write.
  bool is_result = false;                 // The caller will see it.
  std::map<int64_t, Stamp> cached_lines;  // Who last made a scalar store to each.
};

// Tensors whose memory overlaps are parts of one store, so that their accesses meet.
struct Part {
  size_t store = 0;
  int64_t start = 0;
  int64_t bytes = 0;
};

// Why a value means nothing.
struct Cause {
  const Place* read = nullptr;
  const Place* intruder = nullptr;  // The write through another buffer, if the bytes were written at all.
  uint8_t bits = 0xFF;              // In a byte of a mask, those that mean nothing.

  bool operator==(const Cause&) const = default;
};

// What lasts for a whole call.
class Machine {
 public:
  Machine(const Settings& options, size_t places) : settings(options), shortcuts_(places) {}

  const Settings& settings;
  std::optional<ascend::Pipe> late_pipe;  // As npu.h says.
  std::vector<Part> tensors;              // By parameter.
  std::vector<Store> global;
  std::vector<Store> on_chip;  // For each resident group: the memories in their order, then the second UB.
  const ascend::LoweredKernel* kernel = nullptr;
  int64_t first_core = 0;      // Of this kernel. All that lower numbers did is complete.
  int64_t first_resident = 0;  // The core whose lines clocks start with.

  static constexpr size_t stores_per_group = ascend::on_chip_memories.size() + 1;

  std::string core_name(int64_t core) const;
  Origin origin_of(const Cause& cause);
  const Cause& cause_of(Origin origin) const { return causes_[origin]; }
  void collect_histories();  // Between instructions only.

 private:
  friend class Port;

  // The last change that a place made, which the next run or element is likely to repeat.
  struct Shortcut {
    int64_t line = -1;
    uint32_t tick = 0;
    HistoryId old = 0;
    HistoryId changed = 0;
    Origin origin = 0;
    bool is_write = false;
  };

  HistoryId keep(const History& history);

  std::vector<History> histories_{1};
  std::vector<HistoryId> free_histories_;
  size_t collect_at_ = size_t{1} << 12;
  std::vector<Shortcut> shortcuts_;
  std::vector<Cause> causes_{1};
};

struct Frame {
  static constexpr Origin unwritten = 0xFFFF;

  std::vector<Number> registers;
  std::vector<uint8_t> locals;
  std::vector<Origin> local_origins;  // For each byte.
};

enum class Reading : uint8_t { copied, borrowed, unchecked };

class Port {
 public:
  Port(Machine& whole, int64_t number) : machine(whole), core(number) {}

  Machine& machine;
  const int64_t core;
  bool has_twin = false;  // The group's other vector core does exactly the same.
  Frame* frame = nullptr;
  // What the running vector function has stored from registers since its last fence, by address.
  struct RegisterStore {
    int64_t end = 0;
    const Place* place = nullptr;
    int64_t source = 0;  // The register's address among the locals.
  };
  std::multimap<int64_t, RegisterStore> unfenced_stores;

  // What follows is one instruction of a pipe, or else the work of the scalar unit.
  void begin(ascend::Pipe pipe, const Clock& clock, const std::array<uint32_t, lines_per_core>& ticks);

  Number evaluate(const Node& node) {
    if (node.kind == Node::Kind::constant) return {node.value};
    return node.kind == Node::Kind::variable ? frame->registers[node.value] : compute(node);
  }
  Number load(const Place& place, int64_t offset);
  void store(const Place& place, int64_t offset, Number value);
  Tile read(const View& view, Reading reading = Reading::copied);
  void write(const View& view, const Tile& tile);
  // These two take one row of bytes, with an origin for each. Reading leaves those of meaningful bytes alone.
  void read_row(const View& view, uint8_t* bytes, Origin* origins);
  void write_row(const View& view, const uint8_t* bytes, const Origin* origins);
  void spoil(const View& view);  // Writes values that mean nothing.
  int64_t address_of(const View& view) const;

  int64_t meaningful(Number value, const ir::Span& span) const {
    if (value.origin != 0) report_meaningless(value.origin, span, "decides an address, a count or a branch");
    return value.integer();
  }

 private:
  using Taint = FunctionRef<void(int64_t begin, int64_t end, Origin origin)>;

  Number compute(const Node& node);
  Store& store_of(const Place& place) const;
  int64_t base_of(const Place& place) const;
  int64_t size_of(const Place& place) const;
  Stamp stamp(const Place& place, bool is_write) const;
  bool is_complete(const Stamp& earlier, const Stamp& now) const;
  Origin origin_of(const History& history, const Place& place, const Store& store);
  // Bytes count from the start of the buffer.
  uint8_t* read_bytes(const Place& place, int64_t begin, int64_t end, Taint taint);
  void write_bytes(const Place& place, int64_t begin, int64_t end, const uint8_t* data, Origin origin);
  void read_run(const View& view, int64_t begin, int64_t end, uint8_t* bytes, Taint taint);
  void claim_cache_line(const Place& place, int64_t byte);

  [[noreturn]] void report_outside(const Place& place, int64_t begin, int64_t end) const;
  [[noreturn]] void report_race(const Stamp& earlier, bool was_write, const Stamp& now, bool is_write) const;
  [[noreturn]] void report_meaningless(Origin origin, const ir::Span& span, std::string_view use) const;
  [[noreturn]] void report_shared_line(const Stamp& earlier, const Stamp& now) const;

  ascend::Pipe pipe_ = ascend::Pipe::s;
  const Clock* clock_ = nullptr;
  const std::array<uint32_t, lines_per_core>* ticks_ = nullptr;
  std::set<uint64_t> written_;  // The storages with fixed addresses that it has written through.
};

}  // namespace tilewright::sim::npu
