// Ahead-of-time builds.
#pragma once

#include "driver/target.h"
#include "ir/program.h"

namespace tilewright::driver {

// It needs the C library and, for CUDA, NVIDIA's driver. It needs no Tilewright and no compiler.
struct SharedLibrary {
  std::string header;
  std::string binary;
};

// The library exports one function, "<name>_launch". The program has been verified.
SharedLibrary export_library(const ir::Program& program, const Target& target, const std::string& name);

}  // namespace tilewright::driver
