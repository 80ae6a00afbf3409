#include "targets/cuda/emit/signature.h"

#include "targets/cuda/ops.h"

namespace tilewright::cuda {

bool is_tma_copy(const ir::Op& op) { return op.is(ops::tma_load) || op.is(ops::tma_store); }

const ir::Region& tensor_point_of(const ir::Op& tma_copy) {
  return tma_copy.regions[tma_copy.is(ops::tma_load) ? 0 : 1];
}

TensorMap tensor_map_of(const ir::Op& tma_copy) {
  return {tensor_point_of(tma_copy).buffer, tma_copy.attributes.list("box"),
          tma_copy.attributes.integer("swizzle", 16)};
}

}  // namespace tilewright::cuda
