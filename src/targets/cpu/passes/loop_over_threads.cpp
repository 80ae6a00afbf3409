// One processor plays a whole block. What is the same in every thread runs once. The rest is gathered into loops over
// the threads, which end wherever threads have to meet: at a barrier, at team-wide work, and between statements
// that conflict in shared memory.
//
//   for k in 0..4:                        for k in 0..4:
//     let x = s[thread + k]         =>      each_thread: let x = s[thread + k]
//     s[thread] = x                         each_thread: s[thread] = x
//
// A branch or loop with such a meeting inside stays outside the thread loops, and the threads go through it in step.
// If they can disagree about it, each has a mask that says whether it takes part. Masks nest: a thread's mask is set
// only if all those around it are, so a jump clears every mask between it and its target.
#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "arith/facts.h"
#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/expand_threads.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"
#include "targets/cpu/passes/variance.h"

namespace tilewright::cpu {
namespace {

namespace portable = ir::ops;

// How statements touch the storage that a block's threads have in common.
class SharedUse {
 public:
  SharedUse() = default;
  explicit SharedUse(const ir::Op& op) {
    ir::for_each_access(op, [&](const ir::Region& place, ir::Access access, const ir::Op&) {
      if (place.buffer->space == ir::Space::global || place.buffer->space == ir::Space::local) return;
      ways_[ir::storage_of(place.buffer)] |= access == ir::Access::read    ? read
                                             : access == ir::Access::write ? write
                                                                           : atomic;
    });
  }

  void add(const SharedUse& other) {
    for (const auto& [storage, ways] : other.ways_) ways_[storage] |= ways;
  }

  bool conflicts_with(const SharedUse& other) const {
    return std::ranges::any_of(other.ways_, [&](const auto& entry) {
      const auto mine = ways_.find(entry.first);
      if (mine == ways_.end()) return false;
      const unsigned ways = mine->second | entry.second;
      return ways != read && ways != atomic;
    });
  }

 private:
  static constexpr unsigned read = 1, write = 2, atomic = 4;
  std::map<ir::Buffer, unsigned, ir::BufferOrder> ways_;
};

// The threads that may be at some place, and how they got there.
struct Context {
  int64_t first = 0;
  int64_t count = 0;
  std::vector<ir::Buffer> masks;    // Outermost first.
  std::optional<size_t> loop_mask;  // Of the innermost loop, if it has one. That of its current trip follows.
  arith::Facts facts;
};

bool has_exit(const ir::Op& op) {
  return ir::any_op_within(op, [](const ir::Op& inner) { return inner.is(portable::exit_thread); });
}

bool jumps_to_enclosing_loop(const ir::Op& op) {
  return ir::is_loop_jump(op) || (!is_loop(op) && std::ranges::any_of(op.blocks, [](const ir::Block& block) {
           return std::ranges::any_of(block, jumps_to_enclosing_loop);
         }));
}

// One thread may overwrite what another has yet to read: `s[thread] = s[thread + 1]`.
bool reads_other_elements(const ir::Op& store) {
  const ir::Region& target = store.regions[0];
  if (target.buffer->space == ir::Space::global || target.buffer->space == ir::Space::local) return false;
  return ir::any_node(store.operands[0], [&](const ir::Expr& node) {
    return node->buffer && ir::storage_of(node->buffer) == ir::storage_of(target.buffer) &&
           (node->buffer != target.buffer || !std::ranges::equal(node->operands, target.starts, ir::ExprSame{}));
  });
}

ir::Op each_thread(const Context& context, ir::Block body) {
  ir::Op op(ops::each_thread, {}, {}, {{"first", context.first}, {"count", context.count}});
  op.body() = std::move(body);
  return op;
}

ir::Expr is_active(const Context& context) {
  return context.masks.empty() ? ir::boolean(true) : read_cell(context.masks.back());
}

// A block being written, with the thread loop at its end still open.
class Output {
 public:
  explicit Output(const Context& context) : context_(context) {}

  void add_for_each_thread(ir::Block statements) {
    SharedUse use;
    for (const ir::Op& op : statements) use.add(SharedUse(op));
    if (context_.count > 1 && shared_use_.conflicts_with(use)) close_loop();
    shared_use_.add(use);
    ir::append(open_loop_, std::move(statements));
  }

