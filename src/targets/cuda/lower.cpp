#include "targets/cuda/lower.h"

#include <algorithm>

#include "ir/make.h"
#include "passes/passes.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

std::vector<passes::Pass> pipeline(Plan& plan) {
  const auto own = [&plan](std::string_view name, PassSignature* pass) {
    return passes::Pass{name, [&plan, pass](ir::Kernel& kernel, const ir::Program& program) {
                          pass(kernel, program, plan);
                          relist_buffers(kernel, program);
                        }};
  };
  const auto plan_shared_memory = [&plan](ir::Kernel& kernel, const ir::Program& program) {
    passes::plan_shared_memory(kernel, program, plan.target.shared_capacity());
  };
  // clang-format off
  return {
      {"resolve_teams", passes::resolve_teams},
      own("add_warps", add_warps),
      own("read_annotations", read_annotations),
      {"simplify", passes::simplify},

      // Instructions. Their choice fixes the first layouts.
      own("order_blocks", order_blocks),
      own("defer_scales", defer_scales),
      own("confine_masks", confine_masks),                        // A mask with no scale left costs inner tiles nothing.
      own("expand_tile_statements", expand_tile_statements),
      own("place_fragments", place_fragments),                    // Before products claim their operands.
      own("select_gemms", select_gemms),
      own("extract_tile_stores", extract_tile_stores),
      own("stage_accumulator_stores", stage_accumulator_stores),
      own("fold_clears", fold_clears),
      own("choose_storage", choose_storage),                      // TMA's boxes follow from it.

      // The schedule, on whole tiles.
      own("deepen_pipelines", deepen_pipelines),
      own("make_persistent", make_persistent),
      own("order_last_rows", order_last_rows),
      own("rotate_loops", rotate_loops),
      {"simplify", passes::simplify},
      own("place_gemm_waits", place_gemm_waits),                  // A ring's slot is released after its wait.
      own("specialize_warps", specialize_warps),
      own("select_copies", select_copies),
      own("bound_parallel_loops", bound_parallel_loops),
      own("pipeline_loops", pipeline_loops),                      // Takes the loads that TMA could not.
      own("launch_dependently", launch_dependently),

      own("fold_fragment_views", fold_fragment_views),
      own("assign_layouts", assign_layouts),
      own("defer_joins", defer_joins),
      own("order_global_accesses", order_global_accesses),

      // One thread's code.
      own("lower_tile_statements", lower_tile_statements),
      own("flatten_on_chip_accesses", flatten_on_chip_accesses),
      {"simplify", passes::simplify},
      {"guard_accesses", passes::guard_accesses},
      {"flatten_global_accesses", passes::flatten_global_accesses},
      {"simplify", passes::simplify},                             // A needless guard would split a vector.
      {"vectorize", passes::vectorize},
      {"simplify", passes::simplify},

      {"plan_shared_memory", plan_shared_memory},
      {"insert_barriers", passes::insert_barriers},               // Reusing memory creates new hazards.
      own("budget_registers", budget_registers),                  // Needs to know how many blocks fit.
      own("number_barriers", number_barriers),
      own("defer_stores", defer_stores),                          // Only into registers that are left over.
      own("split_edge_trips", split_edge_trips),                  // Late, so that no pass has two copies to work on.
      own("describe_storage", describe_storage),
  };
  // clang-format on
}

// What `Options::disabled` may name.
constexpr auto optimization_names = std::to_array<std::string_view>({"async_copies",
                                                                     "block_order",
                                                                     "deeper_pipelines",
                                                                     "deferred_joins",
                                                                     "deferred_scales",
                                                                     "deferred_stores",
                                                                     "dependent_launch",
                                                                     "edge_masks",
                                                                     "edge_trips",
                                                                     "folded_clears",
                                                                     "late_waits",
                                                                     "matrix_moves",
                                                                     "more_warps",
                                                                     "persistence",
                                                                     "pipelining",
                                                                     "register_handover",
                                                                     "repeated_pipelined_loads",
                                                                     "rotation",
                                                                     "staged_stores",
                                                                     "tma",
                                                                     "tma_stores",
                                                                     "warp_specialization",
                                                                     "warp_stores",
                                                                     "wgmma",
                                                                     "whole_exchanges"});

// Optimisations that cost shared memory, in the order in which they are given up for lack of it. The stages
// that the user asked for go only to make room for a fragment that the compiler sent through shared memory.
constexpr std::array expendable{"deeper_pipelines",         "persistence",     "staged_stores", "warp_specialization",
                                "repeated_pipelined_loads", "whole_exchanges", "pipelining"};

// `program` has no kernels of its own by now.
ir::Kernel lower_kernel(const ir::Kernel& source, ir::Program& program, const Target& target,
                        const passes::Observer& observer, std::vector<Plan>* plans) {
  ir::Program attempt = program;
  std::vector<std::string_view> given_up;
  while (true) {
    Plan plan{.target = target};
    try {
      ir::Kernel kernel = source;
      passes::run_passes(kernel, attempt, pipeline(plan), observer);
      for (const ir::Expr& requirement : plan.requirements) {
        const auto is_same = [&](const ir::Expr& other) { return ir::same(requirement, other); };
        if (std::ranges::none_of(program.requirements, is_same)) program.requirements.push_back(requirement);
      }
      for (const std::string_view name : given_up) {
        kernel.remarks.push_back({kernel.span, format("{} is switched off, to fit shared memory", name)});
      }
      if (plans != nullptr) plans->push_back(std::move(plan));
      return kernel;
    } catch (const passes::SharedMemoryOverflow&) {
      const auto* next = std::ranges::find_first_of(expendable, plan.memory_users);
      if (next == expendable.end()) throw;
      attempt.options.disabled.emplace_back(given_up.emplace_back(*next));
    }
  }
}

}  // namespace

std::span<const std::string_view> optimizations() { return optimization_names; }

ir::Program lower(ir::Program program, const Target& target, Variant variant, const passes::Observer& observer,
                  std::vector<Plan>* plans) {
  if (variant == Variant::aligned) {
    program.tensor_alignment = layout::chunk_bytes;
    program.requirements = alignment_requirements(program);
  }
  if (!program.processor_count.defined()) program.processor_count = ir::variable("processors");
  std::vector<ir::Kernel> kernels = std::exchange(program.kernels, {});
  for (ir::Kernel& kernel : kernels) kernel = lower_kernel(kernel, program, target, observer, plans);
  program.kernels = std::move(kernels);
  return program;
}

}  // namespace tilewright::cuda
