// The operands of an instruction of T.SimdVF.
#pragma once

#include <array>

#include "sim/ascend/work.h"
#include "sim/machine/numbers.h"

namespace tilewright::sim::npu {

inline constexpr int64_t register_bytes = 256;

// A predicate is a register of booleans. A lane of any width is active if the predicate has its first byte.
struct Register {
  Scalar type = Scalar::uint8;
  int64_t width = 1;  // Of a lane, in bytes. A lane of a four-bit type is a pair.
  alignas(8) std::array<uint8_t, register_bytes> bytes;
  std::array<Origin, register_bytes> origins;

  explicit Register(Scalar element);  // Zeros.

  int64_t lanes() const { return register_bytes / width; }
  bool is_meaningful() const;
  std::span<float> floats() { return {reinterpret_cast<float*>(bytes.data()), register_bytes / sizeof(float)}; }
  Number get(int64_t lane) const;
  void set(int64_t lane, Number value);
  void fill(Number value);
  void copy(int64_t byte, const Register& source, int64_t source_byte, int64_t count);
};

inline Origin either(Origin first, Origin second) { return first != 0 ? first : second; }

// What a statement's attributes say.
struct Encoding {
  std::string_view name;
  std::string_view mode;
  int64_t width = 0;
  bool is_masked = false;
};

class VectorInstruction {
 public:
  VectorInstruction(const Work& work, const Encoding& encoding);

  const Work& work() const { return work_; }
  std::string_view name() const { return encoding_.name; }
  std::string_view mode() const { return encoding_.mode; }
  int64_t width() const { return encoding_.width; }

  size_t sources() const { return work_.views.size() - results_ - (encoding_.is_masked ? 1 : 0); }
  Register source(size_t index) const { return load(work_.views[results_ + index]); }
  Register blank(size_t result = 0) const { return Register(work_.views[result].type); }
  void finish(const Register& value, size_t result = 0) const;

  bool is_active(int64_t byte) const { return !encoding_.is_masked || mask_.bytes[byte] != 0; }
  Origin mask_origin(int64_t byte) const { return mask_.origins[byte]; }
  bool has_all_lanes(int64_t width) const;  // All are active, and the mask is meaningful.
  // Zeroes the inactive lanes.
  void finish_masked(Register& value, size_t result = 0) const;

 private:
  Register load(const View& view) const;

  const Work& work_;
  const Encoding& encoding_;
  size_t results_;
  Register mask_;
};

// The same place as `count` bytes, from that many past its start.
View bytes_at(const View& view, int64_t byte, int64_t count);

using LaneModel = void (*)(const VectorInstruction& instruction);

// By the instruction's name. Null if it is not one of theirs.
LaneModel find_lane_model(std::string_view name);
LaneModel find_register_memory_model(std::string_view name);

}  // namespace tilewright::sim::npu
