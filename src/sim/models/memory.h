// Reading and writing memory. Every access is tested against its buffer, and a checked block's are recorded.
#pragma once

#include <algorithm>
#include <cstring>

#include "sim/machine/state.h"

namespace tilewright::sim {

// Where each lane's access starts, in bits from the start of the place's storage.
struct Location {
  Lanes lanes = 0;  // Without those that a guarded place skips.
  bool is_uniform = false;
  std::array<int64_t, warp_size> bit_offsets;

  int64_t byte_offset(int lane) const { return bit_offsets[lane] / 8; }
};

// Evaluates the place's indices for an access of `bits` bits.
Location locate(Warp& warp, const Place& place, Lanes lanes, int64_t bits);
// For accesses whose addresses the hardware computes. `offset` is in bytes from the start of the storage.
void require_inside(Warp& warp, int lane, const Place& place, int64_t offset, int64_t bytes);
void require_aligned(Warp& warp, int lane, const Place& place, int64_t offset, int64_t alignment);
// A host address for global memory, and otherwise an offset in the block's or the thread's memory.
uint64_t address_of(Warp& warp, int lane, const Place& place, int64_t offset);

// Up to 16 bytes on their way to or from shared or global memory.
struct Chunk {
  static constexpr int capacity = 16;

  int bytes = 0;
  bool is_defined = true;
  std::array<uint8_t, capacity> data{};
  std::array<Origin, capacity> origins{};

  // Elements are counted in bits, and zero-extended.
  uint64_t get(int first_bit, int bits) const {
    switch (bits) {
      case 4: return data[first_bit / 8] >> (first_bit % 8) & 0xF;
      case 8: return data[first_bit / 8];
      case 16: return get<uint16_t>(first_bit / 8);
      case 32: return get<uint32_t>(first_bit / 8);
      default: return get<uint64_t>(first_bit / 8);
    }
  }
  template <typename Word>
  Word get(int first_byte) const {
    Word word;
    std::memcpy(&word, &data[first_byte], sizeof(word));
    return word;
  }
  Origin origin(int first_bit, int bits) const {
    if (is_defined) return 0;
    return *std::max_element(origins.begin() + first_bit / 8, origins.begin() + (first_bit + bits + 7) / 8);
  }
  void set(int first_bit, int bits, uint64_t value, Origin origin);
};

// Makes accesses to one shared or global place for one lane, or for a whole warp. Offsets are in
// bytes from the start of the storage, and have been tested already.
class Port {
 public:
  // A bulk load's `agent` is its barrier's. The others follow from the channel.
  Port(Warp& warp, Lanes lanes, const Place& place, Channel channel = Channel::thread, int agent = 0);

  Chunk read(int64_t offset, int bytes, Touch touch = Touch::read);
  void write(int64_t offset, const Chunk& chunk, Touch touch = Touch::write);
  // Without a record: for the first half of an update.
  Chunk peek(int64_t offset, int bytes);
  // From now on, accesses leave the low half of their first byte, or the high half of their last, to others.
  void trim(bool skips_first_half, bool skips_last_half) {
    trims_ = {skips_first_half ? 1 : 0, skips_last_half ? 1 : 0};
  }

 private:
  void touch(int64_t offset, int bytes, Touch touch);
  uint8_t* pointer(int64_t offset, int bytes, bool to_write);
  void find_undefined(int64_t offset, Chunk& chunk);
  void mark_written(int64_t offset, const Chunk& chunk);

  Warp& warp_;
  ThreadBlock& block_;
  const Place& place_;
  int lane_;
  uint64_t base_;
  Tensor* tensor_ = nullptr;
  uint32_t written_state_;  // Of the shared bytes that hold a value of this storage.
  Shadow* shadow_ = nullptr;
  std::array<int, 2> trims_{};
  Access access_;
  Viewpoint viewpoint_;
};

// Locals, at one offset for all of `lanes`. An asynchronous product is not a `plain` access.
void read_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, Register& out,
                bool is_plain = true);
void write_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, const Register& in,
                 bool is_plain = true);

}  // namespace tilewright::sim
