// Rewrites tile statements as parallel loops, so that layouts have one kind of statement to deal with.
//
//   reduce x -> total                 parallel i:    partial[i] = 0
//                               =>    parallel i, j: accumulate partial[i] += x[i, j]
//                                     all_reduce partial
//                                     parallel i:    total[i] = partial[i]
//
// Copies between global and shared memory stay, since they may yet go to TMA. So do products.
#include "ir/combiner.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

ir::Attributes combiner_attribute(const ir::Op& op) { return {{"combiner", to_string(ir::combiner_of(op))}}; }

// Which of the source's moving axes the statement works along. Nothing if its extent is 1.
std::optional<size_t> working_axis(const ir::Op& op) {
  const std::vector<size_t> axes = moving_axes(op.regions[0]);
  for (size_t index = 0; index < axes.size(); ++index) {
    if (std::cmp_equal(axes[index], op.attributes.integer("axis"))) return index;
  }
  return std::nullopt;
}

Indices without(Indices indices, std::optional<size_t> axis) {
  if (axis) indices.erase(indices.begin() + static_cast<ptrdiff_t>(*axis));
  return indices;
}

Indices with(Indices indices, std::optional<size_t> axis, const ir::Expr& index) {
  if (axis) indices.insert(indices.begin() + static_cast<ptrdiff_t>(*axis), index);
  return indices;
}

Indices or_origin(const Indices& indices) { return indices.empty() ? Indices{0} : indices; }

// A thread's own loops over `extents`.
ir::Block serial_nest(const Indices& extents, Indices indices, const ir::Span& span,
                      FunctionRef<ir::Block(const Indices&)> body) {
  if (indices.size() == extents.size()) return body(indices);
  return only(counted_loop("i", extents[indices.size()], "serial", span, [&](const ir::Expr& index) {
    Indices longer = indices;
    longer.push_back(index);
    return serial_nest(extents, longer, span, body);
  }));
}

// The identity that vanishes from the code: x + -0.0 is x for every x, and x + 0.0 is not.
ir::Expr neutral_element(ir::Combiner combiner, ir::Type type) {
  const bool is_float_sum = combiner == ir::Combiner::sum && type.is_float() && type.scalar_bits() >= 16;
  return is_float_sum ? ir::broadcast(ir::real(type.element(), -0.0), type.lanes) : ir::identity(combiner, type);
}

int64_t largest_extent(const ir::Region& region, size_t axis) {
  return ir::as_integer(region.extents[axis]).value_or(ir::as_integer(region.buffer->shape[axis]).value_or(1));
}

class Reduction {
 public:
  explicit Reduction(const ir::Op& op)
      : op_(op),
        source_(op.regions[0]),
        destination_(op.regions[1]),
        type_(destination_.buffer->element),
        combiner_(ir::combiner_of(op)),
        axis_(working_axis(op)),
        kept_(without(moving_extents(source_), axis_)) {}

  // Each thread for itself, and in order.
  ir::Block in_one_thread() const {
    const ir::Buffer running = make_temporary("running", type_, ir::Space::local, {}, op_.span);
    return serial_nest(kept_, {}, op_.span, [&](const Indices& kept) {
      ir::Block block = only(ir::make_store(running, {0}, start(kept), op_.span));
      block.push_back(counted_loop("step", length(), "serial", op_.span, [&](const ir::Expr& step) {
        return only(ir::make_store(
            running, {0}, ir::combine(combiner_, ir::load(running, {0}), term(with(kept, axis_, step))), op_.span));
      }));
      block.push_back(
          ir::make_store(destination_.buffer, element_at(destination_, kept), ir::load(running, {0}), op_.span));
      return block;
    });
  }

  ir::Block in_team() const {
    const std::vector<size_t> axes = moving_axes(source_);
    std::vector<int64_t> shape;
    for (size_t index = 0; index < axes.size(); ++index) {
      if (index != axis_) shape.push_back(largest_extent(source_, axes[index]));
    }
    const ir::Buffer partial =
        make_temporary(destination_.buffer->name + "_partial", type_, ir::Space::fragment, shape, op_.span);
    const std::string note = format("reduce {} to {}", source_.buffer->name, destination_.buffer->name);

    ir::Block block = fill_loop(ir::whole(partial), neutral_element(combiner_, type_), op_.span);
    block.push_back(parallel_over(moving_extents(source_), note, op_.span, [&](const Indices& steps) {
      return only(ir::Op(planned::accumulate, {ir::point(partial, or_origin(without(steps, axis_)))}, {term(steps)},
                         combiner_attribute(op_), op_.span));
    }));
    block.emplace_back(planned::all_reduce, std::vector{ir::whole(partial)}, Indices{}, combiner_attribute(op_),
                       op_.span);
    block.push_back(parallel_over(kept_, note, op_.span, [&](const Indices& kept) {
      const ir::Expr total = ir::combine(combiner_, start(kept), ir::load(partial, or_origin(kept)));
      return only(ir::make_store(destination_.buffer, element_at(destination_, kept), total, op_.span));
    }));
    return block;
  }

