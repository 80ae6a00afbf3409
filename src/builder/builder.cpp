#include "builder/builder.h"

#include <algorithm>

#include "builder/floats.h"
#include "builder/limits.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

Op plain_scope() {
  Op op;
  op.blocks.resize(1);
  return op;
}

}  // namespace

Builder::Builder(std::string name, ir::Span span) : span_(std::move(span)) {
  program_.name = std::move(name);
  program_.span = span_;
  scopes_.push_back({.op = plain_scope()});
}

Builder::~Builder() = default;

void Builder::move_to(ir::Span span, std::vector<std::string> names) {
  span_ = std::move(span);
  names_ = std::move(names);
  names_taken_ = 0;
}

std::string Builder::take_name(std::string_view fallback) {
  if (names_.empty()) return std::string(fallback);
  const std::string& name = names_[std::min(names_taken_++, names_.size() - 1)];
  return name == "_" ? std::string(fallback) : name;
}

KernelState& Builder::kernel() {
  if (!kernel_) throw error("this can only be done inside a kernel").hint("move it under `with T.Kernel(...)`");
  return *kernel_;
}

void Builder::begin_kernel(KernelState state) {
  if (kernel_) throw error("kernels cannot be nested").hint("close the first `with T.Kernel` before opening another");
  kernel_ = std::make_unique<KernelState>(std::move(state));
  push_scope(plain_scope());
  const ir::Kernel& kernel = kernel_->kernel;
  arith::Facts& facts = scopes_.back().facts;
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    define(kernel.block_index[axis]);
    facts.bind_index(kernel.block_index[axis], kernel.grid[axis]);
  }
  define(kernel.thread_index);
  facts.bind_index(kernel.thread_index, kernel.threads);
}

KernelState Builder::end_kernel() {
  if (!kernel_ || innermost().info != nullptr) throw error("the kernel ends inside an unfinished statement");
  KernelState state = std::move(*kernel_);
  kernel_.reset();
  state.kernel.body = std::move(state.prologue);
  ir::append(state.kernel.body, std::move(innermost().body()));
  scopes_.pop_back();
  return state;
}

Buffer Builder::add_program_buffer(ir::BufferNode node) {
  node.span = span_;
  Buffer buffer = ir::make_buffer(std::move(node));
  scope_of_[buffer->id] = scopes_.front().id;
  return buffer;
}

Buffer Builder::add_buffer(ir::BufferNode node) {
  if (node.base) check_visible(node.base);
  Buffer buffer = add_program_buffer(std::move(node));
  for (const Scope& scope : scopes_) {
    if (scope.op.info == nullptr) scope_of_[buffer->id] = scope.id;
  }
  return buffer;
}

bool Builder::is_launch_constant(const Expr& value) const {
  return !ir::any_node(value, [&](const Expr& node) {
    return node->buffer || scope_of_.contains(node->id) || deferred_.contains(node->id);
  });
}

void Builder::push_scope(Op op) {
  require_unconditional();
  if (scopes_.size() > limits::nesting) {
    throw error("statements are nested more than {} deep", limits::nesting).hint("each `elif` counts as one level");
  }
  scopes_.push_back({.op = std::move(op), .id = ++scope_count_, .facts = facts()});
}

void Builder::open(Op op) {
  if (!op.is(ops::branch)) kernel();
  op.span = span_;
  push_scope(std::move(op));
  Scope& scope = scopes_.back();
  for (size_t index = 0; index < scope.op.results.size(); ++index) {
    define(scope.op.results[index]);
    scope.facts.bind_index(scope.op.results[index], scope.op.operands[index]);
  }
}

void Builder::next_block() {
  Scope& scope = scopes_.back();
  if (scope.block + 1 >= scope.op.blocks.size()) throw error("this `else` has no open `if`");
  ++scope.block;
  scope.id = ++scope_count_;
  // Outside a kernel the open branches only say which kernels launch, so each arm keeps its own condition.
  if (!kernel_) scope.op.operands[0] = !scope.op.operands[0];
}

Op Builder::close() {
  if (innermost().info == nullptr) throw error("no statement is open here");
  Op op = std::move(innermost());
  scopes_.pop_back();
  return op;
}