  // A `let` has no effect, so it can go in front of the open loop, which writes no local that it could read.
  void add_once(ir::Op op) {
    const auto may_change = [](const ir::Expr& node) {
      return node->buffer && node->buffer->space != ir::Space::local;
    };
    if (!op.is(portable::let) || ir::any_node(op.operands[0], may_change)) close_loop();
    block_.push_back(std::move(op));
  }

  void add_once(ir::Block statements) {
    close_loop();
    ir::append(block_, std::move(statements));
  }

  void close_loop() {
    if (open_loop_.empty()) return;
    block_.push_back(each_thread(context_, ir::guarded(is_active(context_), std::exchange(open_loop_, {}))));
    shared_use_ = {};
  }

  ir::Block finish() {
    close_loop();
    return std::move(block_);
  }

 private:
  const Context& context_;
  ir::Block block_;
  ir::Block open_loop_;
  SharedUse shared_use_;
};

class ThreadLoops {
 public:
  explicit ThreadLoops(ir::Kernel& kernel)
      : kernel_(kernel), variance_(kernel), private_storage_(variance_.varying_storage()) {}

  void run(const ir::Program& program) {
    Context context{.count = kernel_.threads, .facts = arith::Facts(program, kernel_)};
    ir::Block body;
    if (variance_.has_divergent_exit()) body.push_back(open_mask(context, "running", ir::boolean(true)));
    ir::append(body, distribute(kernel_.body, context));
    kernel_.body = std::move(body);
    expand_threads(kernel_, std::move(private_storage_));
  }

 private:
  ir::Block distribute(std::span<ir::Op> statements, Context context) {
    Output out(context);
    bool may_be_empty = false;  // All the threads may have jumped away since the block began.
    for (size_t index = 0; index < statements.size(); ++index) {
      ir::Op& op = statements[index];
      const bool may_clear_mask = clears_mask(op, context);
      const bool runs_once = !may_clear_mask && is_uniform(op);
      const bool runs_in_step = !runs_once && must_run_in_step(op, context);
      const bool is_arithmetic = op.is(portable::let) && !op.operands[0]->reads_memory;
      if (may_be_empty && (runs_once || runs_in_step) && !is_arithmetic) {
        out.add_once(if_any_active(context, distribute(statements.subspan(index), context)));
        break;
      }
      may_be_empty = may_be_empty || may_clear_mask;
      context.facts.step_over(op);
      if (op.is(portable::sync_threads)) {
        out.close_loop();
      } else if (runs_once) {
        out.add_once(std::move(op));
      } else if (runs_in_step) {
        out.add_once(run_in_step(op, context));
      } else {
        add_per_thread(std::move(op), context, out);
      }
    }
    return out.finish();
  }

  bool clears_mask(const ir::Op& op, const Context& context) const {
    return (context.loop_mask && jumps_to_enclosing_loop(op)) || (variance_.has_divergent_exit() && has_exit(op));
  }

  // bind_iterations has left only the `parallel` loops that do not depend on the thread.
  bool is_uniform(const ir::Op& op) const {
    if (op.is(portable::parallel)) return true;
    if (counts_each_thread(op) || variance_.has_varying_operand(op)) return false;
    return std::ranges::all_of(op.blocks, [&](const ir::Block& block) {
      return std::ranges::all_of(block, [&](const ir::Op& inner) { return is_uniform(inner); });
    });
  }

  // A store that all threads reach with the same operands must happen once: it may be an update.
  bool has_uniform_store(const ir::Op& op) const {
    if (op.is(portable::store)) return is_uniform(op);
    if (op.blocks.empty() || (is_loop(op) ? variance_.is_divergent(op) : variance_.has_varying_operand(op))) {
      return false;
    }
    return std::ranges::any_of(op.blocks, [&](const ir::Block& block) {
      return std::ranges::any_of(block, [&](const ir::Op& inner) { return has_uniform_store(inner); });
    });
  }

