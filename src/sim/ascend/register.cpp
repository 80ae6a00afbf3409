#include "sim/ascend/register.h"

#include <algorithm>
#include <cstring>

#include "sim/ascend/port.h"

namespace tilewright::sim::npu {

Register::Register(Scalar element) : type(element), width(std::max(ir::Type(element).bits() / 8, 1)) {
  // Given a size that it can see, the compiler clears with a string instruction, which is slow to start.
  const auto size = static_cast<size_t>(lanes() * width);
  std::memset(bytes.data(), 0, size);
  std::memset(origins.data(), 0, size * sizeof(Origin));
}

Number Register::get(int64_t lane) const {
  Number value;
  for (int64_t byte = (lane + 1) * width; byte-- > lane * width;) {
    value = {value.bits << 8 | bytes[byte], either(origins[byte], value.origin)};
  }
  const uint64_t sign = ir::Type(type).is_signed() ? uint64_t{1} << (width * 8 - 1) : 0;
  return {(value.bits ^ sign) - sign, value.origin};
}

void Register::set(int64_t lane, Number value) {
  for (int64_t byte = lane * width; byte < (lane + 1) * width; ++byte, value.bits >>= 8) {
    bytes[byte] = static_cast<uint8_t>(value.bits);
    origins[byte] = value.origin;
  }
}

bool Register::is_meaningful() const {
  static constexpr std::array<Origin, register_bytes> none{};
  return origins == none;
}

void Register::fill(Number value) {
  set(0, value);
  for (int64_t done = width; done < register_bytes; done *= 2) copy(done, *this, 0, done);
}

void Register::copy(int64_t byte, const Register& source, int64_t source_byte, int64_t count) {
  const auto move = [&](auto size) {
    std::memcpy(&bytes[byte], &source.bytes[source_byte], size);
    std::memcpy(&origins[byte], &source.origins[source_byte], size * sizeof(Origin));
  };
  count == 4 ? move(std::integral_constant<size_t, 4>()) : move(count);
}

View bytes_at(const View& view, int64_t byte, int64_t count) {
  return {view.place, Scalar::uint8, view.offset * view.place->bits / 8 + byte, 1, count, count};
}

VectorInstruction::VectorInstruction(const Work& work, const Encoding& encoding)
    : work_(work),
      encoding_(encoding),
      results_(work.op.info->regions),
      mask_(encoding.is_masked ? load(work.views.back()) : Register(Scalar::boolean)) {}

Register VectorInstruction::load(const View& view) const {
  Register value(view.type);
  work_.port.read_row(bytes_at(view, 0, register_bytes), value.bytes.data(), value.origins.data());
  return value;
}

void VectorInstruction::finish(const Register& value, size_t result) const {
  work_.port.write_row(bytes_at(work_.views[result], 0, register_bytes), value.bytes.data(), value.origins.data());
}

bool VectorInstruction::has_all_lanes(int64_t width) const {
  if (!encoding_.is_masked) return true;
  return mask_.bytes[0] != 0 && std::memcmp(&mask_.bytes[0], &mask_.bytes[width], register_bytes - width) == 0 &&
         mask_.is_meaningful();
}

void VectorInstruction::finish_masked(Register& value, size_t result) const {
  for (int64_t byte = has_all_lanes(value.width) ? register_bytes : 0; byte < register_bytes; ++byte) {
    const int64_t first = byte & -value.width;
    if (!is_active(first)) value.origins[byte] = value.bytes[byte] = 0;
    value.origins[byte] = either(value.origins[byte], mask_origin(first));
  }
  finish(value, result);
}

}  // namespace tilewright::sim::npu
