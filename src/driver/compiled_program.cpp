#include "driver/compiled_program.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "driver/host_mirror.h"
#include "ir/text/printer.h"
#include "ir/verify.h"
#include "sim/ascend/npu.h"
#include "sim/sim.h"
#include "targets/ascend/emit/emit.h"
#include "targets/ascend/launch.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/launch/pool.h"
#include "targets/cuda/launch/executable.h"
#include "targets/cuda/lower.h"

namespace tilewright::driver {
namespace {

// Each target passes over the others' names, so that one program runs on all. Ascend numbers its flags.
void refuse_unknown_optimizations(const ir::Program& program) {
  const std::vector<std::string> known = optimizations();
  for (const std::string& name : program.options.disabled) {
    size_t number = 0;
    std::from_chars(name.data() + (name.find('_') + 1), name.data() + name.size(), number);
    if (std::ranges::count(known, name) > 0 || name == format("flag_{}", number)) continue;
    throw ir::CompileError(program.span, "there is no optimisation called `{}`", name)
        .hint("they are {}, and on Ascend flag_0, flag_1 and so on", join(known));
  }
}

// The dialect decides, so a target can only disagree.
std::shared_ptr<const ascend::Lowered> verify_and_lower_for_ascend(const ir::Program& program, const Target& target) {
  ir::verify(program);
  refuse_unknown_optimizations(program);
  const bool is_ascend = ascend::is_ascend(program);
  if (is_ascend && target.is_named && !target.is_ascend) {
    throw ir::CompileError(program.span, "`{}` is in an Ascend dialect, so it has no other target", program.name)
        .hint("leave the target out: with host tensors it runs on the simulator");
  }
  if (!is_ascend && target.is_ascend) {
    throw ir::CompileError(program.span, "the target is Ascend, but `{}` is in neither of its dialects", program.name)
        .hint("import tilewright.ascend.language, or open the kernel with is_npu=True");
  }
  return is_ascend ? std::make_shared<const ascend::Lowered>(ascend::lower(program)) : nullptr;
}

// nvcc's `-include FILE` is pasted source by another name. TileLang's own headers are for the code that it generates.
void paste_included_files(ir::Program& program) {
  std::vector<std::string>& flags = program.options.compile_flags;
  std::string includes;
  for (auto flag = flags.begin(); flags.end() - flag >= 2;) {
    if (*flag != "-include" && *flag != "--pre-include") {
      ++flag;
      continue;
    }
    if (!flag[1].starts_with("tl_templates/")) includes += format("#include \"{}\"\n", flag[1]);
    flag = flags.erase(flag, flag + 2);
  }
  program.foreign_source.insert(0, includes);
}

// The adapter's kernels get bare pointers, so its programs pass tensors whose shape is not the declared one.
runtime::ShapeRule shape_rule(const ir::Program& program) {
  const bool is_adapter = !program.kernels.empty() && program.kernels[0].attributes.text("dialect") == "adapter";
  return is_adapter ? runtime::ShapeRule::bare_memory : runtime::ShapeRule::exact;
}

}  // namespace

std::vector<std::string> optimizations() {
  std::set<std::string_view> known;
  for (const auto names : {cuda::optimizations(), cpu::optimizations()}) known.insert(names.begin(), names.end());
  return {known.begin(), known.end()};
}

ir::Program with_options(ir::Program program, const ir::Options& options) {
  const bool may_overlap = program.options.tensors_may_overlap;
  program.options = options;
  program.options.tensors_may_overlap = may_overlap || options.tensors_may_overlap;
  paste_included_files(program);
  return program;
}

ir::Program with_outputs(ir::Program program, std::span<const int64_t> positions) {
  if (positions.empty()) return program;
  if (!program.results.empty()) {
    throw ir::CompileError(program.span, "`{}` returns its own outputs, so it takes no `out_idx`", program.name);
  }
  std::vector<size_t> arguments;
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    if (program.parameters[slot].role == ir::Role::argument) arguments.push_back(slot);
  }
  const auto count = static_cast<int64_t>(arguments.size());
  for (const int64_t position : positions) {
    if (position < -count || position >= count) {
      throw ir::CompileError(program.span, "`out_idx` has {}, but `{}` has {} parameters", position, program.name,
                             count);
    }
    const size_t slot = arguments[position < 0 ? position + count : position];
    ir::Parameter& parameter = program.parameters[slot];
    if (!parameter.buffer) {
      throw ir::CompileError(parameter.span, "`out_idx` names `{}`, which is not a tensor", parameter.name());
    }
    parameter.role = ir::Role::output;
    program.results.push_back(slot);
  }
  return program;
}

