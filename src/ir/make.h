// Building expressions inside the compiler. Integer constants fold, and so do identities such as
// `x + 0`. The language's own conversion rules are the builder's job, not these functions'.
#pragma once

#include "ir/expr.h"

namespace tilewright::ir {

Expr variable(std::string name, Type type = Scalar::int32);
Expr integer(Type type, int64_t value);  // Wraps.
Expr real(Type type, double value);      // `value` must be representable in the type.
Expr boolean(bool value);
Expr zero(Type type);

Expr load(Buffer buffer, std::vector<Expr> indices);
Expr load(Buffer buffer, std::vector<Expr> indices, Type type);
Expr address(Buffer buffer, std::vector<Expr> indices);
Expr cast(Type type, const Expr& value);
Expr reinterpret(Type type, const Expr& value);
Expr unary(ExprKind kind, const Expr& value);
// Integers of different types are converted first: a constant to the other side's type if it
// fits, and otherwise the narrower to the wider.
Expr binary(ExprKind kind, Expr left, Expr right);
Expr select(const Expr& condition, Expr if_true, Expr if_false);
Expr call(std::string function, Type type, std::vector<Expr> arguments);
Expr make_vector(std::vector<Expr> lanes);
Expr broadcast(const Expr& value, int lanes);
Expr lane(const Expr& vector, int index);

// The same kind of node over other operands, folded again.
Expr with_operands(const Expr& original, std::vector<Expr> operands);

Expr operator+(const Expr& left, const Expr& right);
Expr operator-(const Expr& left, const Expr& right);
Expr operator*(const Expr& left, const Expr& right);
Expr operator/(const Expr& left, const Expr& right);  // Rounds down on integers.
Expr operator%(const Expr& left, const Expr& right);
Expr operator^(const Expr& left, const Expr& right);
Expr operator<(const Expr& left, const Expr& right);
Expr operator<=(const Expr& left, const Expr& right);
Expr operator>(const Expr& left, const Expr& right);
Expr operator>=(const Expr& left, const Expr& right);
Expr operator&&(const Expr& left, const Expr& right);
Expr operator||(const Expr& left, const Expr& right);
Expr operator!(const Expr& value);
Expr equal(const Expr& left, const Expr& right);
Expr not_equal(const Expr& left, const Expr& right);
Expr minimum(const Expr& left, const Expr& right);
Expr maximum(const Expr& left, const Expr& right);

bool is_comparison(ExprKind kind);
// A binary operation on two integers of `type`. Nothing where the result is unspecified.
std::optional<int64_t> fold_integers(ExprKind kind, Type type, int64_t left, int64_t right);

}  // namespace tilewright::ir
