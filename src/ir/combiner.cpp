#include "ir/combiner.h"

#include <limits>

#include "ir/make.h"

namespace tilewright::ir {
namespace {

// In the order of `Combiner`.
constexpr auto names = std::to_array<std::string_view>(
    {"sum", "min", "max", "min_nan", "max_nan", "abs_sum", "abs_max", "abs_max_nan", "bit_and", "bit_or", "bit_xor"});

Expr extreme(Type type, bool is_highest) {
  if (type.is_float()) {
    double magnitude = std::numeric_limits<double>::infinity();
    if (type.scalar == Scalar::float8_e4m3fn) magnitude = 448;
    if (type.scalar == Scalar::float4_e2m1fn) magnitude = 6;
    if (type.scalar == Scalar::float8_e8m0fnu) return real(type, is_highest ? 0x1p127 : 0x1p-127);
    return real(type, is_highest ? magnitude : -magnitude);
  }
  const auto lowest = static_cast<int64_t>(type.is_signed() ? uint64_t{1} << (type.bits() - 1) : 0);
  return integer(type, is_highest ? ~lowest : lowest);
}

}  // namespace

std::string to_string(Combiner combiner) { return std::string(names[static_cast<size_t>(combiner)]); }

std::optional<Combiner> parse_combiner(std::string_view name) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<Combiner>(index);
  }
  return std::nullopt;
}

Combiner combiner_of(const Op& op) {
  const auto combiner = parse_combiner(op.attributes.text("combiner"));
  if (!combiner) internal_error("{} has no valid combiner", op.info->name);
  return *combiner;
}

Expr contribution(Combiner combiner, const Expr& element) {
  const bool takes_magnitude = combiner >= Combiner::abs_sum && combiner <= Combiner::abs_max_nan;
  const Type type = element.type();
  return takes_magnitude && (type.is_float() || type.is_signed()) ? call("abs", type, {element}) : element;
}

Expr combine(Combiner combiner, const Expr& left, const Expr& right) {
  const Type type = left.type();
  switch (combiner) {
    case Combiner::sum:
    case Combiner::abs_sum: return left + right;
    case Combiner::min: return minimum(left, right);
    case Combiner::max:
    case Combiner::abs_max: return maximum(left, right);
    case Combiner::min_nan: return type.is_float() ? call("minimum_nan", type, {left, right}) : minimum(left, right);
    case Combiner::max_nan:
    case Combiner::abs_max_nan:
      return type.is_float() ? call("maximum_nan", type, {left, right}) : maximum(left, right);
    case Combiner::bit_and: return binary(ExprKind::bit_and, left, right);
    case Combiner::bit_or: return binary(ExprKind::bit_or, left, right);
    case Combiner::bit_xor: return left ^ right;
  }
  internal_error("unknown combiner");
}

Expr identity(Combiner combiner, Type type) {
  switch (combiner) {
    case Combiner::min:
    case Combiner::min_nan: return broadcast(extreme(type.element(), true), type.lanes);
    case Combiner::max:
    case Combiner::max_nan: return broadcast(extreme(type.element(), false), type.lanes);
    case Combiner::bit_and: return broadcast(integer(type.element(), -1), type.lanes);
    default: return zero(type);
  }
}

}  // namespace tilewright::ir
