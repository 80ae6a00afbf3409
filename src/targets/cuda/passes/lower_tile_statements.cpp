// Replaces every statement that a team shares by the code that each of its threads runs.
#include "ir/combiner.h"
#include "ir/traverse.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/lowering.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tma.h"

namespace tilewright::cuda {
namespace {

ir::Block lower_bulk_copy(const ir::Op& copy, const Place& place, Lowering& lowering) {
  ir::Block block;
  if (copy.regions.size() > 2 && !copy.attributes.flag("expected")) {
    block.push_back(ir::Op(ir::ops::barrier_expect, {copy.regions[2]}, {copied_bytes(copy)}, {}, copy.span));
  }
  ir::append(block, issue_boxes(copy, lowering.plan));
  const std::string note = format("copy {} to {}", copy.regions[0].buffer->name, copy.regions[1].buffer->name);
  const ir::Expr is_issuing = copy.attributes.flag("per_warp") ? ir::equal(lowering.thread % warp_size, 0)
                                                               : lowering.is_in({place.team.first, 1}, place);
  return only(ir::make_group(note, ir::guarded(is_issuing, std::move(block), copy.span), copy.span));
}

// One barrier publishes a whole run of these.
ir::Block lower_barrier_init(const ir::Op& op, bool ends_run, const Place& place, Lowering& lowering) {
  const ir::Buffer& barriers = op.regions[0].buffer;
  const std::vector<int64_t> counts = op.attributes.list("counts");
  ir::Block inits;
  for (int64_t index = 0; index < std::ssize(counts); ++index) {
    const ir::Region barrier = ir::point(barriers, layout::row_major_indices(ir::constant_shape(barriers), index));
    inits.push_back(ir::Op(ops::mbarrier_init, {barrier}, {counts[index]}, {}, op.span));
  }
  if (ends_run && lowering.plan.target.architecture >= 90)
    inits.push_back(ir::Op(ops::mbarrier_init_fence, {}, {}, {}, op.span));
  ir::Block block = ir::guarded(lowering.is_in({place.team.first, 1}, place), std::move(inits), op.span);
  if (ends_run) block.push_back(ir::Op(ir::ops::sync_threads, {}, {}, {}, op.span));
  return block;
}

void mark_ends_of_init_runs(ir::Block& block) {
  for (size_t index = 0; index < block.size(); ++index) {
    for (ir::Block& inner : block[index].blocks) mark_ends_of_init_runs(inner);
    const bool ends_run = index + 1 == block.size() || !block[index + 1].is(ir::ops::barrier_init);
    if (block[index].is(ir::ops::barrier_init) && ends_run) block[index].attributes.set("ends_run", 1);
  }
}

}  // namespace

ir::Buffer Lowering::registers_of(const ir::Buffer& fragment) {
  ir::Buffer& local = registers_[fragment];
  if (!local)
    local = make_temporary(fragment->name, fragment->element, ir::Space::local, {layout_of(fragment).register_count()},
                           fragment->span, fragment->origin);
  return local;
}

ir::Region Lowering::register_at(const ir::Buffer& fragment, const Indices& element) {
  return ir::point(registers_of(fragment), {layout::register_of(layout_of(fragment), element)});
}

ir::Expr Lowering::is_in(const ir::Team& threads, const Place& place) const {
  if (threads.count == 1 && place.team.count > 1) return ir::equal(thread, threads.first);
  ir::Expr condition = ir::boolean(true);
  if (threads.first > place.team.first) condition = threads.first <= thread;
  if (threads.first + threads.count < place.team.first + place.team.count)
    condition = condition && thread < threads.first + threads.count;
  return condition;
}

void lower_tile_statements(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  Lowering lowering(kernel, program, plan);
  mark_ends_of_init_runs(kernel.body);
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (op.is(ir::ops::parallel)) return lower_parallel(op, place, lowering);
    if (op.is(planned::all_reduce)) return lower_all_reduce(op, place, lowering);
    if (op.is(planned::warp_gemm)) return lower_warp_gemm(op, lowering);
    if (op.is(planned::group_gemm)) return lower_group_gemm(op, lowering);
    if (op.is(ir::ops::bulk_copy)) return lower_bulk_copy(op, place, lowering);
    if (op.is(ir::ops::barrier_init)) return lower_barrier_init(op, op.attributes.flag("ends_run"), place, lowering);
    return std::nullopt;
  });

  // What is left is thread-level code on replicated fragments, and the lists of the waits.
  ir::rewrite_accesses(kernel.body, [&](ir::Region region) {
    if (region.buffer->space != ir::Space::fragment) return region;
    return region.is_point() ? lowering.register_at(region.buffer, region.starts)
                             : ir::whole(lowering.registers_of(region.buffer));
  });
  ir::edit_each_op(kernel.body, [](ir::Op& op) {
    if (!op.is(planned::accumulate)) return;
    const ir::Region& partial = op.regions[0];
    op = ir::make_store(partial.buffer, partial.starts,
                        ir::combine(ir::combiner_of(op), ir::load(partial.buffer, partial.starts), op.operands[0]),
                        op.span);
  });
}

}  // namespace tilewright::cuda
