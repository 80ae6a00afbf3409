#include "ir/make.h"

#include "support/integer.h"

namespace tilewright::ir {
namespace {

bool fits(const Expr& constant, Type type) {
  const auto value = as_integer(constant);
  return value && wrap_integer(*value, type) == *value;
}

void unify(Expr& left, Expr& right) {
  const Type left_type = left.type();
  const Type right_type = right.type();
  if (left_type == right_type) return;
  if (!left_type.is_integer() || !right_type.is_integer()) {
    internal_error("operands of types {} and {} were not converted", left_type, right_type);
  }
  if (right_type == Scalar::int32 && fits(right, left_type)) {
    right = cast(left_type, right);
  } else if (left_type == Scalar::int32 && fits(left, right_type)) {
    left = cast(right_type, left);
  } else {
    const Type wider = left_type.bits() >= right_type.bits() ? left_type : right_type;
    left = cast(wider, left);
    right = cast(wider, right);
  }
}

// Undefined unless one side is a constant that decides the result. Floats never come here.
Expr fold_identity(ExprKind kind, const Expr& left, const Expr& right) {
  switch (kind) {
    case ExprKind::add:
    case ExprKind::bit_or:
    case ExprKind::bit_xor:
      if (is_constant(left, 0)) return right;
      [[fallthrough]];
    case ExprKind::subtract:
    case ExprKind::shift_left:
    case ExprKind::shift_right: return is_constant(right, 0) ? left : Expr();
    case ExprKind::multiply:
    case ExprKind::logical_and:
      if (is_constant(left, 0) || is_constant(right, 1)) return left;
      return is_constant(right, 0) || is_constant(left, 1) ? right : Expr();
    case ExprKind::logical_or:
      if (is_constant(left, 1) || is_constant(right, 0)) return left;
      return is_constant(right, 1) || is_constant(left, 0) ? right : Expr();
    case ExprKind::floor_divide:
    case ExprKind::truncate_divide: return is_constant(right, 1) ? left : Expr();
    case ExprKind::floor_modulo:
    case ExprKind::truncate_modulo: return is_constant(right, 1) ? zero(left.type()) : Expr();
    default: return {};
  }
}

std::optional<int64_t> fold_division(ExprKind kind, Type type, int64_t left, int64_t right) {
  if (right == 0) return std::nullopt;
  const bool wants_quotient = kind == ExprKind::floor_divide || kind == ExprKind::truncate_divide;
  if (!type.is_signed()) {
    const auto dividend = static_cast<uint64_t>(left);
    const auto divisor = static_cast<uint64_t>(right);
    return static_cast<int64_t>(wants_quotient ? dividend / divisor : dividend % divisor);
  }
  if (kind == ExprKind::floor_divide || kind == ExprKind::floor_modulo || right == -1) {
    return wrap_integer(wants_quotient ? floor_divide(left, right) : floor_modulo(left, right), type);
  }
  return wants_quotient ? left / right : left % right;
}

}  // namespace

Expr variable(std::string name, Type type) {
  return Expr(ExprNode{.kind = ExprKind::variable, .type = type, .name = std::move(name)});
}

Expr integer(Type type, int64_t value) { return Expr(ExprNode{.type = type, .integer = wrap_integer(value, type)}); }
Expr real(Type type, double value) { return Expr(ExprNode{.type = type, .real = value}); }
Expr boolean(bool value) { return integer(Scalar::boolean, value ? 1 : 0); }

Expr zero(Type type) {
  return broadcast(type.is_float() ? real(type.element(), 0) : integer(type.element(), 0), type.lanes);
}

Expr load(Buffer buffer, std::vector<Expr> indices) {
  const Type type = buffer->element;
  return load(std::move(buffer), std::move(indices), type);
}

Expr load(Buffer buffer, std::vector<Expr> indices, Type type) {
  return Expr(
      ExprNode{.kind = ExprKind::load, .type = type, .operands = std::move(indices), .buffer = std::move(buffer)});
}

Expr address(Buffer buffer, std::vector<Expr> indices) {
  return Expr(ExprNode{
      .kind = ExprKind::address, .type = Scalar::pointer, .operands = std::move(indices), .buffer = std::move(buffer)});
}

Expr cast(Type type, const Expr& value) {
  if (value.type() == type) return value;
  if (as_integer(value) && type.lanes == 1 && !type.is_float()) return integer(type, value->integer);
  return Expr(ExprNode{.kind = ExprKind::cast, .type = type, .operands = {value}});
}

Expr reinterpret(Type type, const Expr& value) {
  if (value.type() == type) return value;
  return Expr(ExprNode{.kind = ExprKind::reinterpret, .type = type, .operands = {value}});
}

Expr unary(ExprKind kind, const Expr& value) {
  if (const auto number = as_integer(value)) {
    if (kind == ExprKind::negate)
      return integer(value.type(), static_cast<int64_t>(0 - static_cast<uint64_t>(*number)));
    return value.type().is_boolean() ? boolean(*number == 0) : integer(value.type(), ~*number);
  }
  if (value.is(kind)) return value.operand(0);
  return Expr(ExprNode{.kind = kind, .type = value.type(), .operands = {value}});
}

Expr binary(ExprKind kind, Expr left, Expr right) {
  unify(left, right);
  const Type type = is_comparison(kind) ? Type(Scalar::boolean, left.type().lanes) : left.type();
  if (as_integer(left) && as_integer(right)) {
    if (const auto value = fold_integers(kind, left.type(), left->integer, right->integer))
      return integer(type, *value);
  }
  if (Expr folded = fold_identity(kind, left, right); folded.defined()) return folded;
  return Expr(ExprNode{.kind = kind, .type = type, .operands = {std::move(left), std::move(right)}});
}

Expr select(const Expr& condition, Expr if_true, Expr if_false) {
  unify(if_true, if_false);
  if (const auto decided = as_integer(condition)) return *decided != 0 ? if_true : if_false;
  const Type type = if_true.type();
  return Expr(ExprNode{
      .kind = ExprKind::select, .type = type, .operands = {condition, std::move(if_true), std::move(if_false)}});
}

Expr call(std::string function, Type type, std::vector<Expr> arguments) {
  return Expr(
      ExprNode{.kind = ExprKind::call, .type = type, .operands = std::move(arguments), .name = std::move(function)});
}

Expr make_vector(std::vector<Expr> lanes) {
  if (lanes.size() == 1) return lanes.front();
  const Type type = lanes.front().type().with_lanes(static_cast<int>(lanes.size()));
  return Expr(ExprNode{.kind = ExprKind::vector, .type = type, .operands = std::move(lanes)});
}

Expr broadcast(const Expr& value, int lanes) { return make_vector(std::vector<Expr>(lanes, value)); }

Expr lane(const Expr& vector, int index) {
  if (vector.type().lanes == 1) return vector;
  if (vector.is(ExprKind::vector)) return vector.operand(index);
  return Expr(ExprNode{.kind = ExprKind::lane, .type = vector.type().element(), .operands = {vector, index}});
}

Expr with_operands(const Expr& original, std::vector<Expr> operands) {
  switch (original->kind) {
    case ExprKind::constant:
    case ExprKind::variable: return original;
    case ExprKind::load: return load(original->buffer, std::move(operands), original.type());
    case ExprKind::address: return address(original->buffer, std::move(operands));
    case ExprKind::cast: return cast(original.type(), operands[0]);
    case ExprKind::reinterpret: return reinterpret(original.type(), operands[0]);
    case ExprKind::negate:
    case ExprKind::logical_not:
    case ExprKind::bit_not: return unary(original->kind, operands[0]);
    case ExprKind::select: return select(operands[0], operands[1], operands[2]);
    case ExprKind::call: return call(original->name, original.type(), std::move(operands));
    case ExprKind::vector: return make_vector(std::move(operands));
    case ExprKind::lane: return lane(operands[0], static_cast<int>(operands[1]->integer));
    default: return binary(original->kind, operands[0], operands[1]);
  }
}

Expr operator+(const Expr& left, const Expr& right) { return binary(ExprKind::add, left, right); }
Expr operator-(const Expr& left, const Expr& right) { return binary(ExprKind::subtract, left, right); }
Expr operator*(const Expr& left, const Expr& right) { return binary(ExprKind::multiply, left, right); }
Expr operator/(const Expr& left, const Expr& right) {
  return binary(left.type().is_float() ? ExprKind::divide : ExprKind::floor_divide, left, right);
}
Expr operator%(const Expr& left, const Expr& right) { return binary(ExprKind::floor_modulo, left, right); }
Expr operator^(const Expr& left, const Expr& right) { return binary(ExprKind::bit_xor, left, right); }
Expr operator<(const Expr& left, const Expr& right) { return binary(ExprKind::less, left, right); }
Expr operator<=(const Expr& left, const Expr& right) { return binary(ExprKind::less_equal, left, right); }
Expr operator>(const Expr& left, const Expr& right) { return right < left; }
Expr operator>=(const Expr& left, const Expr& right) { return right <= left; }
Expr operator&&(const Expr& left, const Expr& right) { return binary(ExprKind::logical_and, left, right); }
Expr operator||(const Expr& left, const Expr& right) { return binary(ExprKind::logical_or, left, right); }
Expr operator!(const Expr& value) { return unary(ExprKind::logical_not, value); }
Expr equal(const Expr& left, const Expr& right) { return binary(ExprKind::equal, left, right); }
Expr not_equal(const Expr& left, const Expr& right) { return binary(ExprKind::not_equal, left, right); }
Expr minimum(const Expr& left, const Expr& right) { return binary(ExprKind::minimum, left, right); }
Expr maximum(const Expr& left, const Expr& right) { return binary(ExprKind::maximum, left, right); }

bool is_comparison(ExprKind kind) { return kind >= ExprKind::equal && kind <= ExprKind::less_equal; }

std::optional<int64_t> fold_integers(ExprKind kind, Type type, int64_t left, int64_t right) {
  const auto left_bits = static_cast<uint64_t>(left);
  const auto right_bits = static_cast<uint64_t>(right);
  const auto wrapped = [type](uint64_t bits) { return wrap_integer(static_cast<int64_t>(bits), type); };
  const bool is_less = type.is_signed() ? left < right : left_bits < right_bits;
  switch (kind) {
    case ExprKind::add: return wrapped(left_bits + right_bits);
    case ExprKind::subtract: return wrapped(left_bits - right_bits);
    case ExprKind::multiply: return wrapped(left_bits * right_bits);
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo: return fold_division(kind, type, left, right);
    case ExprKind::minimum: return is_less ? left : right;
    case ExprKind::maximum: return is_less ? right : left;
    case ExprKind::equal: return left == right;
    case ExprKind::not_equal: return left != right;
    case ExprKind::less: return is_less;
    case ExprKind::less_equal: return is_less || left == right;
    case ExprKind::logical_and:
    case ExprKind::bit_and: return left & right;
    case ExprKind::logical_or:
    case ExprKind::bit_or: return left | right;
    case ExprKind::bit_xor: return left ^ right;
    case ExprKind::shift_left:
    case ExprKind::shift_right:
      if (right < 0 || right >= type.scalar_bits()) return std::nullopt;
      if (kind == ExprKind::shift_left) return wrapped(left_bits << right);
      return type.is_signed() ? left >> right : wrapped(left_bits >> right);
    default: return std::nullopt;
  }
}

}  // namespace tilewright::ir
