#include "targets/cuda/emit/expressions.h"

#include <algorithm>
#include <bit>

#include "ir/make.h"
#include "ir/queries.h"
#include "support/integer.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

std::string_view symbol_of(ExprKind kind) {
  switch (kind) {
    case ExprKind::add: return "+";
    case ExprKind::subtract: return "-";
    case ExprKind::multiply: return "*";
    case ExprKind::equal: return "==";
    case ExprKind::not_equal: return "!=";
    case ExprKind::less: return "<";
    case ExprKind::less_equal: return "<=";
    case ExprKind::logical_and: return "&&";
    case ExprKind::logical_or: return "||";
    case ExprKind::bit_and: return "&";
    case ExprKind::bit_or: return "|";
    case ExprKind::bit_xor: return "^";
    default: ir::internal_error("this expression has no operator in C++");
  }
}

Binding binding_of(std::string_view symbol) {
  if (symbol == "*" || symbol == "/" || symbol == "%") return Binding::product;
  if (symbol == "+" || symbol == "-") return Binding::sum;
  if (symbol == "&&" || symbol == "||") return Binding::logical;
  const bool is_bitwise = symbol == "&" || symbol == "|" || symbol == "^" || symbol == "<<" || symbol == ">>";
  return is_bitwise ? Binding::bitwise : Binding::comparison;
}

// C++ computes narrow integers as `int`.
Code narrowed(Type type, const Code& promoted) { return type.bits() < 32 ? wrap_to(type, promoted) : promoted; }

std::optional<int64_t> whole_warps(const Expr& value) {
  const auto threads = ir::as_integer(value);
  return threads && *threads % warp_size == 0 ? std::optional(*threads / warp_size) : std::nullopt;
}

}  // namespace

Code infix(const Code& left, std::string_view symbol, const Code& right) {
  const Binding binding = binding_of(symbol);
  // Only the precedence that every reader knows is relied on.
  Binding wanted = binding == Binding::logical ? Binding::comparison : Binding::unary;
  if (binding == Binding::sum) wanted = Binding::product;
  if (binding == Binding::comparison) wanted = Binding::sum;
  const bool chains = binding >= Binding::sum || (symbol == "&&" && left.text.find("||") == std::string::npos);
  const bool is_chain = chains && left.binding == binding;
  return {format("{} {} {}", is_chain ? left.text : left.at_least(wanted), symbol, right.at_least(wanted)), binding};
}

Code wrap_to(Type type, const Code& integer) {
  if (type == Scalar::boolean) return infix(primary("u8({})", integer), "!=", {"0"});
  if (type == Scalar::int4) return primary("i4(i8(u32({}) << 4) >> 4)", integer);
  return primary("{}({})", type_name(type), type.bits() == 4 ? infix(integer, "&", {"15"}) : integer);
}

ir::Region as_scalars(const ir::Buffer& buffer, const Expr& at) {
  if (buffer->element.lanes == 1) return ir::point(buffer, {at});
  ir::BufferNode view = *buffer;
  view.element = buffer->element.element();
  view.base = buffer;
  // A tensor's vectors may be counted in 32 bits when its lanes cannot.
  const Expr first = buffer->space == ir::Space::global ? ir::cast(Scalar::int64, at) : at;
  return ir::point(ir::make_buffer(view), {first * buffer->element.lanes});
}

