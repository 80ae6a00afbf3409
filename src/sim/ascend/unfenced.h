// What the running vector function has stored from registers since its last fence.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/ascend/work.h"

namespace tilewright::sim::npu {

class UnfencedStores {
 public:
  struct Entry {
    int64_t begin = 0;  // Addresses in UB, at most a register apart.
    int64_t end = 0;
    int64_t source = 0;  // The register's address among the locals.
    const Place* place = nullptr;
    size_t earlier = 0;  // One past the index of the last entry that begins in the same page, or 0.
  };

  void add(int64_t begin, int64_t end, int64_t source, const Place& place) {
    const auto page = static_cast<size_t>(begin / register_bytes);
    if (page >= latest_.size()) latest_.resize(2 * page + 1);
    if (latest_[page] != 0) {
      const Entry& last = entries_[latest_[page] - 1];
      if (last.begin == begin && last.end == end && last.source == source) return;
    }
    entries_.emplace_back() = {begin, end, source, &place, latest_[page]};
    latest_[page] = entries_.size();
  }

  // A store to any of these bytes from a register other than `own`, or null.
  const Entry* find(int64_t begin, int64_t end, int64_t own) const {
    const int64_t past = std::min(std::ssize(latest_), (end + register_bytes - 1) / register_bytes);
    for (int64_t page = std::max<int64_t>(begin / register_bytes - 1, 0); page < past; ++page) {
      for (size_t next = latest_[page]; next != 0; next = entries_[next - 1].earlier) {
        const Entry& entry = entries_[next - 1];
        if (entry.begin < end && entry.end > begin && entry.source != own) return &entry;
      }
    }
    return nullptr;
  }

  void clear() {
    for (const Entry& entry : entries_) latest_[entry.begin / register_bytes] = 0;
    entries_.clear();
  }

 private:
  std::vector<Entry> entries_;
  std::vector<size_t> latest_;  // For each page of a register's size, as `earlier` is.
};

}  // namespace tilewright::sim::npu
