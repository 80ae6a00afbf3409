// Turns each copy into moves of rows, cut to what both sides have and to what lies inside a tensor.
//
//   copy a[top, 0] -> s   =>   move [a[top +: 64, 0 +: 96], s] (clamp(n - top, 0, 64), 96, 96, 96)
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Region;

bool is_one(const Expr& value) { return ir::is_constant(value, 1); }

std::vector<size_t> long_row_axes(const Region& region) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis + 1 < region.extents.size(); ++axis) {
    if (!is_one(region.extents[axis])) axes.push_back(axis);
  }
  return axes;
}

class CopyLowering {
 public:
  CopyLowering(const LoweredKernel& kernel, const arith::Facts& facts) : kernel_(kernel), facts_(facts) {}

  Op lower(Op copy) const {
    Region& source = copy.regions[0];
    Region& target = copy.regions[1];
    if (source.is_point() && target.is_point()) return as_store(copy);
    const bool transposes = copy.attributes.flag("transpose");
    if (source.is_point()) take_extents(source, target, transposes);
    if (target.is_point()) take_extents(target, source, transposes);
    if (is_one(element_count(source)) && is_one(element_count(target)) && !has_path(copy)) return as_store(copy);
    check_path(copy);
    if (copy.attributes.flag("clears_tile")) extend_over_tile(copy);
    const std::vector<size_t> source_axes = long_row_axes(source);
    const std::vector<size_t> target_axes = long_row_axes(target);
    if (source_axes.size() != target_axes.size() && !transposes) {
      if (!has_even_rows(source)) return plane_by_plane(std::move(copy), 0);
      if (!has_even_rows(target)) return plane_by_plane(std::move(copy), 1);
    }
    if (source_axes.size() < 2 || source_axes.size() != target_axes.size()) return as_move(std::move(copy));
    const bool is_whole_run = is_contiguous(source) && is_contiguous(target) && is_inside(source) && is_inside(target);
    if (is_whole_run && !transposes && facts_.prove(ir::equal(element_count(source), element_count(target)))) {
      return as_move(std::move(copy));
    }
    const Expr index = ir::variable("plane");
    // The mainline dialect leaves planes past a tensor's edge alone, where the adapter's pads them.
    const bool pads_planes = kernel_.kernel.attributes.text("dialect") == "adapter";
    const Expr extent = ir::minimum(pads_planes ? source.extents[source_axes[0]] : valid_extent(source, source_axes[0]),
                                    target.extents[target_axes[0]]);
    for (const auto& [region, axis] : {std::pair(&source, source_axes[0]), std::pair(&target, target_axes[0])}) {
      region->starts[axis] = region->starts[axis] + index;
      region->extents[axis] = 1;
    }
    return ir::make_loop(index, ir::cast(index.type(), extent), {lower(copy)}, "serial", copy.span);
  }

 private:
  // The adapter's load to the very start of a buffer in L1 pads all of that matrix, and later loads fill other parts.
  void extend_over_tile(Op& copy) const {
    Region& target = copy.regions[1];
    const size_t rank = target.starts.size();
    if (rank < 2 || kernel_.memory_of(target.buffer) != Memory::l1 || copy.attributes.flag("transpose")) return;
    const Region& source = copy.regions[0];
    const std::vector<size_t> axes = long_row_axes(source);
    const Expr rows = axes.empty() ? 1 : source.extents[axes.back()];
    const bool is_at_corner =
        std::ranges::all_of(target.starts, [](const Expr& start) { return ir::is_constant(start, 0); }) &&
        std::all_of(target.extents.begin(), target.extents.end() - 2, is_one);
    if (!is_at_corner || !ir::same(rows, target.extents[rank - 2]) ||
        !ir::same(source.extents.back(), target.extents.back()))
      return;
    if (ir::same(target.extents.back(), target.buffer->shape.back()))
      target.extents[rank - 2] = target.buffer->shape[rank - 2];
  }

  // Whether the rows that exist are the first of one evenly spaced series.
  bool has_even_rows(const Region& region) const {
    const std::vector<size_t> axes = long_row_axes(region);
    if (axes.size() < 2) return true;
    for (size_t axis = axes.front() + 1; axis <= axes.back(); ++axis) {
      if (!ir::same(valid_extent(region, axis), region.buffer->shape[axis])) return false;
    }
    return true;
  }

