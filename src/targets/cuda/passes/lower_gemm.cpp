// Covers a product with tensor-core instructions. select_gemms has made every operand fit.
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/lowering.h"
#include "targets/cuda/passes/mma_layouts.h"
#include "targets/cuda/passes/product.h"

namespace tilewright::cuda {
namespace {

// The descriptor's fields for a panelled tile. `leading` steps to the next panel and `stride` over
// eight rows, except that hardware swaps the two for an unswizzled tile whose K is not contiguous.
void describe(const Operand& operand, std::string_view prefix, const Plan& plan, ir::Attributes& attributes) {
  const layout::StorageLayout storage = plan.storage_layout(operand.region.buffer);
  int64_t leading = storage.panel_size();
  int64_t stride = 8 * storage.panel_bytes;
  if (storage.panel_bytes == layout::chunk_bytes && !operand.is_k_major) std::swap(leading, stride);
  if (storage.panel_bytes != layout::chunk_bytes && operand.is_k_major) leading = 0;  // Not read.
  attributes.set(format("{}_swizzle", prefix), storage.panel_bytes);
  attributes.set(format("{}_leading", prefix), leading);
  attributes.set(format("{}_stride", prefix), stride);
  attributes.set(format("{}_transpose", prefix), operand.is_k_major ? 0 : 1);
}

}  // namespace

ir::Block lower_warp_gemm(const ir::Op& op, Lowering& lowering) {
  const Operand left{op.regions[0], !op.attributes.flag("transpose_a")};
  const ir::Buffer& total = op.regions[2].buffer;
  const WarpSplit split = lowering.plan.warp_splits.at(total);
  const int64_t bands = bands_per_warp(total->shape[0]->integer, split);
  const int64_t tiles = columns_per_warp(total->shape[1]->integer, split) / warp_columns;
  ir::Op nest = counted_loop("band", bands, "unrolled", op.span, [&](const ir::Expr& band) {
    return only(counted_loop("tile", tiles, "unrolled", op.span, [&](const ir::Expr& tile) {
      const ir::Expr row = band * (warp_rows * split.rows);
      const ir::Expr column = tile * warp_columns;
      return only(
          ir::Op(ops::mma,
                 {lowering.register_at(left.region.buffer, left.element(row, op.operands[0])),
                  lowering.register_at(op.regions[1].buffer, {0, column}), lowering.register_at(total, {row, column})},
                 {}, {}, op.span));
    }));
  });
  return only(ir::make_group("gemm", only(std::move(nest)), op.span));
}

ir::Block lower_group_gemm(const ir::Op& op, Lowering& lowering) {
  const Product product(op);
  const ir::Buffer& total = product.result.region.buffer;
  const WarpSplit split = lowering.plan.warp_splits.at(total);
  const int64_t width = columns_per_warp(product.columns, split);
  const int64_t run = instruction_columns(product.columns, split);
  const int64_t step = step_bits / product.left.type().bits();
  const bool has_left_in_registers = product.left.lies_in(ir::Space::fragment);

  ir::Attributes attributes{{"n", run}};
  if (!has_left_in_registers) describe(product.left, "a", lowering.plan, attributes);
  describe(product.right, "b", lowering.plan, attributes);

  const int64_t groups_down = split.rows / warps_per_group;
  const ir::Expr group = lowering.thread / warp_group_size - lowering.layout_of(total).first_thread / warp_group_size;
  const ir::Expr group_row = group % groups_down * (warp_rows * warps_per_group);
  const ir::Expr group_column = group / groups_down % split.columns * width;

  ir::Op fence(ops::wgmma_fence, {}, {}, {}, op.span);
  if (!ir::is_constant(op.operands[0], 1)) fence.regions.push_back(ir::whole(lowering.registers_of(total)));
  if (has_left_in_registers) fence.regions.push_back(ir::whole(lowering.registers_of(product.left.region.buffer)));
  ir::Block block = only(std::move(fence));
  for (int64_t k = 0; k < product.depth; k += step) {
    for (int64_t row = 0; row < product.rows; row += warp_rows * split.rows) {
      const ir::Region left = has_left_in_registers
                                  ? lowering.register_at(product.left.region.buffer, product.left.element(row, k))
                                  : ir::point(product.left.region.buffer, product.left.element(group_row + row, k));
      for (int64_t column = 0; column < width; column += run) {
        const ir::Region right =
            ir::point(product.right.region.buffer, product.right.element(group_column + column, k));
        const ir::Expr accumulates = k == 0 ? !op.operands[0] : ir::boolean(true);
        block.push_back(ir::Op(ops::wgmma, {left, right, lowering.register_at(total, {row, column})}, {accumulates},
                               attributes, op.span));
      }
    }
  }
  block.push_back(ir::Op(ir::ops::gemm_commit, {}, {}, {}, op.span));
  return only(ir::make_group("gemm", std::move(block), op.span));
}

}  // namespace tilewright::cuda
