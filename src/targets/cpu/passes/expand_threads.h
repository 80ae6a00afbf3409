// The second half of loop_over_threads.
#pragma once

#include "passes/effects.h"

namespace tilewright::cpu {

// Turns each `cpu.each_thread` into a loop. Of the variables that they define and of the `private_storage`,
// what outlives one such loop gets an element for each thread.
void expand_threads(ir::Kernel& kernel, passes::BufferSet private_storage);

}  // namespace tilewright::cpu