  // The other side has its rows in fewer axes, so each plane of this one takes a part of its first.
  Op plane_by_plane(Op copy, size_t side) const {
    Region& own = copy.regions[side];
    Region& other = copy.regions[1 - side];
    const size_t axis = long_row_axes(own).front();
    const Expr planes = own.extents[axis];
    const auto length = std::ranges::find_if_not(other.extents, is_one);
    if (length == other.extents.end() || !facts_.prove(ir::equal(*length % planes, 0)) ||
        !facts_.prove(ir::equal(element_count(own), element_count(other)))) {
      throw ir::CompileError(copy.span, "the rows of this part of `{}` are not evenly spaced", own.buffer->name)
          .hint("give both sides the same shape, or loop over the leading axes");
    }
    const Expr index = ir::variable("plane");
    Expr& start = other.starts[length - other.extents.begin()];
    *length = facts_.simplify(*length / planes);
    start = start + index * *length;
    own.starts[axis] = own.starts[axis] + index;
    own.extents[axis] = 1;
    return ir::make_loop(index, ir::cast(index.type(), planes), {lower(copy)}, "serial", copy.span);
  }

  static Op as_store(const Op& copy) {
    const Region& target = copy.regions[1];
    const Expr value = ir::cast(target.buffer->element, ir::load(copy.regions[0].buffer, copy.regions[0].starts));
    if (!copy.attributes.has("combiner")) return ir::make_store(target.buffer, target.starts, value, copy.span);
    throw ir::CompileError(copy.span, "an atomic copy needs a tile on one side, but both are single elements");
  }

  // Along its last axes, as far as an on-chip buffer goes. With too few axes, it leaves out the other's extents of 1.
  void take_extents(Region& point, const Region& other, bool transposes) const {
    std::vector<Expr> extents = other.extents;
    if (transposes && extents.size() > 1) std::swap(extents.back(), extents[extents.size() - 2]);
    if (extents.size() > point.starts.size()) std::erase_if(extents, is_one);
    extents.insert(extents.begin(), point.starts.size(), 1);
    point.extents.assign(extents.end() - std::ssize(point.starts), extents.end());
    if (point.buffer->space == ir::Space::global) return;
    for (size_t axis = 0; axis < point.starts.size(); ++axis) {
      point.extents[axis] = facts_.simplify(ir::minimum(point.extents[axis], point.buffer->shape[axis]));
    }
  }

  bool has_path(const Op& copy) const {
    const auto is_local = [](const Region& region) { return region.buffer->space == ir::Space::local; };
    return std::ranges::none_of(copy.regions, is_local) &&
           path_between(kernel_.chip, kernel_.memory_of(copy.regions[0].buffer),
                        kernel_.memory_of(copy.regions[1].buffer));
  }

  void check_path(const Op& copy) const {
    const ir::Buffer& source = copy.regions[0].buffer;
    const ir::Buffer& target = copy.regions[1].buffer;
    const Memory from = kernel_.memory_of(source);
    const Memory to = kernel_.memory_of(target);
    if (!has_path(copy)) {
      throw ir::CompileError(copy.span, "the {} cannot copy from `{}` in {} to `{}` in {}", kernel_.chip, source->name,
                             from, target->name, to)
          .hint(
              "vector data goes between GM and UB; the cube's goes from GM to L1, to L0A and L0B, and from L0C to GM");
    }
    if (source->element != target->element && from != Memory::l0c && from != to) {
      throw ir::CompileError(copy.span, "a copy from {} to {} cannot turn {} into {}", from, to, source->element,
                             target->element)
          .hint("convert between two buffers in UB");
    }
    if (copy.attributes.has("combiner") && to != Memory::global) {
      throw ir::CompileError(copy.span, "an atomic copy goes to global memory, but `{}` is in {}", target->name, to);
    }
    if (copy.attributes.flag("transpose") && (from == Memory::ub || to == Memory::ub || from == Memory::l0c)) {
      throw ir::CompileError(copy.span, "a copy from {} to {} cannot transpose", from, to);
    }
  }

  // How much of an axis exists. A box that starts before its tensor is left for the simulator to report.
  Expr valid_extent(const Region& region, size_t axis) const {
    const Expr& extent = region.extents[axis];
    const Expr& start = region.starts[axis];
    const Expr& size = region.buffer->shape[axis];
    if (region.buffer->space != ir::Space::global) return extent;
    if (is_one(extent)) return facts_.simplify(ir::select(start >= 0 && start < size, 1, 0));
    if (facts_.prove(start + extent <= size)) return extent;
    return facts_.simplify(ir::maximum(ir::minimum(size - start, extent), 0));
  }

