// The meeting point of argument binding and the targets.
#pragma once

#include <cstdint>
#include <span>

namespace tilewright::runtime {

// A checked call.
struct Call {
  // One per parameter of the program, in its order. A tensor's slot holds its address (0 for None).
  // An integer's holds its value, extended to 64 bits. A float's holds its own bits, in the low end.
  std::span<const uint64_t> slots;
  int device = 0;
  void* stream = nullptr;
  std::span<const int64_t> bytes;  // For a simulator: how much memory each slot's tensor spans.
};

// A program that is ready to run somewhere. Any number of threads may launch it at once.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  virtual void launch(const Call& call) = 0;
};

}  // namespace tilewright::runtime
