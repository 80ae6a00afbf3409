#include "passes/pipeline.h"

#include <chrono>
#include <cstdio>

#include "ir/text/printer.h"
#include "ir/verify.h"
#include "support/environment.h"

namespace tilewright::passes {
namespace {

// The input was valid, so the fault is the pass's and not the user's.
void verify_after(std::string_view pass, const ir::Kernel& kernel, const ir::Program& program) {
  try {
    ir::verify(kernel, program);
  } catch (const ir::CompileError& error) {
    ir::internal_error("the IR is invalid after {}\n{}", pass, error.what());
  }
}

}  // namespace

void run_passes(ir::Kernel& kernel, const ir::Program& program, const std::vector<Pass>& passes,
                const Observer& observer) {
  using Clock = std::chrono::steady_clock;
  const bool dumps = environment_flag("TILEWRIGHT_DUMP_IR");
  const bool verifies = environment_flag("TILEWRIGHT_VERIFY");
  for (const Pass& pass : passes) {
    const Clock::time_point start = Clock::now();
    pass.run(kernel, program);
    const double milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    if (dumps) std::fputs(format("# After {} ({:.2f} ms)\n{}\n", pass.name, milliseconds, kernel).c_str(), stderr);
    if (verifies || &pass == &passes.back()) verify_after(pass.name, kernel, program);
    if (observer) observer(pass.name, kernel, milliseconds);
  }
}

bool is_watched() { return environment_flag("TILEWRIGHT_DUMP_IR") || environment_flag("TILEWRIGHT_VERIFY"); }

}  // namespace tilewright::passes
