// Takes a branch that threads may disagree about apart, so that barriers can stand between its statements.
//
//   if tx < n:                      let taken = tx < n
//     s[tx] = x               =>    if taken: s[tx] = x
//     let y = s[n - 1 - tx]         let y = select(taken, s[n - 1 - tx], 0)
//     out[tx] = y                   if taken: out[tx] = y
#pragma once

#include <set>

#include "passes/uniformity.h"

namespace tilewright::passes {

// Whether no thread in the branch waits for one outside it, which a barrier could hold up.
bool can_predicate(const ir::Op& branch);

// Whether the threads that skip the branch around this statement can go through its control flow too.
bool can_predicate_within(const ir::Op& op, const Uniformity& view);

void predicate_branches(ir::Kernel& kernel, const std::set<const ir::Op*>& branches);

}  // namespace tilewright::passes
