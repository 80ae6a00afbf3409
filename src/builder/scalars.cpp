#include "builder/scalars.h"

#include <algorithm>
#include <cmath>

#include "builder/floats.h"
#include "builder/limits.h"

namespace tilewright::builder {
namespace {

bool spend_nodes(const Expr& value, int64_t& budget) {
  --budget;
  return budget >= 0 &&
         std::ranges::all_of(value->operands, [&](const Expr& operand) { return spend_nodes(operand, budget); });
}

Expr truncated(Type type, double value) {
  if (std::isnan(value)) return ir::zero(type);
  const double past_highest = std::ldexp(1, type.bits() - (type.is_signed() ? 1 : 0));
  if (value >= past_highest) return ir::identity(ir::Combiner::min, type);
  if (value <= (type.is_signed() ? -past_highest : 0)) return ir::identity(ir::Combiner::max, type);
  return ir::integer(type,
                     value < 0 ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value)));
}

// Undefined if the target has to do it.
Expr convert_constant(Type type, const Expr& value) {
  const Type from = value.type();
  if (!type.is_float()) {
    if (!from.is_float()) return ir::integer(type, value->integer);
    const double number = settled(value)->real;
    return type.is_boolean() ? ir::boolean(number != 0) : truncated(type, number);
  }
  double number = type.scalar == Scalar::float64 ? value->real : settled(value)->real;
  if (!from.is_float()) {
    // Past 2^53 an integer would be rounded twice on its way through a double.
    if (std::abs(static_cast<double>(value->integer)) > 0x1p53 || (from.is_unsigned() && value->integer < 0)) return {};
    number = static_cast<double>(value->integer);
  }
  const auto rounded = round_to(type, number);
  return rounded ? ir::real(type, *rounded) : Expr();
}

// Higher wins when two floats meet.
int float_rank(Type type) {
  if (!type.is_float()) return 0;
  return type.scalar == Scalar::bfloat16 ? 12 : type.scalar_bits();
}

// Undefined unless both are constants. A double holds enough digits for these to round only once.
Expr fold_floats(ExprKind kind, const Expr& left, const Expr& right) {
  if (!left.is(ExprKind::constant) || !right.is(ExprKind::constant)) return {};
  const double first = left->real;
  const double second = right->real;
  double result = 0;
  switch (kind) {
    case ExprKind::add: result = first + second; break;
    case ExprKind::subtract: result = first - second; break;
    case ExprKind::multiply: result = first * second; break;
    case ExprKind::divide: result = first / second; break;
    case ExprKind::minimum: result = std::fmin(first, second); break;
    case ExprKind::maximum: result = std::fmax(first, second); break;
    case ExprKind::equal: return ir::boolean(first == second);
    case ExprKind::not_equal: return ir::boolean(first != second);
    case ExprKind::less: return ir::boolean(first < second);
    case ExprKind::less_equal: return ir::boolean(first <= second);
    default: return {};
  }
  const auto rounded = round_to(left.type(), result);
  return rounded ? ir::real(left.type(), *rounded) : Expr();
}

bool is_division(ExprKind kind) { return kind >= ExprKind::floor_divide && kind <= ExprKind::truncate_modulo; }
bool is_bitwise(ExprKind kind) { return kind >= ExprKind::bit_and && kind <= ExprKind::shift_right; }

// Folding `effect % 1` to zero would lose the effect.
Expr make_binary(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right) {
  if (!builder.has_effects(left) && !builder.has_effects(right)) return bounded(builder, ir::binary(kind, left, right));
  const Type type = ir::is_comparison(kind) ? Type(Scalar::boolean, left.type().lanes) : left.type();
  return bounded(builder, Expr(ir::ExprNode{.kind = kind, .type = type, .operands = {left, right}}));
}

// The logical form of `&`, `|` and `^` on booleans, which later passes can reason about.
Expr combine_booleans(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right) {
  if (kind == ExprKind::bit_xor) return make_binary(builder, ExprKind::not_equal, left, right);
  if (builder.has_effects(right)) {
    return truth(builder, apply_binary(builder, kind, convert(builder, Scalar::int32, left), right));
  }
  return make_binary(builder, kind == ExprKind::bit_and ? ExprKind::logical_and : ExprKind::logical_or, left, right);
}

