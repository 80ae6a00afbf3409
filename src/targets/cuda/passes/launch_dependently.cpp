// Lets a kernel be launched while the one before it in the stream is still finishing.
//
// It waits for that kernel before its first access to global memory, so it sees what it would have seen. A kernel that
// reads by TMA alone sets up its barriers first. Any other waits as it starts, in a form that keeps the CUDA compiler
// from moving a load of a read-only tensor above the wait.
#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {

void launch_dependently(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  if (!program.options.allows("dependent_launch") || contains(kernel.body, ir::ops::launch_wait) ||
      contains(kernel.body, ir::ops::launch_release) || contains(kernel.body, ir::ops::sync_grid)) {
    return;
  }
  bool has_plain_loads = false;
  for (const ir::Op& statement : kernel.body) {
    ir::for_each_access(statement, [&](const ir::Region& region, ir::Access access, const ir::Op& op) {
      const bool is_read = region.buffer->space == ir::Space::global && access == ir::Access::read;
      has_plain_loads = has_plain_loads || (is_read && (region.is_point() || !op.is(ir::ops::bulk_copy)));
    });
  }
  if (has_plain_loads || kernel.body.size() < 2 || !kernel.body.back().attributes.flag("producer")) {
    kernel.attributes.set("waits_at_entry", 1);
    return;
  }
  kernel.body.insert(kernel.body.end() - 2, {ir::Op(ir::ops::launch_wait, {}, {}, {}, kernel.span),
                                             ir::Op(ir::ops::launch_release, {}, {}, {}, kernel.span)});
}

}  // namespace tilewright::cuda
