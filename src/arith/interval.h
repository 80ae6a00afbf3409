// Arithmetic on intervals of mathematical integers. It saturates, so a result always covers the truth.
#pragma once

#include <algorithm>

#include "arith/facts.h"

namespace tilewright::arith {

inline constexpr int64_t no_minimum = Interval{}.min;
inline constexpr int64_t no_maximum = Interval{}.max;

inline bool is_bounded(Interval range) { return range.min != no_minimum && range.max != no_maximum; }
inline bool covers(Interval outer, Interval inner) { return outer.min <= inner.min && inner.max <= outer.max; }
inline Interval hull(Interval left, Interval right) {
  return {std::min(left.min, right.min), std::max(left.max, right.max)};
}

// Contradictory facts hold only in dead code. There `left` is kept, so that no interval is ever empty.
inline Interval intersect(Interval left, Interval right) {
  const Interval both{std::max(left.min, right.min), std::min(left.max, right.max)};
  return both.min <= both.max ? both : left;
}

Interval operator+(Interval left, Interval right);
Interval operator*(Interval left, Interval right);

// A uint64 is seen through its bits, as `fold_integers` sees it, so its range is unbounded.
Interval range_of(ir::Type type);
// Whether the type holds each of these values unchanged.
bool fits(Interval range, ir::Type type);

}  // namespace tilewright::arith
