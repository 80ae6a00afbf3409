#include "passes/shared_accesses.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "passes/effects.h"

namespace tilewright::passes {
namespace {

using ir::Expr;
using ir::Op;
using Kind = SharedAccess::Kind;
namespace ops = ir::ops;

bool is_shared(const ir::Region& region) { return region.buffer->space == ir::Space::shared; }
bool is_wait(const Op& op) { return op.is(ops::async_wait) || op.is(ops::gemm_wait) || op.is(ops::bulk_store_wait); }

// The kind of wait that completes this access. A write by the asynchronous proxy has its phase barrier.
const ir::OpInfo* wait_for(const Op& op, size_t region) {
  if (!is_shared(op.regions[region])) return nullptr;
  if (op.is(ops::async_load)) return &ops::async_wait;
  if (!op.info->is_async_proxy || op.info->access_to(region) != ir::Access::read) return nullptr;
  return op.info->scope == ir::Scope::warp ? &ops::gemm_wait : &ops::bulk_store_wait;
}

Kind kind_of(const Op& op, size_t region) {
  if (op.info->access_to(region) == ir::Access::none) {
    const bool is_annotation = op.is(ops::annotate_layout) || op.is(ops::annotate_safe_value);
    return is_annotation || (op.is(ops::barrier_wait) && region > 0) ? Kind::mention : Kind::barrier;
  }
  if (is_wait(op)) return Kind::completion;
  if (op.is(ops::async_load) || op.info->is_async_proxy) return Kind::asynchronous;
  return op.is(ops::atomic) || op.is(ops::atomic_load) || op.is(ops::atomic_store) ? Kind::atomic : Kind::plain;
}

// Zero unless the statement says how much each thread moves.
int64_t bits_moved(const Op& op) {
  if (op.is(ops::store) || op.is(ops::atomic) || op.is(ops::atomic_store)) return op.operands[0].type().bits();
  if (op.is(ops::atomic_load)) return op.results[0].type().bits();
  return op.is(ops::async_load) ? op.attributes.integer("bytes") * 8 : 0;
}

Expr flat_index(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  Expr index = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis) index = index * buffer->shape[axis] + indices[axis];
  return index;
}

// Whether a statement that all of `team` must reach lies in the blocks, outside narrower teams.
bool holds_work_of(const Op& op, ir::Team team) {
  return std::ranges::any_of(op.blocks, [&](const ir::Block& block) {
    return std::ranges::any_of(block, [&](const Op& inner) {
      if (inner.is(ops::team) && threads_of(inner) != team) return false;
      return inner.is(ops::group) || ir::is_team_work(inner) || holds_work_of(inner, team);
    });
  });
}

class WaitLister {
 public:
  void visit(ir::Block& block) {
    for (Op& op : block) {
      if (is_wait(op)) complete(op);
      for (size_t index = 0; index < op.regions.size(); ++index) {
        if (const ir::OpInfo* wait = wait_for(op, index))
          in_flight_[wait->name].insert(ir::storage_of(op.regions[index].buffer));
      }
      const InFlight before = op.blocks.empty() ? InFlight() : in_flight_;
      for (ir::Block& inner : op.blocks) {
        visit(inner);
        if (ir::is_serial_loop(op) && in_flight_ != before) visit(inner);
        // The block may not run, or not on the thread that started the access.
        for (const auto& [wait, buffers] : before) in_flight_[wait].insert(buffers.begin(), buffers.end());
      }
      for (size_t index = 0; index < op.regions.size(); ++index) {
        const ir::Buffer& storage = ir::storage_of(op.regions[index].buffer);
        if (wait_for(op, index) != nullptr) unawaited_.insert(storage);
        if (is_wait(op)) unawaited_.erase(storage);
      }
    }
  }

  std::vector<ir::Buffer> unawaited() const { return {unawaited_.begin(), unawaited_.end()}; }

 private:
  using InFlight = std::map<std::string_view, BufferSet>;  // By the name of the wait.

  void complete(Op& wait) {
    BufferSet& buffers = in_flight_[wait.info->name];
    if (std::ranges::none_of(wait.regions, is_shared)) filled_in_.insert(&wait);
    for (const ir::Buffer& buffer : filled_in_.contains(&wait) ? buffers : BufferSet()) {
      if (std::ranges::count(wait.regions, buffer, &ir::Region::buffer) == 0) wait.regions.push_back(ir::whole(buffer));
    }
    if (wait.attributes.integer("pending") == 0) buffers.clear();
  }

  InFlight in_flight_;
  BufferSet unawaited_;
  std::set<const Op*> filled_in_;
};

}  // namespace

bool touches_shared_memory(const Op& op) {
  bool found = std::ranges::any_of(op.regions, is_shared);
  ir::for_each_expr(op, [&](const Expr& value) {
    found = found || ir::any_node(value, [](const Expr& node) {
              return node->buffer && node->buffer->space == ir::Space::shared;
            });
  });
  return found;
}

bool uses_own_barrier(const Op& op) {
  if (op.is(ops::sync_threads)) return !op.operands.empty();
  for (size_t index = 0; index < op.regions.size(); ++index) {
    if (is_shared(op.regions[index]) && kind_of(op, index) == Kind::barrier) return true;
  }
  return false;
}

