// An arrival names no phase, and a wait names one only by its parity. These check, from the clocks, that each use of a
// phase barrier falls in the same phase in every schedule. They find nothing in a block that is not checked.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

// For a wait that passes, before it acquires anything: the phase before the one that it sees must be known to be over.
void check_passage(Warp& warp, Lanes lanes, PhaseBarrier& barrier, const Statement& wait);
// For bytes that are announced with no arrival: something must keep the phase open until then.
void note_announcement(Warp& warp, Lanes lanes, PhaseBarrier& barrier, const Statement& announcement);
// The last phase must be known to be over, or it could have taken this arrival.
void note_arrival(const ThreadBlock& owner, PhaseBarrier& barrier, const Warp& warp, Lanes lanes,
                  const Statement& arrival);
// The lane takes part in the running phase, which therefore cannot end before those of `passages` that it knows of.
void follow(const ThreadBlock& owner, std::vector<Passage>& passages, const Warp& warp, int lane);
// The running phase is about to end. Every wait and announcement in it must have been followed.
void check_phase_end(const ThreadBlock& owner, const PhaseBarrier& barrier, const Statement& cause);

}  // namespace tilewright::sim
