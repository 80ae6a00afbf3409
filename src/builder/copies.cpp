#include "builder/copies.h"

#include <algorithm>
#include <bit>

#include "builder/barriers.h"
#include "builder/control.h"
#include "builder/memory.h"
#include "builder/reducers.h"
#include "builder/scalars.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

int privacy(const Region& region) {
  const Space space = region.buffer->space;
  return space == Space::global ? 0 : space == Space::shared ? 1 : 2;
}

ir::CompileError mismatch(const Builder& builder, const Region& source, const Region& destination) {
  return builder.error("a part of shape ({}) of `{}` does not fit a part of shape ({}) of `{}`",
                       join(as_box(source).extents), source.buffer->name, join(as_box(destination).extents),
                       destination.buffer->name);
}

// Axes of extent 1 take the other side's extent, counting from the last axis.
void widen_like(Region& region, const Exprs& other) {
  auto given = other.rbegin();
  for (auto extent = region.extents.rbegin(); extent != region.extents.rend() && given != other.rend();
       ++extent, ++given) {
    if (ir::is_constant(*extent, 1)) *extent = *given;
  }
}

void widen_corner(Region& corner, const Region& other) {
  corner = as_box(std::move(corner));
  Region widened = corner;
  widen_like(widened, other.extents);
  const Exprs wanted = ir::long_extents(other);
  if (ir::long_extents(widened).size() == wanted.size()) {
    corner = std::move(widened);
  } else {
    widen_like(corner, wanted);
  }
}

void set_long_extents(Region& region, const Exprs& extents) {
  auto next = extents.begin();
  for (Expr& extent : region.extents) {
    if (!ir::is_constant(extent, 1)) extent = *next++;
  }
}

bool has_layout(Builder& builder, const Region& region) {
  return std::ranges::count(builder.kernel().tensor_layouts, region.buffer, &TensorLayout::tensor) > 0;
}

bool is_local(const Region& region) { return region.buffer->space == Space::local; }

void copy_elements(Builder& builder, const RegionPair& pair, const std::optional<Layout>& layout, bool is_async) {
  const auto store_one = [&](const Region& destination, const Expr& value) { store(builder, destination, value); };
  for_each_pair(builder, pair, layout, store_one, is_async);
}

// A layout covers the axes of the copy with or without those of extent 1.
Layout without_unit_axes(const Builder& builder, Layout layout, size_t rank) {
  if (layout.shape.size() <= rank) return layout;
  Exprs indices = layout.indices;
  Layout squeezed{.kind = layout.kind, .replicas = layout.replicas};
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (axis < layout.shape.size() && ir::is_constant(layout.shape[axis], 1)) {
      indices[axis] = 0;
      continue;
    }
    squeezed.indices.push_back(indices[axis]);
    if (axis < layout.shape.size()) squeezed.shape.push_back(layout.shape[axis]);
  }
  squeezed.outputs = map_indices(builder, layout, indices);
  return squeezed;
}

Region pointee(const Builder& builder, const Expr& pointer, Space space, std::string_view role) {
  if (!pointer.is(ExprKind::address)) throw builder.error("{} must come from T.access_ptr or T.address_of", role);
  Region point = ir::point(pointer->buffer, pointer->operands);
  require_space(builder, point, {space}, role);
  return point;
}

}  // namespace

RegionPair pair_regions(const Builder& builder, Region source, Region destination) {
  if (source.is_point()) widen_corner(source, destination);
  if (destination.is_point()) widen_corner(destination, source);
  if (ir::long_extents(source).size() != ir::long_extents(destination).size()) {
    const Exprs source_extents = source.extents;
    widen_like(source, destination.extents);
    widen_like(destination, source_extents);
  }
  const Exprs read = ir::long_extents(source);
  const Exprs written = ir::long_extents(destination);
  if (read.size() != written.size()) {
    throw mismatch(builder, source, destination).note("axes of extent 1 are left out, and the others pair up in order");
  }
  if (privacy(source) >= privacy(destination)) {
    set_long_extents(destination, read);
    return {std::move(source), std::move(destination)};
  }
  for (size_t axis = 0; axis < read.size(); ++axis) {
    if (builder.facts().prove(written[axis] < read[axis])) {
      throw mismatch(builder, source, destination).hint("slice the source, or give only its first element");
    }
  }
  set_long_extents(source, written);
  return {std::move(source), std::move(destination)};
}

