// What has happened to each byte of a memory.
//
// Bytes that were treated alike share one immutable history, and a block of 32 such bytes is one number. So a tile
// costs a scan of its blocks and a check for each run, however many bytes it has.
#pragma once

#include <array>
#include <vector>

#include "sim/ascend/work.h"
#include "support/function_ref.h"

namespace tilewright::sim::npu {

// Each core has a line of time for each pipe, and two for what its scalar unit does besides writing UB: its loads,
// which are complete before anything later is issued, and its stores to global memory, which wait in a cache.
inline constexpr int load_line = 7;
inline constexpr int cache_line = 8;
inline constexpr int lines_per_core = 9;
inline constexpr int cores_per_group = 3;  // The cube comes first.

struct Stamp {
  const Place* place = nullptr;  // Null if there was no such access.
  uint32_t line = 0;             // Cores are numbered through all the kernels of a call.
  uint32_t tick = 0;

  int64_t core() const { return line / lines_per_core; }
  int own_line() const { return static_cast<int>(line % lines_per_core); }
};

struct History {
  Stamp write;
  Stamp twin;                  // An earlier write of the same values, which `write` is not ordered after.
  std::array<Stamp, 6> reads;  // The last of each line since then. Any more are forgotten.
  Origin origin = 0;
};

using HistoryId = uint32_t;  // 0 is that of untouched bytes.

class Shadow {
 public:
  void reset(int64_t bytes);
  bool is_empty() const { return blocks_.empty(); }
  size_t size() const { return blocks_.size(); }

  // Replaces the history of each run of bytes from `begin` up to `end`.
  using Change = FunctionRef<HistoryId(HistoryId old, int64_t begin, int64_t end)>;
  void update(int64_t begin, int64_t end, Change change);
  void mark(std::vector<bool>& is_used) const;

 private:
  static constexpr int64_t block_size = 32;
  static constexpr HistoryId split_bit = 1U << 31;

  void update_part(int64_t block, int64_t first, int64_t last, Change change);

  std::vector<HistoryId> blocks_;  // With `split_bit`, an index into `splits_`.
  std::vector<std::array<HistoryId, block_size>> splits_;
  std::vector<HistoryId> free_splits_;
};

}  // namespace tilewright::sim::npu
