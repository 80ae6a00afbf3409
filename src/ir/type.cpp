#include "ir/type.h"

#include <array>

#include "support/format.h"

namespace tilewright::ir {
namespace {

struct ScalarInfo {
  std::string_view name;
  int bits;
};

// In the order of `Scalar`.
constexpr auto scalars = std::to_array<ScalarInfo>({
    {"bool", 8},     {"int4", 4},          {"int8", 8},          {"int16", 16},      {"int32", 32},
    {"int64", 64},   {"uint4", 4},         {"uint8", 8},         {"uint16", 16},     {"uint32", 32},
    {"uint64", 64},  {"float4_e2m1fn", 4}, {"float8_e4m3fn", 8}, {"float8_e5m2", 8}, {"float8_e8m0fnu", 8},
    {"float16", 16}, {"bfloat16", 16},     {"float32", 32},      {"float64", 64},    {"pointer", 64},
});
static_assert(scalars.size() == static_cast<size_t>(Scalar::pointer) + 1);

constexpr int max_lanes = 64;

}  // namespace

int Type::scalar_bits() const { return scalars[static_cast<size_t>(scalar)].bits; }

std::string to_string(Type type) {
  const std::string_view name = scalars[static_cast<size_t>(type.scalar)].name;
  return type.lanes == 1 ? std::string(name) : format("{}x{}", name, type.lanes);
}

std::optional<Type> parse_type(std::string_view name) {
  for (size_t index = 0; index < scalars.size(); ++index) {
    if (!name.starts_with(scalars[index].name)) continue;
    for (int lanes = 1; lanes <= max_lanes; lanes *= 2) {
      const Type type(static_cast<Scalar>(index), lanes);
      if (to_string(type) == name) return type;
    }
  }
  return std::nullopt;
}

int64_t wrap_integer(int64_t value, Type type) {
  if (type.is_boolean()) return value != 0 ? 1 : 0;
  const int unused = 64 - type.scalar_bits();
  const uint64_t shifted = static_cast<uint64_t>(value) << unused;
  return type.is_signed() ? static_cast<int64_t>(shifted) >> unused : static_cast<int64_t>(shifted >> unused);
}

}  // namespace tilewright::ir
