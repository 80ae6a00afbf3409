#include "builder/long_axes.h"

#include <algorithm>
#include <array>
#include <set>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::builder {
namespace {

using ExprSet = std::set<ir::Expr, ir::ExprOrder>;

// A remainder or a shift to the right usually ends a hash, which may mean to wrap. In a coordinate it does not.
enum class Reach : uint8_t { index, coordinate };

bool may_exceed_int32(const ir::Expr& extent) {
  return extent.type().bits() > 32 && ir::as_integer(extent).value_or(INT64_MAX) > INT32_MAX;
}

// A tensor of int32 dynamic sizes is taken to be small, so that its indices stay cheap. An address has 64 bits anyway.
bool is_large(const ir::Buffer& buffer, bool is_address) {
  int64_t room = INT32_MAX;
  for (const ir::Expr& extent : buffer->shape) {
    if (may_exceed_int32(extent) || (is_address && !ir::as_integer(extent))) return true;
    room /= std::max<int64_t>(ir::as_integer(extent).value_or(1), 1);
  }
  return room == 0;
}

bool divides(const ir::Expr& value) {
  return value.is(ir::ExprKind::shift_right) ||
         (value->kind >= ir::ExprKind::floor_divide && value->kind <= ir::ExprKind::truncate_modulo);
}

bool is_index_type(const ir::Expr& value) {
  return value.type() == ir::Scalar::int32 || value.type() == ir::Scalar::int64;
}

bool is_widening_cast(const ir::Expr& value) {
  return value.is(ir::ExprKind::cast) && value.type() == ir::Scalar::int64 &&
         value.operand(0).type() == ir::Scalar::int32;
}

bool is_widenable(const ir::Expr& value, Reach reach) {
  using enum ir::ExprKind;
  constexpr std::array kinds{add,     subtract, multiply, floor_divide, truncate_divide,
                             minimum, maximum,  negate,   shift_left,   select};
  return is_index_type(value) &&
         (std::ranges::count(kinds, value->kind) != 0 || (reach == Reach::coordinate && divides(value)));
}

class IndexWidener {
 public:
  explicit IndexWidener(const ir::Kernel& kernel) {
    for (const ir::Op& op : kernel.body) {
      ir::for_each_access(op, [&](const ir::Region& place, ir::Access, const ir::Op&) { note_sizes(place.buffer); });
    }
    ir::for_each_op(kernel.body, [&](const ir::Op& op) {
      if (!op.is(ir::ops::let) || !is_index_type(op.operands[0])) return;
      const ir::Expr& value = op.operands[0];
      if (is_size(value)) sizes_.insert(op.results[0]);
      names_[op.results[0]] = {value, {may_wrap(value, Reach::index), may_wrap(value, Reach::coordinate)}};
    });
  }

  // Backwards, so that a name's uses are seen before its definition.
  void widen_in(ir::Block& block) {
    for (size_t position = block.size(); position-- > 0;) {
      for (ir::Block& inner : block[position].blocks) widen_in(inner);
      ir::Op& op = block[position];
      ir::edit_each_expr(op, [&](const ir::Expr& value) { return with_wide_parts(value); });
      for (ir::Region& region : op.regions) widen_starts(region.buffer, region.starts, false);
      const auto name = op.is(ir::ops::let) ? names_.find(op.results[0]) : names_.end();
      if (name == names_.end()) continue;
      ir::Block twins;
      for (const Reach reach : {Reach::index, Reach::coordinate}) {
        const ir::Expr& twin = name->second.twins[static_cast<size_t>(reach)];
        if (twin.defined()) twins.push_back(ir::make_let(twin, widened(op.operands[0], reach), op.span));
      }
      block.insert(block.begin() + static_cast<ptrdiff_t>(position), twins.begin(), twins.end());
    }
  }

  // The range of a block's index follows from this, and `(m * n + 1023) // 1024` in 32 bits would make it too short.
  ir::Expr grid_extent(const ir::Expr& extent) {
    const auto is_narrow_size = [&](const ir::Expr& node) { return node.type().bits() == 32 && sizes_.contains(node); };
    return ir::any_node(extent, is_narrow_size) ? widened(extent, Reach::index) : extent;
  }

 private:
  struct Name {
    ir::Expr value;
    std::array<bool, 2> may_wrap{};  // These two are by reach.
    std::array<ir::Expr, 2> twins;   // In 64 bits, once an index has asked for one.
  };

  void note_sizes(const ir::Buffer& buffer) {
    for (const ir::Expr& extent : buffer->shape) {
      if (!may_exceed_int32(extent) || !sizes_.insert(extent).second) continue;
      longest_ = std::max(longest_, ir::as_integer(extent).value_or(0));
      // The size of a flattened matrix, as the program spells it.
      const ir::Expr narrow =
          ir::rewrite(extent, [](const ir::Expr& node) { return is_widening_cast(node) ? node.operand(0) : node; });
      if (!narrow.is(ir::ExprKind::variable)) sizes_.insert(narrow);
    }
  }

