// Makes the teams that branches on the thread index stand for.
//
//   if tx < 32 and k == 0:          team {first=0, count=32}:
//     copy [a, s]             =>      if k == 0:
//                                       copy [a, s]
//
// A condition on the thread index alone is evaluated for each thread, so any spelling of it works.
// Afterwards all control flow around team-wide work is uniform in the team, or depends on data and is
// trusted to be: the simulator reports a program that breaks that trust.
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "passes/effects.h"
#include "passes/passes.h"
#include "passes/shared_accesses.h"
#include "passes/uniformity.h"

namespace tilewright::passes {
namespace {

using ir::Block;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
namespace ops = ir::ops;

// Each doubles the code, at worst.
constexpr int max_split_conditions = 6;

bool is_tile_work(const Op& op) { return ir::is_team_work(op) && !op.is(ops::sync_threads); }
bool holds_team_work(const Block& block) { return ir::any_op(block, &ir::is_team_work); }

// Whether some shared buffer is written, and touched again or in a loop.
bool may_need_barriers(const Block& block) {
  std::map<ir::Buffer, int, ir::BufferOrder> counts;
  for (const Op& op : block) {
    const int weight = ir::any_op_within(op, [](const Op& inner) { return ir::is_serial_loop(inner); }) ? 2 : 1;
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access access, const Op&) {
      if (region.buffer->space == ir::Space::shared && access != ir::Access::none)
        counts[ir::storage_of(region.buffer)] += weight;
    });
  }
  const BufferSet written = counts.empty() ? BufferSet() : effects_of(block).writes;
  return std::ranges::any_of(counts,
                             [&](const auto& entry) { return entry.second > 1 && written.contains(entry.first); });
}

// Hardware barriers count whole warps, or lanes of one.
bool can_synchronise(const ThreadSet& threads) {
  return threads.is_contiguous() && threads.count > 1 &&
         (threads.hull.is_made_of(ir::Team::warp_size) || threads.hull.is_within_a_warp());
}

bool is_connective(const Expr& value) {
  return value.is(ExprKind::logical_and) || value.is(ExprKind::logical_or) || value.is(ExprKind::logical_not) ||
         (value.type().is_boolean() && (value.is(ExprKind::bit_and) || value.is(ExprKind::bit_or)));
}

const Op& first_of(const Block& block, FunctionRef<bool(const Op&)> test) {
  const Op* found = nullptr;
  ir::any_op(block, [&](const Op& op) { return test(*(found = &op)); });
  return *found;
}

std::string_view name_of(const Op& work) { return work.is(ops::parallel) ? "a parallel loop" : work.info->name; }

// A bulk copy with a `leader_scope` is one copy for each group of that many threads, at the addresses of its first.
// That thread also `arrives`.
Block for_each_leader(const Op& copy, ir::Team team, const Expr& thread) {
  const auto started_by = [&](int64_t leader) {
    Block block{Op(ops::bulk_copy, copy.regions, {}, {}, copy.span)};
    if (copy.attributes.flag("arrives")) {
      Block arrival{Op(ops::barrier_arrive, {copy.regions[2]}, {Expr(0)}, {}, copy.span)};
      ir::append(block, ir::guarded(ir::equal(thread, leader), std::move(arrival), copy.span));
    }
    return block;
  };
  const int64_t scope = copy.attributes.integer("leader_scope", team.count);
  if (scope >= team.count) return started_by(team.first);
  Block groups;
  for (int64_t leader = team.first; leader < team.end(); leader += scope)
    groups.push_back(ir::make_team(leader, std::min(scope, team.end() - leader), started_by(leader), copy.span));
  return groups;
}

class Resolver {
 public:
  explicit Resolver(const ir::Kernel& original) : views_(original), thread_(original.thread_index) {
    has_fragments_ = std::ranges::any_of(original.buffers,
                                         [](const ir::Buffer& buffer) { return buffer->space == ir::Space::fragment; });
  }

  Block resolve(Block block, ir::Team team) {
    const Uniformity& view = views_.of(team);
    for (size_t index = block.size(); index-- > 0;) absorb_rest(block, index, view, ops::exit_thread);
    Block resolved;
    for (Op& op : block) resolve(std::move(op), view, resolved);
    return resolved;
  }

