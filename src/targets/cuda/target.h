#pragma once

#include <cstdint>
#include <string>

#include "support/format.h"

namespace tilewright::cuda {

inline constexpr int64_t warp_size = 32;

struct Target {
  int architecture = 90;  // Compute capability, as major * 10 + minor. At least 80.

  bool is_hopper() const { return architecture == 90; }

  // The most shared memory that one block may ask for.
  int64_t shared_capacity() const {
    constexpr int64_t kibibyte = 1024;
    if (architecture == 90 || architecture / 10 == 10) return 227 * kibibyte;
    return (architecture == 80 || architecture == 87 ? 163 : 99) * kibibyte;
  }
};

// NVRTC's name for it. Hopper's own instructions need the "a".
inline std::string to_string(const Target& target) {
  return format("sm_{}{}", target.architecture, target.is_hopper() ? "a" : "");
}

// The aligned variant may rely on 16-byte-aligned tensors and on the lowered program's `requirements`.
enum class Variant : uint8_t { aligned, general };

}  // namespace tilewright::cuda
