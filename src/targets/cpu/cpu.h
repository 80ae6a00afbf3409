// The CPU target: tile programs as vectorised C, compiled by the system's compiler and run on a thread pool.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ir/program.h"
#include "runtime/c_interface.h"
#include "runtime/executable.h"

namespace tilewright::cpu {

// Why the program cannot run natively: its teams or blocks wait on each other. The three functions
// below take only verified programs for which this gives nothing.
std::optional<std::string> needs_simulator(const ir::Program& program);

// Needs no compiler. The text is the same on every machine.
std::string emit_source(const ir::Program& program);

// Throws a DeviceError if there is no C compiler.
std::unique_ptr<runtime::Executable> compile(const ir::Program& program);

// This target's part of an exported library.
runtime::CLauncher c_launcher(const ir::Program& program);

// The bytes of an exported library, which runs on any processor of this one's family. `kernels`, if there are any, is
// compiled for each width of vectors, with TW_BLOCKS defined as tw_blocks_0, tw_blocks_1 and so on, narrowest first.
std::string link_library(std::string_view source, std::string_view kernels);

struct Description {
  std::string compiler;  // Its path and version. Empty if there is none, and then `problem` says how to get one.
  std::string problem;
  std::string vectors;  // "AVX-512", "AVX2", "SSE2" or "NEON".
  int threads = 1;
};
Description describe();

// The names in `Options::disabled` that mean something to it.
std::span<const std::string_view> optimizations();

}  // namespace tilewright::cpu
