// The two statements that are left of tile-level code once decode/expand.h has been over it.
#pragma once

#include "ir/op.h"
#include "sim/machine/code.h"

namespace tilewright::sim {

struct ThreadBlock;

// step {required}. The implicit order between a team's statements.
//
// Threads stop here. Once all of a team's threads have stopped at some step, those at the earliest one
// go on. The team thus moves like one wide warp, and needs no proof that its control flow is uniform.
inline constexpr ir::OpInfo step{.name = "sim.step", .scope = ir::Scope::team};
// product [a corner, b corner, c corner] (clear) {m, n, k, transpose_a, transpose_b}. A whole `gemm`, by one thread.
inline constexpr ir::OpInfo product{.name = "sim.product",
                                    .operands = 1,
                                    .regions = 3,
                                    .access = {ir::Access::read, ir::Access::read, ir::Access::update}};

// Lets the threads go on at each step that their whole team is ready for. Returns whether there was one.
bool finish_steps(ThreadBlock& block);
// The way out when the rest of a team is blocked, waiting for the very threads that wait for it.
// Only `required` steps, those of team-wide statements, are never left early.
bool leave_step_early(ThreadBlock& block);

}  // namespace tilewright::sim
