// The operands of an instruction of T.SimdVF.
#pragma once

#include <array>
#include <cstring>

#include "sim/ascend/code.h"
#include "sim/machine/numbers.h"

namespace tilewright::sim::npu {

// One for each byte of a register. Most registers are all meaningful, and then these cost nothing.
class ByteOrigins {
 public:
  ByteOrigins() {}  // NOLINT(modernize-use-equals-default): that would clear `values_`.
  ByteOrigins(const ByteOrigins& other) { *this = other; }
  ByteOrigins& operator=(const ByteOrigins& other) {
    is_used_ = other.is_used_;
    if (is_used_) values_ = other.values_;
    return *this;
  }

  Origin operator[](int64_t byte) const { return is_used_ ? values_[byte] : 0; }
  const Origin* from(int64_t byte) const { return is_used_ ? &values_[byte] : nullptr; }
  bool are_none() const { return !is_used_ || values_ == decltype(values_){}; }
  void set(int64_t byte, Origin origin, int64_t count = 1) {
    if (origin != 0 || is_used_) fill(byte, origin, count);
  }
  void add(int64_t byte, Origin origin) {  // Unless the byte has one.
    if (origin != 0 && (*this)[byte] == 0) fill(byte, origin, 1);
  }
  void copy(int64_t byte, const ByteOrigins& source, int64_t source_byte, int64_t count) {
    source.is_used_ ? take(byte, &source.values_[source_byte], count) : set(byte, 0, count);
  }

 private:
  void fill(int64_t byte, Origin origin, int64_t count);
  void take(int64_t byte, const Origin* origins, int64_t count);

  bool is_used_ = false;
  std::array<Origin, register_bytes> values_;
};

// Passes a width as a constant where it is that of a lane, so that copying one takes no call.
template <typename Run>
void with_width(int64_t width, const Run& run) {
  if (width == 4) return run(std::integral_constant<int64_t, 4>());
  if (width == 2) return run(std::integral_constant<int64_t, 2>());
  if (width == 1) return run(std::integral_constant<int64_t, 1>());
  run(width);
}

// A predicate is a register of booleans. A lane of any width is active if the predicate has its first byte.
struct Register {
  Scalar type = Scalar::uint8;
  int64_t width = 1;  // Of a lane, in bytes. A lane of a four-bit type is a pair.
  alignas(16) std::array<uint8_t, register_bytes> bytes;
  ByteOrigins origins;

  explicit Register(Scalar element, const uint8_t* data = nullptr);  // Zeros, with no data.

  int64_t lanes() const { return register_bytes / width; }
  bool is_meaningful() const { return origins.are_none(); }
  std::span<float> floats() { return {reinterpret_cast<float*>(bytes.data()), register_bytes / sizeof(float)}; }
  Number get(int64_t lane) const;
  void set(int64_t lane, Number value);
  void fill(Number value);
  // Into its first bytes, which must be meaningful so far. `may_overrun` is as a view's.
  void read(Port& port, const Place& place, int64_t start, int64_t count, bool may_overrun = false);
  void copy(int64_t byte, const Register& source, int64_t source_byte, int64_t count);
  // Copies `count` bytes in all, in lanes of `size`. Each side steps by so many lanes.
  void copy_lanes(int64_t byte, int64_t step, const Register& source, int64_t source_byte, int64_t source_step,
                  int64_t size, int64_t count);
};

inline Origin either(Origin first, Origin second) { return first != 0 ? first : second; }

// What a statement's attributes say.
struct Encoding {
  std::string_view name;
  std::string_view mode;
  int64_t width = 0;
  bool is_masked = false;
  bool saturates = false;
  int64_t part = 0;
};

class VectorInstruction {
 public:
  VectorInstruction(const Work& work, const Encoding& encoding);

  const Work& work() const { return work_; }
  const Encoding& encoding() const { return encoding_; }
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

inline int64_t first_byte(const View& view) { return view.offset * view.place->bits >> 3; }

using LaneModel = void (*)(const VectorInstruction& instruction);

// By the instruction's name. Null if it is not one of theirs.
LaneModel find_lane_model(std::string_view name);
LaneModel find_register_memory_model(std::string_view name);

}  // namespace tilewright::sim::npu
