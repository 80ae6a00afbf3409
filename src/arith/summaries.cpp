// The range, the divisor and the origin of an expression, computed from those of its operands.
#include <bit>
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;

Summary unknown(ir::Type type) { return {range_of(type)}; }
Summary of_constant(int64_t value) { return {{value, value}, magnitude(value), Origin::fixed}; }
int64_t power_of_two_in(int64_t divisor) { return divisor & -divisor; }

// A divisor of the product of multiples of these.
int64_t multiply_divisors(int64_t left, int64_t right) {
  int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? std::max(left, right) : product;
}

Summary sum_of(const Summary& left, const Summary& right) {
  return {left.range + right.range, std::gcd(left.divisor, right.divisor), std::max(left.origin, right.origin)};
}

Summary product_of(const Summary& left, const Summary& right) {
  return {left.range * right.range, multiply_divisors(left.divisor, right.divisor),
          std::max(left.origin, right.origin)};
}

Summary either_of(const Summary& left, const Summary& right, Interval range) {
  return {range, std::gcd(left.divisor, right.divisor), std::max(left.origin, right.origin)};
}

// What a machine word holds of a mathematical value. Only the low bits survive wrapping.
Summary stored_in(ir::Type type, Summary value, bool is_exact) {
  if (!is_exact) return {range_of(type), power_of_two_in(value.divisor), Origin::data};
  value.range = intersect(range_of(type), value.range);
  return value;
}

// Long strides are round numbers, and the multipliers of hashes and random generators are not.
bool is_likely_stride(int64_t factor, ir::Type type) {
  const int bits = type == ir::Scalar::int32 ? 12 : 24;
  return factor <= int64_t{1} << (2 * bits) && factor / power_of_two_in(factor) < int64_t{1} << bits;
}

bool survives_cast(Interval range, const Expr& cast) {
  const bool is_signed = cast.type().is_signed() && cast.operand(0).type().is_signed();
  return covers(range_of(cast.type()), range) && (is_signed || range.min >= 0);
}

// The range of the non-negative values with no more bits than `value`.
Interval as_wide_as(int64_t value) {
  return {0, static_cast<int64_t>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(value))) - 1)};
}

Summary of_bitwise(const Expr& value, const Summary& left, const Summary& right) {
  Summary result = either_of(left, right, range_of(value.type()));
  result.divisor = power_of_two_in(result.divisor);
  if (value.is(ExprKind::bit_and)) {
    for (const Summary* side : {&left, &right}) {
      if (side->range.min >= 0) result.range = intersect(result.range, {0, side->range.max});
      result.divisor = std::max(result.divisor, power_of_two_in(side->divisor));
    }
  } else if (left.range.min >= 0 && right.range.min >= 0) {
    result.range = as_wide_as(std::max(left.range.max, right.range.max));
  } else {
    result.origin = Origin::data;
  }
  return result;
}

Summary of_shift(const Expr& value, const Summary& shifted, const Summary& distance) {
  const ir::Type type = value.type();
  if (!covers({0, std::min(type.scalar_bits() - 1, 62)}, distance.range)) return unknown(type);
  const auto [least, most] = distance.range;
  if (value.is(ExprKind::shift_left)) {
    const Summary product =
        product_of(shifted, {{int64_t{1} << least, int64_t{1} << most}, int64_t{1} << least, distance.origin});
    return stored_in(type, product, fits(product.range, type));
  }
  const auto [low, high] = shifted.range;
  if (low < 0 && !type.is_signed()) return unknown(type);
  return {{std::min(low >> least, low >> most), std::max(high >> least, high >> most)},
          std::max<int64_t>(power_of_two_in(shifted.divisor) >> most, 1),
          std::max(shifted.origin, distance.origin)};
}

// Each of the range and the divisor can sharpen the other.
Summary sharpened(Summary summary) {
  Interval& range = summary.range;
  if (summary.divisor == 0) {
    range = {0, 0};
  } else if (summary.divisor > 1) {
    const int64_t below = floor_modulo(range.min, summary.divisor);
    const Interval inward{below == 0 ? 0 : summary.divisor - below, -floor_modulo(range.max, summary.divisor)};
    range = intersect(range, range + inward);
  }
  if (range.min == range.max && range.min >= 0) summary.divisor = range.min;
  return summary;
}

}  // namespace

