// The passes of the CUDA target, in the order of lower.cpp. Each has its own file, which says what
// it does and why that is safe.
#pragma once

#include "targets/cuda/passes/plan.h"

namespace tilewright::cuda {

using PassSignature = void(ir::Kernel& kernel, const ir::Program& program, Plan& plan);

// Instructions.
PassSignature add_warps;
PassSignature read_annotations;
PassSignature order_blocks;
PassSignature defer_scales;
PassSignature confine_masks;
PassSignature expand_tile_statements;
PassSignature place_fragments;
PassSignature select_gemms;
PassSignature extract_tile_stores;
PassSignature stage_accumulator_stores;
PassSignature fold_clears;
PassSignature choose_storage;

// The schedule.
PassSignature deepen_pipelines;
PassSignature make_persistent;
PassSignature order_last_rows;
PassSignature rotate_loops;
PassSignature place_gemm_waits;
PassSignature specialize_warps;
PassSignature select_copies;
PassSignature bound_parallel_loops;
PassSignature pipeline_loops;
PassSignature launch_dependently;

// Layouts.
PassSignature fold_fragment_views;
PassSignature assign_layouts;
PassSignature defer_joins;
PassSignature order_global_accesses;

// Threads.
PassSignature lower_tile_statements;
PassSignature flatten_on_chip_accesses;
PassSignature budget_registers;
PassSignature number_barriers;
PassSignature defer_stores;
PassSignature split_edge_trips;
PassSignature describe_storage;

// What the aligned variant relies on: that the rows of the tensors that it reads in runs start on 16 bytes.
std::vector<ir::Expr> alignment_requirements(const ir::Program& program);
// Whether the value depends only on the program's scalar parameters.
bool is_known_at_launch(const ir::Expr& value, const ir::Program& program);

}  // namespace tilewright::cuda
