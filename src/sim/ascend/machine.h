// The memories of the chip and of the tensors, and what is known of their contents.
#pragma once

#include <map>

#include "sim/ascend/code.h"
#include "sim/ascend/history.h"
#include "sim/machine/mappings.h"
#include "sim/sim.h"

namespace tilewright::sim::npu {

inline constexpr Origin unwritten_local = 0xFFFF;  // It gets a cause only when it is read.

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
  bool is_before_axis = false;      // It lay before an axis of its tensor, so it is another row's.

  bool operator==(const Cause&) const = default;
};

// What lasts for a whole call.
class Machine {
 public:
  Machine(const Settings& options, size_t places) : settings(options), last_writes_(places) {}

  const Settings& settings;
  std::optional<ascend::Pipe> late_pipe;  // As npu.h says.
  std::vector<Part> tensors;              // By parameter, and then those made from pointers.
  std::vector<Store> global;
  std::vector<Store> on_chip;  // For each resident group: the memories in their order, then the second UB.
  const ascend::LoweredKernel* kernel = nullptr;
  int64_t first_core = 0;      // Of this kernel. All that lower numbers did is complete.
  int64_t first_resident = 0;  // The core whose lines clocks start with.

  static constexpr size_t stores_per_group = ascend::on_chip_memories.size() + 1;

  std::string core_name(int64_t core) const;
  // The number of the part with these bytes. It has none if they are not all memory that the process may so use.
  size_t part_at(uint64_t address, int64_t bytes, bool is_written);
  Origin origin_of(const Cause& cause);
  const Cause& cause_of(Origin origin) const { return causes_[origin]; }
  void collect_histories();  // Between instructions only.

 private:
  friend class Port;

  // A change that a place made, which a later run or element is likely to repeat.
  struct Shortcut {
    const Place* place = nullptr;
    uint32_t line = 0;
    uint32_t tick = 0;
    HistoryId old = 0;
    HistoryId changed = 0;
    Origin origin = 0;
  };

  HistoryId keep(const History& history);

  std::vector<History> histories_{1};
  std::vector<HistoryId> free_histories_;
  size_t collect_at_ = size_t{1} << 12;
  std::vector<Shortcut> last_writes_;       // By place.
  std::array<Shortcut, 512> last_reads_{};  // By a hash of the place and the old history.
  std::map<std::tuple<uint64_t, int64_t, bool>, size_t> bound_parts_;
  Mappings mappings_;
  std::vector<Cause> causes_{1};
};

}  // namespace tilewright::sim::npu
