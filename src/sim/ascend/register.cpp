#include "sim/ascend/register.h"

#include <algorithm>
#include <cstring>

#include "sim/ascend/port.h"

namespace tilewright::sim::npu {

namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only reads a constant table.
const auto lane_widths = [] {
  std::array<uint8_t, static_cast<size_t>(Scalar::pointer)> widths{};
  for (size_t kind = 0; kind < widths.size(); ++kind)
    widths[kind] = (ir::Type(static_cast<Scalar>(kind)).bits() + 7) / 8;
  return widths;
}();

// Given the whole size, compilers use a string instruction, which is slow to start.
void copy_register(uint8_t* to, const uint8_t* from) {
#pragma GCC unroll 8
  for (int64_t byte = 0; byte < register_bytes; byte += 32) std::memcpy(to + byte, from + byte, 32);
}

constexpr std::array<uint8_t, register_bytes> zero_register{};

}  // namespace

void ByteOrigins::fill(int64_t byte, Origin origin, int64_t count) {
  if (!std::exchange(is_used_, true)) values_.fill(0);
  std::fill_n(&values_[byte], count, origin);
}

void ByteOrigins::take(int64_t byte, const Origin* origins, int64_t count) {
  if (!std::exchange(is_used_, true)) values_.fill(0);
  std::copy_n(origins, count, &values_[byte]);
}

Register::Register(Scalar element, const uint8_t* data)
    : type(element), width(lane_widths[static_cast<size_t>(element)]) {
  copy_register(bytes.data(), data != nullptr ? data : zero_register.data());
}

Number Register::get(int64_t lane) const {
  Number value;
  with_width(width, [&](auto size) { std::memcpy(&value.bits, &bytes[lane * size], size); });
  if (const Origin* own = origins.from(lane * width)) {
    for (int64_t byte = width; byte-- > 0;) value.origin = either(own[byte], value.origin);
  }
  const uint64_t sign = ir::Type(type).is_signed() ? uint64_t{1} << (width * 8 - 1) : 0;
  return {(value.bits ^ sign) - sign, value.origin};
}

void Register::set(int64_t lane, Number value) {
  with_width(width, [&](auto size) { std::memcpy(&bytes[lane * size], &value.bits, size); });
  origins.set(lane * width, value.origin, width);
}

void Register::read(Port& port, const Place& place, int64_t start, int64_t count, bool may_overrun) {
  port.read_run(place, start, start + count, may_overrun, bytes.data(),
                [&](int64_t begin, int64_t end, Origin origin) { origins.set(begin - start, origin, end - begin); });
}

void Register::fill(Number value) {
  uint64_t word = width == 8 ? value.bits : value.bits & ((uint64_t{1} << width * 8) - 1);
  for (int64_t done = width; done < 8; done *= 2) word |= word << done * 8;
  for (int64_t byte = 0; byte < register_bytes; byte += 8) std::memcpy(&bytes[byte], &word, 8);
  origins.set(0, value.origin, register_bytes);
}

void Register::copy(int64_t byte, const Register& source, int64_t source_byte, int64_t count) {
  with_width(count, [&](auto size) { std::memcpy(&bytes[byte], &source.bytes[source_byte], size); });
  origins.copy(byte, source.origins, source_byte, count);
}

void Register::copy_lanes(int64_t byte, int64_t step, const Register& source, int64_t source_byte, int64_t source_step,
                          int64_t size, int64_t count) {
  if (step == 1 && source_step == 1) return copy(byte, source, source_byte, count);
  with_width(size, [&](auto lane) {
    uint8_t* to = &bytes[byte];
    const uint8_t* from = &source.bytes[source_byte];
    const int64_t to_step = step;
    const int64_t from_step = source_step;
#pragma GCC unroll 4
    for (int64_t done = 0, end = count; done < end; done += lane)
      std::memcpy(to + done * to_step, from + done * from_step, lane);
  });
  if (origins.from(0) == nullptr && source.origins.from(0) == nullptr) return;
  for (int64_t done = 0; done < count; done += size) {
    origins.copy(byte + done * step, source.origins, source_byte + done * source_step, size);
  }
}

VectorInstruction::VectorInstruction(const Work& work, const Encoding& encoding)
    : work_(work),
      encoding_(encoding),
      results_(work.op.info->regions),
      mask_(encoding.is_masked ? load(work.views.back()) : Register(Scalar::boolean)) {}

Register VectorInstruction::load(const View& view) const {
  const int64_t start = first_byte(view);
  const uint8_t* whole = work_.port.whole_register(*view.place, start);
  Register value(view.type, whole);
  if (whole == nullptr) value.read(work_.port, *view.place, start, register_bytes);
  return value;
}

void VectorInstruction::finish(const Register& value, size_t result) const {
  const Place& place = *work_.views[result].place;
  const int64_t start = first_byte(work_.views[result]);
  const bool is_meaningful = value.is_meaningful();
  if (uint8_t* whole = is_meaningful ? work_.port.whole_register(place, start) : nullptr) {
    return copy_register(whole, value.bytes.data());
  }
  work_.port.write_row(place, start, register_bytes, value.bytes.data(), value.origins.from(0));
  if (is_meaningful) work_.port.note_whole_register(place, start);
}

bool VectorInstruction::has_all_lanes(int64_t width) const {
  if (!encoding_.is_masked) return true;
  uint64_t common = ~uint64_t{0};
  if (width > 8) {
    for (int64_t byte = 0; byte < register_bytes; byte += width) common &= mask_.bytes[byte];
  } else {
    using Words [[gnu::vector_size(16), gnu::may_alias]] = uint64_t;
    const auto* words = reinterpret_cast<const Words*>(mask_.bytes.data());
    Words both = words[0];
#pragma GCC unroll 16
    for (size_t index = 1; index < register_bytes / sizeof(Words); ++index) both &= words[index];
    common = both[0] & both[1];
    for (int64_t half = 4; half >= width; half /= 2) common &= common >> half * 8;
  }
  return (common & 1) != 0 && mask_.is_meaningful();
}

void VectorInstruction::finish_masked(Register& value, size_t result) const {
  for (int64_t byte = has_all_lanes(value.width) ? register_bytes : 0; byte < register_bytes; byte += value.width) {
    if (!is_active(byte)) {
      with_width(value.width, [&](auto size) { std::memset(&value.bytes[byte], 0, size); });
      value.origins.set(byte, 0, value.width);
    }
    if (mask_origin(byte) == 0) continue;
    for (int64_t part = 0; part < value.width; ++part) value.origins.add(byte + part, mask_origin(byte));
  }
  finish(value, result);
}

}  // namespace tilewright::sim::npu
