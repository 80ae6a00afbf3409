#pragma once

#include <memory>

#include "runtime/executable.h"
#include "targets/cpu/emit/emit.h"

namespace tilewright::cpu {

// `library` is `source`, compiled.
std::unique_ptr<runtime::Executable> load(const ir::Program& program, const Source& source, const std::string& library);

}  // namespace tilewright::cpu
