// Lowering of the statements that have layouts. Each function gives one thread's code for one statement.
#pragma once

#include "targets/cuda/passes/plan.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {

class Lowering {
 public:
  Lowering(const ir::Kernel& kernel, const ir::Program& program, Plan& plan)
      : plan(plan), program(program), thread(kernel.thread_index) {}

  const layout::FragmentLayout& layout_of(const ir::Buffer& fragment) const { return plan.layouts.at(fragment); }
  // The local that holds this thread's share of a fragment.
  ir::Buffer registers_of(const ir::Buffer& fragment);
  // The register of an element, given with the thread digits at 0.
  ir::Region register_at(const ir::Buffer& fragment, const Indices& element);
  ir::Expr is_in(const ir::Team& threads, const Place& place) const;

  Plan& plan;
  const ir::Program& program;
  ir::Expr thread;

 private:
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> registers_;
};

ir::Block lower_parallel(const ir::Op& loop, const Place& place, Lowering& lowering);
ir::Block lower_all_reduce(const ir::Op& op, const Place& place, Lowering& lowering);
ir::Block lower_warp_gemm(const ir::Op& op, Lowering& lowering);
ir::Block lower_group_gemm(const ir::Op& op, Lowering& lowering);

// Whole-warp moves between shared memory and a staging local, which go before and after a loop.
struct MatrixMoves {
  ir::Block loads;
  ir::Block stores;
};
// Redirects the loop's shared accesses that ldmatrix and stmatrix can serve to that local, at `register_index`.
MatrixMoves extract_matrix_moves(ir::Op& loop, const ir::Expr& register_index, const Place& place, Lowering& lowering);

}  // namespace tilewright::cuda
