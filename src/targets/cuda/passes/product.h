#pragma once

#include "ir/op.h"

namespace tilewright::cuda {

// One operand of a product, addressed as (M or N, K) however it is stored.
struct Operand {
  ir::Region region;
  bool is_k_major = true;  // K is the last axis.

  ir::Type type() const { return region.buffer->element; }
  bool lies_in(ir::Space space) const { return region.buffer->space == space; }
  int64_t outer_extent() const { return region.extents.end()[is_k_major ? -2 : -1]->integer; }
  int64_t depth() const { return region.extents.end()[is_k_major ? -1 : -2]->integer; }
  std::vector<ir::Expr> element(const ir::Expr& outer, const ir::Expr& k) const;
};

// A `gemm` or `group_gemm` statement, read.
struct Product {
  explicit Product(const ir::Op& op);

  Operand left;
  Operand right;
  Operand result;  // Addressed as (M, N).
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

}  // namespace tilewright::cuda
