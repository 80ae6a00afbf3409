// Runs the trips that confine_masks found to need no mask as a loop of their own, with no test in it.
//
//   for k in n:                               inner = clamp((length + 1) / 128, 0, n)
//     ...                               =>    for k in inner: ...
//     if length < k * 128 + 127: mask         for k from inner to n: as before
//
// The test costs little in itself, but ptxas does not schedule across it, and so waits for a product
// earlier than it must. The same trips run in the same order, so this can come after barriers are placed.
#include <algorithm>

#include "arith/linear.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t fewest_trips = 8;

ir::Expr wide(const ir::Expr& value) { return ir::cast(ir::Scalar::int64, value); }

// How many of the first trips surely give `condition` this outcome.
std::optional<ir::Expr> settled_trips(const ir::Expr& condition, bool outcome, const ir::Op& loop) {
  if (condition.is(ir::ExprKind::logical_not)) return settled_trips(condition.operand(0), !outcome, loop);
  if (condition.is(outcome ? ir::ExprKind::logical_and : ir::ExprKind::logical_or)) {
    const auto left = settled_trips(condition.operand(0), outcome, loop);
    const auto right = settled_trips(condition.operand(1), outcome, loop);
    return left && right ? std::optional(ir::minimum(*left, *right)) : std::nullopt;
  }
  const bool is_order = condition.is(ir::ExprKind::less) || condition.is(ir::ExprKind::less_equal);
  if (!is_order || condition->reads_memory || condition.operand(0).type() != ir::Scalar::int32) return std::nullopt;

  // The outcome holds while `step * trip < room`.
  const arith::LinearForm form =
      arith::linear_form(condition.operand(outcome ? 1 : 0) - condition.operand(outcome ? 0 : 1));
  const bool is_strict = condition.is(ir::ExprKind::less) == outcome;
  ir::Expr room = ir::integer(ir::Scalar::int64, form.constant + (is_strict ? 0 : 1));
  int64_t step = 0;
  for (const arith::Term& term : form.terms) {
    if (term.atom.get() == loop.results[0].get()) {
      step = -term.coefficient;
    } else if (is_defined_within(term.atom, loop)) {
      return std::nullopt;
    } else {
      room = room + wide(term.atom) * term.coefficient;
    }
  }
  if (step < 0) return std::nullopt;
  if (step == 0) return ir::select(room > 0, wide(INT32_MAX), wide(0));
  return (ir::maximum(room, 0) + (step - 1)) / step;
}

Replacement split(const ir::Op& loop, const Place& place) {
  const ir::Expr& trip = loop.results[0];
  if (loop.attributes.text("kind", "serial") != "serial" || trip.type() != ir::Scalar::int32 ||
      place.facts.range(loop.operands[0]).max < fewest_trips || !contains(loop.body(), ops::wgmma) ||
      std::ranges::any_of(loop.body(), may_jump_out)) {
    return std::nullopt;
  }
  const ir::Expr trips = ir::variable("trips");
  std::optional<ir::Expr> count;
  ir::Block unmasked;
  arith::Facts facts = place.facts.inside(loop);
  for (const ir::Op& op : loop.body()) {
    const ir::Block* arm = nullptr;
    for (const bool outcome : {true, false}) {
      if (arm != nullptr || !op.attributes.flag("confines_mask")) break;
      const ir::Expr condition = facts.expand(op.operands[0]);
      const auto settled = settled_trips(condition, outcome, loop);
      if (!settled || !ir::uses(condition, trip)) continue;
      count = count ? ir::minimum(*count, *settled) : *settled;
      arm = &op.blocks[outcome ? 0 : 1];
    }
    ir::append(unmasked, arm != nullptr ? *arm : only(op));
    facts.step_over(op);
  }
  if (!count) return std::nullopt;

  const ir::Expr inner = ir::variable("inner_trips");
  const ir::Expr edge = ir::variable("edge");
  ir::Block block = only(ir::make_let(trips, ir::maximum(ir::cast(trip.type(), loop.operands[0]), 0), loop.span));
  block.push_back(
      ir::make_let(inner, ir::cast(trip.type(), ir::minimum(place.facts.simplify(*count), wide(trips))), loop.span));
  ir::append(block, ir::clone(only(ir::make_loop(trip, inner, std::move(unmasked), "serial", loop.span))));
  ir::Block masked = only(ir::make_let(trip, inner + edge, loop.span));
  ir::append(masked, loop.body());
  block.push_back(ir::make_loop(edge, trips - inner, std::move(masked), "serial", loop.span));
  return block;
}

}  // namespace

void split_edge_trips(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("edge_trips")) return;
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    const auto is_mask = [](const ir::Op& inner) { return inner.attributes.flag("confines_mask"); };
    return op.is(ir::ops::loop) && std::ranges::any_of(op.body(), is_mask) ? split(op, place) : std::nullopt;
  });
}

}  // namespace tilewright::cuda
