#include "targets/cuda/passes/live_ranges.h"

#include <algorithm>

#include "passes/effects.h"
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

}  // namespace

bool LiveRange::has_jumps() const {
  return std::any_of(block->begin() + static_cast<ptrdiff_t>(definition),
                     block->begin() + static_cast<ptrdiff_t>(last_use) + 1, may_jump_out);
}

std::vector<LiveRange> find_live_ranges(ir::Block& body, const ir::Buffer& storage) {
  return cover(body, storage).value_or(Ranges{});
}

}  // namespace tilewright::cuda