std::vector<const Op*> Builder::enclosing() const {
  std::vector<const Op*> statements;
  for (size_t index = scopes_.size(); index-- > 0;) {
    if (scopes_[index].op.info != nullptr) statements.push_back(&scopes_[index].op);
  }
  return statements;
}

bool Builder::is_inside(const ir::OpInfo& kind) const {
  return std::ranges::any_of(scopes_, [&](const Scope& scope) { return scope.op.is(kind); });
}

int64_t Builder::scope() const {
  size_t index = scopes_.size() - 1;
  while (scopes_[index].op.is(ops::team)) --index;
  return scopes_[index].id;
}

bool Builder::is_open(int64_t scope) const {
  return std::ranges::any_of(scopes_, [scope](const Scope& open) { return open.id == scope; });
}

void Builder::require_unconditional() const {
  if (optional_depth_ == 0) return;
  throw error("a macro or statement cannot run in an operand that may be skipped")
      .note("that is an arm of a run-time `a if c else b`, or the right side of a run-time `and` or `or`")
      .hint("use an `if` statement, or name the value first");
}

void Builder::define(const Expr& variable) { scope_of_[variable->id] = scopes_.back().id; }

void Builder::emit(Op op) {
  kernel();
  // A barrier directly in a parallel loop splits the loop when it closes.
  const bool splits_loop = is_barrier(op) && innermost().is(ops::parallel);
  if (op.info->scope == ir::Scope::team && is_inside(ops::parallel) && !splits_loop) {
    postpone_refusal();
    throw error("`{}` is work for a whole team, and cannot stand inside T.Parallel", op.info->name)
        .hint("move it out of the loop, or write it element by element");
  }
  for (Expr& operand : op.operands) operand = flatten(operand);
  for (Region& region : op.regions) region = flatten(std::move(region));
  for (const Expr& result : op.results) define(result);
  op.span = span_;
  append(std::move(op));
}

Expr Builder::emit(Op op, std::string name, Type type) {
  Expr result = ir::variable(std::move(name), type);
  op.results = {result};
  emit(std::move(op));
  return result;
}

void Builder::append(Op op) {
  kernel();
  require_unconditional();
  if (++statement_count_ > limits::statements) {
    throw error("the program has more than {} statements", limits::statements)
        .hint("loop with `range` or T.serial: a loop over a list is expanded");
  }
  Scope& scope = scopes_.back();
  ir::Block& block = scope.op.blocks[scope.block];
  if (block.empty() || !ir::is_jump(block.back())) block.push_back(std::move(op));
}

Expr Builder::defer(Type type, Recipe recipe) {
  kernel();
  Expr placeholder = ir::variable("effect", type);
  deferred_[placeholder->id].recipe = std::move(recipe);
  return placeholder;
}

Expr Builder::defer_draw(Type type, Recipe recipe) {
  Expr placeholder = defer(type, std::move(recipe));
  deferred_[placeholder->id].is_draw = true;
  return placeholder;
}

bool Builder::has_draws(const Expr& value) const {
  if (deferred_.empty()) return false;
  return ir::any_node(value, [&](const Expr& node) {
    const auto found = deferred_.find(node->id);
    return found != deferred_.end() && found->second.is_draw && !found->second.value.defined();
  });
}

Expr Builder::redrawn(const Expr& value) {
  ir::Substitution draws;
  ir::for_each_node(value, [&](const Expr& node) {
    if (node.is(ExprKind::variable) && has_draws(node) && !draws.contains(node))
      draws[node] = defer_draw(node.type(), deferred_.at(node->id).recipe);
  });
  return ir::substitute(value, draws);
}

bool Builder::has_effects(const Expr& value) const {
  if (deferred_.empty()) return false;
  return ir::any_node(value, [&](const Expr& node) {
    const auto found = deferred_.find(node->id);
    return found != deferred_.end() && !found->second.value.defined();
  });
}

