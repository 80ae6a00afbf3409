// Places the barriers that make a team finish one statement before the next, as seen through shared memory.
//
//   for k in 0..n:                   for k in 0..n:
//     s[tx] = a[k, tx]                 sync_threads
//     b[k, tx] = s[127 - tx]    =>     s[tx] = a[k, tx]
//                                      sync_threads
//                                      b[k, tx] = s[127 - tx]
//
// Each team is taken in turn, outermost first, and its statements are summarised from the inside out:
// which accesses can be reached from the start of one without passing a barrier, and which are still
// unordered at each way out. A barrier goes before the first statement that conflicts with what is
// unordered there. So barriers come as late as they can, which lets each serve the most conflicts, and a
// conflict with what precedes a loop is settled before the loop. A second walk over a loop's body starts
// from what its end leaves unordered.
//
// Two accesses inside one narrower team are left to that team's turn. A divergent branch whose own
// statements conflict is taken apart first. A divergent loop counts as one statement.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/insert_proxy_fences.h"
#include "passes/passes.h"
#include "passes/predicate_branches.h"
#include "passes/shared_conflicts.h"

namespace tilewright::passes {
namespace {

using ir::Block;
using ir::Op;
using Kind = SharedAccess::Kind;
namespace ops = ir::ops;

// What lies on every path between two places, as bits.
using Ordering = unsigned;
constexpr Ordering unordered = 0;
constexpr Ordering warp_barrier = 1;
constexpr Ordering release = 2;  // An arrival that tells whoever refills a buffer that it is free.
constexpr Ordering team_barrier = 4 | warp_barrier | release;

// By index in `SharedAccesses::all()`. Accesses behind a team barrier are left out.
using Accesses = std::map<size_t, Ordering>;

void add_all(Accesses& into, const Accesses& more, Ordering passed) {
  if (passed == team_barrier) return;
  for (const auto& [index, ordering] : more) into.try_emplace(index, team_barrier).first->second &= ordering | passed;
}

// The paths from the start of a statement to one way out. With no such path, it is as if all had barriers.
struct Flow {
  Ordering passed = team_barrier;
  Accesses pending;

  void join(const Flow& other) {
    passed &= other.passed;
    add_all(pending, other.pending, unordered);
  }

  Flow then(const Flow& next) const {
    Flow flow{passed | next.passed, next.pending};
    add_all(flow.pending, pending, next.passed);
    return flow;
  }
};

struct Summary {
  Accesses exposed;
  Flow onward{unordered};
  Flow breaking;
  Flow continuing;

  void append(const Summary& next) {
    add_all(exposed, next.exposed, onward.passed);
    breaking.join(onward.then(next.breaking));
    continuing.join(onward.then(next.continuing));
    if (next.onward.passed == unordered) return add_all(onward.pending, next.onward.pending, unordered);
    onward = onward.then(next.onward);
  }

  void join(const Summary& other) {
    add_all(exposed, other.exposed, unordered);
    onward.join(other.onward);
    breaking.join(other.breaking);
    continuing.join(other.continuing);
  }
};

Summary passing(Ordering ordering) { return {.onward = {ordering}}; }

struct Decisions {
  std::set<const Op*> preceded;    // By a barrier of the team that runs the statement.
  std::set<const Op*> split;       // Into its loads, a barrier, and the rest.
  std::set<const Op*> predicated;  // Divergent branches that need barriers inside.
};

class TeamPlanner {
 public:
  TeamPlanner(const ir::Kernel& kernel, const ir::Program& program, SharedAccesses& accesses,
              SharedConflicts& conflicts, Decisions& decisions)
      : kernel_(kernel), options_(program.options), accesses_(accesses), conflicts_(conflicts), decisions_(decisions) {
    const std::vector<SharedAccess>& all = accesses.all();
    for (size_t index = 0; index < all.size(); ++index) {
      if (all[index].access != ir::Access::none) made_by_[all[index].op].push_back(index);
      if (all[index].kind == Kind::barrier && all[index].op->info->is_async_proxy)
        filling_barriers_.insert(all[index].storage()->id);
    }
  }

  void plan(ir::Team team) {
    team_ = team;
    summaries_.clear();
    const bool is_block = team == threads_of(kernel_);
    walk(kernel_.body, {threads_of(kernel_), is_block, is_block}, {});
  }

 private:
  struct Place {
    ir::Team threads;  // The innermost team there.
    bool is_inside;    // Of the team whose turn it is.
    bool admits_barriers;
    const Op* obstacle = nullptr;  // The branch without which it would.
  };

