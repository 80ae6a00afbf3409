// The A2/A3 has no path from L0C to UB, or from UB to L1. Such a copy goes through a tensor with a part for each block.
//
//   copy c -> ub      =>    copy c -> workspace[block];  copy workspace[block] -> ub
//
// The tensor mirrors the cube's buffer, which always moves whole, so the vector cores may each name any part of it.
// Each load waits until just before its reader: the vector cores often fill L1 a row at a time, and may have other
// work to do, which the cube needs, before they take its result.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Op;
using ir::Region;

class Router {
 public:
  Router(LoweredKernel& kernel, ir::Program& program) : kernel_(kernel), program_(program) {}

  void run() {
    ir::rewrite_ops(kernel_.kernel.body, [&](Op op, Block& result) {
      if (goes(op, Memory::l0c, Memory::ub)) {
        const Buffer tile = op.regions[0].buffer;
        const Buffer workspace = add_workspace(tile, op.regions[1].buffer->element);
        result.push_back(
            Op(ops::copy, {ir::whole(tile), part_of(workspace, ir::whole(tile))}, {}, op.attributes, op.span));
        op.regions[0] = part_of(workspace, op.regions[0]);
        op.attributes = {};
      } else if (goes(op, Memory::ub, Memory::l1)) {
        Buffer& workspace = mirrors_[op.regions[1].buffer];
        if (!workspace) workspace = add_workspace(op.regions[1].buffer, op.regions[1].buffer->element);
        op.regions[1] = part_of(workspace, op.regions[1]);
        op.operands.clear();
      }
      result.push_back(std::move(op));
    });
    if (is_on(kernel_, "auto_flags")) delay_loads(kernel_.kernel.body);
    for (const auto& [tile, workspace] : mirrors_) load_before_readers(kernel_.kernel.body, tile, workspace);
  }

 private:
  bool goes(const Op& op, Memory from, Memory to) const {
    return op.is(ops::copy) && kernel_.memory_of(op.regions[0].buffer) == from &&
           kernel_.memory_of(op.regions[1].buffer) == to;
  }

  Buffer add_workspace(const Buffer& tile, ir::Type element) {
    ir::BufferNode node{.name = tile->name + "_workspace", .element = element, .shape = tile->shape};
    node.shape.insert(node.shape.begin(), ir::maximum(kernel_.kernel.grid[0], 0));
    node.origin = ir::Origin::compiler;
    node.span = tile->span;
    program_.parameters.push_back({.role = ir::Role::scratch, .buffer = ir::make_buffer(node), .span = tile->span});
    return program_.parameters.back().buffer;
  }

  Region part_of(const Buffer& workspace, Region region) const {
    region.buffer = workspace;
    region.starts.insert(region.starts.begin(), kernel_.kernel.block_index[0]);
    if (!region.is_point()) region.extents.insert(region.extents.begin(), 1);
    return region;
  }

  void delay_loads(Block& block) const {
    for (size_t index = block.size(); index-- > 0;) {
      for (Block& inner : block[index].blocks) delay_loads(inner);
      if (!goes(block[index], Memory::global, Memory::ub)) continue;
      if (block[index].regions[0].buffer->origin != ir::Origin::compiler) continue;
      const Buffer tile = ir::storage_of(block[index].regions[1].buffer);
      const auto load = block.begin() + static_cast<ptrdiff_t>(index);
      if (kernel_.placements.at(tile).is_fixed) continue;  // Other names may reach its bytes.
      const auto user =
          std::find_if(load + 1, block.end(), [&](const Op& op) { return touches(op, tile) || jumps_out(op); });
      std::rotate(load, load + 1, user);
    }
  }

  // A source may list the cube's work before the vector work that feeds it. Then the first reader gets the load.
  void load_before_readers(Block& block, const Buffer& tile, const Buffer& workspace) const {
    std::vector<size_t> readers;
    std::vector<size_t> loads;
    bool is_stale = false;
    for (size_t index = 0; index < block.size(); ++index) {
      const bool reads = touches(block[index], ir::storage_of(tile));
      const bool writes = touches(block[index], workspace);
      if (reads && is_stale) loads.push_back(index);
      if (reads && !writes) readers.push_back(index);
      if (reads || writes) is_stale = writes && !reads;
      if (!reads || !writes) continue;
      for (Block& inner : block[index].blocks) load_before_readers(inner, tile, workspace);
    }
    if (loads.empty() && is_stale && !readers.empty()) loads.push_back(readers[0]);
    for (size_t count = loads.size(); count-- > 0;) {
      const auto position = block.begin() + static_cast<ptrdiff_t>(loads[count]);
      block.insert(position,
                   Op(ops::copy, {part_of(workspace, ir::whole(tile)), ir::whole(tile)}, {}, {}, position->span));
    }
  }

  LoweredKernel& kernel_;
  ir::Program& program_;
  std::map<Buffer, Buffer, ir::BufferOrder> mirrors_;
};

}  // namespace

void route_through_workspaces(LoweredKernel& kernel, ir::Program& program) {
  // The 950's paths reach one vector core at a time, and the adapter's copies do not say which.
  const bool is_adapter = kernel.kernel.attributes.text("dialect") == "adapter";
  if (kernel.chip == Chip::a3 || (is_adapter && ir::is_constant(kernel.kernel.grid[1], 2)))
    Router(kernel, program).run();
}

}  // namespace tilewright::ascend
