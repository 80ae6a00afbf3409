// Hands a kernel's pipelined loads to a producer thread, which runs ahead of the others through rings.
//
//   for k:                         producer  for k: wait empty[slot]; start a[k] -> tile[slot]
//     copy a[k] -> tile      =>
//     gemm tile, ...               others    for k: wait full[slot]; gemm tile[slot], ...; release slot
//
// The producer runs a slice of the program: the loads, and the control flow and values that they need.
// A load may move there if its source never changes, if that slice reads nothing else that changes, and
// if it starts a live range, so that no other iteration can tell which slot it filled. The producer
// issues loads in program order, and each slot is released before the program reaches the load that
// next needs it, so neither side can wait for the other forever.
#include <algorithm>

#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/passes/live_ranges.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/ring.h"
#include "targets/cuda/passes/slice.h"
#include "targets/cuda/passes/tma.h"

namespace tilewright::cuda {
namespace {

struct Site {
  size_t order = 0;
  int64_t stages = 0;  // Of the innermost pipelined loop around it.
  int64_t slots = 1;
  ir::Op* loop = nullptr;  // The innermost loop around it.
};

struct Load {
  LiveRange range;
  Site site;
};

// Tiles that are used between the same statements share barriers.
struct Stream {
  std::vector<ir::Buffer> tiles;
  std::vector<std::vector<Load>> loads;  // By tile, then in program order.

  int64_t slots() const {
    int64_t most = 1;
    for (const Load& load : loads.front()) most = std::max(most, load.site.slots);
    return most;
  }
};

bool are_used_together(const Load& first, const Load& second) {
  return first.range.block == second.range.block && first.range.first_use == second.range.first_use &&
         first.range.last_use == second.range.last_use;
}

std::string_view why_no_producer(const ir::Kernel& kernel, const ir::Program& program) {
  if (kernel.threads % warp_size != 0 || kernel.threads + warp_size > most_threads)
    return "the block has no room for another whole warp";
  for (const ir::OpInfo* kind :
       {&ir::ops::barrier_init, &ir::ops::sync_grid, &ir::ops::sync_cluster, &ir::ops::set_register_limit}) {
    if (contains(kernel.body, *kind)) return "the kernel manages its own warps or waits for other blocks";
  }
  const bool hides_barriers = ir::any_op(kernel.body, [&](const ir::Op& op) {
    const std::string text = program.foreign_source + std::string(op.attributes.text("function"));
    return op.is(ir::ops::call_foreign) &&
           std::ranges::any_of(std::array{"__syncthreads", "bar.", "barrier", "blockDim"},
                               [&](const char* word) { return text.find(word) != std::string::npos; });
  });
  return hides_barriers ? "foreign code may count the block's threads" : "";
}

class Specialization {
 public:
  Specialization(ir::Kernel& kernel, const ir::Program& program, Plan& plan)
      : kernel_(kernel),
        program_(program),
        plan_(plan),
        rules_{passes::read_only_tensors(kernel, program), kernel.thread_index} {}

  void run() {
    std::vector<Stream> streams = find_streams();
    if (streams.empty()) return;
    if (const std::string_view obstacle = why_no_producer(kernel_, program_); !obstacle.empty()) {
      kernel_.remarks.push_back({kernel_.span, format("no producer warp runs the loads, because {}", obstacle)});
      return;
    }
    for (const Stream& stream : streams) {
      const Load& first = stream.loads.front().front();
      const bool is_reused = stream.loads.front().size() > 1 || first.site.loop != nullptr;
      rings_.emplace_back(stream.tiles, stream.slots(), is_reused, first.range.at(first.range.definition).span, plan_);
    }
    plan_.memory_users.insert("warp_specialization");
    ir::Block producer = make_producer(streams);
    make_consumers(streams);
    assemble(std::move(producer));
  }

 private:
  std::map<const ir::Op*, Site> find_sites() {
    std::map<const ir::Op*, Site> sites;
    walk(kernel_.body, Place(kernel_, program_), [&](ir::Op& op, const Place& place) {
      if (!op.is(ir::ops::copy) || !rules_.stable.contains(ir::storage_of(op.regions[0].buffer)) ||
          !can_use_tma(op, place, kernel_, program_, plan_)) {
        return;
      }
      Site site{.order = sites.size()};
      for (ir::Op* outer : place.enclosing) {
        if (ir::is_serial_loop(*outer)) site.loop = outer;
        if (outer->attributes.integer("stages") > 0) site.slots = site.stages = outer->attributes.integer("stages");
        if (outer->attributes.has("ring_slots")) site.slots = outer->attributes.integer("ring_slots");
      }
      sites[&op] = site;
    });
    return sites;
  }

  std::vector<Load> find_loads(const ir::Buffer& tile, const std::map<const ir::Op*, Site>& sites) {
    std::vector<Load> loads;
    for (const LiveRange& range : find_live_ranges(kernel_.body, tile)) {
      const auto site = sites.find(&range.at(range.definition));
      if (site == sites.end() || range.has_jumps()) continue;
      if (slice(kernel_.body, [&](const ir::Op& op) { return &op == site->first; }, rules_))
        loads.push_back({range, site->second});
    }
    return loads;
  }

