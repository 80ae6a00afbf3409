// Panels the shared buffers that products and annotations have not already arranged.
//
// Tensor-core layouts read and write eight rows at a time, and so do transposes, and in row-major order
// those rows share banks. Panels cost an XOR per address, so they are left out where thread-level code
// does the indexing in a kernel with no product, and where a raw pointer would see them.
#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

passes::BufferSet indexed_by_threads(const ir::Block& block) {
  passes::BufferSet buffers;
  for (const ir::Op& op : block) {
    if (op.info->scope == ir::Scope::team) continue;
    for (const ir::Block& inner : op.blocks) buffers.merge(indexed_by_threads(inner));
    if (!op.blocks.empty()) continue;
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
      buffers.insert(ir::storage_of(region.buffer));
    });
  }
  return buffers;
}

}  // namespace

void choose_storage(ir::Kernel& kernel, const ir::Program& /*program*/, Plan& plan) {
  const bool has_products = !plan.warp_splits.empty();
  const passes::BufferSet hand_indexed = indexed_by_threads(kernel.body);
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer->space != ir::Space::shared || buffer->base || plan.storage.contains(buffer)) continue;
    const layout::StorageLayout panels = layout::panelled(buffer);
    const bool pays =
        has_products ? panels.panel_bytes >= 32 : panels.panel_bytes == 128 && !hand_indexed.contains(buffer);
    const auto spans_chunks = [&](const ir::Buffer& view) {
      return view->base == buffer && view->element.bits() > layout::chunk_bytes * 8;
    };
    if (pays && panels.rows == panels.padded_rows() && !has_address_taken(kernel, buffer) &&
        std::ranges::none_of(kernel.buffers, spans_chunks))
      plan.storage[buffer] = panels;
  }
}

}  // namespace tilewright::cuda