Code ExpressionPrinter::print(const Expr& value) {
  const Type type = value.type();
  switch (value->kind) {
    case ExprKind::constant: return constant(value);
    case ExprKind::variable: {
      const auto found = names.find(value->id);
      if (found == names.end()) ir::internal_error("{} is used where it is not defined", value->name);
      usage.variables.insert(value->id);
      return {found->second};
    }
    case ExprKind::load: return load(value);
    case ExprKind::address: return {"(void*)" + pointer(value->buffer, value.operand(0)).text, Binding::unary};
    case ExprKind::reinterpret: return reinterpret(type, value.operand(0));
    case ExprKind::vector: return make_vector(value);
    case ExprKind::lane: return lane(value.operand(0), static_cast<int>(value.operand(1)->integer));
    case ExprKind::select:
      if (value.operand(0).type().lanes > 1) break;
      return {format("{} ? {} : {}", print(value.operand(0)).at_least(Binding::logical),
                     print(value.operand(1)).at_least(Binding::logical), print(value.operand(2))),
              Binding::conditional};
    default: break;
  }
  if (type.lanes > 1) return lane_by_lane(value);
  if (value.is(ExprKind::cast)) return cast(type, value.operand(0));
  if (ir::is_comparison(value->kind)) return comparison(value);
  if (value.is(ExprKind::call)) {
    if (value->name == "ieee_cast") return rounded_cast(value);
    return value.operand(0).type().is_float() ? float_function(value) : integer_function(value);
  }
  return type.is_float() ? float_operation(value) : integer_operation(value, false);
}

Code ExpressionPrinter::index(const Expr& value) {
  const Type type = value.type();
  if (value.is(ExprKind::add) || value.is(ExprKind::subtract) || value.is(ExprKind::multiply)) {
    return integer_operation(value, true);
  }
  if (value.is(ExprKind::cast) && type == Scalar::int64 && value.operand(0).type() == Scalar::int32) {
    return primary("i64({})", index(value.operand(0)));
  }
  return print(value);
}

Code ExpressionPrinter::constant(const Expr& value) {
  const Type type = value.type();
  const int64_t number = value->integer;
  if (type.is_float()) return float_constant(value);
  if (type.is_boolean()) return {number != 0 ? "true" : "false"};
  if (type == Scalar::pointer) return primary("pointer({}ull)", static_cast<uint64_t>(number));
  if (type.is_unsigned() && type.bits() >= 32) {
    const auto bits = static_cast<uint64_t>(number);
    return primary(bits > 0xffff ? "{:#x}{}" : "{}{}", bits, type.bits() == 64 ? "ull" : "u");
  }
  const char* suffix = type.bits() == 64 ? "ll" : "";
  // The lowest value has no literal, since its magnitude does not fit.
  const bool is_lowest = type.bits() >= 32 && number == ir::wrap_integer(int64_t{1} << (type.bits() - 1), type);
  if (is_lowest) return primary("({}{} - 1)", number + 1, suffix);
  return {format("{}{}", number, suffix), number < 0 ? Binding::unary : Binding::primary};
}

Code ExpressionPrinter::base(const ir::Buffer& buffer) {
  const ir::Buffer& storage = ir::storage_of(buffer);
  const auto found = names.find(storage->id);
  if (found == names.end()) ir::internal_error("the buffer {} is not declared", storage->name);
  usage.pointers.insert(storage->id);
  const std::string element = memory_type_name(buffer->element);
  if (element == memory_type_name(storage->element)) return {found->second};
  return {format("({}*){}", element, found->second), Binding::unary};
}

Code ExpressionPrinter::pointer(const ir::Buffer& buffer, const Expr& at) {
  if (ir::is_constant(at, 0)) return base(buffer);
  const Code offset = index(buffer->element.bits() == 4 ? facts.simplify(at / 2) : at);
  return {format("&{}[{}]", base(buffer).at_least(Binding::primary), offset), Binding::unary};
}

Code ExpressionPrinter::place(const ir::Buffer& buffer, const Expr& at, Type type) {
  if (type == buffer->element) return primary("{}[{}]", base(buffer).at_least(Binding::primary), index(at));
  return {format("*({}*){}", memory_type_name(type), pointer(buffer, at)), Binding::unary};
}

