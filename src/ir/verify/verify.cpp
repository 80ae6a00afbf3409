// Walks a program with its scopes. The rules about single nodes and statements are in rules.h.
#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/text/printer.h"
#include "ir/traverse.h"
#include "ir/verify/rules.h"
#include "support/integer.h"

namespace tilewright::ir {
namespace {

constexpr int64_t max_shared_address = int64_t{1} << 30;
constexpr int64_t max_cluster_extent = 16;

// What surrounds a statement.
struct Context {
  int64_t first_thread = 0;
  int64_t end_thread = 0;
  int depth = 0;
  bool is_in_loop = false;
  bool is_in_parallel = false;
};

class Verifier {
 public:
  explicit Verifier(const Program& program) : span_(&program.span) {
    for (const Parameter& parameter : program.parameters) {
      span_ = &parameter.span;
      need((parameter.buffer != nullptr) != parameter.variable.defined(), "a parameter is a tensor or a scalar");
      if (!parameter.buffer) declare_scalar(parameter);
    }
    for (const Parameter& parameter : program.parameters) {
      if (parameter.buffer) declare_tensor(parameter);
    }
    span_ = &program.span;
    if (program.processor_count.defined()) define_index(program.processor_count);
  }

  void check_interface(const Program& program) {
    for (const size_t index : program.results) {
      need(index < program.parameters.size() && program.parameters[index].role == Role::output,
           "only outputs are returned");
    }
    for (const std::vector<Expr>* conditions : {&program.assumptions, &program.requirements}) {
      for (const Expr& condition : *conditions) {
        check_host_value(condition);
        need(condition.type() == Scalar::boolean, "`{}` is not a condition", condition);
      }
    }
    need(is_power_of_two(program.tensor_alignment), "the tensor alignment must be a power of two");
  }

  void check(const Kernel& kernel) {
    span_ = &kernel.span;
    need(kernel.threads >= 1 && kernel.threads <= max_threads, "a block has 1 to {} threads, not {}", max_threads,
         kernel.threads);
    for (const Expr& extent : kernel.grid) check_host_index(extent);
    for (const int64_t extent : kernel.cluster) {
      need(extent >= 1 && extent <= max_cluster_extent, "a cluster's extents are 1 to {}", max_cluster_extent);
    }
    for (const auto& [name, value] : kernel.attributes.entries()) {
      const bool is_integer =
          name == "block_order_panel" || name == "min_blocks_per_processor" || name == "shared_bytes";
      need(is_integer ? std::holds_alternative<int64_t>(value)
                      : name != "block_order" || std::holds_alternative<std::string>(value),
           "the kernel needs another kind of value for `{}`", name);
    }
    for (const Expr& index : kernel.block_index) define_index(index);
    define_index(kernel.thread_index);
    for (const Buffer& buffer : kernel.buffers) {
      declare(buffer);
      if (buffer->space == Space::global && !buffer->base) unbound_.insert(buffer->id);
    }
    check(kernel.body, {.end_thread = kernel.threads});
  }

 private:
  template <typename... Values>
  void need(bool holds, const char* pattern, const Values&... values) const {
    if (!holds) throw CompileError(*span_, pattern, values...);
  }

  void define(const Expr& variable) {
    need(variable.defined() && variable.is(ExprKind::variable), "only a variable can be defined");
    need(variable.type().lanes == 1 || rules::is_valid(variable.type()), "`{}` has no valid type", variable);
    need(variables_.insert(variable->id).second, "`{}` is defined twice", variable);
    definitions_.push_back(variable->id);
  }

  void define_index(const Expr& variable) {
    define(variable);
    need(variable.type() == Scalar::int32, "`{}` must be an int32", variable);
  }

  void forget_since(size_t mark) {
    for (; definitions_.size() > mark; definitions_.pop_back()) variables_.erase(definitions_.back());
  }

  void declare_scalar(const Parameter& parameter) {
    define(parameter.variable);
    const Type type = parameter.variable.type();
    need(parameter.role == Role::argument ? type.lanes == 1 : parameter.role == Role::symbol && rules::is_index(type),
         "`{}` must be a scalar argument or an integer symbol", parameter.variable);
  }

  void declare_tensor(const Parameter& parameter) {
    const Buffer& buffer = parameter.buffer;
    span_ = &parameter.span;
    need(parameter.role != Role::symbol && buffer->space == Space::global && !buffer->base,
         "{} must be a global tensor of its own", buffer->name);
    declare(buffer);
    check_dimensions(buffer);
  }

