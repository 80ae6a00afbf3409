#include "builder/floats.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/make.h"

namespace tilewright::builder {
namespace {

struct Format {
  int fraction_bits;
  int lowest_exponent;  // Of a normal number.
  double largest;
};

Format format_of(ir::Type type) {
  switch (type.scalar) {
    case ir::Scalar::float4_e2m1fn: return {1, 0, 6};
    case ir::Scalar::float8_e4m3fn: return {3, -6, 448};
    case ir::Scalar::float8_e5m2: return {2, -14, 57344};
    case ir::Scalar::float8_e8m0fnu: return {0, -127, 0x1p127};
    case ir::Scalar::float16: return {10, -14, 65504};
    case ir::Scalar::bfloat16: return {7, -126, 0x1.fep127};
    case ir::Scalar::float32: return {23, -126, std::numeric_limits<float>::max()};
    default: return {52, -1022, std::numeric_limits<double>::max()};
  }
}

}  // namespace

double largest_finite(ir::Type type) { return format_of(type).largest; }

std::optional<double> round_to(ir::Type type, double value) {
  if (std::isnan(value)) return type.scalar_bits() > 4 ? std::optional(value) : std::nullopt;
  const Format format = format_of(type);
  double rounded = value;
  if (value != 0 && std::isfinite(value)) {
    const int unit = std::max(std::ilogb(value), format.lowest_exponent) - format.fraction_bits;
    rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  if (std::abs(rounded) > format.largest) {
    const bool saturates = type.scalar_bits() <= 8;
    rounded = std::copysign(saturates ? format.largest : std::numeric_limits<double>::infinity(), value);
  }
  if (type.scalar == ir::Scalar::float8_e8m0fnu && (rounded != value || value <= 0)) return std::nullopt;
  return rounded;
}

ir::Expr float_literal(double value) { return ir::real(ir::Scalar::float32, value); }

ir::Expr settled(const ir::Expr& constant) {
  if (!constant.is(ir::ExprKind::constant) || constant.type() != ir::Scalar::float32) return constant;
  const double rounded = round_to(constant.type(), constant->real).value_or(constant->real);
  return rounded == constant->real ? constant : ir::real(constant.type(), rounded);
}

}  // namespace tilewright::builder
