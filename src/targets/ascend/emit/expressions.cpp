// Scalar values as C++. The source is compiled with -fwrapv, so that signed arithmetic wraps as the IR's does.
#include <bit>
#include <cmath>

#include "ir/make.h"
#include "support/integer.h"
#include "support/text.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

std::string_view symbol_of(ExprKind kind) {
  switch (kind) {
    case ExprKind::add: return "+";
    case ExprKind::negate:
    case ExprKind::subtract: return "-";
    case ExprKind::multiply: return "*";
    case ExprKind::divide:
    case ExprKind::truncate_divide: return "/";
    case ExprKind::truncate_modulo: return "%";
    case ExprKind::equal: return "==";
    case ExprKind::not_equal: return "!=";
    case ExprKind::less: return "<";
    case ExprKind::less_equal: return "<=";
    case ExprKind::logical_not: return "!";
    case ExprKind::logical_and: return "&&";
    case ExprKind::logical_or: return "||";
    case ExprKind::bit_not: return "~";
    case ExprKind::bit_and: return "&";
    case ExprKind::bit_or: return "|";
    case ExprKind::bit_xor: return "^";
    case ExprKind::shift_left: return "<<";
    case ExprKind::shift_right: return ">>";
    default: return "";
  }
}

std::string float_literal(double number) {
  if (std::signbit(number)) return format("(-{})", float_literal(-number));
  if (!std::isfinite(number)) return std::isnan(number) ? "__builtin_nanf(\"\")" : "__builtin_inff()";
  const std::string digits = format("{}", static_cast<float>(number));
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

bool is_held_as_bits(Type type) { return type.is_float() && type.bits() < 32 && type != Scalar::float16; }

}  // namespace

std::string Writer::scalar_type(Type type) const {
  if (type.lanes != 1 || type.bits() == 4 || type == Scalar::float64) refuse("a scalar of type {}", type);
  if (type.is_boolean()) return "bool";
  if (type == Scalar::float16) return "half";
  if (type == Scalar::float32) return "float";
  return format("{}int{}_t", type.is_signed() ? "" : "u", type.bits());
}

std::string Writer::tile_type(Type type) const {
  if (type == Scalar::bfloat16) return "bfloat16_t";
  if (type == Scalar::float8_e4m3fn) return "float8_e4m3_t";
  if (type == Scalar::float8_e5m2) return "float8_e5m2_t";
  if (type == Scalar::float4_e2m1fn) return "float4_e2m1x2_t";
  return type.is_boolean() ? "uint8_t" : scalar_type(type);
}

std::string Writer::tile_value(const Expr& expression) {
  const Type type = expression.type();
  if (!is_held_as_bits(type)) return value(expression);
  return format("__builtin_bit_cast({}, {})", tile_type(type), value(expression));
}

std::string Writer::helper(std::string_view function) const {
  return format("{}::{}", is_thread ? "tw_simt" : "tw", function);
}

std::string Writer::pointer(const ir::Buffer& buffer) {
  const std::string type = scalar_type(buffer->element);
  if (buffer->space == ir::Space::global) {
    const ir::Buffer& storage = is_thread ? buffer : ir::storage_of(buffer);
    return storage->element == buffer->element ? name(storage) : format("((__gm__ {}*){})", type, name(storage));
  }
  if (buffer->space == ir::Space::local || (!is_thread && !kernel.placements.contains(ir::storage_of(buffer)))) {
    return buffer->base ? format("(({}*){})", type, name(buffer->base)) : name(buffer);
  }
  if (is_thread) return name(buffer);
  if (kernel.memory_of(buffer) == Memory::ss)
    return format("((volatile __ssbuf__ {}*)uint64_t({}))", type, value(address_of(buffer)));
  if (kernel.memory_of(buffer) != Memory::ub) refuse("a scalar access to {}", kernel.memory_of(buffer));
  return format("tw::at<{}>({})", type, value(address_of(buffer)));
}

std::string Writer::element(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  return format("{}[{}]", pointer(buffer), value(offset_of(buffer, indices)));
}

std::string Writer::constant(const Expr& expression) {
  const Type type = expression.type();
  const int64_t number = expression->integer;
  if (type.is_float()) return narrowed(type, float_literal(expression->real));
  if (type.is_boolean()) return number != 0 ? "true" : "false";
  if (type == Scalar::int32 && number > INT32_MIN) return format(number < 0 ? "({})" : "{}", number);
  if (number == INT64_MIN) return format("{}(INT64_MIN)", scalar_type(type));
  if (type == Scalar::int64 && number >= 0) return format("{}L", number);
  return format("{}({})", scalar_type(type), number);
}

// A narrow float as a float, and anything else as it is.
std::string Writer::widened(const Expr& expression) {
  const Type type = expression.type();
  if (type.is_float() && expression.is(ExprKind::constant)) return float_literal(expression->real);
  if (type == Scalar::float16) return format("float({})", value(expression));
  return is_held_as_bits(type) ? format("{}({})", helper("from_" + to_string(type)), value(expression))
                               : operand(expression);
}

// What C++ computed as a float or as an int, as `type` holds it.
std::string Writer::narrowed(Type type, const std::string& wide) const {
  const std::string spelling = scalar_type(type);
  if (type == Scalar::float8_e8m0fnu) refuse("a conversion to {}", type);
  if (is_held_as_bits(type)) return format("{}({})", helper("to_" + to_string(type)), wide);
  return type.bits() >= 32 || type.is_boolean() ? wide : format("{}({})", spelling, wide);
}

