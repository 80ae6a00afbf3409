#include "sim/machine/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace tilewright::sim {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// A float with a sign bit and subnormals. The patterns above `largest` are infinity, if it has one, and NaN.
struct Format {
  int exponent_bits;
  int mantissa_bits;
  uint64_t largest;
  uint64_t nan;  // What NaN converts to.
  bool has_infinity;
  bool saturates;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
};

Format format_of(Scalar type) {
  switch (type) {
    case Scalar::float4_e2m1fn: return {2, 1, 0x7, 0x7, false, true};
    case Scalar::float8_e4m3fn: return {4, 3, 0x7E, 0x7F, false, true};
    case Scalar::float8_e5m2: return {5, 2, 0x7B, 0x7F, true, true};
    case Scalar::float16: return {5, 10, 0x7BFF, 0x7FFF, true, false};
    case Scalar::bfloat16: return {8, 7, 0x7F7F, 0x7FFF, true, false};
    default: return {8, 23, 0x7F7FFFFF, 0x7FFFFFFF, true, false};
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }
int exponent_of(double magnitude) { return static_cast<int>(bits_of(magnitude) >> 52) - 1023; }

double value_of(Scalar type, uint64_t bits) {
  if (type == Scalar::float8_e8m0fnu) return bits == 0xFF ? not_a_number : power_of_two(static_cast<int>(bits) - 127);
  const Format format = format_of(type);
  const uint64_t pattern = bits & (format.sign() - 1);
  double magnitude = format.has_infinity && pattern == format.largest + 1 ? infinity : not_a_number;
  if (pattern <= format.largest) {
    const uint64_t exponent = std::max<uint64_t>(pattern >> format.mantissa_bits, 1);
    const uint64_t significand = pattern - ((exponent - 1) << format.mantissa_bits);
    magnitude = static_cast<double>(significand) *
                power_of_two(static_cast<int>(exponent) - format.bias() - format.mantissa_bits);
  }
  return (bits & format.sign()) != 0 ? -magnitude : magnitude;
}

template <Scalar type>
const float* table_of() {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << ir::Type(type).bits());
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = static_cast<float>(value_of(type, bits));
    return values;
  }();
  return table.data();
}

// The pattern next toward zero from a finite magnitude, and how far the magnitude is on the way to the one above.
struct Truncated {
  uint64_t pattern;
  double remainder;
};

Truncated truncate(const Format& format, double magnitude) {
  const int exponent = std::max(exponent_of(magnitude), 1 - format.bias());
  if (exponent > format.bias() + 1) return {format.largest, 1};
  const double scaled = magnitude * power_of_two(format.mantissa_bits - exponent);
  const auto significand = static_cast<int64_t>(scaled);
  const uint64_t pattern = (static_cast<uint64_t>(exponent + format.bias() - 1) << format.mantissa_bits) + significand;
  if (pattern > format.largest) return {format.largest, 1};
  return {pattern, scaled - static_cast<double>(significand)};
}

bool rounds_away(const Truncated& truncated, bool is_negative, Rounding rounding) {
  if (rounding == Rounding::nearest_even) {
    return truncated.remainder > 0.5 || (truncated.remainder == 0.5 && truncated.pattern % 2 == 1);
  }
  return truncated.remainder > 0 && rounding == (is_negative ? Rounding::down : Rounding::up);
}

template <typename RoundsAway>
uint64_t encode_signed(const Format& format, double value, const RoundsAway& away) {
  if (std::isnan(value)) return format.nan;
  uint64_t pattern = format.largest + 1;
  if (!std::isinf(value)) {
    const Truncated truncated = truncate(format, std::fabs(value));
    pattern = truncated.pattern + (away(truncated) ? 1 : 0);
  }
  if (format.saturates) pattern = std::min(pattern, format.largest);
  return pattern | (std::signbit(value) ? format.sign() : 0);
}

// e8m0 is an exponent alone. Its significand is always odd, so ties go up.
uint64_t encode_exponent(double value, Rounding rounding) {
  if (std::isnan(value)) return 0xFF;
  const double magnitude = std::clamp(std::fabs(value), 0x1p-127, 0x1p127);
  const int exponent = exponent_of(magnitude);
  const bool goes_up = rounds_away({1, magnitude / power_of_two(exponent) - 1}, false, rounding);
  return exponent + 127 + (goes_up ? 1 : 0);
}

uint64_t encode_integer(ir::Type type, double value) {
  if (std::isnan(value)) return 0;
  const Width width(type);
  const uint64_t highest = type.is_signed() ? width.mask() >> 1 : width.mask();
  const double limit = power_of_two(std::bit_width(highest));
  if (value >= limit) return highest;
  if (!type.is_signed()) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~highest : static_cast<uint64_t>(static_cast<int64_t>(value));
}

