// The rules that need no knowledge of what is in scope. Each returns the fault, or an empty string.
#pragma once

#include "ir/op.h"

namespace tilewright::ir::rules {

bool is_valid(Type type);
inline bool is_index(Type type) { return type.is_integer() && type.lanes == 1; }

// Of one node, whose operands have passed.
std::string node_fault(const ExprNode& node);

// The counts that the descriptor states, and the kinds of attributes.
std::string form_fault(const Op& op);
// What ops.h says of a statement whose form, expressions and regions have passed.
std::string meaning_fault(const Op& op);

}  // namespace tilewright::ir::rules
