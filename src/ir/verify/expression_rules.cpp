#include <algorithm>

#include "ir/make.h"
#include "ir/math_functions.h"
#include "ir/verify/rules.h"
#include "support/integer.h"

namespace tilewright::ir::rules {
namespace {

bool is_number(Type type) { return type.is_integer() || type.is_float(); }
bool has_bits(Type type) { return type.is_integer() || type.is_boolean(); }

bool all_have_type(const std::vector<Expr>& values, Type type, size_t count) {
  return std::all_of(values.begin(), values.begin() + static_cast<ptrdiff_t>(count),
                     [&](const Expr& value) { return value.type() == type; });
}

std::optional<size_t> arity(const ExprNode& node) {
  switch (node.kind) {
    case ExprKind::constant:
    case ExprKind::variable: return 0;
    case ExprKind::load:
    case ExprKind::address: return node.buffer->shape.size();
    case ExprKind::cast:
    case ExprKind::reinterpret:
    case ExprKind::negate:
    case ExprKind::logical_not:
    case ExprKind::bit_not: return 1;
    case ExprKind::select: return 3;
    case ExprKind::vector: return node.type.lanes;
    case ExprKind::call: {
      const MathFunction* function = find_math_function(node.name);
      return function != nullptr ? std::optional<size_t>(function->arity) : std::nullopt;
    }
    default: return 2;
  }
}

bool call_is_typed(const ExprNode& node) {
  const std::string& name = node.name;
  const Type first = node.operands.front().type();
  const Expr& last = node.operands.back();
  const size_t count = node.operands.size();
  const auto like_first = [&](Scalar scalar) { return Type(scalar, first.lanes); };
  if (name == "abs") return is_number(first) && node.type == first;
  if (name == "popcount" || name == "count_leading_zeros") {
    return first.is_integer() && node.type == like_first(Scalar::int32);
  }
  if (name == "multiply_high") return first.is_integer() && all_have_type(node.operands, node.type, count);
  if (name == "dot4") {
    return all_have_type(node.operands, {Scalar::int8, 4}, 2) && last.type() == Scalar::int32 &&
           node.type == Scalar::int32;
  }
  if (name.starts_with("ieee_")) {
    const int64_t rounding = as_integer(last).value_or(-1);
    if (rounding < 0 || rounding > static_cast<int64_t>(Rounding::down)) return false;
    if (name == "ieee_cast") return is_number(first) && is_number(node.type) && node.type.lanes == first.lanes;
    return first.is_float() && all_have_type(node.operands, node.type, count - 1);
  }
  if (!first.is_float()) return false;
  if (name == "isnan" || name == "isinf" || name == "isfinite") return node.type == like_first(Scalar::boolean);
  if (name == "ldexp") return node.type == first && last.type() == like_first(Scalar::int32);
  if (name == "stochastic_cast") {
    return first.scalar == Scalar::float32 && last.type().scalar == Scalar::uint32 && node.type.is_float() &&
           node.type.lanes == first.lanes;
  }
  return all_have_type(node.operands, node.type, count);
}

bool binary_is_typed(const ExprNode& node) {
  const Type type = node.operands[0].type();
  if (node.operands[1].type() != type) return false;
  if (is_comparison(node.kind)) return node.type == Type(Scalar::boolean, type.lanes);
  if (node.type != type) return false;
  switch (node.kind) {
    case ExprKind::divide: return type.is_float();
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo:
    case ExprKind::shift_left:
    case ExprKind::shift_right: return type.is_integer();
    case ExprKind::logical_and:
    case ExprKind::logical_or: return type.is_boolean();
    case ExprKind::bit_and:
    case ExprKind::bit_or:
    case ExprKind::bit_xor: return has_bits(type);
    default: return type.scalar != Scalar::pointer;
  }
}

bool is_typed(const ExprNode& node) {
  const std::vector<Expr>& operands = node.operands;
  const Type type = node.type;
  const Type first = operands.empty() ? type : operands.front().type();
  const auto has_indices = [&] { return std::ranges::all_of(operands, is_index, &Expr::type); };
  switch (node.kind) {
    case ExprKind::constant:
      return type.lanes == 1 && (type.is_float() || wrap_integer(node.integer, type) == node.integer);
    case ExprKind::variable: return true;
    case ExprKind::load: {
      const Type element = node.buffer->element;
      return has_indices() && type.scalar == element.scalar &&
             (type == element || (type.lanes > element.lanes && !operands.empty()));
    }
    case ExprKind::address: return has_indices() && type == Scalar::pointer;
    case ExprKind::cast: {
      const bool has_pointer = type.scalar == Scalar::pointer || first.scalar == Scalar::pointer;
      return type.lanes == first.lanes && !(has_pointer && (type.is_float() || first.is_float()));
    }
    case ExprKind::reinterpret: return type.bits() == first.bits();
    case ExprKind::negate: return type == first && is_number(type);
    case ExprKind::logical_not: return type == first && type.is_boolean();
    case ExprKind::bit_not: return type == first && has_bits(type);
    case ExprKind::select:
      return first.is_boolean() && (first.lanes == 1 || first.lanes == type.lanes) && operands[1].type() == type &&
             operands[2].type() == type;
    case ExprKind::call: return call_is_typed(node);
    case ExprKind::vector: return type.lanes > 1 && all_have_type(operands, type.element(), operands.size());
    case ExprKind::lane: {
      const int64_t index = as_integer(operands[1]).value_or(-1);
      return type == first.element() && index >= 0 && index < first.lanes;
    }
    default: return binary_is_typed(node);
  }
}

}  // namespace

bool is_valid(Type type) { return parse_type(to_string(type)).has_value(); }

std::string node_fault(const ExprNode& node) {
  if (node.type.lanes != 1 && !is_valid(node.type)) return format("cannot have {} lanes", node.type.lanes);
  const std::optional<size_t> count = arity(node);
  if (!count) return "calls an unknown function";
  if (node.operands.size() != *count) {
    return format("needs {} {}, not {}", *count, node.buffer ? "indices" : "operands", node.operands.size());
  }
  if (node.buffer && node.buffer->space == Space::reducer) return "reads a reducer";
  if (is_typed(node)) return {};
  std::vector<Type> types;
  for (const Expr& operand : node.operands) types.push_back(operand.type());
  return format("cannot make {} from ({})", node.type, join(types));
}

}  // namespace tilewright::ir::rules
