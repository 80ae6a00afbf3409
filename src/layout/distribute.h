// Choosing the digits that nothing else has decided.
#pragma once

#include "layout/fragment_layout.h"

namespace tilewright::layout {

struct Preference {
  int contiguous_axis = no_axis;  // Neighbouring threads should walk along it. The last axis by default.
  int64_t vector_width = 1;       // The most neighbouring elements that one thread should take.
  bool keeps_replicas = false;    // Replica digits stay as they are, rather than taking a share of the work.
  bool forbids_replicas = false;  // Threads that are left over become padding instead.
};

// Adds digits until every element has a place, using the replica digits first and registers for the
// rest. Registers that hold only padding are dropped. Nothing if the given digits overlap.
std::optional<FragmentLayout> complete(FragmentLayout partial, const Preference& preference);

// A layout from scratch: coalesced, and with as few registers as the team allows.
FragmentLayout distribute(const std::vector<int64_t>& shape, const Team& team, const Preference& preference);

}  // namespace tilewright::layout
