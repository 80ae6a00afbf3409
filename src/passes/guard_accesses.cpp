// Makes the bounds rule for global memory explicit: a load outside a tensor gives its safe value, and a
// store or an atomic outside it is skipped.
//
//   b[i] = a[rows[i], j]    =>    if i < n:
//                                   let index = rows[i]
//                                   b[i] = select(0 <= index and index < m, a[index, j], 0.0)
//
// Each axis is tested against the declared shape, so a column past the end does not reach the next row.
// A test is left out only where the facts prove it, and a stored value is guarded knowing that its
// store is in range.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite_with_facts.h"
#include "passes/runs.h"

namespace tilewright::passes {
namespace {

using arith::Facts;
using ir::Block;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Region;
namespace ops = ir::ops;

// A signed type that holds the index. The upper half of a uint64 turns negative, and so stays out of range.
Expr as_signed(const Expr& index) {
  const ir::Type type = index.type();
  return ir::cast(type == ir::Scalar::int32 || type.bits() < 32 ? ir::Scalar::int32 : ir::Scalar::int64, index);
}

Region advanced(Region place, int elements) {
  if (elements != 0) place.starts.back() = as_signed(place.starts.back()) + elements;
  return place;
}

Expr is_inside(const Region& place, const Facts& facts) {
  Expr inside = ir::boolean(true);
  for (size_t axis = 0; axis < place.starts.size(); ++axis) {
    const Expr index = as_signed(place.starts[axis]);
    inside = inside && facts.simplify(0 <= index) && facts.simplify(index < as_signed(place.buffer->shape[axis]));
  }
  return inside.is(ExprKind::logical_and) ? facts.simplify(inside) : inside;
}

// The test for an access to a run of elements.
struct Guard {
  Expr all_inside;
  bool can_straddle = false;  // Some elements may be inside while others are not.
};

Guard guard_for(const Region& place, int count, const Facts& facts) {
  const Expr first = is_inside(place, facts);
  if (count == 1) return {first};
  const Expr last = is_inside(advanced(place, count - 1), facts);
  bool is_uniform = ir::same(first, last);
  // A short axis can lie between two ends that are both outside.
  for (int step = 1; is_uniform && step < count - 1; ++step) {
    is_uniform = ir::same(first, is_inside(advanced(place, step), facts));
  }
  return is_uniform ? Guard{first} : Guard{facts.simplify(first && last), true};
}

int elements_touched(const Op& access) {
  const ir::Type element = access.regions[0].buffer->element;
  if (access.is(ops::async_load)) return static_cast<int>(access.attributes.integer("bytes") * 8 / element.bits());
  return (access.operands.empty() ? access.results[0] : access.operands[0]).type().lanes / element.lanes;
}

// Where an expression is evaluated.
struct Site {
  Facts facts;
  ir::Span span;
  Block* before = nullptr;  // Takes `let`s that run ahead of the statement. Null if it evaluates more than once.
  Expr is_reached = ir::boolean(true);
};

// An index that reads memory appears three times in a guarded access, so its loads are done once, ahead.
Expr with_loads_named(const Expr& index, Site& site) {
  if (!index->reads_memory) return index;
  if (!index.is(ExprKind::load) && !is_conditional(index, 1)) {
    return map_operands(index, [&](const Expr& operand, size_t) { return with_loads_named(operand, site); });
  }
  const Expr value = ir::select(site.is_reached, index, ir::zero(index.type()));
  auto let =
      std::ranges::find_if(*site.before, [&](const Op& earlier) { return ir::same(earlier.operands[0], value); });
  if (let == site.before->end()) {
    let = site.before->insert(let, ir::make_let(ir::variable("index", index.type()), value, site.span));
  }
  site.facts.step_over(*let);
  return let->results[0];
}

Guard guard_place(Region& place, int count, Site& site) {
  Guard guard = guard_for(place, count, site.facts);
  if (!guard.all_inside->reads_memory || site.before == nullptr) return guard;
  for (Expr& index : place.starts) index = with_loads_named(index, site);
  return guard_for(place, count, site.facts);
}

class Guarder {
 public:
  explicit Guarder(ir::Kernel& kernel) : kernel_(kernel) {
    ir::for_each_op(kernel.body, [&](const Op& op) {
      if (op.is(ops::annotate_safe_value)) safe_values_[op.regions[0].buffer] = op.operands[0];
    });
  }

