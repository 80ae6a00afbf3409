#include "targets/cuda/passes/slice.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

class Slicer {
 public:
  Slicer(FunctionRef<bool(const ir::Op&)> is_wanted, const SliceRules& rules) : is_wanted_(is_wanted), rules_(rules) {}

  std::optional<ir::Block> run(const ir::Block& block) {
    for (size_t before = SIZE_MAX; is_possible_ && before != kept_.size();) {
      before = kept_.size();
      mark(block, nullptr);
    }
    return is_possible_ ? std::optional(extract(block)) : std::nullopt;
  }

 private:
  bool is_needed(const ir::Op& op, const ir::Op* loop) const {
    if (op.is(ir::ops::exit_thread) || op.is(ir::ops::launch_wait)) return true;
    if (ir::is_jump(op)) return loop == nullptr || kept_.contains(loop);
    if (op.blocks.empty() &&
        std::ranges::any_of(op.results, [&](const ir::Expr& result) { return variables_.contains(result); }))
      return true;
    if (locals_.empty()) return false;
    const passes::Effects own = passes::effects_of(ir::Op(*op.info, op.regions, op.operands));
    return std::ranges::any_of(own.writes, [&](const ir::Buffer& storage) { return locals_.contains(storage); });
  }

  static bool can_repeat(const ir::Op& op) {
    return ir::is_jump(op) || op.is(ir::ops::let) || op.is(ir::ops::store) || op.is(ir::ops::loop) ||
           op.is(ir::ops::while_loop) || op.is(ir::ops::branch) || op.is(ir::ops::launch_wait);
  }

  void need(const ir::Expr& value) {
    ir::for_each_node(value, [&](const ir::Expr& node) {
      if (node.is(ir::ExprKind::variable)) variables_.insert(node);
      if (node.get() == rules_.foreign_thread_index.get()) is_possible_ = false;
      if (!node->buffer || rules_.stable.contains(ir::storage_of(node->buffer))) return;
      if (node->buffer->space == ir::Space::local && rules_.foreign_thread_index.defined()) {
        locals_.insert(ir::storage_of(node->buffer));
      } else {
        is_possible_ = false;
      }
    });
  }

  // Backwards, so that one sweep follows most chains. Returns whether the block keeps anything.
  bool mark(const ir::Block& block, const ir::Op* loop) {
    bool keeps_any = false;
    for (auto op = block.rbegin(); op != block.rend(); ++op) {
      const auto need_own = [&](const ir::Op& kept) {
        ir::for_each_expr(kept, [&](const ir::Expr& value) { need(value); });
      };
      if (is_wanted_(*op)) {
        if (kept_.insert(&*op).second) ir::for_each_op_within(*op, need_own);
        keeps_any = true;
        continue;
      }
      bool is_kept = is_needed(*op, loop);
      const bool is_loop = ir::is_serial_loop(*op);
      for (const ir::Block& inner : op->blocks) is_kept = mark(inner, is_loop ? &*op : loop) || is_kept;
      if (!is_kept) continue;
      keeps_any = true;
      is_possible_ = is_possible_ && can_repeat(*op);
      if (kept_.insert(&*op).second) need_own(*op);
    }
    return keeps_any;
  }

  ir::Block extract(const ir::Block& block) const {
    ir::Block part;
    for (const ir::Op& op : block) {
      if (!kept_.contains(&op)) continue;
      part.push_back(op);
      for (size_t index = 0; !is_wanted_(op) && index < op.blocks.size(); ++index)
        part.back().blocks[index] = extract(op.blocks[index]);
    }
    return part;
  }

  FunctionRef<bool(const ir::Op&)> is_wanted_;
  const SliceRules& rules_;
  std::set<const ir::Op*> kept_;
  std::set<ir::Expr, ir::ExprOrder> variables_;
  passes::BufferSet locals_;
  bool is_possible_ = true;
};

}  // namespace

std::optional<ir::Block> slice(const ir::Block& block, FunctionRef<bool(const ir::Op&)> is_wanted,
                               const SliceRules& rules) {
  return Slicer(is_wanted, rules).run(block);
}

}  // namespace tilewright::cuda
