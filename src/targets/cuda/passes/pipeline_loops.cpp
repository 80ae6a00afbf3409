// Starts the loads of a pipelined loop several trips early, into further versions of their tiles.
//
//   for k in n:                      for k in stages - 1: fill tile[k]; commit
//     fill tile from a[k]      =>    for k in n:
//     use tile                         wait for trip k's commit; barrier
//                                      fill tile[(k + stages - 1) % stages]; commit
//                                      use tile[k % stages]
//
// A load may move if it starts a live range and if it, and the branches around it, read nothing that the
// loop changes. Versions follow the trip rather than the load, so a skipped load leaves the rest in
// step. The one barrier both publishes this trip's tile and frees the last trip's for the next load.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/live_ranges.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/slice.h"
#include "targets/cuda/passes/versions.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

// One store from global to shared memory, which cp.async can do.
bool is_plain_load(const ir::Op& op) {
  if (!op.is(ir::ops::parallel)) return false;
  const passes::Effects effects = passes::effects_of(op);
  int64_t stores = 0;
  bool moves = false;
  ir::for_each_op(op.body(), [&](const ir::Op& inner) {
    if (!inner.is(ir::ops::store)) return;
    ++stores;
    const ir::Expr& value =
        inner.operands[0].is(ir::ExprKind::select) ? inner.operands[0].operand(1) : inner.operands[0];
    moves = value.is(ir::ExprKind::load) && value->buffer->space == ir::Space::global &&
            inner.regions[0].buffer->space == ir::Space::shared;
  });
  return effects.is_pure && stores == 1 && moves && effects.writes.size() == 1 &&
         !effects.reads.contains(*effects.writes.begin());
}

ir::Op wait_for_loads(const std::vector<ir::Buffer>& tiles, int64_t pending, const ir::Span& span) {
  ir::Op wait(ir::ops::async_wait, {}, {}, {{"pending", pending}}, span);
  for (const ir::Buffer& tile : tiles) wait.regions.push_back(ir::whole(tile));
  return wait;
}

// Whether the statement is in the block or its branches, and so runs at most once for each run of the block.
bool runs_once_in(const ir::Block& block, const ir::Op& target) {
  return std::ranges::any_of(block, [&](const ir::Op& op) {
    return &op == &target ||
           (op.is(ir::ops::branch) && (runs_once_in(op.blocks[0], target) || runs_once_in(op.blocks[1], target)));
  });
}

class Pipeline {
 public:
  Pipeline(ir::Op& loop, ir::Kernel& kernel, const ir::Program& program, Plan& plan)
      : loop_(loop),
        kernel_(kernel),
        plan_(plan),
        stages_(loop.attributes.integer("stages")),
        span_(loop.span),
        may_repeat_(program.options.allows("repeated_pipelined_loads")) {
    rules_.stable = passes::read_only_tensors(kernel, program);
    const passes::Effects effects = passes::effects_of(loop);
    for (const ir::Buffer& storage : effects.reads) {
      // Rings change under the producer's hands, and reading a fragment may take a barrier.
      const bool is_own =
          storage->space == ir::Space::local ||
          (storage->space == ir::Space::shared && storage->origin == ir::Origin::user && effects.is_pure);
      if (is_own && !effects.writes.contains(storage)) rules_.stable.insert(storage);
    }
  }

  // Edits the loop in place, and leaves what goes around it in `edits`.
  void run(Edits& edits) {
    const std::vector<std::pair<ir::Buffer, LiveRange>> loads = find_loads();
    if (loads.empty()) return;

    const ir::Expr trip = loop_.results[0];
    const ir::Expr trips = ir::variable("trips", trip.type());
    const ir::Expr version = ir::cast(ir::Scalar::int32, trip % stages_);
    std::set<const ir::Op*> fills;
    std::vector<ir::Buffer> tiles;
    bool feeds_wgmma = false;
    for (const auto& [tile, range] : loads) {
      Versions versions(tile, stages_, plan_);
      for (size_t index = range.definition; index <= range.last_use; ++index) {
        feeds_wgmma = feeds_wgmma || ir::any_op_within(range.at(index), [&](const ir::Op& op) {
                        return op.is(planned::group_gemm) && touches(op, versions.original());
                      });
        versions.redirect(range.at(index), version);
      }
      ir::Op& fill = range.at(range.definition);
      if (is_plain_load(fill)) fill.attributes.set("async", 1);
      fills.insert(&fill);
      edits.remove(fill);
      tiles.push_back(versions.buffer());
    }
    const ir::Block sliced = slice(loop_.body(), [&](const ir::Op& op) { return fills.contains(&op); }, rules_).value();
    const auto start_trip = [&](const ir::Expr& ahead) {
      ir::Block block = ir::guarded(ahead < trips, ir::clone(sliced, {{trip, ahead}}), span_);
      block.push_back(ir::Op(ir::ops::async_commit, {}, {}, {}, span_));
      return block;
    };

    ir::Block before = only(ir::make_let(trips, ir::cast(trip.type(), loop_.operands[0]), span_));
    const ir::Expr early = ir::variable("early", trip.type());
    before.push_back(ir::make_group(
        "fill the pipeline",
        only(ir::make_loop(early, ir::integer(trip.type(), stages_ - 1), start_trip(early), "unrolled", span_)),
        span_));
    edits.insert_before(loop_, std::move(before));
    loop_.operands[0] = trips;

    ir::Block head = only(wait_for_loads(tiles, stages_ - 2, span_));
    if (feeds_wgmma) head.push_back(ir::Op(ir::ops::fence_async, {}, {}, {}, span_));
    head.push_back(ir::Op(ir::ops::sync_threads, {}, {}, {}, span_));
    head.push_back(ir::make_group("load ahead", start_trip(trip + (stages_ - 1)), span_));
    head.back().attributes.set("ordered", 1);
    edits.insert_before(loop_.body().front(), std::move(head));
    edits.insert_after(loop_, only(wait_for_loads(tiles, 0, span_)));
  }

