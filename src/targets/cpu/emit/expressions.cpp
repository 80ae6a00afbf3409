// The code is compiled with -fwrapv, so C's signed arithmetic wraps as the IR's does. A type narrower than int is cut
// back to its width after each operation.
#include "targets/cpu/emit/expressions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "support/text.h"
#include "targets/cpu/emit/legalize.h"
#include "targets/cpu/emit/library.h"

namespace tilewright::cpu {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

template <typename... Values>
Code primary(std::string_view pattern, const Values&... values) {
  return {format(pattern, values...)};
}

Code c_cast(Type type, const Code& value) {
  return {format("({}){}", c_type(type.scalar), value.at_least(Code::unary)), Code::unary};
}

// An int's value as `type` holds it.
Code wrapped(Type type, const Code& value) {
  if (type == Scalar::int4) return primary("tw_wrap_int4({})", value);
  if (type.bits() == 4) return {format("{} & 15", value.at_least(Code::unary)), Code::bitwise};
  return type.bits() < 32 && !type.is_boolean() ? c_cast(type, value) : value;
}

Code float_constant(Type type, double number) {
  if (type == Scalar::float8_e5m2 && std::isinf(number))
    return {number > 0 ? "0x7c" : "0xfc"};  // Converting saturates.
  if (ir::is_narrow_float(type)) return primary("tw_to_{}({})", type, float_constant(Scalar::float32, number));
  const bool is_single = type == Scalar::float32;
  const char* suffix = is_single ? "f" : "";
  if (std::signbit(number)) return {"-" + float_constant(type, -number).text, Code::unary};
  if (std::isnan(number)) return primary("__builtin_nan{}(\"\")", suffix);
  if (std::isinf(number)) return primary("__builtin_inf{}()", suffix);
  const std::string digits = is_single ? format("{}", static_cast<float>(number)) : format("{}", number);
  return primary("{}{}{}", digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "", suffix);
}

Code integer_constant(Type type, int64_t number) {
  const char* suffix = type.bits() == 64 ? "l" : "";
  if (!type.is_signed() && type.bits() >= 32) return primary("{}u{}", static_cast<uint64_t>(number), suffix);
  // The lowest value has no literal, since its magnitude does not fit.
  if (type.bits() >= 32 && number == ir::wrap_integer(int64_t{1} << (type.bits() - 1), type)) {
    return primary("({}{} - 1)", number + 1, suffix);
  }
  return {format("{}{}", number, suffix), number < 0 ? Code::unary : Code::primary};
}

Code saturated(Type type, const Code& value) {
  const int magnitude_bits = type.bits() - (type.is_signed() ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - magnitude_bits));
  return primary("tw_saturate({}, {}, {}, {}, 0x1p{}f)", c_type(type.scalar), value,
                 type.is_signed() ? format("-0x1p{}f", magnitude_bits) : "0", integer_constant(type, highest),
                 magnitude_bits);
}

struct Operator {
  const char* symbol;
  Code::Binding binding;
};

Operator operator_of(ExprKind kind) {
  switch (kind) {
    case ExprKind::add: return {"+", Code::sum};
    case ExprKind::subtract: return {"-", Code::sum};
    case ExprKind::multiply: return {"*", Code::product};
    case ExprKind::divide: return {"/", Code::product};
    case ExprKind::equal: return {"==", Code::comparison};
    case ExprKind::not_equal: return {"!=", Code::comparison};
    case ExprKind::less: return {"<", Code::comparison};
    case ExprKind::less_equal: return {"<=", Code::comparison};
    case ExprKind::logical_and: return {"&&", Code::logical};
    case ExprKind::logical_or: return {"||", Code::logical};
    case ExprKind::bit_and: return {"&", Code::bitwise};
    case ExprKind::bit_or: return {"|", Code::bitwise};
    case ExprKind::bit_xor: return {"^", Code::bitwise};
    case ExprKind::shift_left: return {"<<", Code::bitwise};
    case ExprKind::shift_right: return {">>", Code::bitwise};
    default: ir::internal_error("this kind of expression should not reach the C emitter");
  }
}

