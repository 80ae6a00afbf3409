// Delays the product that ends a loop's body until the next trip has started its first.
//
//   for k in n:                      head(0); middle(0)
//     head: s = q key[k]             for k in n - 1:
//     middle: p = f(s)        =>       head(k + 1); tail(k); middle(k + 1)
//     tail: o += p value[k]          tail(n - 1)
//
// The tensor cores then get both products at once, and the middle runs while they work on the second.
// The order changes only between one trip's tail and the next one's head, which must not conflict.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/slice.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/tma.h"

namespace tilewright::cuda {
namespace {

// Both products' registers are live at once, and a spill would serialise every wgmma.
bool has_registers_for(const ir::Op& first, const ir::Op& last, int64_t threads, const Plan& plan) {
  constexpr int64_t others = 48;
  passes::BufferSet fragments;
  for (const ir::Op* product : {&first, &last}) {
    for (const ir::Region& region : product->regions) {
      if (region.buffer->space == ir::Space::fragment) fragments.insert(region.buffer);
    }
  }
  int64_t needed = others;
  for (const ir::Buffer& fragment : fragments)
    needed += plan.layouts.at(fragment).register_count() * fragment->element.bits() / 32;
  return needed <= register_limit(threads);
}

struct Parts {
  ir::Block head;
  ir::Block middle;
  ir::Block tail;
};

std::optional<Parts> split_body(ir::Op& loop, const Place& place, const ir::Kernel& kernel, const ir::Program& program,
                                const Plan& plan) {
  // Rotation peels a trip, and a loop of one trip has no ring.
  if (ir::as_integer(loop.operands[0]).value_or(3) < 3) return std::nullopt;
  ir::Block& body = loop.body();
  const auto first = std::ranges::find(body, &planned::group_gemm, &ir::Op::info);
  if (std::ranges::count(body, &planned::group_gemm, &ir::Op::info) != 2 || !body.back().is(planned::group_gemm) ||
      !passes::effects_of(body).is_pure || !has_registers_for(*first, body.back(), place.team.count, plan) ||
      ir::any_op(body, [](const ir::Op& op) { return op.attributes.flag("async"); })) {
    return std::nullopt;
  }

  // The loads of the last product's own tiles go with it.
  const SliceRules rules{passes::read_only_tensors(kernel, program)};
  std::set<const ir::Op*> delayed{&body.back()};
  Place inner = place.inside(loop);
  for (const ir::Op& op : body) {
    const bool is_load = op.is(ir::ops::copy) && op.regions[1].buffer->space == ir::Space::shared;
    if (is_load && (!can_use_tma(op, inner, kernel, program, plan) ||
                    !rules.stable.contains(ir::storage_of(op.regions[0].buffer))))
      return std::nullopt;
    const auto uses_tile = [&](const ir::Op& other) { return touches(other, ir::storage_of(op.regions[1].buffer)); };
    if (is_load && uses_tile(body.back()) && std::ranges::count_if(body, uses_tile) == 2) delayed.insert(&op);
    inner.facts.step_over(op);
  }
  const auto tail = slice(body, [&](const ir::Op& op) { return delayed.contains(&op); }, rules);
  if (!tail) return std::nullopt;

  Parts parts{.tail = *tail};
  for (const ir::Op& op : body) {
    if (!delayed.contains(&op)) (&op <= &*first ? parts.head : parts.middle).push_back(op);
  }
  const bool has_work_between = contains(parts.middle, ir::ops::parallel);
  return has_work_between && !passes::conflict(passes::effects_of(parts.head), passes::effects_of(parts.tail))
             ? std::optional(parts)
             : std::nullopt;
}

ir::Block rotate(const ir::Op& loop, const Parts& parts) {
  const ir::Expr& trip = loop.results[0];
  const auto trip_with = [&](const ir::Expr& index, ir::Block between) {
    ir::Block block = parts.head;
    ir::append(block, std::move(between));
    ir::append(block, parts.middle);
    return ir::clone(block, {{trip, index}});
  };
  const ir::Expr trips = ir::variable("trips", trip.type());
  const ir::Expr earlier = ir::variable(trip->name, trip.type());

  ir::Block rotated = trip_with(ir::zero(trip.type()), {});
  rotated.push_back(ir::make_loop(earlier, trips - 1, trip_with(earlier + 1, ir::clone(parts.tail, {{trip, earlier}})),
                                  "serial", loop.span));
  rotated.back().attributes = loop.attributes;
  ir::append(rotated, ir::clone(parts.tail, {{trip, trips - 1}}));

  ir::Block block = only(ir::make_let(trips, ir::cast(trip.type(), loop.operands[0]), loop.span));
  block.push_back(ir::make_branch(trips > 0, std::move(rotated), {}, loop.span));
  block.back().attributes.set("uniform", 1);
  return block;
}

}  // namespace

void rotate_loops(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!program.options.allows("rotation") || !program.options.allows("warp_specialization")) return;
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (!op.is(ir::ops::loop) || op.attributes.integer("stages") < 2 || place.team.count != kernel.threads)
      return std::nullopt;
    const auto parts = split_body(op, place, kernel, program, plan);
    if (!parts) return std::nullopt;
    kernel.remarks.push_back({op.span, "each trip's last product is started together with the next trip's first"});
    plan.memory_users.insert("warp_specialization");
    return rotate(op, *parts);
  });
}

}  // namespace tilewright::cuda
