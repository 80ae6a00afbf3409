// Each thread's locals, which stand for its registers.
#include <cstring>

#include "sim/check/findings.h"
#include "sim/machine/memory.h"

namespace tilewright::sim {
namespace {

// Calls `visit` with a zero of the unsigned type that holds an element.
template <typename Visit>
void with_word(Width width, Visit visit) {
  switch (width.bits()) {
    case 64: return visit(uint64_t{});
    case 32: return visit(uint32_t{});
    case 16: return visit(uint16_t{});
    default: return visit(uint8_t{});
  }
}

void note_plain_access(Warp& warp, const Place& place, Lanes lanes, int64_t address, bool is_write) {
  LocalByte& byte = warp.local_bytes[address];
  if (byte.product_time > warp.queue(Channel::product).complete && (is_write || byte.is_accumulator)) {
    report_register_in_flight(warp, lanes, place, address - place.storage->address, is_write, *byte.product);
  }
  if (!byte.is_tied && !is_write) report_untied_register(warp, place, address - place.storage->address, *byte.product);
  byte.is_tied = true;
  (is_write ? byte.fences_when_written : byte.fences_when_read) = warp.register_fences;
  byte.last_access = &place;
}

}  // namespace

void read_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, Register& out,
                bool is_plain) {
  const int64_t address = place.storage->address + bit_offset / 8;
  const int64_t pitch = warp.block->code->local_bytes;
  const uint8_t* first = &warp.locals[address];
  const int64_t shift = bit_offset % 8;
  with_word(width, [&](auto word) {
    for (const int lane : EachLane{lanes}) {
      std::memcpy(&word, first + lane * pitch, sizeof(word));
      out.bits[lane] = width.wrap(word >> shift);
    }
  });
  out.undefined &= ~lanes;
  if (!warp.block->is_checked) return;
  for (int64_t byte = address; byte < address + (width.bits() + 7) / 8; ++byte) {
    if (is_plain) note_plain_access(warp, place, lanes, byte, false);
    Origin unwritten = 0;
    for (const int lane : EachLane{warp.local_bytes[byte].undefined & lanes & ~out.undefined}) {
      const Origin origin = warp.local_origins[byte * warp_size + lane];
      if (origin == 0 && unwritten == 0) unwritten = warp.block->intern({&place.span, &place, bit_offset / 8});
      out.set(lane, out.bits[lane], origin != 0 ? origin : unwritten);
    }
  }
}

void write_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, const Register& in,
                 bool is_plain) {
  const int64_t address = place.storage->address + bit_offset / 8;
  const int64_t pitch = warp.block->code->local_bytes;
  uint8_t* first = &warp.locals[address];
  const int64_t shift = bit_offset % 8;
  uint64_t changes = 0;
  with_word(width, [&](auto word) {
    for (const int lane : EachLane{lanes}) {
      std::memcpy(&word, first + lane * pitch, sizeof(word));
      const uint64_t change = (word ^ in.bits[lane] << shift) & width.mask() << shift;
      word ^= change;
      changes |= change;
      std::memcpy(first + lane * pitch, &word, sizeof(word));
    }
  });
  if (changes != 0) ++warp.block->grid->local_changes;
  if (!warp.block->is_checked) return;
  for (int64_t byte = address; byte < address + (width.bits() + 7) / 8; ++byte) {
    if (is_plain) note_plain_access(warp, place, lanes, byte, true);
    Lanes& undefined = warp.local_bytes[byte].undefined;
    // Half of a byte cannot spoil the other half.
    const Lanes spoilt = in.undefined & lanes & (width.bits() < 8 ? undefined : all_lanes);
    undefined = (undefined & ~lanes) | spoilt;
    for (const int lane : EachLane{spoilt}) warp.local_origins[byte * warp_size + lane] = in.origins[lane];
  }
}

}  // namespace tilewright::sim
