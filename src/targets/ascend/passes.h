// The passes of lower.cpp. Each has its own file, which says why it is safe.
#pragma once

#include "targets/ascend/lower.h"
#include "targets/ascend/ops.h"

namespace tilewright::ascend {

// These live only between passes.
// owner {buffers}, by their ids: the body of a loop that the author named as the one to change their versions.
inline constexpr ir::OpInfo owner{.name = "ascend.owner", .blocks = 1, .is_pure = true};
// turn [buffers] {count}: the body has the next version of each buffer, and keeps nothing in them from before.
inline constexpr ir::OpInfo turn{.name = "ascend.turn", .has_extra_regions = true, .blocks = 1};
// fence {from, to}: a set and its wait, with an id still to be chosen.
inline constexpr ir::OpInfo fence{.name = "ascend.fence"};

ir::Op make_fence(Pipe from, Pipe to, const ir::Span& span);
// An option of ops.h. The mainline dialect has all of them on by default.
bool is_on(const LoweredKernel& kernel, std::string_view option);
// From `assign_cores` to `split_cores`, a statement may say which core runs it. Both run the others.
std::optional<Core> core_of(const ir::Op& op);
void set_core(ir::Op& op, Core core);
// Of a product's left (0) or right (1) operand, as it is stored.
bool is_flipped(const ir::Op& product, size_t side);
size_t depth_axis(const ir::Op& product, size_t side);
inline bool is_scaled(const ir::Op& op) { return op.is(ops::matmul) && op.regions.size() > 3; }

void assign_memories(LoweredKernel& kernel);
void lower_cube_loops(LoweredKernel& kernel, const ir::Program& program);
void share_rows(LoweredKernel& kernel);
void clear_accumulators(LoweredKernel& kernel);
void lower_vector_work(LoweredKernel& kernel, const ir::Program& program);
void route_through_workspaces(LoweredKernel& kernel, ir::Program& program);
void prepare_scales(LoweredKernel& kernel);
void lower_copies(LoweredKernel& kernel, const ir::Program& program);
void stage_products(LoweredKernel& kernel);
void turn_over_operands(ir::Block& body, const LoweredKernel& kernel, bool wants_packed);
void assign_cores(LoweredKernel& kernel);
void route_to_vector_cores(LoweredKernel& kernel);
void add_versions(LoweredKernel& kernel, bool may_choose);
void insert_hand_offs(LoweredKernel& kernel, const ir::Program& program);
void split_cores(LoweredKernel& kernel, const ir::Program& program);
// Returns the error, and leaves the kernel unusable, if a memory is too small.
std::optional<ir::CompileError> plan_memory(LoweredKernel& kernel);
void insert_flags(LoweredKernel& kernel, const ir::Program& program);

}  // namespace tilewright::ascend
