// The instructions of NVIDIA GPUs, as the PTX manual describes them.
#pragma once

#include "sim/models/models.h"

namespace tilewright::sim {

ModelTable tensor_core_models();
ModelTable tensor_copy_models();
ModelTable register_models();

// The most that each thread can have started with. ptxas may choose fewer, so a hang can be missed, but not invented.
int64_t registers_at_entry(const Code& code);

// Where the hardware puts shared address `address` under a swizzle of `width` bytes (16 for none).
constexpr int64_t swizzled(int64_t address, int64_t width) { return address ^ (address >> 7 & (width / 16 - 1)) << 4; }
constexpr bool is_swizzle(int64_t width) { return width == 16 || width == 32 || width == 64 || width == 128; }

}  // namespace tilewright::sim
