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
//
// Plain reads need one too, before a bulk copy overwrites what they read. An arrival at a phase barrier does not
// wait for the warp's loads, and a load that queues behind a product's own can be overtaken by the refill.
#include <algorithm>
#include <set>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/insert_proxy_fences.h"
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
    return ir::is_serial_loop(*op) && std::ranges::count(second.ancestors, op) != 0;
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

OpSet find_unfenced_reads(const std::vector<SharedAccess>& accesses) {
  OpSet readers;
  for (const SharedAccess& fill : accesses) {
    if (!is_by_proxy(fill) || !fill.writes()) continue;
    for (const SharedAccess& read : accesses) {
      if (read.access != ir::Access::read || is_by_proxy(read) || read.kind == Kind::completion) continue;
      if (bytes_of(read.buffer).overlaps(bytes_of(fill.buffer)) && (&fill > &read || may_precede(read, fill))) {
        readers.insert(read.op);
      }
    }
  }
  return readers;
}

// Whether the statement may let another thread or the proxy go on, or leaves the block.
bool needs_fence_first(const Op& op) {
  return op.info->is_async_proxy || op.info->scope == ir::Scope::team || op.is(ops::sync_warp) ||
         op.is(ops::barrier_arrive) || ir::is_jump(op);
}

// Products only read shared memory.
bool needs_reads_fenced_first(const Op& op) {
  const auto is_written = [&](const ir::Region& region) {
    return region.buffer->space == ir::Space::shared &&
           op.info->access_to(&region - op.regions.data()) >= ir::Access::write;
  };
  return op.info->is_async_proxy ? std::ranges::any_of(op.regions, is_written) : needs_fence_first(op);
}

void insert_fences(ir::Block& block, const OpSet& accessors, bool (*is_signal)(const Op&)) {
  ir::Block fenced;
  std::optional<ir::Span> unfenced;
  const auto flush = [&] {
    if (unfenced) fenced.push_back(Op(ops::fence_async, {}, {}, {}, *std::exchange(unfenced, std::nullopt)));
  };
  for (Op& op : block) {
    const bool accesses = ir::any_op_within(op, [&](const Op& inner) { return accessors.contains(&inner); });
    if (op.is(ops::fence_async)) unfenced.reset();
    if (op.is(ops::team) || ir::any_op_within(op, is_signal)) {
      flush();
      for (ir::Block& inner : op.blocks) {
        if (accesses) insert_fences(inner, accessors, is_signal);
      }
      // It read something itself, as a condition does. What it does next had to wait for the value.
      if (accessors.contains(&op) && !op.blocks.empty()) unfenced = op.span;
    } else if (accesses) {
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
  insert_fences(kernel.body, find_unfenced_writes(SharedAccesses(kernel).all()), needs_fence_first);
  insert_fences(kernel.body, find_unfenced_reads(SharedAccesses(kernel).all()), needs_reads_fenced_first);
}

}  // namespace tilewright::passes
