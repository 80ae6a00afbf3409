// What a program is compiled for. Where a call runs is decided by its tensors, not by this.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "targets/cuda/target.h"

namespace tilewright::driver {

// What the environment asks of a call. It is read at each call, so that a test can switch it.
struct Mode {
  bool is_checked = false;                   // TILEWRIGHT_CHECK
  std::optional<cuda::Target> architecture;  // TILEWRIGHT_TARGET, if it names one.
  int64_t checked_blocks = 0;                // TILEWRIGHT_CHECK_BLOCKS, or 0 if it is not set.

  static Mode from_environment();
};

struct Target {
  bool is_cuda = false;
  std::optional<cuda::Target> architecture;  // If one was named.
  bool is_ascend = false;
  bool is_named = false;  // By the caller, not by default or by the environment.
};

// Takes "cpu", "ascend", "cuda", "sm_90a" and TVM's spellings of them, such as "llvm" and "cuda -arch=sm_80". "auto" is
// TILEWRIGHT_TARGET if that is set, CUDA if calls are checked or there is a GPU, and otherwise the CPU.
Target parse_target(std::string_view text);

// The named architecture, or else the first GPU's, or else Hopper.
cuda::Target architecture_of(const Target& target, const Mode& mode);

}  // namespace tilewright::driver
