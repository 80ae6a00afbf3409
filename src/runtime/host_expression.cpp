#include "runtime/host_expression.h"

#include <bit>
#include <cmath>

#include "ir/make.h"
#include "support/saturating.h"

namespace tilewright::runtime {
namespace {

using ir::ExprKind;
using ir::Scalar;

struct HostFunction {
  std::string_view name;
  double (*apply)(double, double);
};

// What sizes are written with, as in `T.ceil(T.log2(n))`.
constexpr auto host_functions = std::to_array<HostFunction>({
    {"abs", [](double x, double) { return std::abs(x); }},
    {"floor", [](double x, double) { return std::floor(x); }},
    {"ceil", [](double x, double) { return std::ceil(x); }},
    {"trunc", [](double x, double) { return std::trunc(x); }},
    {"round_even", [](double x, double) { return std::nearbyint(x); }},
    {"round_away", [](double x, double) { return std::round(x); }},
    {"sqrt", [](double x, double) { return std::sqrt(x); }},
    {"log", [](double x, double) { return std::log(x); }},
    {"log2", [](double x, double) { return std::log2(x); }},
    {"exp", [](double x, double) { return std::exp(x); }},
    {"exp2", [](double x, double) { return std::exp2(x); }},
    {"pow", [](double x, double y) { return std::pow(x, y); }},
});

[[noreturn]] void refuse(const ir::Expr& value, const ir::Program& program) {
  throw ir::CompileError(program.span, "`{}` cannot be computed on the host before the launch", value)
      .hint("grid extents, shapes and promises about arguments may use only scalar arguments and dynamic sizes");
}

int64_t slot_of(const ir::Expr& variable, const ir::Program& program) {
  if (program.processor_count.defined() && program.processor_count->id == variable->id) return -1;
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    const ir::Expr& candidate = program.parameters[slot].variable;
    if (candidate.defined() && candidate->id == variable->id) return static_cast<int64_t>(slot);
  }
  refuse(variable, program);
}

int64_t function_number(const ir::Expr& call, const ir::Program& program) {
  for (size_t number = 0; number < host_functions.size(); ++number) {
    if (host_functions[number].name == call->name) return static_cast<int64_t>(number);
  }
  refuse(call, program);
}

int64_t truncated(double value, ir::Type type) {
  if (type.is_boolean()) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const int magnitude_bits = std::min(63, type.scalar_bits() - (type.is_signed() ? 1 : 0));
  const int64_t largest = INT64_MAX >> (63 - magnitude_bits);
  const int64_t smallest = type.is_signed() ? -largest - 1 : 0;
  if (value >= static_cast<double>(largest)) return largest;
  return value <= static_cast<double>(smallest) ? smallest : static_cast<int64_t>(value);
}

bool compare_reals(ExprKind kind, double left, double right) {
  switch (kind) {
    case ExprKind::equal: return left == right;
    case ExprKind::not_equal: return left != right;
    case ExprKind::less: return left < right;
    default: return left <= right;
  }
}

}  // namespace

HostExpression::HostExpression(const ir::Expr& value, const ir::Program& program) { add(value, program); }

uint32_t HostExpression::add(const ir::Expr& value, const ir::Program& program) {
  const ir::Type type = value.type();
  if (type.lanes != 1 || (type.is_float() && type.bits() < 32)) refuse(value, program);
  Node node{.kind = value->kind, .type = type, .value = value->integer, .real = value->real};
  switch (value->kind) {
    case ExprKind::variable: node.value = slot_of(value, program); break;
    case ExprKind::call: node.value = function_number(value, program); break;
    case ExprKind::reinterpret:
      if (type.is_float() || value.operand(0).type().is_float()) refuse(value, program);
      node.kind = ExprKind::cast;
      break;
    case ExprKind::load:
    case ExprKind::address:
    case ExprKind::lane: refuse(value, program);
    default: break;
  }
  for (size_t index = 0; index < value->operands.size(); ++index) {
    node.operands.at(index) = add(value.operand(index), program);
  }
  if (value->operands.size() == 1) node.operands[1] = node.operands[0];
  nodes_.push_back(node);
  return static_cast<uint32_t>(nodes_.size() - 1);
}

