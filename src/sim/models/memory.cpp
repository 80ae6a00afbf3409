#include "sim/models/memory.h"

#include "sim/check/findings.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

Tensor* tensor_of(const Warp& warp, const Storage& storage) {
  return storage.parameter ? &warp.block->grid->launch->tensors[*storage.parameter] : nullptr;
}

// The bytes that a storage spans. A bound pointer's are tested against the host's memory map instead.
std::pair<int64_t, int64_t> bounds_of(const Warp& warp, const Storage& storage) {
  constexpr int64_t far = int64_t{1} << 59;
  if (storage.pointer) return {-far, far};
  const Tensor* tensor = tensor_of(warp, storage);
  return tensor != nullptr ? std::pair(tensor->begin, tensor->end) : std::pair(int64_t{0}, storage.bytes);
}

// Wrong indices may overflow, so the sums are unsigned.
std::optional<int64_t> bit_offset_of(Warp& warp, int lane, const Place& place, int64_t elements) {
  uint64_t offset = 0;
  for (const Place::Axis& axis : place.axes) {
    const int64_t index = warp[axis.index].integer(lane);
    const int64_t extent = warp[axis.extent].integer(lane);
    if (index < 0 || index >= extent || (&axis == &place.axes.back() && extent - index < elements)) return std::nullopt;
    offset += static_cast<uint64_t>(index) * warp[axis.stride].bits[lane];
  }
  return static_cast<int64_t>(offset * place.element_bits);
}

// Calls `visit(bytes)`. The commonest sizes come as constants, so that its loops and copies are unrolled.
template <typename Visit>
void with_size(int bytes, Visit visit) {
  switch (bytes) {
    case 16: return visit(std::integral_constant<int, 16>{});
    case 4: return visit(std::integral_constant<int, 4>{});
    default: return visit(bytes);
  }
}

}  // namespace

Location locate(Warp& warp, const Place& place, Lanes lanes, int64_t bits) {
  Location location;
  location.lanes = lanes;
  if (lanes == 0) return location;
  location.is_uniform = place.storage->memory == Memory::local;
  for (const Place::Axis& axis : place.axes) {
    require_defined(warp, warp[axis.index], lanes, place.span, Use::address, &place);
    location.is_uniform = location.is_uniform && warp[axis.index].matching_first(lanes) == lanes;
  }
  const int64_t elements = bits <= place.element_bits ? 1 : ceil_divide(bits, place.element_bits);
  const auto [begin, end] = bounds_of(warp, *place.storage);
  for (const int lane : EachLane{lanes}) {
    const std::optional<int64_t> offset = bit_offset_of(warp, lane, place, elements);
    if (!offset) {
      if (!place.is_guarded) report_bad_index(warp, lane, place, elements);
      location.lanes &= ~lane_bit(lane);
      continue;
    }
    if (*offset < begin * 8 || *offset > end * 8 - bits)
      report_outside(warp, lane, place, *offset >> 3, (bits + 7) / 8);
    if (location.is_uniform) {
      location.bit_offsets.fill(*offset);
      break;
    }
    location.bit_offsets[lane] = *offset;
  }
  return location;
}

void require_inside(Warp& warp, int lane, const Place& place, int64_t offset, int64_t bytes) {
  const auto [begin, end] = bounds_of(warp, *place.storage);
  if (offset < begin || offset > end - bytes) report_outside(warp, lane, place, offset, bytes);
}

void require_aligned(Warp& warp, int lane, const Place& place, int64_t offset, int64_t alignment) {
  const uint64_t excess = address_of(warp, lane, place, offset) & (alignment - 1);
  if (excess != 0) report_misaligned(warp, lane, place, offset, alignment, excess);
}

uint64_t address_of(Warp& warp, int lane, const Place& place, int64_t offset) {
  const Storage& storage = *place.storage;
  if (storage.pointer) return warp[*storage.pointer].bits[lane] + offset;
  const Tensor* tensor = tensor_of(warp, storage);
  return (tensor != nullptr ? tensor->address : storage.address) + offset;
}

void Chunk::set(int first_bit, int bits, uint64_t value, Origin origin) {
  const int first = first_bit / 8;
  if (bits == 4) {
    const int shift = first_bit % 8;
    data[first] = static_cast<uint8_t>((data[first] & ~(0xF << shift)) | (value & 0xF) << shift);
  }
  for (int byte = 0; byte < bits / 8; ++byte) data[first + byte] = static_cast<uint8_t>(value >> (8 * byte));
  if (origin == 0 && is_defined) return;
  std::fill_n(origins.begin() + first, (bits + 7) / 8, origin);
  is_defined = std::ranges::all_of(origins, [](Origin each) { return each == 0; });
}

Port::Port(Warp& warp, Lanes lanes, const Place& place, Channel channel, int agent)
    : warp_(warp),
      block_(*warp.block),
      place_(place),
      lane_(first_lane(lanes)),
      base_(address_of(warp, lane_, place, 0)),
      tensor_(tensor_of(warp, *place.storage)),
      written_state_(ThreadBlock::written | place.storage->index) {
  const bool is_shared = place.storage->memory == Memory::shared;
  if (place.storage->memory == Memory::local) report_wrong_memory(place, "shared or global");
  if (!block_.is_checked || (tensor_ != nullptr && !tensor_->may_change)) return;

  Grid& grid = *block_.grid;
  shadow_ = is_shared ? &block_.shadow : &grid.shadow;
  switch (channel) {
    case Channel::thread: agent = thread_agent(warp.index, 0); break;
    case Channel::async_load: agent = block_.async_load_agent(warp.thread(0)); break;
    case Channel::bulk_load: break;
    default: agent = channel_agent(warp.index, channel);
  }
  access_ = {.block = block_.id,
             .place = place.index,
             .time = grid.now,
             .lanes = lanes,
             .agent = static_cast<uint32_t>(agent),
             .warp = static_cast<uint8_t>(warp.index),
             .channel = channel};
  const Clock& clock = warp.clocks[lane_];
  // Order can pass through the atomics of a block that is not checked, where it would be lost.
  viewpoint_ = {.clock = &clock,
                .own_block = clock.find(block_.id),
                .own_async_loads = warp.queue(Channel::async_load).awaited[lane_],
                .grid_time = grid.barrier_time,
                .sees_other_blocks = !(grid.launch->is_sampled && block_.code->has_ordered_atomics)};
}

