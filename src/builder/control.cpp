#include "builder/control.h"

#include <algorithm>

#include "builder/limits.h"
#include "builder/parallel_loops.h"
#include "builder/scalars.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

Expr fixed_number(Builder& builder, const Expr& value, std::string_view what) {
  return builder.snapshot(constant_if_possible(builder, whole_number(builder, value, what)));
}

// `kind` is a request: a loop stays serial unless its length is known and modest.
Expr open_loop(Builder& builder, std::string name, const Expr& extent, std::string_view kind,
               const Expr& stage_count = 0) {
  const int64_t stages = constant_number(builder, stage_count, "the number of stages");
  if (stages < 0 || stages > limits::stages) {
    throw builder.error("the number of stages must be from 0 to {}, but it is {}", limits::stages, stages);
  }
  if (stages > 0 && builder.is_inside(ops::parallel)) {
    builder.postpone_refusal();
    throw builder.error("a pipelined loop cannot stand inside T.Parallel").hint("use T.serial");
  }
  const auto trips = ir::as_integer(extent);
  Expr index = ir::variable(std::move(name), extent.type());
  Op loop = ir::make_loop(index, extent, {}, trips && *trips <= limits::unrolled_trips ? kind : "serial");
  if (stages > 0) loop.attributes.set("stages", stages);
  builder.open(std::move(loop));
  return index;
}

Exprs open_parallel(Builder& builder, const Exprs& extents, const std::optional<Layout>& layout, bool takes_names) {
  if (extents.empty() || extents.size() > limits::axes) {
    throw builder.error("T.Parallel takes from 1 to {} extents, but this has {}", limits::axes, extents.size());
  }
  Op loop(ops::parallel);
  for (const Expr& extent : extents) {
    loop.operands.push_back(fixed_number(builder, extent, "the extent of a loop"));
    loop.results.push_back(ir::variable(takes_names ? builder.take_name("i") : "i", loop.operands.back().type()));
  }
  if (layout) loop.regions = {ir::whole(loop_layout_source(builder, loop.operands, *layout))};
  Exprs indices = loop.results;
  builder.open(std::move(loop));
  return indices;
}

void jump(Builder& builder, const ir::OpInfo& kind) {
  for (const Op* op : builder.enclosing()) {
    if (op->is(ops::parallel) && &kind == &ops::break_loop) {
      throw builder.error("`break` cannot leave T.Parallel, whose iterations have no order").hint("use T.serial");
    }
    if (ir::is_serial_loop(*op) || op->is(ops::parallel)) return builder.emit(Op(kind));
  }
  throw builder.error("`{}` is outside any run-time loop", kind.name);
}

}  // namespace

void begin_branch(Builder& builder, const Expr& condition) {
  const Expr test = truth(builder, condition);
  builder.open(ir::make_branch(builder.is_in_kernel() ? builder.flatten(test) : builder.snapshot(test), {}));
}

void begin_otherwise(Builder& builder) { builder.next_block(); }

Expr begin_loop(Builder& builder, const Expr& start, const Expr& stop, const Expr& step, const std::string& kind,
                const Expr& stages) {
  if (!builder.is_in_kernel()) {
    throw builder.error("the bounds of a loop outside a kernel must be known when compiling")
        .hint("move the loop into the kernel, or call the kernel from a Python loop");
  }
  const Expr first = fixed_number(builder, start, "the start of a loop");
  const Expr last = fixed_number(builder, stop, "the end of a loop");
  const Expr stride = fixed_number(builder, step, "the step of a loop");
  if (ir::is_constant(stride, 0)) throw builder.error("the step of a loop cannot be zero");
  const bool descends = ir::as_integer(stride).value_or(1) < 0;
  const Expr distance = constant_if_possible(builder, descends ? first - last : last - first);
  const Expr extent = constant_if_possible(builder, ceiling_divide(builder, distance, descends ? 0 - stride : stride));
  std::string name = builder.take_name("i");
  const bool is_plain = ir::is_constant(first, 0) && ir::is_constant(stride, 1);
  const Expr trip = open_loop(builder, is_plain ? name : name + "_trip", extent, kind, stages);
  const Type type = common_type(builder, common_type(builder, first.type(), last.type()), trip.type());
  return builder.bind(std::move(name), first + ir::cast(type, trip) * stride);
}

Exprs begin_parallel(Builder& builder, const Exprs& extents, const std::optional<Layout>& layout,
                     const Expr& coalesced_width) {
  Exprs indices = open_parallel(builder, extents, layout, true);
  const int64_t width = constant_number(builder, coalesced_width, "coalesced_width");
  if (width > 0) builder.innermost().attributes.set("coalesced_width", width);
  return indices;
}

