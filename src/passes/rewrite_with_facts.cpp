#include "passes/rewrite_with_facts.h"

#include "ir/make.h"

namespace tilewright::passes {

void rewrite_with_facts(ir::Block& block, arith::Facts facts,
                        FunctionRef<void(ir::Op, const arith::Facts&, ir::Block&)> replace) {
  ir::Block rewritten;
  rewritten.reserve(block.size());
  for (ir::Op& op : block) {
    for (size_t index = 0; index < op.blocks.size(); ++index) {
      if (!op.blocks[index].empty()) rewrite_with_facts(op.blocks[index], facts.inside(op, index), replace);
    }
    size_t next = rewritten.size();
    replace(std::move(op), facts, rewritten);
    for (; next < rewritten.size(); ++next) facts.step_over(rewritten[next]);
  }
  block = std::move(rewritten);
}

ir::Expr map_operands(const ir::Expr& value, FunctionRef<ir::Expr(const ir::Expr&, size_t)> replace) {
  std::vector<ir::Expr> operands;
  for (size_t position = 0; position < value->operands.size(); ++position) {
    ir::Expr operand = replace(value.operand(position), position);
    if (operand.get() == value.operand(position).get()) continue;
    if (operands.empty()) operands = value->operands;
    operands[position] = std::move(operand);
  }
  return operands.empty() ? value : ir::with_operands(value, std::move(operands));
}

}  // namespace tilewright::passes
