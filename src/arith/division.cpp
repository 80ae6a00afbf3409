// Quotients and remainders. An index is a number in mixed radix, and these rules take its digits apart
// and put them together again. A digit has one spelling: x / lower % extent.
//
// With 0 <= e < 8:
//   (8 j + e) / 8  = j               multiples of the divisor leave the dividend
//   (8 j + e) / 64 = j / 8           so do low digits, which cannot carry
//   (8 j + e) % 64 = j % 8 * 8 + e
//   x % 32 / 4     = x / 4 % 8
//   x / 4 % 8 * 4 + x % 4 = x % 32
//
// Every dividend here is exact, and every constant divisor positive.
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

std::optional<int64_t> product_within(int64_t left, int64_t right, ir::Type type) {
  const Interval product = Interval{left, left} * Interval{right, right};
  return fits(product, type) && product.min == product.max ? std::optional(product.min) : std::nullopt;
}

// Whether each term of `part`, times `factor`, is a term of `form`.
bool contains(const LinearForm& form, const LinearForm& part, int64_t factor) {
  return !part.terms.empty() && std::ranges::all_of(part.terms, [&](const Term& term) {
    const int64_t wanted = wrapping_multiply(term.coefficient, factor);
    return wanted != 0 && coefficient_of(form, term.atom) == wanted;
  });
}

// The product without one of its factors, or nothing if it has no such factor.
Expr without_factor(const Expr& product, const Expr& factor) {
  if (ir::same(product, factor)) return ir::integer(product.type(), 1);
  if (!product.is(ExprKind::multiply)) return {};
  for (const size_t side : {0, 1}) {
    const Expr rest = without_factor(product.operand(side), factor);
    if (rest.defined()) return rest * product.operand(1 - side);
  }
  return {};
}

bool is_digit(const Expr& atom) { return atom.is(ExprKind::floor_divide) || atom.is(ExprKind::floor_modulo); }
bool merges_bits(const Expr& atom) { return atom.is(ExprKind::bit_xor) || atom.is(ExprKind::bit_or); }
int64_t common_factor(const LinearForm& form, int64_t divisor) {
  return std::gcd(std::gcd(common_coefficient(form), magnitude(form.constant)), divisor);
}

}  // namespace

LinearForm Reasoner::division(const Expr& value) {
  const ir::Type type = value.type();
  const LinearForm dividend = form_of(value.operand(0));
  const LinearForm divisor = form_of(value.operand(1));
  const auto unchanged = [&] {
    const Expr result = ir::binary(value->kind, build(dividend, type), build(divisor, type));
    return result.is(value->kind) ? atom_form(result) : linear_form(result);
  };
  ExprKind kind = value->kind;
  if (kind == ExprKind::truncate_divide || kind == ExprKind::truncate_modulo) {
    if (!is_non_negative(exact(dividend, type)) || !is_non_negative(exact(divisor, type))) return unchanged();
    kind = kind == ExprKind::truncate_divide ? ExprKind::floor_divide : ExprKind::floor_modulo;
  }
  if (!divisor.terms.empty()) return symbolic_division(kind, exact(dividend, type), exact(divisor, type), type);
  return divisor.constant > 0 ? constant_division(kind, dividend, divisor.constant, type) : unchanged();
}

// (a n + r) / n = a, if 0 <= r < n.
LinearForm Reasoner::symbolic_division(ExprKind kind, const LinearForm& dividend, const LinearForm& divisor,
                                       ir::Type type) {
  const Expr factor = build(divisor, type);
  LinearForm multiples;
  LinearForm rest = constant_form(dividend.constant);
  for (const Term& term : dividend.terms) {
    const Expr cofactor = without_factor(term.atom, factor);
    // The product has to be a true multiple, which one that has wrapped is not.
    if (cofactor.defined() && summarize(term.atom).origin != Origin::data) {
      add_scaled(multiples, linear_form(cofactor), term.coefficient);
    } else {
      rest.terms.push_back(term);
    }
  }
  if (LinearForm excess = rest; add_scaled(excess, divisor, -1) && is_non_negative(rest) && is_negative(excess)) {
    return kind == ExprKind::floor_divide ? multiples : rest;
  }
  return atom_form(ir::binary(kind, build(dividend, type), factor));
}

// The dividend need not be exact.
LinearForm Reasoner::constant_division(ExprKind kind, const LinearForm& dividend, int64_t divisor, ir::Type type) {
  const auto divide = [&](const LinearForm& form) {
    if (kind == ExprKind::floor_divide) return quotient(exact(form, type), divisor, type);
    // The low bits of a sum are right even if it wraps.
    const bool wraps = is_power_of_two(divisor) && !is_exact(form, type);
    return remainder(exact(wraps ? without_multiples(form, divisor) : form, type), divisor, type);
  };
  LinearForm result = divide(dividend);
  if (cost(result) > 0 && has_definitions(dividend)) {
    if (LinearForm other = divide(expanded(dividend, type)); cost(other) < cost(result)) return other;
  }
  return result;
}

