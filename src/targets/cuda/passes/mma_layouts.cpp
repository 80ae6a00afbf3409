#include "targets/cuda/passes/mma_layouts.h"

#include "support/integer.h"

namespace tilewright::cuda {

int64_t bands_per_warp(int64_t rows, const WarpSplit& split) { return ceil_divide(rows, warp_rows * split.rows); }

int64_t columns_per_warp(int64_t columns, const WarpSplit& split) {
  return round_up(ceil_divide(columns, split.columns), warp_columns);
}

int64_t instruction_columns(int64_t columns, const WarpSplit& split) {
  constexpr int64_t widest = 256;
  const int64_t total = columns_per_warp(columns, split);
  int64_t width = std::min(total, widest);
  while (total % width != 0) width -= warp_columns;
  return width;
}

layout::FragmentLayout accumulator_layout(int64_t rows, int64_t columns, const WarpSplit& split, int64_t first_thread) {
  const int64_t width = columns_per_warp(columns, split);
  return layout::canonical({
      .shape = {rows, columns},
      .threads = {{4, 1, 2}, {8, 0, 1}, {split.rows, 0, warp_rows}, {split.columns, 1, width}},
      .registers = {{2, 1, 1},
                    {2, 0, 8},
                    {width / warp_columns, 1, warp_columns},
                    {bands_per_warp(rows, split), 0, warp_rows * split.rows}},
      .first_thread = first_thread,
  });
}

layout::FragmentLayout left_operand_layout(int64_t rows, int64_t depth, int64_t bits, const WarpSplit& split,
                                           int64_t first_thread) {
  const int64_t packed = 32 / bits;
  return layout::canonical({
      .shape = {rows, depth},
      .threads = {{4, 1, packed}, {8, 0, 1}, {split.rows, 0, warp_rows}, {.extent = split.columns}},
      .registers = {{packed, 1, 1},
                    {2, 0, 8},
                    {depth / (4 * packed), 1, 4 * packed},
                    {bands_per_warp(rows, split), 0, warp_rows * split.rows}},
      .first_thread = first_thread,
  });
}

layout::FragmentLayout right_operand_layout(int64_t columns, int64_t bits, const WarpSplit& split,
                                            int64_t first_thread) {
  const int64_t packed = 32 / bits;
  const int64_t width = columns_per_warp(columns, split);
  return layout::canonical({
      .shape = {step_bits / bits, width * split.columns},
      .threads = {{4, 0, packed}, {8, 1, 1}, {.extent = split.rows}, {split.columns, 1, width}},
      .registers = {{packed, 0, 1}, {2, 0, 4 * packed}, {width / warp_columns, 1, warp_columns}},
      .first_thread = first_thread,
  });
}

}  // namespace tilewright::cuda
