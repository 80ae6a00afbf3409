// Gives each on-chip buffer an address.
//
// Sharing an address costs flags, so buffers lie side by side if they can. Otherwise those that are never live together
// may overlap. A buffer is live from its first use to its last, and through any loop that may carry its contents.
#include <algorithm>

#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Op;

struct Tenant {
  Buffer buffer;
  Placement* placement = nullptr;
  int64_t first = 0;  // Statements are numbered in order.
  int64_t last = INT64_MAX;

  int64_t bytes() const { return placement->versions * placement->version_bytes; }
  int64_t end() const { return placement->address + bytes(); }
};

// The cube's memories hold whole fractals: 16 rows of 32 bytes, or of 16 accumulators, or of a pair of scales.
int64_t padded_bytes(const Buffer& buffer, const Placement& placement, int64_t alignment) {
  const Memory memory = placement.memory;
  std::vector<int64_t> shape = ir::constant_shape(buffer);
  int64_t bits = buffer->element.bits();
  if (memory != Memory::ub && memory != Memory::ss && shape.size() >= 2) {
    shape.rbegin()[1] = round_up(shape.rbegin()[1], 16);
    const int64_t row_bits = placement.holds_scales ? 16 : block_bytes * 8;
    shape.back() = round_up(shape.back(), memory == Memory::l0c ? 16 : ceil_divide(row_bits, bits));
  }
  for (const int64_t extent : shape) bits *= extent;
  return round_up(ceil_divide(bits, 8), alignment);
}

bool is_used_in(const Block& block, const Buffer& buffer) {
  return std::ranges::any_of(block, [&](const Op& op) { return touches(op, buffer); });
}

void find_lifetime(Tenant& tenant, Block& body, const LoweredKernel& kernel) {
  const Home home = home_of(body, tenant.buffer, kernel);
  std::vector<const Op*> bounds;
  for (const Op& op : *home.block) {
    if (touches(op, tenant.buffer)) bounds.push_back(&op);
  }
  const auto loop = std::ranges::find_if(home.around, [](const Op* op) { return is_loop(*op); });
  if (loop != home.around.end() && reads_old_contents(home, tenant.buffer, kernel)) bounds = {*loop};
  int64_t number = 0;
  ir::for_each_op(body, [&](const Op& op) {
    if (&op == bounds.front()) tenant.first = number;
    if (&op == bounds.back()) {
      tenant.last = number - 1;
      ir::for_each_op_within(op, [&](const Op&) { ++tenant.last; });
    }
    ++number;
  });
}

// Each takes the lowest address that is free while it lives. Returns the end of the highest.
int64_t pack(const std::vector<Tenant>& tenants, int64_t alignment) {
  std::vector<const Tenant*> placed;
  int64_t top = 0;
  for (const bool wants_fixed : {true, false}) {
    for (const Tenant& tenant : tenants) {
      if (tenant.placement->is_fixed != wants_fixed) continue;
      if (!wants_fixed) tenant.placement->address = 0;
      const auto collides = [&](const Tenant* other) {
        return !wants_fixed && other->first <= tenant.last && tenant.first <= other->last &&
               other->placement->address < tenant.end() && tenant.placement->address < other->end();
      };
      for (auto other = placed.begin(); (other = std::ranges::find_if(placed, collides)) != placed.end();) {
        tenant.placement->address = round_up((*other)->end(), alignment);
      }
      placed.push_back(&tenant);
      top = std::max(top, tenant.end());
    }
  }
  return top;
}

// No one order is best for every kernel, so it tries a few.
bool pack_with_reuse(std::vector<Tenant>& tenants, const Capacity& capacity) {
  using Key = int64_t (*)(const Tenant&);
  constexpr std::array<Key, 3> keys{[](const Tenant& tenant) { return tenant.first; },
                                    [](const Tenant& tenant) { return tenant.first - tenant.last; },
                                    [](const Tenant& tenant) { return -tenant.bytes(); }};
  return std::ranges::any_of(keys, [&](Key key) {
    std::multimap<int64_t, Tenant> sorted;
    for (const Tenant& tenant : tenants) sorted.emplace(key(tenant), tenant);
    tenants.clear();
    for (const auto& entry : sorted) tenants.push_back(entry.second);
    return pack(tenants, capacity.alignment) <= capacity.usable;
  });
}

// The mainline dialect shares bytes only through views.
void require_apart(const std::vector<Tenant>& tenants) {
  for (const Tenant& one : tenants) {
    for (const Tenant* other = tenants.data(); other != &one && one.placement->is_fixed; ++other) {
      if (!other->placement->is_fixed || one.placement->address >= other->end() ||
          other->placement->address >= one.end())
        continue;
      throw ir::CompileError(one.buffer->span, "`{}` is given bytes {} to {}, and `{}` has {} to {}", one.buffer->name,
                             one.placement->address, one.end() - 1, other->buffer->name, other->placement->address,
                             other->end() - 1)
          .hint("leave room for every version, or share a buffer with T.view");
    }
  }
}

