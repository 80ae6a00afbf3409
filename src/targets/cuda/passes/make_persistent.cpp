// Launches one block per processor, and lets each loop over the source's blocks.
//
// A block that needs most of a processor's shared memory or registers has it alone, so nothing hides
// its start and its epilogue. In a loop, the producer fills the rings for the next tile during this
// one's epilogue. Blocks are independent and start with undefined storage, so running several in turn
// is the same.
//
// Tiles are dealt out in a fixed order, so they must all take about as long. Where the work grows along
// the grid's columns, as in causal attention, each column is paired with its mirror image to even it out.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/footprint.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t fewest_processors = 100;  // Of the cards that have wgmma.

// Along what the number of products differs between blocks.
struct Unevenness {
  bool by_column = false;
  bool otherwise = false;
};

Unevenness find_unevenness(ir::Kernel& kernel, const ir::Program& program) {
  Unevenness found;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if ((!op.is(ir::ops::loop) && !op.is(ir::ops::branch)) ||
        !ir::any_op_within(op, [](const ir::Op& inner) { return inner.is(planned::group_gemm); })) {
      return;
    }
    const ir::Expr control = place.facts.expand(op.operands[0]);
    const bool is_by_column =
        op.is(ir::ops::loop) && is_known_at_launch(ir::substitute(control, {{kernel.block_index[0], 0}}), program);
    if (!is_known_at_launch(control, program)) (is_by_column ? found.by_column : found.otherwise) = true;
  });
  return found;
}

bool runs_alone(const Footprint& found, const ir::Kernel& kernel, const Plan& plan) {
  return 2 * (found.ring_bytes + found.single_bytes) > plan.target.shared_capacity() ||
         2 * (found.registers + registers_for_scalars) * kernel.threads > registers_per_processor;
}

// Nothing in it waits for other blocks or leaves early. Nor does it manage its own barriers, which would
// not keep the end of one block apart from the start of the next.
bool can_repeat(const ir::Block& body, const ir::Options& options) {
  constexpr std::array harmless{&ir::ops::assume,    &ir::ops::atomic,      &ir::ops::sync_threads,
                                &ir::ops::sync_warp, &ir::ops::fence_async, &ir::ops::bulk_store_wait};
  return options.implicit_barriers && !ir::any_op(body, [&](const ir::Op& op) {
           if (op.is(ir::ops::sync_threads) && !op.operands.empty()) return true;
           return !op.info->is_pure && !op.attributes.flag("expected") && std::ranges::count(harmless, op.info) == 0;
         });
}

// Stores from the compiler's own staging need to finish only before the block exits.
ir::Block take_final_waits(ir::Block& body) {
  ir::Block waits;
  for (; body.back().is(ir::ops::bulk_store_wait) && !body.back().regions.empty(); body.pop_back())
    waits.push_back(std::move(body.back()));
  return waits;
}

// Runs `body` for a column and its mirror image, or once if they are the same.
ir::Block with_mirror(const ir::Expr& column, const ir::Expr& pair, const ir::Expr& columns, ir::Block body,
                      const ir::Span& span) {
  const ir::Expr side = ir::variable("side");
  ir::Block block;
  define_index(column, ir::select(ir::equal(side, 0), pair, columns - 1 - pair), columns, block, span);
  ir::append(block, std::move(body));
  return only(ir::make_loop(side, ir::minimum(columns - 2 * pair, 2), std::move(block), "serial", span));
}

}  // namespace

void make_persistent(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!program.options.allows("persistence") || !program.options.allows("warp_specialization") ||
      !program.options.allows("tma") || program.tensor_alignment < layout::chunk_bytes ||
      kernel.cluster != std::array<int64_t, 3>{1, 1, 1} || !can_repeat(kernel.body, program.options)) {
    return;
  }
  const Footprint found = footprint_of(kernel, program, plan);
  if (found.ring_bytes == 0 || found.registers == 0 || !runs_alone(found, kernel, plan)) return;
  const Unevenness varies = find_unevenness(kernel, program);
  if (varies.otherwise) return;

  Indices extents;
  for (const ir::Expr& extent : kernel.grid) extents.push_back(ir::maximum(ir::cast(ir::Scalar::int32, extent), 0));
  const ir::Expr columns = extents[0];
  if (varies.by_column) extents[0] = (columns + 1) / 2;
  const ir::Expr total = extents[0] * extents[1] * extents[2];
  // With few rounds, the hardware's own dealing of uneven tiles does better than pairs.
  if (ir::as_integer(total).value_or(INT32_MAX) <= fewest_processors * (varies.by_column ? 8 : 1)) return;

  const ir::Span& span = kernel.span;
  std::array indices = kernel.block_index;
  ir::Block final_waits = take_final_waits(kernel.body);
  if (varies.by_column) {
    indices[0] = ir::variable("pair");
    kernel.body = with_mirror(kernel.block_index[0], indices[0], columns, std::move(kernel.body), span);
  }
  const ir::Expr workers = ir::minimum(total, program.processor_count);
  kernel.block_index = {ir::variable("worker"), ir::variable("block_y"), ir::variable("block_z")};
  kernel.grid = {workers, 1, 1};

  const ir::Expr turn = ir::variable("turn");
  const ir::Expr tile = ir::variable("tile");
  ir::Block body;
  define_index(tile, turn * workers + kernel.block_index[0], total, body, span);
  ir::Expr below = 1;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    define_index(indices[axis], tile / below % extents[axis], extents[axis], body, span);
    below = below * extents[axis];
  }
  for (ir::Op& op : kernel.body) {
    // order_blocks joins the first two indices again. With run-time extents, the simplifier cannot see that.
    if (!op.attributes.flag("is_block_rank")) continue;
    op.operands[0] = ir::is_constant(extents[2], 1) ? tile : tile % (extents[0] * extents[1]);
  }
  ir::append(body, std::move(kernel.body));
  kernel.body = only(
      ir::make_loop(turn, (total - kernel.block_index[0] + workers - 1) / workers, std::move(body), "serial", span));
  kernel.body.front().attributes.set("persistent", 1);
  // A second slot lets the next block's single loads start before this block is done with its own.
  constexpr int64_t barrier_bytes = 1024;
  if (found.shared_bytes() + found.single_bytes + barrier_bytes <= plan.target.shared_capacity()) {
    kernel.body.front().attributes.set("ring_slots", 2);
  }
  ir::append(kernel.body, std::move(final_waits));
  plan.memory_users.insert("persistence");
  kernel.remarks.push_back({span, "one block per processor loops over the grid, so that loads run on between tiles"});
}

}  // namespace tilewright::cuda
