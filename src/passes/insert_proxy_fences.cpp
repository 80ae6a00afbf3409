// Bulk copies and asynchronous products see a thread's plain writes to shared memory only after that
// thread has passed a `fence_async`.
//
//   s[tx] = x                 s[tx] = x
//   sync_threads       =>     fence_async
//   cuda.wgmma [s...]         sync_threads
//                             cuda.wgmma [s...]
//
// The fence goes before the writer next signals another thread, so whichever barrier orders the two
// accesses comes after it. One fence serves all the writes since the last.
#include <algorithm>
#include <set>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/shared_conflicts.h"

namespace tilewright::passes {
namespace {

using ir::Op;
using Kind = SharedAccess::Kind;
namespace ops = ir::ops;

using OpSet = std::set<const Op*>;

bool is_by_proxy(const SharedAccess& access) {
  return access.access != ir::Access::none && access.op->info->is_async_proxy;
}

// For a `second` that comes earlier in the text.
bool may_precede(const SharedAccess& first, const SharedAccess& second) {
  const auto is_common_loop = [&](const Op* op) {
    return (op->is(ops::loop) || op->is(ops::while_loop)) && std::ranges::count(second.ancestors, op) != 0;
  };
  // Buffers of teams that run side by side overlap only once the other team has finished with one.
  return std::ranges::any_of(first.ancestors, is_common_loop) ||
         (first.storage() == second.storage() && are_apart(first, second, [](const Narrowing&) { return true; }));
}

// The statements after which a write is visible to its thread and not yet to the proxy.
OpSet find_unfenced_writes(const std::vector<SharedAccess>& accesses) {
  std::vector<const SharedAccess*> by_proxy;
  for (const SharedAccess& access : accesses) {
    if (is_by_proxy(access)) by_proxy.push_back(&access);
  }
  OpSet writers;
  bool has_async_load = false;
  for (const SharedAccess& write : accesses) {
    if (!write.writes() || is_by_proxy(write)) continue;
    const bool is_followed = std::ranges::any_of(by_proxy, [&](const SharedAccess* other) {
      if (!other->writes() && other->storage() != write.storage()) return false;
      return bytes_of(write.buffer).overlaps(bytes_of(other->buffer)) && (other > &write || may_precede(write, *other));
    });
    if (is_followed && write.kind == Kind::asynchronous) has_async_load = true;
    if (is_followed && write.kind != Kind::asynchronous) writers.insert(write.op);
  }
  // A load that reports to a phase barrier has landed only for those who have waited there.
  for (const SharedAccess& arrival : accesses) {
    if (!has_async_load || !arrival.op->is(ops::async_arrive)) continue;
    for (const SharedAccess& wait : accesses) {
      if (wait.op->is(ops::barrier_wait) && wait.storage() == arrival.storage()) writers.insert(wait.op);
    }
  }
  return writers;
}

// Whether the statement may let another thread or the proxy go on, or leaves the block.
bool needs_fence_first(const Op& op) {
  return op.info->is_async_proxy || op.info->scope == ir::Scope::team || op.is(ops::sync_warp) ||
         op.is(ops::barrier_arrive) || op.is(ops::break_loop) || op.is(ops::continue_loop) || op.is(ops::exit_thread);
}

void insert_fences(ir::Block& block, const OpSet& writers) {
  ir::Block fenced;
  std::optional<ir::Span> unfenced;
  const auto flush = [&] {
    if (unfenced) fenced.push_back(Op(ops::fence_async, {}, {}, {}, *std::exchange(unfenced, std::nullopt)));
  };
  for (Op& op : block) {
    const bool writes = ir::any_op_within(op, [&](const Op& inner) { return writers.contains(&inner); });
    if (op.is(ops::fence_async)) unfenced.reset();
    if (op.is(ops::team) || ir::any_op_within(op, &needs_fence_first)) {
      flush();
      for (ir::Block& inner : op.blocks) {
        if (writes) insert_fences(inner, writers);
      }
    } else if (writes) {
      unfenced = op.span;
    }
    fenced.push_back(std::move(op));
  }
  flush();
  block = std::move(fenced);
}

}  // namespace

void insert_proxy_fences(ir::Kernel& kernel) {
  if (!ir::any_op(kernel.body, [](const Op& op) { return op.info->is_async_proxy; })) return;
  const OpSet writers = find_unfenced_writes(SharedAccesses(kernel).all());
  insert_fences(kernel.body, writers);
}

}  // namespace tilewright::passes