LinearForm Reasoner::quotient(const LinearForm& dividend, int64_t divisor, ir::Type type) {
  LinearForm whole = constant_form(floor_divide(dividend.constant, divisor));
  LinearForm rest = constant_form(floor_modulo(dividend.constant, divisor));
  for (const Term& term : dividend.terms) {
    if (term.coefficient % divisor == 0) {
      whole.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.terms.push_back(term);
    }
  }
  if (rest.terms.empty()) return whole;
  if (whole.terms.empty() && whole.constant == 0) return reduced_quotient(dividend, divisor, type);

  // Rounding a negative dividend down takes extra instructions, unless it is a shift.
  const auto turns_negative = [&] {
    const Interval range = summarize(rest).range;
    return range.min < 0 && floor_divide(range.min, divisor) != floor_divide(range.max, divisor) &&
           is_non_negative(dividend) && !is_non_negative(rest);
  };
  if (!stays_exact(rest, dividend, type) || (!is_power_of_two(divisor) && turns_negative())) {
    return reduced_quotient(dividend, divisor, type);
  }
  add_scaled(whole, reduced_quotient(std::move(rest), divisor, type));
  return whole;
}

LinearForm Reasoner::reduced_quotient(LinearForm dividend, int64_t divisor, ir::Type type) {
  if (auto parts = split(dividend, divisor)) {
    LinearForm& high = parts->high;
    if (high.terms.empty()) return constant_form(floor_divide(high.constant, divisor));
    const int64_t common = common_factor(high, divisor);
    if (common > 1 || !parts->low.terms.empty() || (high.constant == 0 && dividend.constant != 0)) {
      high = divided(std::move(high), common);
      if (is_exact(high, type)) return quotient(high, divisor / common, type);
    }
  }
  if (type == Scalar::int64 && fits({divisor, divisor}, Scalar::int32)) {
    if (const auto narrow = narrowed(dividend)) return widened(quotient(*narrow, divisor, Scalar::int32));
  }

  if (is_offset_atom(dividend)) {
    const Expr& atom = dividend.terms[0].atom;
    if (const auto inner = constant_divisor(atom, ExprKind::floor_divide)) {
      const LinearForm number = exact_form(atom.operand(0));
      LinearForm merged = number;
      const auto both = product_within(*inner, divisor, type);
      if (both && add_scaled(merged, constant_form(dividend.constant), *inner) && stays_exact(merged, number, type)) {
        return quotient(merged, *both, type);
      }
    }
    const auto modulus = constant_divisor(atom, ExprKind::floor_modulo);
    if (modulus && *modulus % divisor == 0 && dividend.constant == 0) {
      return remainder(exact(quotient(exact_form(atom.operand(0)), divisor, type), type), *modulus / divisor, type);
    }
    if (merges_bits(atom) && is_power_of_two(divisor) && dividend.constant == 0) {
      for (const size_t side : {0, 1}) {
        if (!covers({0, divisor - 1}, summarize(atom.operand(side)).range)) continue;
        return quotient(exact_form(atom.operand(1 - side)), divisor, type);
      }
    }
  }
  return atom_form(build(dividend, type) / ir::integer(type, divisor));
}

LinearForm Reasoner::without_multiples(const LinearForm& form, int64_t divisor) {
  LinearForm rest = constant_form(floor_modulo(form.constant, divisor));
  for (const Term& term : form.terms) {
    if (term.coefficient % divisor != 0 && summarize(term).divisor % divisor != 0) rest.terms.push_back(term);
  }
  return rest;
}

LinearForm Reasoner::remainder(const LinearForm& dividend, int64_t divisor, ir::Type type) {
  LinearForm rest = without_multiples(dividend, divisor);
  if (rest.terms.empty()) return rest;
  if (!is_power_of_two(divisor)) {
    // As for the quotient, a dividend that is not negative is cheaper.
    const Summary summary = summarize(rest);
    if (summary.range.min < 0 && summary.origin == Origin::fixed && fits(summary.range, Scalar::int32)) {
      add_scaled(rest, constant_form(ceil_divide(-summary.range.min, divisor)), divisor);
    }
  }
  return reduced_remainder(stays_exact(rest, dividend, type) ? rest : dividend, divisor, type);
}

