#include "passes/pipeline.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "ir/text/printer.h"

namespace tilewright::passes {
namespace {

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace

void run_passes(ir::Kernel& kernel, const ir::Program& program, const std::vector<Pass>& passes,
                const Observer& observer) {
  using Clock = std::chrono::steady_clock;
  const bool dumps = is_switched_on("TILEWRIGHT_DUMP_IR");
  for (const Pass& pass : passes) {
    const Clock::time_point start = Clock::now();
    pass.run(kernel, program);
    const double milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    if (dumps) std::fputs(format("# After {} ({:.2f} ms)\n{}\n", pass.name, milliseconds, kernel).c_str(), stderr);
    if (observer) observer(pass.name, kernel, milliseconds);
  }
}

}  // namespace tilewright::passes