void require_same_shape(const Builder& builder, const Buffer& source, const Buffer& destination) {
  if (provably_equal(builder, ir::long_extents(ir::whole(source)), ir::long_extents(ir::whole(destination)))) return;
  throw builder
      .error("`{}` has shape ({}), but `{}` has shape ({})", source->name, join(source->shape), destination->name,
             join(destination->shape))
      .hint("two whole buffers must have one shape; slice the larger");
}

void for_each_pair(Builder& builder, const RegionPair& pair, const std::optional<Layout>& layout,
                   FunctionRef<void(const Region&, const Expr&)> body, bool is_async) {
  const Region source = builder.snapshot(pair.source);
  const Region destination = builder.snapshot(pair.destination);
  // Global memory has its own rule for elements out of range.
  const auto exists = [&](const Region& point) {
    return point.buffer->space == Space::global ? ir::boolean(true) : is_inside_buffer(builder, point);
  };
  const auto visit = [&](const Exprs& offsets) {
    if (is_async) builder.innermost().attributes.set("async", 1);
    const Region from = offset_into(source, offsets);
    const Region to = offset_into(destination, offsets);
    const Expr value = choose(builder, exists(from), load(builder, from), convert(builder, from.buffer->element, 0));
    when(builder, exists(to), [&] { body(to, value); });
  };
  const Exprs extents = ir::long_extents(source);
  if (is_local(source) || is_local(destination)) return for_each_index(builder, extents, "unrolled", visit);
  in_parallel(builder, extents, layout ? std::optional(without_unit_axes(builder, *layout, extents.size())) : layout,
              visit);
}

void copy(Builder& builder, const Region& source, const Region& destination, bool disable_tma,
          const Expr& coalesced_width, const std::optional<Layout>& layout) {
  for (const Region* side : {&source, &destination}) {
    require_space(builder, *side, {Space::global, Space::shared, Space::fragment, Space::local}, "each side of a copy");
  }
  if (source.is_point() && destination.is_point()) return store(builder, destination, load(builder, source));
  require_not_finalized(builder, destination.buffer);
  const RegionPair pair = pair_regions(builder, source, destination);
  const bool is_private = builder.is_inside(ops::parallel) && (is_local(source) || is_local(destination));
  if (layout || is_private || has_layout(builder, source) || has_layout(builder, destination)) {
    return copy_elements(builder, pair, layout, false);
  }
  Op op(ops::copy, {pair.source, pair.destination});
  if (disable_tma) op.attributes.set("disable_tma", 1);
  const int64_t width = constant_number(builder, coalesced_width, "coalesced_width");
  if (width > 0) op.attributes.set("coalesced_width", width);
  builder.emit(std::move(op));
}

void async_copy(Builder& builder, const Region& source, const Region& destination,
                const std::optional<Layout>& layout) {
  if (source.is_point() && destination.is_point()) return store(builder, destination, load(builder, source));
  require_space(builder, source, {Space::global}, "the source of T.async_copy");
  require_space(builder, destination, {Space::shared}, "the destination of T.async_copy");
  const RegionPair pair = pair_regions(builder, source, destination);
  if (!layout) return builder.emit(Op(ops::async_copy, {pair.source, pair.destination}));
  // A layout says which thread moves each element, and that thread may read it after waiting alone.
  copy_elements(builder, pair, layout, true);
  builder.emit(Op(ops::async_commit));
}

