// Casts. Every narrow float converts through float32, by an instruction where the target has one.
#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/math_functions.h"
#include "ir/queries.h"
#include "targets/cuda/emit/expressions.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Rounding;
using ir::Scalar;
using ir::Type;

Expr to_float32(const Expr& value) { return ir::cast(Type(Scalar::float32, value.type().lanes), value); }
Expr magnitude(const Expr& value) { return ir::call("abs", value.type(), {value}); }

Expr rounded(Type type, const Expr& value, Rounding rounding) {
  return ir::call("ieee_cast", type, {value, static_cast<int>(rounding)});
}

std::string_view mantissa_and_bias(Scalar scalar) {
  switch (scalar) {
    case Scalar::float4_e2m1fn: return "1, 1";
    case Scalar::float8_e4m3fn: return "3, 7";
    case Scalar::float8_e5m2: return "2, 15";
    case Scalar::float8_e8m0fnu: return "0, 127";
    case Scalar::float16: return "10, 15";
    default: return "7, 127";
  }
}

// From the narrow float nearest to `exact`, to its neighbour if the rounding asks for that one.
Expr step_from_nearest(const Expr& nearest, const Expr& exact, Rounding rounding) {
  const Type type = nearest.type();
  const Expr bits = ir::reinterpret(unsigned_type(type.bits()), nearest);
  const Expr size = magnitude(to_float32(nearest));
  const Expr is_too_large = size > magnitude(exact) && ir::not_equal(bits, 0);
  const Expr inward = ir::select(is_too_large, bits - 1, bits);
  if (rounding == Rounding::toward_zero) return ir::reinterpret(type, inward);
  const double largest = type == Scalar::float8_e5m2 ? 57344 : ir::identity(ir::Combiner::min, type)->real;
  const Expr is_too_small = size < magnitude(exact) && size < ir::real(Scalar::float32, largest);
  const Expr zero = ir::zero(Scalar::float32);
  const Expr goes_outward = rounding == Rounding::up ? exact > zero : exact < zero;
  return ir::reinterpret(type, ir::select(goes_outward, ir::select(is_too_small, bits + 1, bits), inward));
}

}  // namespace

std::string_view rounding_suffix(const Expr& rounding) {
  return std::to_array<std::string_view>({"rn", "rz", "rp", "rm"}).at(rounding->integer);
}

std::string ptx_type_name(Type type) {
  const char* pair = type.lanes == 2 ? "x2" : "";
  if (ir::is_narrow_float(type)) return type_name(type.element()) + pair;
  return format("{}{}", type.is_float() ? 'f' : type.is_signed() ? 's' : 'u', type.bits());
}

bool ExpressionPrinter::converts_natively(Scalar scalar) const {
  if (scalar == Scalar::float8_e4m3fn || scalar == Scalar::float8_e5m2) return target_.architecture >= 89;
  return scalar == Scalar::float4_e2m1fn ? target_.architecture >= 100 : is_half(scalar);
}

Code ExpressionPrinter::cast(Type type, const Expr& value) {
  const Type from = value.type();
  if (from == type) return print(value);
  if (ir::is_narrow_float(from)) return type == Scalar::float32 ? widen(value) : cast(type, to_float32(value));
  if (type.is_boolean()) return infix(print(value), "!=", {"0"});
  if (ir::is_narrow_float(type)) return narrow(type, for_narrowing(value));
  if (from.is_float() && type.is_integer()) return float_to_integer(type, value);
  if (from == Scalar::pointer) return wrap_to(type, primary("u64({})", print(value)));
  if (type == Scalar::pointer) return primary("pointer(u64({}))", print(value));
  return wrap_to(type, print(value));
}

Code ExpressionPrinter::float_to_integer(Type type, const Expr& value) {
  const Type from = value.type();
  if (type.bits() < 32) {
    const Expr whole = ir::cast(Scalar::int32, value);
    const Expr lowest = ir::identity(ir::Combiner::max, type)->integer;
    const Expr highest = ir::identity(ir::Combiner::min, type)->integer;
    return print(ir::cast(type, ir::minimum(ir::maximum(whole, lowest), highest)));
  }
  const std::string convert =
      prelude_.instruction(format("cvt.rzi.{}.{}", ptx_type_name(type), ptx_type_name(from)), type, {from});
  if (from.bits() == 32 && type.bits() == 32) return call(convert, {value});
  // With a 64-bit side, the instruction turns NaN into the lowest integer.
  const std::string name = format("tw_{}_from_{}", type_name(type), type_name(from));
  prelude_.define(name, [&] {
    return format("TW_DEVICE {} {}({} a) {{ return a != a ? 0 : {}(a); }}", type_name(type), name, type_name(from),
                  convert);
  });
  return call(name, {value});
}

Code ExpressionPrinter::widen(const Expr& value) {
  const Type from = value.type();
  if (value.is(ExprKind::constant)) return print(ir::real(Scalar::float32, value->real));
  if (from != Scalar::float8_e5m2 && !is_half(from) && converts_natively(from.scalar)) {
    return primary("tw_float_from_f16({})",
                   pair_cast(Type(Scalar::float16, 2), ir::make_vector({value, ir::zero(from)})).value());
  }
  return call("tw_float_from_" + type_name(from), {value});
}

