#pragma once

#include "ir/program.h"

namespace tilewright::passes {

// For targets that cannot compile CUDA source. Replaces each call to one of CUDA's own functions by
// statements with the same meaning, and refuses any other foreign call by name.
void resolve_foreign_calls(ir::Kernel& kernel, const ir::Program& program);

}  // namespace tilewright::passes