// TileLang's kernels are C, which does the arithmetic of 8- and 16-bit integers in 32 bits and narrows the result only
// to store or name it. Programs rely on that, as in `total += a * b` over bytes and `T.uint32(half << 8)`.
Expr promoted(const Expr& value) {
  using enum ExprKind;
  const auto overflows = [](const Expr& node) {
    return node.is(add) || node.is(subtract) || node.is(multiply) || node.is(shift_left) || node.is(negate);
  };
  const auto passes_on = [](const Expr& node) { return node.is(bit_and) || node.is(bit_or) || node.is(bit_xor); };
  if (!overflows(value) && !passes_on(value)) return value;
  std::vector<Expr> operands = value->operands;
  bool has_grown = overflows(value);
  for (Expr& operand : operands) {
    operand = promoted(operand);
    has_grown = has_grown || operand.type() != value.type();
  }
  if (!has_grown) return value;
  const Expr first = ir::cast(Scalar::int32, operands[0]);
  return value.is(negate) ? ir::unary(negate, first)
                          : ir::binary(value->kind, first, ir::cast(Scalar::int32, operands[1]));
}

}  // namespace

Expr bounded(const Builder& builder, Expr value) {
  constexpr int always_small = 6;
  int64_t budget = limits::expression_nodes;
  if (value->depth <= always_small || (value->depth <= limits::expression_depth && spend_nodes(value, budget))) {
    return value;
  }
  throw builder.error("this expression is too large")
      .note("the limits are {} levels and {} operations", limits::expression_depth, limits::expression_nodes)
      .hint("name its parts, or accumulate in a T.alloc_var");
}

Expr convert(const Builder& builder, Type type, const Expr& value) {
  const Type from = value.type();
  if (from == type) return settled(value);
  if (from.lanes == 1 && type.lanes > 1) {
    if (builder.has_draws(value)) {
      throw builder.error("one random number is drawn for all the lanes of this {}", type)
          .hint("draw for each lane with T.Broadcast, or give the number a name to use it in all of them");
    }
    return bounded(builder, ir::broadcast(convert(builder, type.element(), value), type.lanes));
  }
  if (from.lanes != type.lanes) {
    throw builder.error("a {} cannot be converted to {}", from, type).hint("take one lane with T.extract_lane");
  }
  if (from.scalar == Scalar::pointer && type.is_integer()) {
    return convert(builder, type, reinterpret_bits(builder, Scalar::uint64, value));
  }
  if (type.scalar == Scalar::pointer && from.is_integer()) {
    return reinterpret_bits(builder, type, convert(builder, Scalar::uint64, value));
  }
  if (from.scalar == Scalar::pointer || type.scalar == Scalar::pointer) {
    throw builder.error("a {} cannot be converted to {}", from, type);
  }
  if (value.is(ExprKind::constant)) {
    if (Expr folded = convert_constant(type, value); folded.defined()) return folded;
  }
  const bool widens =
      from.is_integer() && from.bits() < 32 && from.lanes == 1 && (type.is_float() || type.bits() > from.bits());
  return bounded(builder, ir::cast(type, widens ? promoted(value) : settled(value)));
}

Expr reinterpret_bits(const Builder& builder, Type type, const Expr& value) {
  if (type.bits() != value.type().bits()) {
    throw builder.error("a {} cannot be reinterpreted as {}", value.type(), type)
        .note("they have {} and {} bits", value.type().bits(), type.bits())
        .hint("arithmetic with a Python number may have widened it; cast it back first");
  }
  if (ir::as_integer(value) && type.is_integer() && type.lanes == 1) return ir::integer(type, value->integer);
  return bounded(builder, ir::reinterpret(type, settled(value)));
}

Expr truth(const Builder& builder, const Expr& value) {
  const Type type = value.type();
  if (type.lanes != 1) throw builder.error("a condition must be one value, but this is a {}", type);
  return type.is_boolean() ? value : apply_binary(builder, ExprKind::not_equal, value, 0);
}

