#include "sim/ascend/work.h"

#include <algorithm>
#include <cstring>

#include "sim/ascend/port.h"

namespace tilewright::sim::npu {
namespace {

uint16_t half_of(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000;
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return 0x7FFF;
  if (magnitude >= 0x47800000) return sign | 0x7C00;
  // A float32 near 0.5 has the spacing of float16's subnormals, so this sum does their rounding.
  if (magnitude < 0x38800000) return sign | (std::bit_cast<uint32_t>(as_float(magnitude) + 0.5F) - 0x3F000000);
  return sign | (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

uint16_t brain_float_of(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace

Tile::Tile(ir::Scalar element, int64_t elements)
    : type(element), count(elements), bytes((elements * ir::Type(element).bits() + 7) / 8) {}

Tile::Tile(ir::Scalar element, std::span<const float> values) : Tile(element, std::ssize(values)) {
  if (count == 0) return;
  if (type == Scalar::float32) {
    std::memcpy(bytes.data(), values.data(), bytes.size());
  } else if (type == Scalar::float16 || type == Scalar::bfloat16) {
    uint8_t* out = bytes.data();
    const bool is_half = type == Scalar::float16;
    for (const float value : values) {
      const uint16_t narrow = is_half ? half_of(value) : brain_float_of(value);
      std::memcpy(std::exchange(out, out + 2), &narrow, 2);
    }
  } else {
    for (int64_t index = 0; index < count; ++index) set(index, {encode(type, values[index])});
  }
}

Number Tile::get(int64_t index) const {
  const Width width(type);
  uint64_t bits = 0;
  if (width.bits() == 32) {
    std::memcpy(&bits, bytes.data() + index * 4, 4);
  } else if (width.bits() <= 8) {
    bits = bytes[index * width.bits() / 8] >> (index * width.bits() % 8);
  } else {
    std::memcpy(&bits, bytes.data() + index * width.bits() / 8, width.bits() / 8);
  }
  return {width.wrap(bits), origin(index)};
}

void Tile::set(int64_t index, Number value) {
  const int bits = ir::Type(type).bits();
  if (bits == 32) {
    std::memcpy(bytes.data() + index * 4, &value.bits, 4);
  } else if (bits < 8) {
    const int shift = index % 2 == 0 ? 0 : 4;
    bytes[index / 2] = (bytes[index / 2] & ~(0xF << shift)) | (value.bits & 0xF) << shift;
  } else {
    std::memcpy(bytes.data() + index * bits / 8, &value.bits, bits / 8);
  }
  if (!origins.empty()) origins[index] = 0;
  taint(index, value.origin);
}

void Tile::taint(int64_t index, Origin origin) {
  if (origin == 0) return;
  origins.resize(count);
  origins[index] = origin;
}

void Tile::fill(Number value) {
  if (count == 0) return;
  for (int64_t index = 0; index < std::min<int64_t>(count, 2); ++index) set(index, value);
  for (size_t done = ir::Type(type).bits() / 4; done < bytes.size(); done *= 2) {
    std::memcpy(bytes.data() + done, bytes.data(), std::min(done, bytes.size() - done));
  }
  origins.assign(value.origin == 0 ? 0 : count, value.origin);
}

std::vector<float> Tile::floats() const {
  std::vector<float> values(count);
  if (count == 0) return values;
  if (type == Scalar::float32) {
    std::memcpy(values.data(), bytes.data(), bytes.size());
  } else if (type == Scalar::float16 || type == Scalar::bfloat16) {
    const float* table = value_table(type);
    const uint8_t* in = bytes.data();
    for (float& value : values) {
      value = table[in[0] | in[1] << 8];
      in += 2;
    }
  } else if (type == Scalar::int8) {
    std::ranges::transform(bytes, values.begin(), [](uint8_t byte) { return static_cast<int8_t>(byte); });
  } else {
    for (int64_t index = 0; index < count; ++index) values[index] = static_cast<float>(decode(type, get(index).bits));
  }
  return values;
}

Tile Work::read(const View& view) const { return port.read(view); }
void Work::write(const View& view, const Tile& tile) const { port.write(view, tile); }
int64_t Work::meaningful(Number value) const { return port.meaningful(value, op.span); }

void Work::require_aligned(const View& view, int64_t bytes) const {
  if (view.count() == 0) return;
  const std::string& name = view.place->buffer->name;
  const int bits = ir::Type(view.type).bits();
  if (port.address_of(view) % bytes != 0) {
    fail(format("this starts at byte {} of `{}`, off the {}-byte grid", view.offset * bits / 8, name, bytes),
         format("start at a multiple of {} elements, padding the rows if need be", bytes * 8 / bits));
  }
  if (view.rows > 1 && view.pitch != view.columns && view.pitch * bits % (bytes * 8) != 0) {
    fail(format("the rows of `{}` are {} bytes apart, off the {}-byte grid", name, view.pitch * bits / 8, bytes),
         format("pad them to a multiple of {} elements", bytes * 8 / bits));
  }
}

void Work::fail(std::string_view message, std::string_view hint) const {
  throw ir::CheckError(op.span, "{}", message).note("found on {}", port.machine.core_name(port.core)).hint("{}", hint);
}

}  // namespace tilewright::sim::npu
