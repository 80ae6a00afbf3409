#include "runtime/size_limits.h"

#include <algorithm>
#include <set>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::runtime {
namespace {

constexpr int deepest_named_size = 10;  // A chain of definitions could otherwise grow exponentially.

bool is_int32_arithmetic(const ir::Expr& value) {
  using enum ir::ExprKind;
  return value.type() == ir::Scalar::int32 &&
         (value.is(add) || value.is(subtract) || value.is(multiply) || value.is(shift_left));
}

class LimitFinder {
 public:
  explicit LimitFinder(const ir::Program& program) : facts_(program, {}) {
    for (const ir::Parameter& parameter : program.parameters) {
      if (!parameter.buffer) (parameter.role == ir::Role::symbol ? symbols_ : scalars_).insert(parameter.variable->id);
    }
  }

  void add_sizes_of(const ir::Buffer& buffer) {
    for (const std::vector<ir::Expr>* sizes : {&buffer->shape, &buffer->strides}) {
      for (const ir::Expr& size : *sizes) add(size, {buffer->span, true});
    }
  }

  void add(const ir::Kernel& kernel) {
    for (const ir::Expr& extent : kernel.grid) add(extent, {kernel.span, true});
    // A kernel under a branch on the arguments has no blocks where the branch is not taken.
    const ir::Expr& columns = kernel.grid[0];
    const bool is_optional = columns.is(ir::ExprKind::select) && ir::is_constant(columns.operand(2), 0);
    add(kernel.body, is_optional ? narrowed(ir::boolean(true), columns.operand(0)) : ir::boolean(true));
    for (const ir::Buffer& buffer : kernel.buffers) add_sizes_of(buffer);
  }

  std::vector<SizeLimit> take() { return std::move(limits_); }

 private:
  struct Use {
    ir::Span span;
    bool is_extent = false;  // Elsewhere, arithmetic may be a hash that means to wrap.
    ir::Expr is_reached = ir::boolean(true);
  };

  bool is_known(const ir::Expr& value, bool allows_scalars) const {
    return !ir::any_node(value, [&](const ir::Expr& node) {
      if (node->buffer || node.is(ir::ExprKind::call) || node.type().lanes != 1) return true;
      if (!node.type().is_boolean() && (!node.type().is_signed() || node.type().bits() < 8)) return true;
      return node.is(ir::ExprKind::variable) && !symbols_.contains(node->id) &&
             !(allows_scalars && scalars_.contains(node->id));
    });
  }

  ir::Expr narrowed(const ir::Expr& is_reached, const ir::Expr& condition) const {
    return is_known(condition, true) ? is_reached && condition : is_reached;
  }

  // A name for a size counts where it is used, since an index into a long axis has left it for a 64-bit twin.
  void add(const ir::Block& block, const ir::Expr& is_reached) {
    for (const ir::Op& op : block) {
      if (op.is(ir::ops::let) && !op.operands[0]->reads_memory) {
        const ir::Expr value = ir::substitute(op.operands[0], names_);
        if (value->depth <= deepest_named_size && is_known(value, true)) {
          names_[op.results[0]] = value;
          continue;
        }
      }
      ir::for_each_expr(op, [&](const ir::Expr& value) { add(value, {op.span, false, is_reached}); });
      for (size_t index = 0; index < op.blocks.size(); ++index) {
        if (!op.is(ir::ops::branch)) {
          add(op.blocks[index], is_reached);
          continue;
        }
        const ir::Expr condition = ir::substitute(op.operands[0], names_);
        add(op.blocks[index], narrowed(is_reached, index == 0 ? condition : !condition));
      }
    }
  }

  void add(const ir::Expr& value, const Use& use) { search(ir::substitute(value, names_), use, false); }

  // Only a whole sum is tested. What its terms pass through on the way does not change it.
  void search(const ir::Expr& value, const Use& use, bool is_term) {
    if (value.is(ir::ExprKind::select)) {
      const ir::Expr& condition = value.operand(0);
      if (!use.is_extent) search(condition, use, false);
      search(value.operand(1), {use.span, use.is_extent, narrowed(use.is_reached, condition)}, false);
      return search(value.operand(2), {use.span, use.is_extent, narrowed(use.is_reached, !condition)}, false);
    }
    const bool is_arithmetic = is_int32_arithmetic(value);
    const bool is_size = is_arithmetic && is_known(value, use.is_extent);
    if (is_size && !is_term) note(value, use);
    for (const ir::Expr& operand : value->operands) search(operand, use, is_size);
  }

  void note(const ir::Expr& size, const Use& use) {
    const auto covers_it = [&](const SizeLimit& limit) {
      return ir::same(limit.size, size) &&
             (ir::is_constant(limit.is_reached, 1) || ir::same(limit.is_reached, use.is_reached));
    };
    if (std::ranges::any_of(limits_, covers_it)) return;
    if (use.is_extent || facts_.range(size).min > INT32_MIN) limits_.push_back({size, use.is_reached, use.span});
  }

  arith::Facts facts_;
  std::set<uint64_t> symbols_;
  std::set<uint64_t> scalars_;
  ir::Substitution names_;
  std::vector<SizeLimit> limits_;
};

}  // namespace

std::vector<SizeLimit> size_limits_of(const ir::Program& program) {
  LimitFinder finder(program);
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) finder.add_sizes_of(parameter.buffer);
  }
  for (const ir::Kernel& kernel : program.kernels) finder.add(kernel);
  return finder.take();
}

}  // namespace tilewright::runtime