  void guard(Op op, Facts facts, Block& result) {
    const bool is_access = op.is(ops::store) || op.is(ops::atomic) || op.is(ops::atomic_load) ||
                           op.is(ops::atomic_store) || op.is(ops::async_load);
    if (!is_access || op.regions[0].buffer->space != ir::Space::global)
      return guard_loads(std::move(op), facts, result);

    Block before;
    Site site{facts, op.span, &before};
    for (Expr& index : op.regions[0].starts) index = guard_loads(index, site);
    const Guard guard = guard_place(op.regions[0], elements_touched(op), site);
    ir::append(result, std::move(before));
    facts = site.facts;
    if (ir::is_constant(guard.all_inside, 1)) return guard_operands(std::move(op), facts, result);
    if (op.is(ops::async_load) && !guard.can_straddle) {
      op.operands[0] = op.operands[0] && guard.all_inside;
      return guard_operands(std::move(op), facts, result);
    }
    if (op.results.empty()) return guard_statement(std::move(op), guard, facts, result);

    // The result has to outlive the branch.
    const Expr outcome = op.results[0];
    const ir::Type type = outcome.type();
    const ir::Span span = op.span;
    outcome_ = ir::make_buffer({.name = outcome->name + "_outcome",
                                .element = type.element(),
                                .space = ir::Space::local,
                                .shape = {type.lanes},
                                .span = span});
    kernel_.buffers.push_back(outcome_);
    const Expr outside =
        op.is(ops::atomic) ? ir::zero(type) : repeated(safe_value(op.regions[0].buffer), elements_touched(op));
    result.push_back(ir::make_store(outcome_, {0}, outside, span));
    guard_statement(std::move(op), guard, facts, result);
    result.push_back(ir::make_let(outcome, ir::load(outcome_, {0}, type), span));
  }

 private:
  Expr safe_value(const ir::Buffer& buffer) const {
    for (const ir::Buffer& candidate : {buffer, ir::storage_of(buffer)}) {
      const auto found = safe_values_.find(candidate);
      if (found != safe_values_.end() && candidate->element == buffer->element) {
        return ir::cast(buffer->element, found->second);
      }
    }
    // This type has no zero, so it gets what zero bits mean.
    if (const ir::Type type = buffer->element; type.scalar == ir::Scalar::float8_e8m0fnu) {
      return ir::broadcast(ir::real(type.element(), 0x1p-127), type.lanes);
    }
    return ir::zero(buffer->element);
  }

  Expr guarded_element(const Region& place, const Facts& facts) const {
    return ir::select(is_inside(place, facts), ir::load(place.buffer, place.starts), safe_value(place.buffer));
  }

  Expr guard_loads(const Expr& value, Site& site) {
    if (!value->reads_memory) return value;
    Expr first;
    Expr node = map_operands(value, [&](const Expr& operand, size_t position) {
      if (position == 0) return first = guard_loads(operand, site);
      if (!operand->reads_memory || !is_conditional(value, position) || first.type().lanes > 1) {
        return guard_loads(operand, site);
      }
      const Expr condition = runs_on_false(value, position) ? !first : first;
      Site arm{site.facts, site.span, site.before, site.is_reached && condition};
      arm.facts.assume(condition);
      return guard_loads(operand, arm);
    });
    if (!value.is(ExprKind::load) || value->buffer->space != ir::Space::global) return node;

    const ir::Type type = node.type();
    Region place = ir::point(node->buffer, node->operands);
    const int count = type.lanes / place.buffer->element.lanes;
    const Guard guard = guard_place(place, count, site);
    std::vector<Expr> outside(count, safe_value(place.buffer));
    for (int step = 0; guard.can_straddle && step < count; ++step) {
      outside[step] = guarded_element(advanced(place, step), site.facts);
    }
    return ir::select(guard.all_inside, ir::load(place.buffer, place.starts, type), joined(outside));
  }

