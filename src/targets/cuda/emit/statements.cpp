#include "targets/cuda/emit/statements.h"

#include <algorithm>
#include <utility>

#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/emit/pairs.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Type;

// Unrolling these gains nothing, and costs registers and compile time.
bool is_pipeline_step(const Op& op) {
  return op.is(ops::wgmma) || op.is(ir::ops::barrier_wait) || op.is(ir::ops::async_wait);
}

bool is_safe_to_evaluate(const Op& op) {
  bool is_safe = true;
  ir::for_each_expr(op, [&](const Expr& value) {
    is_safe = is_safe && !ir::any_node(value, [](const Expr& node) {
                return node.is(ExprKind::load) &&
                       (node->buffer->space != ir::Space::local || !ir::as_integer(node.operand(0)));
              });
  });
  return is_safe;
}

// The `barrier_arrive` that is all that `op` holds, with the conditions on the way to it added to `condition`.
const Op* lone_arrival(const Op& op, Expr& condition) {
  if (op.is(ir::ops::barrier_arrive)) return is_safe_to_evaluate(op) ? &op : nullptr;
  const bool is_guard = op.is(ir::ops::branch) && op.blocks[1].empty();
  if ((!is_guard && !op.is(ir::ops::group)) || op.body().size() != 1) return nullptr;
  if (is_guard) condition = condition && op.operands[0];
  return lone_arrival(op.body().front(), condition);
}

}  // namespace

std::string describe(const ir::Span& span) {
  constexpr size_t longest_excerpt = 100;
  if (!span.file) return "";
  const std::string& path = span.file->path;
  std::string_view source = span.file->line(span.line);
  source.remove_prefix(std::min(source.find_first_not_of(" \t"), source.size()));
  return comment_text(
      format("{}:{}: {}", path.substr(path.rfind('/') + 1), span.line, source.substr(0, longest_excerpt)));
}

StatementPrinter::StatementPrinter(const ir::Program& program, const ir::Kernel& kernel, const Target& target,
                                   Prelude& prelude, Names& names, ExpressionPrinter& values, Expr warp_index)
    : program_(program),
      kernel_(kernel),
      target_(target),
      prelude_(prelude),
      names_(names),
      values_(values),
      warp_index_(std::move(warp_index)),
      team_count_(kernel.threads) {}

void StatementPrinter::print(const ir::Block& block) {
  const size_t outer_names = declared_.size();
  const ir::Span outer_origin = origin_;
  for (const Op& op : block) {
    origin_ = op.span.file ? op.span : outer_origin;
    statement(op);
    values_.facts.step_over(op);
  }
  origin_ = outer_origin;
  for (; declared_.size() > outer_names; declared_.pop_back()) names_.release(declared_.back());
}

void StatementPrinter::nested(const Op& op, size_t block) {
  const arith::Facts outside = values_.facts;
  values_.facts = outside.inside(op, block);
  ++depth_;
  print(op.blocks[block]);
  --depth_;
  values_.facts = outside;
}

std::string StatementPrinter::declare(const Expr& variable) {
  // A variable may be defined again on another path.
  unrolled_.erase(variable->id);
  values_.warp_parts.erase(variable->id);
  return values_.names[variable->id] = declared_.emplace_back(names_.claim(variable->name));
}

void StatementPrinter::define(const Expr& variable, const Code& value) {
  line("const {} {} = {};", type_name(variable.type()), declare(variable), value);
}

Expr StatementPrinter::evaluate_once(const char* name, const Expr& value) {
  if (value->depth == 1) return value;
  Expr variable = ir::variable(name, value.type());
  define(variable, values_.print(value));
  values_.facts.bind_value(variable, value);
  return variable;
}

void StatementPrinter::require(int architecture, const Op& op, std::string_view what) const {
  if (target_.architecture >= architecture) return;
  throw ir::CompileError(op.span, "{} needs sm_{} or newer, and the target is {}", what, architecture, target_)
      .hint("write this step without it, or compile for a newer GPU");
}

Code StatementPrinter::address_of(const ir::Region& point) {
  if (point.buffer->space == ir::Space::shared) return values_.shared_address(point.buffer, point.starts[0]);
  return values_.pointer(point.buffer, point.starts[0]);
}

void StatementPrinter::statement(const Op& op) {
  if (control_flow(op) || thread_barrier(op) || phase_barrier(op) || asynchronous_copy(op) || matrix_instruction(op) ||
      exchange(op) || escape_hatch(op)) {
    return;
  }
  ir::internal_error("the statement {} from {} was not lowered", op.info->name, op.span);
}

bool StatementPrinter::control_flow(const Op& op) {
  if (op.is(ir::ops::let)) {
    const Expr& variable = op.results[0];
    define(variable, values_.print(op.operands[0]));
    if (is_constant_once_unrolled(op.operands[0])) unrolled_.insert(variable->id);
    if (const Expr part = values_.warp_part(op.operands[0]); part.defined()) values_.warp_parts[variable->id] = part;
  } else if (op.is(ir::ops::store)) {
    store(op.regions[0].buffer, op.regions[0].starts.at(0), op.operands[0]);
  } else if (op.is(ir::ops::loop)) {
    loop(op);
  } else if (op.is(ir::ops::while_loop)) {
    pin_before_loop(op);
    line("while ({}) {{", values_.print(op.operands[0]));
    nested(op);
    line("}}");
  } else if (op.is(ir::ops::branch)) {
    branch(op);
  } else if (op.is(ir::ops::team)) {
    team(op);
  } else if (op.is(ir::ops::group)) {
    const std::string place = describe(op.span);
    line("{{  // {}{}{}", comment_text(op.attributes.text("note")), place.empty() ? "" : ", from ", place);
    nested(op);
    line("}}");
  } else if (ir::is_loop_jump(op)) {
    line("{};", op.info->name);
  } else if (op.is(ir::ops::exit_thread)) {
    line("return;");
  } else {
    return op.is(ir::ops::assume) || op.is(ir::ops::annotate_layout) || op.is(ir::ops::annotate_safe_value);
  }
  return true;
}