  bool must_run_in_step(const ir::Op& op, const Context& context) const {
    if (op.blocks.empty()) return false;
    const auto needs_all_threads = [&](const ir::Op& inner) {
      const bool updates_one_copy = inner.is(portable::store) && inner.regions[0].buffer->space == ir::Space::local &&
                                    !variance_.varies(inner.regions[0].buffer);
      return inner.info->scope == ir::Scope::team || inner.is(portable::team) || updates_one_copy;
    };
    const bool all_jump =
        (!context.loop_mask && jumps_to_enclosing_loop(op)) || (!variance_.has_divergent_exit() && has_exit(op));
    if (all_jump || ir::any_op_within(op, needs_all_threads)) return true;
    if (context.count == 1) return false;
    const SharedUse use(op);
    return has_uniform_store(op) || use.conflicts_with(use);
  }

  void add_per_thread(ir::Op op, const Context& context, Output& out) const {
    if (op.is(portable::store) && reads_other_elements(op)) {
      ir::Block reads;
      evaluate_once(op, reads);
      out.add_for_each_thread(std::move(reads));
    }
    ir::Block statements;
    append_with_masked_jumps(std::move(op), context, false, statements);
    out.add_for_each_thread(std::move(statements));
  }

  // A thread that jumps out of a thread loop's body clears its masks, and the loop goes on to the next thread.
  static void append_with_masked_jumps(ir::Op op, const Context& context, bool is_in_inner_loop, ir::Block& out) {
    const ir::Op leave(is_in_inner_loop ? portable::break_loop : portable::continue_loop);
    if (op.is(portable::exit_thread) || (ir::is_loop_jump(op) && !is_in_inner_loop)) {
      const size_t first =
          ir::is_loop_jump(op) ? context.loop_mask.value() + (op.is(portable::continue_loop) ? 1 : 0) : 0;
      for (const ir::Buffer& mask : std::span(context.masks).subspan(first)) {
        out.push_back(write_cell(mask, ir::boolean(false)));
      }
      return out.push_back(leave);
    }
    const bool may_have_exited = is_loop(op) && has_exit(op);
    for (ir::Block& block : op.blocks) {
      for (ir::Op& inner : std::exchange(block, {})) {
        append_with_masked_jumps(std::move(inner), context, is_in_inner_loop || is_loop(op), block);
      }
    }
    out.push_back(std::move(op));
    if (may_have_exited) out.push_back(ir::make_branch(!is_active(context), {leave}));
  }

  ir::Block run_in_step(ir::Op& op, Context context) {
    if (op.is(portable::team)) {
      narrow(context, op.attributes.integer("first"),
             op.attributes.integer("first") + op.attributes.integer("count") - 1);
      context.facts = context.facts.inside(op);
      return context.count == 0 ? ir::Block() : if_any_active(context, distribute(op.body(), context));
    }
    if (op.is(portable::branch) && variance_.has_varying_operand(op)) return mask_branch(op, context);
    if (is_loop(op) && variance_.is_divergent(op)) return mask_loop(op, context);
    if (is_loop(op)) context.loop_mask.reset();
    for (size_t index = 0; index < op.blocks.size(); ++index) {
      Context inner = context;
      inner.facts = context.facts.inside(op, index);
      op.blocks[index] = distribute(op.blocks[index], inner);
    }
    return {std::move(op)};
  }

  static void narrow(Context& context, int64_t lowest, int64_t highest) {
    const int64_t last = std::min(context.first + context.count - 1, highest);
    context.first = std::max(context.first, lowest);
    context.count = last < context.first ? 0 : last - context.first + 1;
  }

  ir::Block mask_branch(ir::Op& branch, const Context& context) {
    std::array<Context, 2> arms{context, context};
    ir::Block block{open_mask(arms[0], "taken", branch.operands[0])};
    if (!branch.blocks[1].empty()) block.push_back(open_mask(arms[1], "not_taken", !is_active(arms[0])));
    for (size_t index = 0; index < arms.size(); ++index) {
      Context& arm = arms[index];
      arm.facts = context.facts.inside(branch, index);
      const arith::Interval threads = arm.facts.range(kernel_.thread_index);
      narrow(arm, threads.min, threads.max);
      if (arm.count == 0 || branch.blocks[index].empty()) continue;
      ir::append(block, if_any_active(arm, distribute(branch.blocks[index], arm)));
    }
    return block;
  }

