// A core's way to memory. Every access is checked here.
//
// Instructions run whole, one at a time, but each carries a clock of what is certain to be complete before it
// starts. Two accesses conflict unless the later one's clock covers the earlier, so a finding does not depend on the
// order that the simulator happened to choose.
#pragma once

#include <set>

#include "sim/ascend/machine.h"
#include "sim/ascend/unfenced.h"

namespace tilewright::sim::npu {

using Clock = std::vector<uint32_t>;  // For each line of the resident cores, the last tick that is complete.

struct Frame {
  std::vector<Number> registers;
  std::vector<uint8_t> locals;
  std::vector<Origin> local_origins;  // For each byte.
  std::vector<uint8_t> is_whole;      // For each 256 of them: 1 only if all are meaningful.
};

enum class Reading : uint8_t { copied, borrowed, unchecked };

class Port {
 public:
  Port(Machine& whole, int64_t number) : machine(whole), core(number) {}

  Machine& machine;
  const int64_t core;
  bool has_twin = false;  // The group's other vector core does exactly the same.
  Frame* frame = nullptr;
  UnfencedStores unfenced_stores;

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
  void spoil(const View& view);  // Writes values that mean nothing.
  int64_t address_of(const View& view) const;

  // The rest count bytes, from the start of the buffer. `taint` hears of those that mean nothing.
  using Taint = FunctionRef<void(int64_t begin, int64_t end, Origin origin)>;
  void read_run(const Place& place, int64_t begin, int64_t end, bool may_overrun, uint8_t* bytes, Taint taint);
  // There is an origin for each byte, or null.
  void write_row(const Place& place, int64_t begin, int64_t count, const uint8_t* bytes, const Origin* origins);
  // A register that is known to be all meaningful needs no checks. Null for any other.
  uint8_t* whole_register(const Place& place, int64_t begin) const {
    const auto address = static_cast<size_t>(place.address + begin);
    return is_register(place, begin) && frame->is_whole[address / register_bytes] != 0 ? &frame->locals[address]
                                                                                       : nullptr;
  }
  void note_whole_register(const Place& place, int64_t begin) const {
    if (is_register(place, begin)) frame->is_whole[(place.address + begin) / register_bytes] = 1;
  }
  int64_t base_of(const Place& place) const;

  int64_t meaningful(Number value, const ir::Span& span) const {
    if (value.origin != 0) report_meaningless(value.origin, span, "decides an address, a count or a branch");
    return value.integer();
  }

 private:
  static bool is_register(const Place& place, int64_t begin) {
    return place.is_local && begin >= 0 && begin + register_bytes <= place.bytes &&
           (place.address + begin) % register_bytes == 0;
  }

  Number compute(const Node& node);
  const Part& part_of(const Place& place) const;
  Store& store_of(const Place& place) const;
  int64_t size_of(const Place& place) const;
  Stamp stamp(const Place& place, bool is_write) const;
  bool is_complete(const Stamp& earlier, const Stamp& now) const;
  Origin origin_of(const History& history, const Place& place, const Store& store);
  uint8_t* read_bytes(const Place& place, int64_t begin, int64_t end, Taint taint);
  void write_bytes(const Place& place, int64_t begin, int64_t end, const uint8_t* data, Origin origin);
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