  std::vector<Stream> find_streams() {
    const auto sites = find_sites();
    std::vector<std::pair<ir::Buffer, std::vector<Load>>> candidates;
    std::optional<size_t> last_pipelined;
    for (const ir::Buffer& tile : kernel_.buffers) {
      if (sites.empty() || tile->space != ir::Space::shared || tile->base || has_address_taken(kernel_, tile)) continue;
      for (const Load& load : candidates.emplace_back(tile, find_loads(tile, sites)).second) {
        if (load.site.stages > 0) last_pipelined = std::max(last_pipelined.value_or(0), load.site.order);
      }
    }
    if (!last_pipelined) return {};

    std::vector<Stream> streams;
    for (auto& [tile, loads] : candidates) {
      // A ring holds its memory from the kernel's start, which a tile that only the epilogue loads should not.
      if (loads.empty() || loads.front().site.order > *last_pipelined) continue;
      const auto& own = loads;
      auto stream = std::ranges::find_if(streams, [&](const Stream& other) {
        return std::ranges::equal(other.loads.front(), own, are_used_together);
      });
      if (stream == streams.end()) stream = streams.emplace(streams.end());
      stream->tiles.push_back(tile);
      stream->loads.push_back(loads);
    }
    return streams;
  }

  ir::Block make_producer(const std::vector<Stream>& streams) {
    std::map<int64_t, ir::Block> steps;  // By the order of the load that they replace.
    for (size_t index = 0; index < streams.size(); ++index) {
      const Stream& stream = streams[index];
      for (size_t turn = 0; turn < stream.loads.front().size(); ++turn) {
        for (const auto& loads : stream.loads) {
          loads[turn]
              .range.at(loads[turn].range.definition)
              .attributes.set("ring_step", static_cast<int64_t>(loads[turn].site.order));
        }
        plan_filling(stream, turn, rings_[index], steps);
      }
    }
    ir::Block producer =
        slice(kernel_.body, [](const ir::Op& op) { return op.attributes.has("ring_step"); }, rules_).value();
    ir::rewrite_ops(producer, [&](ir::Op op, ir::Block& block) {
      op.attributes.erase("stages");
      ir::append(block,
                 op.attributes.has("ring_step") ? steps.at(op.attributes.integer("ring_step")) : only(std::move(op)));
    });
    return ir::clone(producer);
  }

  static void plan_filling(const Stream& stream, size_t turn, Ring& ring, std::map<int64_t, ir::Block>& steps) {
    const ir::Expr slot = ir::variable("slot");
    std::map<int64_t, ir::Op> copies;
    int64_t bytes = 0;
    for (size_t tile = 0; tile < stream.tiles.size(); ++tile) {
      const Load& load = stream.loads[tile][turn];
      const ir::Op& original = load.range.at(load.range.definition);
      ir::Op copy(ir::ops::bulk_copy, original.regions, {}, {{"expected", 1}}, original.span);
      ring.tiles()[tile].redirect(copy, slot);
      copy.regions.push_back(ring.full_barrier(slot));
      bytes += copied_bytes(copy);
      copies[static_cast<int64_t>(load.site.order)] = std::move(copy);
    }
    steps[copies.begin()->first] = ring.begin_filling(slot, bytes);
    for (auto& [order, copy] : copies) steps[order].push_back(std::move(copy));
    ir::append(steps[copies.rbegin()->first], ring.advance());
  }

  // Whether the products that end a loop's body may run on into its next trip. Their tiles are then
  // released one trip late, which needs a second slot.
  bool may_overlap_trips(const ir::Op& loop, const std::vector<Stream>& streams) const {
    const ir::Block& body = loop.body();
    if (!program_.options.allows("late_waits") || !loop.is(ir::ops::loop) || std::ranges::any_of(body, may_jump_out))
      return false;
    const ir::Op& wait = body.back();
    const auto is_other_wait = [&](const ir::Op& op) { return op.is(ir::ops::gemm_wait) && &op != &wait; };
    if (!wait.is(ir::ops::gemm_wait) || wait.attributes.flag("explicit") || ir::any_op(body, is_other_wait))
      return false;

    std::set<const ir::Op*> ring_loads;
    for (const Stream& stream : streams) {
      for (const auto& loads : stream.loads) {
        const auto here = std::ranges::count(loads, &body, [](const Load& load) { return load.range.block; });
        for (const Load& load : loads) {
          if (load.range.block != &body || load.range.last_use + 1 != body.size()) continue;
          if (stream.slots() < 2 || here > 1) return false;
          ring_loads.insert(&load.range.at(load.range.definition));
        }
      }
    }
    passes::Effects products;
    passes::Effects others;
    for (const ir::Op& op : body) {
      if (&op != &wait && !ring_loads.contains(&op))
        (op.is(planned::group_gemm) ? products : others).add(passes::effects_of(op));
    }
    return !ring_loads.empty() && !passes::conflict(products, others);
  }

