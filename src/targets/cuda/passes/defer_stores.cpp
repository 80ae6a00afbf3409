// Sends a persistent block's finished tile out under the first products of its next one.
//
//   for turn:                                 for turn:
//     for step: start a product                 for step: start a product; store panel `step` of the previous tile
//     narrow = total                   =>       narrow = total
//     store each panel of narrow                if no turn follows: store each panel of narrow
//
// The tensor cores then idle only for the narrowing. Each warp stores its own rows through memory that nothing else
// uses, and keeps the order of its stores, so this can come after barriers are placed.
#include <algorithm>

#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "support/integer.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

bool leaves_product_running(const ir::Op& op) {
  if (!op.is(ir::ops::loop) || op.attributes.text("kind", "serial") != "serial") return false;
  const auto is_wait = [](const ir::Op& inner) { return inner.is(ir::ops::gemm_wait); };
  const auto last = std::find_if(op.body().rbegin(), op.body().rend(), is_wait);
  return last != op.body().rend() && last->attributes.integer("pending") > 0 &&
         !ir::any_op(op.body(), [](const ir::Op& inner) { return ir::is_jump(inner); });
}

bool shares_its_address(const ir::Buffer& buffer, const ir::Kernel& kernel) {
  return buffer->address && std::ranges::any_of(kernel.buffers, [&](const ir::Buffer& other) {
           return other != buffer && !other->base && other->address &&
                  *other->address < *buffer->address + ir::byte_count(buffer) &&
                  *buffer->address < *other->address + ir::byte_count(other);
         });
}

bool can_overtake(const ir::Block& earlier, const ir::Op& store, const ir::Kernel& kernel) {
  const passes::Effects own = passes::effects_of(store);
  const passes::Effects others = passes::effects_of(earlier);
  const auto is_contested = [&](const ir::Buffer& buffer) {
    return others.touches(buffer) || shares_its_address(buffer, kernel);
  };
  return std::ranges::none_of(own.writes, is_contested) &&
         std::ranges::none_of(own.reads, [&](const ir::Buffer& buffer) { return others.writes.contains(buffer); }) &&
         !contains(store.body(), ir::ops::sync_threads) && !contains(earlier, ops::tma_store) &&
         !contains(earlier, ir::ops::bulk_store_wait);
}

bool fits_registers(const ir::Op& steps, const ir::Op& store, const ir::Kernel& kernel) {
  const passes::Effects own = passes::effects_of(store);
  passes::Effects live = passes::effects_of(steps);
  live.reads.merge(live.writes);
  for (const ir::Buffer& buffer : own.reads) {
    if (!own.writes.contains(buffer)) live.reads.insert(buffer);
  }
  int64_t needed = registers_for_scalars;
  for (const ir::Buffer& buffer : live.reads) {
    if (buffer->space == ir::Space::local) needed += ceil_divide(ir::byte_count(buffer), 4);
  }
  return needed <= kernel.attributes.integer("register_limit");
}

// Each starts by waiting for its staging slot.
std::vector<ir::Block> panels_of(const ir::Op& store) {
  std::vector<ir::Block> panels;
  for (const ir::Op& op : store.body()) {
    if (panels.empty() || op.is(ir::ops::bulk_store_wait)) panels.emplace_back();
    panels.back().push_back(op);
  }
  return panels;
}

void defer_in(ir::Op& turns, const ir::Kernel& kernel) {
  ir::Block& body = turns.body();
  const auto steps = std::ranges::find_if(body, leaves_product_running);
  if (steps == body.end() || !body.back().attributes.flag("stores_by_warps")) return;
  const ir::Op store = body.back();
  const ir::Expr turn = turns.results[0];
  const ir::Expr trips = steps->operands[0];
  if (trips->reads_memory || is_defined_within(trips, turns) || !fits_registers(*steps, store, kernel) ||
      !can_overtake({body.begin(), steps + 1}, store, kernel)) {
    return;
  }

  // The store's coordinates are carried to the next turn in registers. They may take divisions, so they too are worked
  // out under a product, from copies of their definitions.
  const ir::Span& span = store.span;
  ir::Block definitions;
  ir::Block saves;
  ir::Block deferred;
  ir::Substitution previous;
  const auto carry = [&](const ir::Expr& variable) {
    if (!ir::uses(store, variable)) return;
    const ir::Buffer saved =
        make_temporary("saved_" + variable->name, variable.type(), ir::Space::local, {1}, span, ir::Origin::compiler);
    saves.push_back(ir::make_store(saved, {0}, variable, span));
    previous[variable] = ir::variable("previous_" + variable->name, variable.type());
    deferred.push_back(ir::make_let(previous[variable], ir::load(saved, {0}), span));
  };
  carry(turn);
  for (auto op = body.begin(); op != body.end(); ++op) {
    if (!op->blocks.empty()) continue;
    for (const ir::Expr& variable : op->results) {
      if (ir::uses(store, variable) && (op > steps || !variable.type().is_integer())) return;
      carry(variable);
    }
    const bool is_definition = op->is(ir::ops::let) || op->is(ir::ops::assume);
    if (op < steps && is_definition && !op->operands[0]->reads_memory) definitions.push_back(*op);
  }
  const auto with_definitions = [&](ir::Block uses) {
    uses.insert(uses.begin(), definitions.begin(), definitions.end());
    return ir::clone(uses);
  };

  const std::vector<ir::Block> panels = panels_of(store);
  const auto count = std::ssize(panels);
  const ir::Expr step = steps->results[0];
  for (int64_t panel = 0; panel < count; ++panel) {
    deferred.push_back(ir::make_branch(ir::equal(step, panel), ir::clone(panels[panel], previous), {}, span));
  }
  steps->body().push_back(ir::make_branch(step < count && 0 < turn && count <= trips, std::move(deferred), {}, span));
  steps->body().push_back(ir::make_branch(ir::equal(step + 1, trips), with_definitions(saves), {}, span));
  body.back() =
      ir::make_branch(turns.operands[0] <= turn + 1 || trips < count, with_definitions(only(store)), {}, span);
}

}  // namespace

void defer_stores(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("deferred_stores")) return;
  ir::edit_each_op(kernel.body, [&](ir::Op& op) {
    if (op.attributes.flag("persistent") && !op.body().empty()) defer_in(op, kernel);
  });
}

}  // namespace tilewright::cuda