uint8_t* Port::pointer(int64_t offset, int bytes, bool to_write) {
  const uint64_t address = base_ + offset;
  if (place_.storage->memory == Memory::shared) return &block_.shared[address];
  if (tensor_ == nullptr && !block_.grid->mappings.allows(address, bytes, to_write)) {
    report_bad_pointer(warp_, lane_, place_, base_, offset);
  }
  return reinterpret_cast<uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr): tensors arrive as addresses.
}

void Port::touch(int64_t offset, int bytes, Touch touch) {
  if (shadow_ == nullptr) return;
  access_.touch = touch;
  viewpoint_.needs_proxy_fence = is_async_proxy(access_.channel) && shadow_ == &block_.shadow;
  if (const auto hazard =
          shadow_->record(2 * (base_ + offset) + trims_[0], 2 * bytes - trims_[0] - trims_[1], access_, viewpoint_)) {
    report_hazard(warp_, access_, static_cast<int64_t>(hazard->address / 2 - base_), *hazard);
  }
}

Chunk Port::peek(int64_t offset, int bytes) {
  Chunk chunk{.bytes = bytes};
  const uint8_t* source = pointer(offset, bytes, false);
  bool is_suspect = block_.is_checked && tensor_ != nullptr && !tensor_->written.empty();
  with_size(bytes, [&](auto size) {
    std::memcpy(chunk.data.data(), source, size);
    if (!block_.is_checked || place_.storage->memory != Memory::shared) return;
    const uint32_t* states = &block_.shared_states[base_ + offset];
    uint32_t differences = 0;
    for (int byte = 0; byte < size; ++byte) differences |= states[byte] ^ written_state_;
    is_suspect = differences != 0;
  });
  if (is_suspect) find_undefined(offset, chunk);
  return chunk;
}

void Port::find_undefined(int64_t offset, Chunk& chunk) {
  const auto undefine = [&](int byte, const Storage* overwritten_by) {
    const int64_t element = offset + byte - byte % std::max(place_.element_bits / 8, 1);
    chunk.origins[byte] = block_.intern({&place_.span, &place_, element, overwritten_by});
    chunk.is_defined = false;
  };
  for (int byte = 0; byte < chunk.bytes; ++byte) {
    if (tensor_ != nullptr) {
      if (tensor_->written[offset + byte - tensor_->begin] == 0) undefine(byte, nullptr);
    } else if (const uint32_t state = block_.shared_states[base_ + offset + byte]; state == 0) {
      undefine(byte, nullptr);
    } else if (state < ThreadBlock::written) {
      chunk.origins[byte] = state;
      chunk.is_defined = false;
    } else if (state != written_state_) {
      undefine(byte, &block_.code->storages[state - ThreadBlock::written]);
    }
  }
}

Chunk Port::read(int64_t offset, int bytes, Touch kind) {
  touch(offset, bytes, kind);
  return peek(offset, bytes);
}

void Port::mark_written(int64_t offset, const Chunk& chunk) {
  if (place_.storage->memory == Memory::shared) {
    uint32_t* states = &block_.shared_states[base_ + offset];
    with_size(chunk.bytes, [&](auto size) { std::fill_n(states, int{size}, uint32_t{written_state_}); });
    for (int byte = 0; byte < chunk.bytes && !chunk.is_defined; ++byte) {
      if (chunk.origins[byte] != 0) states[byte] = chunk.origins[byte];
    }
    return;
  }
  if (chunk.is_defined && (tensor_ == nullptr || tensor_->written.empty())) return;
  for (int byte = 0; byte < chunk.bytes; ++byte) {
    const Origin origin = chunk.origins[byte];
    if (origin != 0 && (tensor_ == nullptr || !tensor_->is_scratch)) {
      report_undefined_output(warp_, lane_, origin, place_, offset + byte);
    } else if (tensor_ != nullptr && !tensor_->written.empty()) {
      tensor_->written[offset + byte - tensor_->begin] = origin == 0 ? 1 : 0;
    }
  }
}

void Port::write(int64_t offset, const Chunk& chunk, Touch kind) {
  uint8_t* target = pointer(offset, chunk.bytes, true);
  bool changes = false;
  with_size(chunk.bytes, [&](auto size) { changes = std::memcmp(target, chunk.data.data(), size) != 0; });
  if (block_.is_checked) {
    // What happens to lie in unwritten memory is no one's value.
    bool is_repeat = !changes && kind == Touch::write && access_.channel != Channel::bulk_load;
    if (is_repeat && chunk.is_defined) is_repeat = peek(offset, chunk.bytes).is_defined;
    touch(offset, chunk.bytes, is_repeat ? Touch::repeat : kind);
    mark_written(offset, chunk);
  }
  if (!changes) return;
  with_size(chunk.bytes, [&](auto size) { std::memcpy(target, chunk.data.data(), size); });
  ++block_.grid->visible_changes;
}

}  // namespace tilewright::sim
