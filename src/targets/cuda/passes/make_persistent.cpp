// Launches one block per processor, and lets each loop over the source's blocks.
//
// A block that needs most of a processor's shared memory has it alone, so nothing hides its start and
// its epilogue. In a loop, the producer fills the ring for the next tile during this one's epilogue.
// Blocks are independent and start with undefined storage, so running several in turn is the same.
// Tiles are dealt out in a fixed order, which suits only tiles that all take about as long.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t fewest_processors = 100;  // Of the cards that have wgmma.

bool suits_persistence(ir::Kernel& kernel, const ir::Program& program, const Plan& plan) {
  std::map<ir::Buffer, int64_t, ir::BufferOrder> ring_bytes;
  bool is_even = true;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    const bool steers = op.is(ir::ops::loop) || (op.is(ir::ops::branch) && !op.attributes.flag("confines_mask"));
    if (steers && ir::any_op_within(op, [](const ir::Op& inner) { return inner.is(planned::group_gemm); })) {
      is_even = is_even && is_known_at_launch(place.facts.expand(op.operands[0]), program);
    }
    const ir::Op* loop = place.innermost(ir::ops::loop);
    if (!op.is(ir::ops::copy) || op.regions[1].buffer->space != ir::Space::shared || loop == nullptr) return;
    ring_bytes[op.regions[1].buffer] = ir::byte_count(op.regions[1].buffer) * loop->attributes.integer("stages");
  });
  int64_t bytes = 0;
  for (const auto& [tile, size] : ring_bytes) bytes += size;
  const bool is_alone =
      2 * bytes > plan.target.shared_capacity() || (bytes > 0 && kernel.threads > 2 * warp_group_size);
  const auto is_plain = [](const ir::Op& op) {
    constexpr std::array harmless{&ir::ops::assume,    &ir::ops::atomic,      &ir::ops::sync_threads,
                                  &ir::ops::sync_warp, &ir::ops::fence_async, &ir::ops::bulk_store_wait};
    return op.info->is_pure || op.attributes.flag("expected") || std::ranges::count(harmless, op.info) > 0;
  };
  return is_even && is_alone && contains(kernel.body, planned::group_gemm) &&
         !ir::any_op(kernel.body, [&](const ir::Op& op) { return !is_plain(op); });
}

}  // namespace

void make_persistent(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!program.options.allows("persistence") || !program.options.allows("warp_specialization") ||
      !program.options.allows("tma") || program.tensor_alignment < layout::chunk_bytes ||
      kernel.cluster != std::array<int64_t, 3>{1, 1, 1}) {
    return;
  }
  Indices extents;
  ir::Expr total = 1;
  for (const ir::Expr& extent : kernel.grid)
    total = total * extents.emplace_back(ir::maximum(ir::cast(ir::Scalar::int32, extent), 0));
  if (ir::as_integer(total).value_or(INT32_MAX) <= fewest_processors || !suits_persistence(kernel, program, plan))
    return;

  const ir::Span& span = kernel.span;
  const std::array source = kernel.block_index;
  kernel.block_index = {ir::variable("worker"), ir::variable("block_y"), ir::variable("block_z")};
  const ir::Expr workers = ir::minimum(total, program.processor_count);
  kernel.grid = {workers, 1, 1};

  const ir::Expr turn = ir::variable("turn");
  const ir::Expr tile = ir::variable("tile");
  ir::Block body;
  define_index(tile, turn * workers + kernel.block_index[0], total, body, span);
  ir::Expr below = 1;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    define_index(source[axis], tile / below % extents[axis], extents[axis], body, span);
    below = below * extents[axis];
  }
  // Stores from the compiler's own staging need to finish only before the block exits.
  ir::Block final_waits;
  while (kernel.body.back().is(ir::ops::bulk_store_wait) && !kernel.body.back().regions.empty()) {
    final_waits.push_back(std::move(kernel.body.back()));
    kernel.body.pop_back();
  }
  ir::append(body, std::move(kernel.body));
  kernel.body = only(
      ir::make_loop(turn, (total - kernel.block_index[0] + workers - 1) / workers, std::move(body), "serial", span));
  ir::append(kernel.body, std::move(final_waits));
  kernel.remarks.push_back({span, "one block per processor loops over the grid, so that loads run on between tiles"});
}

}  // namespace tilewright::cuda
