// The loops over many elements, where a large kernel spends its time. Their results are the same on every host.
#pragma once

#include <span>
#include <string_view>

#include "ir/combiner.h"
#include "ir/type.h"

namespace tilewright::sim::npu {

// These two return false for a type that they have no loop for. Narrowing rounds to even.
bool widen(ir::Scalar type, const uint8_t* elements, std::span<float> values);
bool narrow(ir::Scalar type, std::span<const float> values, uint8_t* elements);
bool transpose(int bits, const uint8_t* elements, int64_t rows, int64_t columns, uint8_t* result);

// Replaces each of the left values. A function of one operand ignores the right ones.
using FloatFunction = void (*)(std::span<float> left, const float* right);
// By its name in targets/ascend/functions.h. Null if it is no function of floats.
FloatFunction find_float_function(std::string_view name);

// The sum, maximum or minimum. The hardware sums in a tree, which float64 stands in for. A NaN wins.
double join_row(ir::Combiner combiner, std::span<const float> values);
void join_columns(ir::Combiner combiner, std::span<const float> values, std::span<double> totals);

struct Extents {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

// sums += left right, all dense. Each sum takes its products in order and rounds after each, so it does not matter
// how a kernel slices the depth.
void add_products(const Extents& extents, const float* left, const float* right, float* sums);

}  // namespace tilewright::sim::npu