Exprs begin_persistent(Builder& builder, const Exprs& domain, const Expr& wave_size, const Expr& index,
                       const Expr& group_size, const Expr& stages) {
  if (domain.empty() || domain.size() > limits::axes) {
    throw builder.error("T.Persistent takes from 1 to {} extents, but this has {}", limits::axes, domain.size());
  }
  Exprs extents;
  for (const Expr& extent : domain) extents.push_back(fixed_number(builder, extent, "the extent of a loop"));
  const Expr last = extents.back();
  const Expr wave = fixed_number(builder, wave_size, "the size of a wave");
  const Expr first = fixed_number(builder, index, "the first tile");
  // With one axis the groups change nothing but the padding.
  const Expr group = extents.size() == 1
                         ? 1
                         : ir::maximum(1, ir::minimum(fixed_number(builder, group_size, "the size of a group"), last));
  extents.back() = group;
  Expr total = ceiling_divide(builder, last, group);
  for (const Expr& extent : extents) total = total * extent;

  const Expr waves = builder.bind("waves", ceiling_divide(builder, total, wave));
  const Expr tile = builder.bind("tile", open_loop(builder, "wave", waves, "serial", stages) * wave + first);
  Expr rest = tile;
  Exprs coordinates(extents.size());
  for (size_t axis = extents.size(); axis-- > 0;) {
    coordinates[axis] = rest % extents[axis];
    rest = rest / extents[axis];
  }
  coordinates.back() = rest * group + coordinates.back();
  for (Expr& coordinate : coordinates) coordinate = builder.bind(builder.take_name("tile"), coordinate);
  // A tile past the end lies in a group past the last, so one test covers both kinds of padding.
  begin_branch(builder, coordinates.back() < last);
  return coordinates;
}

void begin_while(Builder& builder) { builder.open(Op(ops::while_loop, {}, {ir::boolean(true)})); }

void continue_while(Builder& builder, const Expr& condition) {
  const Expr test = builder.flatten(truth(builder, condition));
  if (ir::is_constant(test, 1)) {
    throw builder.error("the condition of this `while` is always true")
        .note("a Python number does not change from trip to trip")
        .hint("keep the counter in a T.alloc_var");
  }
  Op& loop = builder.innermost();
  if (!loop.is(ops::while_loop)) throw builder.error("the condition of this `while` leaves a statement open");
  if (loop.body().empty()) {
    loop.operands[0] = test;
  } else {
    when(builder, !test, [&] { break_loop(builder); });
  }
}

void begin_warp_groups(Builder& builder, const Exprs& numbers) {
  constexpr int64_t group_threads = 128;
  const ir::Kernel& kernel = builder.kernel().kernel;
  std::vector<int64_t> groups;
  for (const Expr& number : numbers) groups.push_back(constant_number(builder, number, "a warp group"));
  if (groups.empty()) throw builder.error("T.ws needs at least one warp group");
  if (builder.is_inside(ops::parallel)) throw builder.error("T.ws cannot stand inside T.Parallel");
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  if (groups.front() < 0 || groups.back() > (kernel.threads - 1) / group_threads) {
    throw builder
        .error("warp group {} does not exist in a block of {} threads",
               groups.front() < 0 ? groups.front() : groups.back(), kernel.threads)
        .hint("a group is 128 threads; raise `threads` in T.Kernel");
  }
  if (static_cast<size_t>(groups.back() - groups.front()) < groups.size()) {
    const int64_t first = groups.front() * group_threads;
    return builder.open(
        ir::make_team(first, std::min((groups.back() + 1) * group_threads, kernel.threads) - first, {}));
  }
  Expr is_member = ir::boolean(false);
  for (const int64_t group : groups) is_member = is_member || ir::equal(kernel.thread_index / group_threads, group);
  begin_branch(builder, is_member);
}

void end_statement(Builder& builder) {
  Op op = builder.close();
  if (op.is(ops::parallel)) {
    for (Op& part : finish_parallel(std::move(op))) builder.append(std::move(part));
  } else if (builder.is_in_kernel()) {
    builder.append(std::move(op));
  }
}

void break_loop(Builder& builder) { jump(builder, ops::break_loop); }
void continue_loop(Builder& builder) { jump(builder, ops::continue_loop); }

void exit_thread(Builder& builder) {
  builder.kernel().may_have_exited = true;
  builder.emit(Op(ops::exit_thread));
}

size_t control_depth(const Builder& builder) {
  return std::ranges::count_if(builder.enclosing(), [](const Op* op) { return !op->is(ops::team); });
}

void when(Builder& builder, const Expr& condition, FunctionRef<void()> body) {
  if (ir::is_constant(condition, 0)) return;
  if (ir::is_constant(condition, 1)) return body();
  begin_branch(builder, condition);
  body();
  end_statement(builder);
}

void for_each_index(Builder& builder, const Exprs& extents, std::string_view kind,
                    FunctionRef<void(const Exprs&)> body) {
  Exprs indices;
  for (const Expr& extent : extents) indices.push_back(open_loop(builder, "i", builder.snapshot(extent), kind));
  body(indices);
  for (size_t axis = 0; axis < extents.size(); ++axis) end_statement(builder);
}

void in_parallel(Builder& builder, const Exprs& extents, const std::optional<Layout>& layout,
                 FunctionRef<void(const Exprs&)> body) {
  if (builder.is_inside(ops::parallel)) {
    builder.postpone_refusal();
    throw builder.error("an operation on a whole tile cannot stand inside T.Parallel")
        .hint("move it out of the loop, or write it element by element");
  }
  Exprs indices = open_parallel(builder, extents.empty() ? Exprs{1} : extents, layout, false);
  indices.resize(extents.size());
  body(indices);
  end_statement(builder);
}

}  // namespace tilewright::builder
