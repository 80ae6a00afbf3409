#include "builder/atomics.h"

#include <algorithm>

#include "builder/control.h"
#include "builder/copies.h"
#include "builder/memory.h"
#include "builder/scalars.h"
#include "builder/tiles.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

Op access(const Builder& builder, const ir::OpInfo& kind, const Region& region, const std::string& order) {
  require_space(builder, region, {Space::global, Space::shared}, "the target of an atomic");
  std::vector<std::string_view> allowed{"relaxed", "seq_cst"};
  if (&kind != &ops::atomic_store) allowed.insert(allowed.end(), {"consume", "acquire"});
  if (&kind != &ops::atomic_load) allowed.emplace_back("release");
  if (&kind == &ops::atomic) allowed.emplace_back("acq_rel");
  if (std::ranges::find(allowed, order) == allowed.end()) {
    throw builder.error("{} does not support memory_order='{}'", kind.name, order).hint("use one of {}", join(allowed));
  }
  Op op(kind, {ir::point(region.buffer, region.starts)});
  if (order != "relaxed") op.attributes.set("order", order == "consume" ? "acquire" : order);
  return op;
}

Op update(const Builder& builder, const Region& point, const Expr& value, const std::string& combiner,
          const std::string& order) {
  const Type element = point.buffer->element;
  combiner_named(builder, combiner, element);
  Op op = access(builder, ops::atomic, point, order);
  op.operands = {convert(builder, element.with_lanes(std::max(element.lanes, value.type().lanes)), value)};
  op.attributes.set("combiner", combiner);
  return op;
}

}  // namespace

void atomic_update(Builder& builder, const Region& destination, const Expr& value, const std::string& combiner,
                   const std::string& order) {
  if (destination.is_point()) return builder.emit(update(builder, destination, value, combiner, order));
  const Region box = builder.snapshot(destination);
  const Expr fixed = builder.snapshot(value);
  in_parallel(builder, ir::long_extents(box), {}, [&](const Exprs& offsets) {
    builder.emit(update(builder, offset_into(box, offsets), fixed, combiner, order));
  });
}

void atomic_update_from(Builder& builder, const Region& destination, const Region& source, const std::string& combiner,
                        const std::string& order) {
  for_each_pair(builder, pair_regions(builder, source, destination), {}, [&](const Region& point, const Expr& value) {
    builder.emit(update(builder, point, value, combiner, order));
  });
}

Expr atomic_fetch(Builder& builder, const Region& destination, const Expr& value, const std::string& combiner,
                  const std::string& order) {
  if (!destination.is_point()) throw builder.error("return_prev needs one element, but this is an atomic on a tile");
  const Op op = update(builder, destination, value, combiner, order);
  const Type type = op.operands[0].type();
  return builder.defer(type, [op, type](Builder& inner) { return inner.emit(op, "previous", type); });
}

Expr atomic_load(Builder& builder, const Region& source, const std::string& order) {
  const Op op = access(builder, ops::atomic_load, source, order);
  const Type type = source.buffer->element;
  return builder.defer(type, [op, type](Builder& inner) { return inner.emit(op, "loaded", type); });
}

void atomic_store(Builder& builder, const Region& destination, const Expr& value, const std::string& order) {
  Op op = access(builder, ops::atomic_store, destination, order);
  op.operands = {convert(builder, destination.buffer->element, value)};
  builder.emit(std::move(op));
}

}  // namespace tilewright::builder
