// The A2/A3 has no path from L0C to UB, or from UB to L1. Such a copy goes through a tensor with a part for each block.
//
//   copy c -> ub      =>    copy c -> workspace[block];  copy workspace[block] -> ub
//
// The tensor mirrors the cube's buffer, which always moves whole, so the vector cores may each name any part of it.
// Each load waits until just before its reader: the vector cores often fill L1 a row at a time, and may have other
// work to do, which the cube needs, before they take its result. But where the cube fills a tile too, the tensor holds
// only some of its values, so there the cube loads just what the vector cores have stored, and at once.
#include <algorithm>
#include <set>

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
    for (const auto& [tile, workspace] : mirrors_) add_loads(tile, workspace);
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

  void add_loads(const Buffer& tile, const Buffer& workspace) {
    const Buffer& storage = ir::storage_of(tile);
    std::vector<Use> uses = uses_in(kernel_.kernel.body, kernel_);
    std::erase_if(uses, [&](const Use& use) { return use.storage() != storage && use.storage() != workspace; });
    const auto is_load = [&](const Use& use) { return use.writes && use.storage() == storage; };
    if (std::ranges::any_of(uses, is_load)) return load_after_stores(kernel_.kernel.body, tile, workspace);
    load_before_readers(kernel_.kernel.body, tile, workspace, /*is_read_first=*/!uses.front().writes);
  }

  Op load_of(const Region& part, const Buffer& workspace, const ir::Span& span) const {
    return Op(ops::copy, {part_of(workspace, part), part}, {}, {}, span);
  }

  // A source may list the cube's work before all the vector work that feeds it. Then the first reader gets the load.
  void load_before_readers(Block& block, const Buffer& tile, const Buffer& workspace, bool is_read_first) const {
    std::vector<size_t> readers;
    std::vector<size_t> loads;
    std::optional<size_t> stale_from;
    for (size_t index = 0; index < block.size(); ++index) {
      const bool reads = touches(block[index], ir::storage_of(tile));
      const bool writes = touches(block[index], workspace);
      const bool leaves = jumps_out(block[index]);
      if ((reads || leaves) && stale_from) loads.push_back(index);
      if (reads && !writes) readers.push_back(index);
      if (reads || writes || leaves) stale_from = writes && !reads && !leaves ? std::optional(index + 1) : std::nullopt;
      if (!writes || (!reads && !leaves)) continue;
      for (Block& inner : block[index].blocks) load_before_readers(inner, tile, workspace, is_read_first);
    }
    if (stale_from && is_read_first && !readers.empty()) {
      if (loads.empty()) loads.push_back(readers[0]);
    } else if (stale_from && &block != &kernel_.kernel.body) {
      loads.push_back(*stale_from);  // For the next trip, or for what follows the block.
    }
    for (size_t count = loads.size(); count-- > 0;) {
      const ir::Span span = block[std::min(loads[count], block.size() - 1)].span;
      block.insert(block.begin() + static_cast<ptrdiff_t>(loads[count]), load_of(ir::whole(tile), workspace, span));
    }
  }

  // Whether the cube cannot know it: it depends on which vector core this is, or on a variable or a buffer.
  bool is_unknown(const ir::Expr& value) const {
    return ir::any_node(value, [&](const ir::Expr& node) {
      return node->buffer ? node->buffer->space != ir::Space::global
                          : node.is(ir::ExprKind::variable) && unknown_.contains(node->id);
    });
  }

  // Along an axis whose bounds the cube cannot know, the vector cores are taken to fill the tile between them.
  Region stored_part(const Op& op, const Buffer& tile) const {
    const bool is_guard = op.is(ir::ops::branch) && op.blocks[0].size() == 1 && op.blocks[1].empty();
    if (is_guard) return stored_part(op.blocks[0][0], tile);
    Region part = ir::whole(tile);
    if (!op.is(ops::copy)) return part;
    const Region& source = op.regions[0];
    const Region& stored = op.regions[1];
    if (stored.is_point() && source.extents.size() != part.extents.size()) return part;
    for (size_t axis = 0; axis < part.starts.size(); ++axis) {
      const ir::Expr& extent = stored.is_point() ? source.extents[axis] : stored.extents[axis + 1];
      if (is_unknown(stored.starts[axis + 1]) || is_unknown(extent)) continue;
      part.starts[axis] = stored.starts[axis + 1];
      part.extents[axis] = extent;
    }
    return part;
  }

  void load_after_stores(Block& block, const Buffer& tile, const Buffer& workspace) {
    Block result;
    for (Op& original : block) {
      Op& op = result.emplace_back(std::move(original));
      const bool is_known = std::ranges::none_of(op.operands, [&](const ir::Expr& value) { return is_unknown(value); });
      if (!is_known) {
        for (const ir::Expr& variable : op.results) unknown_.insert(variable->id);
      }
      if (!touches(op, workspace)) continue;
      if (is_known && !op.blocks.empty() && !op.is(ops::scope)) {
        for (Block& inner : op.blocks) load_after_stores(inner, tile, workspace);
      } else {
        result.push_back(load_of(stored_part(op, tile), workspace, op.span));
      }
    }
    block = std::move(result);
  }

  LoweredKernel& kernel_;
  ir::Program& program_;
  std::map<Buffer, Buffer, ir::BufferOrder> mirrors_;
  std::set<uint64_t> unknown_{kernel_.kernel.block_index[1]->id};  // The ids of variables.
};

}  // namespace

void route_through_workspaces(LoweredKernel& kernel, ir::Program& program) {
  // The 950's paths reach one vector core at a time, and the adapter's copies do not say which.
  const bool is_adapter = kernel.kernel.attributes.text("dialect") == "adapter";
  if (kernel.chip == Chip::a3 || (is_adapter && ir::is_constant(kernel.kernel.grid[1], 2)))
    Router(kernel, program).run();
}

}  // namespace tilewright::ascend