Code ExpressionPrinter::shared_address(const ir::Buffer& buffer, const Expr& at) {
  const ir::Buffer& storage = ir::storage_of(buffer);
  usage.addresses.insert(storage->id);
  const Code start = primary("tw_at_{}", names.at(storage->id));
  const int bits = buffer->element.bits();
  const Expr offset = ir::cast(Scalar::int32, at);
  const Expr bytes = facts.simplify(bits == 4 ? offset / 2 : offset * (bits / 8));
  return ir::is_constant(bytes, 0) ? start : infix(start, "+", index(bytes));
}

bool ExpressionPrinter::is_aligned(const ir::Buffer& buffer, const Expr& at, Type type) const {
  const int needed = std::min(type.bits(), 128) / buffer->element.bits();
  return needed <= 1 || facts.divisor(at) % needed == 0;
}

Code ExpressionPrinter::load(const Expr& value) {
  const ir::Buffer& buffer = value->buffer;
  const Type type = value.type();
  if (value->operands.size() != 1) ir::internal_error("a load of {} was not flattened", buffer->name);
  const Expr& at = value.operand(0);
  if (type.bits() == 4) return wrap_to(type, primary("tw_load_nibble({}, {})", base(buffer), index(at)));
  if (buffer->space == ir::Space::local && !is_aligned(buffer, at, type)) {
    const ir::Region first = as_scalars(buffer, at);
    std::vector<Expr> lanes;
    for (int number = 0; number < type.lanes; ++number)
      lanes.push_back(ir::load(first.buffer, {first.starts[0] + number}));
    return print(ir::make_vector(lanes));
  }
  const Code element = place(buffer, at, type);
  return type == Scalar::boolean ? infix(element, "!=", {"0"}) : element;
}

Expr ExpressionPrinter::warp_part(const Expr& value) const {
  if (warp_parts.empty() || value.type() != Scalar::int32) return {};
  if (value.is(ExprKind::variable)) return warp_parts.contains(value->id) ? warp_parts.at(value->id) : Expr();
  if (!value.is(ExprKind::add) && !value.is(ExprKind::subtract) && !value.is(ExprKind::floor_modulo)) return {};
  const auto warps = whole_warps(value.operand(1));
  const Expr part = warps ? warp_part(value.operand(0)) : Expr();
  if (!part.defined() || (value.is(ExprKind::floor_modulo) && warps <= 1)) return {};
  return ir::binary(value->kind, part, warps.value());
}

Code ExpressionPrinter::comparison(const Expr& value) {
  const Expr& left = value.operand(0);
  const Expr& right = value.operand(1);
  if (ir::is_narrow_float(left.type())) return through_float32(value);
  if (value.is(ExprKind::less) || value.is(ExprKind::less_equal)) {
    // Each is a test of `threads < bound` or of its opposite.
    const int extra = value.is(ExprKind::less_equal) ? 1 : 0;
    if (const Expr part = warp_part(left); part.defined()) {
      if (const auto bound = whole_warps(right + extra)) return infix(print(part), "<", print(*bound));
    }
    if (const Expr part = warp_part(right); part.defined()) {
      if (const auto bound = whole_warps(left + (1 - extra))) return infix(print(part), ">=", print(*bound));
    }
  }
  if (left.is(ExprKind::constant) && value->kind >= ExprKind::less) {
    return infix(print(right), value.is(ExprKind::less) ? ">" : ">=", print(left));
  }
  return infix(print(left), symbol_of(value->kind), print(right));
}

bool ExpressionPrinter::cannot_overflow(const Expr& value) const {
  const arith::Interval left = facts.range(value.operand(0));
  const arith::Interval right = facts.range(value.operand(1));
  for (const int64_t first : {left.min, left.max}) {
    for (const int64_t second : {right.min, right.max}) {
      int64_t corner = 0;
      const bool overflows = value.is(ExprKind::add)        ? __builtin_add_overflow(first, second, &corner)
                             : value.is(ExprKind::subtract) ? __builtin_sub_overflow(first, second, &corner)
                                                            : __builtin_mul_overflow(first, second, &corner);
      if (overflows || ir::wrap_integer(corner, value.type()) != corner) return false;
    }
  }
  return true;
}

