// The micro-kernel walks down a product's accumulator one cache line wide. If its rows are a large power of two long,
// those lines share a few cache sets, so each row gets one unused line.
//
//   buffer c: fragment float32[128, 512]    =>    buffer c: fragment float32[128, 528]
//
// That moves the elements, so a tile stays as it is if it has a view, or an index that could run off its row.
#include "arith/facts.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t crowded_row_bits = 8 * cache_line * 8;

void keep_those_indexed_by_axis(const ir::Block& block, arith::Facts facts, passes::BufferSet& tiles) {
  const auto check = [&](const ir::Buffer& buffer, const Exprs& indices, ir::Type type) {
    if (!tiles.contains(buffer)) return;
    bool is_inside = type == buffer->element;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      is_inside = is_inside && facts.prove(indices[axis] >= 0 && indices[axis] < buffer->shape[axis]);
    }
    if (!is_inside) tiles.erase(buffer);
  };
  for (const ir::Op& op : block) {
    ir::for_each_expr(op, [&](const ir::Expr& value) {
      ir::for_each_node(value, [&](const ir::Expr& node) {
        if (node.is(ir::ExprKind::address)) tiles.erase(node->buffer);
        if (node.is(ir::ExprKind::load)) check(node->buffer, node->operands, node.type());
      });
    });
    if (op.is(ir::ops::store)) {
      check(op.regions[0].buffer, op.regions[0].starts, op.operands[0].type());
    } else if (!op.is(ops::gemm)) {
      for (const ir::Region& region : op.regions) tiles.erase(region.buffer);
    }
    for (size_t inner = 0; inner < op.blocks.size(); ++inner) {
      keep_those_indexed_by_axis(op.blocks[inner], facts.inside(op, inner), tiles);
    }
    facts.step_over(op);
  }
}

}  // namespace

void pad_accumulators(ir::Kernel& kernel, const ir::Program& program) {
  passes::BufferSet tiles;
  ir::for_each_op(kernel.body, [&](const ir::Op& op) {
    if (!op.is(ops::gemm)) return;
    const ir::Buffer& sums = op.regions[2].buffer;
    if (!sums->base && sums->shape.back()->integer * sums->element.bits() % crowded_row_bits == 0) tiles.insert(sums);
  });
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer->base) tiles.erase(ir::storage_of(buffer));
  }
  if (tiles.empty()) return;
  keep_those_indexed_by_axis(kernel.body, arith::Facts(program, kernel), tiles);
  const auto pad = [&](const ir::Buffer& buffer, ir::BufferNode& copy) {
    if (!tiles.contains(buffer)) return false;
    copy.shape.back() = buffer->shape.back() + cache_line * 8 / buffer->element.bits();
    return true;
  };
  edit_buffers(kernel, pad, [](ir::Region&) {});
  ir::edit_each_op(kernel.body, [](ir::Op& op) {
    for (size_t matrix = 0; op.is(ops::gemm) && matrix < op.regions.size(); ++matrix) {
      op.attributes.set(ops::gemm_strides[matrix], op.regions[matrix].buffer->shape.back()->integer);
    }
  });
}

}  // namespace tilewright::cpu
