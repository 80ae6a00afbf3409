#include "sim/decode/tile_loops.h"

#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "sim/models/tiles.h"

namespace tilewright::sim {
namespace {

namespace ops = ir::ops;
using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Region;
using Exprs = std::vector<Expr>;

constexpr size_t no_axis = ~size_t{0};

// The loops over a region's axes, but for those of extent 1 and `skipped`.
struct Nest {
  explicit Nest(const Region& region, size_t skipped = no_axis) {
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (axis == skipped || ir::is_constant(region.extents[axis], 1)) continue;
      indices.push_back(ir::variable("i", region.extents[axis].type()));
      extents.push_back(region.extents[axis]);
    }
  }

  // The element of a region with the same extents. Along `skipped` it is `position` from the start.
  Exprs element_of(const Region& region, size_t skipped = no_axis, const Expr& position = 0) const {
    Exprs element = region.starts;
    size_t next = 0;
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (axis == skipped) {
        element[axis] = element[axis] + position;
      } else if (!ir::is_constant(region.extents[axis], 1) && next < indices.size()) {
        element[axis] = element[axis] + indices[next++];
      }
    }
    return element;
  }

  Block around(Block body, const Workers& workers, const Op& op) const {
    return share_out(workers, indices, extents, std::move(body), op.span);
  }

  Exprs indices;
  Exprs extents;
};

// Global accesses are guarded by the machine, which knows the safe value.
Expr is_inside(const Region& region, const Exprs& element) {
  Expr inside = ir::boolean(true);
  if (region.buffer->space == ir::Space::global || ir::is_whole(region)) return inside;
  for (size_t axis = 0; axis < element.size(); ++axis) {
    inside = inside && element[axis] >= 0 && element[axis] < region.buffer->shape[axis];
  }
  return inside;
}

Op store(const ir::Buffer& buffer, Exprs element, const Expr& value, const Op& op) {
  const ir::Type type = buffer->element;
  const Expr converted = ir::cast(type.with_lanes(value.type().lanes), value);
  return ir::make_store(buffer, std::move(element),
                        value.type().lanes == type.lanes ? converted : ir::broadcast(converted, type.lanes), op.span);
}

Block fill(const Op& op, const Expr& value, const Workers& workers) {
  const Region& target = op.regions[0];
  const Nest nest(target);
  const Exprs to = nest.element_of(target);
  return nest.around(ir::guarded(is_inside(target, to), {store(target.buffer, to, value, op)}, op.span), workers, op);
}

Block gemm(const Op& op, const Workers& workers) {
  const auto extent = [&](size_t region, int from_end) {
    return op.regions[region].extents.rbegin()[from_end]->integer;
  };
  Op whole(product, {}, op.operands, op.attributes, op.span);
  for (const Region& region : op.regions) whole.regions.push_back(ir::point(region.buffer, region.starts));
  whole.attributes.set("m", extent(2, 1));
  whole.attributes.set("n", extent(2, 0));
  whole.attributes.set("k", extent(0, op.attributes.flag("transpose_a") ? 1 : 0));
  return ir::guarded(ir::equal(workers.rank, 0), {std::move(whole)}, op.span);
}