Code ExpressionPrinter::integer_operation(const Expr& value, bool is_index) {
  const Type type = value.type();
  const Expr& left = value.operand(0);
  switch (value->kind) {
    case ExprKind::negate:
      return print(Expr(ir::ExprNode{.kind = ExprKind::subtract, .type = type, .operands = {ir::zero(type), left}}));
    case ExprKind::logical_not: return {"!" + print(left).at_least(Binding::unary), Binding::unary};
    case ExprKind::bit_not:
      if (type.is_boolean()) return print(!left);
      return narrowed(type, {"~" + print(left).at_least(Binding::unary), Binding::unary});
    case ExprKind::minimum:
    case ExprKind::maximum: return narrowed(type, call(value.is(ExprKind::minimum) ? "min" : "max", value->operands));
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo: return integer_division(value);
    case ExprKind::shift_left:
    case ExprKind::shift_right: return integer_shift(value);
    case ExprKind::add:
    case ExprKind::subtract:
    case ExprKind::multiply: break;
    default: {
      const Code result = infix(print(left), symbol_of(value->kind), print(value.operand(1)));
      return type.is_boolean() && result.binding == Binding::bitwise ? primary("bool({})", result) : result;
    }
  }
  const Expr& right = value.operand(1);
  const std::string_view symbol = symbol_of(value->kind);
  if (type.bits() < 32) return wrap_to(type, infix(primary("u32({})", print(left)), symbol, print(right)));
  if (is_index) return infix(index(left), symbol, index(right));
  if (!type.is_signed() || cannot_overflow(value)) return infix(print(left), symbol, print(right));
  return call(value.is(ExprKind::add)        ? "tw_add"
              : value.is(ExprKind::subtract) ? "tw_subtract"
                                             : "tw_multiply",
              value->operands);
}

Code ExpressionPrinter::integer_division(const Expr& value) {
  const Type type = value.type();
  const Expr& left = value.operand(0);
  const Expr& right = value.operand(1);
  const bool is_floor = value.is(ExprKind::floor_divide) || value.is(ExprKind::floor_modulo);
  const bool is_quotient = value.is(ExprKind::floor_divide) || value.is(ExprKind::truncate_divide);
  const auto divisor = ir::as_integer(right);
  if (divisor == 0) return print(ir::zero(type));
  if (divisor == -1 && type.is_signed()) return print(is_quotient ? ir::unary(ExprKind::negate, left) : ir::zero(type));
  if (const Expr part = warp_part(left); part.defined() && value.is(ExprKind::floor_divide)) {
    if (const auto warps = whole_warps(right); warps > 0) return print(part / warps.value());
  }
  const std::string_view symbol = is_quotient ? "/" : "%";
  if (!type.is_signed()) return narrowed(type, infix(print(left), symbol, print(right)));
  const auto is_natural = [&](const Expr& operand) { return facts.range(operand).min >= 0; };
  if (divisor && is_power_of_two(*divisor) && (is_floor || is_natural(left))) {
    if (is_quotient) return infix(print(left), ">>", print(std::countr_zero(static_cast<uint64_t>(*divisor))));
    return infix(print(left), "&", print(ir::integer(type, *divisor - 1)));
  }
  if (is_natural(left) && is_natural(right)) {
    const Code dividend = primary("{}({})", type.bits() == 64 ? "u64" : "u32", print(left));
    return primary("{}({})", type_name(type), infix(dividend, symbol, print(right)));
  }
  if (!is_floor) return narrowed(type, infix(print(left), symbol, print(right)));
  const std::string function =
      format("tw_floor_{}{}", is_quotient ? "divide" : "modulo", type.bits() < 32 ? "<int>" : "");
  return narrowed(type, call(function, value->operands));
}

