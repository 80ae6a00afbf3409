#include "ir/traverse.h"

#include <algorithm>

#include "ir/make.h"

namespace tilewright::ir {

void for_each_node(const Expr& root, FunctionRef<void(const Expr&)> visit) {
  visit(root);
  for (const Expr& operand : root->operands) for_each_node(operand, visit);
}

void for_each_op(const Block& block, FunctionRef<void(const Op&)> visit) {
  for (const Op& op : block) for_each_op_within(op, visit);
}

void for_each_op_within(const Op& op, FunctionRef<void(const Op&)> visit) {
  visit(op);
  for (const Block& block : op.blocks) for_each_op(block, visit);
}

void edit_each_op(Block& block, FunctionRef<void(Op&)> edit) {
  for (Op& op : block) {
    edit(op);
    for (Block& inner : op.blocks) edit_each_op(inner, edit);
  }
}

void for_each_expr(const Op& op, FunctionRef<void(const Expr&)> visit) {
  for (const Region& region : op.regions) {
    for (const Expr& start : region.starts) visit(start);
    for (const Expr& extent : region.extents) visit(extent);
  }
  for (const Expr& operand : op.operands) visit(operand);
}

void edit_each_expr(Op& op, FunctionRef<Expr(const Expr&)> edit) {
  for (Region& region : op.regions) {
    for (Expr& start : region.starts) start = edit(start);
    for (Expr& extent : region.extents) extent = edit(extent);
  }
  for (Expr& operand : op.operands) operand = edit(operand);
}

bool any_node(const Expr& root, FunctionRef<bool(const Expr&)> test) {
  return test(root) ||
         std::ranges::any_of(root->operands, [&](const Expr& operand) { return any_node(operand, test); });
}

bool any_op(const Block& block, FunctionRef<bool(const Op&)> test) {
  return std::ranges::any_of(block, [&](const Op& op) { return any_op_within(op, test); });
}

bool any_op_within(const Op& op, FunctionRef<bool(const Op&)> test) {
  return test(op) || std::ranges::any_of(op.blocks, [&](const Block& block) { return any_op(block, test); });
}

bool uses(const Expr& root, const Expr& variable) {
  return any_node(root, [&](const Expr& node) { return node.get() == variable.get(); });
}

bool uses(const Op& op, const Expr& variable) {
  return any_op_within(op, [&](const Op& inner) {
    bool found = false;
    for_each_expr(inner, [&](const Expr& value) { found = found || uses(value, variable); });
    return found;
  });
}

Expr rewrite(const Expr& root, FunctionRef<Expr(const Expr&)> replace) {
  std::vector<Expr> operands;  // Stays empty until one changes, so that untouched trees are shared.
  for (size_t index = 0; index < root->operands.size(); ++index) {
    Expr operand = rewrite(root.operand(index), replace);
    if (operand.get() == root.operand(index).get()) continue;
    if (operands.empty()) operands = root->operands;
    operands[index] = std::move(operand);
  }
  if (operands.empty()) return replace(root);
  Expr rebuilt = with_operands(root, operands);
  // Folding may leave just an operand, which has had its turn.
  const bool is_operand =
      std::ranges::any_of(operands, [&](const Expr& operand) { return operand.get() == rebuilt.get(); });
  return is_operand ? rebuilt : replace(rebuilt);
}

void rewrite_exprs(Block& block, FunctionRef<Expr(const Expr&)> replace) {
  edit_each_op(block, [&](Op& op) { edit_each_expr(op, [&](const Expr& value) { return rewrite(value, replace); }); });
}

void rewrite_ops(Block& block, FunctionRef<void(Op, Block&)> replace) {
  Block rewritten;
  rewritten.reserve(block.size());
  for (Op& op : block) {
    for (Block& inner : op.blocks) rewrite_ops(inner, replace);
    replace(std::move(op), rewritten);
  }
  block = std::move(rewritten);
}

Expr substitute(const Expr& root, const Substitution& values) {
  if (root.is(ExprKind::variable)) {
    const auto found = values.find(root);
    return found == values.end() ? root : found->second;
  }
  std::vector<Expr> operands;
  for (size_t index = 0; index < root->operands.size(); ++index) {
    Expr operand = substitute(root.operand(index), values);
    if (operand.get() == root.operand(index).get()) continue;
    if (operands.empty()) operands = root->operands;
    operands[index] = std::move(operand);
  }
  return operands.empty() ? root : with_operands(root, std::move(operands));
}

void substitute(Block& block, const Substitution& values) {
  edit_each_op(block,
               [&](Op& op) { edit_each_expr(op, [&](const Expr& value) { return substitute(value, values); }); });
}

Block clone(const Block& block, Substitution values) {
  Block copy = block;
  edit_each_op(copy, [&](Op& op) {
    for (Expr& result : op.results) {
      const Expr fresh = variable(result->name, result.type());
      values[result] = fresh;
      result = fresh;
    }
    edit_each_expr(op, [&](const Expr& value) { return substitute(value, values); });
  });
  return copy;
}

void for_each_access(const Op& op, FunctionRef<void(const Region&, Access, const Op&)> visit) {
  for_each_op_within(op, [&](const Op& inner) {
    for_each_expr(inner, [&](const Expr& value) {
      for_each_node(value, [&](const Expr& node) {
        if (!node->buffer) return;
        visit(point(node->buffer, node->operands), node.is(ExprKind::load) ? Access::read : Access::update, inner);
      });
    });
    for (size_t index = 0; index < inner.regions.size(); ++index) {
      visit(inner.regions[index], inner.info->access_to(index), inner);
    }
  });
}

void rewrite_accesses(Block& block, FunctionRef<Region(Region)> replace) {
  rewrite_exprs(block, [&](const Expr& node) {
    if (!node->buffer) return node;
    Region place = replace(point(node->buffer, node->operands));
    return node.is(ExprKind::load) ? load(std::move(place.buffer), std::move(place.starts), node.type())
                                   : address(std::move(place.buffer), std::move(place.starts));
  });
  edit_each_op(block, [&](Op& op) {
    for (Region& region : op.regions) region = replace(std::move(region));
  });
}

}  // namespace tilewright::ir
