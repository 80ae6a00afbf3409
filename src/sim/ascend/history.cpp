#include "sim/ascend/history.h"

#include <algorithm>
#include <cstring>

namespace tilewright::sim::npu {

void Shadow::reset(int64_t bytes) {
  blocks_.assign((bytes + block_size - 1) / block_size, 0);
  splits_.clear();
  free_splits_.clear();
}

void Shadow::update(int64_t begin, int64_t end, Change change) {
  while (begin < end) {
    const int64_t block = begin / block_size;
    const int64_t start = block * block_size;
    const HistoryId old = blocks_[block];
    if (begin != start || end - start < block_size || (old & split_bit) != 0) {
      update_part(block, begin - start, std::min(end - start, block_size), change);
      begin = start + block_size;
      continue;
    }
    // Most tiles are one run, which a comparison of the blocks with themselves, one further on, finds quickest.
    const int64_t past = end / block_size;
    HistoryId* const cells = &blocks_[block];
    const bool is_one_run = past - block > 16 && cells[1] == old &&
                            std::memcmp(cells, cells + 1, (past - block - 1) * sizeof(HistoryId)) == 0;
    int64_t next = is_one_run ? past : block + 1;
    while (next < past && blocks_[next] == old) ++next;
    if (const HistoryId changed = change(old, begin, next * block_size); changed != old) {
      int64_t done = std::min<int64_t>(next - block, 16);
      std::fill_n(cells, done, changed);
      for (; done < next - block; done *= 2) std::copy_n(cells, std::min(done, next - block - done), cells + done);
    }
    begin = next * block_size;
  }
}

void Shadow::update_part(int64_t block, int64_t first, int64_t last, Change change) {
  HistoryId& cell = blocks_[block];
  const int64_t start = block * block_size;
  if ((cell & split_bit) == 0) {
    const HistoryId changed = change(cell, start + first, start + last);
    if (changed == cell) return;
    if (free_splits_.empty()) {
      free_splits_.push_back(static_cast<HistoryId>(splits_.size()));
      splits_.emplace_back();
    }
    auto& bytes = splits_[free_splits_.back()];
    bytes.fill(cell);
    std::fill(bytes.begin() + first, bytes.begin() + last, changed);
    cell = free_splits_.back() | split_bit;
    free_splits_.pop_back();
    return;
  }
  auto& bytes = splits_[cell & ~split_bit];
  for (int64_t next = first; first < last; first = next) {
    while (next < last && bytes[next] == bytes[first]) ++next;
    std::fill(bytes.begin() + first, bytes.begin() + next, change(bytes[first], start + first, start + next));
  }
  if (last == block_size && std::equal(bytes.begin() + 1, bytes.end(), bytes.begin())) {
    free_splits_.push_back(cell & ~split_bit);
    cell = bytes[0];
  }
}

void Shadow::mark(std::vector<bool>& is_used) const {
  for (const HistoryId cell : blocks_) {
    if ((cell & split_bit) == 0) {
      is_used[cell] = true;
      continue;
    }
    for (const HistoryId id : splits_[cell & ~split_bit]) is_used[id] = true;
  }
}

}  // namespace tilewright::sim::npu