Expr whole_number(const Builder& builder, const Expr& value, std::string_view what) {
  const Type type = value.type();
  if (type.lanes != 1 || !(type.is_integer() || type.is_boolean())) {
    throw builder.error("{} must be an integer, but this is a {}", what, type).hint("divide with `//`, or cast it");
  }
  if (ir::as_integer(value)) return {value->integer};
  return convert(builder, type.bits() == 64 ? Scalar::int64 : Scalar::int32, value);
}

Expr constant_if_possible(const Builder& builder, const Expr& value) {
  if (ir::as_integer(value) || builder.has_effects(value)) return value;
  const Expr simplified = builder.facts().simplify(builder.facts().expand(value));
  return ir::as_integer(simplified) ? Expr(simplified->integer) : value;
}

int64_t constant_number(const Builder& builder, const Expr& value, std::string_view what) {
  const auto number = ir::as_integer(constant_if_possible(builder, whole_number(builder, value, what)));
  if (!number) throw builder.error("{} must be known when compiling, but it is `{}`", what, value);
  return *number;
}

Type common_type(const Builder& builder, Type left, Type right) {
  if (left.lanes != right.lanes && left.lanes != 1 && right.lanes != 1) {
    throw builder.error("a {} and a {} have different numbers of lanes", left, right);
  }
  const int lanes = std::max(left.lanes, right.lanes);
  if (left.scalar == right.scalar) return left.with_lanes(lanes);
  if (left.scalar == Scalar::pointer || right.scalar == Scalar::pointer) return {Scalar::uint64, lanes};
  bool left_wins = false;
  if (left.is_float() || right.is_float()) {
    left_wins = float_rank(left) >= float_rank(right);
  } else if (left.is_boolean() || right.is_boolean()) {
    left_wins = right.is_boolean();
  } else {
    left_wins =
        left.scalar_bits() == right.scalar_bits() ? left.is_unsigned() : left.scalar_bits() > right.scalar_bits();
  }
  return (left_wins ? left : right).with_lanes(lanes);
}

Expr apply_unary(const Builder& builder, ExprKind kind, const Expr& value) {
  const Type type = value.type();
  if (kind == ExprKind::logical_not || (kind == ExprKind::bit_not && type.is_boolean())) {
    return bounded(builder, !truth(builder, value));
  }
  if (type.scalar == Scalar::pointer || (kind == ExprKind::bit_not && type.is_float())) {
    throw builder.error("this operator does not take a {}", type).hint("get at its bits with T.reinterpret");
  }
  if (type.is_float() && value.is(ExprKind::constant) && type.scalar != Scalar::float8_e8m0fnu) {
    return ir::real(type, -value->real);
  }
  return bounded(builder,
                 ir::unary(kind, type.is_boolean() ? convert(builder, {Scalar::int32, type.lanes}, value) : value));
}

Expr apply_binary(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right) {
  if (kind == ExprKind::logical_and || kind == ExprKind::logical_or) {
    return make_binary(builder, kind, truth(builder, left), truth(builder, right));
  }
  Type type = common_type(builder, left.type(), right.type());
  if (type.scalar == Scalar::pointer) type.scalar = Scalar::uint64;
  if (type == Scalar::boolean && kind >= ExprKind::bit_and && kind <= ExprKind::bit_xor) {
    return combine_booleans(builder, kind, left, right);
  }
  if (type.is_boolean() && kind != ExprKind::equal && kind != ExprKind::not_equal) type.scalar = Scalar::int32;
  if (type.is_float() && (is_division(kind) || is_bitwise(kind))) {
    throw builder.error("this operator takes integers, but its operands are {} and {}", left.type(), right.type())
        .hint(is_division(kind) ? "use T.floor(a / b) or T.fmod(a, b)" : "get at the bits with T.reinterpret");
  }
  if (kind == ExprKind::divide && !type.is_float()) {
    if (left.type().is_signed() && right.type().is_signed()) {
      throw builder.error("`/` between two integers is ambiguous").hint("use `//`, or cast one side to a float");
    }
    kind = ExprKind::truncate_divide;
  }
  if (is_division(kind) && ir::is_constant(right, 0)) throw builder.error("this divides by zero");
  const Expr first = convert(builder, type, left);
  const Expr second = convert(builder, type, right);
  if (type.is_float()) {
    if (Expr folded = fold_floats(kind, first, second); folded.defined()) return folded;
  }
  return make_binary(builder, kind, first, second);
}