 private:
  ir::Expr length() const { return axis_ ? moving_extents(source_)[*axis_] : 1; }
  ir::Expr term(const Indices& steps) const {
    return ir::contribution(combiner_, ir::cast(type_, ir::load(source_.buffer, element_at(source_, steps))));
  }
  ir::Expr start(const Indices& kept) const {
    return op_.attributes.flag("clear") ? ir::identity(combiner_, type_)
                                        : ir::load(destination_.buffer, element_at(destination_, kept));
  }

  const ir::Op& op_;
  const ir::Region& source_;
  const ir::Region& destination_;
  ir::Type type_;
  ir::Combiner combiner_;
  std::optional<size_t> axis_;
  Indices kept_;
};

// Scans the lines of a scratch copy in place: a thread to a line, or a warp if lines are few.
class Scan {
 public:
  Scan(const ir::Op& op, const ir::Expr& thread, const ir::Team& team)
      : op_(op),
        thread_(thread - team.first),
        team_(team),
        type_(op.regions[1].buffer->element),
        combiner_(ir::combiner_of(op)),
        axis_(working_axis(op)) {}

  ir::Block expand() {
    const ir::Region& source = op_.regions[0];
    const bool is_per_thread = source.buffer->space == ir::Space::local;
    std::vector<int64_t> shape;
    for (const size_t axis : moving_axes(source)) shape.push_back(largest_extent(source, axis));
    scratch_ = make_temporary(op_.regions[1].buffer->name + "_scan", type_,
                              is_per_thread ? ir::Space::local : ir::Space::shared, shape, op_.span);
    const ir::Region used{scratch_, Indices(scratch_->shape.size(), 0),
                          shape.empty() ? Indices{1} : moving_extents(source)};

    ir::Block block = copy_loop(source, used, op_.span);
    if (axis_) {
      length_ = ir::cast(ir::Scalar::int32, used.extents[*axis_]);
      shape.erase(shape.begin() + static_cast<ptrdiff_t>(*axis_));
      line_shape_ = std::move(shape);
      ir::append(block, is_per_thread ? for_each_line(0, 1, false)
                                      : only(ir::make_group("scan " + source.buffer->name, share_lines(), op_.span)));
    }
    ir::append(block, copy_loop(used, op_.regions[1], op_.span));
    return block;
  }

 private:
  int64_t line_count() const { return ir::element_count(scratch_) / scratch_->shape[axis_.value()]->integer; }

  ir::Block share_lines() const {
    const bool uses_warps = team_.is_made_of(warp_size) && line_count() * 4 <= team_.count && type_.scalar_bits() >= 8;
    return uses_warps ? for_each_line(thread_ / warp_size, team_.count / warp_size, true)
                      : for_each_line(thread_, team_.count, false);
  }

  ir::Block for_each_line(const ir::Expr& worker, int64_t workers, bool uses_warps) const {
    return only(counted_loop("turn", ceil_divide(line_count(), workers), "serial", op_.span, [&](const ir::Expr& turn) {
      const ir::Expr line = turn * workers + worker;
      return ir::guarded(line < line_count(), uses_warps ? scan_in_warp(line) : scan_in_thread(line), op_.span);
    }));
  }

  Indices element(const ir::Expr& line, const ir::Expr& position) const {
    return with(layout::row_major_indices(line_shape_, line), axis_,
                op_.attributes.flag("reverse") ? length_ - 1 - position : position);
  }

  ir::Block scan_in_thread(const ir::Expr& line) const {
    return only(counted_loop("step", length_ - 1, "serial", op_.span, [&](const ir::Expr& step) {
      const ir::Expr sum =
          ir::combine(combiner_, ir::load(scratch_, element(line, step)), ir::load(scratch_, element(line, step + 1)));
      return only(ir::make_store(scratch_, element(line, step + 1), sum, op_.span));
    }));
  }

  ir::Block scan_in_warp(const ir::Expr& line) const {
    const ir::Span& span = op_.span;
    const ir::Expr lane = thread_ % warp_size;
    const ir::Buffer state = make_temporary("running", type_, ir::Space::local, {2}, span);
    const ir::Expr running = ir::load(state, {0});
    const ir::Expr carry = ir::load(state, {1});
    const ir::Expr neutral = neutral_element(combiner_, type_);

    ir::Block block = only(ir::make_store(state, {1}, neutral, span));
    block.push_back(
        counted_loop("chunk", (length_ + (warp_size - 1)) / warp_size, "serial", span, [&](const ir::Expr& chunk) {
          const ir::Expr position = chunk * warp_size + lane;
          ir::Block steps = only(ir::make_store(
              state, {0}, ir::select(position < length_, ir::load(scratch_, element(line, position)), neutral), span));
          for (int64_t distance = 1; distance < warp_size; distance *= 2) {
            const ir::Expr earlier = append_shuffle(steps, "up", running, distance, span);
            steps.push_back(ir::make_store(
                state, {0}, ir::select(lane >= distance, ir::combine(combiner_, earlier, running), running), span));
          }
          steps.push_back(ir::make_store(state, {0}, ir::combine(combiner_, carry, running), span));
          ir::append(steps, ir::guarded(position < length_,
                                        only(ir::make_store(scratch_, element(line, position), running, span)), span));
          const ir::Expr last = append_shuffle(steps, "index", running, warp_size - 1, span);
          steps.push_back(ir::make_store(state, {1}, last, span));
          return steps;
        }));
    return block;
  }