 private:
  // `if c: exit; rest` is `if c: exit else: rest`, and the rest may then have a team of its own.
  // The same goes for a `continue` directly in its loop.
  static void absorb_rest(Block& block, size_t index, const Uniformity& view, const ir::OpInfo& jump) {
    Op& op = block[index];
    if (!op.is(ops::branch)) return;
    const auto leaving =
        std::ranges::find_if(op.blocks, [&](const Block& arm) { return !arm.empty() && arm.back().is(jump); });
    if (leaving == op.blocks.end() || view.of_control(op) != Variance::thread) return;
    const size_t staying = leaving == op.blocks.begin() ? 1 : 0;
    Block rest(block.begin() + static_cast<ptrdiff_t>(index) + 1, block.end());
    const std::optional<ThreadSet> survivors = view.threads_where(op.operands[0], staying == 0);
    const bool gains_barriers =
        survivors && can_synchronise(*survivors) && (holds_team_work(rest) || may_need_barriers(rest));
    if (!gains_barriers && !ir::any_op(rest, &is_tile_work)) return;
    if (leaving->back().is(ops::continue_loop)) leaving->pop_back();
    ir::append(op.blocks[staying], std::move(rest));
    block.resize(index + 1);
  }

  void resolve(Op op, const Uniformity& view, Block& resolved) {
    if (op.attributes.has("leader_scope") || op.attributes.has("arrives"))
      return ir::append(resolved, for_each_leader(op, view.team(), thread_));
    if (op.blocks.empty() || op.is(ops::parallel)) return resolved.push_back(std::move(op));
    if (op.is(ops::team)) {
      op.body() = resolve(std::move(op.body()), threads_of(op));
      return resolved.push_back(std::move(op));
    }
    if (ir::is_serial_loop(op)) {
      for (size_t index = op.body().size(); index-- > 0;) absorb_rest(op.body(), index, view, ops::continue_loop);
    }
    const Variance control = view.of_control(op);
    if (op.is(ops::branch)) {
      if (view.threads_where(op.operands[0], true)) return split_by_thread(std::move(op), view, resolved);
      if (control == Variance::thread) return split_condition(std::move(op), view, resolved);
    }
    const bool has_work = std::ranges::any_of(op.blocks, holds_team_work);
    if (has_work && control == Variance::thread) refuse_loop(op);
    if (has_work || control == Variance::uniform) {
      for (Block& inner : op.blocks) inner = resolve(std::move(inner), view.team());
    }
    // Once fragments are spread over registers, nothing else shows that a value read from one is uniform.
    if (control == Variance::uniform && !has_work && has_fragments_ && !op.operands.empty() &&
        !ir::as_integer(op.operands[0]) && ir::any_op_within(op, &touches_shared_memory)) {
      op.attributes.set("uniform", 1);
    }
    resolved.push_back(std::move(op));
  }

  void split_by_thread(Op op, const Uniformity& view, Block& resolved) {
    const Expr condition = op.operands[0];
    const std::array threads{view.threads_where(condition, true).value(), view.threads_where(condition, false).value()};
    std::array<bool, 2> is_team{};
    for (size_t arm = 0; arm < 2; ++arm) {
      if (threads[1 - arm].count == 0) return ir::append(resolved, resolve(std::move(op.blocks[arm]), view.team()));
    }
    for (size_t arm = 0; arm < 2; ++arm) {
      const bool has_work = holds_team_work(op.blocks[arm]);
      if (has_work && !threads[arm].is_contiguous()) refuse_gaps(op, arm, threads[arm]);
      is_team[arm] = has_work || (can_synchronise(threads[arm]) && may_need_barriers(op.blocks[arm]));
    }
    if (!is_team[0] && !is_team[1]) return resolved.push_back(std::move(op));
    for (size_t arm = 0; arm < 2; ++arm) {
      const ir::Team team = threads[arm].hull;
      if (is_team[arm]) {
        resolved.push_back(ir::make_team(team.first, team.count, resolve(std::move(op.blocks[arm]), team), op.span));
      } else {
        ir::append(resolved, ir::guarded(arm == 0 ? condition : !condition, std::move(op.blocks[arm]), op.span));
      }
    }
  }