int mantissa_bits(Type type) {
  switch (type.scalar) {
    case Scalar::float16: return 10;
    case Scalar::bfloat16: return 7;
    case Scalar::float8_e4m3fn: return 3;
    case Scalar::float8_e5m2: return 2;
    case Scalar::float4_e2m1fn: return 1;
    default: return 0;
  }
}

}  // namespace

const std::string& Scope::declare(uint64_t id, std::string_view wanted) {
  const auto [entry, is_new] = names_.emplace(id, taken_.claim(wanted));
  if (!is_new) ir::internal_error("`{}` is declared twice", wanted);
  declared_.push_back(id);
  return entry->second;
}

void Scope::nest(FunctionRef<void()> body) {
  const size_t outer_names = declared_.size();
  const Expr outer_index = loop_index_;
  const int64_t outer_step = longest_even_step_;
  body();
  // A name may now go to another variable, so a stray use of this one must fail, and not print it.
  for (; declared_.size() > outer_names; declared_.pop_back()) {
    taken_.release(names_.extract(declared_.back()).mapped());
  }
  loop_index_ = outer_index;
  longest_even_step_ = outer_step;
}

void Scope::enter_loop(const Expr& index, const Expr& extent) {
  constexpr int64_t limit = std::numeric_limits<int32_t>::max();
  loop_index_ = index;
  longest_even_step_ = limit / std::clamp<int64_t>(ir::as_integer(extent).value_or(limit), 1, limit);
}

Code Scope::print(const Expr& value) const { return print_legal(legalize(value)); }

Code Scope::print_legal(const Expr& value) const {
  const Type type = value.type();
  const auto operand = [&](size_t index) { return print_legal(value.operand(index)); };
  switch (value->kind) {
    case ExprKind::constant:
      return type.is_float() ? float_constant(type, value->real) : integer_constant(type, value->integer);
    case ExprKind::variable: return {names_.at(value->id)};
    case ExprKind::load: return print_load(value);
    case ExprKind::address:  // An offset may be an int, which is too narrow to count bits.
      return {format("(unsigned long){} + {} * {}l / 8", name_of(value->buffer),
                     offset(ir::point(value->buffer, value->operands)).at_least(Code::product),
                     value->buffer->element.bits()),
              Code::sum};
    case ExprKind::cast: return print_cast(type, value.operand(0));
    case ExprKind::reinterpret: return print_reinterpret(type, value.operand(0));
    case ExprKind::negate: return wrapped(type, {"-" + operand(0).at_least(Code::primary), Code::unary});
    case ExprKind::logical_not:
    case ExprKind::bit_not:
      return wrapped(type, {(type.is_boolean() ? "!" : "~") + operand(0).at_least(Code::unary), Code::unary});
    case ExprKind::select:
      return {
          format("{} ? {} : {}", operand(0).at_least(Code::logical), operand(1).at_least(Code::logical), operand(2)),
          Code::conditional};
    case ExprKind::call: return print_call(value);
    case ExprKind::minimum: return primary("tw_minimum_{}({}, {})", type, operand(0), operand(1));
    case ExprKind::maximum: return primary("tw_maximum_{}({}, {})", type, operand(0), operand(1));
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo: return print_division(value);
    default: return print_binary(value);
  }
}

Code Scope::pointer(const ir::Buffer& buffer) const {
  const std::string_view type = c_type(buffer->element.scalar);
  if (type == c_type(ir::storage_of(buffer)->element.scalar)) return {name_of(buffer)};
  return {format("({} *){}", type, name_of(buffer)), Code::unary};
}

// The C compiler cannot vectorise `a[(long)(x + j)]` if the sum may wrap. `(long)x + j` differs from that only where
// the sum does wrap, and then it is negative and has failed its guard.
Expr Scope::widen_index(const Expr& index) const {
  if (loop_index_.defined() && index.type() == Scalar::int32) {
    arith::LinearForm form = arith::linear_form(index);
    const auto moving =
        std::ranges::find(form.terms, loop_index_.get(), [](const arith::Term& term) { return term.atom.get(); });
    if (moving != form.terms.end() && moving->coefficient > 0 && moving->coefficient <= longest_even_step_) {
      const Expr step = ir::cast(Scalar::int64, loop_index_) * moving->coefficient;
      form.terms.erase(moving);
      return ir::cast(Scalar::int64, arith::to_expr(form, Scalar::int32)) + step;
    }
  }
  return ir::cast(Scalar::int64, index);
}

