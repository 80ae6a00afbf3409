// The micro-kernel computes in float32, float64 or int32, on matrices in the block's own storage.
//
//   gemm [a, b, c]          copy [a, a_wide]            (float16 to float32, once per product)
//                     =>    copy [b, b_wide]
//                           cpu.gemm [a_wide, b_wide, c]
//
// Widening is exact. A narrow accumulator is staged too, and so is rounded once per product.
#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

// These fragments may turn out to have a copy in each thread, which only a loop can read or update.
void find_written_by_threads(const ir::Block& block, passes::BufferSet& found) {
  for (const ir::Op& op : block) {
    if (op.is(ir::ops::parallel)) continue;
    const bool moves_a_local = op.regions.size() > 1 && op.regions[0].buffer->space == ir::Space::local;
    if (op.is(ir::ops::store) || moves_a_local) {
      const ir::Buffer& written = op.regions.back().buffer;
      if (written->space == ir::Space::fragment) found.insert(ir::storage_of(written));
    }
    for (const ir::Block& inner : op.blocks) find_written_by_threads(inner, found);
  }
}

int64_t extent_from_end(const ir::Region& region, size_t distance) {
  return region.extents[region.extents.size() - 1 - distance]->integer;
}

// A start that is out of range is the user's fault, but must not reach outside the buffer.
ir::Region clamped_corner(const ir::Region& region) {
  Exprs corner;
  for (size_t axis = 0; axis < region.starts.size(); ++axis) {
    const ir::Expr last = region.buffer->shape[axis] - region.extents[axis];
    corner.push_back(ir::minimum(ir::maximum(ir::cast(ir::Scalar::int32, region.starts[axis]), 0), last));
  }
  return ir::point(region.buffer, std::move(corner));
}

bool fits_in_buffer(const ir::Region& region) {
  for (size_t axis = 0; axis < region.extents.size(); ++axis) {
    if (!ir::is_constant(region.extents[axis] <= region.buffer->shape[axis], 1)) return false;
  }
  return true;
}

ir::Op call_micro_kernel(const ir::Op& gemm, const std::vector<ir::Region>& matrices) {
  const auto stride = [&](size_t matrix) { return matrices[matrix].buffer->shape.back()->integer; };
  const bool transpose_a = gemm.attributes.flag("transpose_a");
  return ir::Op(ops::gemm, {clamped_corner(matrices[0]), clamped_corner(matrices[1]), clamped_corner(matrices[2])},
                gemm.operands,
                {{"m", extent_from_end(matrices[2], 1)},
                 {"n", extent_from_end(matrices[2], 0)},
                 {"k", extent_from_end(matrices[0], transpose_a ? 1 : 0)},
                 {"transpose_a", gemm.attributes.integer("transpose_a")},
                 {"a_stride", stride(0)},
                 {"b_stride", stride(1)},
                 {"transpose_b", gemm.attributes.integer("transpose_b")},
                 {"c_stride", stride(2)}},
                gemm.span);
}

ir::Type working_type(const ir::Op& gemm) {
  ir::Type type = ir::Scalar::int32;
  for (const ir::Region& matrix : gemm.regions) {
    const ir::Type element = matrix.buffer->element;
    if (element == ir::Scalar::float64) return element;
    if (element.is_float()) type = ir::Scalar::float32;
  }
  return type;
}

}  // namespace

void lower_gemms(ir::Kernel& kernel, const ir::Program& /*program*/) {
  passes::BufferSet written_by_threads;
  find_written_by_threads(kernel.body, written_by_threads);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::gemm)) return out.push_back(std::move(op));
    evaluate_once(op, out);
    const ir::Type type = working_type(op);
    const ir::Buffer accumulator = ir::storage_of(op.regions[2].buffer);
    std::vector<ir::Region> matrices = op.regions;
    for (size_t index = 0; index < matrices.size(); ++index) {
      const ir::Region& given = op.regions[index];
      const ir::Buffer& storage = ir::storage_of(given.buffer);
      const bool is_tile = storage->space == ir::Space::shared || storage->space == ir::Space::fragment;
      const bool is_accumulator = index == 2;
      if (is_tile && given.buffer->element == type && fits_in_buffer(given) && !written_by_threads.contains(storage) &&
          (is_accumulator || storage != accumulator)) {
        continue;
      }
      const Exprs shape{extent_from_end(given, 1), extent_from_end(given, 0)};
      matrices[index] = ir::whole(add_buffer(kernel, given.buffer->name + "_wide", type, ir::Space::shared, shape));
      if (is_accumulator && ir::is_constant(op.operands[0], 1)) continue;
      out.push_back(ir::Op(ir::ops::copy, {given, matrices[index]}, {}, {}, op.span));
    }
    out.push_back(ir::make_parallel({ir::variable("once")}, {1}, {call_micro_kernel(op, matrices)}, op.span));
    if (matrices[2].buffer != op.regions[2].buffer) {
      out.push_back(ir::Op(ir::ops::copy, {matrices[2], op.regions[2]}, {}, {}, op.span));
    }
  });
}

}  // namespace tilewright::cpu
