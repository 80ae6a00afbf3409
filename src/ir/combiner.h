// How reductions, scans and atomics join two values. Statements name one in their `combiner` attribute.
#pragma once

#include "ir/op.h"

namespace tilewright::ir {

// The plain minimum and maximum ignore NaN. The `abs_` ones take the magnitude of each element.
enum class Combiner : uint8_t {
  sum,
  min,
  max,
  min_nan,
  max_nan,
  abs_sum,
  abs_max,
  abs_max_nan,
  bit_and,
  bit_or,
  bit_xor
};

std::string to_string(Combiner combiner);  // The enumerator's name.
std::optional<Combiner> parse_combiner(std::string_view name);
Combiner combiner_of(const Op& op);

// What an element contributes: itself or its magnitude.
Expr contribution(Combiner combiner, const Expr& element);
// Joins contributions and partial results.
Expr combine(Combiner combiner, const Expr& left, const Expr& right);
Expr identity(Combiner combiner, Type type);

}  // namespace tilewright::ir
