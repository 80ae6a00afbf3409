// What the CUDA passes decide about a kernel beyond its statements, and the statements that exist
// only between those passes.
#pragma once

#include <set>

#include "layout/inference.h"
#include "layout/storage_layout.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

inline constexpr int64_t warp_group_size = 128;
inline constexpr int64_t most_threads = 1024;

// How the warps of a team share an accumulator.
struct WarpSplit {
  int64_t rows = 1;
  int64_t columns = 1;
};

struct Plan {
  Target target;
  // By fragment. A parallel loop's is that of the fragment in its region.
  layout::FragmentLayouts layouts;
  std::map<ir::Buffer, WarpSplit, ir::BufferOrder> warp_splits;          // By accumulator.
  std::map<ir::Buffer, layout::StorageLayout, ir::BufferOrder> storage;  // By shared storage.
  // For each fragment that is laid out like an accumulator, that accumulator.
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> accumulator_of;
  std::vector<ir::Expr> requirements;       // For the program's.
  std::vector<ir::Buffer> flattened;        // Shared storage, as it was before it had one axis.
  std::set<std::string_view> memory_users;  // The optimisations that took shared memory, by name.
  bool has_long_columns_first = false;      // Blocks loop for less long from one column of the grid to the next.

  // Row-major if nothing was chosen.
  layout::StorageLayout storage_layout(const ir::Buffer& view) const {
    const auto found = storage.find(ir::storage_of(view));
    return found == storage.end() ? layout::StorageLayout{} : found->second;
  }
};

namespace planned {

using enum ir::Access;
using ir::OpInfo;
using ir::Scope;

// accumulate [point] (value) {combiner}. Adds to this thread's partial result in a fragment.
inline constexpr OpInfo accumulate{
    .name = "cuda.accumulate", .operands = 1, .regions = 1, .access = {update}, .is_pure = true};
// all_reduce [fragment] {combiner, partial}. Joins the partial results, so that replicas agree again.
// `partial` lists the weight and the extent of each thread digit along which they differ.
inline constexpr OpInfo all_reduce{
    .name = "cuda.all_reduce", .scope = Scope::team, .regions = 1, .access = {update}, .is_pure = true};
// warp_gemm [a, b, c] (k) {transpose_a}. One step of `mma` on fragments. `b` holds just that step;
// `a` is read from column `k` on.
inline constexpr OpInfo warp_gemm{.name = "cuda.warp_gemm",
                                  .scope = Scope::team,
                                  .operands = 1,
                                  .regions = 3,
                                  .access = {read, read, update},
                                  .is_pure = true};
// group_gemm [a, b, c] (clear) {transpose_a, transpose_b, async}. A `gemm` that `wgmma` will carry out.
// It is only started here. Unless the user waits (`async`), place_gemm_waits adds the wait.
inline constexpr OpInfo group_gemm{.name = "cuda.group_gemm",
                                   .scope = Scope::team,
                                   .operands = 1,
                                   .regions = 3,
                                   .access = {read, read, update},
                                   .is_pure = true};

}  // namespace planned
}  // namespace tilewright::cuda
