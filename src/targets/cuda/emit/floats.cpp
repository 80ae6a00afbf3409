// Float constants, arithmetic and math functions. Half types use their own instructions where those
// give the bits that computing in float32 and rounding once would; all else narrow goes through float32.
#include <algorithm>
#include <cmath>
#include <span>

#include "ir/make.h"
#include "ir/math_functions.h"
#include "ir/queries.h"
#include "runtime/float_bits.h"
#include "targets/cuda/emit/expressions.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

struct Renaming {
  std::string_view ours;
  std::string_view theirs;
};

// CUDA's names for doubles, where they are not ours. Those for float32 end in "f".
constexpr auto library_names =
    std::to_array<Renaming>({{"abs", "fabs"}, {"round_even", "rint"}, {"round_away", "round"}});

// The float32 approximations. `pow` has none here, because CUDA's gives NaN for a negative base.
constexpr auto approximations = std::to_array<Renaming>({{"exp", "__expf"},
                                                         {"exp10", "__exp10f"},
                                                         {"log", "__logf"},
                                                         {"log2", "__log2f"},
                                                         {"log10", "__log10f"},
                                                         {"sin", "__sinf"},
                                                         {"cos", "__cosf"},
                                                         {"tan", "__tanf"}});
constexpr auto approximate_opcodes = std::to_array<Renaming>({{"exp2", "ex2.approx.ftz.f32"},
                                                              {"sqrt", "sqrt.approx.ftz.f32"},
                                                              {"rsqrt", "rsqrt.approx.ftz.f32"},
                                                              {"reciprocal", "rcp.approx.ftz.f32"},
                                                              {"tanh", "tanh.approx.f32"}});
constexpr auto exact_opcodes = std::to_array<Renaming>({{"ieee_add", "add"},
                                                        {"ieee_subtract", "sub"},
                                                        {"ieee_multiply", "mul"},
                                                        {"ieee_divide", "div"},
                                                        {"ieee_fma", "fma"},
                                                        {"ieee_sqrt", "sqrt"}});

std::string_view renamed(std::span<const Renaming> table, std::string_view name, std::string_view fallback = {}) {
  const auto found = std::ranges::find(table, name, &Renaming::ours);
  return found == table.end() ? fallback : found->theirs;
}

// The PTX instruction for an operation on halves, without its type. Empty if none gives the right bits.
std::string_view half_opcode(const Expr& value, bool may_fuse) {
  switch (value->kind) {
    case ExprKind::add: return may_fuse ? "add" : "add.rn";
    case ExprKind::subtract: return may_fuse ? "sub" : "sub.rn";
    case ExprKind::multiply: return may_fuse ? "mul" : "mul.rn";
    case ExprKind::negate: return "neg";
    case ExprKind::minimum: return "min";
    case ExprKind::maximum: return "max";
    case ExprKind::call: break;
    default: return {};
  }
  if (value->name == "abs") return "abs";
  if (value->name == "minimum_nan") return "min.NaN";
  if (value->name == "maximum_nan") return "max.NaN";
  const bool is_fused =
      value->name == "fma" ? may_fuse : value->name == "ieee_fma" && ir::is_constant(value.operand(3), 0);
  return is_fused ? "fma.rn" : "";
}

// The neighbour of a narrow float, by its bits: they count up with the magnitude.
Expr next_narrow_float(const Expr& from, const Expr& toward) {
  const Type type = from.type();
  const Type word = unsigned_type(type.bits());
  const Expr bits = ir::reinterpret(word, from);
  const Expr zero = ir::zero(type);
  const Expr sign = ir::integer(word, int64_t{1} << (type.bits() - 1));
  const Expr smallest = ir::select(toward < zero, sign + 1, ir::integer(word, 1));
  Expr stepped = ir::select(from < toward, bits + 1, bits - 1);
  if (type != Scalar::float8_e8m0fnu) {
    stepped = ir::select(ir::equal((from < toward), (from > zero)), bits + 1, bits - 1);
    stepped = ir::select(ir::equal(from, zero), smallest, stepped);
  }
  const Expr unmoved = ir::select(ir::equal(from, from), toward, from);
  return ir::select(from < toward || from > toward, ir::reinterpret(type, stepped), unmoved);
}

}  // namespace

void reserve_math_names(Names& names) {
  for (const ir::MathFunction& function : ir::math_functions) {
    const std::string name(renamed(library_names, function.name, function.name));
    names.reserve(name);
    names.reserve(name + "f");
  }
}

uint64_t ExpressionPrinter::narrow_float_bits(const Expr& constant) {
  // Conversions saturate, and so does `encode_float`. Only T.infinity gives this one.
  if (constant.type() == Scalar::float8_e5m2 && std::isinf(constant->real)) return constant->real < 0 ? 0xfc : 0x7c;
  return runtime::encode_float(constant->real, constant.type().scalar);
}

Code ExpressionPrinter::float_constant(const Expr& value) {
  const Type type = value.type();
  const double number = value->real;
  if (ir::is_narrow_float(type)) return primary("{}({:#x})", type_name(type), narrow_float_bits(value));
  const Binding binding = std::signbit(number) ? Binding::unary : Binding::primary;
  if (!std::isfinite(number)) {
    const Code special =
        std::isnan(number) ? Code{"tw_nan()"} : Code{number < 0 ? "-tw_infinity()" : "tw_infinity()", binding};
    return type == Scalar::float32 ? special : primary("double({})", special);
  }
  std::string digits = type == Scalar::float32 ? format("{}", static_cast<float>(number)) : format("{}", number);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return {type == Scalar::float32 ? digits + "f" : digits, binding};
}

