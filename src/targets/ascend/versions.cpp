// Lets a later trip of a loop fill one version of a buffer while an earlier trip still uses another.
//
//   for k in 0..n {stages=2}:          for k in 0..n:
//     move a[k] -> s             =>      turn [s] {count=2}:
//     exp [s, s]; ...                      move a[k] -> s;  exp [s, s]; ...
//
// The turn is the innermost block with every use of the buffer. That changes no value if the block never reads what
// the buffer held before it. The author's own count is also a promise that its writes cover its reads.
//
// A loop that the author names as a buffer's owner takes a turn in every trip, even if it only reads: such a kernel
// comes back to what an earlier trip left in a version.
#include <algorithm>
#include <set>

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

// A tile, and its scales if it has any.
std::vector<ir::Buffer> with_scales(const ir::Buffer& buffer, const ir::Block& body, const LoweredKernel& kernel) {
  const ir::Buffer& scales = kernel.placements.at(buffer).scales;
  const auto is_user = [&](const ir::Op& op) { return touches(op, scales); };
  return scales && std::ranges::any_of(body, is_user) ? std::vector{buffer, scales} : std::vector{buffer};
}

void add_turn(ir::Block& block, const std::vector<ir::Buffer>& buffers, int64_t count, const ir::Span& span) {
  ir::Op added(turn, {}, {}, {{"count", count}}, span);
  for (const ir::Buffer& buffer : buffers) added.regions.push_back(ir::whole(buffer));
  added.blocks = {std::move(block)};
  block = {std::move(added)};
}

// False, with nothing changed, unless the owners hold every use and each of their trips runs to its end.
bool add_owned_turns(const ir::Buffer& buffer, LoweredKernel& kernel) {
  ir::Block& body = kernel.kernel.body;
  const std::vector<ir::Buffer> buffers = with_scales(buffer, body, kernel);
  const auto is_owner = [&](const ir::Op& op) {
    return op.is(owner) && std::ranges::count(op.attributes.list("buffers"), static_cast<int64_t>(buffer->id)) > 0;
  };
  if (!ir::any_op(body, is_owner)) return false;
  const auto count_uses = [&](const ir::Block& block) {
    return std::ranges::count_if(uses_in(block, kernel),
                                 [&](const Use& use) { return std::ranges::count(buffers, use.storage()) > 0; });
  };
  ptrdiff_t owned = 0;
  ir::for_each_op(body, [&](const ir::Op& op) { owned += is_owner(op) && !jumps_out(op) ? count_uses(op.body()) : 0; });
  if (owned != count_uses(body)) return false;
  ir::edit_each_op(body, [&](ir::Op& op) {
    if (is_owner(op) && !jumps_out(op)) add_turn(op.body(), buffers, kernel.placements.at(buffer).versions, op.span);
  });
  return true;
}

}  // namespace

void add_versions(LoweredKernel& kernel, bool may_choose) {
  ir::Block& body = kernel.kernel.body;
  may_choose = may_choose && is_on(kernel, "auto_flags");
  std::set<ir::Buffer, ir::BufferOrder> owned;
  for (const auto& [buffer, placement] : kernel.placements) {
    if (placement.versions > 1 && !placement.keeps_contents && add_owned_turns(buffer, kernel)) owned.insert(buffer);
  }
  ir::rewrite_ops(body, [](ir::Op op, ir::Block& result) {
    op.is(owner) ? ir::append(result, std::move(op.body())) : result.push_back(std::move(op));
  });
  for (auto& [buffer, placement] : kernel.placements) {
    const bool is_given = placement.has_given_versions;
    if (buffer->origin != ir::Origin::user || is_scale_memory(placement.memory) || owned.contains(buffer)) continue;
    if (is_given ? placement.versions == 1 : !may_choose || placement.is_fixed) continue;
    const Home home = home_of(body, buffer, kernel);
    const int64_t count = is_given ? placement.versions : chosen_versions(buffer, home, kernel);
    if (count == 1) continue;
    ir::Block& block = *home.block;
    const std::vector<ir::Buffer> buffers = with_scales(buffer, body, kernel);
    const bool is_promised = is_given && !placement.keeps_contents;
    const auto is_fresh = [&](const ir::Buffer& part) {
      return home_of(body, part, kernel).block == &block && !reads_old_contents(home, part, kernel, is_promised);
    };
    if (std::ranges::none_of(home.around, [](const ir::Op* op) { return is_loop(*op); }) ||
        std::ranges::any_of(block, jumps_out) || !std::ranges::all_of(buffers, is_fresh)) {
      if (is_given) {
        kernel.kernel.remarks.push_back(
            {buffer->span,
             format("`{}` uses one of its versions, since no loop fills it afresh in each trip", buffer->name)});
      }
      continue;
    }
    placement.versions = count;
    ir::Op& around = *home.around.back();
    if (around.is(turn) && around.attributes.integer("count") == count && !owned.contains(around.regions[0].buffer)) {
      for (const ir::Buffer& part : buffers) around.regions.push_back(ir::whole(part));
    } else {
      add_turn(block, buffers, count, around.span);
    }
  }
}

}  // namespace tilewright::ascend
