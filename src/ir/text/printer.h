// The IR as text, which parser.h reads back.
//
//   program scale:
//     argument a: global float32[n, 96] strides [s, 1]
//     symbol n: int32
//     symbol s: int64
//     kernel main(bx in 0..n; tx in 0..128):
//       buffer row: shared float32[96] at 0 align 128
//       copy [a[bx +: 1, 0 +: 96], row]
//       for i in 0..3 {kind="unrolled"}:
//         let x = row[i * 32 + tx % 32] * 2.0
//         y: float32 = shuffle (x, 1, 32, 4294967295_uint32) {mode="xor"}
//         if tx < 32:
//           a[bx, i * 32 + tx] = y
//
// A statement reads `results = name [regions] (operands) {attributes}`, and `let`, stores, `for`,
// `parallel`, `if` and `while` have the sugar above. A region is a whole buffer, a point, or
// `start +: extent` on each axis. Operators are Python's. `1` is an int32 and `1.0` a float32; other
// constants carry a suffix, which an integer may drop beside an operand that gives its type.
// `float16(x)` converts, and `.type` gives the result's type where it is not the obvious one:
// `a.float32x4[i]`, `isnan.bool(x)`, `reinterpret.uint32(x)`.
//
// Names are changed as far as it takes to make them identifiers that are unique in their scope.
// Source positions and remarks are left out. Invalid IR prints too, since that is when it is read.
#pragma once

#include <string>

#include "ir/program.h"

namespace tilewright::ir {

std::string to_string(const Region& region);
// Each line of these ends with a newline.
std::string to_string(const Op& op);
std::string to_string(const Block& block);
std::string to_string(const Kernel& kernel);
std::string to_string(const Program& program);

}  // namespace tilewright::ir
