// The language's scalar rules: conversions, operators and mathematical functions. Constants fold.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// Refuses an expression past the limits on depth and size.
Expr bounded(const Builder& builder, Expr value);

// What a store or T.cast does. A scalar fills every lane of a vector.
Expr convert(const Builder& builder, Type type, const Expr& value);
// `mode` is "rn", "rz", "ru" (or "rp"), "rd" (or "rm"), or "rs" with random bits.
Expr convert_rounding(const Builder& builder, Type type, const Expr& value, const std::string& mode,
                      const std::optional<Expr>& random_bits);
Expr reinterpret_bits(const Builder& builder, Type type, const Expr& value);
Expr truth(const Builder& builder, const Expr& value);
// An int32, or an int64 if it is that wide. `what` names it in the error.
Expr whole_number(const Builder& builder, const Expr& value, std::string_view what);
int64_t constant_number(const Builder& builder, const Expr& value, std::string_view what);
// Looks through named values. Gives `value` itself unless that makes it a constant.
Expr constant_if_possible(const Builder& builder, const Expr& value);

Type common_type(const Builder& builder, Type left, Type right);
Expr apply_unary(const Builder& builder, ExprKind kind, const Expr& value);
Expr apply_binary(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right);
// The same where one side is a Python integer. In a bitwise operation it takes the other side's type, if it fits.
Expr apply_with_literal(const Builder& builder, ExprKind kind, const Expr& left, const Expr& right, bool is_left);
Expr ceiling_divide(const Builder& builder, const Expr& value, const Expr& divisor);
// Only the chosen arm's effects happen.
Expr choose(const Builder& builder, const Expr& condition, const Expr& if_true, const Expr& if_false);
// Both arms' effects happen, so that every lane of a warp takes part in a shuffle.
Expr choose_from_both(Builder& builder, const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr pack_lanes(const Builder& builder, const Exprs& lanes);
Expr extract_lane(const Builder& builder, const Expr& vector, const Expr& index);

// A function of ir/math_functions.h, or "sigmoid", "clamp", "first_set_bit" or "nth_set_bit". `rounding` is for the
// "ieee_" ones.
Expr apply_function(const Builder& builder, const std::string& name, Exprs arguments,
                    const std::string& rounding = "rn");
Expr extreme_value(const Builder& builder, Type type, bool is_highest);  // Finite.
Expr infinity(const Builder& builder, Type type);

}  // namespace tilewright::builder