  // Goes round for as long as any thread would.
  ir::Block mask_loop(ir::Op& loop, Context context) {
    Output before(context);
    ir::Op repeat(portable::while_loop, {}, {ir::boolean(true)}, {}, loop.span);
    ir::Expr condition = loop.operands[0];
    if (loop.is(portable::loop)) {
      const ir::Expr& index = loop.results[0];
      const ir::Buffer trips = add_cell(kernel_, "trips", index.type());
      ir::Block limit;
      condition = index < define(limit, "limit", loop.operands[0]);
      before.add_once(write_cell(trips, ir::zero(index.type())));
      before.add_for_each_thread(std::move(limit));
      repeat.body() = {ir::make_let(index, read_cell(trips)), write_cell(trips, index + ir::integer(index.type(), 1))};
    }
    ir::Block block = before.finish();
    context.loop_mask = context.masks.size();
    block.push_back(open_mask(context, "looping", ir::boolean(true)));
    const ir::Buffer looping = context.masks.back();

    ir::Op start_trip = open_mask(context, "in_trip", condition);
    start_trip.body().push_back(write_cell(looping, is_active(context)));
    repeat.body().push_back(std::move(start_trip));
    ir::append(repeat.body(), if_any_active(context, distribute(loop.body(), context)));
    repeat.body().back().blocks[1].emplace_back(portable::break_loop);
    block.push_back(std::move(repeat));
    return block;
  }

  // Adds a mask to the context, and returns the thread loop that sets it.
  ir::Op open_mask(Context& context, const char* name, const ir::Expr& condition) {
    const ir::Buffer mask = add_cell(kernel_, name, ir::Scalar::boolean);
    ir::Op setting = each_thread(context, {write_cell(mask, is_active(context) && condition)});
    private_storage_.insert(mask);
    context.masks.push_back(mask);
    return setting;
  }

  // What runs once for all threads must not run for none. Under a mask, the last statement is the branch.
  ir::Block if_any_active(const Context& context, ir::Block body) {
    if (context.masks.empty()) return body;
    const ir::Buffer any = add_cell(kernel_, "any", ir::Scalar::uint8);
    const ir::Expr joined =
        ir::binary(ir::ExprKind::bit_or, read_cell(any), ir::cast(ir::Scalar::uint8, is_active(context)));
    ir::Block block{write_cell(any, ir::zero(ir::Scalar::uint8)), each_thread(context, {write_cell(any, joined)})};
    block.push_back(ir::make_branch(ir::not_equal(read_cell(any), 0), std::move(body)));
    return block;
  }

  ir::Kernel& kernel_;
  Variance variance_;
  passes::BufferSet private_storage_;
};

// With one thread running at a time, an update of the block's own storage needs no atomic instruction.
void append_plain_access(const ir::Op& op, ir::Block& out) {
  const auto& [buffer, indices, extents] = op.regions[0];
  if (op.is(portable::atomic_load)) {
    return out.push_back(ir::make_let(op.results[0], ir::load(buffer, indices, op.results[0].type()), op.span));
  }
  ir::Expr value = op.operands[0];
  if (!op.is(portable::atomic_store)) {
    const ir::Combiner combiner = ir::combiner_of(op);
    const ir::Expr previous = ir::load(buffer, indices, value.type());
    if (!op.results.empty()) out.push_back(ir::make_let(op.results[0], previous, op.span));
    value = ir::combine(combiner, previous, ir::contribution(combiner, value));
  }
  out.push_back(ir::make_store(buffer, indices, value, op.span));
}

void make_sequential(ir::Block& body) {
  ir::rewrite_ops(body, [](ir::Op op, ir::Block& out) {
    const bool is_indivisible =
        op.is(portable::atomic) || op.is(portable::atomic_load) || op.is(portable::atomic_store);
    if (is_indivisible && op.regions[0].buffer->space != ir::Space::global) {
      append_plain_access(op, out);
    } else if (op.is(portable::parallel)) {
      evaluate_once(op, out);
      ir::append(out, nest_loops(op.results, op.operands, std::move(op.body()), op.span));
    } else if (op.is(portable::team)) {
      ir::append(out, std::move(op.body()));
    } else if (!op.is(portable::sync_threads)) {
      if (op.is(portable::loop)) op.attributes = {};
      out.push_back(std::move(op));
    }
  });
}

}  // namespace

void loop_over_threads(ir::Kernel& kernel, const ir::Program& program) {
  ThreadLoops(kernel).run(program);
  make_sequential(kernel.body);
}

}  // namespace tilewright::cpu
