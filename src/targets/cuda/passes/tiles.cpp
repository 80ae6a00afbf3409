#include "targets/cuda/passes/tiles.h"

#include "ir/traverse.h"
#include "passes/effects.h"

namespace tilewright::cuda {
namespace {

Indices fresh_indices(size_t count) {
  constexpr std::string_view names = "ijklmn";
  Indices indices;
  for (size_t axis = 0; axis < count; ++axis)
    indices.push_back(ir::variable(std::string(1, names[axis % names.size()])));
  return indices;
}

// Shared out among the team, or run in full by every thread.
ir::Block loops_over(const Indices& extents, bool is_per_thread, std::string note, const ir::Span& span,
                     FunctionRef<ir::Block(const Indices&)> body) {
  if (!is_per_thread) return only(parallel_over(extents, std::move(note), span, body));
  const Indices indices = fresh_indices(extents.size());
  ir::Block nest = body(indices);
  for (size_t axis = extents.size(); axis-- > 0;) {
    constexpr int64_t longest_unrolled = 256;
    const bool is_short = ir::as_integer(extents[axis]).value_or(longest_unrolled + 1) <= longest_unrolled;
    const std::string_view kind = !is_short ? "serial" : axis + 1 == extents.size() ? "vectorized" : "unrolled";
    nest = only(ir::make_loop(indices[axis], ir::cast(ir::Scalar::int32, extents[axis]), std::move(nest), kind, span));
  }
  return nest;
}

// Global accesses get their guards later, together with everyone else's.
ir::Expr tile_guard(const ir::Region& region, const Indices& element) {
  ir::Expr condition = ir::boolean(true);
  if (region.buffer->space == ir::Space::global) return condition;
  for (size_t axis = 0; axis < element.size(); ++axis) {
    const ir::Expr& size = region.buffer->shape[axis];
    const ir::Expr& start = region.starts[axis];
    const ir::Expr extent = region.is_point() ? 1 : region.extents[axis];
    if (ir::is_constant(0 <= start && start + extent <= size, 1)) continue;
    condition = condition && 0 <= element[axis] && element[axis] < size;
  }
  return condition;
}

}  // namespace

ir::Buffer make_temporary(std::string name, ir::Type element, ir::Space space, const std::vector<int64_t>& shape,
                          const ir::Span& span, ir::Origin origin) {
  ir::BufferNode node{.name = std::move(name), .element = element, .space = space, .span = span};
  node.shape = shape.empty() ? Indices{1} : Indices(shape.begin(), shape.end());
  node.origin = origin;
  return ir::make_buffer(std::move(node));
}

ir::Buffer BufferReplacement::counterpart(const ir::Buffer& view, FunctionRef<void(ir::BufferNode&)> edit) {
  for (const auto& [original, replacement] : made) {
    if (original == view) return replacement;
  }
  ir::BufferNode node = *view;
  if (node.base) node.base = counterpart(storage, edit);
  edit(node);
  return made.emplace_back(view, ir::make_buffer(std::move(node))).second;
}

ir::Buffer move_to_space(ir::Block& block, const ir::Buffer& storage, ir::Space space) {
  BufferReplacement replacement{storage};
  const auto move = [space](ir::BufferNode& node) {
    node.space = space;
    node.origin = ir::Origin::compiler;
  };
  ir::rewrite_accesses(block, [&](ir::Region region) {
    if (ir::storage_of(region.buffer) == storage) region.buffer = replacement.counterpart(region.buffer, move);
    return region;
  });
  return replacement.counterpart(storage, move);
}

std::vector<size_t> moving_axes(const ir::Region& region) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < region.extents.size(); ++axis) {
    if (!ir::is_constant(region.extents[axis], 1)) axes.push_back(axis);
  }
  return axes;
}

Indices moving_extents(const ir::Region& region) {
  Indices extents;
  for (const size_t axis : moving_axes(region)) extents.push_back(region.extents[axis]);
  return extents;
}

Indices element_at(const ir::Region& region, const Indices& steps) {
  Indices element = region.starts;
  const std::vector<size_t> axes = moving_axes(region);
  if (axes.size() != steps.size()) ir::internal_error("a region of {} does not match its loop", region.buffer->name);
  for (size_t index = 0; index < axes.size(); ++index) element[axes[index]] = element[axes[index]] + steps[index];
  return element;
}

std::vector<int64_t> constants(const Indices& values) {
  std::vector<int64_t> numbers;
  for (const ir::Expr& value : values) {
    if (!ir::as_integer(value)) ir::internal_error("{} is not a constant", value);
    numbers.push_back(value->integer);
  }
  return numbers;
}

