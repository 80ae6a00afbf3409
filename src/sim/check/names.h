// How findings name threads and elements.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

// "thread 5", "threads 0-31 and 64".
std::string name_threads(const std::vector<int>& threads);
std::vector<int> threads_of(int warp, Lanes lanes);
// "block (1, 0)", with as many coordinates as the grid has.
std::string name_block(const Launch& launch, const std::array<int64_t, 3>& index);
// "thread 5 of block (1, 0)". The only block of a grid goes unnamed.
std::string name_threads(const Warp& warp, Lanes lanes);
// "`tile[3, 7]`", for the element that holds byte `offset` of the place's storage.
std::string name_element(const ThreadBlock& block, const Place& place, int64_t offset);

}  // namespace tilewright::sim
