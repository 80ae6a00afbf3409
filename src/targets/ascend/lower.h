// From a traced Ascend program to what each core runs.
#pragma once

#include <map>

#include "ir/program.h"
#include "targets/ascend/chip.h"

namespace tilewright::ascend {

struct Placement {
  Memory memory = Memory::ub;
  int64_t address = 0;        // Of version 0.
  int64_t version_bytes = 0;  // From one version to the next: the buffer's size, padded.
  int64_t versions = 1;
  bool is_fixed = false;  // Its address was given, not planned.
  bool has_given_versions = false;
  bool keeps_contents = false;  // A trip that writes nothing reads the version that was written last.
  ir::Buffer scales;          // Of a tile in L0A or L0B. They have its versions, and an address that follows from its.
  bool holds_scales = false;  // In L1 too they have a layout of their own.
};
using Placements = std::map<ir::Buffer, Placement, ir::BufferOrder>;  // By storage, never by view.

struct LoweredKernel {
  // Its name, grid, indices, buffers, attributes and remarks. Its body is empty.
  ir::Kernel kernel;
  Chip chip = Chip::a3;
  // Scalar statements and those of ops.h from "Tiles" on. A core with nothing to do has none.
  ir::Block cube;
  ir::Block vector;
  Placements placements;
  bool has_threads = false;  // It holds a SIMT function, whose data cache takes part of UB.

  Memory memory_of(const ir::Buffer& buffer) const;  // `global` for what has no placement.
  // The mainline dialect's scalar accesses to a tensor that it writes go past the cache, so cores may share a line.
  bool caches_stores() const { return kernel.attributes.text("dialect") != "mainline"; }
  Capacity capacity(Memory memory) const;
};

struct Lowered {
  ir::Program program;  // The traced one, with the compiler's workspaces appended to its parameters.
  std::vector<LoweredKernel> kernels;
};

bool is_ascend(const ir::Program& program);
Lowered lower(const ir::Program& program);

// The use of one memory, line by line. Empty if the kernel has nothing there.
std::vector<std::string> itemise(const LoweredKernel& kernel, Memory memory);
std::string to_string(const Lowered& lowered);
// For people: each kernel's budget, the compiler's remarks, and a chart of the pipes.
std::string explain(const Lowered& lowered);

}  // namespace tilewright::ascend
