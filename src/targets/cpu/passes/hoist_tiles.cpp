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
ir::Block take_invariant_tiles(ir::Op& loop, const Definitions& definitions,
                               const passes::BufferSet& constant_tensors) {
  ir::Block taken;
  ir::Block& body = loop.body();
  Exprs varying = loop.results;
  passes::BufferSet written = passes::effects_of(loop).writes;
  const auto can_change = [&](const ir::Buffer& source) {
    return source->space == ir::Space::global ? !constant_tensors.contains(source) : written.contains(source);
  };
  for (size_t position = 0; position < body.size();) {
    const std::optional<Definition> definition = definitions.at(body, position, {});
    if (!definition || std::ranges::any_of(passes::effects_of(body[position]).reads, can_change) ||
        std::ranges::any_of(varying, [&](const ir::Expr& variable) { return ir::uses(definition->value, variable); })) {
      varying.insert(varying.end(), body[position].results.begin(), body[position].results.end());
      ++position;
      continue;
    }
    written.erase(definition->tile);
    taken.push_back(std::move(body[position]));
    body.erase(body.begin() + static_cast<ptrdiff_t>(position));
  }
  return taken;
}

}  // namespace

void hoist_tiles(ir::Kernel& kernel, const ir::Program& program) {
  if (binds_pointers(kernel)) return;
  const Definitions definitions(kernel);
  const passes::BufferSet constant_tensors = passes::read_only_tensors(kernel, program);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (op.is(ir::ops::loop) && !is_innermost_loop(op)) {
      ir::append(out, take_invariant_tiles(op, definitions, constant_tensors));
    }
    out.push_back(std::move(op));
  });
}

}  // namespace tilewright::cpu
