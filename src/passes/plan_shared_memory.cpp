// Lays out a block's shared memory.
//
// A buffer lives from its first mention in the text to its last, and buffers that are never live together
// may share bytes. The order of the text is not always the order in time, so lives are stretched:
//
//   - over a statement that no barrier can enter, such as a group or a divergent branch;
//   - over each loop that mentions the buffer, but for scratch whose mentions all lie in that loop;
//   - to the end, if its address is taken or no wait follows an asynchronous access;
//   - from the start, if a producer team writes it, since that team runs ahead at will;
//   - over the whole kernel, if it holds phase barriers.
//
// Buffers of threads that run side by side never share. A producer does not count as such: whatever it
// has written has landed once the team beside it has used it.
#include <algorithm>
#include <limits>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/shared_accesses.h"
#include "support/integer.h"

namespace tilewright::passes {
namespace {

using ir::Buffer;
using ir::Op;
using Kind = SharedAccess::Kind;
namespace ops = ir::ops;

constexpr int64_t default_alignment = 16;
constexpr int forever = std::numeric_limits<int>::max();

// Statements, numbered in the order of the text. Inclusive.
struct Life {
  int first = forever;
  int last = -1;

  void cover(Life other) { *this = {std::min(first, other.first), std::max(last, other.last)}; }
  bool contains(Life other) const { return first <= other.first && other.last <= last; }
  bool overlaps(Life other) const { return first <= other.last && other.first <= last; }
};

struct Allocation {
  Buffer buffer;
  int64_t bytes = 0;
  int64_t alignment = 0;
  Life life;
  std::vector<const SharedAccess*> users;  // One access for each set of threads that makes any.
  int64_t address = 0;

  int64_t end() const { return address + bytes; }
};

class LifeFinder {
 public:
  LifeFinder(const ir::Kernel& kernel, SharedAccesses& accesses) : kernel_(kernel), accesses_(accesses) {
    number(kernel.body);
  }

  // Nothing if the kernel never mentions the buffer.
  std::optional<Allocation> allocation_of(const Buffer& storage) {
    Allocation allocation{storage, ir::byte_count(storage), default_alignment};
    for (const Buffer& buffer : kernel_.buffers) {
      if (ir::storage_of(buffer) == storage) allocation.alignment = std::max(allocation.alignment, buffer->alignment);
    }
    std::vector<const SharedAccess*> mentions;
    for (const SharedAccess& access : accesses_.all()) {
      if (access.storage() == storage) mentions.push_back(&access);
    }
    if (mentions.empty()) return std::nullopt;

    const bool is_produced = std::ranges::any_of(
        mentions, [](const SharedAccess* access) { return access->writes() && is_by_producer(*access); });
    const Life text{positions_.at(mentions.front()->op).first, positions_.at(mentions.back()->op).first};
    const Life uses = is_produced || storage->origin != ir::Origin::scratch ? Life{0, forever} : text;
    for (const SharedAccess* access : mentions) {
      if (access->kind == Kind::barrier) allocation.life = {0, forever};
      if (is_produced && is_by_producer(*access)) continue;
      allocation.life.cover(stretched(*access, uses));
      if (access->kind == Kind::escape) allocation.life.last = forever;
      if (allocation.users.empty() || !have_same_threads(*allocation.users.back(), *access))
        allocation.users.push_back(access);
    }
    if (is_produced) allocation.life = {0, allocation.users.empty() ? forever : allocation.life.last};
    return allocation;
  }

 private:
  static bool is_by_producer(const SharedAccess& access) {
    return std::ranges::any_of(access.narrowings,
                               [](const Narrowing& each) { return each.op->attributes.flag("producer"); });
  }

  static bool have_same_threads(const SharedAccess& first, const SharedAccess& second) {
    return std::ranges::equal(first.narrowings, second.narrowings, [](const Narrowing& left, const Narrowing& right) {
      return left.op == right.op && left.block == right.block;
    });
  }

  void number(const ir::Block& block) {
    for (const Op& op : block) {
      const int first = count_++;
      for (const ir::Block& inner : op.blocks) number(inner);
      positions_[&op] = {first, count_ - 1};
    }
  }

  // No value is carried round a loop that contains `uses`.
  Life stretched(const SharedAccess& access, Life uses) {
    ir::Team team = threads_of(kernel_);
    for (const Op* outer : access.ancestors) {
      const Life whole = positions_.at(outer);
      if (ir::is_serial_loop(*outer) && !whole.contains(uses)) return whole;
      if (outer->is(ops::team)) {
        team = threads_of(*outer);
        continue;
      }
      const auto [known, is_new] = admits_barriers_.try_emplace(outer);
      if (is_new) known->second = accesses_.admits_barriers(*outer, team);
      if (!known->second) return whole;
    }
    return positions_.at(access.op);
  }

