#pragma once

#include <memory>

#include "ir/program.h"
#include "runtime/executable.h"

namespace tilewright::cpu {

using BuildFunction = std::unique_ptr<runtime::Executable> (*)(const ir::Program&);

// `build(program)`, except in calls where a tensor that is written shares memory with another. The first of those
// builds the program again, without the assumption that none does.
std::unique_ptr<runtime::Executable> allowing_overlaps(const ir::Program& program, BuildFunction build);

}  // namespace tilewright::cpu