bool are_apart(const SharedAccess& first, const SharedAccess& second, FunctionRef<bool(const Narrowing&)> test) {
  return std::ranges::any_of(first.narrowings, [&](const Narrowing& left) {
    return test(left) && std::ranges::any_of(second.narrowings, [&](const Narrowing& right) {
             return test(right) && !left.threads.overlaps(right.threads);
           });
  });
}

std::vector<ir::Buffer> list_awaited_regions(ir::Kernel& kernel) {
  WaitLister lister;
  lister.visit(kernel.body);
  return lister.unawaited();
}

SharedAccesses::SharedAccesses(const ir::Kernel& kernel) : views_(kernel) {
  ir::for_each_op(kernel.body, [&](const Op& op) {
    if (op.is(ops::team) && ir::any_op(op.body(), &uses_own_barrier))
      self_synchronised_teams_.push_back(threads_of(op));
  });
  SharedAccess context{.threads = threads_of(kernel)};
  collect(kernel.body, context, threads_of(kernel));
}

std::vector<Narrowing> SharedAccesses::narrowings_of(const Op& op, ir::Team team) {
  std::vector<Narrowing> narrowings;
  if (op.is(ops::team) && threads_of(op) != team) {
    narrowings.push_back(
        {&op, 0, threads_of(op), true, std::ranges::count(self_synchronised_teams_, threads_of(op)) != 0});
  }
  for (size_t arm = 0; op.is(ops::branch) && arm < 2; ++arm) {
    if (op.blocks[arm].empty()) continue;
    if (const auto threads = view_of(team).threads_where(op.operands[0], arm == 0)) {
      narrowings.push_back({&op, arm, threads->hull, false, ir::any_op(op.blocks[arm], &uses_own_barrier)});
    }
  }
  return narrowings;
}

bool SharedAccesses::admits_barriers(const Op& op, ir::Team team) {
  if (op.is(ops::group) || op.is(ops::parallel) || (op.is(ops::loop) && op.attributes.text("kind") == "vectorized"))
    return false;
  if (op.attributes.flag("uniform")) return true;
  const Variance control = view_of(team).of_control(op);
  if (control == Variance::uniform) return true;
  return !op.is(ops::team) && narrowings_of(op, team).empty() && holds_work_of(op, team);
}

void SharedAccesses::collect(const ir::Block& block, SharedAccess& context, ir::Team team) {
  for (const Op& op : block) {
    collect_own(op, context);
    const auto may_touch = [](const Op& inner) { return touches_shared_memory(inner) || inner.is(ops::call_foreign); };
    if (op.blocks.empty() || !ir::any_op_within(op, may_touch)) continue;
    const std::vector<Narrowing> narrowings = narrowings_of(op, team);
    for (size_t index = 0; index < op.blocks.size(); ++index) {
      SharedAccess inner = context;
      inner.ancestors.push_back(&op);
      if (const auto found = std::ranges::find(narrowings, index, &Narrowing::block); found != narrowings.end()) {
        inner.narrowings.push_back(*found);
        const int64_t first = std::max(context.threads.first, found->threads.first);
        inner.threads = {first, std::max<int64_t>(0, std::min(context.threads.end(), found->threads.end()) - first)};
      }
      collect(op.blocks[index], inner, op.is(ops::team) ? threads_of(op) : team);
    }
  }
}

void SharedAccesses::collect_own(const Op& op, const SharedAccess& context) {
  const auto add = [&](const ir::Buffer& buffer, ir::Access access, Kind kind) -> SharedAccess& {
    SharedAccess& added = accesses_.emplace_back(context);
    added.op = &op;
    added.buffer = buffer;
    added.access = access;
    added.kind = kind;
    return added;
  };
  const auto is_kept_pointer = [](const Expr& value) {
    return value.type() == ir::Scalar::pointer && !value.is(ir::ExprKind::address);
  };
  if (op.is(ops::call_foreign) && std::ranges::any_of(op.operands, is_kept_pointer)) {
    for (const ir::Buffer& buffer : escaped_) add(buffer, ir::Access::update, Kind::escape);
  }
  ir::for_each_expr(op, [&](const Expr& value) {
    ir::for_each_node(value, [&](const Expr& node) {
      if (!node->buffer || node->buffer->space != ir::Space::shared) return;
      if (node.is(ir::ExprKind::address)) {
        add(node->buffer, ir::Access::update, Kind::escape);
        if (std::ranges::count(escaped_, node->buffer) == 0) escaped_.push_back(node->buffer);
        return;
      }
      SharedAccess& load = add(node->buffer, ir::Access::read, Kind::plain);
      load.is_load = true;
      load.element = flat_index(node->buffer, node->operands);
      load.bits = node.type().bits();
    });
  });
  for (size_t index = 0; index < op.regions.size(); ++index) {
    const ir::Region& region = op.regions[index];
    if (!is_shared(region)) continue;
    SharedAccess& access = add(region.buffer, op.info->access_to(index), kind_of(op, index));
    access.bits = bits_moved(op);
    if (access.bits != 0) access.element = flat_index(region.buffer, region.starts);
  }
}

}  // namespace tilewright::passes