LinearForm Reasoner::reduced_remainder(const LinearForm& dividend, int64_t divisor, ir::Type type) {
  if (auto parts = split(dividend, divisor)) {
    if (parts->unit == divisor) return std::move(parts->low);
    const int64_t common = common_factor(parts->high, divisor);
    const LinearForm high = divided(parts->high, common);
    if ((common > 1 || !parts->low.terms.empty()) && is_exact(high, type)) {
      add_scaled(parts->low, remainder(high, divisor / common, type), common);
      return std::move(parts->low);
    }
  }
  if (type == Scalar::int64 && fits({divisor, divisor}, Scalar::int32)) {
    if (const auto narrow = narrowed(dividend)) return widened(remainder(*narrow, divisor, Scalar::int32));
  }

  for (const Term& term : dividend.terms) {
    // An inner remainder is needless if all that it takes away is a multiple of the divisor.
    const auto modulus = constant_divisor(term.atom, ExprKind::floor_modulo);
    const auto period = modulus ? product_within(*modulus, term.coefficient, Scalar::int64) : std::nullopt;
    if (!period || *period % divisor != 0) continue;
    LinearForm unwrapped = dividend;
    add_term(unwrapped, term.atom, -term.coefficient);
    if (add_scaled(unwrapped, exact_form(term.atom.operand(0)), term.coefficient) &&
        stays_exact(unwrapped, dividend, type)) {
      return remainder(unwrapped, divisor, type);
    }
  }
  if (is_offset_atom(dividend) && dividend.constant == 0 && is_power_of_two(divisor)) {
    const Expr& atom = dividend.terms[0].atom;
    for (const size_t side : {0, 1}) {
      if (!merges_bits(atom) || summarize(atom.operand(side)).divisor % divisor != 0) continue;
      return remainder(exact_form(atom.operand(1 - side)), divisor, type);
    }
  }
  return atom_form(build(dividend, type) % ir::integer(type, divisor));
}

// Applies x = x / m * m + x % m to one digit of the form, in whichever direction leaves fewer terms.
bool Reasoner::recombine_once(LinearForm& form, ir::Type type) {
  for (size_t index = 0; index < form.terms.size(); ++index) {
    if (!is_digit(form.terms[index].atom)) continue;
    const auto [atom, coefficient] = form.terms[index];
    const auto radix = constant_divisor(atom, atom->kind);
    if (!radix || magnitude(coefficient) > range_of(Scalar::int32).max * int64_t{1024}) continue;
    const auto replace = [&form, &atom = atom, coefficient = coefficient](const LinearForm& value, int64_t factor) {
      LinearForm result = form;
      add_term(result, atom, -coefficient);
      add_scaled(result, value, factor);
      if (cost(result) >= cost(form)) return false;
      form = std::move(result);
      return true;
    };

    if (atom.is(ExprKind::floor_divide)) {
      if (coefficient % *radix != 0) continue;
      LinearForm number = exact_form(atom.operand(0));
      if (!contains(form, number, -coefficient / *radix)) continue;
      add_scaled(number, remainder(number, *radix, type), -1);
      if (replace(number, coefficient / *radix)) return true;
      continue;
    }

    const int64_t next_place = wrapping_multiply(coefficient, *radix);
    const bool has_partner = std::ranges::any_of(form.terms, [&, coefficient = coefficient](const Term& other) {
      return is_digit(other.atom) ? other.coefficient == next_place : other.coefficient == -coefficient;
    });
    if (!has_partner) continue;
    const LinearForm number = exact_form(atom.operand(0));
    const LinearForm upper = quotient(number, *radix, type);
    if (contains(form, upper, next_place) || contains(form, number, -coefficient)) {
      LinearForm digit = number;
      add_scaled(digit, upper, -*radix);
      if (replace(digit, coefficient)) return true;
    }
    for (const Term& other : form.terms) {
      const auto next_radix = constant_divisor(other.atom, ExprKind::floor_modulo);
      const auto both = next_radix ? product_within(*radix, *next_radix, type) : std::nullopt;
      if (other.coefficient != next_place || !both) continue;
      const LinearForm next_digit = remainder(exact(upper, type), *next_radix, type);
      if (!contains(form, next_digit, next_place)) continue;
      LinearForm digit = remainder(number, *both, type);
      add_scaled(digit, next_digit, -*radix);
      if (replace(digit, coefficient)) return true;
    }
  }
  return false;
}

void Reasoner::recombine(LinearForm& form, ir::Type type) {
  while (recombine_once(form, type)) wrap(form, type);
  if (type != Scalar::int64) return;

  // The identities hold over the mathematical integers, so also for digits that were widened one by one.
  LinearForm narrow;
  LinearForm rest = constant_form(form.constant);
  for (const Term& term : form.terms) {
    if (is_widening(term.atom)) {
      narrow.terms.push_back({term.atom.operand(0), term.coefficient});
    } else {
      rest.terms.push_back(term);
    }
  }
  if (!recombine_once(narrow, Scalar::int32)) return;
  add_scaled(rest, widened(narrow));
  form = std::move(rest);
  recombine(form, type);
}

}  // namespace tilewright::arith