int64_t HostExpression::integer_of(const Node& node, const Inputs& inputs) const {
  if (node.type.is_float()) return truncated(real_of(node, inputs), Scalar::int64);
  const auto operand = [&](size_t index) { return integer_of(nodes_[node.operands[index]], inputs); };
  const Node& first = nodes_[node.operands[0]];
  switch (node.kind) {
    case ExprKind::constant: return node.value;
    case ExprKind::variable:
      return node.value < 0 ? inputs.processor_count : static_cast<int64_t>(inputs.slots[node.value]);
    case ExprKind::cast:
      if (first.type.is_float()) return truncated(real_of(first, inputs), node.type);
      return node.type.is_boolean() ? int64_t{operand(0) != 0} : ir::wrap_integer(operand(0), node.type);
    case ExprKind::negate:
      return node.type.is_signed() ? saturating_subtract(0, operand(0))
                                   : ir::fold_integers(ExprKind::subtract, node.type, 0, operand(0)).value_or(0);
    case ExprKind::logical_not: return int64_t{operand(0) == 0};
    case ExprKind::bit_not: return ir::wrap_integer(~operand(0), node.type);
    case ExprKind::select: return operand(operand(0) != 0 ? 1 : 2);
    case ExprKind::call: {  // The one function of integers is `abs`.
      const int64_t value = operand(0);
      return value < 0 && node.type.is_signed() ? saturating_subtract(0, value) : value;
    }
    default: break;
  }
  if (node.type.is_signed()) {
    if (node.kind == ExprKind::add) return saturating_add(operand(0), operand(1));
    if (node.kind == ExprKind::subtract) return saturating_subtract(operand(0), operand(1));
    if (node.kind == ExprKind::multiply) return saturating_multiply(operand(0), operand(1));
  }
  if (first.type.is_float()) {
    return int64_t{compare_reals(node.kind, real_of(first, inputs), real_of(nodes_[node.operands[1]], inputs))};
  }
  const ir::Type type = first.type.is_signed() ? ir::Type(Scalar::int64) : first.type;
  return ir::fold_integers(node.kind, type, operand(0), operand(1)).value_or(0);
}

double HostExpression::real_of(const Node& node, const Inputs& inputs) const {
  if (!node.type.is_float()) {
    const int64_t value = integer_of(node, inputs);
    return node.type.is_signed() ? static_cast<double>(value) : static_cast<double>(static_cast<uint64_t>(value));
  }
  const bool is_double = node.type.bits() == 64;
  const auto operand = [&](size_t index) { return real_of(nodes_[node.operands[index]], inputs); };
  const auto rounded = [&](double value) { return is_double ? value : static_cast<float>(value); };
  switch (node.kind) {
    case ExprKind::constant: return node.real;
    case ExprKind::variable: {
      const uint64_t bits = inputs.slots[node.value];
      return is_double ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<uint32_t>(bits));
    }
    case ExprKind::cast: return rounded(operand(0));
    case ExprKind::negate: return -operand(0);
    case ExprKind::add: return rounded(operand(0) + operand(1));
    case ExprKind::subtract: return rounded(operand(0) - operand(1));
    case ExprKind::multiply: return rounded(operand(0) * operand(1));
    case ExprKind::divide: return rounded(operand(0) / operand(1));
    case ExprKind::minimum: return std::fmin(operand(0), operand(1));
    case ExprKind::maximum: return std::fmax(operand(0), operand(1));
    case ExprKind::select: return operand(operand(0) != 0 ? 1 : 2);
    case ExprKind::call: return rounded(host_functions[node.value].apply(operand(0), operand(1)));
    default: ir::internal_error("a float expression of kind {} reached the host", static_cast<int>(node.kind));
  }
}

}  // namespace tilewright::runtime