  void make_consumers(const std::vector<Stream>& streams) {
    std::set<ir::Op*> overlapped;
    for (const Stream& stream : streams) {
      for (const Load& load : stream.loads.front()) {
        ir::Op* loop = load.site.loop;
        if (loop != nullptr && &loop->body() == load.range.block && may_overlap_trips(*loop, streams))
          overlapped.insert(loop);
      }
    }
    std::map<ir::Op*, ir::Block> late_releases;
    for (size_t index = 0; index < streams.size(); ++index) {
      for (size_t turn = 0; turn < streams[index].loads.front().size(); ++turn) {
        const Load& load = streams[index].loads.front()[turn];
        const bool is_late = overlapped.contains(load.site.loop) && load.range.block == &load.site.loop->body() &&
                             load.range.last_use + 1 == load.range.block->size();
        read_from_ring(streams[index], turn, rings_[index], is_late ? &late_releases[load.site.loop] : nullptr);
      }
    }
    for (auto& [loop, releases] : late_releases) {
      ir::Op& wait = loop->body().back();
      for (ir::Region& region : wait.regions) region = ir::whole(region.buffer);
      releases.insert(releases.begin(), wait);
      edits_.insert_first_after(*loop, std::move(releases));
      wait.attributes.set("pending", std::ranges::count(loop->body(), &planned::group_gemm, &ir::Op::info));
      std::erase_if(wait.regions, [](const ir::Region& region) { return region.buffer->space == ir::Space::fragment; });
    }
    edits_.apply(kernel_.body);
  }

  // `after_loop` is given if the release comes a trip late, and gets the last one.
  void read_from_ring(const Stream& stream, size_t turn, Ring& ring, ir::Block* after_loop) {
    const Load& load = stream.loads.front()[turn];
    const LiveRange& range = load.range;
    const ir::Span& span = range.at(range.definition).span;
    const ir::Expr slot = ir::variable(stream.tiles.front()->name + "_slot");
    bool is_written = false;
    bool is_read_by_lanes = false;
    for (size_t index = range.first_use; index <= range.last_use && index != range.definition; ++index) {
      for (Versions& tile : ring.tiles()) {
        ir::for_each_access(range.at(index), [&](const ir::Region& region, ir::Access access, const ir::Op& op) {
          if (ir::storage_of(region.buffer) != tile.original()) return;
          is_written = is_written || access != ir::Access::read;
          is_read_by_lanes = is_read_by_lanes || !(op.is(planned::group_gemm) || op.is(ir::ops::gemm_wait));
        });
        tile.redirect(range.at(index), slot);
      }
    }
    for (const auto& loads : stream.loads) edits_.remove(loads[turn].range.at(loads[turn].range.definition));
    edits_.insert_before(range.at(range.first_use), ring.begin_reading(slot));
    if (!ring.is_reused()) return;

    ir::Block ending;
    if (is_written) ending.push_back(ir::Op(ir::ops::fence_async, {}, {}, {}, span));
    if (is_read_by_lanes) ending.push_back(ir::Op(ir::ops::sync_warp, {}, {all_lanes()}, {}, span));
    const ir::Expr is_first_lane = ir::equal(kernel_.thread_index % warp_size, 0);
    if (after_loop == nullptr) {
      ir::append(ending, ring.release(slot, is_first_lane));
    } else {
      ir::append(ending, ring.release(ring.previous_slot(), load.site.loop->results[0] > 0 && is_first_lane));
      ir::append(*after_loop, ring.release(ring.previous_slot(), load.site.loop->operands[0] > 0 && is_first_lane));
    }
    ir::append(ending, ring.advance());
    edits_.insert_after(range.at(range.last_use), std::move(ending));
  }

  void assemble(ir::Block producer) {
    const int64_t consumers = kernel_.threads;
    ir::Block body;
    ir::Block resets;
    for (const Ring& ring : rings_) {
      ir::append(body, ring.create_barriers(consumers / warp_size));
      ir::append(resets, ring.reset_count());
    }
    producer.insert(producer.begin(), resets.begin(), resets.end());
    kernel_.body.insert(kernel_.body.begin(), resets.begin(), resets.end());
    body.push_back(ir::make_team(0, consumers, std::move(kernel_.body), kernel_.span));
    body.push_back(ir::make_team(consumers, warp_size,
                                 only(ir::make_team(consumers, 1, std::move(producer), kernel_.span)), kernel_.span));
    body.back().attributes.set("producer", 1);
    kernel_.body = std::move(body);
    kernel_.threads += warp_size;
  }

  ir::Kernel& kernel_;
  const ir::Program& program_;
  Plan& plan_;
  SliceRules rules_;
  std::vector<Ring> rings_;
  Edits edits_;
};

}  // namespace

void specialize_warps(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (program.options.allows("warp_specialization") && program.options.allows("pipelining"))
    Specialization(kernel, program, plan).run();
}

}  // namespace tilewright::cuda