Summary Reasoner::summarize(const Expr& value) {
  const ir::Type type = value.type();
  if (!is_countable(type)) return {};
  if (value.is(ExprKind::constant)) {
    Summary summary = of_constant(value->integer);
    if (value->integer < 0 && !type.is_signed()) summary.divisor = power_of_two_in(summary.divisor);
    return summary;
  }
  Summary summary = summarize_node(value);
  if (const Fact* fact = known_.find(value)) {
    summary.range = intersect(summary.range, fact->summary.range);
    const int64_t common = std::gcd(summary.divisor, fact->summary.divisor);
    if (common != 0) summary.divisor = multiply_divisors(summary.divisor / common, fact->summary.divisor);
    if (value.is(ExprKind::variable)) summary.origin = fact->summary.origin;
  }
  return sharpened(summary);
}

Summary Reasoner::summarize_node(const Expr& value) {
  const ir::Type type = value.type();
  if (type.is_boolean()) return {{0, 1}, 1, Origin::fixed};
  const auto operand = [&](size_t index) { return summarize(value.operand(index)); };
  switch (value->kind) {
    case ExprKind::multiply:
      if (!value.operand(0).is(ExprKind::constant) && !value.operand(1).is(ExprKind::constant)) {
        const Summary product = product_of(operand(0), operand(1));
        return stored_in(type, product,
                         fits(product.range, type) || (product.origin == Origin::sized && is_index(type)));
      }
      [[fallthrough]];
    case ExprKind::add:
    case ExprKind::subtract:
    case ExprKind::negate: {
      bool is_exact = false;
      return summarize_machine(linear_form(value), type, is_exact);
    }
    case ExprKind::cast: {
      if (!is_countable(value.operand(0).type())) return unknown(type);
      const Summary source = operand(0);
      return stored_in(type, source, survives_cast(source.range, value));
    }
    case ExprKind::floor_divide:
    case ExprKind::floor_modulo:
    case ExprKind::truncate_divide:
    case ExprKind::truncate_modulo: {
      if (value.operand(1).is(ExprKind::constant)) return summarize_division(value);
      for (const auto& [division, summary] : divisions_) {
        if (ir::same(division, value)) return summary;
      }
      const Summary summary = summarize_division(value);
      if (!is_checking_divisor_) divisions_.emplace_back(value, summary);
      return summary;
    }
    case ExprKind::minimum:
    case ExprKind::maximum: {
      const Summary left = operand(0);
      const Summary right = operand(1);
      const Interval outer = hull(left.range, right.range);
      if (outer.min < 0 && !type.is_signed()) return unknown(type);
      return either_of(left, right,
                       value.is(ExprKind::minimum) ? Interval{outer.min, std::min(left.range.max, right.range.max)}
                                                   : Interval{std::max(left.range.min, right.range.min), outer.max});
    }
    case ExprKind::select: {
      const Summary left = operand(1);
      const Summary right = operand(2);
      return either_of(left, right, hull(left.range, right.range));
    }
    case ExprKind::bit_and:
    case ExprKind::bit_or:
    case ExprKind::bit_xor: return of_bitwise(value, operand(0), operand(1));
    case ExprKind::shift_left:
    case ExprKind::shift_right: return of_shift(value, operand(0), operand(1));
    case ExprKind::call:
      if (value->name != "popcount" && value->name != "count_leading_zeros") return unknown(type);
      return {{0, value.operand(0).type().scalar_bits()}};
    default: return unknown(type);
  }
}

Summary Reasoner::summarize_division(const Expr& value) {
  const ir::Type type = value.type();
  Summary dividend = summarize(value.operand(0));
  Summary divisor = summarize(value.operand(1));
  if (!value.operand(1).is(ExprKind::constant) && !is_checking_divisor_) {
    is_checking_divisor_ = true;
    if (divisor.range.min < 1 && is_at_least(value.operand(1), 1)) divisor.range = intersect(divisor.range, {1});
    if (dividend.range.min < 0 && is_at_least(value.operand(0), 0)) dividend.range = intersect(dividend.range, {0});
    is_checking_divisor_ = false;
  }
  if (divisor.range.min < 1) return unknown(type);  // Dividing by zero may give anything.

  const auto [low, high] = dividend.range;
  const auto [least, most] = divisor.range;
  const Origin origin = std::max(dividend.origin, divisor.origin);
  const bool truncates = value.is(ExprKind::truncate_divide) || value.is(ExprKind::truncate_modulo);
  if (low < 0 && !type.is_signed()) dividend.divisor = 1;
  if (value.is(ExprKind::floor_modulo) || value.is(ExprKind::truncate_modulo)) {
    const Interval range{truncates && low < 0 ? 1 - most : 0, low >= 0 ? std::min(high, most - 1) : most - 1};
    return {range, std::gcd(dividend.divisor, divisor.divisor),
            origin == Origin::sized && divisor.origin == Origin::fixed ? Origin::fixed : origin};
  }
  if (low < 0 && !type.is_signed()) return unknown(type);
  const auto divide = [&](int64_t left, int64_t right) { return truncates ? left / right : floor_divide(left, right); };
  return {{divide(low, low < 0 ? least : most), divide(high, high < 0 ? most : least)},
          least == most && dividend.divisor % least == 0 ? dividend.divisor / least : 1,
          origin};
}

