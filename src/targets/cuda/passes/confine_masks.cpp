// Lets only the edge tiles of a loop pay for a mask.
//
//   parallel i, j in 128 x 128:                       if k * 128 + 127 <= row:
//     s[i, j] = k * 128 + j <= row + i ? a : b   =>     parallel i, j: s[i, j] = a
//                                                     else: as before
//
// A comparison that is linear in the loop's indices holds for all iterations if it holds at one corner.
// That corner's test does not depend on the thread, so the whole team takes one arm.
#include <algorithm>

#include "arith/linear.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t least_iterations_per_thread = 16;

class Mask {
 public:
  Mask(const ir::Op& loop, const ir::Op& trips, const ir::Expr& thread)
      : loop_(loop), trip_(trips.results[0]), thread_(thread) {}

  // When `condition` has the outcome that it has in early trips, for every iteration.
  std::optional<std::pair<ir::Expr, bool>> settled(const ir::Expr& condition) const {
    for (const bool outcome : {true, false}) {
      bool fades = false;
      const auto test = always(condition, outcome, fades);
      if (test && fades) return std::pair(*test, outcome);
    }
    return std::nullopt;
  }

 private:
  // `fades` is set if the test gets harder to meet as the trips go on.
  std::optional<ir::Expr> always(const ir::Expr& condition, bool outcome, bool& fades) const {
    if (condition.is(ir::ExprKind::logical_not)) return always(condition.operand(0), !outcome, fades);
    if (condition.is(outcome ? ir::ExprKind::logical_and : ir::ExprKind::logical_or)) {
      const auto left = always(condition.operand(0), outcome, fades);
      const auto right = always(condition.operand(1), outcome, fades);
      return left && right ? std::optional(*left && *right) : std::nullopt;
    }
    const bool is_order = condition.is(ir::ExprKind::less) || condition.is(ir::ExprKind::less_equal);
    if (!is_order || condition.operand(0).type() != ir::Scalar::int32 || condition->reads_memory ||
        ir::uses(condition, thread_))
      return std::nullopt;

    const ir::Expr& low = condition.operand(outcome ? 0 : 1);
    const ir::Expr& high = condition.operand(outcome ? 1 : 0);
    ir::Substitution corner;
    for (const ir::Expr& index : loop_.results) corner[index] = ir::zero(index.type());
    for (const arith::Term& term : arith::linear_form(low - high).terms) {
      const auto axis = std::ranges::find(loop_.results, term.atom.get(), &ir::Expr::get) - loop_.results.begin();
      if (axis < std::ssize(loop_.results)) {
        if (term.coefficient > 0) corner[term.atom] = loop_.operands[axis] - 1;
      } else if (is_defined_within(term.atom, loop_)) {
        return std::nullopt;
      }
      fades = fades || (term.atom.get() == trip_.get() && term.coefficient > 0);
    }
    const ir::Expr test = ir::substitute(condition, corner);
    return outcome ? test : !test;
  }

  const ir::Op& loop_;
  ir::Expr trip_;
  ir::Expr thread_;
};

bool stores_its_own_value(const ir::Op& op) {
  return op.is(ir::ops::store) && ir::same(op.operands[0], ir::load(op.regions[0].buffer, op.regions[0].starts));
}

Replacement confine(ir::Op& loop, const Place& place, const ir::Kernel& kernel) {
  const ir::Op* trips = place.innermost(ir::ops::loop);
  int64_t iterations = 1;
  for (const ir::Expr& extent : loop.operands) iterations *= ir::as_integer(extent).value_or(0);
  const passes::Effects effects = passes::effects_of(loop);
  const bool only_writes_fragments =
      std::ranges::count(effects.writes, ir::Space::fragment, &ir::BufferNode::space) == std::ssize(effects.writes);
  if (trips == nullptr || iterations < least_iterations_per_thread * place.team.count || !effects.is_pure ||
      !only_writes_fragments)
    return std::nullopt;

  const Mask mask(loop, *trips, kernel.thread_index);
  ir::Expr is_interior = ir::boolean(true);
  ir::Op unmasked = loop;
  walk(unmasked.body(), place.inside(unmasked), [&](ir::Op& op, const Place& inner) {
    const auto settle = [&](const ir::Expr& condition) {
      const auto found = mask.settled(inner.facts.expand(condition));
      if (found) is_interior = is_interior && found->first;
      return found ? ir::boolean(found->second) : condition;
    };
    ir::edit_each_expr(op, [&](const ir::Expr& value) {
      return ir::rewrite(value, [&](const ir::Expr& node) {
        return node.is(ir::ExprKind::select) ? ir::select(settle(node.operand(0)), node.operand(1), node.operand(2))
                                             : node;
      });
    });
    if (op.is(ir::ops::branch)) op.operands[0] = settle(op.operands[0]);
  });
  std::erase_if(unmasked.body(), stores_its_own_value);
  const bool does_nothing = std::ranges::all_of(unmasked.body(), [](const ir::Op& op) { return op.is(ir::ops::let); });
  ir::Block interior = does_nothing ? ir::Block{} : ir::clone(only(unmasked));
  if (ir::is_constant(is_interior, 1)) return interior;

  ir::Block block = only(ir::make_branch(place.facts.simplify(is_interior), interior, only(loop), loop.span));
  block.back().attributes = {{"uniform", 1}, {"confines_mask", 1}};
  return block;
}

}  // namespace

void confine_masks(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("edge_masks")) return;
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    return op.is(ir::ops::parallel) ? confine(op, place, kernel) : std::nullopt;
  });
}

}  // namespace tilewright::cuda
