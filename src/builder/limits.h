// What a program may not exceed. Each is far above real use, and together they bound the depth of
// every recursion in the compiler. docs/language.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilewright::builder::limits {

inline constexpr int expression_depth = 400;
inline constexpr int64_t expression_nodes = 32768;  // Counting a shared part each time it appears.
inline constexpr size_t nesting = 128;
inline constexpr int64_t statements = 200000;
inline constexpr size_t axes = 16;
inline constexpr int64_t tile_elements = int64_t{1} << 22;
inline constexpr int64_t tensor_elements = int64_t{1} << 56;  // So that a size in bits fits in an int64.
inline constexpr int64_t threads = 1024;
inline constexpr int64_t cluster_blocks = 16;
inline constexpr int64_t stages = 64;
inline constexpr int64_t unrolled_trips = 4096;  // A longer loop is not refused, only left rolled.

}  // namespace tilewright::builder::limits
