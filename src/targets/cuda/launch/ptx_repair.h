// A way around a fault of ptxas, seen in CUDA 13.0 and 13.2 for sm_90 and newer: when it fuses two int32 minima or
// maxima into one instruction, it drops the negation of an operand, so max(c, max(b, -a)) becomes max(c, b, a).
//
// NVRTC makes negations and maxima out of much else, such as `i - x` in an unrolled loop or an `if`. So no way of
// writing the source is safe, and the repair is made in the PTX.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tilewright::cuda {

// The PTX with each negation that may reach a minimum or a maximum hidden behind a permutation that moves nothing.
// Nothing if there is no such negation, as in nearly every kernel.
std::optional<std::string> with_negations_hidden(std::string_view ptx);

// CUDA C++ from which NVRTC makes a cubin with this PTX's kernels. It has no other way to take PTX.
std::string source_that_assembles(std::string_view ptx);

}  // namespace tilewright::cuda
