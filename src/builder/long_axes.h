// Indices are int32, but an axis of a tensor may be longer than that counts.
#pragma once

#include "ir/program.h"

namespace tilewright::builder {

// Does the arithmetic of each index into such an axis in 64 bits, through the names that it uses.
//
//   let start = block * 1024             let start_wide = int64(block) * 1024
//   if start + i < n:             =>     if start_wide + int64(i) < n:
//     x[start + i] = 0                     x[start_wide + int64(i)] = 0
//
// So it does with what is measured against that axis's size, with a grid that is made of the size, and with a position
// in a large tensor that is split into coordinates, as in `x[position // n, position % n]`. The names keep their own
// type for every other use. A mutable variable is widened only as it is read.
void widen_indices_of_long_axes(ir::Kernel& kernel);

}  // namespace tilewright::builder
