// Says which memory each on-chip buffer lies in: where `place` puts it, or else where its uses need it.
#include <algorithm>
#include <set>

#include "ir/traverse.h"
#include "targets/ascend/build_mainline.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

// The simplifier may dissolve the loop, so its body becomes a statement of its own.
void mark_owner(ir::Block& body) {
  const auto claim = std::ranges::find(body, &ops::own, &ir::Op::info);
  if (claim == body.end()) return;
  std::vector<int64_t> ids;
  for (const ir::Region& region : claim->regions)
    ids.push_back(static_cast<int64_t>(ir::storage_of(region.buffer)->id));
  ir::Op trip(owner, {}, {}, {{"buffers", ids}}, claim->span);
  body.erase(claim);
  trip.blocks = {std::move(body)};
  body = {std::move(trip)};
}

}  // namespace

void assign_memories(LoweredKernel& kernel) {
  using ir::Op;
  ir::Block& body = kernel.kernel.body;
  std::set<ir::Buffer, ir::BufferOrder> settled;
  const auto settle = [&](const ir::Buffer& buffer, Memory memory) {
    const ir::Buffer& storage = ir::storage_of(buffer);
    const bool is_on_chip = storage->space == ir::Space::shared || storage->space == ir::Space::fragment;
    if (is_on_chip && settled.insert(storage).second) kernel.placements[storage].memory = memory;
  };
  ir::rewrite_ops(body, [&](Op op, ir::Block& result) {
    for (ir::Block& inner : op.blocks) mark_owner(inner);
    if (op.is(ops::vector_function)) {
      kernel.has_threads = kernel.has_threads || op.attributes.text("kind") == "simt";
      ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const Op&) {
        if (belongs_to(region.buffer, op)) settled.insert(ir::storage_of(region.buffer));
      });
    }
    if (!op.is(ops::place)) return result.push_back(std::move(op));
    const ir::Buffer& storage = ir::storage_of(op.regions[0].buffer);
    if (storage->space != ir::Space::shared && storage->space != ir::Space::fragment) {
      throw ir::CompileError(op.span, "`{}` is not an on-chip tile, so it has no address or versions", storage->name);
    }
    Placement& placement = kernel.placements[storage];
    if (const auto memory = parse_memory(op.attributes.text("memory"))) settle(storage, *memory);
    if (op.regions.size() > 1) placement.scales = op.regions[1].buffer;
    placement.keeps_contents = placement.keeps_contents || op.attributes.flag("keeps_contents");
    if (op.attributes.has("address")) {
      placement.address = op.attributes.integer("address");
      placement.is_fixed = true;
    }
    if (op.attributes.has("versions")) {
      placement.versions = op.attributes.integer("versions");
      placement.has_given_versions = true;
    }
  });
  ir::for_each_op(body, [&](const Op& op) {
    if (!op.is(ops::matmul)) return;
    for (const size_t index : {0, 1}) {
      const ir::Buffer& operand = op.regions[index].buffer;
      settle(operand, operand->space == ir::Space::shared ? Memory::l1 : index == 0 ? Memory::l0a : Memory::l0b);
    }
    settle(op.regions[2].buffer, Memory::l0c);
  });
  ir::for_each_op(body, [&](const Op& op) {
    if (!op.is(ops::copy)) return;
    const Memory target = kernel.memory_of(op.regions[1].buffer);
    if (target == Memory::l0a || target == Memory::l0b) settle(op.regions[0].buffer, Memory::l1);
  });
  for (const ir::Buffer& buffer : kernel.kernel.buffers) settle(buffer, Memory::ub);
}

}  // namespace tilewright::ascend
