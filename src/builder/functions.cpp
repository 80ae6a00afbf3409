// The mathematical functions of scalars.h.
#include <algorithm>
#include <cmath>
#include <limits>

#include "builder/floats.h"
#include "builder/scalars.h"
#include "ir/math_functions.h"
#include "support/text.h"

namespace tilewright::builder {
namespace {

bool is_test(std::string_view name) { return is_one_of(name, {"isnan", "isinf", "isfinite"}); }

Expr rounding_of(const Builder& builder, std::string_view mode) {
  if (mode == "rn") return static_cast<int>(ir::Rounding::nearest_even);
  if (mode == "rz") return static_cast<int>(ir::Rounding::toward_zero);
  if (mode == "ru" || mode == "rp") return static_cast<int>(ir::Rounding::up);
  if (mode == "rd" || mode == "rm") return static_cast<int>(ir::Rounding::down);
  throw builder.error("there is no rounding mode '{}'", mode).hint("use 'rn', 'rz', 'ru' or 'rd'");
}

// Only functions whose result is the same on every target fold.
Expr fold_function(std::string_view name, const Expr& argument) {
  if (!argument.is(ExprKind::constant)) return {};
  const double value = argument->real;
  if (name == "isnan") return ir::boolean(std::isnan(value));
  if (name == "isinf") return ir::boolean(std::isinf(value));
  if (name == "isfinite") return ir::boolean(std::isfinite(value));
  std::optional<double> result;
  if (name == "abs") result = std::abs(value);
  if (name == "floor") result = std::floor(value);
  if (name == "ceil") result = std::ceil(value);
  if (name == "trunc") result = std::trunc(value);
  if (name == "round_even") result = std::nearbyint(value);
  if (name == "round_away") result = std::round(value);
  if (name == "sqrt") result = std::sqrt(value);
  if (result) result = round_to(argument.type(), *result);
  return result ? ir::real(argument.type(), *result) : Expr();
}

Expr count_bits(const Builder& builder, const std::string& name, const Expr& value) {
  const Type type = value.type();
  if (!type.is_integer() || type.lanes != 1)
    throw builder.error("bits are counted in an integer, but this is a {}", type);
  const Type word = type.bits() == 64 ? Scalar::uint64 : Scalar::uint32;
  const int padding = word.bits() - type.bits();
  const Expr bits = ir::binary(ExprKind::bit_and, ir::cast(word, value),
                               ir::integer(word, padding == 0 ? -1 : (int64_t{1} << type.bits()) - 1));
  const Expr widened = padding == 0 ? ir::cast(word, value) : bits;
  if (name == "popcount") return ir::cast(type, ir::call(name, Scalar::int32, {widened}));
  if (name == "count_leading_zeros") return ir::call(name, Scalar::int32, {widened}) - padding;
  const Expr lowest = ir::binary(ExprKind::bit_and, widened, ir::zero(word) - widened);
  return word.bits() - ir::call("count_leading_zeros", Scalar::int32, {lowest});
}

// The wanted bit is the one set bit that has exactly that many set bits between it and the base, both included.
Expr nth_set_bit(const Builder& builder, const Exprs& arguments) {
  const auto word = [](int64_t value) { return ir::integer(Scalar::uint32, value); };
  const Expr mask = convert(builder, Scalar::uint32, arguments[0]);
  const Expr base = convert(builder, Scalar::uint32, arguments[1]);
  const Expr offset = convert(builder, Scalar::int32, arguments[2]);
  const Expr from_base = ir::binary(ExprKind::shift_left, word(-1), base);
  const Expr to_base = ir::binary(ExprKind::shift_right, word(-1), word(31) - base);
  const auto both = [](const Expr& left, const Expr& right) { return ir::binary(ExprKind::bit_and, left, right); };
  const Expr searched =
      both(mask, both(ir::select(offset >= 0, from_base, word(-1)), ir::select(offset <= 0, to_base, word(-1))));
  const Expr wanted = ir::maximum(1, ir::maximum(offset, 0 - offset));
  Expr found = word(-1);
  for (int bit = 0; bit < 32; ++bit) {
    const Expr passed = ir::select(offset < 0, word(int64_t{-1} << bit), word((int64_t{2} << bit) - 1));
    const Expr count = ir::call("popcount", Scalar::int32, {both(searched, passed)});
    found = ir::select(ir::not_equal(both(searched, word(int64_t{1} << bit)), 0) && ir::equal(count, wanted), word(bit),
                       found);
  }
  return found;
}

// Undefined unless the function has a meaning of its own on integers.
Expr on_integers(const Builder& builder, const std::string& name, const Expr& value) {
  const Type type = value.type();
  if (is_one_of(name, {"floor", "ceil", "trunc", "round_even", "round_away"})) return value;
  if (is_test(name)) return convert(builder, {Scalar::boolean, type.lanes}, ir::boolean(name == "isfinite"));
  if (name != "abs") return {};
  if (!type.is_signed()) return value;
  if (const auto number = ir::as_integer(value)) return *number < 0 ? ir::unary(ExprKind::negate, value) : value;
  return ir::call(name, type, {value});
}

// Undefined unless the exponent is small and whole. Integers have no other way to a power.
Expr multiplied_out(const Builder& builder, const Expr& base, const Expr& exponent) {
  const auto count = ir::as_integer(exponent);
  if (!count || *count < 0 || *count > (base.type().is_float() ? 16 : 64)) return {};
  if (*count == 0) return builder.has_effects(base) ? Expr() : convert(builder, base.type(), 1);
  Expr product = base;
  for (int64_t done = 1; done < *count; ++done) product = apply_binary(builder, ExprKind::multiply, product, base);
  return product;
}

Expr sigmoid(const Builder& builder, const Expr& value) {
  const Type type = value.type();
  const Type wide = type.scalar == Scalar::float64 ? type : Type(Scalar::float32, type.lanes);
  const Expr one = convert(builder, wide, 1);
  const Expr decay = ir::call("exp", wide, {apply_unary(builder, ExprKind::negate, convert(builder, wide, value))});
  return convert(builder, type.is_float() ? type : wide, one / (one + decay));
}

// NaN in any operand gives NaN, as in torch.
Expr clamp(const Builder& builder, Exprs operands) {
  const Type type =
      common_type(builder, common_type(builder, operands[0].type(), operands[1].type()), operands[2].type());
  const auto is_number = [](const Expr& value) { return value.is(ExprKind::constant) && !std::isnan(value->real); };
  for (Expr& operand : operands) operand = convert(builder, type, operand);
  if (!type.is_float() || std::ranges::all_of(operands, is_number)) {
    return apply_binary(builder, ExprKind::minimum, apply_binary(builder, ExprKind::maximum, operands[0], operands[1]),
                        operands[2]);
  }
  return ir::call("minimum_nan", type, {ir::call("maximum_nan", type, {operands[0], operands[1]}), operands[2]});
}

Expr make_call(const Builder& builder, const std::string& name, Exprs arguments, const std::string& rounding) {
  const ir::MathFunction* function = ir::find_math_function(name);
  const bool takes_rounding = name.starts_with("ieee_");
  const size_t count = arguments.size();
  if (function == nullptr || count + (takes_rounding ? 1 : 0) != static_cast<size_t>(function->arity)) {
    throw builder.error("there is no function `{}` of {} arguments", name, count);
  }
  if (name == "pow") {
    if (Expr product = multiplied_out(builder, arguments[0], arguments[1]); product.defined()) return product;
  }
  const size_t alike = name == "ldexp" ? 1 : count;
  Type type = arguments[0].type();
  for (size_t index = 1; index < alike; ++index) type = common_type(builder, type, arguments[index].type());
  if (!type.is_float()) {
    if (Expr result = on_integers(builder, name, arguments[0]); result.defined()) return result;
    if (name != "multiply_high") type.scalar = Scalar::float32;
  }
  for (size_t index = 0; index < count; ++index) {
    arguments[index] = convert(builder, index < alike ? type : Type(Scalar::int32, type.lanes), arguments[index]);
  }
  if (count == 1) {
    if (Expr folded = fold_function(name, arguments[0]); folded.defined()) return folded;
  }
  if (takes_rounding) arguments.push_back(rounding_of(builder, rounding));
  return ir::call(name, is_test(name) ? Type(Scalar::boolean, type.lanes) : type, std::move(arguments));
}

}  // namespace

Expr apply_function(const Builder& builder, const std::string& name, Exprs arguments, const std::string& rounding) {
  if (arguments.size() == 1) {
    if (name == "sigmoid") return bounded(builder, sigmoid(builder, arguments[0]));
    if (is_one_of(name, {"popcount", "count_leading_zeros", "first_set_bit"})) {
      return bounded(builder, count_bits(builder, name, arguments[0]));
    }
  }
  if (name == "nth_set_bit" && arguments.size() == 3) return bounded(builder, nth_set_bit(builder, arguments));
  if (name == "clamp" && arguments.size() == 3) {
    return bounded(builder, clamp(builder, arguments));
  }
  return bounded(builder, make_call(builder, name, std::move(arguments), rounding));
}

Expr convert_rounding(const Builder& builder, Type type, const Expr& value, const std::string& mode,
                      const std::optional<Expr>& random_bits) {
  if ((mode == "rs") != random_bits.has_value())
    throw builder.error("rbits is required with round='rs', and only with it");
  if (mode == "rn" && type.is_float()) return convert(builder, type, value);
  const Type result = type.with_lanes(value.type().lanes);
  if (!type.is_float() || !value.type().is_float()) {
    throw builder.error("a rounding mode applies between floats, but this casts {} to {}", value.type(), type)
        .hint("round with T.floor, T.ceil or T.round, then cast");
  }
  if (!random_bits)
    return bounded(builder, ir::call("ieee_cast", result, {settled(value), rounding_of(builder, mode)}));
  if (value.type().scalar != Scalar::float32 || type.scalar_bits() >= 32) {
    throw builder.error("stochastic rounding narrows a float32, but this casts {} to {}", value.type(), type);
  }
  const Expr bits = random_bits->type().lanes == 1 && result.lanes > 1
                        ? ir::broadcast(convert(builder, Scalar::uint32, *random_bits), result.lanes)
                        : convert(builder, {Scalar::uint32, result.lanes}, *random_bits);
  return bounded(builder, ir::call("stochastic_cast", result, {settled(value), bits}));
}

Expr extreme_value(const Builder& builder, Type type, bool is_highest) {
  if (type.scalar == Scalar::pointer) throw builder.error("a pointer has no highest or lowest value");
  if (type.is_boolean()) return convert(builder, type, ir::boolean(is_highest));
  if (type.is_integer() || type.scalar == Scalar::float8_e8m0fnu) {
    return ir::identity(is_highest ? ir::Combiner::min : ir::Combiner::max, type);
  }
  return ir::broadcast(ir::real(type.element(), is_highest ? largest_finite(type) : -largest_finite(type)), type.lanes);
}

Expr infinity(const Builder& builder, Type type) {
  if (!type.is_float()) throw builder.error("{} has no infinity", type).hint("use T.max_value");
  return ir::identity(ir::Combiner::min, type);
}

}  // namespace tilewright::builder
