#include "builder/program.h"

#include <algorithm>
#include <set>

#include "builder/layouts.h"
#include "builder/limits.h"
#include "builder/long_axes.h"
#include "builder/memory.h"
#include "builder/scalars.h"

namespace tilewright::builder {
namespace {

using BufferSet = std::set<Buffer, ir::BufferOrder>;

size_t checked_launch_axis(const Builder& builder, int axis) {
  if (axis < 0 || axis > 2) throw builder.error("there is no axis {}: blocks and threads have axes 0, 1 and 2", axis);
  return axis;
}

// Outside a kernel every open statement is a branch on the program's scalars.
Expr launch_condition(const Builder& builder) {
  Expr condition = ir::boolean(true);
  for (const Op* branch : builder.enclosing()) condition = branch->operands[0] && condition;
  return condition;
}

Expr launch_constant(Builder& builder, const Expr& value, std::string_view what) {
  const Expr expanded = builder.is_launch_constant(value) ? value : builder.facts().expand(value);
  if (!builder.is_launch_constant(expanded)) {
    throw builder.error("{} must be known at the call, but it is `{}`", what, value)
        .hint("compute it from shapes and scalar arguments");
  }
  return builder.flatten(expanded);
}

Buffer add_allocated_tensor(Builder& builder, ir::Role role, Type element, const Exprs& shape) {
  ir::BufferNode node = describe_tensor(builder, element, shape, {});
  for (Expr& extent : node.shape) extent = launch_constant(builder, extent, "the shape of a tensor");
  node.name = builder.take_name(role == ir::Role::output ? "output" : "scratch");
  Buffer tensor = builder.add_program_buffer(std::move(node));
  builder.program().parameters.push_back({.role = role, .buffer = tensor, .span = builder.span()});
  return tensor;
}

std::array<int64_t, 3> constant_extents(const Builder& builder, const Exprs& extents, std::string_view what,
                                        int64_t limit) {
  std::array<int64_t, 3> values{1, 1, 1};
  if (extents.size() > values.size()) throw builder.error("{} has at most 3 axes", what);
  int64_t total = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    values[axis] = constant_number(builder, extents[axis], what);
    if (values[axis] < 1 || values[axis] > limit / total) {
      throw builder.error("{} must be positive and at most {}, but it is {}", what, limit, join(extents, " x "));
    }
    total *= values[axis];
  }
  return values;
}

// In order of creation, which puts a base before its views.
std::vector<Buffer> buffers_used(const ir::Kernel& kernel, const ir::Program& program) {
  BufferSet used;
  const auto add = [&](const Buffer& buffer) {
    used.insert(buffer);
    used.insert(ir::storage_of(buffer));
  };
  ir::for_each_op(kernel.body, [&](const Op& op) {
    for (const Region& region : op.regions) add(region.buffer);
    ir::for_each_expr(op, [&](const Expr& root) {
      ir::for_each_node(root, [&](const Expr& node) {
        if (node->buffer) add(node->buffer);
      });
    });
  });
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) used.erase(parameter.buffer);
  }
  return {used.begin(), used.end()};
}

void add_symbols(Builder& builder) {
  ir::Program& program = builder.program();
  std::set<Expr, ir::ExprOrder> known;
  for (const ir::Parameter& parameter : program.parameters) {
    if (!parameter.buffer) known.insert(parameter.variable);
  }
  std::vector<ir::Parameter> symbols;
  for (const ir::Parameter& parameter : program.parameters) {
    if (!parameter.buffer || parameter.role != ir::Role::argument) continue;
    for (const Exprs* sizes : {&parameter.buffer->shape, &parameter.buffer->strides}) {
      for (const Expr& size : *sizes) {
        ir::for_each_node(size, [&](const Expr& node) {
          if (!node.is(ExprKind::variable) || !known.insert(node).second) return;
          symbols.push_back({.role = ir::Role::symbol, .variable = node, .span = parameter.span});
        });
      }
    }
  }
  program.parameters.insert(program.parameters.end(), symbols.begin(), symbols.end());
  for (const auto& [variable, span] : builder.free_variables()) {
    if (known.contains(variable)) continue;
    throw ir::CompileError(span, "nothing gives `{}` a value", variable->name)
        .hint("use it in the shape or strides of a tensor argument, or make it a scalar argument");
  }
}

