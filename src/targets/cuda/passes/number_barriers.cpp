// Turns each team's `sync_threads` into a hardware barrier. The whole block has barrier 0. Every other
// team gets an id of its own that the user's named barriers leave free, or a warp barrier if it fits in one.
#include <algorithm>
#include <set>

#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t barrier_count = 16;

class Numbering {
 public:
  Numbering(ir::Kernel& kernel, const ir::Program& program) : block_threads_(kernel.threads) {
    walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
      if (!op.is(ir::ops::sync_threads) || op.operands.empty()) return;
      const arith::Interval ids = place.facts.range(op.operands[0]);
      for (int64_t id = std::max<int64_t>(ids.min, 0); id <= std::min(ids.max, barrier_count - 2); ++id)
        taken_.insert(id);
      if (ids.min == barrier_count - 1) taken_.insert(ids.min);
    });
    // The emitter has a part of the block meet at the last barrier, around its `sync_grid`.
    const bool is_last_taken = taken_.contains(barrier_count - 1);
    walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
      if (!op.is(ir::ops::sync_grid) || place.team.count == block_threads_) return;
      if (is_last_taken)
        throw ir::CompileError(op.span, "T.sync_grid in a part of the block needs barrier 15, which the kernel names");
      taken_.insert(barrier_count - 1);
    });
  }

  ir::Block lower(const ir::Op& barrier, const ir::Team& team) {
    if (team.count == block_threads_) return numbered(0, team, barrier.span);
    if (team.count == 1) return {};
    if (team.first / warp_size == (team.first + team.count - 1) / warp_size) {
      const int64_t lanes = ((int64_t{1} << team.count) - 1) << (team.first % warp_size);
      return only(ir::Op(ir::ops::sync_warp, {}, {ir::integer(ir::Scalar::uint32, lanes)}, {}, barrier.span));
    }
    if (!team.is_made_of(warp_size)) {
      throw ir::CompileError(barrier.span, "threads {} to {} need a barrier here, but they are not whole warps",
                             team.first, team.first + team.count - 1)
          .hint("make the condition on the thread index select a multiple of 32 threads, starting at one");
    }
    return numbered(id_of(team, barrier.span), team, barrier.span);
  }

 private:
  // Unlike a barrier that the user numbers, one marked `team` is met by all of its threads at the same statement.
  static ir::Block numbered(int64_t id, const ir::Team& team, const ir::Span& span) {
    return only(ir::Op(ir::ops::sync_threads, {}, {id, team.count}, {{"team", 1}}, span));
  }

  int64_t id_of(const ir::Team& team, const ir::Span& span) {
    const auto [entry, is_new] = ids_.try_emplace({team.first, team.count}, 1);
    while (is_new && !taken_.insert(entry->second).second) ++entry->second;
    if (entry->second >= barrier_count) {
      throw ir::CompileError(span, "this kernel needs more than {} hardware barriers", barrier_count)
          .hint("use fewer named barriers, or fewer different groups of threads");
    }
    return entry->second;
  }

  int64_t block_threads_;
  std::set<int64_t> taken_;
  std::map<std::pair<int64_t, int64_t>, int64_t> ids_;
};

}  // namespace

void number_barriers(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  Numbering numbering(kernel, program);
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (op.is(ir::ops::fence_async) && plan.target.architecture < 90) return ir::Block{};
    if (!op.is(ir::ops::sync_threads) || !op.operands.empty()) return std::nullopt;
    return numbering.lower(op, place.team);
  });
}

}  // namespace tilewright::cuda
