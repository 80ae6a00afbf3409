// A sound program cannot tell when its asynchronous work happens between the start and the wait, so it may
// all happen at the start. needs_simulator has set aside the programs in which a wait depends on another
// team's progress: here every arrival comes before its wait in program order, and the wait is only a barrier.
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {
namespace {

// A false `assume` must not take a bounds guard away, and guards cost little here.
constexpr std::array without_effect{
    &ir::ops::barrier_init, &ir::ops::barrier_arrive,     &ir::ops::barrier_expect,  &ir::ops::async_commit,
    &ir::ops::async_wait,   &ir::ops::async_arrive,       &ir::ops::bulk_store_wait, &ir::ops::gemm_wait,
    &ir::ops::fence_async,  &ir::ops::set_register_limit, &ir::ops::launch_wait,     &ir::ops::launch_release,
    &ir::ops::assume,       &ir::ops::bulk_store_commit,  &ir::ops::gemm_commit};
constexpr std::array barriers{&ir::ops::sync_threads, &ir::ops::sync_warp, &ir::ops::sync_cluster,
                              &ir::ops::barrier_wait};

ir::Op load_and_store(const ir::Op& op) {
  const ir::Region& source = op.regions[0];
  const ir::Region& destination = op.regions[1];
  const auto moved_as = [&](const ir::Region& side) {
    const ir::Type element = side.buffer->element;
    return element.with_lanes(static_cast<int>(op.attributes.integer("bytes") * 8 / element.scalar_bits()));
  };
  const ir::Type type = moved_as(destination);
  const ir::Expr loaded = ir::reinterpret(type, ir::load(source.buffer, source.starts, moved_as(source)));
  return ir::make_store(destination.buffer, destination.starts, ir::select(op.operands[0], loaded, ir::zero(type)),
                        op.span);
}

}  // namespace

void make_synchronous(ir::Kernel& kernel, const ir::Program& /*program*/) {
  ir::rewrite_ops(kernel.body, [](ir::Op op, ir::Block& out) {
    if (std::ranges::count(without_effect, op.info) != 0) return;
    if (std::ranges::count(barriers, op.info) != 0) {
      out.emplace_back(ir::ops::sync_threads);
    } else if (op.is(ir::ops::async_copy) || op.is(ir::ops::bulk_copy)) {
      out.push_back(ir::Op(ir::ops::copy, {op.regions[0], op.regions[1]}, {}, {}, op.span));
    } else if (op.is(ir::ops::async_load)) {
      out.push_back(load_and_store(op));
    } else if (op.is(ir::ops::group)) {
      ir::append(out, std::move(op.body()));
    } else {
      out.push_back(std::move(op));
    }
  });
}

}  // namespace tilewright::cpu
