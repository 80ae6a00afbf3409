#pragma once

#include "ir/op.h"

namespace tilewright::ir {

// Consecutive threads of a block.
struct Team {
  static constexpr int64_t warp_size = 32;

  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const Team&) const = default;
  int64_t end() const { return first + count; }
  bool contains(Team other) const { return first <= other.first && other.end() <= end(); }
  bool overlaps(Team other) const { return first < other.end() && other.first < end(); }
  bool is_made_of(int64_t unit) const { return first % unit == 0 && count % unit == 0; }
  bool is_within_a_warp() const { return first / warp_size == (end() - 1) / warp_size; }
};

// The threads of a `team` statement.
inline Team threads_of(const Op& team) { return {team.attributes.integer("first"), team.attributes.integer("count")}; }

}  // namespace tilewright::ir
