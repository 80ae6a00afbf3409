#include "arith/interval.h"

#include "support/saturating.h"

namespace tilewright::arith {
namespace {

// A missing bound stays missing, whatever it is multiplied by but zero.
int64_t multiply_bounds(int64_t left, int64_t right) {
  if (left == 0 || right == 0) return 0;
  int64_t product = 0;
  const bool is_finite = is_bounded({left, left}) && is_bounded({right, right});
  if (is_finite && !__builtin_mul_overflow(left, right, &product)) return product;
  return (left < 0) != (right < 0) ? no_minimum : no_maximum;
}

}  // namespace

Interval operator+(Interval left, Interval right) {
  return {left.min == no_minimum || right.min == no_minimum ? no_minimum : saturating_add(left.min, right.min),
          left.max == no_maximum || right.max == no_maximum ? no_maximum : saturating_add(left.max, right.max)};
}

Interval operator*(Interval left, Interval right) {
  const auto [low, high] = std::minmax({multiply_bounds(left.min, right.min), multiply_bounds(left.min, right.max),
                                        multiply_bounds(left.max, right.min), multiply_bounds(left.max, right.max)});
  // A bound that saturated toward the other end is only known to be at least as far out as a finite one.
  return {std::min(low, no_maximum - 1), std::max(high, no_minimum + 2)};
}

Interval range_of(ir::Type type) {
  if (type.is_boolean()) return {0, 1};
  if (!type.is_integer() || type.scalar_bits() == 64) return {};
  const int64_t count = int64_t{1} << type.scalar_bits();
  return type.is_signed() ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

bool fits(Interval range, ir::Type type) {
  return is_bounded(range) && covers(range_of(type), range) && (type.is_signed() || range.min >= 0);
}

}  // namespace tilewright::arith