CompiledProgram::CompiledProgram(ir::Program program, const Target& target, const Mode& mode,
                                 std::function<void()> poll)
    : ascend_(verify_and_lower_for_ascend(program, target)),
      program_(ascend_ ? ir::Program(ascend_->program) : std::move(program)),
      target_(ascend_ ? Target{.is_ascend = true} : target),
      architecture_(target_.is_cuda ? architecture_of(target, mode) : mode.architecture.value_or(cuda::Target{})),
      binder_(program_, shape_rule(program_)),
      variants_(std::make_shared<cuda::Variants>(program_)),
      poll_(std::move(poll)) {
  if (ascend_) {
    executable({Engine::ascend_simulator});
  } else if (target_.is_cuda) {
    recipe();
  } else if (cpu::needs_simulator(program_)) {
    executable({Engine::cpu});
  } else {
    cpu::emit_source(program_);
  }
}

std::string CompiledProgram::source() {
  if (ascend_) return ascend::emit(*ascend_);
  if (target_.is_cuda) return recipe().source.text;
  if (const std::optional<std::string> reason = cpu::needs_simulator(program_)) {
    return format("# On the CPU this program runs on the simulator: {}\n{}", *reason, program_);
  }
  return cpu::emit_source(program_);
}

cuda::Variants& CompiledProgram::variants() {
  if (ascend_)
    throw ir::CompileError(program_.span, "`{}` is an Ascend program, so it has no CUDA form", program_.name);
  return *variants_;
}

const ir::Program& CompiledProgram::lowered() { return variants().lowered(architecture_, cuda::Variant::aligned); }
const cuda::Recipe& CompiledProgram::recipe() { return variants().recipe(architecture_, cuda::Variant::aligned); }

std::string CompiledProgram::ptx() {
  return cuda::compile_ptx(recipe().source, recipe().outline.options, architecture_);
}

cuda::Binary CompiledProgram::binary() {
  return cuda::compile_binary(recipe().source, recipe().outline.options, architecture_);
}

void CompiledProgram::compile_checked_forms() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [choice, executable] : executables_) {
    if (choice.engine != Engine::checker || !executable) continue;
    const cuda::Target architecture{choice.architecture};
    const cuda::Recipe& form = variants_->recipe(architecture, choice.variant);
    cuda::compile_binary(form.source, form.outline.options, architecture);
  }
}

void CompiledProgram::prepare(const Mode& mode) {
  if (mode.is_checked || ascend_) return;
  if (target_.is_cuda) {
    binary();
  } else {
    executable({Engine::cpu});
  }
}

void CompiledProgram::launch(const runtime::Binding& binding, void* stream, const Mode& mode) {
  const std::optional<cuda::Target> named = target_.architecture ? target_.architecture : mode.architecture;
  if (binding.device.is_npu()) {
    if (!ascend_) {
      throw ir::ArgumentError(program_.span, "the tensors are on {}, but `{}` is not in an Ascend dialect",
                              binding.device, program_.name);
    }
    executable({Engine::npu}).launch({binding.slots, binding.device.index, stream});
  } else if (ascend_) {
    launch_on_host(executable({Engine::ascend_simulator}), program_, binder_, binding, stream);
  } else if (mode.is_checked) {
    const cuda::Target architecture = named.value_or(cuda::Target{});
    const cuda::Variant variant = variants_->choose(architecture, binding.slots);
    const Choice choice{Engine::checker, architecture.architecture, variant, mode.checked_blocks};
    launch_on_host(executable(choice), program_, binder_, binding, stream);
  } else if (binding.device.is_cuda()) {
    executable({Engine::cuda, named ? named->architecture : 0}).launch({binding.slots, binding.device.index, stream});
  } else {
    executable({Engine::cpu}).launch({binding.slots});
  }
}

void CompiledProgram::interpret(const runtime::Binding& binding, void* stream, bool is_checked) {
  const Engine engine = is_checked ? Engine::checked_interpreter : Engine::interpreter;
  launch_on_host(executable({engine}), program_, binder_, binding, stream);
}

runtime::Executable& CompiledProgram::executable(const Choice& choice) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<runtime::Executable>& stored = executables_[choice];
  if (!stored) stored = build(choice);
  return *stored;
}

std::unique_ptr<runtime::Executable> CompiledProgram::build(const Choice& choice) {
  const cuda::Target architecture{choice.architecture};
  sim::Settings settings{.check = choice.engine == Engine::checker || choice.engine == Engine::checked_interpreter,
                         .threads = cpu::thread_count(),
                         .poll = poll_};
  if (choice.checked_blocks > 0) settings.checked_blocks = choice.checked_blocks;
  switch (choice.engine) {
    case Engine::cpu: return cpu::needs_simulator(program_) ? sim::load(program_, settings) : cpu::compile(program_);
    case Engine::cuda:
      return cuda::make_executable(variants_, choice.architecture != 0 ? std::optional(architecture) : std::nullopt);
    case Engine::ascend_simulator: return sim::npu::load(ascend_, settings);
    case Engine::npu: return ascend::compile_for_device(*ascend_);
    case Engine::checker:
      return sim::load_checked(program_, variants_->lowered(architecture, choice.variant), settings);
    default: return sim::load(program_, settings);
  }
}

}  // namespace tilewright::driver
