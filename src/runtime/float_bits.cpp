#include "runtime/float_bits.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilewright::runtime {
namespace {

struct NarrowFormat {
  int mantissa_bits;
  int bias;
  uint64_t sign;
  uint64_t overflow;  // The infinity, or the largest number of a type that saturates.
  uint64_t not_a_number;
};

NarrowFormat format_of(ir::Scalar type) {
  switch (type) {
    case ir::Scalar::float4_e2m1fn: return {1, 1, 0x8, 0x7, 0x7};
    case ir::Scalar::float8_e4m3fn: return {3, 7, 0x80, 0x7e, 0x7f};
    case ir::Scalar::float8_e5m2: return {2, 15, 0x80, 0x7b, 0x7f};
    case ir::Scalar::float8_e8m0fnu: return {0, 127, 0, 0xfe, 0xff};
    case ir::Scalar::float16: return {10, 15, 0x8000, 0x7c00, 0x7fff};
    default: return {7, 127, 0x8000, 0x7f80, 0x7fff};
  }
}

}  // namespace

uint64_t encode_float(double value, ir::Scalar type) {
  if (type == ir::Scalar::float64) return std::bit_cast<uint64_t>(value);
  if (type == ir::Scalar::float32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const NarrowFormat format = format_of(type);
  if (std::isnan(value)) return format.not_a_number;
  const uint64_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isinf(value)) return sign | format.overflow;

  // Numbers are evenly spaced within an exponent, and a mantissa that rounds up carries into the next.
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  const auto steps =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
  const uint64_t magnitude = (static_cast<uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) + steps;
  return sign | std::min(magnitude, format.overflow);
}

}  // namespace tilewright::runtime
