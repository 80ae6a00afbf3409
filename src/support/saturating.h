// Arithmetic on sizes. A result that does not fit becomes the nearest that does, so a range check still fails.
#pragma once

#include <cstdint>

namespace tilewright {

constexpr int64_t saturating_add(int64_t left, int64_t right) {
  int64_t result = 0;
  if (!__builtin_add_overflow(left, right, &result)) return result;
  return left < 0 ? INT64_MIN : INT64_MAX;
}

constexpr int64_t saturating_subtract(int64_t left, int64_t right) {
  int64_t result = 0;
  if (!__builtin_sub_overflow(left, right, &result)) return result;
  return left < 0 ? INT64_MIN : INT64_MAX;
}

constexpr int64_t saturating_multiply(int64_t left, int64_t right) {
  int64_t result = 0;
  if (!__builtin_mul_overflow(left, right, &result)) return result;
  return (left < 0) == (right < 0) ? INT64_MAX : INT64_MIN;
}

}  // namespace tilewright
