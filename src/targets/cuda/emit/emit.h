// From the lowered form of ops.h to CUDA C++.
#pragma once

#include "ir/program.h"
#include "targets/cuda/emit/signature.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

struct Source {
  std::string text;
  std::vector<Signature> kernels;  // One per kernel of the program.
  bool needs_headers = false;      // Pasted source asks for the toolkit's.
};

// `target` is the device that will run the code, which may be newer than the one it was lowered for.
Source emit(const ir::Program& lowered, const Target& target);

}  // namespace tilewright::cuda
