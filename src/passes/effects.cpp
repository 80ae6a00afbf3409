#include "passes/effects.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::passes {
namespace {

bool intersects(const BufferSet& first, const BufferSet& second) {
  return std::ranges::any_of(first, [&](const ir::Buffer& buffer) { return second.contains(buffer); });
}

bool is_all_of(const ir::Region& region, const ir::Buffer& storage) {
  return ir::storage_of(region.buffer) == storage && ir::is_whole(region);
}

// Whether the store, run for every iteration of `loop`, reaches each element of its buffer.
bool sweeps_buffer(const ir::Op& loop, const ir::Region& place) {
  std::vector<bool> is_taken(loop.results.size());
  for (size_t axis = 0; axis < place.starts.size(); ++axis) {
    const ir::Expr& extent = place.buffer->shape[axis];
    if (ir::is_constant(extent, 1) && ir::is_constant(place.starts[axis], 0)) continue;
    const auto index = std::ranges::find(loop.results, place.starts[axis].get(), &ir::Expr::get) - loop.results.begin();
    if (index == std::ssize(loop.results) || is_taken[index] || !ir::same(loop.operands[index], extent)) return false;
    is_taken[index] = true;
  }
  for (size_t index = 0; index < is_taken.size(); ++index) {
    if (!is_taken[index] && ir::as_integer(loop.operands[index]).value_or(0) < 1) return false;
  }
  return true;
}

bool always_sweeps(const ir::Op& loop, const ir::Block& block, const ir::Buffer& storage) {
  return std::ranges::any_of(block, [&](const ir::Op& op) {
    if (op.is(ir::ops::branch))
      return always_sweeps(loop, op.blocks[0], storage) && always_sweeps(loop, op.blocks[1], storage);
    return op.is(ir::ops::store) && ir::storage_of(op.regions[0].buffer) == storage &&
           sweeps_buffer(loop, op.regions[0]);
  });
}

}  // namespace

void Effects::add(const Effects& other) {
  reads.insert(other.reads.begin(), other.reads.end());
  writes.insert(other.writes.begin(), other.writes.end());
  is_pure = is_pure && other.is_pure;
}

Effects effects_of(const ir::Op& op) {
  Effects effects;
  effects.is_pure = !ir::any_op_within(op, [](const ir::Op& inner) { return !inner.info->is_pure; });
  ir::for_each_access(op, [&](const ir::Region& region, ir::Access access, const ir::Op& inner) {
    const bool is_cleared = inner.is(ir::ops::gemm) ? ir::is_constant(inner.operands[0], 1)
                                                    : inner.is(ir::ops::reduce) && inner.attributes.flag("clear");
    if (access == ir::Access::update && is_cleared) access = ir::Access::write;
    if (access == ir::Access::read || access == ir::Access::update) effects.reads.insert(ir::storage_of(region.buffer));
    if (access == ir::Access::write || access == ir::Access::update)
      effects.writes.insert(ir::storage_of(region.buffer));
  });
  return effects;
}

Effects effects_of(const ir::Block& block) {
  Effects effects;
  for (const ir::Op& op : block) effects.add(effects_of(op));
  return effects;
}

bool conflict(const Effects& first, const Effects& second) {
  return !first.is_pure || !second.is_pure || intersects(first.writes, second.writes) ||
         intersects(first.writes, second.reads) || intersects(first.reads, second.writes);
}

bool overwrites(const ir::Op& op, const ir::Buffer& storage) {
  const Effects effects = effects_of(op);
  if (!effects.writes.contains(storage) || effects.reads.contains(storage)) return false;
  if (op.is(ir::ops::parallel)) return effects.is_pure && always_sweeps(op, op.body(), storage);
  if (op.is(ir::ops::store))
    return storage->space != ir::Space::global && ir::byte_count(storage) * 8 == op.operands[0].type().bits();
  return op.info->scope == ir::Scope::team && op.info->is_pure && is_all_of(op.regions.back(), storage);
}

BufferSet read_only_tensors(const ir::Kernel& kernel, const ir::Program& program) {
  const Effects effects = effects_of(kernel.body);
  BufferSet tensors;
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) tensors.insert(parameter.buffer);
  }
  for (const ir::Buffer& written : effects.writes) {
    if (written->space != ir::Space::global) continue;
    // A tensor made from a pointer could be any of the others.
    if (program.options.tensors_may_overlap || !tensors.contains(written)) return {};
  }
  std::erase_if(tensors, [&](const ir::Buffer& tensor) { return effects.writes.contains(tensor); });
  // A kernel that polls a flag which it never sets is waiting for another kernel, which may write any tensor.
  const auto polls_outside = [&](const ir::Op& op) {
    return op.is(ir::ops::atomic_load) && tensors.contains(ir::storage_of(op.regions[0].buffer));
  };
  return ir::any_op(kernel.body, polls_outside) ? BufferSet{} : tensors;
}

}  // namespace tilewright::passes
