// What other models need of barriers and queues.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

// Lets go the warps at every barrier that is now complete. For after an arrival or an exit.
void open_gates(ThreadBlock& block);

// The initialised barrier that one lane names at `place`, in the lane's own block.
PhaseBarrier& find_phase_barrier(Warp& warp, int lane, const Place& place);
// Counts `bytes` of a bulk load as landed, after its writes have been made.
void land_bytes(Warp& warp, int lane, PhaseBarrier& barrier, int64_t bytes, const Statement& copy);

// Data moves when asynchronous work starts. The checker goes on treating it as in flight until a wait covers it.
void start_work(Warp& warp, Channel channel, const Statement& statement, int lane);
void close_group(Warp& warp, Channel channel);

}  // namespace tilewright::sim