bool fits(LoweredKernel& kernel, Memory memory) {
  const Capacity capacity = kernel.capacity(memory);
  std::vector<Tenant> tenants;
  for (auto& [buffer, placement] : kernel.placements) {
    if (placement.memory != memory) continue;
    placement.version_bytes = padded_bytes(buffer, placement, capacity.alignment);
    if (placement.address < 0 || placement.address % capacity.alignment != 0) {
      throw ir::CompileError(buffer->span, "`{}` is given the address {}, off the {}-byte grid of {}", buffer->name,
                             placement.address, capacity.alignment, memory);
    }
    tenants.push_back({buffer, &placement});
  }
  if (kernel.kernel.attributes.text("dialect") == "mainline") require_apart(tenants);
  const int64_t side_by_side = pack(tenants, capacity.alignment);
  if (side_by_side <= capacity.usable) return true;
  // The adapter keeps this reserve only when it plans, and kernels that fill the whole of UB are common.
  const bool may_take_reserve = kernel.chip == Chip::a3 && !is_on(kernel, "reuse_memory");
  if (may_take_reserve && side_by_side <= capacity.physical) {
    kernel.kernel.remarks.push_back({kernel.kernel.span, format("the buffers reach into the reserve of {}", memory)});
    return true;
  }
  if (memory == Memory::ss) return false;
  if (!is_on(kernel, "reuse_memory") && memory != Memory::l0a && memory != Memory::l0b) return false;
  Block& own = memory == Memory::ub ? kernel.vector : kernel.cube;
  const Block& other = memory == Memory::ub ? kernel.cube : kernel.vector;
  for (Tenant& tenant : tenants) {
    // A ring's flags, and those between the cores, protect only the buffer that they are for.
    if (tenant.placement->versions > 1 || is_used_in(other, tenant.buffer)) continue;
    find_lifetime(tenant, own, kernel);
    if (!tenant.placement->scales || !is_used_in(own, tenant.placement->scales)) continue;
    Tenant scales{tenant.placement->scales};
    find_lifetime(scales, own, kernel);
    tenant.first = std::min(tenant.first, scales.first);
    tenant.last = std::max(tenant.last, scales.last);
  }
  return pack_with_reuse(tenants, capacity);
}

void place_scales(LoweredKernel& kernel) {
  for (const auto& [buffer, data] : kernel.placements) {
    const auto found = data.scales ? kernel.placements.find(data.scales) : kernel.placements.end();
    if (found == kernel.placements.end()) continue;
    Placement& scales = found->second;
    scales.address = data.address / scale_shrink;
    scales.version_bytes = data.version_bytes / scale_shrink;
    scales.versions = data.versions;
    if (ir::byte_count(data.scales) <= scales.version_bytes) continue;
    throw ir::CompileError(data.scales->span, "`{}` has {} bytes, but `{}` has room for {} bytes of scales",
                           data.scales->name, ir::byte_count(data.scales), buffer->name, scales.version_bytes);
  }
}

std::string with_commas(int64_t number) {
  return number < 1000 ? format("{}", number) : format("{},{:03}", with_commas(number / 1000), number % 1000);
}

}  // namespace

std::vector<std::string> itemise(const LoweredKernel& kernel, Memory memory) {
  std::multimap<int64_t, std::string> items;
  int64_t top = 0;
  for (const auto& [buffer, placement] : kernel.placements) {
    if (placement.memory != memory) continue;
    const int64_t bytes = placement.versions * placement.version_bytes;
    const int64_t padding = bytes - placement.versions * ir::byte_count(buffer);
    std::string line = format("{:>9} at {:>7}  {}: {}[{}]", with_commas(bytes), with_commas(placement.address),
                              buffer->name, buffer->element, join(buffer->shape));
    if (placement.versions > 1) line += format(", {} versions", placement.versions);
    if (padding > 0) line += format(", with {} of padding", with_commas(padding));
    if (buffer->origin != ir::Origin::user) line += ", the compiler's scratch";
    if (placement.is_fixed) line += ", at a given address";
    items.emplace(placement.address, std::move(line));
    top = std::max(top, placement.address + bytes);
  }
  if (items.empty()) return {};
  const Capacity capacity = kernel.capacity(memory);
  std::vector<std::string> lines{
      format("{}: {} of {} usable bytes", memory, with_commas(top), with_commas(capacity.usable))};
  if (capacity.usable != capacity.physical) {
    lines[0] += format(" ({} in all, less {} for {})", with_commas(capacity.physical),
                       with_commas(capacity.physical - capacity.usable), capacity.reserve);
  }
  for (auto& item : items) lines.push_back(std::move(item.second));
  return lines;
}

std::optional<ir::CompileError> plan_memory(LoweredKernel& kernel) {
  for (const auto& [buffer, placement] : kernel.placements) {
    if (!placement.scales || is_used_in(kernel.cube, buffer) || !is_used_in(kernel.cube, placement.scales)) continue;
    throw ir::CompileError(placement.scales->span, "scales are loaded for `{}`, which is never used", buffer->name);
  }
  std::erase_if(kernel.placements, [&](const auto& entry) {
    return !is_used_in(kernel.cube, entry.first) && !is_used_in(kernel.vector, entry.first);
  });
  for (const Memory memory : on_chip_memories) {
    if (is_scale_memory(memory) || fits(kernel, memory)) continue;
    ir::CompileError error(kernel.kernel.span, "this kernel's buffers do not fit in the {} of the {}", memory,
                           kernel.chip);
    error.note("{}", join(itemise(kernel, memory), "\n     "));
    return error.hint(is_on(kernel, "reuse_memory")
                          ? "use smaller tiles, or fewer versions"
                          : "use smaller tiles, or let buffers share addresses with TL_ASCEND_MEMORY_PLANNING");
  }
  place_scales(kernel);
  return std::nullopt;
}

}  // namespace tilewright::ascend
