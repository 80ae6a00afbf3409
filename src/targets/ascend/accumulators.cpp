// Only a product can write L0C, so an accumulator is set to zero by a product of zeros.
//
//   fill c (0)   =>   move nothing -> zeros, padded with 0
//                     matmul [zeros, zeros, c] (clear)
//
// L1 cannot be filled either, but a load of no rows pads all of its tile.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

bool is_clearing(const ir::Op& op) {
  return op.is(ir::ops::fill) && ir::same(op.operands[0], ir::zero(op.operands[0].type()));
}

// A tensor that the cube loads, and whose type it can therefore multiply.
ir::Buffer cube_input(const LoweredKernel& kernel) {
  ir::Buffer found;
  ir::for_each_op(kernel.kernel.body, [&](const ir::Op& op) {
    if (op.regions.size() != 2 || kernel.memory_of(op.regions[1].buffer) != Memory::l1) return;
    if (op.regions[0].buffer->space == ir::Space::global) found = op.regions[0].buffer;
  });
  return found;
}

}  // namespace

void clear_accumulators(LoweredKernel& kernel) {
  const ir::Buffer input = cube_input(kernel);
  if (!input) return;
  constexpr int64_t depth = 64;
  ir::rewrite_ops(kernel.kernel.body, [&](ir::Op op, ir::Block& result) {
    const std::optional<ir::Region> box = is_clearing(op) ? std::optional(op.regions[0]) : std::nullopt;
    if (!box || kernel.memory_of(box->buffer) != Memory::l0c || box->extents.size() != 2) {
      return result.push_back(std::move(op));
    }
    const int64_t rows = std::max(box->buffer->shape[0]->integer, box->buffer->shape[1]->integer);
    const ir::Buffer zeros = ir::make_buffer({.name = "zeros",
                                              .element = input->element,
                                              .space = ir::Space::shared,
                                              .shape = {rows, depth},
                                              .origin = ir::Origin::scratch});
    kernel.placements[zeros] = {.memory = Memory::l1};
    const size_t rank = input->shape.size();
    const ir::Region corner{input, std::vector<ir::Expr>(rank, 0), std::vector<ir::Expr>(rank, 1)};
    result.push_back(ir::Op(ops::move, {corner, ir::whole(zeros)},
                            {0, depth, depth, depth, rows, depth, ir::zero(input->element)}, {}, op.span));
    const auto side = [&](size_t axis) { return ir::Region{zeros, {0, 0}, {box->extents[axis], depth}}; };
    result.push_back(ir::Op(ops::matmul, {side(0), side(1), *box}, {ir::boolean(true)}, {{"transpose_b", 1}}, op.span));
  });
}

}  // namespace tilewright::ascend
