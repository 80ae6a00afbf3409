// Gives each shared and local access one index, into a one-dimensional buffer, by its storage layout.
// TMA and wgmma apply the swizzle themselves, so they are given the address before it.
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

class Flattener {
 public:
  Flattener(const Plan& plan, passes::BufferSet hardware_tiles)
      : plan_(plan), hardware_tiles_(std::move(hardware_tiles)) {}

  ir::Region flatten(const ir::Region& region, layout::Swizzle swizzle) {
    if (region.buffer->space == ir::Space::global) return region;
    if (!region.is_point()) return ir::whole(flat(region.buffer));
    return ir::point(flat(region.buffer), {layout::storage_offset(plan_.storage_layout(region.buffer), region.buffer,
                                                                  region.starts, swizzle)});
  }

 private:
  ir::Buffer flat(const ir::Buffer& view) {
    if (const auto found = flat_.find(view); found != flat_.end()) return found->second;
    const layout::StorageLayout storage = plan_.storage_layout(view);
    ir::BufferNode node = *view;
    if (node.base) node.base = flat(view->base);
    const bool is_plain = !plan_.storage.contains(ir::storage_of(view));
    node.shape = {is_plain ? ir::element_count(view)
                           : layout::size_in_bytes(storage, ir::storage_of(view)) * 8 / view->element.bits()};
    if (view->space == ir::Space::shared && !view->base && (!is_plain || hardware_tiles_.contains(view))) {
      node.alignment = std::max(node.alignment, layout::alignment_of(storage));
    }
    return flat_[view] = ir::make_buffer(std::move(node));
  }

  const Plan& plan_;
  passes::BufferSet hardware_tiles_;  // Those that TMA or wgmma reaches.
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> flat_;
};

}  // namespace

void flatten_on_chip_accesses(ir::Kernel& kernel, const ir::Program& /*program*/, Plan& plan) {
  passes::BufferSet tiles;
  ir::for_each_op(kernel.body, [&](const ir::Op& op) {
    for (size_t index = 0; op.info->is_async_proxy && index < op.regions.size(); ++index) {
      if (op.info->access_to(index) != ir::Access::none) tiles.insert(ir::storage_of(op.regions[index].buffer));
    }
  });
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer->space == ir::Space::shared && !buffer->base) plan.flattened.push_back(buffer);
  }
  Flattener flattener(plan, tiles);
  ir::rewrite_exprs(kernel.body, [&](const ir::Expr& node) {
    if (!node->buffer || node->buffer->space == ir::Space::global) return node;
    const ir::Region place = flattener.flatten(ir::point(node->buffer, node->operands), layout::Swizzle::applied);
    return node.is(ir::ExprKind::load) ? ir::load(place.buffer, place.starts, node.type())
                                       : ir::address(place.buffer, place.starts);
  });
  ir::edit_each_op(kernel.body, [&](ir::Op& op) {
    for (ir::Region& region : op.regions) {
      region = flattener.flatten(
          region, op.info->is_async_proxy ? layout::Swizzle::left_to_hardware : layout::Swizzle::applied);
    }
  });
}

}  // namespace tilewright::cuda
