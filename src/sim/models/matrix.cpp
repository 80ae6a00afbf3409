#include "sim/models/matrix.h"

#include "support/integer.h"

namespace tilewright::sim {
namespace {

constexpr int strip = 8;  // Columns that are summed together, in vector registers.

// Most of a large kernel's time goes here, so it is also compiled for wider vectors. The results are the same.
// The loader chooses the copy before TSan has started, which that cannot survive.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default")]]
#endif
void add_row_product(double* __restrict sums, const double* row, const double* right, int64_t depth, int64_t pitch) {
  for (int64_t first = 0; first < pitch; first += strip) {
    std::array<double, strip> totals{};
    for (int64_t step = 0; step < depth; ++step) {
#pragma GCC unroll 8
      for (int column = 0; column < strip; ++column) totals[column] += row[step] * right[step * pitch + first + column];
    }
#pragma GCC unroll 8
    for (int column = 0; column < strip; ++column) sums[first + column] += totals[column];
  }
}

}  // namespace

Matrix::Matrix(int64_t rows, int64_t columns, Scalar type, bool is_tf32)
    : rows_(rows),
      columns_(columns),
      pitch_(round_up(columns, strip)),
      type_(type),
      width_(type),
      mask_(is_tf32 && type == Scalar::float32 ? 0xFFFFE000 : width_.mask()),
      table_(value_table(type)),
      values_(rows * pitch_) {}

uint64_t Matrix::narrow(double value) const {
  return ir::Type(type_).is_float() ? encode(type_, value) : width_.wrap(encode(Scalar::int64, value));
}

void Matrix::undefine(int64_t position, Origin origin) {
  if (origin == 0) return;
  origins_.resize(values_.size());
  if (origins_[position] == 0) origins_[position] = origin;
}

void Matrix::add_product(const Matrix& left, const Matrix& right) {
  for (int64_t row = 0; row < rows_; ++row) {
    add_row_product(values_.data() + row * pitch_, left.values_.data() + row * left.pitch_, right.values_.data(),
                    right.rows_, pitch_);
  }
  if (left.is_defined() && right.is_defined()) return;
  std::vector<Origin> of_rows(rows_);
  std::vector<Origin> of_columns(columns_);
  for (int64_t step = 0; step < right.rows_; ++step) {
    for (int64_t row = 0; row < rows_; ++row)
      of_rows[row] = std::max(of_rows[row], left.origin(left.position(row, step)));
    for (int64_t column = 0; column < columns_; ++column) {
      of_columns[column] = std::max(of_columns[column], right.origin(right.position(step, column)));
    }
  }
  for (int64_t row = 0; row < rows_; ++row) {
    for (int64_t column = 0; column < columns_; ++column) {
      undefine(position(row, column), std::max(of_rows[row], of_columns[column]));
    }
  }
}

}  // namespace tilewright::sim
