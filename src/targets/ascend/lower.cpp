#include "targets/ascend/lower.h"

#include <algorithm>
#include <set>

#include "ir/text/printer.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

// Versions that the compiler chose only buy speed, so they are the first thing to go if memory is short.
LoweredKernel schedule(const LoweredKernel& assigned, const ir::Program& program, bool may_choose_versions) {
  LoweredKernel kernel = assigned;
  add_versions(kernel, may_choose_versions);
  insert_hand_offs(kernel, program);  // While both cores are still one program, whose order says what must come first.
  split_cores(kernel, program);
  if (std::optional<ir::CompileError> overflow = plan_memory(kernel)) {
    if (!may_choose_versions) throw ir::CompileError(*overflow);
    kernel = schedule(assigned, program, false);
    kernel.kernel.remarks.push_back({kernel.kernel.span, "pipelined loops got no extra versions: they would not fit"});
    return kernel;
  }
  insert_flags(kernel, program);  // Last, because reusing memory creates new hazards.
  return kernel;
}

// "flag_3" leaves out the fourth statement that orders anything, to show what the simulator says without it.
void omit_disabled_flags(LoweredKernel& kernel, const ir::Options& options) {
  int64_t number = 0;
  for (ir::Block* block : {&kernel.cube, &kernel.vector}) {
    ir::rewrite_ops(*block, [&](ir::Op op, ir::Block& result) {
      const bool orders = op.info->name.ends_with("_flag") || op.is(ops::barrier) || op.is(ops::flush);
      if (!orders || options.allows(format("flag_{}", number++))) result.push_back(std::move(op));
    });
  }
}

void list_buffers(LoweredKernel& kernel, const ir::Program& program) {
  std::set<ir::Buffer, ir::BufferOrder> used;
  for (const ir::Block* block : {&kernel.cube, &kernel.vector}) {
    for (const ir::Op& op : *block) {
      ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
        used.insert({region.buffer, ir::storage_of(region.buffer)});
      });
    }
  }
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) used.erase(parameter.buffer);
  }
  kernel.kernel.buffers.assign(used.begin(), used.end());
}

LoweredKernel lower_kernel(const ir::Kernel& traced, ir::Program& program) {
  LoweredKernel kernel{.kernel = traced, .chip = traced.attributes.text("chip") == "a5" ? Chip::a5 : Chip::a3};
  assign_memories(kernel);  // First: a `place` holds even in code that never runs.
  passes::simplify(kernel.kernel, program);
  lower_cube_loops(kernel, program);  // Before the vector cores share out the loops that are theirs.
  share_rows(kernel);
  clear_accumulators(kernel);
  lower_vector_work(kernel, program);
  route_through_workspaces(kernel, program);
  prepare_scales(kernel);
  lower_copies(kernel, program);
  stage_products(kernel);
  passes::guard_accesses(kernel.kernel, program);
  assign_cores(kernel);
  route_to_vector_cores(kernel);
  kernel = schedule(kernel, program, program.options.allows("pipelining"));
  if (!program.options.disabled.empty()) omit_disabled_flags(kernel, program.options);
  list_buffers(kernel, program);
  return kernel;
}

}  // namespace

Memory LoweredKernel::memory_of(const ir::Buffer& buffer) const {
  const auto found = placements.find(ir::storage_of(buffer));
  return found == placements.end() ? Memory::global : found->second.memory;
}

Capacity LoweredKernel::capacity(Memory memory) const {
  Capacity result = capacity_of(chip, memory, has_threads);
  if (memory == Memory::ub) result.usable += kernel.attributes.integer("released_bytes");
  return result;
}

bool is_on(const LoweredKernel& kernel, std::string_view option) {
  const ir::Attributes& attributes = kernel.kernel.attributes;
  return attributes.integer(option, attributes.text("dialect") == "mainline" ? 1 : 0) != 0;
}

bool is_ascend(const ir::Program& program) {
  return std::ranges::any_of(program.kernels,
                             [](const ir::Kernel& kernel) { return kernel.attributes.has("dialect"); });
}

Lowered lower(const ir::Program& program) {
  Lowered lowered{program};
  for (const ir::Kernel& kernel : program.kernels) {
    if (!kernel.attributes.has("dialect")) {
      throw ir::CompileError(kernel.span, "this is not an Ascend kernel, but others of `{}` are", program.name);
    }
    lowered.kernels.push_back(lower_kernel(kernel, lowered.program));
  }
  return lowered;
}

std::string to_string(const Lowered& lowered) {
  std::string text;
  for (const LoweredKernel& kernel : lowered.kernels) {
    text += format("# {}, on the {}\n", kernel.kernel.name, kernel.chip);
    for (const Memory memory : on_chip_memories) {
      for (const std::string& line : itemise(kernel, memory)) text += format("# {}\n", line);
    }
    if (!kernel.cube.empty()) text += format("# The cube core:\n{}", ir::to_string(kernel.cube));
    if (!kernel.vector.empty()) text += format("# Each vector core:\n{}", ir::to_string(kernel.vector));
  }
  return text;
}

}  // namespace tilewright::ascend
