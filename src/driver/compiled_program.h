// The facade over the targets: one verified program, and everything that is made from it on demand.
#pragma once

#include <functional>
#include <map>

#include "driver/target.h"
#include "runtime/binder.h"
#include "runtime/executable.h"
#include "runtime/fork_safe_mutex.h"
#include "targets/ascend/lower.h"
#include "targets/cuda/launch/compile.h"
#include "targets/cuda/launch/variants.h"

namespace tilewright::driver {

// The program with these arguments turned into outputs, returned in this order. Negative positions count from the end.
ir::Program with_outputs(ir::Program program, std::span<const int64_t> positions);

// The program with the caller's options. Those that its body set for itself stay.
ir::Program with_options(ir::Program program, const ir::Options& options);

// Any number of threads may use one at once.
class CompiledProgram {
 public:
  // Verifies the program and plans it for the target, so that an invalid one is refused without a call.
  // `mode` only settles the architecture of the text and binaries below. A simulated launch calls `poll` often,
  // and ends with whatever that throws.
  CompiledProgram(ir::Program program, const Target& target, const Mode& mode, std::function<void()> poll = {});

  const ir::Program& program() const { return program_; }
  const runtime::Binder& binder() const { return binder_; }
  bool is_for_cuda() const { return target_.is_cuda; }
  const ascend::Lowered* for_ascend() const { return ascend_.get(); }  // Null unless it is in an Ascend dialect.
  const cuda::Target& architecture() const { return architecture_; }

  // None of these needs a GPU. All but the first are CUDA's, whatever the target.
  std::string source();
  const ir::Program& lowered();
  std::string ptx();
  cuda::Binary binary();
  // Puts every form that has run on the checker through NVRTC.
  void compile_checked_forms();

  // Does now the compiling that a first call on the target would.
  void prepare(const Mode& mode);

  // Runs on the binding's device, or on the simulator if the mode is checked.
  void launch(const runtime::Binding& binding, void* stream, const Mode& mode);

  // Runs the program as it was traced, with no pass applied. The other executables are tested against this.
  void interpret(const runtime::Binding& binding, void* stream, bool is_checked);

 private:
  enum class Engine : uint8_t { cpu, cuda, checker, interpreter, checked_interpreter, ascend_simulator, npu };
  struct Choice {
    Engine engine;
    int architecture = 0;  // Zero leaves it to the device.
    cuda::Variant variant = cuda::Variant::aligned;
    int64_t checked_blocks = 0;

    auto operator<=>(const Choice&) const = default;
  };

  cuda::Variants& variants();
  const cuda::Recipe& recipe();
  runtime::Executable& executable(const Choice& choice);
  std::unique_ptr<runtime::Executable> build(const Choice& choice);

  std::shared_ptr<const ascend::Lowered> ascend_;  // First, because lowering may add parameters.
  ir::Program program_;
  Target target_;
  cuda::Target architecture_;
  runtime::Binder binder_;
  std::shared_ptr<cuda::Variants> variants_;
  std::function<void()> poll_;
  runtime::ForkSafeMutex mutex_;
  std::map<Choice, std::unique_ptr<runtime::Executable>> executables_;
};

// What `Options::disabled` may name on any target, in order, apart from Ascend's numbered flags.
std::vector<std::string> optimizations();

}  // namespace tilewright::driver
