#pragma once

#include <memory>

#include "sim/machine/code.h"

namespace tilewright::sim {

// Throws a CompileError for a statement that has no model, or a block that is too large.
std::unique_ptr<const Code> decode_kernel(ir::Kernel kernel, const ir::Program& program);

}  // namespace tilewright::sim
