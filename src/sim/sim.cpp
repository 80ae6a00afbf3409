#include "sim/sim.h"

namespace tilewright::sim {

std::unique_ptr<runtime::Executable> load(const ir::Program& program, Settings) {
  throw ir::CompileError(program.span, "the simulator cannot run {} yet", program.name);
}

}  // namespace tilewright::sim
