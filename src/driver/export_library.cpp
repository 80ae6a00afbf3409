#include "driver/export_library.h"

#include "support/names.h"
#include "targets/ascend/lower.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/launch/c_launcher.h"

namespace tilewright::driver {
namespace {

runtime::CLauncher launcher_for(const ir::Program& program, const Target& target) {
  if (target.is_ascend || ascend::is_ascend(program)) {
    throw ir::CompileError(program.span, "a library can be exported only for the CPU or an NVIDIA GPU, not for Ascend")
        .hint("`export_sources` writes an Ascend kernel's source");
  }
  if (target.is_cuda) {
    cuda::Variants variants(program);
    return cuda::c_launcher(variants, target.architecture.value_or(cuda::Target{}));
  }
  if (const std::optional<std::string> reason = cpu::needs_simulator(program)) {
    throw ir::CompileError(program.span, "`{}` cannot be exported for the CPU, where it is simulated", program.name)
        .note("{}", *reason);
  }
  return cpu::c_launcher(program);
}

}  // namespace

SharedLibrary export_library(const ir::Program& program, const Target& target, const std::string& name) {
  if (!is_identifier(name) || name == "tw") {
    throw ir::CompileError({}, "`{}` cannot name a library, since it names its function too", name)
        .hint("use letters, digits and underscores, as in libmatmul.so");
  }
  const runtime::CLauncher launcher = launcher_for(program, target);
  return {runtime::c_header(program, name, launcher),
          cpu::link_library(runtime::c_source(program, name, launcher), launcher.host_kernels)};
}

}  // namespace tilewright::driver
