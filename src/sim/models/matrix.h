// The arithmetic behind every matrix instruction.
//
// One product is summed in float64 and rounded once into its accumulator. That is exact for integers,
// and at least as precise as a tensor core.
#pragma once

#include "sim/machine/memory.h"

namespace tilewright::sim {

class Matrix {
 public:
  // All zeros. With `is_tf32`, float32 elements lose their last 13 bits.
  Matrix(int64_t rows, int64_t columns, Scalar type, bool is_tf32 = false);

  Width width() const { return width_; }
  void set(int64_t row, int64_t column, uint64_t bits, Origin origin) {
    const int64_t index = row * pitch_ + column;
    bits &= mask_;
    if (table_ != nullptr) {
      values_[index] = table_[bits];
    } else {
      values_[index] = type_ == Scalar::float32 ? as_float(bits) : decode(type_, width_.wrap(bits));
    }
    if (origin != 0) undefine(index, origin);
  }
  uint64_t bits(int64_t row, int64_t column) const {
    const double value = values_[row * pitch_ + column];
    return type_ == Scalar::float32 ? bits_of(static_cast<float>(value)) : narrow(value);
  }
  Origin origin(int64_t row, int64_t column) const { return origins_.empty() ? 0 : origins_[row * pitch_ + column]; }

  // An undefined element of `left` spoils a row, and one of `right` a column.
  void add_product(const Matrix& left, const Matrix& right);

 private:
  uint64_t narrow(double value) const;
  void undefine(int64_t index, Origin origin);

  int64_t rows_;
  int64_t columns_;
  int64_t pitch_;
  Scalar type_;
  Width width_;
  uint64_t mask_;
  const float* table_;
  std::vector<double> values_;
  std::vector<Origin> origins_;  // Empty while every element is defined.
};

}  // namespace tilewright::sim
