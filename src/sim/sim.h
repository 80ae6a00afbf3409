// The simulator: runs a program on host memory as a GPU would, and can check it on the way.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "ir/program.h"
#include "runtime/executable.h"

namespace tilewright::sim {

struct Settings {
  // Look for races, missing waits and fences, and uses of unwritten memory. Hangs, and accesses that
  // are out of range or misaligned, raise a CheckError with or without this.
  bool check = false;
  // A larger grid has this many blocks checked. The others are still computed.
  int64_t checked_blocks = 64;
  // The value of the program's `processor_count`. A small one makes persistent blocks take several tiles.
  int processors = 4;
  // The host threads that blocks which are not checked may run on.
  int threads = 1;
  // Zero runs the warps of a block in order. Anything else seeds a random order.
  uint64_t schedule_seed = 0;
  // A kernel is taken to hang once its warps make this many `while` trips with no block finishing.
  int64_t trip_limit = int64_t{1} << 25;
  // Gets each line that the kernel prints, without its newline. By default they go to stdout.
  std::function<void(std::string_view)> print;
  // Gets a line for each kernel of which only some blocks were checked, once. By default it goes to stderr.
  std::function<void(std::string_view)> notify;
  // Is called often during a launch, on the caller's thread. Whatever it throws ends the launch.
  std::function<void()> poll;
};

// Takes a verified tile-level program, or the output of `cuda::lower`: a kernel counts as lowered if
// it has `shared_bytes`. Throws a CompileError for what cannot be simulated, such as foreign code.
// A launch throws a CheckError for a finding and a DeviceError for a failed assertion.
std::unique_ptr<runtime::Executable> load(const ir::Program& program, Settings settings = {});

// Runs `lowered`. Its indices are flat, so one that leaves an axis may stay in the tile. If every block is to be
// checked, `source` therefore runs first, with nothing tested but its indices, and with its writes undone.
std::unique_ptr<runtime::Executable> load_checked(const ir::Program& source, const ir::Program& lowered,
                                                  const Settings& settings);

}  // namespace tilewright::sim
