#include "targets/cuda/passes/versions.h"

#include "ir/traverse.h"

namespace tilewright::cuda {

Versions::Versions(const ir::Buffer& storage, int64_t count, Plan& plan)
    : count_(count), replacement_{storage}, buffer_(counterpart(storage)) {
  plan.storage[buffer_] = plan.storage_layout(storage);
  plan.storage[buffer_].is_versioned = true;
}

ir::Buffer Versions::counterpart(const ir::Buffer& view) {
  return replacement_.counterpart(view, [this](ir::BufferNode& node) {
    node.shape.insert(node.shape.begin(), count_);
    node.origin = ir::Origin::compiler;
  });
}

void Versions::redirect(ir::Op& op, const ir::Expr& version) {
  ir::Block holder = only(std::move(op));
  ir::rewrite_accesses(holder, [&](ir::Region region) {
    if (ir::storage_of(region.buffer) != original()) return region;
    region.buffer = counterpart(region.buffer);
    region.starts.insert(region.starts.begin(), version);
    if (!region.is_point()) region.extents.insert(region.extents.begin(), 1);
    return region;
  });
  op = std::move(holder.front());
}

}  // namespace tilewright::cuda