  static bool is_filled_by_proxy(const SharedAccess& access) {
    return access.writes() && access.op->info->is_async_proxy;
  }

  static bool is_in_ordered_group(const SharedAccess& access) {
    return access.writes() && std::ranges::any_of(access.ancestors, [](const Op* op) {
             return op->is(ops::group) && op->attributes.flag("ordered");
           });
  }

  bool share_narrower_team(const SharedAccess& first, const SharedAccess& second) const {
    return std::ranges::any_of(first.narrowings, [&](const Narrowing& left) {
      return left.is_team && !left.threads.contains(team_) &&
             std::ranges::any_of(second.narrowings, [&](const Narrowing& right) {
               return right.is_team && right.threads == left.threads;
             });
    });
  }

  bool needs_barrier(size_t first, size_t second, Ordering between) {
    const SharedAccess& earlier = accesses_.all()[first];
    const SharedAccess& later = accesses_.all()[second];
    if ((!earlier.writes() && !later.writes()) || !bytes_of(earlier.buffer).overlaps(bytes_of(later.buffer)))
      return false;
    if (earlier.storage() == later.storage()) {
      if (!options_.implicit_barriers && later.storage()->origin == ir::Origin::user) return false;
      if (commute(earlier, later) || is_in_ordered_group(earlier) || is_in_ordered_group(later)) return false;
      if (is_filled_by_proxy(earlier) || (is_filled_by_proxy(later) && (between & release) != 0)) return false;
    }
    if (share_narrower_team(earlier, later) ||
        are_apart(earlier, later, [](const Narrowing& each) { return each.synchronises_itself; }))
      return false;
    return conflicts_.between(first, second) > ((between & warp_barrier) != 0 ? Reach::warp : Reach::none);
  }

  // Memory ends the same in either order, and which value a relaxed atomic returns is unspecified.
  static bool commute(const SharedAccess& first, const SharedAccess& second) {
    if (first.kind != Kind::atomic || second.kind != Kind::atomic) return false;
    return first.op->is(ops::atomic) && second.op->is(ops::atomic) &&
           first.op->attributes.text("combiner") == second.op->attributes.text("combiner");
  }

  // The first of `exposed` that needs a barrier.
  std::optional<size_t> find_conflict(const Accesses& pending, const Accesses& exposed) {
    for (const auto& [second, before] : exposed) {
      for (const auto& [first, after] : pending) {
        if (needs_barrier(first, second, before | after)) return second;
      }
    }
    return std::nullopt;
  }

  // `carried` is what a loop's last trip left unordered. It is not part of the summary.
  Summary walk(const Block& block, const Place& place, const Accesses& carried) {
    Summary done;
    size_t end_of_run = 0;
    for (size_t index = 0; index < block.size(); ++index) {
      const Op& op = block[index];
      const Summary& next = summary_of(op, place);
      const auto pending = [&] {
        Accesses all = done.onward.pending;
        add_all(all, carried, done.onward.passed);
        return all;
      };
      const bool is_open = !decisions_.preceded.contains(&op);
      if (!place.is_inside && is_open && !next.exposed.empty()) order_at_team_starts(pending(), next.exposed);
      if (place.admits_barriers && index >= end_of_run) {
        end_of_run = end_of_concurrent_run(block, index);
        Accesses exposed;
        for (size_t member = index; member < end_of_run; ++member)
          add_all(exposed, summary_of(block[member], place).exposed, unordered);
        if (is_open && !exposed.empty() && find_conflict(pending(), exposed)) decisions_.preceded.insert(&op);
      }
      if (place.obstacle != nullptr && !next.exposed.empty() && find_conflict(pending(), next.exposed)) {
        decisions_.predicated.insert(place.obstacle);
      }
      if (decisions_.preceded.contains(&op) && place.threads.contains(team_)) done.append(passing(team_barrier));
      done.append(next);
    }
    return done;
  }

  // Between two statements of one team that lie in a wider one, the barrier must go inside the second.
  void order_at_team_starts(const Accesses& pending, Accesses exposed) {
    while (const std::optional<size_t> index = find_conflict(pending, exposed)) {
      const std::vector<Narrowing>& narrowings = accesses_.all()[*index].narrowings;
      const auto own = std::ranges::find_if(
          narrowings, [&](const Narrowing& each) { return each.is_team && each.threads == team_; });
      decisions_.preceded.insert(&own->op->body().front());
      exposed.erase(*index);
    }
  }

