// The hardware converts to narrow floats, and computes on halves, two at a time.
//
//   for i in 0..8:                      for i in 0..4:
//     h[i] = float16(f[i] * s)    =>      h[2 * i] = float16x2(vector(f[2 * i] * s, f[2 * i + 1] * s))
//
// ptxas can pair 16-bit conversions itself, but may then lift them above a wgmma wait, and serialise every wgmma.
//
// Two trips run in their old order, and only the first one's store waits for the second's. That is safe because the
// store goes to a local of which the body touches no other element, and its inputs are read where they were.
#include "targets/cuda/emit/pairs.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/emit/expressions.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;

bool has_pair_form(const Expr& value) {
  if (value.type().lanes != 1) return false;
  if (value.is(ExprKind::cast)) {
    const ir::Type from = value.operand(0).type();
    return ir::is_narrow_float(value.type()) && from.is_float() && from.bits() <= 32;
  }
  const bool is_arithmetic = value.is(ExprKind::add) || value.is(ExprKind::subtract) || value.is(ExprKind::multiply) ||
                             value.is(ExprKind::minimum) || value.is(ExprKind::maximum);
  return is_arithmetic && is_half(value.type());
}

bool touches_one_element(const Op& loop, const Op& store) {
  const ir::Region& place = store.regions[0];
  bool is_alone = true;
  ir::for_each_access(loop, [&](const ir::Region& region, ir::Access, const Op& owner) {
    if (ir::storage_of(region.buffer) != ir::storage_of(place.buffer)) return;
    is_alone =
        is_alone && &owner == &store && region.buffer == place.buffer && ir::same(region.starts[0], place.starts[0]);
  });
  return is_alone;
}

// `hold` keeps a value of the first trip for use in the second.
Expr pair(const Expr& low, const Expr& high, FunctionRef<Expr(const Expr&)> hold) {
  if (!has_pair_form(low) || low->kind != high->kind || low.operand(0).type() != high.operand(0).type()) {
    return ir::make_vector({hold(low), high});
  }
  ir::ExprNode node{.kind = low->kind, .type = low.type().with_lanes(2)};
  for (size_t index = 0; index < low->operands.size(); ++index)
    node.operands.push_back(pair(low.operand(index), high.operand(index), hold));
  return Expr(std::move(node));
}

}  // namespace

std::optional<Op> in_pairs(const Op& loop, const arith::Facts& facts) {
  const ir::Block& body = loop.body();
  const auto is_candidate = [&](const Op& op) {
    return op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::local && has_pair_form(op.operands[0]) &&
           !op.regions[0].starts[0]->reads_memory && touches_one_element(loop, op);
  };
  const auto is_plain = [](const Op& op) { return op.is(ir::ops::let) || op.is(ir::ops::store); };
  const int64_t extent = ir::as_integer(loop.operands[0]).value_or(1);
  if (extent % 2 != 0 || !std::ranges::all_of(body, is_plain) || std::ranges::none_of(body, is_candidate))
    return std::nullopt;

  const Expr index = ir::variable(loop.results[0]->name, loop.results[0].type());
  Op paired = ir::make_loop(index, ir::integer(index.type(), extent / 2), {}, "unrolled", loop.span);
  const ir::Block first = ir::clone(body, {{loop.results[0], index * 2}});
  ir::Block second = ir::clone(body, {{loop.results[0], index * 2 + 1}});
  arith::Facts inside = facts.inside(paired);
  bool has_pair = false;
  for (size_t number = 0; number < body.size(); ++number) {
    const Op& low = first[number];
    Op& high = second[number];
    inside.step_over(low);
    inside.step_over(high);
    const Expr at = is_candidate(body[number]) ? low.regions[0].starts[0] : Expr();
    if (!at.defined() || inside.divisor(at) % 2 != 0 || !inside.prove(ir::equal(high.regions[0].starts[0], at + 1))) {
      paired.body().push_back(low);
      continue;
    }
    has_pair = true;
    high.regions[0].starts[0] = inside.simplify(at);
    high.operands[0] = pair(low.operands[0], high.operands[0], [&](const Expr& value) {
      if (body.size() == 1 || !value->reads_memory) return value;
      return paired.body().emplace_back(ir::make_let(ir::variable("low", value.type()), value)).results[0];
    });
  }
  ir::append(paired.body(), std::move(second));
  return has_pair ? std::optional(std::move(paired)) : std::nullopt;
}

}  // namespace tilewright::cuda
