// The arithmetic behind every matrix instruction.
//
// One product is summed in float64 and rounded once into its accumulator. That is exact for integers,
// and at least as precise as a tensor core.
#pragma once

#include "sim/models/memory.h"

namespace tilewright::sim {

class Matrix {
 public:
  // All zeros. With `is_tf32`, float32 elements lose their last 13 bits.
  Matrix(int64_t rows, int64_t columns, Scalar type, bool is_tf32 = false);

  Width width() const { return width_; }
  // Positions add up: that of (a + c, b + d) is that of (a, b) plus that of (c, d).
  int64_t position(int64_t row, int64_t column) const { return row * pitch_ + column; }

  // Sets the element at `position_of(i)` to `bits_at(i)`, for each i below `count`.
  template <typename Position, typename Bits>
  void set(int count, Position position_of, Bits bits_at) {
    const auto set_all = [&, values = values_.data(), mask = mask_](auto value_of) {
      for (int index = 0; index < count; ++index) values[position_of(index)] = value_of(bits_at(index) & mask);
    };
    if (table_ != nullptr) return set_all([table = table_](uint64_t bits) { return table[bits]; });
    if (type_ == Scalar::float32) return set_all([](uint64_t bits) { return as_float(bits); });
    set_all([&](uint64_t bits) { return decode(type_, width_.wrap(bits)); });
  }
  uint64_t bits(int64_t position) const {
    return type_ == Scalar::float32 ? bits_of(static_cast<float>(values_[position])) : narrow(values_[position]);
  }

  bool is_defined() const { return origins_.empty(); }
  Origin origin(int64_t position) const { return is_defined() ? 0 : origins_[position]; }
  void undefine(int64_t position, Origin origin);  // An origin of 0 changes nothing.

  // An undefined element of `left` spoils a row, and one of `right` a column.
  void add_product(const Matrix& left, const Matrix& right);

 private:
  uint64_t narrow(double value) const;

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