  void check_dimensions(const Buffer& buffer) {
    for (const Expr& extent : buffer->shape) check_host_index(extent);
    for (const Expr& stride : buffer->strides) check_host_index(stride);
  }

  // The number of elements, if it is constant.
  std::optional<int64_t> checked_size(const Buffer& buffer) const {
    const bool is_global = buffer->space == Space::global;
    const int64_t limit = is_global ? int64_t{1} << 48 : max_tile_elements;
    int64_t size = 1;
    bool is_constant_size = true;
    for (const Expr& extent : buffer->shape) {
      need(extent.defined() && rules::is_index(extent.type()), "the shape of {} must be integers", buffer->name);
      need(is_global || as_integer(extent) > 0, "the shape of {} must be constant and positive", buffer->name);
      const int64_t factor = as_integer(extent).value_or(1);
      need(factor >= 0, "the shape of {} must not be negative", buffer->name);
      need(!__builtin_mul_overflow(size, std::max<int64_t>(factor, 1), &size) && size <= limit,
           "{} has more than {} elements", buffer->name, limit);
      is_constant_size = is_constant_size && as_integer(extent) > 0;
    }
    return is_constant_size ? std::optional(size) : std::nullopt;
  }

  void declare(const Buffer& buffer) {
    need(buffer != nullptr, "a buffer is missing");
    if (buffer->span.file) span_ = &buffer->span;
    const std::string& name = buffer->name;
    need(rules::is_valid(buffer->element), "{} has no valid type", name);
    need(buffer->shape.size() <= max_rank, "{} has more than {} axes", name, max_rank);
    const std::optional<int64_t> size = checked_size(buffer);
    need(buffer->strides.empty() || (buffer->space == Space::global && buffer->strides.size() == buffer->shape.size()),
         "{} may have strides only if it is global, and then one for each axis", name);
    need(buffer->alignment == 0 || (is_power_of_two(buffer->alignment) && buffer->alignment <= max_shared_address),
         "the alignment of {} must be a power of two", name);
    need(!buffer->address ||
             (buffer->space == Space::shared && *buffer->address >= 0 && *buffer->address <= max_shared_address),
         "{} cannot have that address", name);
    if (const Buffer& base = buffer->base) {
      need(buffers_.contains(base->id), "{} comes before its base {}", name, base->name);
      need(base->space == buffer->space, "{} is not in the memory space of its base {}", name, base->name);
      need(buffer->space == Space::global || size.value() * buffer->element.bits() <= byte_count(base) * 8,
           "{} is larger than its base {}", name, base->name);
    }
    need(buffers_.insert(buffer->id).second, "{} is listed twice", name);
  }

  void check_use(const Buffer& buffer) {
    need(buffer != nullptr, "a buffer is missing");
    need(buffers_.contains(buffer->id), "{} is neither a parameter nor among the kernel's buffers", buffer->name);
    if (buffer->space == Space::global) accessed_.push_back(buffer);
  }

  void check_node(const Expr& value, int64_t& budget) {
    need(--budget >= 0, "this expression has more than {} nodes", max_expression_nodes);
    for (const Expr& operand : value->operands) check_node(operand, budget);
    if (value.is(ExprKind::variable)) need(variables_.contains(value->id), "`{}` is not defined here", value);
    if (value.is(ExprKind::load) || value.is(ExprKind::address)) check_use(value->buffer);
    const std::string fault = rules::node_fault(*value);
    need(fault.empty(), "`{}` {}", value, fault);
  }

  void check(const Expr& value) {
    need(value.defined(), "an expression is missing");
    need(value->depth <= max_expression_depth, "this expression is nested more than {} deep", max_expression_depth);
    int64_t budget = max_expression_nodes;
    check_node(value, budget);
  }

  void check_index(const Expr& value) {
    check(value);
    need(rules::is_index(value.type()), "`{}` is not an integer", value);
  }

  void check_host_value(const Expr& value) {
    check(value);
    need(!any_node(value, [](const Expr& node) { return node->buffer != nullptr; }), "`{}` must not read memory",
         value);
  }

  void check_host_index(const Expr& value) {
    check_host_value(value);
    need(rules::is_index(value.type()), "`{}` is not an integer", value);
  }

