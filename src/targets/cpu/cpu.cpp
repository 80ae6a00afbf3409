#include "targets/cpu/cpu.h"

namespace tilewright::cpu {

std::optional<std::string> needs_simulator(const ir::Program&) { return "the CPU target has no code generator yet"; }

std::string emit_source(const ir::Program& program) {
  throw ir::CompileError(program.span, "the CPU target has no code generator yet");
}

std::unique_ptr<runtime::Executable> compile(const ir::Program& program) {
  throw ir::CompileError(program.span, "the CPU target has no code generator yet");
}

Description describe() { return {.problem = "the CPU target has no code generator yet"}; }

}  // namespace tilewright::cpu