  // The condition with its named parts spelled out, down to those that are not a mixture.
  static Expr opened(const Expr& condition, const Uniformity& view, int depth = 0) {
    if (depth > 2 * max_split_conditions || view.of(condition) != Variance::thread ||
        view.threads_where(condition, true))
      return condition;
    const Expr definition = view.definition_of(condition);
    if (definition.defined() && !definition->reads_memory) return opened(definition, view, depth + 1);
    if (!is_connective(condition)) return condition;
    const Expr left = opened(condition.operand(0), view, depth + 1);
    if (condition.is(ExprKind::logical_not)) return !left;
    const Expr right = opened(condition.operand(1), view, depth + 1);
    return condition.is(ExprKind::logical_and) || condition.is(ExprKind::bit_and) ? left && right : left || right;
  }

  static void collect_conjuncts(const Expr& condition, const Uniformity& view, Expr& by_thread, Expr& others) {
    if (view.threads_where(condition, true)) {
      by_thread = by_thread && condition;
    } else if (condition.is(ExprKind::logical_and)) {
      for (const Expr& operand : condition->operands) collect_conjuncts(operand, view, by_thread, others);
    } else {
      others = others && condition;
    }
  }

  // The leftmost, so that the parts that guard it are still tested first.
  static Expr part_without_thread(const Expr& condition, const Uniformity& view) {
    if (view.threads_where(condition, true)) return {};
    if (view.of(condition) != Variance::thread) return condition;
    if (!is_connective(condition)) return {};
    const Expr left = part_without_thread(condition.operand(0), view);
    return left.defined() ? left : part_without_thread(condition->operands.back(), view);
  }

  // The condition mixes the thread index with other values.
  void split_condition(Op op, const Uniformity& view, Block& resolved) {
    const bool has_work = std::ranges::any_of(op.blocks, holds_team_work);
    if (!has_work && !std::ranges::any_of(op.blocks, may_need_barriers)) return resolved.push_back(std::move(op));
    const Expr condition = opened(op.operands[0], view);
    const auto with = [&](const Expr& part) {
      Block block;
      block.push_back(ir::make_branch(part, op.blocks[0], op.blocks[1], op.span));
      return block;
    };
    Expr by_thread = ir::boolean(true);
    Expr others = by_thread;
    collect_conjuncts(condition, view, by_thread, others);
    const Expr part = part_without_thread(condition, view);
    Block split;
    // The threads that fail one test must not form a team apart from those that fail the other.
    if (!ir::as_integer(by_thread) && !holds_team_work(op.blocks[1]) && !may_need_barriers(op.blocks[1])) {
      split.push_back(ir::make_branch(by_thread, with(others), op.blocks[1], op.span));
    } else if (part.defined() && splits_ < max_split_conditions && (has_work || view.is_uniform(part))) {
      const auto given = [&](bool outcome) {
        return with(ir::rewrite(condition,
                                [&](const Expr& node) { return ir::same(node, part) ? ir::boolean(outcome) : node; }));
      };
      split.push_back(ir::make_branch(part, given(true), given(false), op.span));
    } else if (has_work) {
      refuse_condition(op);
    } else {
      return resolved.push_back(std::move(op));
    }
    ++splits_;
    split = resolve(std::move(split), view.team());
    --splits_;
    // Copies of an arm define variables of their own.
    ir::edit_each_op(split, [](Op& each) {
      if (each.is(ops::branch)) each.blocks[1] = ir::clone(each.blocks[1]);
    });
    ir::append(resolved, std::move(split));
  }

  [[noreturn]] static void refuse_gaps(const Op& branch, size_t arm, const ThreadSet& threads) {
    const Op& work = first_of(branch.blocks[arm], &ir::is_team_work);
    throw ir::CompileError(work.span, "{} needs a team of consecutive threads", name_of(work))
        .note_at(branch.span, "this branch sends only {} of threads {} to {} there", threads.count, threads.hull.first,
                 threads.hull.end() - 1)
        .hint("select a range of threads, as in `32 <= tx < 64`, or move the statement out of the branch");
  }

