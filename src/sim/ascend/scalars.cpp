// The values of scalar expressions.
#include <algorithm>
#include <cmath>

#include "ir/make.h"
#include "sim/ascend/port.h"
#include "sim/machine/arithmetic.h"

namespace tilewright::sim::npu {
namespace {

uint64_t integer_result(const Node& node, uint64_t left, uint64_t right) {
  using enum ir::ExprKind;
  switch (node.operation) {
    case negate: return node.width.wrap(0 - left);
    case logical_not: return left == 0 ? 1 : 0;
    case bit_not: return node.type == Scalar::boolean ? left ^ 1 : node.width.wrap(~left);
    case subtract: return node.width.wrap(left - right);
    case equal: return left == right ? 1 : 0;
    case less:
      if (node.source != Scalar::uint64) return static_cast<int64_t>(left) < static_cast<int64_t>(right) ? 1 : 0;
      [[fallthrough]];
    default:
      return ir::fold_integers(node.operation, node.source, static_cast<int64_t>(left), static_cast<int64_t>(right))
          .value_or(0);
  }
}

// Rounding a float64 result again gives the narrower type's own, for these operations.
uint64_t real_result(const Node& node, uint64_t left_bits, uint64_t right_bits) {
  using enum ir::ExprKind;
  const bool is_single = node.source == Scalar::float32;
  const double left = is_single ? as_float(left_bits) : decode(node.source, left_bits);
  const double right = is_single ? as_float(right_bits) : decode(node.source, right_bits);
  const auto rounded = [&](double value) {
    return is_single ? bits_of(static_cast<float>(value)) : encode(node.type, value);
  };
  switch (node.operation) {
    case negate: return rounded(-left);
    case add: return rounded(left + right);
    case subtract: return rounded(left - right);
    case multiply: return rounded(left * right);
    case divide: return rounded(left / right);
    case minimum: return rounded(std::fmin(left, right));
    case maximum: return rounded(std::fmax(left, right));
    case equal: return left == right ? 1 : 0;
    case not_equal: return left != right ? 1 : 0;
    case less: return left < right ? 1 : 0;
    default: return left <= right ? 1 : 0;
  }
}

}  // namespace

Number Port::compute(const Node& node) {
  using enum Node::Kind;
  const auto operand = [&](size_t index) { return evaluate(*node.in[index]); };
  const Number left = operand(0);
  if (node.kind == load) return this->load(*node.place, meaningful(left, node.place->span));
  // A meaningless condition must not steer a load.
  if (node.kind == select) return left.origin != 0 ? Number{0, left.origin} : operand(left.bits != 0 ? 1 : 2);
  const Number right = node.in[1] == nullptr ? Number{} : operand(1);
  const Origin origin = std::max(left.origin, right.origin);
  switch (node.kind) {
    case add: return {node.width.wrap(left.bits + right.bits), origin};
    case multiply: return {node.width.wrap(left.bits * right.bits), origin};
    case integers: return {integer_result(node, left.bits, right.bits), origin};
    case reals: return {real_result(node, left.bits, right.bits), origin};
    case cast: return {convert(node.type, node.source, left.bits), origin};
    case extract: return {node.width.wrap(left.bits >> node.value), origin};
    case append: return {(left.bits & ((uint64_t{1} << node.value) - 1)) | right.bits << node.value, origin};
    default: {
      const Number third = node.in[2] == nullptr ? Number{} : operand(2);
      return {apply_function(*node.function, {left.bits, right.bits, third.bits}), std::max(origin, third.origin)};
    }
  }
}

}  // namespace tilewright::sim::npu