Summary Reasoner::summarize(const Term& term) {
  const Summary atom = summarize(term.atom);
  return term.coefficient == 1 ? atom : product_of(atom, of_constant(term.coefficient));
}

Summary Reasoner::summarize(const LinearForm& form) {
  Summary total = of_constant(form.constant);
  for (const Term& term : form.terms) total = sum_of(total, summarize(term));
  return total;
}

// A sum of sizes and indices is taken not to overflow, unless its constants make it more likely a hash
// than an offset.
Summary Reasoner::summarize_machine(const LinearForm& form, ir::Type type, bool& is_exact) {
  const int64_t largest_offset = int64_t{1} << (type == ir::Scalar::int32 ? 30 : 54);
  Summary total = of_constant(form.constant);
  Interval fixed_part = total.range;
  bool is_offset = is_index(type);
  for (const Term& term : form.terms) {
    const Summary part = summarize(term);
    total = sum_of(total, part);
    if (part.origin == Origin::fixed) {
      fixed_part = fixed_part + part.range;
    } else if (!is_likely_stride(magnitude(term.coefficient), type)) {
      is_offset = false;
    }
  }
  is_offset = is_offset && total.origin == Origin::sized && covers({-largest_offset, largest_offset}, fixed_part);
  is_exact = is_offset || fits(total.range, type);
  return stored_in(type, total, is_exact);
}

bool Reasoner::is_exact(const LinearForm& form, ir::Type type) {
  if (is_offset_atom(form) && form.constant == 0) return true;
  const Interval limits = range_of(type);
  const auto is_too_large = [&](int64_t value) { return value < limits.min || value > limits.max; };
  if (is_too_large(form.constant)) return false;
  if (form.terms.empty()) return true;
  for (const Term& term : form.terms) {
    if (is_too_large(term.coefficient)) return false;
  }
  bool result = false;
  summarize_machine(form, type, result);
  return result;
}

// Whether `form` is exact, given that `original` is: at each end, it is either within the type by its
// range, or no further out than the original. Sizes are taken to leave room for small constants.
bool Reasoner::stays_exact(const LinearForm& form, const LinearForm& original, ir::Type type) {
  constexpr int64_t room = 1 << 16;
  const Interval range = summarize(form).range;
  if (!is_exact(form, type)) return false;
  if (fits(range, type) || type == ir::Scalar::int64) return true;
  LinearForm growth = form;
  if (!add_scaled(growth, original, -1)) return false;
  const Interval change = summarize(growth).range;
  const Interval limits = range_of(type);
  return (range.max <= limits.max + room || change.max <= room) &&
         (range.min >= limits.min - room || change.min >= -room);
}

bool Reasoner::keeps_value(const Expr& cast) {
  if (!cast.is(ExprKind::cast) || !is_countable(cast.type()) || !is_countable(cast.operand(0).type())) return false;
  return is_widening(cast) || survives_cast(summarize(cast.operand(0)).range, cast);
}

// The split with the largest unit above 1 that divides `multiple`, which is 0 if any unit will do.
std::optional<Split> Reasoner::split(const LinearForm& form, int64_t multiple) {
  std::vector<Summary> parts;
  std::vector<int64_t> steps{multiple};
  parts.reserve(form.terms.size());
  for (const Term& term : form.terms) {
    parts.push_back(summarize(term));
    steps.push_back(std::gcd(parts.back().divisor, multiple));
  }
  std::ranges::sort(steps, std::greater{});

  int64_t unit = 0;
  for (const int64_t step : steps) {
    if (std::gcd(unit, step) == unit) continue;
    unit = std::gcd(unit, step);
    if (unit == 1) break;
    Interval low{form.constant, form.constant};
    for (const Summary& part : parts) {
      if (part.divisor % unit != 0) low = low + part.range;
    }
    constexpr int64_t limit = int64_t{1} << 61;  // Keeps the arithmetic below from overflowing.
    if (unit > limit || !covers({-limit, limit}, low) || magnitude(form.constant) > limit) continue;
    if (floor_divide(low.min, unit) != floor_divide(low.max, unit)) continue;

    const int64_t carried = floor_divide(low.min, unit) * unit;
    Split result{unit, constant_form(carried), constant_form(form.constant - carried)};
    for (size_t index = 0; index < parts.size(); ++index) {
      (parts[index].divisor % unit == 0 ? result.high : result.low).terms.push_back(form.terms[index]);
    }
    return result;
  }
  return std::nullopt;
}

}  // namespace tilewright::arith