  [[noreturn]] static void refuse_condition(const Op& branch) {
    const Op& work = first_of(branch.blocks[holds_team_work(branch.blocks[0]) ? 0 : 1], &ir::is_team_work);
    throw ir::CompileError(work.span, "{} needs a team of threads that is known at compile time", name_of(work))
        .note_at(branch.span, "this condition picks threads by a run-time value")
        .hint("compare the thread index with constants, or move the statement out of the branch");
  }

  [[noreturn]] static void refuse_loop(const Op& loop) {
    const Op& work = first_of(loop.body(), &ir::is_team_work);
    throw ir::CompileError(work.span, "{} must be reached by all threads of its team", name_of(work))
        .note_at(loop.span, "the trips that a thread makes of this loop depend on its index")
        .hint(
            "give every thread the same trips, and put the test of the thread index around the per-thread statements");
  }

  TeamViews views_;
  Expr thread_;
  bool has_fragments_ = false;
  int splits_ = 0;
};

// Tile statements share out their work beforehand, so none of their threads may have left.
class ExitChecker {
 public:
  explicit ExitChecker(const ir::Kernel& kernel) : views_(kernel) {}

  void check(const Block& block, ir::Team team, bool is_divergent) {
    for (const Op& op : block) {
      if (is_tile_work(op)) check_work(op, team);
      if (op.is(ops::exit_thread) && std::ranges::count(exits_, &op, &Exit::op) == 0)
        exits_.push_back({&op, team, is_divergent});
      const size_t exits_before = exits_.size();
      check_blocks(op, team, is_divergent);
      if (ir::is_serial_loop(op) && exits_.size() > exits_before) check_blocks(op, team, is_divergent);
    }
  }

 private:
  struct Exit {
    const Op* op;
    ir::Team threads;
    bool is_partial;  // Only some of those threads may take it.
  };

  void check_blocks(const Op& op, ir::Team team, bool is_divergent) {
    if (op.is(ops::team)) return check(op.body(), threads_of(op), false);
    for (size_t index = 0; index < op.blocks.size(); ++index) {
      const Uniformity& view = views_.of(team);
      const auto threads = op.is(ops::branch) ? view.threads_where(op.operands[0], index == 0) : std::nullopt;
      if (threads && threads->count == 0) continue;
      const bool splits = threads ? !threads->is_contiguous() : view.of_control(op) == Variance::thread;
      check(op.blocks[index], threads ? threads->hull : team, is_divergent || splits);
    }
  }

  void check_work(const Op& work, ir::Team team) const {
    for (const Exit& exit : exits_) {
      if (!exit.threads.overlaps(team) || (!exit.is_partial && exit.threads.contains(team))) continue;
      throw ir::CompileError(work.span, "{} must be reached by all threads of its team", name_of(work))
          .note_at(exit.op->span, "some of them may have returned here")
          .hint("return after the statement, or put a condition around the per-thread statements instead");
    }
  }

  TeamViews views_;
  std::vector<Exit> exits_;
};

// Without implicit barriers, TileLang leaves each T.sync_threads() a barrier for the whole block. Programs meet at
// one from several branches, each with a call of its own.
void join_barriers_of_teams(ir::Kernel& kernel) {
  std::vector<std::pair<Op*, ir::Team>> barriers;
  const auto collect = [&](Block& block, ir::Team team, const auto& self) -> void {
    for (Op& op : block) {
      if (op.is(ops::sync_threads) && op.operands.empty() && team.count < kernel.threads)
        barriers.emplace_back(&op, team);
      for (Block& inner : op.blocks) self(inner, op.is(ops::team) ? threads_of(op) : team, self);
    }
  };
  collect(kernel.body, threads_of(kernel), collect);
  if (std::ranges::all_of(barriers, [&](const auto& each) { return each.second.overlaps(barriers[0].second); })) return;
  for (const auto& [barrier, team] : barriers) barrier->operands = {Expr(0), Expr(kernel.threads)};
}

}  // namespace

void resolve_teams(ir::Kernel& kernel, const ir::Program& program) {
  kernel.body = Resolver(kernel).resolve(kernel.body, threads_of(kernel));
  if (!program.options.implicit_barriers) join_barriers_of_teams(kernel);
  if (ir::any_op(kernel.body, [](const Op& op) { return op.is(ops::exit_thread); })) {
    ExitChecker(kernel).check(kernel.body, threads_of(kernel), false);
  }
}

}  // namespace tilewright::passes
