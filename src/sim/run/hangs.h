// The findings about whole blocks.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

enum class Hang : uint8_t {
  deadlock,  // No warp can run.
  spin,      // Warps run, but change nothing.
  endless,   // They change things, but are past the trip limit.
};

[[noreturn]] void report_hang(const Grid& grid, Hang hang);

// For a checked block whose threads have all exited: nothing of it may still be in flight.
void check_exit(ThreadBlock& block);

}  // namespace tilewright::sim
