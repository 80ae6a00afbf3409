// A tile that every trip of a loop sets to the same value is set once. Widened operands of a product often are.
//
//   for k in 0..n:                                for j in 0..64: q_wide[j] = float32(q[j])
//     for j in 0..64:                      =>     for k in 0..n:
//       q_wide[j] = float32(q[j])                   ...
//     ...
//
// Nothing else writes the tile or reads it outside the loop, so setting it for a loop of no trips does no harm. Its
// loads get their guards afterwards, from what is known in the new place.
#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/passes/definitions.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {
namespace {

// Takes the statements that need not be in the loop out of it.
ir::Block take_invariant_tiles(ir::Op& loop, AccessCounts& accesses, const passes::BufferSet& constant_tensors) {
  ir::Block taken;
  ir::Block& body = loop.body();
  std::set<ir::Expr, ir::ExprOrder> varying(loop.results.begin(), loop.results.end());
  passes::BufferSet written = passes::effects_of(loop).writes;
  const auto can_change = [&](const ir::Buffer& source) {
    return source->space == ir::Space::global ? !constant_tensors.contains(source) : written.contains(source);
  };
  const Definitions definitions(accesses, body, {});
  ir::Block kept;
  for (size_t position = 0; position < body.size(); ++position) {
    ir::Op& op = body[position];
    const std::optional<Definition> definition = definitions.at(position);
    if (!definition || std::ranges::any_of(passes::effects_of(op).reads, can_change) ||
        ir::any_node(definition->value,
                     [&](const ir::Expr& node) { return node.is(ir::ExprKind::variable) && varying.contains(node); })) {
      varying.insert(op.results.begin(), op.results.end());
      kept.push_back(std::move(op));
      continue;
    }
    written.erase(definition->tile);
    taken.push_back(std::move(op));
  }
  body = std::move(kept);
  return taken;
}

}  // namespace

void hoist_tiles(ir::Kernel& kernel, const ir::Program& program) {
  if (binds_pointers(kernel)) return;
  AccessCounts accesses = count_accesses(kernel);
  const passes::BufferSet constant_tensors = passes::read_only_tensors(kernel, program);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (op.is(ir::ops::loop) && !is_innermost_loop(op)) {
      ir::append(out, take_invariant_tiles(op, accesses, constant_tensors));
    }
    out.push_back(std::move(op));
  });
}

}  // namespace tilewright::cpu
