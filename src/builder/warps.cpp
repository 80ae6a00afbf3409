#include "builder/warps.h"

#include "builder/control.h"
#include "builder/memory.h"
#include "builder/program.h"
#include "builder/scalars.h"
#include "builder/tiles.h"
#include "support/integer.h"

namespace tilewright::builder {
namespace {

constexpr int64_t warp_size = 32;

Expr all_lanes() { return ir::integer(Scalar::uint32, -1); }

// Among each run of `width` lanes.
Expr butterfly(Builder& builder, const Expr& value, int64_t width, const Expr& mask,
               FunctionRef<Expr(const Expr&, const Expr&)> join) {
  Expr total = builder.bind("partial", value);
  for (int64_t distance = width / 2; distance > 0; distance /= 2) {
    total = builder.bind("partial",
                         join(total, builder.flatten(shuffle(builder, "xor", total, distance, warp_size, mask))));
  }
  return total;
}

// Each thread leaves its value in shared memory, and then joins those of its `count` peers, `stride` apart.
Expr through_shared(Builder& builder, const Expr& value, int64_t stride, int64_t count,
                    FunctionRef<Expr(const Expr&, const Expr&)> join) {
  const ir::Kernel& kernel = builder.kernel().kernel;
  const Buffer values = allocate_named(builder, "exchange", Space::shared, value.type(), {kernel.threads});
  const Region total = ir::point(allocate_named(builder, "total", Space::local, value.type(), {1}), {0});
  const Expr first = kernel.thread_index - kernel.thread_index / stride % count * stride;
  store(builder, ir::point(values, {kernel.thread_index}), value);
  builder.emit(Op(ops::sync_threads));
  store(builder, total, ir::load(values, {first}));
  for_each_index(builder, {count - 1}, "serial", [&](const Exprs& peer) {
    store(builder, total, join(load(builder, total), ir::load(values, {first + (peer[0] + 1) * stride})));
  });
  builder.emit(Op(ops::sync_threads));
  return load(builder, total);
}

}  // namespace

Expr shuffle(Builder& builder, const std::string& mode, const Expr& value, const Expr& lane, const Expr& width,
             const Expr& mask) {
  const Expr lanes = convert(builder, Scalar::int32, whole_number(builder, width, "the width of a shuffle"));
  if (const auto count = ir::as_integer(lanes); count && (!is_power_of_two(*count) || *count > warp_size)) {
    throw builder.error("the width of a shuffle must be a power of two up to 32, but it is {}", *count);
  }
  const Expr source = convert(builder, Scalar::int32, whole_number(builder, lane, "a lane"));
  const Op op(ops::shuffle, {}, {value, source, lanes, convert(builder, Scalar::uint32, mask)}, {{"mode", mode}});
  return builder.defer(value.type(),
                       [op](Builder& inner) { return inner.emit(op, "received", op.operands[0].type()); });
}

Expr vote(Builder& builder, const std::string& mode, const Expr& value, const Expr& mask) {
  if (!mode.starts_with("match") && value.type().is_float()) {
    throw builder.error("a vote takes an integer or bool predicate, but this is a {}", value.type())
        .hint("compare it with 0");
  }
  const Expr ballot = mode.starts_with("match") ? value : truth(builder, value);
  const Op op(ops::vote, {}, {ballot, convert(builder, Scalar::uint32, mask)}, {{"mode", mode}});
  const Type type = mode == "any" || mode == "all" ? Scalar::boolean : Scalar::uint32;
  return builder.defer(type, [op, type](Builder& inner) { return inner.emit(op, "votes", type); });
}

Expr warp_reduce(Builder& builder, const Expr& value, const std::string& combiner) {
  const ir::Combiner kind = combiner_named(builder, combiner, value.type());
  return builder.defer(value.type(), [value, kind](Builder& inner) {
    return butterfly(inner, value, warp_size, all_lanes(),
                     [&](const Expr& left, const Expr& right) { return ir::combine(kind, left, right); });
  });
}

Expr thread_reduce(Builder& builder, const Expr& value, const Expr& thread, const Expr& left, const Expr& right,
                   const Expr& joined) {
  int axis = 0;
  int64_t stride = 1;
  while (!provably_equal(builder, whole_number(builder, thread, "a thread index"), thread_index(builder, axis))) {
    stride *= thread_extent(builder, axis)->integer;
    if (++axis == 3)
      throw builder.error("`{}` is not a thread index", thread).hint("pass one from T.get_thread_binding");
  }
  const int64_t count = thread_extent(builder, axis)->integer;
  const Expr own = convert(builder, left.type(), value);
  const auto join = [&](const Expr& first, const Expr& second) {
    return convert(builder, left.type(), ir::substitute(joined, {{left, first}, {right, second}}));
  };
  const bool fits_warps = stride == 1 && warp_size % count == 0;
  if (!fits_warps) return builder.snapshot(through_shared(builder, own, stride, count, join));
  // Only the peers are sure to be here: other rows of the warp may have branched away.
  const Expr first_lane = ir::cast(Scalar::uint32, linear_thread_index(builder) % warp_size / count * count);
  const Expr peers =
      ir::binary(ExprKind::shift_left, ir::integer(Scalar::uint32, (int64_t{1} << count) - 1), first_lane);
  return butterfly(builder, own, count, count == warp_size ? all_lanes() : peers, join);
}

Expr count_threads(Builder& builder, const Expr& predicate) {
  const Expr own = convert(builder, Scalar::int32, truth(builder, predicate));
  return builder.defer(Scalar::int32, [own](Builder& inner) {
    return through_shared(inner, own, 1, inner.kernel().kernel.threads,
                          [](const Expr& left, const Expr& right) { return left + right; });
  });
}

}  // namespace tilewright::builder