  // Neighbours that run side by side may wait for each other, so a barrier between them could hang.
  size_t end_of_concurrent_run(const Block& block, size_t start) {
    std::vector<Narrowing> members;
    size_t end = start + 1;
    for (size_t index = start; index < block.size(); ++index) {
      const Op& op = block[index];
      if (index > start && !ir::any_op_within(op, [](const Op& inner) {
            return touches_shared_memory(inner) || inner.info->scope == ir::Scope::team;
          })) {
        continue;
      }
      if (op.blocks.empty() || (op.is(ops::branch) && !ir::any_op_within(op, &uses_own_barrier))) break;
      const std::vector<Narrowing> arms = accesses_.narrowings_of(op, team_);
      const auto fits = [&](const Narrowing& arm) {
        return (arm.synchronises_itself || !arm.is_team) && std::ranges::all_of(members, [&](const Narrowing& member) {
                 if (arm.is_team && member.is_team && arm.threads == member.threads) return true;
                 return arm.synchronises_itself && member.synchronises_itself && !arm.threads.overlaps(member.threads);
               });
      };
      if (arms.empty() || !std::ranges::all_of(arms, fits)) break;
      members.insert(members.end(), arms.begin(), arms.end());
      end = index + 1;
    }
    return end;
  }

  const Summary& summary_of(const Op& op, const Place& place) {
    if (const auto found = summaries_.find(&op); found != summaries_.end()) return found->second;
    Summary summary = own_accesses(op, place, true);
    Summary rest = own_accesses(op, place, false);
    rest.append(op.blocks.empty() ? effect_on_order(op, place) : summary_of_blocks(op, place));
    if ((place.admits_barriers || place.obstacle != nullptr) && find_conflict(summary.onward.pending, rest.exposed)) {
      if (place.admits_barriers) {
        decisions_.split.insert(&op);
        summary.append(passing(team_barrier));
      } else {
        decisions_.predicated.insert(place.obstacle);
      }
    }
    summary.append(rest);
    return summaries_[&op] = std::move(summary);
  }

  // Those of its expressions, which come first, or the others.
  Summary own_accesses(const Op& op, const Place& place, bool are_loads) const {
    Summary summary;
    const auto found = made_by_.find(&op);
    if (!place.is_inside || found == made_by_.end()) return summary;
    for (const size_t index : found->second) {
      const SharedAccess& access = accesses_.all()[index];
      if (access.is_load != are_loads) continue;
      summary.onward.pending[index] = unordered;
      if (access.kind != Kind::completion) summary.exposed[index] = unordered;
    }
    return summary;
  }

  bool releases(const Op& op) const {
    return op.is(ops::barrier_arrive) && !filling_barriers_.contains(ir::storage_of(op.regions[0].buffer)->id);
  }

  Summary effect_on_order(const Op& op, const Place& place) const {
    if (op.is(ops::break_loop)) return {.onward = {}, .breaking = {unordered}};
    if (op.is(ops::continue_loop)) return {.onward = {}, .continuing = {unordered}};
    if (op.is(ops::sync_warp) && ir::as_integer(ir::cast(ir::Scalar::int32, op.operands[0])) == -1)
      return passing(warp_barrier);
    const bool joins_all = op.is(ops::sync_grid) || op.is(ops::sync_cluster) ||
                           (op.is(ops::sync_threads) && !op.attributes.flag("arrive_only") &&
                            (op.operands.empty() || ir::is_constant(op.operands[1], place.threads.count)));
    if (joins_all && place.threads.contains(team_)) return passing(team_barrier);
    return passing(releases(op) ? release : unordered);
  }

  Summary summary_of_blocks(const Op& op, Place place) {
    if (op.is(ops::team)) {
      const ir::Team threads = threads_of(op);
      if (!threads.overlaps(team_)) return {};
      const bool is_entry = !place.is_inside && threads == team_;
      Summary summary =
          walk(op.body(),
               {threads, place.is_inside || is_entry, is_entry || (place.admits_barriers && threads == team_)}, {});
      if (!threads.contains(team_)) summary.join({});
      return summary;
    }
    if (!ir::any_op_within(op, [&](const Op& inner) { return matters(inner); })) return {};
    if (place.obstacle != nullptr && !can_predicate_within(op, accesses_.view_of(team_))) place.obstacle = nullptr;
    if (place.admits_barriers && !accesses_.admits_barriers(op, team_)) {
      place.admits_barriers = false;
      if (can_predicate(op)) place.obstacle = &op;
    }
    Summary summary = walk(op.body(), place, {});
    if (ir::is_serial_loop(op)) return summary_of_loop(op, place, std::move(summary));
    if (!op.is(ops::branch)) return summary;
    summary.join(walk(op.blocks[1], place, {}));
    // One thread arrives for many, and a first trip has nothing to release.
    if (ir::any_op_within(op, [&](const Op& inner) { return releases(inner); }))
      summary.onward = summary.onward.then({release});
    return summary;
  }

