#include "targets/ascend/window.h"

#include "ir/make.h"

namespace tilewright::ascend {

using ir::Expr;

Expr offset_of(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  const ir::Type type = buffer->space == ir::Space::global ? ir::Scalar::int64 : ir::Scalar::int32;
  const std::vector<Expr> strides = ir::strides_of(buffer);
  Expr offset = ir::zero(type);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    offset = offset + ir::cast(type, indices[axis]) * ir::cast(type, strides[axis]);
  }
  return offset;
}

Window window_of(const ir::Region& region, const ir::Span& span) {
  const Expr columns = region.is_point() ? 1 : region.extents.back();
  Window window{offset_of(region.buffer, region.starts), 1, columns, columns};
  const std::vector<Expr> strides = ir::strides_of(region.buffer);
  for (size_t axis = region.extents.size(); axis-- > 0;) {
    const Expr& extent = region.extents[axis];
    if (axis + 1 == region.extents.size() || ir::is_constant(extent, 1)) continue;
    if (ir::is_constant(window.rows, 1)) {
      window.pitch = strides[axis];
    } else if (!ir::is_constant(ir::equal(strides[axis], window.rows * window.pitch), 1)) {
      throw ir::CompileError(span, "the rows of this part of `{}` are not evenly spaced", region.buffer->name)
          .note("its shape is ({}), in a buffer of shape ({})", join(region.extents), join(region.buffer->shape))
          .hint("loop over its leading axes");
    }
    window.rows = window.rows * extent;
  }
  return window;
}

Expr element_count(const ir::Region& region) {
  Expr count = 1;
  for (const Expr& extent : region.extents) count = count * extent;
  return count;
}

bool is_contiguous(const ir::Region& region) {
  bool must_be_full = false;
  for (size_t axis = 0; axis < region.extents.size(); ++axis) {
    if (must_be_full && !ir::same(region.extents[axis], region.buffer->shape[axis])) return false;
    must_be_full = must_be_full || !ir::is_constant(region.extents[axis], 1);
  }
  return region.buffer->strides.empty();
}

}  // namespace tilewright::ascend
