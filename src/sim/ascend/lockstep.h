// Gives the body of a vector function its meaning, as the statements of one thread.
//
// If nothing in it tells the threads apart, one thread does everything. Otherwise they go in lockstep: each statement
// becomes a loop over the active threads, and each variable and local an array with an element for each. That is
// exactly the language's rule, that a team finishes one statement before it starts the next.
#pragma once

#include "ir/op.h"

namespace tilewright::sim::npu {

ir::Block serialise(const ir::Op& function);

}  // namespace tilewright::sim::npu