Code ExpressionPrinter::narrow(Type type, const Code& value) {
  const std::string name = type_name(type);
  if (!converts_natively(type.scalar)) return primary("tw_{}_from_float({})", name, value);
  if (is_half(type))
    return primary("{}({})", prelude_.instruction(format("cvt.rn.{}.f32", name), type, {Scalar::float32}), value);
  return primary("{}({}(0.0f, {}))", name, pair_narrowing(type.scalar), value);
}

std::string ExpressionPrinter::pair_narrowing(Scalar scalar) {
  const Type pair(scalar, 2);
  const std::string opcode = format("cvt.rn{}.{}.f32", is_half(pair) ? "" : ".satfinite", ptx_type_name(pair));
  return prelude_.instruction(opcode, pair, {Scalar::float32, Scalar::float32});
}

// A float32 that rounds to any narrow float as the value itself would.
Code ExpressionPrinter::for_narrowing(const Expr& value) {
  constexpr int64_t exact_limit = int64_t{1} << 24;
  const Type from = value.type();
  bool is_exact = from == Scalar::float32 || from.bits() < 32;
  if (!is_exact && from.is_integer()) {
    const arith::Interval range = facts.range(value);
    is_exact = range.min >= -exact_limit && range.max <= exact_limit;
  }
  if (is_exact) return print(to_float32(value));
  const std::string name = "tw_odd_float_from_" + type_name(from);
  prelude_.define(name, [&] {
    return format("TW_DEVICE float {}({} a) {{ return tw_round_to_odd(a, {}(a)); }}", name, type_name(from),
                  prelude_.instruction("cvt.rz.f32." + ptx_type_name(from), Scalar::float32, {from}));
  });
  return call(name, {value});
}

std::optional<Code> ExpressionPrinter::pair_cast(Type type, const Expr& value) {
  const Type from = value.type();
  const Type halves(Scalar::float16, 2);
  if (from.scalar == Scalar::bfloat16 && type.scalar == Scalar::float32) return call("tw_f32x2_from_bf16x2", {value});
  if (ir::is_narrow_float(from) && !is_half(from) && converts_natively(from.scalar)) {
    if (type == halves) return instruction("cvt.rn.f16x2." + ptx_type_name(from), type, {value});
    return print(ir::cast(type, ir::cast(halves, value)));
  }
  if (!converts_natively(type.scalar) || !from.is_float() || from.scalar_bits() > 32) return std::nullopt;
  if (from.scalar != Scalar::float32) return print(ir::cast(type, to_float32(value)));
  // The instruction takes the high lane first.
  const std::string convert = pair_narrowing(type.scalar);
  if (value.is(ExprKind::vector)) return call(convert, {value.operand(1), value.operand(0)});
  const std::string name = format("tw_{}_from_f32x2", type_name(type));
  prelude_.define(name, [&] {
    return format("TW_DEVICE {} {}(f32x2 a) {{ return {}(a.at[1], a.at[0]); }}", type_name(type), name, convert);
  });
  return call(name, {value});
}

Code ExpressionPrinter::rounded_cast(const Expr& value) {
  const Type type = value.type();
  const Expr& source = value.operand(0);
  const Type from = source.type();
  const auto rounding = static_cast<Rounding>(value.operand(1)->integer);
  if (from.is_float() && type.is_integer()) {
    const auto function = std::to_array({"round_even", "trunc", "ceil", "floor"}).at(value.operand(1)->integer);
    return print(ir::cast(type, ir::call(function, from, {source})));
  }
  if (rounding == Rounding::nearest_even || !type.is_float() || from == type) return cast(type, source);
  if (from.bits() < 32) return print(rounded(type, to_float32(source), rounding));
  if (type == Scalar::float64 && from.bits() == 32) return cast(type, source);
  // Two roundings in one direction act as one.
  if (ir::is_narrow_float(type) && from != Scalar::float32) {
    return print(rounded(type, rounded(Scalar::float32, source, rounding), rounding));
  }
  const std::string_view suffix = rounding_suffix(value.operand(1));
  if (!ir::is_narrow_float(type) || type == Scalar::float16 ||
      (type == Scalar::bfloat16 && rounding == Rounding::toward_zero)) {
    return instruction(format("cvt.{}.{}.{}", suffix, ptx_type_name(type), ptx_type_name(from)), type, {source});
  }
  const std::string step =
      outline(format("tw_step_{}_{}", suffix, type_name(type)), {type, from},
              [&](const std::vector<Expr>& operands) { return step_from_nearest(operands[0], operands[1], rounding); });
  return call(step, {ir::cast(type, source), source});
}

Code ExpressionPrinter::stochastic_cast(const Expr& value) {
  const Type type = value.type();
  if (!ir::is_narrow_float(type)) return cast(type, value.operand(0));
  return narrow(type, call(format("tw_round_stochastically<{}>", mantissa_and_bias(type.scalar)), value->operands));
}

Code ExpressionPrinter::reinterpret(Type type, const Expr& value) {
  const auto is_plain_bits = [](Type side) {
    return side.lanes > 1 ? piece_count(side) == 1 : side.is_integer() || side.bits() < 32;
  };
  if (is_plain_bits(type) && is_plain_bits(value.type())) return wrap_to(type, print(value));
  return primary("tw_bits<{}>({})", type_name(type), print(value));
}

}  // namespace tilewright::cuda
