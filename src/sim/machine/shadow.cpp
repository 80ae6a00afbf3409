#include "sim/machine/shadow.h"

#include <algorithm>
#include <utility>

namespace tilewright::sim {
namespace {

// How many accesses by other blocks a cell keeps. Forgetting one can hide a race, but not invent one.
constexpr int foreign_entry_limit = 16;

// The lanes of `earlier` that `agents` does not cover.
Lanes uncovered(const Access& earlier, Lanes lanes, const Knowledge* agents, Time Knowledge::* field) {
  if (agents == nullptr) return lanes;
  if (!is_per_lane(earlier.channel)) return agents[earlier.agent].*field >= earlier.time ? 0 : lanes;
  for (const int lane : EachLane{lanes}) {
    if (agents[earlier.agent + lane].*field >= earlier.time) lanes &= ~lane_bit(lane);
  }
  return lanes;
}

// The lanes of `earlier` that might not have finished when `later` starts.
Lanes unordered(const Access& earlier, const Access& later, const Viewpoint& viewpoint) {
  if (earlier.block != later.block) {
    if (earlier.time <= viewpoint.grid_time || !viewpoint.sees_other_blocks) return 0;
    return uncovered(earlier, earlier.lanes, viewpoint.clock->find(earlier.block), &Knowledge::complete);
  }
  Lanes lanes = earlier.lanes;
  if (!is_async(earlier.channel)) {
    if (earlier.time <= viewpoint.grid_time) return 0;
    if (earlier.warp == later.warp) lanes &= earlier.channel == Channel::warp ? 0 : ~later.lanes;
  } else if (is_per_lane(earlier.channel) && earlier.warp == later.warp && earlier.time <= viewpoint.own_async_loads) {
    lanes &= ~later.lanes;
  }
  return uncovered(earlier, lanes, viewpoint.own_block, &Knowledge::complete);
}

bool conflicts(Touch earlier, Touch later) {
  switch (later) {
    case Touch::write: return true;
    case Touch::repeat: return earlier == Touch::atomic_write;
    case Touch::read: return earlier != Touch::read && earlier != Touch::atomic_read;
    case Touch::atomic_read: return earlier == Touch::write || earlier == Touch::repeat;
    case Touch::atomic_write: return earlier != Touch::atomic_read && earlier != Touch::atomic_write;
  }
  return true;
}

}  // namespace

void Shadow::clear() {
  pages_.clear();
  recent_page_ = nullptr;
  cells_.clear();
  entries_.resize(1);
  free_ = 0;
  last_step_ = {};
}

Shadow::Line& Shadow::line_at(uint64_t address) {
  const uint64_t key = address / line_nibbles / page_lines;
  if (recent_page_ == nullptr || key != recent_key_) {
    recent_page_ = &pages_[key];
    recent_key_ = key;
  }
  return (*recent_page_)[address / line_nibbles % page_lines];
}

Shadow::List Shadow::push(const Access& access, List next) {
  if (free_ == 0) {
    entries_.push_back({access, next});
    return static_cast<List>(entries_.size() - 1);
  }
  const List list = free_;
  free_ = entries_[list].next;
  entries_[list] = {access, next};
  return list;
}

Shadow::List Shadow::share(List list) {
  ++entries_[list].owners;
  return list;
}

void Shadow::drop(List list) {
  while (list != 0 && --entries_[list].owners == 0) {
    const List rest = std::exchange(entries_[list].next, free_);
    free_ = std::exchange(list, rest);
  }
}

void Shadow::split(Line& line, int cell_shift) {
  const auto first = static_cast<uint32_t>(cells_.size());
  const int pieces = 1 << (line.cell_shift - cell_shift);
  for (int cell = 0; cell < line_nibbles >> cell_shift; ++cell) {
    const List whole = line.is_split() ? cells_[line.content + cell / pieces] : line.content;
    cells_.push_back(cell % pieces == 0 ? whole : share(whole));
  }
  line = {first, static_cast<uint8_t>(cell_shift)};
}

std::optional<Hazard> Shadow::find_hazard(List list, const Access& access, const Viewpoint& viewpoint) const {
  const bool only_reads = access.touch == Touch::read || access.touch == Touch::atomic_read;
  std::optional<Hazard> with_write;  // It stands unless a repeat of that write is ordered.
  bool has_value = false;
  for (; list != 0; list = entries_[list].next) {
    const Access& earlier = entries_[list].access;
    if (!conflicts(earlier.touch, access.touch)) continue;
    Lanes lanes = unordered(earlier, access, viewpoint);
    const bool is_ordered = lanes == 0;
    if (is_ordered && viewpoint.needs_proxy_fence && !is_async_proxy(earlier.channel)) {
      lanes = uncovered(earlier, earlier.lanes, viewpoint.own_block, &Knowledge::fenced);
    }
    if (only_reads && earlier.touch == Touch::repeat) {
      has_value = has_value || lanes != earlier.lanes;
    } else if (lanes != 0) {
      Hazard hazard{.earlier = earlier, .lacks_only_fence = is_ordered};
      hazard.earlier.lanes = lanes;
      if (!only_reads || earlier.touch != Touch::write) return hazard;
      with_write = hazard;
    }
  }
  return has_value ? std::nullopt : with_write;
}

// The entries up to the last one that changes are copied, and the rest are shared.
Shadow::List Shadow::extended(List list, Access access) {
  survivors_.clear();
  size_t copied = 0;
  List rest = list;
  for (int foreign = 0; list != 0; list = entries_[list].next) {
    const Access& earlier = entries_[list].access;
    Lanes kept = access.touch != Touch::write ? earlier.lanes : 0;
    if (earlier.block != access.block) {
      if (earlier.touch != Touch::write && ++foreign > foreign_entry_limit) kept = 0;
    } else if (kept != 0 && earlier.agent == access.agent && earlier.touch == access.touch) {
      // An agent's later access stands for its earlier ones.
      const bool is_same_statement = earlier.time == access.time && earlier.place == access.place;
      if (is_same_statement) access.lanes |= earlier.lanes;
      kept &= is_per_lane(access.channel) ? ~access.lanes : 0;
    }
    if (kept != 0) survivors_.emplace_back(earlier).lanes = kept;
    if (kept == earlier.lanes) continue;
    copied = survivors_.size();
    rest = entries_[list].next;
  }
  share(rest);
  while (copied > 0) rest = push(survivors_[--copied], rest);
  return push(access, rest);
}

std::optional<Hazard> Shadow::record(uint64_t address, int nibbles, const Access& access, const Viewpoint& viewpoint) {
  for (const uint64_t end = address + nibbles; address < end;) {
    Line& line = line_at(address);
    const uint64_t reach = std::min<uint64_t>(end - address, line_nibbles);
    const int cell_shift = std::countr_zero(address | reach | line_nibbles);
    if (cell_shift < line.cell_shift) split(line, cell_shift);
    List& list = line.is_split() ? cells_[line.content + (address % line_nibbles >> line.cell_shift)] : line.content;
    // The maker of an access forgets nothing, so what was safe for the last cell is safe for this one.
    if (list == last_step_.before && access == last_step_.access) {
      share(last_step_.after);
    } else if (auto hazard = find_hazard(list, access, viewpoint)) {
      hazard->address = address;
      return hazard;
    } else {
      last_step_ = {access, list, extended(list, access)};
    }
    drop(std::exchange(list, last_step_.after));
    address += uint64_t{1} << line.cell_shift;
  }
  return std::nullopt;
}

}  // namespace tilewright::sim
