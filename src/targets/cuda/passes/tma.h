// Copies between a tensor and a shared tile, as boxes for the tensor memory accelerator.
#pragma once

#include "targets/cuda/passes/plan.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {

// Whether TMA gives exactly the result of this `copy` or `bulk_copy`.
bool can_use_tma(const ir::Op& copy, const Place& place, const ir::Kernel& kernel, const ir::Program& program,
                 const Plan& plan);

// Whether nothing but this store touches its tensor, so that it may finish at any time.
bool is_only_access(const ir::Op& copy, const ir::Kernel& kernel, const ir::Program& program);
ir::Op wait_for_stores(const ir::Buffer& tile, int64_t pending, bool is_source_only, const ir::Span& span);

int64_t copied_bytes(const ir::Op& copy);

// The TMA instructions that one thread issues for a copy that `can_use_tma`. Adds what the tensor map
// needs to the plan's requirements.
ir::Block issue_boxes(const ir::Op& copy, Plan& plan);

}  // namespace tilewright::cuda
