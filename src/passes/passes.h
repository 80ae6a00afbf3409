// The passes that targets share. Each has its own file, which says why it is safe.
#pragma once

#include "ir/program.h"

namespace tilewright::passes {

// Turns each branch on the thread index that holds team-wide work into a `team`, with any uniform
// part of the condition left as a branch. Refuses team-wide work that only some threads can reach.
void resolve_teams(ir::Kernel& kernel, const ir::Program& program);

// Simplifies every expression under the facts that hold there. Removes decided branches, loops of no
// or one trip, empty statements, unused `let`s and unused buffers. Keeps `assume` and `group`.
void simplify(ir::Kernel& kernel, const ir::Program& program);

// Makes the bounds rule for global memory explicit, per axis, in element loads, stores and atomics,
// and in the `valid` operand of `async_load`. Leaves out each test that it can prove.
void guard_accesses(ir::Kernel& kernel, const ir::Program& program);

// Gives each global element access one index into a one-dimensional view of its tensor. The index is
// an int32 where that provably holds it, and otherwise an int64.
void flatten_global_accesses(ir::Kernel& kernel, const ir::Program& program);

// Widens the contiguous, aligned global and shared accesses of "vectorized" loops to at most 16 bytes,
// staging them in small locals, and leaves the loops "unrolled". Every access has one index by now.
void vectorize(ir::Kernel& kernel, const ir::Program& program);

// Gives every shared buffer an address and sets the kernel's `shared_bytes`. Buffers that are never
// live together overlap. Past `capacity` bytes it throws a SharedMemoryOverflow, itemised by buffer.
struct SharedMemoryOverflow : ir::CompileError {
  explicit SharedMemoryOverflow(const ir::CompileError& error) : ir::CompileError(error) {}
};
void plan_shared_memory(ir::Kernel& kernel, const ir::Program& program, int64_t capacity);

// Orders conflicting shared accesses with `sync_threads`, and adds the fences that asynchronous
// accesses need. Runs after plan_shared_memory, because reuse creates new conflicts.
void insert_barriers(ir::Kernel& kernel, const ir::Program& program);

}  // namespace tilewright::passes
