// How the simulator holds scalars. An integer is sign- or zero-extended to 64 bits, a boolean is 0 or
// 1, and a float is its own bits, so that moving one never changes it.
#pragma once

#include <bit>
#include <cstdint>

#include "ir/combiner.h"
#include "ir/math_functions.h"
#include "ir/type.h"

namespace tilewright::sim {

using ir::Rounding;
using ir::Scalar;

// Cuts 64 bits down to a type's width and extends them again.
class Width {
 public:
  explicit Width(ir::Type type)
      : bits_(type.scalar_bits()),
        mask_(~uint64_t{0} >> (64 - bits_)),
        sign_(type.is_signed() ? uint64_t{1} << (bits_ - 1) : 0) {}

  int bits() const { return bits_; }
  uint64_t mask() const { return mask_; }
  uint64_t wrap(uint64_t value) const { return ((value & mask_) ^ sign_) - sign_; }

 private:
  int bits_;
  uint64_t mask_;
  uint64_t sign_;
};

inline float as_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
inline uint64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }

// The value of every bit pattern of a float type of at most 16 bits, or null for any other type.
const float* value_table(Scalar type);

// Exact, but for integers past 2^53.
double decode(Scalar type, uint64_t bits);
// Rounds into a float type, or truncates into an integer one, as `ExprKind::cast` says.
uint64_t encode(Scalar type, double value, Rounding rounding = Rounding::nearest_even);
// Rounds away from zero when `random`, added to the float32 bits that are dropped, carries.
uint64_t encode_stochastically(Scalar type, float value, uint32_t random);
uint64_t convert(Scalar to, Scalar from, uint64_t bits, Rounding rounding = Rounding::nearest_even);

// One step of an atomic or of a reducing store.
uint64_t combine(ir::Combiner combiner, Scalar type, uint64_t old_bits, uint64_t new_bits);

}  // namespace tilewright::sim
