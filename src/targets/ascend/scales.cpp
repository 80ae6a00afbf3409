// Checks the scales of block-scaled products, and gives their operands whole steps of depth.
//
//   copy a[0 +: 16, 0 +: k] -> s[0 +: 16, 0 +: k] (0)   =>   copy a[0 +: 16, 0 +: k] -> s[0 +: 16, 0 +: round_up(k,
//   64)] (0)
//
// Such a product reads its depth 64 at a time, so a tile that is loaded for one from its corner gets zeros up to there.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::Op;
using ir::Region;

void check_scaled_types(const Op& op) {
  const ir::Type left = op.regions[0].buffer->element;
  const ir::Type right = op.regions[1].buffer->element;
  for (const ir::Type type : {left, right}) {
    using enum ir::Scalar;
    if ((type == float8_e4m3fn || type == float8_e5m2 || type == float4_e2m1fn) && left.bits() == right.bits())
      continue;
    throw ir::CompileError(op.span, "a block-scaled product cannot take {} and {}", left, right)
        .hint("both must be float8_e4m3fn or float8_e5m2, or both float4_e2m1fn");
  }
}

// The hardware takes only the place of the scales, and their extents from the operand.
void fit_scales(Op& op, size_t side, LoweredKernel& kernel) {
  const Region& data = op.regions[side];
  Region& scales = op.regions[3 + side];
  const std::string& name = scales.buffer->name;
  const int bits = scales.buffer->element.bits();
  if (scales.starts.size() < 2 || (bits != 8 && bits != 16)) {
    throw ir::CompileError(op.span, "`{}` must be a matrix of scales: of bytes, or of pairs of them", name);
  }
  const Expr& depth = data.extents[depth_axis(op, side)];
  if (ir::as_integer(depth).value_or(0) % scale_step != 0) {
    throw ir::CompileError(op.span, "the depth of a block-scaled product is a multiple of {}, not {}", scale_step,
                           depth)
        .hint("make the tiles that deep: a load into L1 fills the rest with zeros");
  }
  if (kernel.memory_of(data.buffer) == Memory::l1) {
    if (kernel.memory_of(scales.buffer) != Memory::l1) {
      throw ir::CompileError(op.span, "`{}` is in L1, so its scales `{}` must be there too", data.buffer->name, name);
    }
    kernel.placements.at(ir::storage_of(scales.buffer)).holds_scales = true;
  } else if (kernel.placements[ir::storage_of(data.buffer)].scales != ir::storage_of(scales.buffer)) {
    throw ir::CompileError(op.span, "`{}` does not hold the scales of `{}`", name, data.buffer->name)
        .hint("pass the result of T.alloc_l0{}_sf({})", "ab"[side], data.buffer->name);
  } else if (!std::equal(data.starts.begin(), data.starts.end() - 2, scales.starts.begin(), scales.starts.end() - 2,
                         [](const Expr& one, const Expr& other) { return ir::same(one, other); }) ||
             !ir::is_constant(scales.starts.rbegin()[1], 0) || !ir::is_constant(scales.starts.back(), 0)) {
    throw ir::CompileError(op.span, "`{}` must have the leading indices of `{}`, and start at its corner", name,
                           data.buffer->name);
  }
  if (scales.is_point()) scales.extents.assign(scales.starts.size(), 1);
  const std::array needed{data.extents[2 * data.starts.size() - 3 - depth_axis(op, side)],
                          depth / (scale_block * bits / 8)};
  for (const size_t axis : {0, 1}) {
    const Expr& size = scales.buffer->shape.rbegin()[1 - axis];
    if (ir::as_integer(needed[axis]).value_or(0) > size->integer) {
      throw ir::CompileError(op.span, "this product needs ({}) scales, but `{}` has the shape ({})", join(needed), name,
                             join(scales.buffer->shape));
    }
    scales.extents.rbegin()[1 - axis] = needed[axis];
  }
}

void pad_depth(Region& tile, size_t axis_from_end) {
  if (tile.extents.size() < 2 || !ir::is_constant(tile.starts.rbegin()[1], 0) ||
      !ir::is_constant(tile.starts.back(), 0))
    return;
  Expr& depth = tile.extents.rbegin()[axis_from_end];
  depth = ir::minimum((depth + (scale_step - 1)) / scale_step * scale_step, tile.buffer->shape.rbegin()[axis_from_end]);
}

}  // namespace

void prepare_scales(LoweredKernel& kernel) {
  ir::Block& body = kernel.kernel.body;
  std::map<ir::Buffer, size_t, ir::BufferOrder> depth_axes;  // Counted from the last.
  ir::edit_each_op(body, [&](Op& op) {
    if (!is_scaled(op)) return;
    check_scaled_types(op);
    for (const size_t side : {0, 1}) {
      const Region& data = op.regions[side];
      if (data.extents.size() < 2)
        throw ir::CompileError(op.span, "this part of `{}` is not a matrix", data.buffer->name);
      fit_scales(op, side, kernel);
      depth_axes[ir::storage_of(data.buffer)] = data.starts.size() - 1 - depth_axis(op, side);
    }
  });
  ir::for_each_op(body, [&](const Op& op) {
    if (!op.is(ops::copy) || kernel.memory_of(op.regions[0].buffer) != Memory::l1) return;
    const ir::Buffer& source = ir::storage_of(op.regions[0].buffer);
    const bool transposes = op.attributes.flag("transpose");
    if (is_scale_memory(kernel.memory_of(op.regions[1].buffer))) {
      if (transposes) throw ir::CompileError(op.span, "scales can be transposed only on their way into L1");
      kernel.placements.at(source).holds_scales = true;
    } else if (const auto found = depth_axes.find(ir::storage_of(op.regions[1].buffer)); found != depth_axes.end()) {
      depth_axes[source] = transposes ? 1 - found->second : found->second;
    }
  });
  ir::edit_each_op(body, [&](Op& op) {
    if (!op.is(ops::copy) || op.regions[0].buffer->space != ir::Space::global) return;
    const auto found = depth_axes.find(ir::storage_of(op.regions[1].buffer));
    if (found != depth_axes.end()) pad_depth(op.regions[1], found->second);
  });
}

}  // namespace tilewright::ascend
