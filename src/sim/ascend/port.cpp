#include "sim/ascend/port.h"

#include <algorithm>
#include <cstring>

#include "support/integer.h"

namespace tilewright::sim::npu {
namespace {

using ascend::Memory;
using ascend::Pipe;

// How many at the start are alike.
int64_t run_length(const Origin* origins, int64_t count) {
  if (std::memcmp(origins, origins + 1, (count - 1) * sizeof(Origin)) == 0) return count;
  return std::find_if(origins, origins + count, [&](Origin origin) { return origin != *origins; }) - origins;
}

bool is_one_run(const View& view) { return view.rows == 1 || view.pitch == view.columns; }

void for_each_run(const View& view, FunctionRef<void(int64_t first, int64_t offset, int64_t count)> visit) {
  if (is_one_run(view)) return visit(0, view.offset, view.count());
  for (int64_t row = 0; row < view.rows; ++row) visit(row * view.columns, view.offset + row * view.pitch, view.columns);
}

}  // namespace

void Port::begin(Pipe pipe, const Clock& clock, const std::array<uint32_t, lines_per_core>& ticks) {
  pipe_ = pipe;
  clock_ = &clock;
  ticks_ = &ticks;
}

const Part& Port::part_of(const Place& place) const {
  return machine.tensors[place.is_bound ? frame->registers[place.storage].bits : place.storage];
}

Store& Port::store_of(const Place& place) const {
  if (place.memory == Memory::global) return machine.global[part_of(place).store];
  const int64_t resident = core - machine.first_resident;
  const int64_t member = resident % cores_per_group;
  const bool is_second = place.memory == Memory::ub && (member == 0 ? place.vector_core : member - 1) == 1;
  const size_t index = is_second ? Machine::stores_per_group - 1 : static_cast<size_t>(place.memory);
  return machine.on_chip[resident / cores_per_group * Machine::stores_per_group + index];
}

int64_t Port::base_of(const Place& place) const {
  if (place.bytes == 0) return part_of(place).start;
  if (place.version_bytes == 0) return place.address;
  return place.address + frame->registers[place.storage].integer() * place.version_bytes;
}

int64_t Port::size_of(const Place& place) const { return place.bytes != 0 ? place.bytes : part_of(place).bytes; }

int64_t Port::address_of(const View& view) const {
  return base_of(*view.place) + view.offset * ir::Type(view.type).bits() / 8;
}

Stamp Port::stamp(const Place& place, bool is_write) const {
  int line = static_cast<int>(pipe_);
  if (pipe_ == Pipe::s && (!is_write || place.is_cached)) line = is_write ? cache_line : load_line;
  // The scalar unit's accesses belong to the tick that it has not finished yet.
  return {&place, static_cast<uint32_t>(core * lines_per_core + line), (*ticks_)[line] + (pipe_ == Pipe::s ? 1 : 0)};
}

bool Port::is_complete(const Stamp& earlier, const Stamp& now) const {
  if (earlier.place == nullptr || (earlier.line == now.line && earlier.tick == now.tick)) return true;
  if (machine.late_pipe || earlier.core() < machine.first_core) return true;
  if (earlier.place->is_atomic && now.place->is_atomic) return true;
  const int line = earlier.own_line();
  if (pipe_ == Pipe::s && earlier.core() == core && (line == 0 || line >= load_line)) return true;
  const auto index = static_cast<size_t>(earlier.line - machine.first_resident * lines_per_core);
  return index < clock_->size() && (*clock_)[index] >= earlier.tick;
}

// An author may lay one buffer over another in order to read it, or to see the same bytes as another type or rank.
Origin Port::origin_of(const History& history, const Place& place, const Store& store) {
  const Place* writer = history.write.place;
  if (writer == nullptr) return store.is_given ? 0 : machine.origin_of({&place});
  const ir::Buffer& own = ir::storage_of(place.buffer);
  if (place.bytes == 0 || ir::storage_of(writer->buffer) == own) return history.origin;
  const bool is_recast = writer->address == place.address && writer->bytes == place.bytes &&
                         (writer->type != place.type || writer->buffer->shape.size() != place.buffer->shape.size());
  if (place.is_fixed && writer->is_fixed && (is_recast || !written_.contains(own->id))) return history.origin;
  return machine.origin_of({&place, writer});
}

uint8_t* Port::read_bytes(const Place& place, int64_t begin, int64_t end, Taint taint) {
  if (begin < 0 || end > size_of(place)) report_outside(place, begin, end);
  const int64_t base = base_of(place);
  if (place.is_local) {
    for (int64_t byte = begin, length = 0; byte < end; byte += length) {
      const Origin& origin = frame->local_origins[base + byte];
      length = run_length(&origin, end - byte);
      if (origin != 0) taint(byte, byte + length, origin == unwritten_local ? machine.origin_of({&place}) : origin);
    }
    return frame->locals.data() + base + begin;
  }
  Store& store = store_of(place);
  if (store.shadow.is_empty()) return store.data + base + begin;
  const Stamp now = stamp(place, false);
  store.shadow.update(base + begin, base + end, [&](HistoryId old, int64_t first, int64_t past) {
    Machine::Shortcut& last = machine.last_reads_[(place.index * 37 + old) % machine.last_reads_.size()];
    if (last.old != old || last.tick != now.tick || last.line != now.line || last.place != &place) {
      History history = machine.histories_[old];
      if (!is_complete(history.write, now) && (history.twin.place == nullptr || !is_complete(history.twin, now))) {
        report_race(history.write, true, now, false);
      }
      Stamp& slot = *std::find_if(history.reads.begin(), history.reads.end() - 1,
                                  [&](const Stamp& read) { return read.place == nullptr || read.line == now.line; });
      const bool is_known = slot.place != nullptr && slot.line == now.line && slot.tick == now.tick;
      slot = now;
      last = {
          &place, now.line, now.tick, old, is_known ? old : machine.keep(history), origin_of(history, place, store)};
    }
    if (last.origin != 0) taint(first - base, past - base, last.origin);
    return last.changed;
  });
  return store.data + base + begin;
}

void Port::write_bytes(const Place& place, int64_t begin, int64_t end, const uint8_t* data, Origin origin) {
  if (begin < 0 || end > size_of(place)) report_outside(place, begin, end);
  const int64_t base = base_of(place);
  if (place.is_local) {
    Origin* origins = &frame->local_origins[base + begin];
    if (*origins != origin || run_length(origins, end - begin) < end - begin) std::fill_n(origins, end - begin, origin);
    if (origin != 0) {
      std::fill(&frame->is_whole[(base + begin) / register_bytes],
                &frame->is_whole[(base + end - 1) / register_bytes] + 1, 0);
    }
    std::memcpy(frame->locals.data() + base + begin, data, end - begin);
    return;
  }
  Store& store = store_of(place);
  if (origin != 0 && store.is_result)
    report_meaningless(origin, place.span, format("reaches `{}`", place.buffer->name));
  if (place.is_fixed) written_.insert(ir::storage_of(place.buffer)->id);
  const bool is_in_place = data == store.data + base + begin;
  const Stamp now = stamp(place, true);
  Machine::Shortcut& last = machine.last_writes_[place.index];
  store.shadow.update(base + begin, base + end, [&](HistoryId old, int64_t first, int64_t past) {
    const bool is_same_write =
        last.tick == now.tick && last.line == now.line && last.place == &place && last.origin == origin;
    if (is_same_write && last.old == old) return last.changed;
    const History& past_uses = machine.histories_[old];
    const auto is_open = [&](const Stamp& earlier) { return earlier.place != nullptr && !is_complete(earlier, now); };
    const auto* reader = std::ranges::find_if(past_uses.reads, is_open);
    if (reader == past_uses.reads.end() && !is_open(past_uses.write) && !is_open(past_uses.twin)) {
      // A write forgets what came before it, so all that one instruction writes from one place is a single run again.
      const HistoryId changed = is_same_write ? last.changed : machine.keep({.write = now, .origin = origin});
      last = {&place, now.line, now.tick, old, changed, origin};
      return changed;
    }
    History history = past_uses;
    // One statement may store the same values twice, as both vector cores often do: no order changes the outcome.
    const bool is_repeat = !is_in_place && history.write.place == &place && history.origin == origin &&
                           std::memcmp(store.data + first, data + (first - base - begin), past - first) == 0;
    if (!is_repeat) {
      if (reader != past_uses.reads.end()) report_race(*reader, false, now, true);
      report_race(is_open(history.write) ? history.write : history.twin, true, now, true);
    }
    history.twin = std::exchange(history.write, now);
    return machine.keep(history);
  });
  if (!is_in_place) std::memcpy(store.data + base + begin, data, end - begin);
}

void Port::claim_cache_line(const Place& place, int64_t byte) {
  const Stamp now = stamp(place, true);
  const Stamp earlier =
      std::exchange(store_of(place).cached_lines[(base_of(place) + byte) / ascend::cache_line_bytes], now);
  const bool is_twin = has_twin && earlier.core() / cores_per_group == core / cores_per_group;
  if (!is_twin && !is_complete(earlier, now)) report_shared_line(earlier, now);
}

Number Port::load(const Place& place, int64_t offset) {
  const int64_t begin = offset * place.bits >> 3;
  const int64_t size = (place.bits + 7) / 8;
  Number result;
  const auto taint = [&](int64_t, int64_t, Origin origin) { result.origin = origin; };
  std::memcpy(&result.bits, read_bytes(place, begin, begin + size, taint), size);
  result.bits = place.width.wrap(result.bits >> (offset * place.bits & 7));
  return result;
}

void Port::store(const Place& place, int64_t offset, Number value) {
  const int64_t begin = offset * place.bits >> 3;
  if (place.bits < 8) {
    const int shift = offset % 2 == 0 ? 0 : 4;
    const uint8_t old = *read_bytes(place, begin, begin + 1, [](int64_t, int64_t, Origin) {});
    value.bits = (old & ~(0xF << shift)) | (value.bits & 0xF) << shift;
  }
  write_bytes(place, begin, begin + (place.bits + 7) / 8, reinterpret_cast<const uint8_t*>(&value.bits), value.origin);
  if (pipe_ == Pipe::s && place.is_cached) claim_cache_line(place, begin);
}

Tile Port::read(const View& view, Reading reading) {
  const Place& place = *view.place;
  const int bits = ir::Type(view.type).bits();
  const int64_t size = size_of(place);
  if (view.rows <= 0 || view.columns <= 0) return {view.type, 0};
  if (!view.may_overrun && view.columns > size * 8 / bits / (view.pitch == 0 ? 1 : view.rows)) {
    report_outside(place, view.offset * bits / 8, (view.offset + view.count()) * bits / 8);
  }
  const bool borrows = reading == Reading::borrowed && is_one_run(view) && !view.may_overrun;
  Tile tile = borrows ? Tile::borrowed(view.type, view.count(), nullptr) : Tile::unset(view.type, view.count());
  for_each_run(view, [&](int64_t first, int64_t offset, int64_t count) {
    const int64_t begin = offset * bits >> 3;
    const int64_t end = begin + (count * bits + 7) / 8;
    const auto taint = [&](int64_t from, int64_t to, Origin origin) {
      const int64_t index = (from - begin) * 8 / bits;
      tile.taint(first + index, origin, std::min(count, ((to - begin) * 8 + bits - 1) / bits) - index);
    };
    if (borrows) {
      Tile memory = Tile::borrowed(view.type, count, read_bytes(place, begin, end, taint));
      memory.origins = std::move(tile.origins);
      tile = std::move(memory);
    } else if (reading == Reading::unchecked && !place.is_local && begin >= 0 && end <= size) {
      std::memcpy(&tile.bytes()[first * bits / 8], store_of(place).data + base_of(place) + begin, end - begin);
    } else {
      read_run(place, begin, end, view.may_overrun, &tile.bytes()[first * bits / 8], taint);
    }
  });
  return tile;
}

void Port::read_run(const Place& place, int64_t begin, int64_t end, bool may_overrun, uint8_t* bytes, Taint taint) {
  const int64_t inside = may_overrun ? std::clamp(size_of(place), begin, end) : end;
  if (inside < end) {
    taint(inside, end, machine.origin_of({&place}));
    std::memset(bytes + (inside - begin), 0, end - inside);
  }
  if (inside > begin) std::memcpy(bytes, read_bytes(place, begin, inside, taint), inside - begin);
}

void Port::write_row(const Place& place, int64_t begin, int64_t count, const uint8_t* bytes, const Origin* origins) {
  if (origins == nullptr) return write_bytes(place, begin, begin + count, bytes, 0);
  for (int64_t byte = 0, length = 0; byte < count; byte += length) {
    length = run_length(origins + byte, count - byte);
    write_bytes(place, begin + byte, begin + byte + length, bytes + byte, origins[byte]);
  }
}

void Port::spoil(const View& view) {
  Tile tile(view.type, view.count());
  tile.taint(0, machine.origin_of({view.place}), tile.count);
  write(view, tile);
}

void Port::write(const View& view, const Tile& tile) {
  const int bits = ir::Type(view.type).bits();
  if (view.rows <= 0 || view.columns <= 0) return;
  if (view.count() * bits > std::ssize(tile.bytes()) * 8) ir::internal_error("a tile is smaller than its view");
  if (!tile.origins.empty() && ir::Type(tile.type).bits() != bits)
    ir::internal_error("a tile has another width than its view");
  const int step = std::max(8 / bits, 1);
  for_each_run(view, [&](int64_t first, int64_t offset, int64_t count) {
    for (int64_t index = 0, next = 0; index < count; index = next) {
      const Origin origin = tile.origin(first + index);
      next = tile.origins.empty() ? count
                                  : index + round_up(run_length(&tile.origins[first + index], count - index), step);
      write_bytes(*view.place, (offset + index) * bits >> 3, ((offset + next) * bits + 7) >> 3,
                  tile.bytes().data() + (first + index) * bits / 8, origin);
    }
  });
}

}  // namespace tilewright::sim::npu