// Keeps 53 bits and folds the others into the last, so that a later rounding is the only one that counts.
double round_to_odd(uint64_t magnitude) {
  const int dropped = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t kept = magnitude >> dropped;
  return static_cast<double>(kept | (kept << dropped != magnitude ? 1 : 0)) * power_of_two(dropped);
}

uint64_t combine_integers(ir::Combiner combiner, ir::Type type, uint64_t left, uint64_t right) {
  using enum ir::Combiner;
  const bool is_less = type.is_signed() ? static_cast<int64_t>(left) < static_cast<int64_t>(right) : left < right;
  switch (combiner) {
    case sum:
    case abs_sum: return type.is_boolean() ? left | right : Width(type).wrap(left + right);
    case min:
    case min_nan: return is_less ? left : right;
    case bit_and: return left & right;
    case bit_or: return left | right;
    case bit_xor: return left ^ right;
    default: return is_less ? right : left;
  }
}

}  // namespace

const float* value_table(Scalar type) {
  switch (type) {
    case Scalar::float4_e2m1fn: return table_of<Scalar::float4_e2m1fn>();
    case Scalar::float8_e4m3fn: return table_of<Scalar::float8_e4m3fn>();
    case Scalar::float8_e5m2: return table_of<Scalar::float8_e5m2>();
    case Scalar::float8_e8m0fnu: return table_of<Scalar::float8_e8m0fnu>();
    case Scalar::float16: return table_of<Scalar::float16>();
    case Scalar::bfloat16: return table_of<Scalar::bfloat16>();
    default: return nullptr;
  }
}

double decode(Scalar type, uint64_t bits) {
  if (type == Scalar::float32) return as_float(bits);
  if (type == Scalar::float64) return std::bit_cast<double>(bits);
  if (const float* table = value_table(type)) return table[bits & Width(type).mask()];
  return ir::Type(type).is_signed() ? static_cast<double>(static_cast<int64_t>(bits)) : static_cast<double>(bits);
}

uint64_t encode(Scalar type, double value, Rounding rounding) {
  if (type == Scalar::float32 && rounding == Rounding::nearest_even) return bits_of(static_cast<float>(value));
  if (type == Scalar::float64) return bits_of(value);
  if (type == Scalar::boolean) return value != 0 ? 1 : 0;
  if (type == Scalar::float8_e8m0fnu) return encode_exponent(value, rounding);
  if (!ir::Type(type).is_float()) return encode_integer(type, value);
  return encode_signed(format_of(type), value,
                       [&](const Truncated& truncated) { return rounds_away(truncated, value < 0, rounding); });
}

uint64_t encode_stochastically(Scalar type, float value, uint32_t random) {
  const Format format = format_of(type);
  const int dropped = 23 - format.mantissa_bits;
  const double nudge = (random & ((1U << dropped) - 1)) * power_of_two(-dropped);
  return encode_signed(format, value, [&](const Truncated& truncated) { return truncated.remainder + nudge >= 1; });
}

uint64_t convert(Scalar to, Scalar from, uint64_t bits, Rounding rounding) {
  if (ir::Type(from).is_float()) return encode(to, decode(from, bits), rounding);
  if (to == Scalar::boolean) return bits != 0 ? 1 : 0;
  if (!ir::Type(to).is_float()) return Width(to).wrap(bits);
  if (to == Scalar::float64) return bits_of(decode(from, bits));
  const bool is_negative = ir::Type(from).is_signed() && static_cast<int64_t>(bits) < 0;
  return encode(to, is_negative ? -round_to_odd(0 - bits) : round_to_odd(bits), rounding);
}

uint64_t combine(ir::Combiner combiner, Scalar type, uint64_t old_bits, uint64_t new_bits) {
  using enum ir::Combiner;
  if (!ir::Type(type).is_float() || combiner >= bit_and) return combine_integers(combiner, type, old_bits, new_bits);
  const double left = decode(type, old_bits);
  const double right = decode(type, new_bits);
  if (combiner == sum || combiner == abs_sum) return encode(type, left + right);
  const bool keeps_nan = combiner == min_nan || combiner == max_nan || combiner == abs_max_nan;
  if (std::isnan(left) || std::isnan(right)) return std::isnan(left) == keeps_nan ? old_bits : new_bits;
  return (combiner == min || combiner == min_nan ? right < left : right > left) ? new_bits : old_bits;
}

}  // namespace tilewright::sim
