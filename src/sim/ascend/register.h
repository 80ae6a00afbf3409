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
  std::array<uint8_t, register_bytes> bytes{};
  std::array<Origin, register_bytes> origins{};

  explicit Register(Scalar element);  // Zeros.

  int64_t lanes() const { return register_bytes / width; }
  Number get(int64_t lane) const;
  void set(int64_t lane, Number value);
  void copy(int64_t byte, const Register& source, int64_t source_byte, int64_t count);
};

inline Origin either(Origin first, Origin second) { return first != 0 ? first : second; }

class VectorInstruction {
 public:
  explicit VectorInstruction(const Work& work);

  const Work& work() const { return work_; }
  std::string_view name() const { return work_.op.attributes.text("instruction"); }
  std::string_view mode() const { return work_.op.attributes.text("mode"); }
  int64_t width() const { return work_.op.attributes.integer("bits") / 8; }

  size_t sources() const { return work_.views.size() - results_ - (is_masked_ ? 1 : 0); }
  Register source(size_t index) const { return load(work_.views[results_ + index]); }
  Register blank(size_t result = 0) const { return Register(work_.views[result].type); }
  void finish(const Register& value, size_t result = 0) const;

  bool is_active(int64_t byte) const { return !is_masked_ || mask_.bytes[byte] != 0; }
  Origin mask_origin(int64_t byte) const { return mask_.origins[byte]; }
  // Zeroes the inactive lanes.
  void finish_masked(Register value, size_t result = 0) const;

 private:
  Register load(const View& view) const;

  const Work& work_;
  size_t results_;
  bool is_masked_;
  Register mask_;
};

// The same place as `count` bytes, from that many past its start.
View bytes_at(const View& view, int64_t byte, int64_t count);

template <void (*run)(const VectorInstruction&)>
void as_model(const Work& work) {
  run(VectorInstruction(work));
}

// By the instruction's name. Null if it is not one of theirs.
Model find_lane_model(std::string_view name);
Model find_register_memory_model(std::string_view name);

}  // namespace tilewright::sim::npu