void bulk_copy(Builder& builder, const Region& source, const Region& destination, const std::optional<Region>& barrier,
               const Expr& leader_scope, bool arrives) {
  require_space(builder, source, {Space::global, Space::shared}, "the source of T.tma_copy");
  const bool is_load = source.buffer->space == Space::global;
  require_space(builder, destination, {is_load ? Space::shared : Space::global}, "the destination of this T.tma_copy");
  if (is_load && !barrier)
    throw builder.error("T.tma_copy needs a barrier to load").hint("pass barrier= from T.alloc_barrier");
  const RegionPair pair = pair_regions(builder, source, destination);
  Op op(ops::bulk_copy, {pair.source, pair.destination});
  if (is_load) op.regions.push_back(barrier_at(builder, *barrier));
  const int64_t scope = constant_number(builder, leader_scope, "leader_scope_threads");
  if (scope < 0 || scope % 32 != 0)
    throw builder.error("leader_scope_threads={} is not a number of whole warps", scope);
  if (scope > 0) op.attributes.set("leader_scope", scope);
  if (is_load && arrives) op.attributes.set("arrives", 1);
  builder.emit(std::move(op));
}

Region multicast_source(Builder& builder, const Region& source, const Expr& mask) {
  require_space(builder, source, {Space::global}, "the source of a multicast");
  const ir::Kernel& kernel = builder.kernel().kernel;
  const int64_t members = constant_number(builder, mask, "cluster_mask");
  const int64_t size = kernel.cluster[0] * kernel.cluster[1] * kernel.cluster[2];
  if (members < 1 || members >> size != 0) {
    throw builder.error("cluster_mask={} does not name blocks of a cluster of {}", members, size);
  }
  ir::Substitution first_member;
  Expr rank = 0;
  int64_t stride = 1;
  for (size_t axis = 0; axis < kernel.cluster.size(); ++axis) {
    const Expr& index = kernel.block_index[axis];
    const int64_t extent = kernel.cluster[axis];
    first_member[index] = index / extent * extent + std::countr_zero(static_cast<uint64_t>(members)) / stride % extent;
    rank = rank + index % extent * stride;
    stride *= extent;
  }
  const Expr is_member = ir::equal(ir::binary(ExprKind::shift_right, members, rank) % 2, 1);
  Region delivered = source;
  for (Expr& start : delivered.starts) {
    const Expr expanded = builder.facts().expand(start);
    ir::Substitution elsewhere = first_member;
    for (auto& [index, value] : elsewhere) value = 0;
    for (const Op* loop : builder.enclosing()) {
      if (loop->is(ops::loop)) elsewhere[loop->results[0]] = ir::zero(loop->results[0].type());
    }
    if (!builder.is_launch_constant(ir::substitute(expanded, elsewhere))) {
      throw builder.error("the source of a multicast must follow from block and loop indices, but it has `{}`", start)
          .hint("leave out cluster_mask, so that each block loads its own tile");
    }
    const Expr theirs = ir::substitute(expanded, first_member);
    if (!provably_equal(builder, theirs, expanded)) start = ir::select(is_member, theirs, start);
  }
  return delivered;
}

void async_load(Builder& builder, const Expr& destination, const Expr& source, const Expr& count, const Expr& valid) {
  const Region to = pointee(builder, destination, Space::shared, "the destination of T.ptx_cp_async");
  const Region from = pointee(builder, source, Space::global, "the source of T.ptx_cp_async");
  const int64_t elements = constant_number(builder, count, "the number of elements");
  const int64_t bits = std::clamp<int64_t>(elements, 0, 256) * to.buffer->element.bits();
  // Too narrow for the instruction, and meant to be widened by the loop around it. A plain load is only earlier.
  if (elements == 1 && bits < 32)
    return store(builder, to, choose(builder, valid, load(builder, from), convert(builder, from.buffer->element, 0)));
  if (bits != 32 && bits != 64 && bits != 128) {
    throw builder.error("T.ptx_cp_async moves 4, 8 or 16 bytes, but this is {} elements of {}", elements,
                        to.buffer->element);
  }
  builder.emit(Op(ops::async_load, {from, to}, {truth(builder, valid)}, {{"bytes", bits / 8}}));
}

