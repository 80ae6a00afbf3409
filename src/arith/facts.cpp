#include "arith/facts.h"

#include "arith/reasoner.h"
#include "ir/ops.h"
#include "ir/queries.h"

namespace tilewright::arith {

using ir::Expr;

struct Facts::State {
  Knowledge known;
  Expr thread_index;

  Reasoner reasoner() const { return Reasoner(known); }

  std::shared_ptr<const State> after(FunctionRef<void(Reasoner&)> learn) const {
    Reasoner next(known);
    learn(next);
    return std::make_shared<const State>(State{next.knowledge(), thread_index});
  }
};

namespace {

bool ends_in_jump(const ir::Block& block) { return !block.empty() && ir::is_jump(block.back()); }

}  // namespace

Facts::Facts() : state_(std::make_shared<const State>()) {}

Facts::Facts(const ir::Program& program, const ir::Kernel& kernel) {
  Reasoner reasoner({});
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.role == ir::Role::symbol) reasoner.learn_variable(parameter.variable, {{0}, 1, Origin::sized});
  }
  if (program.processor_count.defined()) reasoner.learn_variable(program.processor_count, {{1}, 1, Origin::sized});
  for (const auto* conditions : {&program.assumptions, &program.requirements}) {
    for (const Expr& condition : *conditions) reasoner.learn(reasoner.simplify(condition));
  }
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    if (kernel.block_index[axis].defined()) reasoner.learn_index(kernel.block_index[axis], kernel.grid[axis]);
  }
  if (kernel.thread_index.defined()) reasoner.learn_index(kernel.thread_index, kernel.threads);
  state_ = std::make_shared<const State>(State{reasoner.knowledge(), kernel.thread_index});
}

void Facts::bind_index(const Expr& variable, const Expr& extent) {
  state_ = state_->after([&](Reasoner& reasoner) { reasoner.learn_index(variable, extent); });
}

void Facts::bind_value(const Expr& variable, const Expr& value) {
  if (!is_countable(variable.type())) return;
  state_ = state_->after([&](Reasoner& reasoner) { reasoner.learn_value(variable, value); });
}

void Facts::assume(const Expr& condition) {
  state_ = state_->after([&](Reasoner& reasoner) { reasoner.learn(reasoner.simplify(condition)); });
}

Facts Facts::inside(const ir::Op& op, size_t block) const {
  Facts facts = *this;
  if (op.is(ir::ops::loop) || op.is(ir::ops::parallel)) {
    for (size_t axis = 0; axis < op.results.size(); ++axis) facts.bind_index(op.results[axis], op.operands[axis]);
  } else if (op.is(ir::ops::branch) || op.is(ir::ops::while_loop)) {
    facts.assume(block == 0 ? op.operands[0] : !op.operands[0]);
  } else if (op.is(ir::ops::team) && state_->thread_index.defined()) {
    const int64_t first = op.attributes.integer("first");
    facts.assume(first <= state_->thread_index && state_->thread_index < first + op.attributes.integer("count"));
  }
  return facts;
}

void Facts::step_over(const ir::Op& op) {
  if (op.is(ir::ops::let)) {
    bind_value(op.results[0], op.operands[0]);
  } else if (op.is(ir::ops::assume)) {
    assume(op.operands[0]);
  } else if (op.is(ir::ops::branch) && ends_in_jump(op.blocks[0]) != ends_in_jump(op.blocks[1])) {
    assume(ends_in_jump(op.blocks[0]) ? !op.operands[0] : op.operands[0]);
  }
}

Expr Facts::simplify(const Expr& value) const { return state_->reasoner().simplify(value); }
Expr Facts::expand(const Expr& value) const { return state_->reasoner().expand(value, &Fact::expansion); }
bool Facts::prove(const Expr& condition) const { return ir::is_constant(simplify(condition), 1); }

Interval Facts::range(const Expr& value) const {
  Reasoner reasoner = state_->reasoner();
  const Expr simplified = reasoner.simplify(value);
  Interval range = intersect(reasoner.summarize(simplified).range, reasoner.summarize(value).range);
  if (range.min < 0 && reasoner.is_at_least(simplified, 0)) range = intersect(range, {0});
  return range;
}

int64_t Facts::divisor(const Expr& value) const {
  Reasoner reasoner = state_->reasoner();
  const int64_t named = reasoner.summarize(reasoner.simplify(value)).divisor;
  const Expr expanded = reasoner.expand(value);
  if (named == 0 || expanded.get() == value.get()) return named;
  // A variable's own summary dates from its definition, and more may be known by now.
  const int64_t through = reasoner.summarize(reasoner.simplify(expanded)).divisor;
  return through % named == 0 ? through : named;
}

}  // namespace tilewright::arith