Code Scope::offset(const ir::Region& place) const {
  const std::vector<Expr> strides = ir::strides_of(place.buffer);
  Expr sum = ir::zero(Scalar::int64);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    sum = sum + widen_index(place.starts[axis]) * ir::cast(Scalar::int64, strides[axis]);
  }
  if (ir::as_integer(sum)) return print(sum->integer);
  return print(sum.is(ExprKind::cast) && sum.operand(0).type() == Scalar::int32 ? sum.operand(0) : sum);
}

Code Scope::element(const ir::Region& place) const {
  return primary("{}[{}]", pointer(place.buffer).at_least(Code::primary), offset(place));
}

Code Scope::print_load(const Expr& load) const {
  const ir::Region place = ir::point(load->buffer, load->operands);
  const Type type = load.type();
  if (type.bits() == 4) {
    const Code nibble = primary("tw_load_nibble({}, {})", name_of(place.buffer), offset(place));
    return type == Scalar::int4 ? wrapped(type, nibble) : nibble;
  }
  // A boolean tensor may be passed as bytes of any value.
  const bool may_be_any_byte = type.is_boolean() && (place.buffer->space == ir::Space::global || place.buffer->base);
  return may_be_any_byte ? Code{element(place).text + " != 0", Code::comparison} : element(place);
}

Code Scope::print_cast(Type type, const Expr& value) const {
  const Type from = value.type();
  if (ir::is_narrow_float(from)) {
    if (type != Scalar::float32) return print_cast(type, ir::cast(Scalar::float32, value));
    if (value.is(ExprKind::constant)) return float_constant(type, value->real);
    return primary("tw_from_{}({})", from, print_legal(value));
  }
  const Code code = print_legal(value);
  if (type.is_boolean()) return {code.at_least(Code::sum) + " != 0", Code::comparison};
  if (ir::is_narrow_float(type)) {
    if (from == Scalar::float32 || from.bits() < 32) return primary("tw_to_{}({})", type, code);
    return primary("tw_to_{}(tw_sticky_{}({}))", type, from.bits() == 64 ? from : Scalar::float64, code);
  }
  if (from.is_float() && !type.is_float()) return saturated(type, code);
  return type.bits() == 4 ? wrapped(type, code) : c_cast(type, code);
}

Code Scope::print_reinterpret(Type type, const Expr& value) const {
  const auto is_c_float = [](Type side) { return side.is_float() && !ir::is_narrow_float(side); };
  Code code = print_legal(value);
  if (is_c_float(value.type())) code = primary("tw_bits_of_{}({})", value.type(), code);
  if (is_c_float(type)) return primary("tw_bits_as_{}({})", type, code);
  if (type.is_boolean()) return {code.at_least(Code::sum) + " != 0", Code::comparison};
  return type.bits() == 4 ? wrapped(type, code) : c_cast(type, code);
}

Code Scope::print_binary(const Expr& value) const {
  const Type type = value.type();
  const auto [symbol, binding] = operator_of(value->kind);
  Expr right = value.operand(1);
  if (value.is(ExprKind::shift_left) || value.is(ExprKind::shift_right)) {
    right = ir::binary(ExprKind::bit_and, right, ir::integer(type, type.bits() - 1));
  }
  // The left side makes C compute in 64 bits.
  if (type == Scalar::int64 && right.is(ExprKind::cast) && right.operand(0).type() == Scalar::int32) {
    right = right.operand(0);
  } else if (type == Scalar::int64 && ir::as_integer(right)) {
    right = right->integer;
  }
  // Mixed operators of low precedence are bracketed even where C would not need it.
  const auto tighter = static_cast<Code::Binding>(binding == Code::bitwise ? Code::unary : binding + 1);
  const bool chains = binding >= Code::sum || (binding == Code::logical && value.operand(0).is(value->kind));
  const Code code{format("{} {} {}", print_legal(value.operand(0)).at_least(chains ? binding : tighter), symbol,
                         print_legal(right).at_least(tighter)),
                  binding};
  if (type.is_boolean() && binding >= Code::sum) return {code.text + " != 0", Code::comparison};
  return wrapped(type, code);
}