void fill(Builder& builder, const Region& destination, const Expr& value) {
  if (fill_reducer(builder, destination, value)) return;
  const Region box = as_box(destination);
  const Expr converted = builder.snapshot(convert(builder, box.buffer->element, value));
  const auto store_one = [&](const Exprs& offsets) { store(builder, offset_into(box, offsets), converted); };
  if (is_local(box) && builder.is_inside(ops::parallel))
    return for_each_index(builder, ir::long_extents(box), "unrolled", store_one);
  if (has_layout(builder, box)) return in_parallel(builder, ir::long_extents(box), {}, store_one);
  builder.emit(Op(ops::fill, {box}, {converted}));
}

void transpose(Builder& builder, const Region& source, const Region& destination) {
  const Region from = builder.snapshot(source);
  const Region to = builder.snapshot(destination);
  const size_t rank = from.extents.size();
  if (rank < 2 || to.extents.size() < 2) throw builder.error("T.transpose needs two axes or more on each side");
  if (storage_of(from.buffer) == storage_of(to.buffer) && from.buffer->space != Space::global) {
    throw builder.error("T.transpose cannot work in place").hint("transpose into another buffer");
  }
  Region swapped = from;
  std::swap(swapped.extents[rank - 2], swapped.extents[rank - 1]);
  std::swap(swapped.starts[rank - 2], swapped.starts[rank - 1]);
  if (!provably_equal(builder, ir::long_extents(swapped), ir::long_extents(to))) {
    throw builder.error("the transpose of shape ({}) has shape ({}), but `{}` is given shape ({})", join(from.extents),
                        join(swapped.extents), to.buffer->name, join(to.extents));
  }
  const auto move_one = [&](const Exprs& offsets) {
    Region point = offset_into(swapped, offsets);
    std::swap(point.starts[rank - 2], point.starts[rank - 1]);
    store(builder, offset_into(to, offsets), load(builder, point));
  };
  if (is_local(from) || is_local(to)) return for_each_index(builder, ir::long_extents(to), "unrolled", move_one);
  in_parallel(builder, ir::long_extents(to), {}, move_one);
}

void image_to_columns(Builder& builder, const Region& image, const Region& tile, const Expr& row_step,
                      const Expr& column_step, const Exprs& window) {
  require_space(builder, image, {Space::global}, "the image of T.im2col");
  if (!ir::is_whole(image) || image.extents.size() != 4 || tile.extents.size() != 2 || window.size() != 4) {
    throw builder.error("T.im2col takes a whole image of shape (N, H, W, C) and a tile of two axes");
  }
  const int64_t size = constant_number(builder, window[0], "the size of the window");
  const int64_t stride = constant_number(builder, window[1], "the stride");
  const int64_t dilation = constant_number(builder, window[2], "the dilation");
  const int64_t padding = constant_number(builder, window[3], "the padding");
  if (std::min({size, stride, dilation}) < 1 || padding < 0 || std::max({size, stride, dilation, padding}) > 1 << 15) {
    throw builder.error("the window, stride and dilation of T.im2col must be from 1 to 32768, and its padding from 0");
  }
  const Exprs& shape = image.extents;
  const auto positions = [&](const Expr& extent) {
    return (extent + (2 * padding - (size - 1) * dilation - 1)) / stride + 1;
  };
  const Expr height = positions(shape[1]);
  const Expr width = positions(shape[2]);
  const Expr first_row = builder.snapshot(whole_number(builder, row_step, "a step")) * tile.extents[0];
  const Expr first_column = builder.snapshot(whole_number(builder, column_step, "a step")) * tile.extents[1];
  in_parallel(builder, tile.extents, {}, [&](const Exprs& offsets) {
    const Expr pixel = builder.bind("pixel", first_row + offsets[0]);
    const Expr column = first_column + offsets[1];
    const Expr tap = builder.bind("tap", column / shape[3]);
    const Exprs indices{pixel / (height * width), pixel / width % height * stride + tap / size * dilation - padding,
                        pixel % width * stride + tap % size * dilation - padding, column % shape[3]};
    const Expr value = choose(builder, tap < size * size, ir::load(image.buffer, indices), 0);
    store(builder, ir::point(tile.buffer, {tile.starts[0] + offsets[0], tile.starts[1] + offsets[1]}), value);
  });
}

}  // namespace tilewright::builder