void StatementPrinter::store(const ir::Buffer& buffer, const Expr& at, const Expr& value) {
  const Type type = value.type();
  const bool is_local = buffer->space == ir::Space::local;
  if (type.bits() == 4) {
    line("tw_store{}_nibble({}, {}, {});", is_local ? "_own" : "", values_.base(buffer), values_.index(at),
         values_.print(value));
  } else if (is_local && !values_.is_aligned(buffer, at, type)) {
    const Expr lanes = evaluate_once("lanes", value);
    const ir::Region first = as_scalars(buffer, evaluate_once("first", at));
    for (int number = 0; number < type.lanes; ++number)
      store(first.buffer, first.starts[0] + number, ir::lane(lanes, number));
  } else {
    line("{} = {};", values_.place(buffer, at, type), values_.print(value));
  }
}

void StatementPrinter::loop(const Op& op) {
  const Expr& index = op.results[0];
  const Expr& extent = op.operands[0];
  const bool is_unrolled = op.attributes.text("kind", "serial") != "serial";
  if (const auto paired = is_unrolled ? in_pairs(op, values_.facts) : std::nullopt) return loop(*paired);
  const Code end = values_.print(extent->reads_memory ? evaluate_once("end", extent) : extent);
  if (!ir::as_integer(extent)) pin_before_loop(op);
  if (is_unrolled) {
    line("#pragma unroll");
  } else if (ir::any_op(op.body(), &is_pipeline_step)) {
    line("#pragma unroll 1");
  }
  const std::string name = declare(index);
  if (is_unrolled && is_constant_once_unrolled(extent)) unrolled_.insert(index->id);
  line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", type_name(index.type()), name, end.at_least(Binding::sum));
  nested(op);
  line("}}");
  names_.release(name);
  declared_.pop_back();
}

// ptxas loops over the active lanes at each TMA load, unless an election shows it that there is only one.
Code StatementPrinter::entry_condition(const Op& op, const Expr& condition) {
  Code test = values_.print(condition);
  if (!ir::any_op(op.body(), [](const Op& inner) { return inner.is(ops::tma_load); })) return test;
  const Expr is_first_lane = ir::equal(kernel_.thread_index % 32, 0);
  const bool leaves_one_lane = !values_.facts.prove(is_first_lane) && values_.facts.inside(op).prove(is_first_lane);
  return leaves_one_lane ? infix(test, "&&", {"tw_elect_first_lane()"}) : test;
}

void StatementPrinter::branch(const Op& op) {
  Expr condition = ir::boolean(true);
  if (const Op* arrival = lone_arrival(op, condition)) return arrive(*arrival, condition);
  line("if ({}) {{", entry_condition(op, op.operands[0]));
  if (op.attributes.flag("is_rare"))
    line("  asm volatile(\"\");  // Keeps this a branch, and not a selection for each value.");
  nested(op);
  if (!op.blocks[1].empty()) {
    line("}} else {{");
    nested(op, 1);
  }
  line("}}");
}

void StatementPrinter::team(const Op& op) {
  const int64_t first = op.attributes.integer("first");
  const int64_t count = op.attributes.integer("count");
  Expr condition = ir::boolean(true);
  if (first > team_first_) condition = kernel_.thread_index >= first;
  if (first + count < team_first_ + team_count_) condition = condition && kernel_.thread_index < first + count;

  if (count == 1) condition = ir::equal(kernel_.thread_index, first);
  // Neighbouring teams are disjoint. Saying so with `else` frees each of the other's registers.
  const bool follows_neighbour = last_team_.end_of_text == text_.size() && last_team_.depth == depth_ &&
                                 (first >= last_team_.end || first + count <= last_team_.first);
  const bool takes_the_rest = follows_neighbour && last_team_.count + count == team_count_ && count > 1;
  const std::string note = format(count == 1 ? "{0}one thread" : "{0}threads {1} to {2}",
                                  op.attributes.flag("producer") ? "producer: " : "", first, first + count - 1);
  TeamChain chain{.depth = depth_, .first = first, .end = first + count, .count = count};
  if (follows_neighbour) {
    text_.resize(text_.size() - 2 * depth_ - 2);  // Its closing brace.
    origins_.pop_back();
    chain = {0, depth_, std::min(first, last_team_.first), std::max(chain.end, last_team_.end),
             count + last_team_.count};
  }
  if (takes_the_rest) {
    line("}} else {{  // {}", note);
  } else {
    line("{}if ({}) {{  // {}", follows_neighbour ? "} else " : "", entry_condition(op, condition), note);
  }
  const int64_t outer_first = std::exchange(team_first_, first);
  const int64_t outer_count = std::exchange(team_count_, count);
  nested(op);
  team_first_ = outer_first;
  team_count_ = outer_count;
  line("}}");
  last_team_ = chain;
  last_team_.end_of_text = text_.size();
}

bool StatementPrinter::is_constant_once_unrolled(const Expr& value) const {
  return !value->reads_memory && !ir::any_node(value, [&](const Expr& node) {
    return node.is(ExprKind::variable) && !unrolled_.contains(node->id);
  });
}

}  // namespace tilewright::cuda
