#include "targets/ascend/launch.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "runtime/cache.h"
#include "runtime/host_expression.h"
#include "runtime/library.h"
#include "runtime/process.h"
#include "support/environment.h"
#include "support/text.h"
#include "targets/ascend/emit/emit.h"

namespace tilewright::ascend {
namespace {

using Words = std::vector<std::string>;

struct Toolkit {
  std::string home;
  std::string compiler;
};

Toolkit find_toolkit() {
  const std::string home = environment_text("ASCEND_HOME_PATH");
  for (const std::string& name : {home + "/bin/bisheng", std::string("bisheng")}) {
    if (std::string path = runtime::find_program(name); !home.empty() && !path.empty()) return {home, std::move(path)};
  }
  throw ir::DeviceError({}, "running on an NPU needs CANN, but {}",
                        home.empty() ? "ASCEND_HOME_PATH is not set" : "its compiler `bisheng` was not found")
      .hint("source CANN's set_env.sh, or pass host tensors to run on the simulator");
}

// The kernel's own flags come last, so that they win. The emitted code writes its scalar stores back itself.
Words device_flags(const Toolkit& toolkit, const Lowered& lowered, std::string_view source) {
  const bool is_a5 = lowered.kernels.front().chip == Chip::a5;
  Words flags{is_a5 ? "--cce-aicore-arch=dav-c310" : "--cce-aicore-arch=dav-c220",
              is_a5 ? "-DREGISTER_BASE" : "-DMEMORY_BASE"};
  constexpr std::string_view common =
      "-xcce -std=gnu++17 -O2 -fwrapv -fno-strict-aliasing -ffp-contract=off -fPIC --shared -w -mllvm "
      "-cce-aicore-stack-size=0x8000 "
      "-mllvm -cce-aicore-function-stack-size=0x8000 -mllvm -cce-aicore-record-overflow=true "
      "-mllvm -cce-aicore-addr-transform -mllvm -cce-aicore-dcci-insert-for-scalar=false";
  for (const std::string_view flag : split(common, " ")) flags.emplace_back(flag);
  for (const char* folder : {"include", "include/experiment/runtime", "include/experiment/msprof", "pkg_inc",
                             "pkg_inc/runtime", "pkg_inc/profiling", "asc/include"}) {
    flags.push_back(format("-I{}/{}", toolkit.home, folder));
  }
  if (source.find("cce::printf") != std::string::npos) flags.emplace_back("--cce-enable-print");
  const Words& own = lowered.program.options.compile_flags;
  flags.insert(flags.end(), own.begin(), own.end());
  return flags;
}

std::string run_bisheng(const Toolkit& toolkit, Words command, std::string_view source) {
  const runtime::TemporaryFolder folder;
  std::ofstream(folder.file("kernel.cpp")) << source;
  command.insert(command.begin(), toolkit.compiler);
  command.insert(command.end(), {folder.file("kernel.cpp"), "-o", folder.file("kernel.so"),
                                 format("-L{}/lib64", toolkit.home), "-lruntime", "-lascendcl", "-lstdc++", "-lm"});
  const runtime::Outcome outcome = runtime::run_process(command);
  std::ostringstream library;
  if (!outcome.succeeded || !(library << std::ifstream(folder.file("kernel.so"), std::ios::binary).rdbuf())) {
    constexpr size_t longest_report = 4000;
    throw ir::DeviceError({}, "CANN's compiler {} failed", toolkit.compiler)
        .note("{}", outcome.output.substr(0, longest_report))
        .hint("it needs a CANN that has the PTO headers; `get_kernel_source()` shows what it was given");
  }
  return std::move(library).str();
}

std::string device_library(const Lowered& lowered) {
  const std::string source = emit(lowered);
  const Toolkit toolkit = find_toolkit();
  const Words flags = device_flags(toolkit, lowered, source);
  struct stat status{};
  stat(toolkit.compiler.c_str(), &status);
  const std::string identity = format("ascend {} {}:{}", toolkit.compiler, status.st_size, status.st_mtime);
  return runtime::cached_binary({identity, join(flags, " "), source},
                                [&] { return run_bisheng(toolkit, flags, source); });
}

class DeviceProgram : public runtime::Executable {
 public:
  explicit DeviceProgram(const Lowered& lowered)
      : span_(lowered.program.span),
        library_(device_library(lowered)),
        launch_(reinterpret_cast<Launch>(library_.find("tilewright_launch"))) {
    for (const LoweredKernel& kernel : lowered.kernels) grids_.emplace_back(kernel.kernel.grid[0], lowered.program);
  }

  void launch(const runtime::Call& call) override {
    constexpr int64_t most_blocks = 65535;
    std::vector<int64_t> grids;
    grids.reserve(grids_.size());
    for (const runtime::HostExpression& grid : grids_) grids.push_back(grid.evaluate(call.slots));
    if (const int64_t blocks = std::ranges::max(grids); blocks > most_blocks) {
      throw ir::ArgumentError(span_, "an NPU launches at most {} blocks, but this call needs {}", most_blocks, blocks)
          .hint("loop over the tiles with T.Persistent");
    }
    if (const int status = launch_(call.slots.data(), grids.data(), call.stream); status != 0) {
      throw ir::DeviceError(span_, "CANN refused the launch with error {}", status);
    }
  }

 private:
  using Launch = int (*)(const uint64_t* slots, const int64_t* grids, void* stream);

  ir::Span span_;
  runtime::Library library_;
  Launch launch_;
  std::vector<runtime::HostExpression> grids_;
};

}  // namespace

std::unique_ptr<runtime::Executable> compile_for_device(const Lowered& lowered) {
  return std::make_unique<DeviceProgram>(lowered);
}

}  // namespace tilewright::ascend