  const ir::Op& op_;
  ir::Expr thread_;
  ir::Team team_;
  ir::Type type_;
  ir::Combiner combiner_;
  std::optional<size_t> axis_;
  ir::Buffer scratch_;
  ir::Expr length_;
  std::vector<int64_t> line_shape_;
};

ir::Block finish_reducer(const ir::Op& op) {
  const ir::Region& partial = op.regions[0];
  const ir::Region& destination = op.regions[1];
  const ir::Expr initial = ir::variable("initial", op.operands[0].type());
  ir::Block block = only(ir::make_let(initial, op.operands[0], op.span));
  block.emplace_back(planned::all_reduce, std::vector{partial}, Indices{}, combiner_attribute(op), op.span);
  block.push_back(
      parallel_over(moving_extents(partial), "finish " + partial.buffer->name, op.span, [&](const Indices& steps) {
        const ir::Expr total =
            ir::combine(ir::combiner_of(op), initial, ir::load(partial.buffer, element_at(partial, steps)));
        return only(ir::make_store(destination.buffer, element_at(destination, steps),
                                   ir::cast(destination.buffer->element, total), op.span));
      }));
  return block;
}

bool may_use_tma(const ir::Op& copy) {
  const ir::Buffer& from = copy.regions[0].buffer;
  const ir::Buffer& to = copy.regions[1].buffer;
  const bool crosses = (from->space == ir::Space::global && to->space == ir::Space::shared) ||
                       (from->space == ir::Space::shared && to->space == ir::Space::global);
  return crosses && from->element == to->element;
}

// A copy within one buffer reads everything before it writes anything.
ir::Block expand_copy(const ir::Op& copy) {
  const ir::Region& source = copy.regions[0];
  const ir::Region& destination = copy.regions[1];
  const ir::Space space = source.buffer->space;
  if (ir::storage_of(source.buffer) != ir::storage_of(destination.buffer) || space == ir::Space::global) {
    return copy_loop(source, destination, copy.span);
  }
  std::vector<int64_t> shape;
  for (const size_t axis : moving_axes(source)) shape.push_back(largest_extent(source, axis));
  const ir::Buffer held = make_temporary("held", source.buffer->element,
                                         space == ir::Space::local ? space : ir::Space::fragment, shape, copy.span);
  const ir::Region used{held, Indices(held->shape.size(), 0), shape.empty() ? Indices{1} : moving_extents(source)};
  ir::Block block = copy_loop(source, used, copy.span);
  ir::append(block, copy_loop(used, destination, copy.span));
  return block;
}

// Bounds are taken once, before the statement writes anything that they might read.
ir::Block bind_loaded_bounds(ir::Op& op) {
  ir::Block bindings;
  for (ir::Region& region : op.regions) {
    for (Indices* bounds : {&region.starts, &region.extents}) {
      for (ir::Expr& bound : *bounds) {
        if (!bound->reads_memory) continue;
        const ir::Expr name = ir::variable("bound", bound.type());
        bindings.push_back(ir::make_let(name, bound, op.span));
        bound = name;
      }
    }
  }
  return bindings;
}

ir::Block expand(const ir::Op& op, const Place& place, const ir::Expr& thread) {
  if (op.is(ir::ops::copy)) return may_use_tma(op) ? only(op) : expand_copy(op);
  if (op.is(ir::ops::fill)) return fill_loop(op.regions[0], op.operands[0], op.span);
  if (op.is(ir::ops::scan)) return Scan(op, thread, place.team).expand();
  if (op.is(ir::ops::reducer_finish)) return finish_reducer(op);
  if (op.is(ir::ops::reduce)) {
    return op.regions[1].buffer->space == ir::Space::local ? Reduction(op).in_one_thread() : Reduction(op).in_team();
  }
  if (op.is(ir::ops::reducer_init)) {
    return fill_loop(op.regions[0], neutral_element(ir::combiner_of(op), op.regions[0].buffer->element), op.span);
  }
  return only(op);
}

}  // namespace

void expand_tile_statements(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (op.is(ir::ops::reducer_update)) {
      op.info = &planned::accumulate;
      op.operands[0] = ir::contribution(ir::combiner_of(op), op.operands[0]);
    }
    if (op.info->scope != ir::Scope::team || !op.blocks.empty() || op.regions.empty()) return std::nullopt;
    ir::Block block = bind_loaded_bounds(op);
    ir::append(block, expand(op, place, kernel.thread_index));
    return block;
  });

  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer->space != ir::Space::reducer || buffer->base) continue;
    const ir::Buffer fragment = move_to_space(kernel.body, buffer, ir::Space::fragment);
    if (plan.layouts.contains(buffer)) plan.layouts[fragment] = plan.layouts[buffer];
  }
}

}  // namespace tilewright::cuda
