// Tile statements sweep their tiles one after another, and a tile may be larger than the first-level cache.
//
//   for i in 0..128:                                  for i in 0..128:
//     for j in 0..128: s[i, j] = exp(s[i, j])           for j in 0..128:
//   for i in 0..128:                             =>       s[i, j] = exp(s[i, j])
//     for j in 0..128: t[i, j] = s[i, j] * 2              t[i, j] = s[i, j] * 2
//
// This is safe if, for each buffer that one loop writes and the other touches, some axis is indexed by the loop's
// own index in every access: trip i of the second loop then depends only on trip i of the first.
#include <algorithm>
#include <map>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t largest_fused_body = 24;  // Statements. Each attempt looks at the whole body again.

int64_t count_statements(const ir::Op& op) {
  int64_t count = 0;
  ir::for_each_op_within(op, [&](const ir::Op&) { ++count; });
  return count;
}

bool is_worth_fusing(const ir::Op& first, const ir::Op& second) {
  if (!first.is(ir::ops::loop) || !second.is(ir::ops::loop) || first.operands[0]->reads_memory ||
      !ir::same(first.operands[0], second.operands[0]) || first.results[0].type() != second.results[0].type() ||
      count_statements(first) + count_statements(second) > largest_fused_body) {
    return false;
  }
  if (is_innermost_loop(first) != is_innermost_loop(second)) return false;
  return !is_innermost_loop(first) || (is_plain_vector_loop(first) && is_plain_vector_loop(second));
}

// For each buffer, the axes that have the loop's index in every access, as bits.
using IndexedAxes = std::map<ir::Buffer, uint64_t, ir::BufferOrder>;

// A tile's index may run off its row into the next, and that would make the axes tell nothing.
void find_indexed_axes(const ir::Op& op, const ir::Expr& index, const arith::Facts& facts, IndexedAxes& found) {
  const auto note = [&](const ir::Buffer& buffer, const Exprs& indices, ir::Type type) {
    uint64_t axes = 0;
    bool is_inside = type == buffer->element && !buffer->base;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (ir::same(indices[axis], index)) axes |= uint64_t{1} << axis;
      is_inside = is_inside && (axis == 0 || facts.prove(indices[axis] >= 0 && indices[axis] < buffer->shape[axis]));
    }
    found.emplace(ir::storage_of(buffer), axes).first->second &= is_inside ? axes : 0;
  };
  ir::for_each_expr(op, [&](const ir::Expr& value) {
    ir::for_each_node(value, [&](const ir::Expr& node) {
      if (node->buffer) note(node->buffer, node->operands, node.type());
    });
  });
  for (const ir::Region& place : op.regions) {
    note(place.buffer, op.is(ir::ops::store) ? place.starts : Exprs(), op.operands[0].type());
  }
  for (size_t block = 0; block < op.blocks.size(); ++block) {
    const arith::Facts inner = facts.inside(op, block);
    for (const ir::Op& statement : op.blocks[block]) find_indexed_axes(statement, index, inner, found);
  }
}

bool can_fuse(const ir::Op& first, const ir::Op& second, const arith::Facts& facts) {
  const passes::Effects earlier = passes::effects_of(first);
  const passes::Effects later = passes::effects_of(second);
  if (!earlier.is_pure || !later.is_pure) return false;
  IndexedAxes axes;
  find_indexed_axes(first, first.results[0], facts, axes);
  find_indexed_axes(second, second.results[0], facts, axes);
  return std::ranges::all_of(axes, [&](const auto& entry) {
    const auto& [storage, indexed] = entry;
    const bool is_handed_on = (earlier.writes.contains(storage) && later.touches(storage)) ||
                              (later.writes.contains(storage) && earlier.touches(storage));
    return !is_handed_on || indexed != 0;
  });
}

void fuse_in(ir::Block& block, const arith::Facts& facts) {
  ir::Block fused;
  for (ir::Op& op : block) {
    const auto joins = [&](const ir::Op& earlier) {
      return is_worth_fusing(earlier, op) && can_fuse(earlier, op, facts);
    };
    // A loop between the two can go first, if it has nothing to do with the earlier one.
    if (const size_t count = fused.size();
        count >= 2 && fused.back().is(ir::ops::loop) && !joins(fused.back()) && joins(fused[count - 2]) &&
        !passes::conflict(passes::effects_of(fused[count - 2]), passes::effects_of(fused.back()))) {
      std::swap(fused[count - 2], fused.back());
    }
    if (fused.empty() || !joins(fused.back())) {
      fused.push_back(std::move(op));
      continue;
    }
    ir::append(fused.back().body(), ir::clone(op.body(), {{op.results[0], fused.back().results[0]}}));
  }
  block = std::move(fused);
  for (ir::Op& op : block) {
    for (size_t index = 0; index < op.blocks.size(); ++index) fuse_in(op.blocks[index], facts.inside(op, index));
  }
}

}  // namespace

void fuse_loops(ir::Kernel& kernel, const ir::Program& program) {
  if (tensors_may_overlap(kernel, program)) return;
  fuse_in(kernel.body, arith::Facts(program, kernel));
}

}  // namespace tilewright::cpu
