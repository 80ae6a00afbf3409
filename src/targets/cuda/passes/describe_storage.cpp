// Says where each element of the source's shared buffers went, so that a finding of the simulator can
// name `tile[3, 7]` rather than a swizzled offset. It runs last because the notes are not uses.
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "targets/cuda/passes/pass_list.h"

namespace tilewright::cuda {

void describe_storage(ir::Kernel& kernel, const ir::Program& /*program*/, Plan& plan) {
  for (const ir::Buffer& flat : kernel.buffers) {
    // Planning has made the flat buffers anew, so they are known only by their declarations.
    const auto is_source = [&](const ir::Buffer& source) {
      return source->name == flat->name && source->span.line == flat->span.line && source->element == flat->element;
    };
    if (flat->space != ir::Space::shared || flat->base || std::ranges::count_if(plan.flattened, is_source) != 1)
      continue;
    const ir::Buffer& source = *std::ranges::find_if(plan.flattened, is_source);
    const layout::StorageLayout storage = plan.storage_layout(source);
    ir::Op note(ir::ops::annotate_layout, {ir::whole(flat)}, {},
                {{"kind", "storage"}, {"shape", ir::constant_shape(source)}});
    if (storage.is_versioned) note.attributes.set("versioned", 1);
    for (size_t axis = 0; axis < source->shape.size(); ++axis) note.results.push_back(ir::variable("i"));
    note.operands = {layout::storage_offset(storage, source, note.results, layout::Swizzle::applied)};
    kernel.body.push_back(std::move(note));
  }
}

}  // namespace tilewright::cuda
