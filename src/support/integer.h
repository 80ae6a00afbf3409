#pragma once

#include <cstdint>

namespace tilewright {

// Division that rounds toward minus infinity, as Python's does. The divisor is not zero.
constexpr int64_t floor_divide(int64_t value, int64_t divisor) {
  if (divisor == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(value));
  const int64_t quotient = value / divisor;
  return value % divisor != 0 && (value < 0) != (divisor < 0) ? quotient - 1 : quotient;
}

constexpr int64_t floor_modulo(int64_t value, int64_t divisor) {
  if (divisor == -1) return 0;
  const int64_t remainder = value % divisor;
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

constexpr int64_t ceil_divide(int64_t value, int64_t divisor) { return -floor_divide(-value, divisor); }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_divide(value, unit) * unit; }
constexpr bool is_power_of_two(int64_t value) { return value > 0 && (value & (value - 1)) == 0; }

}  // namespace tilewright
