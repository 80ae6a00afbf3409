#include "sim/ascend/work.h"

#include <algorithm>
#include <cstring>

#include "sim/ascend/bulk.h"
#include "sim/ascend/port.h"

namespace tilewright::sim::npu {

Tile Tile::borrowed(ir::Scalar element, int64_t elements, uint8_t* memory) {
  Tile tile;
  tile.type = element;
  tile.count = elements;
  tile.size_ = (elements * ir::Type(element).bits() + 7) / 8;
  tile.bytes_ = memory;
  return tile;
}

Tile Tile::unset(ir::Scalar element, int64_t elements) {
  Tile tile = borrowed(element, elements, nullptr);
  tile.owned_ = std::make_unique_for_overwrite<uint8_t[]>(tile.size_);
  tile.bytes_ = tile.owned_.get();
  return tile;
}

Tile::Tile(ir::Scalar element, int64_t elements) : Tile(unset(element, elements)) { std::memset(bytes_, 0, size_); }

Number Tile::get(int64_t index) const {
  const Width width(type);
  uint64_t bits = 0;
  if (width.bits() == 32) {
    std::memcpy(&bits, bytes_ + index * 4, 4);
  } else if (width.bits() <= 8) {
    bits = bytes_[index * width.bits() / 8] >> (index * width.bits() % 8);
  } else {
    std::memcpy(&bits, bytes_ + index * width.bits() / 8, width.bits() / 8);
  }
  return {width.wrap(bits), origin(index)};
}

void Tile::set(int64_t index, Number value) {
  const int bits = ir::Type(type).bits();
  if (bits == 32) {
    std::memcpy(bytes_ + index * 4, &value.bits, 4);
  } else if (bits < 8) {
    const int shift = index % 2 == 0 ? 0 : 4;
    bytes_[index / 2] = (bytes_[index / 2] & ~(0xF << shift)) | (value.bits & 0xF) << shift;
  } else {
    std::memcpy(bytes_ + index * bits / 8, &value.bits, bits / 8);
  }
  if (!origins.empty()) origins[index] = 0;
  taint(index, value.origin);
}

void Tile::taint(int64_t index, Origin origin, int64_t length) {
  if (origin == 0) return;
  origins.resize(count);
  std::fill_n(origins.begin() + index, length, origin);
}

void Tile::fill(Number value, int64_t first, int64_t length) {
  const int bits = ir::Type(type).bits();
  const bool is_in_bytes = (first | length) * bits % 8 == 0;
  const int64_t seed = is_in_bytes ? std::min<int64_t>(length, 2) : length;
  for (int64_t index = 0; index < seed; ++index) set(first + index, value);
  uint8_t* start = bytes_ + first * bits / 8;
  for (int64_t done = seed; done < length; done *= 2) {
    std::memcpy(start + done * bits / 8, start, std::min(done, length - done) * bits / 8);
  }
  if (value.origin != 0) origins.resize(count);
  if (!origins.empty()) std::fill_n(origins.begin() + first, length, value.origin);
}

Tile widened(Tile tile) {
  if (tile.type == Scalar::float32) return tile;
  Tile result = Tile::unset(Scalar::float32, tile.count);
  const std::span<float> values = result.floats();
  if (const float* table = ir::Type(tile.type).bits() == 8 ? value_table(tile.type) : nullptr) {
    std::ranges::transform(tile.bytes(), values.begin(), [&](uint8_t byte) { return table[byte]; });
  } else if (!widen(tile.type, tile.bytes().data(), values)) {
    for (int64_t index = 0; index < tile.count; ++index) {
      values[index] = static_cast<float>(decode(tile.type, tile.get(index).bits));
    }
  }
  result.origins = std::move(tile.origins);
  return result;
}

Tile narrowed(Tile floats, ir::Scalar type) {
  if (type == Scalar::float32) return floats;
  Tile result = Tile::unset(type, floats.count);
  if (!narrow(type, floats.floats(), result.bytes().data())) {
    result = Tile(type, floats.count);
    for (int64_t index = 0; index < floats.count; ++index) result.set(index, {encode(type, floats.floats()[index])});
  }
  result.origins = std::move(floats.origins);
  return result;
}

Tile Work::read(const View& view) const { return port.read(view); }
Tile Work::borrow(const View& view) const { return port.read(view, Reading::borrowed); }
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