  bool matters(const Op& op) const {
    return !op.info->is_pure || made_by_.contains(&op) || decisions_.preceded.contains(&op);
  }

  Summary summary_of_loop(const Op& op, const Place& place, Summary trip) {
    const std::optional<int64_t> trips = op.is(ops::loop) ? ir::as_integer(op.operands[0]) : std::nullopt;
    if (trips.value_or(2) > 1) {
      trip.onward.join(trip.continuing);
      trip = walk(op.body(), place, trip.onward.pending);
    }
    Summary summary{.exposed = std::move(trip.exposed), .onward = std::move(trip.onward)};
    summary.onward.join(trip.continuing);
    summary.onward.join(trip.breaking);
    const bool runs = op.is(ops::loop) ? trips > 0 : ir::is_constant(op.operands[0], 1);
    if (!runs) summary.onward.passed = unordered;
    return summary;
  }

  const ir::Kernel& kernel_;
  const ir::Options& options_;
  SharedAccesses& accesses_;
  SharedConflicts& conflicts_;
  Decisions& decisions_;
  std::unordered_map<const Op*, std::vector<size_t>> made_by_;
  std::set<uint64_t> filling_barriers_;  // The buffers of the phase barriers that bulk loads report to.
  ir::Team team_;
  std::unordered_map<const Op*, Summary> summaries_;
};

// A test that is repeated each trip becomes a statement of the body, where a barrier can precede it.
void move_shared_tests_into_loops(Block& body) {
  ir::edit_each_op(body, [](Op& op) {
    if (!op.is(ops::while_loop) || !touches_shared_memory(op)) return;
    const ir::Expr condition = std::exchange(op.operands[0], ir::boolean(true));
    op.body().insert(op.body().begin(), ir::make_branch(!condition, {Op(ops::break_loop)}, {}, op.span));
  });
}

void carry_out(Block& block, const Decisions& decisions) {
  Block ordered;
  for (Op& op : block) {
    for (Block& inner : op.blocks) carry_out(inner, decisions);
    const Op barrier(ops::sync_threads, {}, {}, {}, op.span);
    if (decisions.preceded.contains(&op)) ordered.push_back(barrier);
    if (decisions.split.contains(&op)) {
      ir::edit_each_expr(op, [&](const ir::Expr& value) {
        if (!value->reads_memory) return value;
        return ordered.emplace_back(ir::make_let(ir::variable("loaded", value.type()), value, op.span)).results[0];
      });
      ordered.push_back(barrier);
    }
    ordered.push_back(std::move(op));
  }
  block = std::move(ordered);
}

Decisions decide(const ir::Kernel& kernel, const ir::Program& program) {
  std::vector<ir::Team> teams{threads_of(kernel)};
  ir::for_each_op(kernel.body, [&](const Op& op) {
    if (op.is(ops::team) && std::ranges::count(teams, threads_of(op)) == 0) teams.push_back(threads_of(op));
  });
  std::ranges::stable_sort(teams, std::greater(), &ir::Team::count);
  Decisions decisions;
  SharedAccesses accesses(kernel);
  SharedConflicts conflicts(kernel, program, accesses);
  TeamPlanner planner(kernel, program, accesses, conflicts, decisions);
  for (const ir::Team team : teams) planner.plan(team);
  return decisions;
}

}  // namespace

void insert_barriers(ir::Kernel& kernel, const ir::Program& program) {
  if (!ir::any_op(kernel.body, &touches_shared_memory)) return;
  list_awaited_regions(kernel);
  move_shared_tests_into_loops(kernel.body);
  Decisions decisions = decide(kernel, program);
  if (!decisions.predicated.empty()) {
    predicate_branches(kernel, decisions.predicated);
    decisions = decide(kernel, program);
  }
  carry_out(kernel.body, decisions);
  insert_proxy_fences(kernel);
}

}  // namespace tilewright::passes
