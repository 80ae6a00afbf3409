// Shifts, masks and swizzles on indices, turned into arithmetic as far as they can be. The same
// operations on data are left as they were written.
#include <bit>
#include <numeric>

#include "arith/reasoner.h"
#include "support/integer.h"

namespace tilewright::arith {

using ir::Expr;
using ir::ExprKind;

LinearForm Reasoner::bitwise(const Expr& value) {
  const ir::Type type = value.type();
  LinearForm left = form_of(value.operand(0));
  LinearForm right = form_of(value.operand(1));
  const bool is_shift = value.is(ExprKind::shift_left) || value.is(ExprKind::shift_right);
  if (!is_shift && left.terms.empty()) std::swap(left, right);

  if (!value->reads_memory && !left.terms.empty()) {
    if (value.is(ExprKind::bit_xor) || value.is(ExprKind::bit_or)) return merge_bits(value->kind, left, right, type);
    const int64_t constant = right.constant;
    const bool is_constant = right.terms.empty() && constant >= 0 && (!is_shift || constant < type.scalar_bits() - 1);
    if (is_constant && value.is(ExprKind::shift_left)) return scaled(left, int64_t{1} << constant);
    if (is_constant && is_non_negative(exact(left, type))) {
      if (is_shift) return constant_division(ExprKind::floor_divide, left, int64_t{1} << constant, type);
      if (constant == 0) return {};
      const int64_t lower = constant & -constant;
      if (constant < range_of(type).max / 2 && is_power_of_two(constant / lower + 1)) {
        const LinearForm upper = constant_division(ExprKind::floor_divide, left, lower, type);
        return scaled(constant_division(ExprKind::floor_modulo, upper, constant / lower + 1, type), lower);
      }
    }
  }
  const Expr result = ir::binary(value->kind, build(left, type), build(right, type));
  return result.is(value->kind) ? atom_form(result) : linear_form(result);
}

// `xor` and `or` leave alone the bits of one side where the other has none. So in a swizzled offset,
// the row and the place within a chunk come out as plain terms: (64 r + 8 c + e) ^ 8 s = 64 r + 8 (c ^ s) + e.
// Only powers of two are involved, so all of this holds for sums that wrap.
LinearForm Reasoner::merge_bits(ExprKind kind, const LinearForm& left, const LinearForm& right, ir::Type type) {
  constexpr int64_t largest_unit = int64_t{1} << 30;
  const std::array sides{&left, &right};
  for (const size_t side : {0, 1}) {
    const LinearForm& form = *sides[side];
    const LinearForm& other = *sides[1 - side];
    if (other.terms.empty() && other.constant == 0) return form;
    if (form.terms.empty()) continue;
    const auto beside = [&](LinearForm untouched, LinearForm touched) {
      wrap(touched, type);
      add_scaled(untouched, merge_bits(kind, touched, other, type));
      return untouched;
    };

    const Summary summary = summarize(other);
    if (auto parts = split(form, std::gcd(summary.divisor, largest_unit))) {
      if (!parts->low.terms.empty()) return beside(std::move(parts->low), std::move(parts->high));
    }
    if (!covers({0, largest_unit - 1}, summary.range)) continue;
    const auto width = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(summary.range.max) + 1));
    if (auto parts = split(form, width); parts && parts->unit == width && !parts->high.terms.empty()) {
      return beside(std::move(parts->high), std::move(parts->low));
    }
  }

  const int64_t common = std::gcd(std::gcd(std::gcd(common_coefficient(left), magnitude(left.constant)),
                                           std::gcd(common_coefficient(right), magnitude(right.constant))),
                                  largest_unit);
  Expr first = build(divided(left, common), type);
  Expr second = build(divided(right, common), type);
  if (ir::same(first, second)) return kind == ExprKind::bit_or ? left : LinearForm{};
  if (left.terms.empty() || (!right.terms.empty() && ir::compare(second, first) < 0)) std::swap(first, second);
  const Expr result = ir::binary(kind, first, second);
  return scaled(result.is(kind) ? atom_form(result) : linear_form(result), common);
}

}  // namespace tilewright::arith
