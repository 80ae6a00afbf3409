#include "targets/cpu/cpu.h"

#include "targets/cpu/emit/emit.h"
#include "targets/cpu/launch/c_launcher.h"
#include "targets/cpu/launch/executable.h"
#include "targets/cpu/launch/pool.h"
#include "targets/cpu/launch/tool_chain.h"
#include "targets/cpu/lower.h"

namespace tilewright::cpu {

std::string emit_source(const ir::Program& program) { return emit(lower(program)).text; }

std::unique_ptr<runtime::Executable> compile(const ir::Program& program) {
  const Source source = emit(lower(program));
  return load(program, source, build_library(source.text));
}

runtime::CLauncher c_launcher(const ir::Program& program) { return c_launcher(program, emit(lower(program))); }

Description describe() {
  Description description{.vectors = std::string(vector_extension()), .threads = thread_count()};
  try {
    description.compiler = describe_compiler();
  } catch (const ir::DeviceError& error) {
    description.problem = error.what();
  }
  return description;
}

}  // namespace tilewright::cpu
