#include "builder/long_axes.h"

#include <algorithm>
#include <array>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::builder {
namespace {

bool may_exceed_int32(const ir::Expr& extent) {
  return extent.type().bits() > 32 && ir::as_integer(extent).value_or(INT64_MAX) > INT32_MAX;
}

// A remainder or a shift to the right ends a hash, which may mean to wrap.
bool is_widenable(const ir::Expr& value) {
  using enum ir::ExprKind;
  constexpr std::array kinds{add,     subtract, multiply, floor_divide, truncate_divide,
                             minimum, maximum,  negate,   shift_left,   select};
  return value.type() == ir::Scalar::int32 && std::ranges::count(kinds, value->kind) != 0;
}

class IndexWidener {
 public:
  // Backwards, so that a name's uses are seen before its definition.
  void widen_in(ir::Block& block) {
    for (size_t position = block.size(); position-- > 0;) {
      for (ir::Block& inner : block[position].blocks) widen_in(inner);
      ir::Op& op = block[position];
      ir::edit_each_expr(op, [&](const ir::Expr& value) { return with_wide_loads(value); });
      for (ir::Region& region : op.regions) widen_starts(region.buffer, region.starts);
      const auto twin = op.is(ir::ops::let) ? twins_.find(op.results[0]) : twins_.end();
      if (twin == twins_.end() || !twin->second.defined()) continue;
      block.insert(block.begin() + static_cast<ptrdiff_t>(position),
                   ir::make_let(twin->second, widened(op.operands[0]), op.span));
    }
  }

  void note_names(const ir::Block& body) {
    ir::for_each_op(body, [&](const ir::Op& op) {
      if (op.is(ir::ops::let) && (is_widenable(op.operands[0]) || twins_.contains(op.operands[0])))
        twins_.try_emplace(op.results[0]);
    });
  }

 private:
  void widen_starts(const ir::Buffer& buffer, std::vector<ir::Expr>& starts) {
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      if (may_exceed_int32(buffer->shape[axis]) && starts[axis].type().is_signed())
        starts[axis] = widened(starts[axis]);
    }
  }

  ir::Expr with_wide_loads(const ir::Expr& value) {
    return ir::rewrite(value, [&](const ir::Expr& node) {
      if (!node->buffer) return node;
      std::vector<ir::Expr> starts = node->operands;
      widen_starts(node->buffer, starts);
      return ir::with_operands(node, std::move(starts));
    });
  }

  ir::Expr widened(const ir::Expr& value) {
    if (const auto twin = value.is(ir::ExprKind::variable) ? twins_.find(value) : twins_.end(); twin != twins_.end()) {
      if (!twin->second.defined()) twin->second = ir::variable(value->name + "_wide", ir::Scalar::int64);
      return twin->second;
    }
    // In `block * 1024 + offset` with an int64 offset, the product has been converted already.
    const bool is_wide = value.type() == ir::Scalar::int64;
    if (is_wide && value.is(ir::ExprKind::cast) && value.operand(0).type() == ir::Scalar::int32)
      return widened(value.operand(0));
    const bool is_wide_sum = is_wide && (value.is(ir::ExprKind::add) || value.is(ir::ExprKind::subtract));
    if (!is_widenable(value) && !is_wide_sum) return ir::cast(ir::Scalar::int64, value);
    if (value.is(ir::ExprKind::select))
      return ir::select(value.operand(0), widened(value.operand(1)), widened(value.operand(2)));
    if (value.is(ir::ExprKind::negate)) return ir::unary(value->kind, widened(value.operand(0)));
    return ir::binary(value->kind, widened(value.operand(0)), widened(value.operand(1)));
  }

  // For each name that stands for arithmetic, its 64-bit twin once an index has asked for one.
  ir::Substitution twins_;
};

}  // namespace

void widen_indices_of_long_axes(ir::Block& body) {
  IndexWidener widener;
  widener.note_names(body);
  widener.widen_in(body);
}

}  // namespace tilewright::builder