Expr apply_with_literal(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right, bool is_left) {
  const Expr& literal = is_left ? left : right;
  const Type type = (is_left ? right : left).type();
  const int64_t number = literal->integer;
  const int bits = type.scalar_bits();
  const bool is_distance = !is_left && (kind == ExprKind::shift_left || kind == ExprKind::shift_right);
  const bool fits = bits < 64 && literal.type().is_signed() && number >= -(int64_t{1} << (bits - 1)) &&
                    number < (is_distance ? bits : int64_t{1} << (bits - (type.is_signed() ? 1 : 0)));
  if (!is_bitwise(kind) || !type.is_integer() || !fits) return apply_binary(builder, kind, left, right);
  const Expr narrowed = convert(builder, type, literal);
  return apply_binary(builder, kind, is_left ? narrowed : left, is_left ? right : narrowed);
}

Expr ceiling_divide(const Builder& builder, const Expr& value, const Expr& divisor) {
  const Expr rest = apply_binary(builder, ExprKind::subtract, divisor, 1);
  // The sum of two constants may not fit in their own type, although the quotient does.
  if (value.type() == Scalar::int32 && rest.type() == Scalar::int32 && ir::as_integer(value) && ir::as_integer(rest)) {
    return {apply_binary(builder, ExprKind::floor_divide, value->integer + rest->integer, divisor)->integer};
  }
  return apply_binary(builder, ExprKind::floor_divide, apply_binary(builder, ExprKind::add, value, rest), divisor);
}

Expr choose(const Builder& builder, const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Type type = common_type(builder, if_true.type(), if_false.type());
  return bounded(builder, ir::select(truth(builder, condition), convert(builder, type, if_true),
                                     convert(builder, type, if_false)));
}

Expr choose_from_both(Builder& builder, const Expr& condition, const Expr& if_true, const Expr& if_false) {
  Expr choice = choose(builder, condition, if_true, if_false);
  if (!builder.has_effects(if_true) && !builder.has_effects(if_false)) return choice;
  return builder.defer(choice.type(), [=](Builder& inner) {
    for (const Expr& part : {condition, if_true, if_false}) inner.flatten(part);
    return choice;
  });
}

Expr pack_lanes(const Builder& builder, const Exprs& lanes) {
  Exprs scalars;
  for (const Expr& part : lanes) {
    for (int index = 0; index < part.type().lanes; ++index) {
      scalars.push_back(convert(builder, lanes.front().type().element(), ir::lane(part, index)));
    }
  }
  if (scalars.empty() ||
      !ir::parse_type(to_string(scalars.front().type().with_lanes(static_cast<int>(scalars.size()))))) {
    throw builder.error("a vector cannot have {} lanes", scalars.size()).hint("use a power of two, up to 64");
  }
  return bounded(builder, ir::make_vector(std::move(scalars)));
}

Expr extract_lane(const Builder& builder, const Expr& vector, const Expr& index) {
  const int lanes = vector.type().lanes;
  if (lanes == 1) throw builder.error("a lane is taken from a vector, but this is a {}", vector.type());
  const Expr position = whole_number(builder, index, "a lane");
  if (const auto number = ir::as_integer(position)) {
    if (*number < 0 || *number >= lanes)
      throw builder.error("lane {} is out of bounds for a {}", *number, vector.type());
    return bounded(builder, ir::lane(vector, static_cast<int>(*number)));
  }
  Expr chosen = ir::lane(vector, 0);
  for (int other = 1; other < lanes; ++other)
    chosen = ir::select(ir::equal(position, other), ir::lane(vector, other), chosen);
  return bounded(builder, chosen);
}

}  // namespace tilewright::builder
