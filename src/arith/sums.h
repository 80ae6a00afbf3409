// Working with linear forms. Nothing here needs facts.
#pragma once

#include "arith/linear.h"

namespace tilewright::arith {

inline LinearForm constant_form(int64_t value) { return {{}, value}; }
inline LinearForm single_term(ir::Expr atom) { return {{{std::move(atom), 1}}, 0}; }
// Whether the form is one atom, perhaps with a constant added.
inline bool is_offset_atom(const LinearForm& form) { return form.terms.size() == 1 && form.terms[0].coefficient == 1; }

// These two wrap at 64 bits, which is right for machine integers. They return false if they did, which
// is wrong for mathematical ones.
bool add_term(LinearForm& form, const ir::Expr& atom, int64_t coefficient);
bool add_scaled(LinearForm& form, const LinearForm& other, int64_t factor = 1);

LinearForm scaled(const LinearForm& form, int64_t factor);
LinearForm divided(LinearForm form, int64_t factor);  // The coefficients exactly, and the constant rounding down.
void wrap(LinearForm& form, ir::Type type);           // To coefficients that the type holds.

int64_t coefficient_of(const LinearForm& form, const ir::Expr& atom);
int64_t common_coefficient(const LinearForm& form);  // The gcd of the coefficients; 0 if there are none.

// The absolute value, or for the one value that has none, its largest divisor that does.
int64_t magnitude(int64_t value);
int64_t wrapping_multiply(int64_t left, int64_t right);

// The number of operations that it takes to compute.
int cost(const ir::Expr& value);
int cost(const LinearForm& form);

// The divisor, if `value` is of this kind and divides by a positive constant.
std::optional<int64_t> constant_divisor(const ir::Expr& value, ir::ExprKind kind);

}  // namespace tilewright::arith
