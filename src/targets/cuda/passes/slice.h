// The part of a block that decides whether some of its statements run, and with which values.
#pragma once

#include "ir/op.h"
#include "passes/effects.h"
#include "support/function_ref.h"

namespace tilewright::cuda {

struct SliceRules {
  passes::BufferSet stable;  // Storage that reads the same whenever the slice runs.
  // If defined, the slice runs on a thread of its own: it cannot use this index, and it recomputes
  // the locals that it needs.
  ir::Expr foreign_thread_index;
};

// The wanted statements with the loops, branches, jumps and values around them, still defining the
// block's own variables. Nothing if they depend on anything else that the block does.
std::optional<ir::Block> slice(const ir::Block& block, FunctionRef<bool(const ir::Op&)> is_wanted,
                               const SliceRules& rules);

}  // namespace tilewright::cuda
