// The statements that only CPU lowering uses.
#pragma once

#include "ir/ops.h"

namespace tilewright::cpu::ops {

using enum ir::Access;

// cpu.gemm [a, b, c] (clear) {m, n, k, a_row_stride, a_depth_stride, b_stride, transpose_b, c_stride}.
// The micro-kernel's product of matrices that start at three points. All have one type: float32,
// float64 or int32. Strides are in elements, between the rows as stored. Any further regions are boxes of
// tensors, which may be out of range, to bring into the cache meanwhile.
inline constexpr ir::OpInfo gemm{.name = "cpu.gemm",
                                 .operands = 1,
                                 .regions = 3,
                                 .access = {read, read, update},
                                 .has_extra_regions = true,
                                 .is_pure = true};

// cpu.each_thread {first, count}. The threads run the whole body one after another, and `continue` goes
// on to the next. A variable that the body defines is still visible after it, in each thread.
// It exists only inside loop_over_threads.
inline constexpr ir::OpInfo each_thread{.name = "cpu.each_thread", .blocks = 1, .is_pure = true};

}  // namespace tilewright::cpu::ops