 private:
  std::vector<std::pair<ir::Buffer, LiveRange>> find_loads() {
    std::vector<std::pair<ir::Buffer, LiveRange>> loads;
    if (std::ranges::any_of(loop_.body(), may_jump_out)) return loads;
    for (const ir::Buffer& tile : passes::effects_of(loop_).writes) {
      if (tile->space != ir::Space::shared || plan_.storage_layout(tile).is_versioned ||
          has_address_taken(kernel_, tile))
        continue;
      const size_t before = loads.size();
      for (const LiveRange& range : find_live_ranges(kernel_.body, tile)) {
        if (can_run_ahead(range.at(range.definition))) loads.emplace_back(tile, range);
      }
      // Each load of the tile takes versions of its own, which is more memory than the user has allowed for.
      if (loads.size() > before + 1 && may_repeat_) plan_.memory_users.insert("repeated_pipelined_loads");
      if (loads.size() > before + 1 && !may_repeat_) {
        loads.resize(before);
      } else if (loads.size() == before && is_loaded_here(tile)) {
        kernel_.remarks.push_back(
            {span_,
             format("{} is not loaded ahead: its old contents are needed, or its load depends on the loop's own work",
                    tile->name)});
      }
    }
    return loads;
  }

  bool can_run_ahead(const ir::Op& fill) const {
    if (!fill.is(ir::ops::parallel) || !runs_once_in(loop_.body(), fill)) return false;
    const passes::Effects effects = passes::effects_of(fill);
    const bool reads_tensor = std::ranges::count(effects.reads, ir::Space::global, &ir::BufferNode::space) > 0;
    return reads_tensor && effects.writes.size() == 1 &&
           slice(loop_.body(), [&](const ir::Op& op) { return &op == &fill; }, rules_);
  }

  bool is_loaded_here(const ir::Buffer& tile) const {
    return ir::any_op(loop_.body(), [&](const ir::Op& op) {
      return is_plain_load(op) && passes::effects_of(op).writes.contains(tile);
    });
  }

  ir::Op& loop_;
  ir::Kernel& kernel_;
  Plan& plan_;
  int64_t stages_;
  ir::Span span_;
  bool may_repeat_;
  SliceRules rules_;
};

// Outside pipelines, a run of loads still goes by cp.async, so that all of them are in flight at once.
void overlap_neighbouring_loads(ir::Block& block) {
  ir::Block rewritten;
  std::vector<ir::Buffer> in_flight;
  ir::Span span;
  const auto finish = [&] {
    if (in_flight.empty()) return;
    rewritten.push_back(ir::Op(ir::ops::async_commit, {}, {}, {}, span));
    rewritten.push_back(wait_for_loads(std::exchange(in_flight, {}), 0, span));
  };
  for (ir::Op& op : block) {
    const bool is_load = is_plain_load(op) && !op.attributes.flag("async");
    const bool may_pass = is_load || op.is(ir::ops::let);
    if (!may_pass || std::ranges::any_of(in_flight, [&](const ir::Buffer& tile) { return touches(op, tile); }))
      finish();
    if (is_load) {
      op.attributes.set("async", 1);
      in_flight.push_back(*passes::effects_of(op).writes.begin());
      span = op.span;
    } else if (!op.is(ir::ops::loop) ||
               !contains(op.body(), ir::ops::async_wait)) {  // A full wait would drain a pipeline.
      for (ir::Block& inner : op.blocks) {
        if (!op.is(ir::ops::group)) overlap_neighbouring_loads(inner);
      }
    }
    rewritten.push_back(std::move(op));
  }
  finish();
  block = std::move(rewritten);
}

ir::Op* next_pipelined_loop(ir::Block& body) {
  ir::Op* innermost = nullptr;
  ir::edit_each_op(body, [&](ir::Op& op) { innermost = op.attributes.has("stages") ? &op : innermost; });
  return innermost;
}

}  // namespace

void pipeline_loops(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  const bool has_own_loads =
      contains(kernel.body, ir::ops::async_commit) || contains(kernel.body, ir::ops::async_arrive);
  while (ir::Op* loop = next_pipelined_loop(kernel.body)) {
    Edits edits;
    if (loop->attributes.integer("stages") >= 2 && !has_own_loads && program.options.allows("pipelining"))
      Pipeline(*loop, kernel, program, plan).run(edits);
    loop->attributes.erase("stages");
    edits.apply(kernel.body);
  }
  if (!has_own_loads && program.options.allows("async_copies")) overlap_neighbouring_loads(kernel.body);
}

}  // namespace tilewright::cuda
