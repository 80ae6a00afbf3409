// Turns each access to a view of a fragment into one to the fragment itself, and puts every fragment
// index in the canonical form that index maps are read from.
//
//   groups[i, g, j]      =>      scores[i, g * 32 + j]
//
// Views of another width are gone by now: place_fragments moved those fragments to shared memory.
#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

Indices in_storage(const ir::Buffer& view, Indices indices, const arith::Facts& facts) {
  for (ir::Expr& index : indices) index = facts.expand(index);
  if (view->base)
    indices = layout::row_major_indices(ir::constant_shape(view->base),
                                        layout::row_major_offset(ir::constant_shape(view), indices));
  for (ir::Expr& index : indices) index = facts.simplify(index);
  return indices;
}

}  // namespace

void fold_fragment_views(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  walk(kernel.body, Place(kernel, program), [](ir::Op& op, const Place& place) {
    ir::edit_each_expr(op, [&](const ir::Expr& value) {
      return !value->reads_memory ? value : ir::rewrite(value, [&](const ir::Expr& node) {
        if (!node.is(ir::ExprKind::load) || node->buffer->space != ir::Space::fragment) return node;
        return ir::reinterpret(
            node.type(), ir::load(ir::storage_of(node->buffer), in_storage(node->buffer, node->operands, place.facts)));
      });
    });
    if (op.info->scope != ir::Scope::thread || op.regions.empty() || op.regions[0].buffer->space != ir::Space::fragment)
      return;
    ir::Region& target = op.regions[0];
    target = ir::point(ir::storage_of(target.buffer), in_storage(target.buffer, target.starts, place.facts));
    if (op.is(ir::ops::store)) op.operands[0] = ir::reinterpret(target.buffer->element, op.operands[0]);
  });
}

}  // namespace tilewright::cuda