Code ExpressionPrinter::through_float32(const Expr& value) {
  ir::ExprNode wide = *value;
  for (Expr& operand : wide.operands) {
    if (operand.type().is_float()) operand = ir::cast(Scalar::float32, operand);
  }
  if (wide.type.is_float()) wide.type = Scalar::float32;
  const Expr result(std::move(wide));
  if (value->name.starts_with("ieee_"))
    return print(ir::call("ieee_cast", value.type(), {result, value->operands.back()}));
  return print(ir::cast(value.type(), result));
}

std::optional<Code> ExpressionPrinter::half_instruction(const Expr& value) {
  const Type type = value.type();
  const std::string_view opcode = is_half(type) ? half_opcode(value, fast_math_) : "";
  if (opcode.empty()) return std::nullopt;
  std::vector<Expr> operands = value->operands;
  if (value->name == "ieee_fma") operands.pop_back();
  const bool is_arithmetic = value.is(ExprKind::add) || value.is(ExprKind::subtract) || value.is(ExprKind::multiply);
  if (!is_arithmetic || type.scalar == Scalar::float16 || target_.architecture >= 90) {
    return instruction(format("{}.{}", opcode, ptx_type_name(type)), type, operands);
  }
  // Before Hopper, bfloat16 has only the fused instruction.
  const auto number = [&](double real) { return ir::broadcast(ir::real(Scalar::bfloat16, real), type.lanes); };
  if (value.is(ExprKind::multiply)) {
    operands.push_back(number(-0.0));
  } else {
    operands = {operands[1], number(value.is(ExprKind::add) ? 1 : -1), operands[0]};
  }
  return instruction("fma.rn." + ptx_type_name(type), type, operands);
}

Code ExpressionPrinter::float_operation(const Expr& value) {
  const Type type = value.type();
  if (const auto code = half_instruction(value)) return *code;
  if (ir::is_narrow_float(type)) return through_float32(value);
  const bool is_single = type == Scalar::float32;
  const Expr& left = value.operand(0);
  switch (value->kind) {
    case ExprKind::negate: return {"-" + print(left).at_least(Binding::primary), Binding::unary};
    case ExprKind::minimum: return call(is_single ? "fminf" : "fmin", value->operands);
    case ExprKind::maximum: return call(is_single ? "fmaxf" : "fmax", value->operands);
    case ExprKind::add: return infix(print(left), "+", print(value.operand(1)));
    case ExprKind::subtract: return infix(print(left), "-", print(value.operand(1)));
    case ExprKind::multiply: return infix(print(left), "*", print(value.operand(1)));
    case ExprKind::divide:
      if (fast_math_ && is_single) return print(ir::call("fast_divide", type, value->operands));
      return infix(print(left), "/", print(value.operand(1)));
    default: ir::internal_error("this operation does not take {}", type);
  }
}

Code ExpressionPrinter::exact_function(const Expr& value) {
  const Type type = value.type();
  const std::vector<Expr> operands(value->operands.begin(), value->operands.end() - 1);
  if (value->name == "ieee_rsqrt") return call(type == Scalar::float32 ? "__frsqrt_rn" : "rsqrt", operands);
  const std::string_view opcode = renamed(exact_opcodes, value->name);
  return instruction(format("{}.{}.{}", opcode, rounding_suffix(value->operands.back()), ptx_type_name(type)), type,
                     operands);
}

Code ExpressionPrinter::float_function(const Expr& value) {
  std::string_view function = value->name;
  if (function == "stochastic_cast") return stochastic_cast(value);
  if (const auto code = half_instruction(value)) return *code;
  const Expr& first = value.operand(0);
  const Type type = first.type();
  if (ir::is_narrow_float(type)) {
    if (function != "nextafter") return through_float32(value);
    return call_outlined("tw_nextafter_" + type_name(type), value->operands,
                         [](const std::vector<Expr>& operands) { return next_narrow_float(operands[0], operands[1]); });
  }
  if (function.starts_with("ieee_")) return exact_function(value);
  if (function.starts_with("is")) return primary("bool({})", call(function, value->operands));
  const bool is_single = type == Scalar::float32;
  if (function.ends_with("_nan")) {
    const bool is_minimum = function == "minimum_nan";
    if (is_single) return instruction(is_minimum ? "min.NaN.f32" : "max.NaN.f32", type, value->operands);
    return call_outlined(format("tw_{}_double", function), value->operands, [&](const std::vector<Expr>& sides) {
      const Expr is_ordered = ir::equal(sides[0], sides[0]) && ir::equal(sides[1], sides[1]);
      return ir::select(is_ordered, (is_minimum ? ir::minimum : ir::maximum)(sides[0], sides[1]), sides[0] + sides[1]);
    });
  }

  const bool asks_for_speed = function.starts_with("fast_");
  if (asks_for_speed) function.remove_prefix(std::string_view("fast_").size());
  if (function == "divide") {
    const Expr& divisor = value.operand(1);
    if (!is_single) return print(first / divisor);
    // As a product, the reciprocal is shared between elements and leaves loops.
    const bool is_known = divisor.is(ExprKind::constant) && std::isnormal(1 / static_cast<float>(divisor->real));
    return print(first * (is_known ? ir::real(type, 1 / static_cast<float>(divisor->real))
                                   : ir::call("fast_reciprocal", type, {divisor})));
  }
  if (is_single && (asks_for_speed || fast_math_)) {
    if (const auto name = renamed(approximations, function); !name.empty()) return call(name, value->operands);
    if (const auto opcode = renamed(approximate_opcodes, function); !opcode.empty()) {
      return instruction(std::string(opcode), type, value->operands);
    }
  }
  if (function == "reciprocal") return print(ir::real(type, 1) / first);
  return call(format("{}{}", renamed(library_names, function, function), is_single ? "f" : ""), value->operands);
}

}  // namespace tilewright::cuda
