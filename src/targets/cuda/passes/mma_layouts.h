// The fragment layouts that the tensor cores dictate.
//
// `mma` and `wgmma` agree on them: each warp holds bands of 16 rows, and the warps' bands interleave.
// So a product's result is already laid out as the next product's left operand, if that has 16 bits.
#pragma once

#include "targets/cuda/passes/plan.h"

namespace tilewright::cuda {

inline constexpr int64_t warp_rows = 16;
inline constexpr int64_t warp_columns = 8;
inline constexpr int64_t warps_per_group = 4;
inline constexpr int64_t step_bits = 256;  // Of K, in one instruction.

// Of one warp, padded to whole instructions.
int64_t bands_per_warp(int64_t rows, const WarpSplit& split);
int64_t columns_per_warp(int64_t columns, const WarpSplit& split);
// The N of each `wgmma` that covers a warp group's columns.
int64_t instruction_columns(int64_t columns, const WarpSplit& split);

layout::FragmentLayout accumulator_layout(int64_t rows, int64_t columns, const WarpSplit& split, int64_t first_thread);
// `depth` is a whole number of steps.
layout::FragmentLayout left_operand_layout(int64_t rows, int64_t depth, int64_t bits, const WarpSplit& split,
                                           int64_t first_thread);
// One step deep, as (K, N).
layout::FragmentLayout right_operand_layout(int64_t columns, int64_t bits, const WarpSplit& split,
                                            int64_t first_thread);

}  // namespace tilewright::cuda