  void guard_loads(Op op, const Facts& facts, Block& result) {
    Block before;
    Site site{facts, op.span, op.is(ops::while_loop) ? nullptr : &before};
    ir::edit_each_expr(op, [&](const Expr& value) { return guard_loads(value, site); });
    ir::append(result, std::move(before));
    result.push_back(std::move(op));
  }

  // For an access whose own indices have been guarded.
  void guard_operands(Op op, const Facts& facts, Block& result) {
    std::vector<Expr> starts = std::exchange(op.regions[0].starts, {});
    guard_loads(std::move(op), facts, result);
    result.back().regions[0].starts = std::move(starts);
  }

  // Runs the access, and keeps any result in `outcome_` from this lane on.
  Block performed(Op op, const Facts& facts, int lane) {
    Block block;
    if (!op.results.empty()) op.results[0] = ir::variable(op.results[0]->name, op.results[0].type());
    guard_operands(std::move(op), facts, block);
    const Op& access = block.back();
    if (!access.results.empty()) block.push_back(ir::make_store(outcome_, {lane}, access.results[0], access.span));
    return block;
  }

  void guard_statement(Op op, const Guard& guard, const Facts& facts, Block& result) {
    const ir::Span span = op.span;
    Block singly = guard.can_straddle ? one_by_one(op, facts) : Block{};
    if (ir::is_constant(guard.all_inside, 0)) return ir::append(result, std::move(singly));
    Facts inside = facts;
    inside.assume(guard.all_inside);
    result.push_back(ir::make_branch(guard.all_inside, performed(std::move(op), inside, 0), std::move(singly), span));
  }

  Block one_by_one(const Op& op, const Facts& facts) {
    Block block;
    Expr operand;
    if (!op.operands.empty()) {
      operand = ir::variable(op.is(ops::async_load) ? "valid" : "value", op.operands[0].type());
      guard_loads(ir::make_let(operand, op.operands[0], op.span), facts, block);
    }
    const ir::Type element = op.regions[0].buffer->element;
    for (int step = 0; step < elements_touched(op); ++step) {
      const Region place = advanced(op.regions[0], step);
      const Expr inside = is_inside(place, facts);
      if (op.is(ops::async_load)) {
        const Region destination = advanced(op.regions[1], step);
        const Expr value = ir::load(place.buffer, place.starts);
        Op move = ir::make_store(destination.buffer, destination.starts, ir::zero(value.type()), op.span);
        guard_loads(std::move(move), facts, block);
        block.back().operands[0] = ir::select(operand && inside, value, ir::zero(value.type()));
        continue;
      }
      Op single = op;
      single.regions[0] = place;
      if (operand.defined()) single.operands[0] = element_of(operand, element, step);
      if (!op.results.empty()) single.results[0] = ir::variable(op.results[0]->name, element);
      ir::append(block, ir::guarded(inside, performed(std::move(single), facts, step * element.lanes), op.span));
    }
    return block;
  }

  ir::Kernel& kernel_;
  std::map<ir::Buffer, Expr, ir::BufferOrder> safe_values_;
  ir::Buffer outcome_;  // Holds the result of the atomic that is being guarded.
};

}  // namespace

void guard_accesses(ir::Kernel& kernel, const ir::Program& program) {
  if (!program.options.bounds_guards) return;
  Guarder guarder(kernel);
  rewrite_with_facts(kernel.body, Facts(program, kernel),
                     [&](Op op, const Facts& facts, Block& result) { guarder.guard(std::move(op), facts, result); });
}

}  // namespace tilewright::passes
