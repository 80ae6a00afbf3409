#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright::ir {

// A boolean is stored in a byte. Four-bit types are packed two to a byte, low nibble first.
enum class Scalar : uint8_t {
  boolean,
  int4,
  int8,
  int16,
  int32,
  int64,
  uint4,
  uint8,
  uint16,
  uint32,
  uint64,
  float4_e2m1fn,
  float8_e4m3fn,
  float8_e5m2,
  float8_e8m0fnu,
  float16,
  bfloat16,
  float32,
  float64,
  pointer,
};

// A scalar, or a short vector of them. Arithmetic on vectors works lane by lane.
struct Type {
  Scalar scalar = Scalar::int32;
  int lanes = 1;

  constexpr Type() = default;
  constexpr Type(Scalar kind, int lane_count = 1) : scalar(kind), lanes(lane_count) {}
  bool operator==(const Type&) const = default;

  int scalar_bits() const;
  int bits() const { return scalar_bits() * lanes; }
  Type element() const { return {scalar}; }
  Type with_lanes(int count) const { return {scalar, count}; }

  bool is_boolean() const { return scalar == Scalar::boolean; }
  bool is_signed() const { return scalar >= Scalar::int4 && scalar <= Scalar::int64; }
  bool is_unsigned() const { return scalar >= Scalar::uint4 && scalar <= Scalar::uint64; }
  bool is_integer() const { return is_signed() || is_unsigned(); }
  bool is_float() const { return scalar >= Scalar::float4_e2m1fn && scalar <= Scalar::float64; }
};

// The language's names: "bool", "float8_e4m3fn", "bfloat16x2".
std::string to_string(Type type);
std::optional<Type> parse_type(std::string_view name);

// `value` as an integer of this type holds it: sign- or zero-extended. A uint64 keeps its bits.
int64_t wrap_integer(int64_t value, Type type);

}  // namespace tilewright::ir