  bool is_inside(const Region& region) const {
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (!ir::same(valid_extent(region, axis), region.extents[axis])) return false;
    }
    return true;
  }

  struct Side {
    Window box;
    Expr rows;  // Those that exist.
    Expr columns;

    bool is_column() const { return is_one(box.columns) && !is_one(box.rows); }
    bool is_row() const { return is_one(box.rows) && !is_one(box.columns); }
  };

  Side side_of(const Region& region, const ir::Span& span) const {
    if (region.starts.empty()) return {{0, 1, 1, 1}, 1, 1};
    const Expr step = ir::strides_of(region.buffer).back();
    if (!is_one(step) && !is_one(region.extents.back())) {
      throw ir::CompileError(span, "the last axis of `{}` has the stride {}, and a copy needs 1", region.buffer->name,
                             step);
    }
    Side side{window_of(region, span), 1, valid_extent(region, region.extents.size() - 1)};
    for (size_t axis = 0; axis + 1 < region.extents.size(); ++axis) side.rows = side.rows * valid_extent(region, axis);
    return side;
  }

  bool is_dense(const Side& side) const {
    return is_one(side.box.rows) ||
           (facts_.prove(ir::equal(side.box.pitch, side.box.columns)) && ir::same(side.columns, side.box.columns));
  }
  static void flatten(Side& side) {
    const Expr count = side.box.rows * side.box.columns;
    side = {{side.box.offset, 1, count, count}, 1, side.rows * side.columns};
  }

  // Sides of different shapes pair up if one of them can be seen in the other's.
  void reshape(Side& from, Side& to, const Op& copy) const {
    const bool is_crossed = (from.is_column() && to.is_row()) || (from.is_row() && to.is_column());
    const bool is_recut = !facts_.prove(ir::equal(from.box.columns, to.box.columns)) &&
                          facts_.prove(ir::equal(from.box.rows * from.box.columns, to.box.rows * to.box.columns));
    const bool is_off_grid = std::ranges::any_of(copy.regions, [&](const Region& region) {
      const auto bits = ir::as_integer(region.extents.empty() ? 1 : region.extents.back()).value_or(0) *
                        region.buffer->element.bits();
      return kernel_.memory_of(region.buffer) == Memory::ub && bits % (block_bytes * 8) != 0;
    });
    const bool is_alike = facts_.prove(ir::equal(from.box.columns, to.box.columns));
    if (is_dense(from) && is_dense(to) && (is_crossed || is_recut || (is_off_grid && is_alike))) {
      flatten(from);
      flatten(to);
    } else if (is_crossed || is_recut) {
      Side& dense = is_dense(from) ? from : to;
      const Window& shape = is_dense(from) ? to.box : from.box;
      if (!is_dense(dense)) {
        throw ir::CompileError(copy.span, "the two sides of this copy have different shapes, and both have gaps");
      }
      dense = {{dense.box.offset, dense.box.rows * dense.box.columns / shape.columns, shape.columns, shape.columns},
               dense.rows * dense.columns / shape.columns,
               shape.columns};
    }
  }

  Op as_move(Op copy) const {
    Side from = side_of(copy.regions[0], copy.span);
    Side to = side_of(copy.regions[1], copy.span);
    copy.attributes.flag("transpose") ? std::swap(from.rows, from.columns) : reshape(from, to, copy);
    std::vector<Expr> operands{ir::minimum(from.rows, to.rows), ir::minimum(from.columns, to.columns), from.box.pitch,
                               to.box.pitch};
    const bool is_full = facts_.prove(operands[0] >= to.box.rows && operands[1] >= to.box.columns);
    if (!copy.operands.empty() && !is_full && copy.regions[1].buffer->space != ir::Space::global) {
      operands.insert(operands.end(), {to.box.rows, to.box.columns, copy.operands[0]});
    }
    copy.info = &ops::move;
    copy.operands = std::move(operands);
    return copy;
  }

  const LoweredKernel& kernel_;
  const arith::Facts& facts_;
};

}  // namespace

void lower_copies(LoweredKernel& kernel, const ir::Program& program) {
  passes::rewrite_with_facts(kernel.kernel.body, arith::Facts(program, kernel.kernel),
                             [&](Op op, const arith::Facts& facts, Block& result) {
                               if (op.is(ops::copy)) op = CopyLowering(kernel, facts).lower(std::move(op));
                               result.push_back(std::move(op));
                             });
}

}  // namespace tilewright::ascend
