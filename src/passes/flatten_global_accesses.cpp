// Gives each access to global memory one index, into a one-dimensional view of its tensor.
//
//   a[i, j]   =>   a_flat[i * 96 + j]                  a: float32[64, 96]
//   b[i, j]   =>   b_flat[int64(i) * 96 + int64(j)]    b: float32[n, 96]
//
// An element is touched only inside its tensor. So if the whole tensor spans fewer than 2^31 elements,
// an int32 holds every offset that is used, whatever the sum passes through on the way. That does not go
// for an address, which may point anywhere, nor for a kernel without guards.
#include <map>

#include "arith/interval.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite_with_facts.h"

namespace tilewright::passes {
namespace {

using arith::Facts;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Scalar;

Expr offset_of(const Buffer& buffer, const std::vector<Expr>& indices, ir::Type type) {
  const std::vector<Expr> strides = ir::strides_of(buffer);
  Expr offset = ir::zero(type);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    offset = offset + ir::cast(type, indices[axis]) * ir::cast(type, strides[axis]);
  }
  return offset;
}

// The number of elements from the first to the last, for a tensor that has any.
Expr span_of(const Buffer& buffer) {
  Expr count = ir::integer(Scalar::int64, 1);
  std::vector<Expr> last;
  for (const Expr& extent : buffer->shape) {
    count = count * ir::cast(Scalar::int64, extent);
    last.push_back(ir::cast(Scalar::int64, extent) - 1);
  }
  const Expr span = Facts().simplify(buffer->strides.empty() ? count : offset_of(buffer, last, Scalar::int64) + 1);
  return ir::as_integer(span) ? Expr(std::max<int64_t>(span->integer, 0)) : span;
}

// From the ranges of extents and strides, since a product of two could wrap in `span_of`.
bool spans_int32(const Buffer& buffer, const Facts& facts) {
  const std::vector<Expr> strides = ir::strides_of(buffer);
  arith::Interval offsets{0, 0};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const arith::Interval extent = facts.range(ir::cast(Scalar::int64, buffer->shape[axis]));
    offsets = offsets + arith::Interval{0, std::max<int64_t>(extent.max, 1) - 1} * facts.range(strides[axis]);
  }
  return arith::fits(offsets, Scalar::int32);
}

// These name a tensor, and touch no element of it by an offset.
bool keeps_axes(const ir::Op& op) {
  return op.info->is_async_proxy || op.info->scope == ir::Scope::team || op.is(ir::ops::bind_pointer) ||
         op.is(ir::ops::annotate_safe_value) || op.is(ir::ops::annotate_layout);
}

class Flattener {
 public:
  Flattener(ir::Kernel& kernel, const ir::Program& program)
      : kernel_(kernel), options_(program.options), outermost_(program, kernel) {}

  const Facts& outermost() const { return outermost_; }

  void flatten(ir::Op& op, const Facts& facts) {
    ir::edit_each_expr(op, [&](const Expr& value) {
      return ir::rewrite(value, [&](const Expr& node) {
        if (!node->buffer || node->buffer->space != ir::Space::global) return node;
        const bool is_load = node.is(ir::ExprKind::load);
        Region place = flatten(ir::point(node->buffer, node->operands), is_load, facts);
        return is_load ? ir::load(place.buffer, place.starts, node.type()) : ir::address(place.buffer, place.starts);
      });
    });
    if (keeps_axes(op)) return;
    for (Region& region : op.regions) {
      if (region.buffer->space == ir::Space::global && region.is_point()) region = flatten(region, true, facts);
    }
  }

 private:
  struct View {
    Buffer buffer;
    bool spans_int32 = false;
  };

  const View& view_of(const Buffer& tensor) {
    View& view = views_[tensor];
    if (view.buffer) return view;
    view = {tensor, spans_int32(tensor, outermost_)};
    if (tensor->shape.size() == 1 && ir::is_constant(ir::strides_of(tensor)[0], 1)) return view;
    view.buffer = ir::make_buffer({.name = tensor->name + "_flat",
                                   .element = tensor->element,
                                   .shape = {span_of(tensor)},
                                   .base = tensor,
                                   .span = tensor->span});
    kernel_.buffers.push_back(view.buffer);
    return view;
  }

  Region flatten(const Region& place, bool is_touched, const Facts& facts) {
    const View& view = view_of(place.buffer);
    const auto offset = [&](Scalar type) { return facts.simplify(offset_of(place.buffer, place.starts, type)); };
    if (options_.wide_indices) return ir::point(view.buffer, {offset(Scalar::int64)});
    if (view.spans_int32 && is_touched && options_.bounds_guards)
      return ir::point(view.buffer, {offset(Scalar::int32)});
    const Expr wide = offset(Scalar::int64);
    return ir::point(view.buffer, {arith::fits(facts.range(wide), Scalar::int32) ? offset(Scalar::int32) : wide});
  }

  ir::Kernel& kernel_;
  const ir::Options& options_;
  Facts outermost_;
  std::map<Buffer, View, ir::BufferOrder> views_;
};

}  // namespace

void flatten_global_accesses(ir::Kernel& kernel, const ir::Program& program) {
  Flattener flattener(kernel, program);
  rewrite_with_facts(kernel.body, flattener.outermost(), [&](ir::Op op, const Facts& facts, ir::Block& result) {
    flattener.flatten(op, facts);
    result.push_back(std::move(op));
  });
}

}  // namespace tilewright::passes
