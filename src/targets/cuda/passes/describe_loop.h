// A parallel loop as layout inference sees it.
#pragma once

#include "layout/inference.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {

// `place` is the loop's own.
layout::Loop describe_loop(ir::Op& loop, const Place& place, const ir::Program& program);

// Whether running an iteration on several threads at once could give another result than running it once.
bool must_run_once(const ir::Op& loop);

// The serial loops around `place` that must be unrolled to make these indices constant.
std::vector<ir::Op*> loops_to_unroll(const std::vector<ir::Expr>& indices, const Place& place);

// The loads and regions of the statement itself, not of its blocks.
void for_each_own_access(const ir::Op& op, FunctionRef<void(const ir::Region&, ir::Access)> visit);

}  // namespace tilewright::cuda
