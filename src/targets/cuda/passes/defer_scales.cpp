// Under fast math, moves a constant scale from where a fragment is scaled to where it is read.
//
//   x[i, j] = x[i, j] * c                  (nothing)
//   m = max over j of x            =>      m = (max over j of x) * c
//   x[i, j] = exp2(x[i, j] - m[i])         x[i, j] = exp2(x[i, j] * c - m[i])
//
// The product then fuses with the subtraction, which is the only change to any bit: a positive scale
// keeps the order of values, and leaves the zeros and infinities of a mask as they are.
#include <algorithm>
#include <cmath>

#include "ir/combiner.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

// `value` without the scale that all its arms share, which is left in `scale`.
std::optional<ir::Expr> unscaled(const ir::Expr& value, ir::Expr& scale) {
  if (value.is(ir::ExprKind::constant))
    return value->real == 0 || std::isinf(value->real) ? std::optional(value) : std::nullopt;
  if (value.is(ir::ExprKind::select)) {
    const auto if_true = unscaled(value.operand(1), scale);
    const auto if_false = unscaled(value.operand(2), scale);
    return if_true && if_false ? std::optional(ir::select(value.operand(0), *if_true, *if_false)) : std::nullopt;
  }
  for (size_t side = 0; value.is(ir::ExprKind::multiply) && side < 2; ++side) {
    const ir::Expr& factor = value.operand(side);
    if (!factor.is(ir::ExprKind::constant) || !(factor->real > 0) || std::isinf(factor->real) ||
        (scale.defined() && !ir::same(scale, factor)))
      continue;
    scale = factor;
    return value.operand(1 - side);
  }
  return std::nullopt;
}

// The store, if the loop ends by storing to each element of a whole float32 fragment, and writes nothing else.
ir::Op* sole_store(ir::Op& loop) {
  if (!loop.is(ir::ops::parallel) || loop.body().empty() || !loop.body().back().is(ir::ops::store)) return nullptr;
  ir::Op& store = loop.body().back();
  const ir::Buffer& target = store.regions[0].buffer;
  const bool is_sweep = std::ranges::equal(store.regions[0].starts, loop.results, ir::ExprSame{}) &&
                        std::ranges::equal(target->shape, loop.operands, ir::ExprSame{});
  const bool only_binds =
      std::all_of(loop.body().begin(), loop.body().end() - 1, [](const ir::Op& op) { return op.is(ir::ops::let); });
  return is_sweep && only_binds && target->space == ir::Space::fragment && !target->base &&
                 target->element == ir::Scalar::float32
             ? &store
             : nullptr;
}

bool is_extreme_of(const ir::Op& op, const ir::Buffer& fragment) {
  if (!op.is(ir::ops::reduce) || op.regions[0].buffer != fragment) return false;
  const ir::Region& result = op.regions[1];
  return (ir::combiner_of(op) == ir::Combiner::max || ir::combiner_of(op) == ir::Combiner::min) &&
         ir::is_whole(result) && result.buffer->space == ir::Space::fragment &&
         result.buffer->element == fragment->element;
}

ir::Block scale_after(ir::Op reduction, const ir::Expr& scale) {
  const ir::Region result = reduction.regions[1];
  const bool clears = reduction.attributes.flag("clear");
  const ir::Combiner combiner = ir::combiner_of(reduction);
  const ir::Span span = reduction.span;
  const ir::Buffer raw = make_temporary(result.buffer->name + "_unscaled", scale.type(), ir::Space::fragment,
                                        ir::constant_shape(result.buffer), span);
  reduction.regions[1] = ir::whole(raw);
  reduction.attributes.set("clear", 1);
  ir::Block block = only(std::move(reduction));
  block.push_back(parallel_over(result.extents, "scale " + result.buffer->name, span, [&](const Indices& at) {
    const ir::Expr value = ir::load(raw, at) * scale;
    return only(ir::make_store(result.buffer, at,
                               clears ? value : ir::combine(combiner, ir::load(result.buffer, at), value), span));
  }));
  return block;
}

void defer_from(ir::Block& block, size_t start, Edits& edits) {
  ir::Op* store = sole_store(block[start]);
  ir::Expr scale;
  const auto raw = store != nullptr ? unscaled(store->operands[0], scale) : std::nullopt;
  if (!raw || !scale.defined()) return;
  const ir::Buffer fragment = store->regions[0].buffer;

  // The scaled values must be seen only by extremes, and then by one loop that replaces them.
  std::vector<ir::Op*> extremes;
  for (size_t index = start + 1; index < block.size() && !may_jump_out(block[index]); ++index) {
    ir::Op& op = block[index];
    if (is_extreme_of(op, fragment)) {
      extremes.push_back(&op);
      continue;
    }
    if (!touches(op, fragment)) continue;
    const ir::Op* next = sole_store(op);
    bool reads_in_place = true;
    ir::for_each_access(op, [&](const ir::Region& element, ir::Access, const ir::Op&) {
      reads_in_place = reads_in_place &&
                       (ir::storage_of(element.buffer) != fragment ||
                        (element.buffer == fragment && std::ranges::equal(element.starts, op.results, ir::ExprSame{})));
    });
    if (next == nullptr || next->regions[0].buffer != fragment || !reads_in_place || extremes.empty()) return;

    store->operands[0] = *raw;
    ir::rewrite_exprs(op.body(), [&](const ir::Expr& node) { return node->buffer == fragment ? node * scale : node; });
    for (ir::Op* extreme : extremes) {
      edits.insert_after(*extreme, scale_after(*extreme, scale));
      edits.remove(*extreme);
    }
    return;
  }
}

void defer_scales_in(ir::Block& block) {
  for (ir::Op& op : block) {
    for (ir::Block& inner : op.blocks) defer_scales_in(inner);
  }
  for (size_t start = 0; start < block.size(); ++start) {
    Edits edits;
    defer_from(block, start, edits);
    if (!edits.is_empty()) edits.apply(block);
  }
}

}  // namespace

void defer_scales(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (program.options.fast_math && program.options.allows("deferred_scales")) defer_scales_in(kernel.body);
}

}  // namespace tilewright::cuda