Code Scope::print_division(const Expr& value) const {
  const Type type = value.type();
  const bool is_quotient = value.is(ExprKind::floor_divide) || value.is(ExprKind::truncate_divide);
  const bool floors = type.is_signed() && (value.is(ExprKind::floor_divide) || value.is(ExprKind::floor_modulo));
  const Code left = print_legal(value.operand(0));
  const Code right = print_legal(value.operand(1));
  const int64_t divisor = ir::as_integer(value.operand(1)).value_or(0);
  if (divisor > 0 && !floors) {
    return {format("{} {} {}", left.at_least(Code::product), is_quotient ? "/" : "%", right), Code::product};
  }
  if (is_power_of_two(divisor)) {
    const int64_t shift = std::countr_zero(static_cast<uint64_t>(divisor));
    return {format(is_quotient ? "{} >> {}" : "{} & {}", left.at_least(Code::unary), is_quotient ? shift : divisor - 1),
            Code::bitwise};
  }
  const Code call = primary("tw_{}_{}_{}({}, {})", floors ? "floor" : "truncate", is_quotient ? "divide" : "modulo",
                            type, left, right);
  return type.bits() == 4 ? wrapped(type, call) : call;
}

Code Scope::print_call(const Expr& call) const {
  const std::string& name = call->name;
  if (name.starts_with("ieee_") || name == "stochastic_cast") return print_rounded(call);
  std::vector<Code> codes;
  for (const Expr& operand : call->operands) codes.push_back(print_legal(operand));
  const std::string arguments = join(codes);
  const Type type = call.operand(0).type();
  if (!type.is_float() || name.ends_with("_nan")) {
    const Code code = primary("tw_{}_{}({})", name, type, arguments);
    return call.type().bits() == 4 ? wrapped(type, code) : code;
  }
  if (type == Scalar::float32 &&
      is_one_of(name, {"exp", "fast_exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf"})) {
    return primary("tw_{}({})", name == "exp" && has_fast_math_ ? "fast_exp" : name, arguments);
  }
  if (is_one_of(name, {"isnan", "isinf", "isfinite"})) {
    return {format("__builtin_{}({}) != 0", name, arguments), Code::comparison};
  }
  const char* suffix = type == Scalar::float32 ? "f" : "";
  if (name == "rsqrt") return {format("1 / __builtin_sqrt{}({})", suffix, arguments), Code::product};
  if (name == "exp10") return primary("__builtin_pow(10, {})", arguments);
  const std::string_view function = name == "abs"          ? "fabs"
                                    : name == "round_even" ? "rint"
                                    : name == "round_away" ? "round"
                                                           : std::string_view(name);
  return primary("__builtin_{}{}({})", function, suffix, arguments);
}

Code Scope::print_rounded(const Expr& call) const {
  const std::string& name = call->name;
  const Type type = call.type();
  const Code first = print_legal(call.operand(0));
  const Code last = print_legal(call->operands.back());
  if (name == "stochastic_cast") {
    if (!ir::is_narrow_float(type)) return c_cast(type, first);
    return primary("tw_stochastic_to_{}({}, {}, {})", type, first, last, 23 - mantissa_bits(type));
  }
  if (name == "ieee_rsqrt") return primary("tw_directed_cast_{}(1 / __builtin_sqrtl({}), {})", type, first, last);
  if (name == "ieee_cast") {
    if (!ir::is_narrow_float(type)) return primary("tw_directed_cast_{}({}, {})", type, first, last);
    const bool is_single = call.operand(0).type() == Scalar::float32;
    return primary("tw_directed_to_{}({}, {})", type,
                   is_single ? first : primary("tw_directed_cast_float32({}, {})", first, last), last);
  }
  const std::map<std::string_view, char> operations{{"ieee_add", '+'},      {"ieee_subtract", '-'},
                                                    {"ieee_multiply", '*'}, {"ieee_divide", '/'},
                                                    {"ieee_sqrt", 's'},     {"ieee_fma", 'f'}};
  const auto argument = [&](size_t index) {
    return index + 1 < call->operands.size() ? print_legal(call.operand(index)) : Code{"0"};
  };
  return primary("tw_directed_{}('{}', {}, {}, {}, {})", type, operations.at(name), first, argument(1), argument(2),
                 last);
}

}  // namespace tilewright::cpu
