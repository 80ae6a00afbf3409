// A lowered program as one C file that includes no header.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace tilewright::cpu {

// The file exports one of these for each kernel. It runs the block at place[0], place[1], place[2], where place[3] is
// the program's `processor_count`. It returns 0, or else 1 + the index of the assertion that failed.
using BlockFunction = int (*)(const uint64_t* slots, std::byte* arena, const int32_t* place);

inline constexpr int64_t arena_alignment = 64;

struct Assertion {
  std::string message;
  ir::Span span;
};

struct EmittedKernel {
  std::string symbol;
  int64_t arena_bytes = 0;  // For the storage that is too large for the stack.
  std::vector<Assertion> assertions;
};

struct Source {
  std::string text;
  std::vector<EmittedKernel> kernels;
};

Source emit(const ir::Program& lowered);

}  // namespace tilewright::cpu