  const ir::Kernel& kernel_;
  SharedAccesses& accesses_;
  std::unordered_map<const Op*, Life> positions_;
  std::unordered_map<const Op*, bool> admits_barriers_;
  int count_ = 0;
};

bool interfere(const Allocation& first, const Allocation& second) {
  const auto runs_freely = [](const Narrowing& each) { return each.is_team || each.synchronises_itself; };
  return first.life.overlaps(second.life) || std::ranges::any_of(first.users, [&](const SharedAccess* left) {
           return std::ranges::any_of(second.users,
                                      [&](const SharedAccess* right) { return are_apart(*left, *right, runs_freely); });
         });
}

// Each in turn at the lowest address that is free. Only buffers of at least `least_shared` bytes overlap.
int64_t place(std::vector<Allocation>& allocations, int64_t least_shared) {
  int64_t total = 0;
  for (auto next = allocations.begin(); next != allocations.end(); ++next) {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (auto placed = allocations.begin(); placed != next; ++placed) {
      if (std::min(placed->bytes, next->bytes) < least_shared || interfere(*placed, *next))
        taken.emplace_back(placed->address, placed->end());
    }
    std::ranges::sort(taken);
    next->address = 0;
    for (const auto& [begin, end] : taken) {
      if (next->end() > begin) next->address = std::max(next->address, round_up(end, next->alignment));
    }
    next->address = next->buffer->address.value_or(next->address);
    total = std::max(total, next->end());
  }
  return round_up(total, default_alignment);
}

// How many blocks fit on a processor, as far as threads and shared memory decide.
int64_t occupancy(int64_t bytes, int64_t threads, int64_t capacity) {
  constexpr int64_t reserved_per_block = 1024;
  constexpr int64_t max_resident_threads = 2048;
  constexpr int64_t max_resident_blocks = 32;
  return std::min({(capacity + reserved_per_block) / (bytes + reserved_per_block), max_resident_threads / threads,
                   max_resident_blocks});
}

// Overlap costs barriers, so there is only as much as it takes to fit the most blocks.
int64_t place_with_least_overlap(std::vector<Allocation>& allocations, int64_t threads, int64_t capacity) {
  constexpr int64_t small_buffer_bytes = 4096;
  const int64_t best = std::max<int64_t>(1, occupancy(place(allocations, 0), threads, capacity));
  for (const int64_t least_shared : {std::numeric_limits<int64_t>::max(), small_buffer_bytes}) {
    const int64_t total = place(allocations, least_shared);
    if (occupancy(total, threads, capacity) >= best) return total;
  }
  return place(allocations, 0);
}

[[noreturn]] void refuse(const ir::Kernel& kernel, const std::vector<Allocation>& allocations, int64_t total,
                         int64_t capacity) {
  ir::CompileError error(kernel.span, "this kernel needs {} bytes of shared memory, and a block can have {}", total,
                         capacity);
  int64_t sum = 0;
  for (const Allocation& each : allocations) {
    error.note("{}: {} bytes{}", each.buffer->name, each.bytes,
               each.buffer->span.file ? format(", from {}", each.buffer->span) : "");
    sum += each.bytes;
  }
  if (sum > total) error.note("buffers that are never in use together already share memory");
  throw SharedMemoryOverflow(error.hint("use smaller tiles or fewer pipeline stages"));
}

void assign_addresses(ir::Kernel& kernel, const std::vector<Allocation>& allocations) {
  std::map<Buffer, Buffer, ir::BufferOrder> placed;
  std::vector<Buffer> buffers;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer->space != ir::Space::shared) {
      buffers.push_back(buffer);
      continue;
    }
    const auto allocation = std::ranges::find(allocations, ir::storage_of(buffer), &Allocation::buffer);
    if (allocation == allocations.end()) continue;
    ir::BufferNode node = *buffer;
    node.address = allocation->address;
    if (node.base) node.base = placed.at(node.base);
    buffers.push_back(placed[buffer] = ir::make_buffer(std::move(node)));
  }
  kernel.buffers = std::move(buffers);
  ir::rewrite_accesses(kernel.body, [&](ir::Region region) {
    if (region.buffer->space == ir::Space::shared) region.buffer = placed.at(region.buffer);
    return region;
  });
}

}  // namespace

void plan_shared_memory(ir::Kernel& kernel, const ir::Program& /*program*/, int64_t capacity) {
  const std::vector<Buffer> unawaited = list_awaited_regions(kernel);
  SharedAccesses accesses(kernel);
  LifeFinder lives(kernel, accesses);
  std::vector<Allocation> allocations;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer->space != ir::Space::shared || buffer->base) continue;
    std::optional<Allocation> allocation = lives.allocation_of(buffer);
    if (!allocation) continue;
    if (std::ranges::count(unawaited, buffer) != 0) allocation->life.last = forever;
    allocations.push_back(std::move(*allocation));
  }
  std::ranges::stable_sort(allocations, std::greater(), [](const Allocation& each) {
    return std::tuple(each.buffer->address.has_value(), each.bytes, each.alignment);
  });
  const int64_t total = place_with_least_overlap(allocations, kernel.threads, capacity);
  if (total > capacity) refuse(kernel, allocations, total, capacity);
  assign_addresses(kernel, allocations);
  kernel.attributes.set("shared_bytes", total);
}

}  // namespace tilewright::passes
