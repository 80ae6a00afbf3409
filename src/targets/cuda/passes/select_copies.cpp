// Decides how the copies that no producer took are made.
//
// A store goes by TMA only if nothing else in the kernel touches its tensor, so that it may finish at
// any time. Its tile is protected by a wait before each statement that writes it, and at the end.
// Everything else becomes a parallel loop.
#include <algorithm>

#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/tma.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t smallest_bulk_store = 1024;

bool is_store(const ir::Op& copy) { return copy.regions[1].buffer->space == ir::Space::global; }

// Waits before each write to the tile that can follow the store. In a loop it also waits before the store,
// since the last trip's may have gone to the same place.
void protect_tile(const ir::Op& store, const Place& place, ir::Kernel& kernel, const ir::Program& program,
                  Edits& edits) {
  const ir::Buffer& tile = ir::storage_of(store.regions[0].buffer);
  const auto outermost_loop =
      std::ranges::find_if(place.enclosing, [](const ir::Op* op) { return ir::is_serial_loop(*op); });
  const ir::Op* start = outermost_loop == place.enclosing.end() ? &store : *outermost_loop;
  if (start != &store && !store.attributes.has("combiner"))
    edits.insert_before(store, only(wait_for_stores(tile, 0, false, store.span)));
  bool can_follow = false;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& other) {
    can_follow = can_follow || &op == start;
    const bool is_statement =
        (op.blocks.empty() || op.is(ir::ops::parallel)) && other.innermost(ir::ops::parallel) == nullptr;
    if (can_follow && is_statement && passes::effects_of(op).writes.contains(tile))
      edits.insert_before(op, only(wait_for_stores(tile, 0, false, store.span)));
  });
  const ir::Op* team = place.innermost(ir::ops::team);
  edits.insert_after(team != nullptr ? team->body().back() : kernel.body.back(),
                     only(wait_for_stores(tile, 0, true, store.span)));
}

// Whether every write to the tile is a tile statement of the store's own team, before which a wait can stand.
bool can_defer_wait(const ir::Op& store, const Place& place, ir::Kernel& kernel, const ir::Program& program,
                    const Plan& plan) {
  const ir::Buffer& tile = ir::storage_of(store.regions[0].buffer);
  bool is_possible = !plan.storage_layout(tile).is_versioned && !contains(kernel.body, ir::ops::exit_thread);
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& other) {
    if (!op.blocks.empty() || !passes::effects_of(op).writes.contains(tile)) return;
    const bool is_tile_statement = op.is(ir::ops::copy) || other.innermost(ir::ops::parallel) != nullptr;
    is_possible = is_possible && is_tile_statement && other.innermost(ir::ops::team) == place.innermost(ir::ops::team);
  });
  return is_possible;
}

void select_bulk_stores(ir::Kernel& kernel, const ir::Program& program, const Plan& plan) {
  if (!contains(kernel.body, planned::group_gemm) || contains(kernel.body, ir::ops::bulk_store_wait) ||
      !program.options.allows("tma_stores"))
    return;
  Edits edits;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if (!op.is(ir::ops::copy) || !is_store(op) || !can_use_tma(op, place, kernel, program, plan) ||
        copied_bytes(op) < smallest_bulk_store || !is_only_access(op, kernel, program)) {
      return;
    }
    op.info = &ir::ops::bulk_copy;
    op.attributes.set("expected", 1);
    if (can_defer_wait(op, place, kernel, program, plan)) {
      protect_tile(op, place, kernel, program, edits);
    } else {
      edits.insert_after(op, only(wait_for_stores(ir::storage_of(op.regions[0].buffer), 0, false, op.span)));
    }
  });
  edits.apply(kernel.body);
}

Replacement expand_selected_copy(const ir::Op& op, const Place& place, ir::Kernel& kernel, const ir::Program& program,
                                 const Plan& plan) {
  const bool counts_stores = op.is(ir::ops::bulk_store_wait) || op.is(ir::ops::bulk_store_commit);
  if (counts_stores && plan.target.architecture < 90) return ir::Block{};
  if (!op.is(ir::ops::copy) && !op.is(ir::ops::async_copy) && !op.is(ir::ops::bulk_copy)) return std::nullopt;
  if (op.is(ir::ops::bulk_copy) && (op.attributes.flag("expected") || can_use_tma(op, place, kernel, program, plan)))
    return std::nullopt;

  ir::Block block = copy_loop(op);
  if (op.is(ir::ops::async_copy)) {
    block.back().attributes.set("async", 1);
    block.push_back(ir::Op(ir::ops::async_commit, {}, {}, {}, op.span));
  } else if (op.is(ir::ops::bulk_copy)) {
    // Whichever threads go on to arrive then speak for the whole team.
    kernel.remarks.push_back(
        {op.span,
         "threads make this copy, because TMA cannot: the target, the alignment or the tile's shape rules it out"});
    if (plan.target.architecture >= 90) {
      // The user's waits count this store, so the ones before it must not be left for them.
      block.push_back(ir::Op(is_store(op) ? ir::ops::bulk_store_wait : ir::ops::fence_async, {}, {}, {}, op.span));
    }
    block.push_back(ir::Op(ir::ops::sync_threads, {}, {}, {}, op.span));
  }
  return block;
}

}  // namespace

void select_copies(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  select_bulk_stores(kernel, program, plan);
  replace_ops(kernel.body, Place(kernel, program),
              [&](ir::Op& op, const Place& place) { return expand_selected_copy(op, place, kernel, program, plan); });
}

}  // namespace tilewright::cuda
