#pragma once

#include "ir/program.h"

namespace tilewright::cpu {

// From a verified tile program to sequential scalar code for one block of each kernel, with the same parameters.
// Tensors keep their axes; all other storage has one. Every access is in range.
ir::Program lower(ir::Program program);

}  // namespace tilewright::cpu