// The scalar unit converts only between floats and signed integers.
std::string Writer::converted(Type type, const Expr& expression) {
  const Type source = expression.type();
  const std::string wide = widened(expression);
  if (type.is_boolean()) return format("({} != 0)", wide);
  if (type.is_float()) {
    return narrowed(type,
                    source.is_float() ? wide : format(source.is_signed() ? "float({})" : "float(int64_t({}))", wide));
  }
  if (!source.is_float()) return format("{}({})", scalar_type(type), value(expression));
  return format("{}<{}>({})", helper("saturate"), scalar_type(type), wide);
}

std::string Writer::arithmetic(const Expr& expression) {
  const Type type = expression.type();
  const ExprKind kind = expression->kind;
  const std::string left = widened(expression.operand(0));
  if (expression->operands.size() == 1) {
    return narrowed(type, format("({}{})", type.is_boolean() ? "!" : symbol_of(kind), left));
  }
  const std::string right = widened(expression.operand(1));
  if (!symbol_of(kind).empty()) return narrowed(type, format("({} {} {})", left, symbol_of(kind), right));
  const bool is_quotient = kind == ExprKind::floor_divide;
  const int64_t divisor = ir::as_integer(expression.operand(1)).value_or(0);
  if ((is_quotient || kind == ExprKind::floor_modulo) && is_power_of_two(divisor)) {
    return narrowed(type, is_quotient ? format("({} >> {})", left, std::countr_zero(static_cast<uint64_t>(divisor)))
                                      : format("({} & {})", left, divisor - 1));
  }
  const char* function = kind == ExprKind::minimum   ? "minimum"
                         : kind == ExprKind::maximum ? "maximum"
                         : is_quotient               ? "floor_divide"
                                                     : "floor_modulo";
  const std::string wide_type = type.is_float() ? "float" : scalar_type(type);
  return narrowed(type, format("{}<{}>({}, {})", helper(function), wide_type, left, right));
}

// Only SIMT threads have a mathematical library.
std::string Writer::call(const Expr& expression) {
  std::string_view function = expression->name;
  const Type type = expression.type();
  std::vector<std::string> arguments;
  for (const Expr& argument : expression->operands) arguments.push_back(widened(argument));
  const std::string& first = arguments.front();
  if (function == "abs" && !type.is_float()) return narrowed(type, format("({0} < 0 ? -{0} : {0})", first));
  if (function == "abs" || function == "isnan" || function == "isinf" || function == "isfinite" ||
      function.ends_with("_nan")) {
    return narrowed(type, format("{}({})", helper(function == "abs" ? "magnitude" : format("float_{}", function)),
                                 join(arguments)));
  }
  if (function == "multiply_high" && type.bits() == 32) {
    const char* wide = type.is_signed() ? "int64_t" : "uint64_t";
    return format("{}({}({}) * {} >> 32)", scalar_type(type), wide, first, arguments[1]);
  }
  if (function.starts_with("ieee_") && ir::is_constant(expression->operands.back(), 0)) {
    const char* symbol = function == "ieee_add"        ? "+"
                         : function == "ieee_subtract" ? "-"
                         : function == "ieee_multiply" ? "*"
                                                       : nullptr;
    if (symbol != nullptr) return narrowed(type, format("({} {} {})", first, symbol, arguments[1]));
  }
  if (function == "fast_reciprocal") return narrowed(type, format("(1.0f / {})", first));
  if (function == "fast_divide") return narrowed(type, format("({} / {})", first, arguments[1]));
  if (function == "rsqrt") return narrowed(type, format("(1.0f / sqrtf({}))", first));
  if (function.starts_with("fast_")) function.remove_prefix(5);
  function = function == "round_even" ? "rint" : function == "round_away" ? "round" : function;
  if (!type.is_float() || function.find('_') != std::string::npos) refuse("`{}`", function);
  if (!is_thread && function != "sqrt") refuse("`{}` on the scalar unit", function);
  return narrowed(type, format("{}f({})", function, join(arguments)));
}

// The text binds as tightly as a name does.
std::string Writer::operand(const Expr& expression) {
  const Type type = expression.type();
  const std::string spelling = scalar_type(type);
  switch (expression->kind) {
    case ExprKind::constant: return constant(expression);
    case ExprKind::variable: return name(expression);
    case ExprKind::load:
      return format(skips_cache(expression->buffer) ? "tw::load_through(&{})" : "{}",
                    element(expression->buffer, expression->operands));
    case ExprKind::address: return format("uint64_t(&{})", element(expression->buffer, expression->operands));
    case ExprKind::cast: return converted(type, expression.operand(0));
    case ExprKind::reinterpret: return format("__builtin_bit_cast({}, {})", spelling, value(expression.operand(0)));
    case ExprKind::select:
      return format("({} ? {} : {})", operand(expression.operand(0)), operand(expression.operand(1)),
                    operand(expression.operand(2)));
    case ExprKind::call: return call(expression);
    case ExprKind::lane: refuse("a scalar of type {}", expression.operand(0).type());
    default: return arithmetic(expression);
  }
}

std::string Writer::value(const Expr& expression) {
  const std::string text = operand(expression);
  const bool is_enclosed = text.starts_with('(') && !expression.is(ExprKind::load);
  return is_enclosed && text.ends_with(')') ? text.substr(1, text.size() - 2) : text;
}

}  // namespace tilewright::ascend
