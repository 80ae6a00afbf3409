#include "targets/cuda/passes/product.h"

#include "ir/make.h"

namespace tilewright::cuda {

std::vector<ir::Expr> Operand::element(const ir::Expr& outer, const ir::Expr& k) const {
  std::vector<ir::Expr> indices = region.starts;
  indices.end()[-2] = indices.end()[-2] + (is_k_major ? outer : k);
  indices.end()[-1] = indices.end()[-1] + (is_k_major ? k : outer);
  return indices;
}

Product::Product(const ir::Op& op)
    : left{op.regions[0], !op.attributes.flag("transpose_a")},
      right{op.regions[1], op.attributes.flag("transpose_b")},
      result{op.regions[2]},
      rows(left.outer_extent()),
      columns(right.outer_extent()),
      depth(left.depth()) {}

}  // namespace tilewright::cuda