void set_results(Builder& builder, const std::vector<Buffer>& results) {
  ir::Program& program = builder.program();
  for (const Buffer& result : results) {
    const auto found = std::ranges::find(program.parameters, result, &ir::Parameter::buffer);
    if (found == program.parameters.end() || found->role != ir::Role::output) {
      throw builder.error("`{}` cannot be returned", result->name).hint("only tensors made by T.empty can be");
    }
    if (std::ranges::count(results, result) > 1) throw builder.error("`{}` is returned twice", result->name);
    program.results.push_back(found - program.parameters.begin());
  }
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.role == ir::Role::output && std::ranges::count(results, parameter.buffer) == 0) {
      throw ir::CompileError(parameter.span, "`{}` is made by T.empty but not returned", parameter.name())
          .hint("return it, or use T.alloc_global for scratch memory");
    }
  }
}

}  // namespace

void add_argument(Builder& builder, const Expr& variable) {
  if (variable.type().lanes != 1) throw builder.error("the scalar argument `{}` cannot be a vector", variable->name);
  for (const ir::Parameter& parameter : builder.program().parameters) {
    if (parameter.variable.get() == variable.get())
      throw builder.error("`{}` stands for two arguments", variable->name);
  }
  builder.program().parameters.push_back({.variable = variable, .span = builder.span()});
}

Buffer make_tensor(Builder& builder, const Expr& address, Type element, const Exprs& shape, const Exprs& strides) {
  ir::BufferNode node = describe_tensor(builder, element, shape, strides);
  const auto is_known = [&](const Expr& size) { return builder.is_launch_constant(size); };
  const bool is_fixed = std::ranges::all_of(node.shape, is_known) && std::ranges::all_of(node.strides, is_known);
  for (ir::Parameter& parameter : builder.program().parameters) {
    if (address.type() != Scalar::pointer || parameter.variable.get() != address.get()) continue;
    if (!is_fixed || builder.free_variables().contains(address)) break;
    node.name = address->name;
    parameter = {.buffer = builder.add_program_buffer(std::move(node)), .span = builder.span()};
    builder.alias(address, ir::address(parameter.buffer, Exprs(shape.size(), 0)));
    return parameter.buffer;
  }
  node.name = builder.take_name("tensor");
  for (Exprs* sizes : {&node.shape, &node.strides}) {
    for (Expr& size : *sizes) size = builder.snapshot(size);
  }
  const Expr pointer = builder.flatten(convert(builder, Scalar::pointer, address));
  const auto is_zero = [](const Expr& index) { return ir::is_constant(index, 0); };
  if (pointer.is(ExprKind::address) && pointer->buffer->space != Space::global) {
    throw builder.error("a tensor is global memory, but this points into `{}`", pointer->buffer->name)
        .hint("use T.view");
  }
  if (pointer.is(ExprKind::address) && std::ranges::all_of(pointer->operands, is_zero)) node.base = pointer->buffer;
  Buffer tensor = builder.add_buffer(std::move(node));
  if (!tensor->base) builder.emit(Op(ops::bind_pointer, {ir::whole(tensor)}, {pointer}));
  return tensor;
}

void define_symbol(Builder& builder, const Expr& symbol, const Expr& value) {
  const auto is_it = [&](const ir::Parameter& parameter) { return parameter.variable.get() == symbol.get(); };
  if (!symbol.is(ExprKind::variable) || !builder.is_launch_constant(symbol) || ir::uses(value, symbol) ||
      std::ranges::any_of(builder.program().parameters, is_it)) {
    throw builder.error("`{}` already has a value", symbol).hint("assign to a name, or to a T.alloc_var");
  }
  builder.alias(symbol, builder.bind(symbol->name, convert(builder, symbol.type(), value)));
}

Buffer add_output(Builder& builder, Type element, const Exprs& shape) {
  return add_allocated_tensor(builder, ir::Role::output, element, shape);
}

Buffer add_scratch(Builder& builder, Type element, const Exprs& shape) {
  return add_allocated_tensor(builder, ir::Role::scratch, element, shape);
}

Exprs begin_kernel(Builder& builder, const Exprs& grid, const Exprs& threads, const Exprs& cluster) {
  KernelState state;
  ir::Kernel& kernel = state.kernel;
  if (grid.size() > kernel.grid.size()) throw builder.error("a grid has at most 3 axes, but this has {}", grid.size());
  const ir::Program& program = builder.program();
  kernel.name = program.kernels.empty() ? program.name : format("{}_{}", program.name, program.kernels.size());
  kernel.span = builder.span();
  state.grid_rank = grid.size();
  state.thread_extents = constant_extents(builder, threads, "the number of threads", limits::threads);
  kernel.threads = state.thread_extents[0] * state.thread_extents[1] * state.thread_extents[2];
  kernel.cluster = constant_extents(builder, cluster, "the size of a cluster", limits::cluster_blocks);
  kernel.thread_index = ir::variable("thread");
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    const std::string fallback = format("block_{}", std::string(1, "xyz"[axis]));
    kernel.block_index[axis] = ir::variable(axis < grid.size() ? builder.take_name(fallback) : fallback);
    if (axis >= grid.size()) continue;
    kernel.grid[axis] = launch_constant(builder, whole_number(builder, grid[axis], "a grid extent"), "a grid extent");
  }
  if (!builder.is_in_kernel()) kernel.grid[0] = ir::select(launch_condition(builder), kernel.grid[0], 0);
  Exprs indices(kernel.block_index.begin(), kernel.block_index.begin() + static_cast<ptrdiff_t>(grid.size()));
  builder.begin_kernel(std::move(state));
  return indices;
}

