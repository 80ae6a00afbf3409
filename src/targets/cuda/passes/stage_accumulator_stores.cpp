// Sends narrow copies of an accumulator to global memory through a shared tile.
//
//   copy total -> out[...]      =>      copy total -> staging;  copy staging -> out[...]
//
// A thread holds only two neighbouring elements of an accumulator, so direct stores of 16-bit values
// fill half a sector. Staged, they go by stmatrix and leave in whole rows, by TMA where there is one.
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

passes::BufferSet laid_out_like_accumulators(const ir::Block& body) {
  passes::BufferSet fragments;
  ir::for_each_op(body, [&](const ir::Op& op) {
    if (op.is(ir::ops::gemm)) fragments.insert(op.regions[2].buffer);
    if (op.is(ir::ops::copy) && fragments.contains(op.regions[0].buffer)) fragments.insert(op.regions[1].buffer);
  });
  std::erase_if(fragments, [](const ir::Buffer& buffer) { return buffer->space != ir::Space::fragment; });
  return fragments;
}

}  // namespace

void stage_accumulator_stores(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("staged_stores") || program.tensor_alignment < layout::chunk_bytes) return;
  const passes::BufferSet accumulators = laid_out_like_accumulators(kernel.body);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& block) {
    if (op.is(ir::ops::copy) && accumulators.contains(op.regions[0].buffer) && ir::is_whole(op.regions[0])) {
      const ir::Buffer& source = op.regions[0].buffer;
      const ir::Buffer& target = op.regions[1].buffer;
      const std::vector<int64_t> shape = ir::constant_shape(source);
      const int64_t bits = target->element.bits();
      if (target->space == ir::Space::global && shape.size() == 2 && (bits == 8 || bits == 16) &&
          shape[1] * bits % 256 == 0) {
        const ir::Region staging = ir::whole(make_temporary(source->name + "_staging", target->element,
                                                            ir::Space::shared, shape, op.span, ir::Origin::compiler));
        block.emplace_back(ir::ops::copy, std::vector{op.regions[0], staging}, Indices{}, ir::Attributes{}, op.span);
        op.regions[0] = staging;
      }
    }
    block.push_back(std::move(op));
  });
}

}  // namespace tilewright::cuda
