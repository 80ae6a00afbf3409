#include "targets/cuda/passes/live_ranges.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/plan.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

using Ranges = std::vector<LiveRange>;

std::optional<Ranges> cover(ir::Block& block, const ir::Buffer& storage);

// The ranges inside a statement that needs no value from before it.
std::optional<Ranges> cover_inside(ir::Op& op, const ir::Buffer& storage) {
  if (op.blocks.empty() || op.info->scope == ir::Scope::team) return std::nullopt;
  ir::Op header(*op.info, op.regions, op.operands);
  if (touches(header, storage)) return std::nullopt;
  Ranges ranges;
  for (ir::Block& block : op.blocks) {
    const auto inner = cover(block, storage);
    if (!inner) return std::nullopt;
    ranges.insert(ranges.end(), inner->begin(), inner->end());
  }
  return ranges;
}

std::optional<Ranges> cover(ir::Block& block, const ir::Buffer& storage) {
  Ranges ranges;
  std::optional<size_t> open;  // The range that a use would extend.
  std::optional<size_t> first_touch;
  for (size_t index = 0; index < block.size(); ++index) {
    if (!touches(block[index], storage)) continue;
    if (passes::overwrites(block[index], storage)) {
      open = ranges.size();
      first_touch.reset();
      ranges.push_back({&block, index, index, index});
      continue;
    }
    first_touch = first_touch.value_or(index);
    if (const auto inner = cover_inside(block[index], storage)) {
      ranges.insert(ranges.end(), inner->begin(), inner->end());
      continue;
    }
    if (!open) return std::nullopt;
    // This use may see what the nested ranges before it left, so they are part of the open one.
    ranges.resize(*open + 1);
    ranges.back().first_use = *first_touch;
    ranges.back().last_use = index;
  }
  return ranges;
}

// While a product that the program waits for itself may still be reading the storage, how many were started after it.
using Backlog = std::optional<int64_t>;
constexpr int64_t never_awaited = INT32_MIN;

Backlog backlog_after(const ir::Op& op, const ir::Buffer& storage, Backlog backlog) {
  if (op.is(planned::group_gemm) && op.attributes.flag("async"))
    return touches(op, storage) ? 0 : backlog ? Backlog(*backlog + 1) : std::nullopt;
  if (op.is(ir::ops::gemm_wait) && backlog >= op.attributes.integer("pending")) return std::nullopt;
  if (ir::is_jump(op) && backlog) return never_awaited;
  Backlog least = backlog;
  for (const ir::Block& block : op.blocks) {
    Backlog inner = backlog;
    for (const ir::Op& statement : block) inner = backlog_after(statement, storage, inner);
    if (inner) least = std::min(*inner, least.value_or(*inner));
  }
  return least;
}

// A use by such a product lasts until its wait. False if the range's block does not reach one.
bool extend_to_wait(LiveRange& range, const ir::Buffer& storage) {
  Backlog backlog;
  for (size_t index = range.definition; index <= range.last_use; ++index)
    backlog = backlog_after(range.at(index), storage, backlog);
  while (backlog) {
    ++range.last_use;
    if (range.last_use == range.block->size() || passes::overwrites(range.at(range.last_use), storage)) return false;
    backlog = backlog_after(range.at(range.last_use), storage, backlog);
  }
  return true;
}

}  // namespace

bool LiveRange::has_jumps() const {
  return std::any_of(block->begin() + static_cast<ptrdiff_t>(definition),
                     block->begin() + static_cast<ptrdiff_t>(last_use) + 1, may_jump_out);
}

std::vector<LiveRange> find_live_ranges(ir::Block& body, const ir::Buffer& storage) {
  // Only the program knows when an asynchronous copy has finished with the storage.
  const auto is_copy_in_flight = [&](const ir::Op& op) {
    const bool is_copy = op.is(ir::ops::bulk_copy) || op.is(ir::ops::async_copy) || op.is(ir::ops::async_load);
    return is_copy && touches(op, storage);
  };
  Ranges ranges = ir::any_op(body, is_copy_in_flight) ? Ranges{} : cover(body, storage).value_or(Ranges{});
  for (LiveRange& range : ranges) {
    if (storage->space == ir::Space::shared && !extend_to_wait(range, storage)) return {};
  }
  return ranges;
}

}  // namespace tilewright::cuda
