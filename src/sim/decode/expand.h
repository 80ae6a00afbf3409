// Gives tile-level code its meaning, by spelling it out as plainly as possible in per-thread statements.
//
// A fragment is one array for the block. A team-wide statement becomes a loop that deals its elements
// out to the team's threads, and `step`s (models/tiles.h) order whatever touches the block's memory.
// Asynchronous copies and products finish at once. Only the resolving of teams is shared with a
// target's lowering, so the two can be tested against each other.
#pragma once

#include "ir/program.h"

namespace tilewright::sim {

void expand_tiles(ir::Kernel& kernel, const ir::Program& program);

}  // namespace tilewright::sim