void end_kernel(Builder& builder) {
  for (const auto& [buffer, reducer] : builder.kernel().reducers) {
    if (!reducer.initial.defined()) continue;
    throw ir::CompileError(buffer->span, "the reducer `{}` is never finalized", buffer->name)
        .hint("call T.finalize_reducer after the last update");
  }
  apply_tensor_layouts(builder);
  ir::Kernel kernel = builder.end_kernel().kernel;
  widen_indices_of_long_axes(kernel);
  kernel.buffers = buffers_used(kernel, builder.program());
  builder.program().kernels.push_back(std::move(kernel));
}

size_t grid_rank(Builder& builder) { return builder.kernel().grid_rank; }
Expr linear_thread_index(Builder& builder) { return builder.kernel().kernel.thread_index; }

Expr thread_index(Builder& builder, int axis) {
  const KernelState& state = builder.kernel();
  const int64_t extent = state.thread_extents[checked_launch_axis(builder, axis)];
  if (extent == state.kernel.threads && (axis == 0 || extent > 1)) return state.kernel.thread_index;
  int64_t stride = 1;
  for (int inner = 0; inner < axis; ++inner) stride *= state.thread_extents[inner];
  return state.kernel.thread_index / stride % extent;
}

Expr thread_extent(Builder& builder, int axis) {
  return builder.kernel().thread_extents[checked_launch_axis(builder, axis)];
}
Expr block_index(Builder& builder, int axis) {
  return builder.kernel().kernel.block_index[checked_launch_axis(builder, axis)];
}
Expr block_extent(Builder& builder, int axis) {
  return builder.kernel().kernel.grid[checked_launch_axis(builder, axis)];
}
Expr cluster_extent(Builder& builder, int axis) {
  return builder.kernel().kernel.cluster[checked_launch_axis(builder, axis)];
}

void set_block_order(Builder& builder, const Expr& panel, const std::string& order) {
  if (order != "row" && order != "column") {
    throw builder.error("blocks cannot be ordered by '{}'", order).hint("use 'row' or 'column'");
  }
  const int64_t size = constant_number(builder, panel, "the panel size");
  if (size < 1) throw builder.error("the panel size must be positive, but it is {}", size);
  ir::Kernel& kernel = builder.kernel().kernel;
  // Reordering would part the blocks of a cluster, whose ranks follow from their indices.
  if (kernel.cluster != std::array<int64_t, 3>{1, 1, 1}) return;
  kernel.attributes.set("block_order_panel", size);
  kernel.attributes.set("block_order", order);
}

void set_min_blocks(Builder& builder, const Expr& count) {
  const int64_t blocks = constant_number(builder, count, "the number of blocks");
  if (blocks < 1) throw builder.error("the number of blocks must be positive, but it is {}", blocks);
  builder.kernel().kernel.attributes.set("min_blocks_per_processor", blocks);
}

void allow_overlap(Builder& builder) { builder.program().options.tensors_may_overlap = true; }

void assume(Builder& builder, const Expr& condition) {
  const Expr promise = truth(builder, condition);
  if (ir::is_constant(promise, 1)) return;
  const Expr expanded = builder.facts().expand(promise);
  if (!builder.is_in_kernel()) {
    const Expr launches = launch_condition(builder);
    builder.program().assumptions.push_back(!launches ||
                                            launch_constant(builder, promise, "a condition outside a kernel"));
  } else if (builder.enclosing().empty() && builder.is_launch_constant(expanded) && !builder.kernel().may_have_exited) {
    builder.program().assumptions.push_back(builder.flatten(expanded));
  } else {
    builder.emit(Op(ops::assume, {}, {promise}));
  }
}

void require(Builder& builder, const Expr& condition, const std::string& message) {
  if (!builder.is_in_kernel()) return assume(builder, condition);
  builder.emit(Op(ops::assertion, {}, {truth(builder, condition)}, {{"message", message}}));
}

ir::Program finish(Builder& builder, const std::vector<Buffer>& results) {
  if (builder.is_in_kernel() || !builder.enclosing().empty())
    throw builder.error("the program ends inside a statement");
  set_results(builder, results);
  add_symbols(builder);
  return builder.program();
}

}  // namespace tilewright::builder