ir::Op parallel_over(const Indices& extents, std::string note, const ir::Span& span,
                     FunctionRef<ir::Block(const Indices&)> body) {
  Indices loop_extents;
  Indices indices = fresh_indices(extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const ir::Expr& extent = extents[axis];
    const bool is_long = extent.type().bits() > 32 && ir::as_integer(extent).value_or(INT64_MAX) > INT32_MAX;
    loop_extents.push_back(ir::cast(is_long ? ir::Scalar::int64 : ir::Scalar::int32, extent));
    if (is_long) indices[axis] = ir::variable(indices[axis]->name, ir::Scalar::int64);
  }
  ir::Op loop = extents.empty() ? ir::make_parallel(fresh_indices(1), {1}, body({}), span)
                                : ir::make_parallel(indices, loop_extents, body(indices), span);
  loop.attributes.set("note", std::move(note));
  return loop;
}

ir::Op counted_loop(std::string name, const ir::Expr& extent, std::string_view kind, const ir::Span& span,
                    FunctionRef<ir::Block(const ir::Expr&)> body) {
  const ir::Expr index = ir::variable(std::move(name), extent.type());
  return ir::make_loop(index, extent, body(index), kind, span);
}

ir::Block copy_loop(const ir::Region& source, const ir::Region& destination, const ir::Span& span) {
  const bool is_per_thread = source.buffer->space == ir::Space::local || destination.buffer->space == ir::Space::local;
  const std::string note = format("copy {} to {}", source.buffer->name, destination.buffer->name);
  return loops_over(moving_extents(destination), is_per_thread, note, span, [&](const Indices& steps) {
    const Indices from = element_at(source, steps);
    const Indices to = element_at(destination, steps);
    const ir::Expr value =
        ir::select(tile_guard(source, from), ir::load(source.buffer, from), ir::zero(source.buffer->element));
    ir::Op store = ir::make_store(destination.buffer, to, ir::cast(destination.buffer->element, value), span);
    return ir::guarded(tile_guard(destination, to), only(std::move(store)), span);
  });
}

ir::Block copy_loop(const ir::Op& copy) {
  ir::Block block = copy_loop(copy.regions[0], copy.regions[1], copy.span);
  ir::edit_each_op(block, [&](ir::Op& op) {
    if (!op.is(ir::ops::store) || !copy.attributes.has("combiner")) return;
    op.info = &ir::ops::atomic;
    op.attributes.set("combiner", std::string(copy.attributes.text("combiner")));
  });
  return block;
}

ir::Block fill_loop(const ir::Region& destination, const ir::Expr& value, const ir::Span& span) {
  const bool is_per_thread = destination.buffer->space == ir::Space::local;
  // The value is taken once, before any element changes.
  const ir::Expr filler = value->reads_memory ? ir::variable("filler", value.type()) : value;
  ir::Block block;
  if (value->reads_memory) block.push_back(ir::make_let(filler, value, span));
  ir::append(block, loops_over(moving_extents(destination), is_per_thread, "fill " + destination.buffer->name, span,
                               [&](const Indices& steps) {
                                 const Indices to = element_at(destination, steps);
                                 return ir::guarded(tile_guard(destination, to),
                                                    only(ir::make_store(destination.buffer, to, filler, span)), span);
                               }));
  return block;
}

ir::Buffer cleared_by(const ir::Op& op) {
  if (!op.is(ir::ops::parallel) || op.body().size() != 1 || !op.body()[0].is(ir::ops::store)) return {};
  const ir::Buffer& target = op.body()[0].regions[0].buffer;
  return ir::same(op.body()[0].operands[0], ir::zero(target->element)) && passes::overwrites(op, target) ? target
                                                                                                         : nullptr;
}

void define_index(const ir::Expr& index, const ir::Expr& value, const ir::Expr& extent, ir::Block& block,
                  const ir::Span& span) {
  block.push_back(ir::make_let(index, ir::cast(index.type(), value), span));
  block.push_back(ir::Op(ir::ops::assume, {}, {0 <= index && index < extent}, {}, span));
}

ir::Expr append_shuffle(ir::Block& block, std::string mode, const ir::Expr& value, const ir::Expr& lane,
                        const ir::Span& span) {
  ir::Op shuffle(ir::ops::shuffle, {}, {value, lane, 32, all_lanes()}, {{"mode", std::move(mode)}}, span);
  shuffle.results = {ir::variable("received", value.type())};
  block.push_back(std::move(shuffle));
  return block.back().results[0];
}

ir::Expr all_lanes() { return ir::integer(ir::Scalar::uint32, -1); }

ir::Block only(ir::Op op) {
  ir::Block block;
  block.push_back(std::move(op));
  return block;
}

}  // namespace tilewright::cuda