Code ExpressionPrinter::integer_shift(const Expr& value) {
  const Type type = value.type();
  const int64_t last = std::max(type.bits(), 32) - 1;
  const arith::Interval range = facts.range(value.operand(1));
  Code distance = print(value.operand(1));
  if (range.min < 0 || range.max > last) distance = infix(distance, "&", print(last));
  return narrowed(type, infix(print(value.operand(0)), value.is(ExprKind::shift_left) ? "<<" : ">>", distance));
}

Code ExpressionPrinter::integer_function(const Expr& value) {
  const std::string& function = value->name;
  const Expr& first = value.operand(0);
  const Type type = first.type();
  const bool is_long = type.bits() == 64;
  if (function == "abs") {
    if (!type.is_signed()) return print(first);
    if (type.bits() >= 32) return instruction("abs." + ptx_type_name(type), type, {first});
    return print(ir::cast(type, ir::call("abs", Scalar::int32, {ir::cast(Scalar::int32, first)})));
  }
  if (function == "dot4") {
    const char* word = type.is_signed() ? "int" : "u32";
    return primary("{1}(__dp4a({0}({2}), {0}({3}), {0}({4})))", word, type_name(value.type()), print(first),
                   print(value.operand(1)), print(value.operand(2)));
  }
  if (function == "multiply_high") {
    if (type.bits() >= 32) {
      return call(format("__{}mul{}hi", type.is_signed() ? "" : "u", is_long ? "64" : ""), value->operands);
    }
    const Expr product = ir::cast(Scalar::int32, first) * ir::cast(Scalar::int32, value.operand(1));
    return print(ir::cast(type, ir::binary(ExprKind::shift_right, product, type.bits())));
  }
  const Expr bits = ir::cast(unsigned_type(type.bits()), first);
  if (function == "popcount") return primary("int(__popc{}({}))", is_long ? "ll" : "", print(bits));
  if (function != "count_leading_zeros") ir::internal_error("{} does not take {}", function, type);
  const Code count = primary("int(__clz{}({}))", is_long ? "ll" : "", print(bits));
  return type.bits() < 32 ? infix(count, "-", print(32 - type.bits())) : count;
}

Code ExpressionPrinter::call(std::string_view function, const std::vector<Expr>& arguments) {
  std::vector<Code> printed;
  printed.reserve(arguments.size());
  for (const Expr& argument : arguments) printed.push_back(print(argument));
  return primary("{}({})", function, join(printed));
}

Code ExpressionPrinter::instruction(const std::string& opcode, Type result, const std::vector<Expr>& operands) {
  std::vector<Type> types;
  types.reserve(operands.size());
  for (const Expr& operand : operands) types.push_back(operand.type());
  return call(prelude_.instruction(opcode, result, types), operands);
}

std::string ExpressionPrinter::outline(const std::string& name, const std::vector<Type>& parameters, Body body) {
  return prelude_.define(name, [&] {
    ExpressionPrinter inner(prelude_, target_, fast_math_);
    std::vector<Expr> variables;
    std::vector<std::string> declarations;
    for (const Type type : parameters) {
      const std::string letter(1, static_cast<char>('a' + variables.size()));
      inner.names[variables.emplace_back(ir::variable(letter, type))->id] = letter;
      declarations.push_back(format("{} {}", type_name(type), letter));
    }
    const Expr result = body(variables);
    return format("TW_DEVICE {} {}({}) {{\n  return {};\n}}", type_name(result.type()), name, join(declarations),
                  inner.print(result));
  });
}

Code ExpressionPrinter::call_outlined(const std::string& name, const std::vector<Expr>& arguments, Body body) {
  std::vector<Type> types;
  types.reserve(arguments.size());
  for (const Expr& argument : arguments) types.push_back(argument.type());
  return call(outline(name, types, body), arguments);
}

}  // namespace tilewright::cuda
