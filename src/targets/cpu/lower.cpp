#include "targets/cpu/lower.h"

#include "passes/foreign_calls.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {

ir::Program lower(ir::Program program) {
  const std::vector<passes::Pass> pipeline{
      {"resolve_foreign_calls", passes::resolve_foreign_calls},  // First: some of them are warp operations.
      {"resolve_teams", passes::resolve_teams},
      {"make_synchronous", make_synchronous},
      {"simplify", passes::simplify},  // What folds in a team, such as `thread // 128`, no longer varies.
      {"lower_gemms", lower_gemms},
      {"lower_reductions", lower_reductions},
      {"lower_copies", lower_copies},  // After lower_gemms, which adds some.
      {"bind_iterations", bind_iterations},
      {"lower_warp_operations", lower_warp_operations},
      {"loop_over_threads", loop_over_threads},
      {"simplify", passes::simplify},  // Loops of one trip go, which changes which loops are innermost.
      {"hoist_tiles", hoist_tiles},
      {"forward_tiles", forward_tiles},
      {"pipeline_copies", pipeline_copies},  // After forward_tiles, which joins a copy and its widening.
      {"fuse_loops", fuse_loops},            // After those three, which look for loops of one store.
      {"pad_accumulators", pad_accumulators},
      {"hoist_invariants", hoist_invariants},
      {"guard_tensors", guard_tensors},
      {"split_vectors", split_vectors},  // After the guards, which take a vector as a whole.
      {"guard_tiles", guard_tiles},
      {"simplify", passes::simplify},
      {"version_loops", version_loops},
      {"simplify", passes::simplify},
      {"stream_stores", stream_stores},  // Last, since only a row without guards can be sent whole.
  };
  for (ir::Kernel& kernel : program.kernels) passes::run_passes(kernel, program, pipeline);
  return program;
}

}  // namespace tilewright::cpu
