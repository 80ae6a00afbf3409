// Walking and rewriting the IR.
#pragma once

#include <map>

#include "ir/program.h"
#include "support/function_ref.h"

namespace tilewright::ir {

// Parents before children.
void for_each_node(const Expr& root, FunctionRef<void(const Expr&)> visit);
void for_each_op(const Block& block, FunctionRef<void(const Op&)> visit);
void for_each_op_within(const Op& op, FunctionRef<void(const Op&)> visit);  // Itself too.
void edit_each_op(Block& block, FunctionRef<void(Op&)> edit);
// The statement's own operands and region bounds, not those in its blocks.
void for_each_expr(const Op& op, FunctionRef<void(const Expr&)> visit);
void edit_each_expr(Op& op, FunctionRef<Expr(const Expr&)> edit);

bool any_node(const Expr& root, FunctionRef<bool(const Expr&)> test);
bool any_op(const Block& block, FunctionRef<bool(const Op&)> test);
bool any_op_within(const Op& op, FunctionRef<bool(const Op&)> test);
bool uses(const Expr& root, const Expr& variable);
bool uses(const Op& op, const Expr& variable);  // In its blocks too.

// Children before parents. `replace` gets each node with its operands already rewritten.
Expr rewrite(const Expr& root, FunctionRef<Expr(const Expr&)> replace);
void rewrite_exprs(Block& block, FunctionRef<Expr(const Expr&)> replace);
// Children before parents. `replace` appends what stands in the statement's place to the block.
void rewrite_ops(Block& block, FunctionRef<void(Op, Block&)> replace);

using Substitution = std::map<Expr, Expr, ExprOrder>;  // From variables.
Expr substitute(const Expr& root, const Substitution& values);
void substitute(Block& block, const Substitution& values);
// A copy that defines fresh variables, so that it can stand beside the original.
Block clone(const Block& block, Substitution values = {});

// Each load, address and region of a statement tree. A load or an address comes as a point.
void for_each_access(const Op& op, FunctionRef<void(const Region&, Access, const Op&)> visit);
// Replaces the same places. A load or an address must stay a point.
void rewrite_accesses(Block& block, FunctionRef<Region(Region)> replace);

}  // namespace tilewright::ir
