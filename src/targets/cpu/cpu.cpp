#include "targets/cpu/cpu.h"

#include "targets/cpu/emit/emit.h"
#include "targets/cpu/launch/c_launcher.h"
#include "targets/cpu/launch/executable.h"
#include "targets/cpu/launch/overlaps.h"
#include "targets/cpu/launch/pool.h"
#include "targets/cpu/launch/tool_chain.h"
#include "targets/cpu/lower.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {

std::string emit_source(const ir::Program& program) { return emit(lower(program)).text; }

std::unique_ptr<runtime::Executable> compile(const ir::Program& program) {
  return allowing_overlaps(program, [](const ir::Program& version) {
    const Source source = emit(lower(version));
    return load(version, source, build_library(source.text));
  });
}

// A library cannot build another version of itself for a call that works in place.
runtime::CLauncher c_launcher(const ir::Program& program) {
  ir::Program cautious = program;
  cautious.options.disabled.emplace_back(late_tensor_reads);
  return c_launcher(program, emit(lower(std::move(cautious))));
}

std::span<const std::string_view> optimizations() {
  static constexpr auto names = std::to_array<std::string_view>({late_tensor_reads, "pipelining"});
  return names;
}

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
