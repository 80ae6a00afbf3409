#pragma once

#include "runtime/c_interface.h"
#include "targets/cpu/emit/emit.h"

namespace tilewright::cpu {

// `source` is what was emitted for the program.
runtime::CLauncher c_launcher(const ir::Program& program, const Source& source);

}  // namespace tilewright::cpu
