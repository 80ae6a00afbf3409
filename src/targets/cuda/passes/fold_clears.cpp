// Lets a loop's first product clear its own accumulator, which wgmma does for nothing.
//
//   fill total with 0                  for k in n:
//   for k in n:                =>        total = (k == 0 ? 0 : total) + a b
//     total += a b                     if n < 1: fill total with 0
//
// The fill comes last because ptxas serialises the products if a branch defines their registers before the wait.
#include <algorithm>

#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

void fold_into(ir::Block& block, size_t position, Edits& edits) {
  ir::Op& loop = block[position];
  if (std::ranges::any_of(loop.body(), may_jump_out) || loop.operands[0]->reads_memory) return;
  for (ir::Op& product : loop.body()) {
    if (!product.is(planned::group_gemm) || !ir::is_constant(product.operands[0], 0)) continue;
    const ir::Buffer& total = product.regions[2].buffer;
    const auto uses_total = [&](const ir::Op& op) { return touches(op, total); };
    const auto before = std::find_if(block.rend() - static_cast<ptrdiff_t>(position), block.rend(),
                                     [&](const ir::Op& op) { return uses_total(op) || may_jump_out(op); });
    if (before == block.rend() || cleared_by(*before) != total ||
        &*std::ranges::find_if(loop.body(), uses_total) != &product)
      continue;

    product.operands[0] = ir::equal(loop.results[0], 0);
    ir::Block if_empty = ir::guarded(loop.operands[0] < 1, only(*before), loop.span);
    if (!if_empty.empty() && if_empty.front().is(ir::ops::branch)) if_empty.front().attributes.set("is_rare", 1);
    edits.insert_after(loop, std::move(if_empty));
    edits.remove(*before);
  }
}

void fold_in(ir::Block& block, Edits& edits) {
  for (size_t position = 0; position < block.size(); ++position) {
    for (ir::Block& inner : block[position].blocks) fold_in(inner, edits);
    if (block[position].is(ir::ops::loop)) fold_into(block, position, edits);
  }
}

}  // namespace

void fold_clears(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("folded_clears")) return;
  Edits edits;
  fold_in(kernel.body, edits);
  edits.apply(kernel.body);
}

}  // namespace tilewright::cuda