// One thread folds each line of the source, in the destination's type. A scan stores every partial result.
Block fold(const Op& op, const Workers& workers) {
  const Region& source = op.regions[0];
  const Region& target = op.regions[1];
  const bool is_scan = op.is(ops::scan);
  const ir::Combiner combiner = ir::combiner_of(op);
  const auto axis = static_cast<size_t>(op.attributes.integer("axis"));
  const ir::Type type = target.buffer->element;
  const Expr& length = source.extents.at(axis);
  const Expr trip = ir::variable("position", length.type());
  const Expr position = op.attributes.flag("reverse") ? length - 1 - trip : trip;
  const Nest lines(source, axis);
  const ir::Buffer total = ir::make_buffer({.name = "total", .element = type, .space = ir::Space::local, .shape = {1}});

  const Expr element = ir::cast(type, ir::load(source.buffer, lines.element_of(source, axis, position)));
  Block body{store(total, {0}, ir::combine(combiner, ir::load(total, {0}), ir::contribution(combiner, element)), op)};
  Nest results = lines;
  if (is_scan && !ir::is_constant(length, 1)) {
    const auto earlier = std::ranges::count_if(std::span(source.extents).first(axis),
                                               [](const Expr& extent) { return !ir::is_constant(extent, 1); });
    results.indices.insert(results.indices.begin() + earlier, position);
  }
  const Exprs result = results.element_of(target);
  const Op write_result = store(target.buffer, result, ir::load(total, {0}), op);
  if (is_scan) body.push_back(write_result);
  const bool starts_afresh = is_scan || op.attributes.flag("clear");
  Block line{store(total, {0}, starts_afresh ? ir::identity(combiner, type) : ir::load(target.buffer, result), op),
             ir::make_loop(trip, length, std::move(body), "serial", op.span)};
  if (!is_scan) line.push_back(write_result);
  return lines.around(std::move(line), workers, op);
}

Block finish_reducer(const Op& op, const Workers& workers) {
  const Region& reducer = op.regions[0];
  const Region& target = op.regions[1];
  const Nest nest(reducer);
  const Expr partial = ir::load(reducer.buffer, nest.element_of(reducer));
  const Expr total = ir::combine(ir::combiner_of(op), ir::cast(partial.type(), op.operands[0]), partial);
  return nest.around({store(target.buffer, nest.element_of(target), total, op)}, workers, op);
}

}  // namespace

Block share_out(const Workers& workers, const Exprs& indices, const Exprs& extents, Block body, const ir::Span& span) {
  Expr count = ir::integer(ir::Scalar::int64, 1);
  for (const Expr& extent : extents) count = count * ir::maximum(extent, 0);
  const Expr trip = ir::variable("trip", ir::Scalar::int64);
  const Expr flat = ir::variable("flat", ir::Scalar::int64);
  Block indexed{ir::make_let(flat, trip * workers.count + workers.rank, span)};
  Expr rest = flat;
  for (size_t axis = indices.size(); axis-- > 0;) {
    const Expr index = axis == 0 ? rest : rest % extents[axis];
    indexed.push_back(ir::make_let(indices[axis], ir::cast(indices[axis].type(), index), span));
    if (axis > 0) rest = rest / extents[axis];
  }
  ir::append(indexed, std::move(body));
  const Expr trips = (count - workers.rank + (workers.count - 1)) / workers.count;
  return {ir::make_loop(trip, trips, std::move(indexed), "serial", span)};
}

Block spell_out_copy(const Op& op, const Workers& workers) {
  const Region& source = op.regions[0];
  const Region& target = op.regions[1];
  const Nest nest(source);
  const Exprs from = nest.element_of(source);
  const Exprs to = nest.element_of(target);
  const Expr value =
      ir::select(is_inside(source, from), ir::load(source.buffer, from), ir::zero(source.buffer->element));
  return nest.around(ir::guarded(is_inside(target, to), {store(target.buffer, to, value, op)}, op.span), workers, op);
}

std::optional<Block> spell_out(const Op& op, const Workers& workers) {
  if (op.is(ops::copy) || op.is(ops::bulk_copy) || op.is(ops::async_copy)) return spell_out_copy(op, workers);
  if (op.is(ops::fill)) return fill(op, op.operands[0], workers);
  if (op.is(ops::gemm)) return gemm(op, workers);
  if (op.is(ops::reduce) || op.is(ops::scan)) return fold(op, workers);
  if (op.is(ops::reducer_init))
    return fill(op, ir::identity(ir::combiner_of(op), op.regions[0].buffer->element), workers);
  if (op.is(ops::reducer_finish)) return finish_reducer(op, workers);
  return std::nullopt;
}

}  // namespace tilewright::sim
