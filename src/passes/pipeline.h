// Runs passes in order, and does the timing, dumping and verifying around them.
#pragma once

#include <functional>

#include "ir/program.h"

namespace tilewright::passes {

// A pass edits one kernel. `program` gives its parameters and options; its own `kernels` are not to be read.
using PassFunction = std::function<void(ir::Kernel& kernel, const ir::Program& program)>;

struct Pass {
  std::string_view name;
  PassFunction run;
};

// Told about each kernel after each pass.
using Observer = std::function<void(std::string_view pass, const ir::Kernel& kernel, double milliseconds)>;

// TILEWRIGHT_DUMP_IR=1 prints the IR and the time taken after each pass, and TILEWRIGHT_VERIFY=1
// verifies it there. The end result is always verified.
void run_passes(ir::Kernel& kernel, const ir::Program& program, const std::vector<Pass>& passes,
                const Observer& observer = {});

bool is_watched();  // By either of those variables, so a stored result will not do.

}  // namespace tilewright::passes
