// Finds the parallel loops that write, or atomically add to, a box of a tensor, and states them as
// copies again, so that stage_accumulator_stores and TMA can take them.
//
//   parallel i, j:                          parallel i, j: values[i, j] = f(total[i, j])
//     out[r + i, c + j] = f(total[i, j])  =>  copy values -> out[r, c]
//
// An atomic sum becomes a `copy` with a combiner. If nothing better comes of it, copy_loop spells it
// out as the loop that it was.
#include <algorithm>

#include "arith/linear.h"
#include "ir/combiner.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

bool is_blind_sum(const ir::Op& op) {
  if (!op.is(ir::ops::atomic) || !op.results.empty() || ir::combiner_of(op) != ir::Combiner::sum) return false;
  const ir::Type type = op.operands[0].type();
  return op.attributes.text("order", "relaxed") == "relaxed" &&
         (type == ir::Scalar::float32 || type == ir::Scalar::float16 || type == ir::Scalar::bfloat16);
}

// The box that the element sweeps, if the loop's indices each step along one axis, in order.
std::optional<ir::Region> swept_box(const ir::Region& element, const ir::Op& loop, const arith::Facts& facts) {
  ir::Region box{element.buffer, {}, Indices(element.starts.size(), 1)};
  size_t next = 0;
  for (size_t axis = 0; axis < element.starts.size(); ++axis) {
    ir::Expr start = element.starts[axis];
    // Only the loop's own names are spelled out. Those from outside may stand for costly divisions.
    for (auto let = loop.body().rbegin() + 1; let != loop.body().rend(); ++let) {
      if (!let->operands[0]->reads_memory) start = ir::substitute(start, {{let->results[0], let->operands[0]}});
    }
    start = facts.simplify(start);
    if (next < loop.results.size() && ir::uses(start, loop.results[next])) {
      start = facts.simplify(start - loop.results[next]);
      box.extents[axis] = loop.operands[next++];
    }
    if (start->reads_memory || is_defined_within(start, loop)) return std::nullopt;
    box.starts.push_back(start);
  }
  return next == loop.results.size() ? std::optional(box) : std::nullopt;
}

Replacement extract(ir::Op& loop, const Place& place, const Plan& plan) {
  const auto is_wide = [](const ir::Expr& extent) { return ir::as_integer(extent) > 1; };
  if (loop.results.size() != 2 || !loop.regions.empty() || loop.body().empty() ||
      !std::ranges::all_of(loop.operands, is_wide))
    return std::nullopt;
  const ir::Op& write = loop.body().back();
  const bool only_binds =
      std::all_of(loop.body().begin(), loop.body().end() - 1, [](const ir::Op& op) { return op.is(ir::ops::let); });
  if (!only_binds || !(write.is(ir::ops::store) || is_blind_sum(write))) return std::nullopt;
  const ir::Buffer& tensor = write.regions[0].buffer;
  if (tensor->space != ir::Space::global || write.operands[0].type() != tensor->element) return std::nullopt;

  arith::Facts facts = place.facts.inside(loop, 0);
  for (const ir::Op& op : loop.body()) facts.step_over(op);
  const auto box = swept_box(write.regions[0], loop, facts);
  if (!box) return std::nullopt;
  ir::Op copy(ir::ops::copy, {{}, *box}, {}, {}, write.span);
  if (write.is(ir::ops::atomic)) copy.attributes.set("combiner", "sum");

  const ir::Expr& value = write.operands[0];
  const bool is_plain_read = value.is(ir::ExprKind::load) && value.type() == value->buffer->element;
  const auto source = is_plain_read ? swept_box(ir::point(value->buffer, value->operands), loop, facts) : std::nullopt;
  if (source && source->buffer->space == ir::Space::shared) {
    copy.regions[0] = *source;
    return only(std::move(copy));
  }

  const passes::BufferSet reads = passes::effects_of(loop).reads;
  const auto accumulator = std::ranges::find_if(reads, [&](const ir::Buffer& read) {
    return plan.accumulator_of.contains(read) && std::ranges::equal(read->shape, loop.operands, ir::ExprSame{});
  });
  if (accumulator == reads.end() || (write.is(ir::ops::store) && tensor->element.bits() > 16)) return std::nullopt;
  const ir::Buffer values = make_temporary(tensor->name + "_values", tensor->element, ir::Space::fragment,
                                           constants(loop.operands), write.span);
  copy.regions[0] = ir::whole(values);
  ir::Block block = only(loop);
  block.front().body().back() = ir::make_store(values, loop.results, value, write.span);
  block.push_back(std::move(copy));
  return block;
}

// A fragment that an element-wise loop fills from an accumulator will be laid out like it.
void trace_accumulators(const ir::Block& body, Plan& plan) {
  for (const auto& [accumulator, split] : plan.warp_splits) plan.accumulator_of[accumulator] = accumulator;
  ir::for_each_op(body, [&](const ir::Op& op) {
    if (!op.is(ir::ops::parallel)) return;
    ir::Buffer origin;
    ir::for_each_access(op, [&](const ir::Region& element, ir::Access access, const ir::Op&) {
      if (element.buffer->space != ir::Space::fragment || element.buffer->base ||
          !std::ranges::equal(element.starts, op.results, ir::ExprSame{}) ||
          !std::ranges::equal(element.buffer->shape, op.operands, ir::ExprSame{})) {
        return;
      }
      if (access == ir::Access::read && plan.accumulator_of.contains(element.buffer))
        origin = plan.accumulator_of[element.buffer];
      if (access == ir::Access::write && origin) plan.accumulator_of.try_emplace(element.buffer, origin);
    });
  });
}

}  // namespace

void extract_tile_stores(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (plan.warp_splits.empty()) return;
  trace_accumulators(kernel.body, plan);
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    return op.is(ir::ops::parallel) ? extract(op, place, plan) : std::nullopt;
  });
  trace_accumulators(kernel.body, plan);
}

}  // namespace tilewright::cuda
