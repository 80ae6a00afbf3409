#include "builder/reducers.h"

#include <algorithm>

#include "builder/memory.h"
#include "builder/scalars.h"
#include "builder/tiles.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

Reducer& reducer_of(Builder& builder, const Buffer& buffer) {
  const auto found = builder.kernel().reducers.find(buffer);
  if (found == builder.kernel().reducers.end()) {
    throw builder.error("`{}` is not a reducer of this kernel", buffer->name).hint("make one with T.alloc_reducer");
  }
  return found->second;
}

Reducer& collecting(Builder& builder, const Buffer& buffer, bool is_legacy) {
  Reducer& reducer = reducer_of(builder, buffer);
  if (!reducer.initial.defined()) {
    throw builder.error("the reducer `{}` has not been started", buffer->name)
        .hint("call {} first", is_legacy ? "T.clear or T.fill" : "T.reducer_init");
  }
  if (reducer.is_legacy != is_legacy) {
    throw builder.error("the two ways of using the reducer `{}` cannot be mixed", buffer->name)
        .hint("use T.reducer_init, T.reducer_update and T.finalize_reducer(reducer, destination) throughout");
  }
  return reducer;
}

Op reducer_op(const ir::OpInfo& kind, const Reducer& reducer, std::vector<Region> regions, Exprs operands = {}) {
  return Op(kind, std::move(regions), std::move(operands), {{"combiner", to_string(reducer.combiner)}});
}

size_t loop_depth(const Builder& builder) {
  return std::ranges::count_if(builder.enclosing(), [](const Op* op) { return ir::is_serial_loop(*op); });
}

void start(Builder& builder, const Buffer& buffer, const std::optional<Expr>& initial, bool is_legacy) {
  Reducer& reducer = reducer_of(builder, buffer);
  if (reducer.initial.defined() && !is_legacy) {
    throw builder.error("the reducer `{}` is started again before it is finalized", buffer->name);
  }
  reducer.initial = initial ? builder.snapshot(convert(builder, buffer->element, *initial))
                            : ir::identity(reducer.combiner, buffer->element);
  reducer.scope = builder.scope();
  reducer.loops = loop_depth(builder);
  reducer.is_legacy = is_legacy;
  reducer.is_finalized = false;
  builder.emit(reducer_op(ops::reducer_init, reducer, {ir::whole(buffer)}));
}

// The reducer whose name stands for this fragment now, if any.
Buffer finalized_into(Builder& builder, const Buffer& fragment) {
  for (const auto& [buffer, reducer] : builder.kernel().reducers) {
    if (reducer.is_finalized && reducer.result == fragment) return buffer;
  }
  return {};
}

const Expr& uncast(const Expr& value) { return value.is(ExprKind::cast) ? uncast(value.operand(0)) : value; }

}  // namespace

Buffer allocate_reducer(Builder& builder, Type element, const Exprs& shape, const std::string& combiner) {
  const ir::Combiner kind = combiner_named(builder, combiner, element);
  Buffer buffer = allocate(builder, Space::reducer, element, shape);
  builder.kernel().reducers[buffer].combiner = kind;
  return buffer;
}

void start_reducer(Builder& builder, const Buffer& buffer, const std::optional<Expr>& initial) {
  start(builder, buffer, initial, false);
}

void update_reducer(Builder& builder, const Region& element, const Expr& value) {
  const Reducer& reducer = collecting(builder, element.buffer, false);
  if (!element.is_point())
    throw builder.error("T.reducer_update takes one element, as in `{}[i]`", element.buffer->name);
  if (!builder.is_inside(ops::parallel)) {
    throw builder.error("T.reducer_update must stand inside T.Parallel").note("each iteration contributes once");
  }
  builder.emit(reducer_op(ops::reducer_update, reducer, {element}, {convert(builder, element.buffer->element, value)}));
}

void finalize_reducer(Builder& builder, const Buffer& buffer, const std::optional<Region>& destination) {
  Reducer& reducer = collecting(builder, buffer, !destination);
  if (reducer.loops != loop_depth(builder) || (destination && !builder.is_open(reducer.scope))) {
    throw builder.error("the reducer `{}` must be finalized in the scope where it was started", buffer->name)
        .hint("put both in the same loop or branch");
  }
  if (destination) {
    require_space(builder, *destination, {Space::fragment}, "the destination of T.finalize_reducer");
    if (!provably_equal(builder, destination->extents, buffer->shape) ||
        destination->buffer->element != buffer->element) {
      throw builder.error("the reducer `{}` is {}[{}], but its destination is {}[{}]", buffer->name, buffer->element,
                          join(buffer->shape), destination->buffer->element, join(destination->extents));
    }
  } else if (!reducer.result) {
    reducer.result = allocate_named(builder, buffer->name + "_total", Space::fragment, buffer->element, buffer->shape);
  }
  const Region result = destination ? *destination : ir::whole(reducer.result);
  builder.emit(reducer_op(ops::reducer_finish, reducer, {ir::whole(buffer), result}, {reducer.initial}));
  reducer.initial = {};
  reducer.is_finalized = !destination;
}

bool fill_reducer(Builder& builder, const Region& destination, const Expr& value) {
  const Buffer buffer =
      destination.buffer->space == Space::reducer ? destination.buffer : finalized_into(builder, destination.buffer);
  if (!buffer) return false;
  const Reducer& reducer = reducer_of(builder, buffer);
  if (reducer.initial.defined()) collecting(builder, buffer, true);
  if (!ir::is_whole(destination)) throw builder.error("the reducer `{}` can only be filled as a whole", buffer->name);
  if (reducer.combiner == ir::Combiner::sum && !ir::is_constant(truth(builder, value), 0)) {
    throw builder.error("the sum `{}` can only be filled with zero", buffer->name)
        .hint("start it with T.reducer_init(reducer, init)");
  }
  start(builder, buffer, value, true);
  return true;
}

void store_to_reducer(Builder& builder, const Region& element, const Expr& value) {
  const Buffer& buffer = element.buffer;
  const Reducer& reducer = collecting(builder, buffer, true);
  const Expr old = ir::load(buffer, element.starts);
  const Expr& update = uncast(value);
  if (element.is_point() && update->kind == ir::combine(reducer.combiner, old, old)->kind) {
    for (size_t side = 0; side < 2; ++side) {
      if (!ir::same(uncast(update.operand(side)), old)) continue;
      const Expr contribution = convert(builder, buffer->element, update.operand(1 - side));
      return builder.emit(reducer_op(ops::reducer_update, reducer, {element}, {contribution}));
    }
  }
  throw builder.error("this is not an update of the '{}' reducer `{}`", reducer.combiner, buffer->name)
      .hint("write `r[i] += v` for a sum, and `r[i] = T.max(r[i], v)` or T.min for the others");
}

void require_not_finalized(Builder& builder, const Buffer& written) {
  if (const Buffer buffer = finalized_into(builder, written)) {
    throw builder.error("the reducer `{}` is written after it is finalized", buffer->name)
        .hint("copy it to a fragment first, or start it again with T.fill");
  }
}

}  // namespace tilewright::builder
