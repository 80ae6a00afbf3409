// The worker threads that run blocks.
#pragma once

#include <cstdint>

#include "support/function_ref.h"

namespace tilewright::cpu {

// TILEWRIGHT_NUM_THREADS, or else the number of processors that the calling thread may run on.
int thread_count();

// Calls `work` on ranges that cover 0 to count - 1, on at most `threads` threads of which the caller is one, and
// returns when all are done. Ranges are handed out in order. `work` must not throw. Any number of threads may call this
// at once, and so may the child of a fork.
void run_in_parallel(int64_t count, int threads, FunctionRef<void(int64_t first, int64_t end)> work);

}  // namespace tilewright::cpu
