// The statements that only CPU lowering uses.
#pragma once

#include "ir/ops.h"

namespace tilewright::cpu {

inline constexpr int64_t cache_line = 64;  // Bytes.

namespace ops {

using enum ir::Access;

// cpu.gemm [a, b, c] (clear) {m, n, k, transpose_a, transpose_b, a_stride, b_stride, c_stride, strip_stride}.
// The micro-kernel's product of matrices that start at three points. All have one type: float32, float64 or int32.
// Strides are in elements, between the rows as stored. With a `strip_stride`, b is stored as strips that far apart,
// each of which has one cache line of every row.
inline constexpr ir::OpInfo gemm{
    .name = "cpu.gemm", .operands = 1, .regions = 3, .access = {read, read, update}, .is_pure = true};
inline constexpr std::array gemm_strides{"a_stride", "b_stride", "c_stride"};

// cpu.move [tensor, tile] (is_wanted, tensor_stride) {rows, lines, row_stride, line_stride}.
// Copies rows that lie inside a tensor to `lines` cache lines each of a tile, widening 16-bit floats if the types
// differ. Strides are in elements. A product follows, which does not touch those lines, and does the work as it goes.
inline constexpr ir::OpInfo move{
    .name = "cpu.move", .operands = 2, .regions = 2, .access = {read, update}, .is_pure = true};

// cpu.stream [tensor, tile]. Copies `stream_bytes` to an aligned place in a tensor, past the caches. Any further points
// are of tensors, may be out of range, and have as many elements brought into the cache.
inline constexpr ir::OpInfo stream{
    .name = "cpu.stream", .regions = 2, .access = {write, read}, .has_extra_regions = true, .is_pure = true};
inline constexpr int stream_bytes = 256;
inline constexpr int stream_alignment = 16;

// cpu.each_thread {first, count}. The threads run the whole body one after another, and `continue` goes
// on to the next. A variable that the body defines is still visible after it, in each thread.
// It exists only inside loop_over_threads.
inline constexpr ir::OpInfo each_thread{.name = "cpu.each_thread", .blocks = 1, .is_pure = true};

}  // namespace ops
}  // namespace tilewright::cpu
