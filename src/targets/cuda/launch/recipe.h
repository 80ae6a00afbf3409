// All that launches need of a lowered program. It is kept on disk, so that a new process runs no passes.
#pragma once

#include "support/function_ref.h"
#include "targets/cuda/emit/emit.h"
#include "targets/cuda/lower.h"

namespace tilewright::cuda {

struct Recipe {
  ir::Program outline;              // The lowered program without its kernels' code, its spans or its exact names.
  std::vector<int64_t> alignments;  // For each parameter, the bytes that its address must be a multiple of.
  Source source;                    // For a plain grid. Only the first line has an origin.
};

Recipe make_recipe(const ir::Program& lowered, const Target& target);

// The same through the disk cache. `lower` gives that variant of `program`, and is called only if the cache lacks it.
Recipe cached_recipe(const ir::Program& program, const Target& target, Variant variant,
                     FunctionRef<const ir::Program&()> lower);

}  // namespace tilewright::cuda
