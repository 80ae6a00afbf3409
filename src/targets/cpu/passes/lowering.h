// The CPU target's own passes, in the order in which lower.cpp runs them. Each file says why it is safe.
#pragma once

#include "ir/program.h"

namespace tilewright::cpu {

// Completes asynchronous work where it starts, and drops what only tunes a GPU.
void make_synchronous(ir::Kernel& kernel, const ir::Program& program);

// Turns `gemm` into the micro-kernel's call, with copies for the operands that it cannot use in place.
void lower_gemms(ir::Kernel& kernel, const ir::Program& program);

// Turns `reduce` and `scan` into loops.
void lower_reductions(ir::Kernel& kernel, const ir::Program& program);

// Turns `copy`, `fill`, and reducers' statements into loops.
void lower_copies(ir::Kernel& kernel, const ir::Program& program);

// Turns each `parallel` that can tell which thread runs it into thread-level code, and each fragment
// whose threads' copies can differ into a local.
void bind_iterations(ir::Kernel& kernel, const ir::Program& program);

// Turns shuffles and votes into exchanges through shared memory.
void lower_warp_operations(ir::Kernel& kernel, const ir::Program& program);

// Leaves a sequential program for one block: no thread index, teams, barriers or `parallel`.
void loop_over_threads(ir::Kernel& kernel, const ir::Program& program);

// Sets a tile in front of a loop whose every trip would set it to the same.
void hoist_tiles(ir::Kernel& kernel, const ir::Program& program);

// Among a program's disabled optimisations, this keeps each read of a tensor ahead of the stores that follow it.
inline constexpr std::string_view late_tensor_reads = "late_tensor_reads";

// Removes tiles whose readers can as cheaply take the value from where it came.
void forward_tiles(ir::Kernel& kernel, const ir::Program& program);

// Has the micro-kernel in a loop copy the next trip's tiles from their tensors while it multiplies.
void pipeline_copies(ir::Kernel& kernel, const ir::Program& program);

// Merges neighbouring loops of one extent, so that a row is finished while it is in the cache or in registers.
void fuse_loops(ir::Kernel& kernel, const ir::Program& program);

// Lengthens the rows of accumulators that would crowd a few cache sets.
void pad_accumulators(ir::Kernel& kernel, const ir::Program& program);

// Moves the loads that an innermost loop repeats in front of it, and spells out its index arithmetic.
void hoist_invariants(ir::Kernel& kernel, const ir::Program& program);

// Makes the bounds rule explicit for tensors. If the program opts out, it still stays inside them.
void guard_tensors(ir::Kernel& kernel, const ir::Program& program);

// Leaves no value or buffer of a vector type.
void split_vectors(ir::Kernel& kernel, const ir::Program& program);

// Gives each access to a block's own storage one int32 index, and tests it unless it is provably in range.
void guard_tiles(ir::Kernel& kernel, const ir::Program& program);

// Gives innermost loops a second version without the tests that hold from their first trip to their last.
void version_loops(ir::Kernel& kernel, const ir::Program& program);

// Sends long rows of large outputs past the caches.
void stream_stores(ir::Kernel& kernel, const ir::Program& program);

}  // namespace tilewright::cpu
