// Lets a later trip of a loop fill one version of a buffer while an earlier trip still uses another.
//
//   for k in 0..n {stages=2}:          for k in 0..n:
//     move a[k] -> s             =>      turn [s] {count=2}:
//     exp [s, s]; ...                      move a[k] -> s;  exp [s, s]; ...
//
// The turn is the innermost block with every use of the buffer. That changes no value if the block never reads what
// the buffer held before it. The author's own count is also a promise that its writes cover its reads.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

constexpr int64_t most_chosen_versions = 3;

// Only a buffer that a tensor fills or drains has anything to overlap with.
int64_t chosen_versions(const ir::Buffer& buffer, const Home& home, const LoweredKernel& kernel) {
  int64_t stages = 1;
  for (const ir::Op* op : home.around) stages = std::max(stages, op->attributes.integer("stages"));
  if (stages == 1) return 1;
  const bool is_streamed = std::ranges::any_of(uses_in(*home.block, kernel), [&](const Use& use) {
    return use.storage() == buffer && (use.pipe == Pipe::mte2 || use.pipe == Pipe::mte3);
  });
  return is_streamed ? std::min(stages, most_chosen_versions) : 1;
}

}  // namespace

void add_versions(LoweredKernel& kernel, bool may_choose) {
  ir::Block& body = kernel.kernel.body;
  may_choose = may_choose && is_on(kernel, "auto_flags");
  for (auto& [buffer, placement] : kernel.placements) {
    const bool is_given = placement.has_given_versions;
    if (buffer->origin != ir::Origin::user || (is_given ? placement.versions == 1 : !may_choose || placement.is_fixed))
      continue;
    const Home home = home_of(body, buffer, kernel);
    const int64_t count = is_given ? placement.versions : chosen_versions(buffer, home, kernel);
    if (count == 1) continue;
    ir::Block& block = *home.block;
    if (std::ranges::none_of(home.around, [](const ir::Op* op) { return is_loop(*op); }) ||
        std::ranges::any_of(block, jumps_out) || reads_old_contents(home, buffer, kernel, is_given)) {
      if (is_given) {
        kernel.kernel.remarks.push_back(
            {buffer->span,
             format("`{}` uses one of its versions, since no loop fills it afresh in each trip", buffer->name)});
      }
      continue;
    }
    placement.versions = count;
    ir::Op* around = home.around.back();
    if (!around->is(turn) || around->attributes.integer("count") != count) {
      ir::Op added(turn, {}, {}, {{"count", count}}, around->span);
      added.blocks = {std::move(block)};
      block = {std::move(added)};
      around = block.data();
    }
    around->regions.push_back(ir::whole(buffer));
  }
}

}  // namespace tilewright::ascend