void Builder::check_visible(const Buffer& buffer) const {
  const auto owner = scope_of_.find(buffer->id);
  if (owner != scope_of_.end() && is_open(owner->second)) return;
  throw error("`{}` belongs to another kernel", buffer->name)
      .note_at(buffer->span, "it was made here")
      .hint("pass data between kernels in a tensor, or in T.alloc_global");
}

Expr Builder::flatten_variable(const Expr& variable) {
  if (const auto found = deferred_.find(variable->id); found != deferred_.end()) {
    Deferred& deferred = found->second;
    if (!deferred.value.defined()) deferred.value = snapshot(deferred.recipe(*this));
    return flatten(deferred.value);
  }
  const auto owner = scope_of_.find(variable->id);
  if (owner == scope_of_.end()) {
    free_variables_.emplace(variable, span_);
  } else if (!is_open(owner->second)) {
    throw error("`{}` is used outside the branch, loop or kernel that defines it", variable->name)
        .hint("to carry a value out, assign it to a T.alloc_var made earlier");
  }
  return variable;
}

Expr Builder::flatten_choice(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Buffer chosen = add_buffer({.name = "chosen", .element = if_true.type(), .space = Space::local, .shape = {1}});
  open(ir::make_branch(flatten(condition), {}));
  emit(ir::make_store(chosen, {0}, if_true));
  next_block();
  emit(ir::make_store(chosen, {0}, if_false));
  append(close());
  return ir::load(chosen, {0});
}

Expr Builder::flatten(const Expr& value) {
  switch (value->kind) {
    case ExprKind::constant: return settled(value);
    case ExprKind::variable: return flatten_variable(value);
    case ExprKind::select:
      if (!has_effects(value.operand(1)) && !has_effects(value.operand(2))) break;
      return flatten_choice(value.operand(0), value.operand(1), value.operand(2));
    case ExprKind::logical_and:
      if (!has_effects(value.operand(1))) break;
      return flatten_choice(value.operand(0), value.operand(1), ir::boolean(false));
    case ExprKind::logical_or:
      if (!has_effects(value.operand(1))) break;
      return flatten_choice(value.operand(0), ir::boolean(true), value.operand(1));
    default: break;
  }
  if (value->buffer) {
    check_visible(value->buffer);
    if (value->buffer->space == Space::reducer) {
      throw error("the reducer `{}` cannot be read before it is finalized", value->buffer->name)
          .hint("read the fragment that T.finalize_reducer writes");
    }
  }
  Exprs operands;
  bool has_changed = false;
  for (const Expr& operand : value->operands) {
    operands.push_back(flatten(operand));
    has_changed = has_changed || operands.back().get() != operand.get();
  }
  return has_changed ? ir::with_operands(value, std::move(operands)) : value;
}

Region Builder::flatten(Region region) {
  check_visible(region.buffer);
  for (Expr& start : region.starts) start = flatten(start);
  for (Expr& extent : region.extents) extent = flatten(extent);
  return region;
}

Expr Builder::bind(std::string name, const Expr& value) {
  if (value.is(ExprKind::constant)) return value;
  if (!kernel_) {
    if (!value->reads_memory) return value;
    throw error("a tensor cannot be read outside a kernel").hint("move this under `with T.Kernel(...)`");
  }
  Expr flat = flatten(value);
  if (flat.is(ExprKind::constant) || flat.is(ExprKind::variable)) return flat;
  // An address stays visible, so that the operations that take pointers can tell what they touch.
  if (flat.is(ExprKind::address))
    return ir::address(flat->buffer, snapshot(ir::point(flat->buffer, flat->operands)).starts);
  const Expr variable = emit(Op(ops::let, {}, {flat}), std::move(name), flat.type());
  if (flat.type().is_integer() && !flat->reads_memory) scopes_.back().facts.bind_value(variable, flat);
  return variable;
}

Expr Builder::snapshot(const Expr& value) {
  Expr flat = flatten(value);
  return flat->reads_memory ? bind("value", flat) : flat;
}

Region Builder::snapshot(Region region) {
  for (Expr& start : region.starts) start = snapshot(start);
  for (Expr& extent : region.extents) extent = snapshot(extent);
  return region;
}

}  // namespace tilewright::builder
