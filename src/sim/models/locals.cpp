// Each thread's locals, which stand for its registers. An element never straddles a word unless it fills two.
#include "sim/check/findings.h"
#include "sim/models/memory.h"

namespace tilewright::sim {
namespace {

constexpr int word_bytes = sizeof(uint32_t);

// The loop over all lanes is apart, so that it becomes vector instructions.
template <typename Visit>
void for_lanes(Lanes lanes, Visit visit) {
  if (lanes == all_lanes) {
    for (int lane = 0; lane < warp_size; ++lane) visit(lane);
  } else {
    for (const int lane : EachLane{lanes}) visit(lane);
  }
}

void note_plain_access(Warp& warp, const Place& place, Lanes lanes, int64_t address, int bytes, bool is_write) {
  const int64_t offset = address - place.storage->address;
  for (WordState& word : std::span(warp.local_states).subspan(address / word_bytes, bytes > word_bytes ? 2 : 1)) {
    if (word.product_time > warp.queue(Channel::product).complete && (is_write || word.is_accumulator)) {
      report_register_in_flight(warp, lanes, place, offset, is_write, *word.product);
    }
    if (!word.is_tied && !is_write) report_untied_register(warp, place, offset, *word.product);
    word.is_tied = true;
    (is_write ? word.fences_when_written : word.fences_when_read) = warp.register_fences;
    word.last_access = &place;
  }
}

Lanes& undefined_at(Warp& warp, uint64_t address) {
  return warp.local_states[address / word_bytes].undefined[address % word_bytes];
}

// Returns whether that changed anything.
bool store_bits(LocalWord& word, Lanes lanes, const Register& in, int in_shift, uint32_t mask, int shift) {
  uint32_t changes = 0;
  for_lanes(lanes, [&](int lane) {
    const uint32_t change = (word[lane] ^ static_cast<uint32_t>(in.bits[lane] >> in_shift) << shift) & mask << shift;
    word[lane] ^= change;
    changes |= change;
  });
  return changes != 0;
}

}  // namespace

void read_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, Register& out,
                bool is_plain) {
  const int64_t address = place.storage->address + bit_offset / 8;
  const LocalWord* words = &warp.locals[address / word_bytes];
  if (width.bits() == 64) {
    for_lanes(lanes, [&](int lane) { out.bits[lane] = words[0][lane] | uint64_t{words[1][lane]} << 32; });
  } else {
    const auto shift = static_cast<int>(bit_offset % 32);
    for_lanes(lanes, [&out, words, width, shift](int lane) { out.bits[lane] = width.wrap(words[0][lane] >> shift); });
  }
  out.is_uniform = false;
  out.undefined &= ~lanes;
  if (!warp.block->is_checked) return;
  const int bytes = (width.bits() + 7) / 8;
  if (is_plain) note_plain_access(warp, place, lanes, address, bytes, false);
  Origin unwritten = 0;
  for (int64_t byte = address; byte < address + bytes; ++byte) {
    for (const int lane : EachLane{undefined_at(warp, byte) & lanes & ~out.undefined}) {
      const Origin origin = warp.local_origins.empty() ? 0 : warp.local_origins[byte * warp_size + lane];
      if (origin == 0 && unwritten == 0) unwritten = warp.block->intern({&place.span, &place, bit_offset / 8});
      out.set(lane, out.bits[lane], origin != 0 ? origin : unwritten);
    }
  }
}

void write_local(Warp& warp, const Place& place, Lanes lanes, int64_t bit_offset, Width width, const Register& in,
                 bool is_plain) {
  const int64_t address = place.storage->address + bit_offset / 8;
  LocalWord* words = &warp.locals[address / word_bytes];
  const auto mask = static_cast<uint32_t>(width.mask());
  if (store_bits(words[0], lanes, in, 0, mask, static_cast<int>(bit_offset % 32))) ++warp.block->grid->local_changes;
  if (width.bits() == 64 && store_bits(words[1], lanes, in, 32, mask, 0)) ++warp.block->grid->local_changes;
  if (!warp.block->is_checked) return;
  const int bytes = (width.bits() + 7) / 8;
  if (is_plain) note_plain_access(warp, place, lanes, address, bytes, true);
  if ((in.undefined & lanes) != 0) warp.local_origins.resize(warp.locals.size() * word_bytes * warp_size);
  for (int64_t byte = address; byte < address + bytes; ++byte) {
    Lanes& undefined = undefined_at(warp, byte);
    // Half of a byte cannot spoil the other half.
    const Lanes spoilt = in.undefined & lanes & (width.bits() < 8 ? undefined : all_lanes);
    undefined = (undefined & ~lanes) | spoilt;
    for (const int lane : EachLane{spoilt}) warp.local_origins[byte * warp_size + lane] = in.origins[lane];
  }
}

}  // namespace tilewright::sim