  // Whether it is the size of a long axis, give or take something.
  bool is_size(const ir::Expr& value) const {
    if (const auto number = ir::as_integer(value)) return *number > INT32_MAX && *number <= longest_;
    const bool is_near = value.is(ir::ExprKind::add) || value.is(ir::ExprKind::subtract) || is_widening_cast(value);
    return sizes_.contains(value) || (is_near && is_size(value.operand(0)));
  }

  // Whether 32-bit arithmetic lies within reach.
  bool may_wrap(const ir::Expr& value, Reach reach) const {
    if (value.is(ir::ExprKind::variable)) {
      const auto name = names_.find(value);
      return name != names_.end() && name->second.may_wrap[static_cast<size_t>(reach)];
    }
    if (is_widening_cast(value)) return may_wrap(value.operand(0), reach);
    return is_widenable(value, reach) &&
           (value.type() == ir::Scalar::int32 ||
            std::ranges::any_of(value->operands, [&](const ir::Expr& operand) { return may_wrap(operand, reach); }));
  }

  void find_dividends(const ir::Expr& value, ExprSet& seen, ExprSet& found) const {
    if (!may_wrap(value, Reach::coordinate) || !seen.insert(value).second) return;
    if (value.is(ir::ExprKind::variable)) return find_dividends(names_.at(value).value, seen, found);
    if (divides(value) && may_wrap(value.operand(0), Reach::index)) found.insert(value.operand(0));
    for (const ir::Expr& operand : value->operands) find_dividends(operand, seen, found);
  }

  // Whether two of them are taken out of one number.
  bool are_coordinates(const std::vector<ir::Expr>& starts) const {
    ExprSet earlier;
    for (const ir::Expr& start : starts) {
      ExprSet seen;
      ExprSet dividends;
      find_dividends(start, seen, dividends);
      earlier.merge(dividends);
      if (!dividends.empty()) return true;
    }
    return false;
  }

  void widen_starts(const ir::Buffer& buffer, std::vector<ir::Expr>& starts, bool is_address) {
    const bool is_split = starts.size() > 1 && is_large(buffer, is_address) && are_coordinates(starts);
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      if ((is_split || may_exceed_int32(buffer->shape[axis])) && starts[axis].type().is_signed())
        starts[axis] = widened(starts[axis], is_split ? Reach::coordinate : Reach::index);
    }
  }

  // As in `index < n`, `n - start` and `min(end, n)`.
  bool measures_against_size(const ir::Expr& node) const {
    using enum ir::ExprKind;
    const bool keeps_type = node.type() == ir::Scalar::int64 && (node.is(subtract) || node.is(minimum));
    return (ir::is_comparison(node->kind) || keeps_type) && is_index_type(node.operand(0)) &&
           (is_size(node.operand(0)) || is_size(node.operand(1)));
  }

  ir::Expr with_wide_parts(const ir::Expr& value) {
    return ir::rewrite(value, [&](const ir::Expr& node) {
      if (!sizes_.empty() && measures_against_size(node))
        return ir::binary(node->kind, widened(node.operand(0), Reach::index), widened(node.operand(1), Reach::index));
      if (!node->buffer) return node;
      std::vector<ir::Expr> starts = node->operands;
      widen_starts(node->buffer, starts, node.is(ir::ExprKind::address));
      return ir::with_operands(node, std::move(starts));
    });
  }

  ir::Expr widened(const ir::Expr& value, Reach reach) {
    if (!may_wrap(value, reach)) return ir::cast(ir::Scalar::int64, value);
    if (value.is(ir::ExprKind::variable)) {
      ir::Expr& twin = names_.at(value).twins[static_cast<size_t>(reach)];
      if (!twin.defined()) twin = ir::variable(value->name + "_wide", ir::Scalar::int64);
      return twin;
    }
    const auto operand = [&](size_t index) { return widened(value.operand(index), reach); };
    if (value.is(ir::ExprKind::cast)) return operand(0);
    if (value.is(ir::ExprKind::select)) return ir::select(value.operand(0), operand(1), operand(2));
    if (value.is(ir::ExprKind::negate)) return ir::unary(value->kind, operand(0));
    return ir::binary(value->kind, operand(0), operand(1));
  }

  std::map<ir::Expr, Name, ir::ExprOrder> names_;
  ExprSet sizes_;
  int64_t longest_ = 0;  // Of the constant ones.
};

}  // namespace

void widen_indices_of_long_axes(ir::Kernel& kernel) {
  IndexWidener widener(kernel);
  widener.widen_in(kernel.body);
  for (ir::Expr& extent : kernel.grid) extent = widener.grid_extent(extent);
}

}  // namespace tilewright::builder
