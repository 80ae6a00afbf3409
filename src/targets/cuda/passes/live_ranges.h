// The stretches of a kernel in which a buffer holds a value that matters.
#pragma once

#include "ir/op.h"

namespace tilewright::cuda {

// Statements of one block. The first overwrites the whole buffer, and nothing outside the range can
// see what the range leaves there. So each range, each time it runs, may have storage of its own.
struct LiveRange {
  ir::Block* block = nullptr;
  size_t definition = 0;
  size_t first_use = 0;  // These two equal `definition` if the value is never used.
  size_t last_use = 0;

  ir::Op& at(size_t index) const { return (*block)[index]; }
  bool has_jumps() const;
};

// In program order. Empty unless every access to the storage lies in some range.
std::vector<LiveRange> find_live_ranges(ir::Block& body, const ir::Buffer& storage);

}  // namespace tilewright::cuda