  void check(const Region& region) {
    check_use(region.buffer);
    for (const Expr& start : region.starts) check_index(start);
    for (const Expr& extent : region.extents) {
      check_index(extent);
      need(as_integer(extent).value_or(0) >= 0, "`{}` has a negative extent", region);
    }
    const size_t rank = region.buffer->shape.size();
    need(region.starts.size() == rank && (region.is_point() || region.extents.size() == rank), "`{}` needs {} indices",
         region, rank);
  }

  // A tensor made from a pointer may take its shape from variables that the body defines.
  void check_tensors_of(const Op& op) {
    if (op.is(ops::bind_pointer)) unbound_.erase(op.regions[0].buffer->id);
    for (const Buffer& buffer : std::exchange(accessed_, {})) {
      if (op.is(ops::annotate_safe_value) || op.is(ops::annotate_layout)) continue;
      need(!unbound_.contains(storage_of(buffer)->id), "{} is used before a pointer is bound to it", buffer->name);
      check_dimensions(buffer);
    }
  }

  void check_place(const Op& op, const Context& context) const {
    const std::string_view name = op.info->name;
    need(context.depth < max_statement_depth, "statements are nested more than {} deep", max_statement_depth);
    need(context.is_in_loop || !is_loop_jump(op), "`{}` must be in a `for` or a `while`", name);
    need(!context.is_in_parallel || !(is_team_work(op) || op.is(ops::team)), "`{}` cannot be inside `parallel`", name);
  }

  Context inside(const Op& op, Context context) const {
    ++context.depth;
    if (is_serial_loop(op)) context.is_in_loop = true;
    if (op.is(ops::parallel)) {
      context.is_in_loop = false;
      context.is_in_parallel = true;
    }
    if (op.is(ops::team)) {
      const int64_t first = op.attributes.integer("first");
      const int64_t count = op.attributes.integer("count");
      need(first >= context.first_thread && count > 0 && count <= context.end_thread - first,
           "a team must lie within threads {} to {}", context.first_thread, context.end_thread - 1);
      context.first_thread = first;
      context.end_thread = first + count;
    }
    return context;
  }

  void check(const Op& op, const Context& context) {
    if (op.span.file) span_ = &op.span;
    need(op.info != nullptr, "a statement has no descriptor");
    const std::string form = rules::form_fault(op);
    need(form.empty(), "`{}` needs {}", op.info->name, form);
    for (const Region& region : op.regions) check(region);
    // The outputs of a layout are written in terms of its indices.
    const size_t mark = definitions_.size();
    if (!op.is(ops::annotate_layout))
      for (const Expr& operand : op.operands) check(operand);
    check_tensors_of(op);
    for (const Expr& result : op.results) define(result);
    if (op.is(ops::annotate_layout))
      for (const Expr& operand : op.operands) check_host_value(operand);
    const std::string meaning = rules::meaning_fault(op);
    if (!meaning.empty()) {
      Op header = op;
      header.blocks.clear();
      const std::string text = to_string(header);
      throw CompileError(*span_, "`{}` needs {}", op.info->name, meaning)
          .note("in the IR: {}", text.substr(0, text.size() - 1));
    }
    check_place(op, context);
    for (const Block& block : op.blocks) check(block, inside(op, context));
    if (!op.blocks.empty()) forget_since(mark);
  }

  void check(const Block& block, const Context& context) {
    const size_t mark = definitions_.size();
    for (const Op& op : block) check(op, context);
    forget_since(mark);
  }

  const Span* span_;
  std::unordered_set<uint64_t> variables_;
  std::vector<uint64_t> definitions_;
  std::unordered_set<uint64_t> buffers_;
  std::unordered_set<uint64_t> unbound_;  // Global buffers of the kernel that have no pointer yet.
  std::vector<Buffer> accessed_;          // The global buffers that the current statement names.
};

}  // namespace

bool is_team_work(const Op& op) {
  const auto is_local = [](const Region& region) { return region.buffer->space == Space::local; };
  const bool may_be_per_thread = op.is(ops::copy) || op.is(ops::fill) || op.is(ops::reduce) || op.is(ops::scan);
  if (may_be_per_thread && std::ranges::any_of(op.regions, is_local)) return false;
  // A named barrier says for itself which threads take part.
  return op.info->scope == Scope::team && !(op.is(ops::sync_threads) && !op.operands.empty());
}

void verify(const Program& program) {
  Verifier(program).check_interface(program);
  for (const Kernel& kernel : program.kernels) verify(kernel, program);
}

void verify(const Kernel& kernel, const Program& program) { Verifier(program).check(kernel); }

}  // namespace tilewright::ir
