// From a lowered program to PTX and machine code, with NVRTC. No GPU is needed.
#pragma once

#include "targets/cuda/emit/emit.h"

namespace tilewright::cuda {

// What ptxas says of one kernel.
struct KernelReport {
  std::string name;
  int64_t registers = 0;    // At entry: `set_register_limit` may raise it later.
  int64_t spill_bytes = 0;  // Stored.
  int64_t stack_bytes = 0;  // Local memory: spills, and arrays with run-time indices.
  // Its notes on lost performance, such as "C7510: wgmma.mma_async instructions are serialized ...".
  std::vector<std::string> notes;
};

struct Binary {
  std::string cubin;
  std::string log;
  std::vector<KernelReport> kernels;  // In the program's order.
};

// `target` is the device that will run the code. Binaries go through the disk cache.
Binary compile_binary(const Source& source, const ir::Options& options, const Target& target);
std::string compile_ptx(const Source& source, const ir::Options& options, const Target& target);

KernelReport parse_ptxas_log(std::string_view log, const std::string& kernel);

}  // namespace tilewright::cuda
