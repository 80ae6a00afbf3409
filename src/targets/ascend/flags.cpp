// Orders the conflicting accesses of one core's pipes.
//
//   move a -> s        (MTE2)          move a -> s
//   exp [s, s]         (V)       =>    set_flag MTE2 -> V;  wait_flag MTE2 -> V
//                                      exp [s, s]
//
// It follows each access forward, through every path and round every loop, with the set of pipes that are known to come
// after it. A conflicting access on any other pipe gets a flag just before it. Set and wait are neighbours, so they
// pair on every path. That would make a load wait for all earlier work, and so a buffer with versions gets a ring: a
// flag for each version, set as its turn ends and waited for as its next turn begins.
#include <algorithm>
#include <bit>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using Link = std::pair<Pipe, Pipe>;  // From and to.
using Pipes = uint8_t;               // One bit for each.

constexpr Pipes every_pipe = 0xFF;
constexpr Pipes bit_of(Pipe pipe) { return 1U << static_cast<unsigned>(pipe); }
Link link_of(const Op& op) { return {pipe_named(op, "from"), pipe_named(op, "to")}; }

Op make_flag(const ir::OpInfo& kind, Link link, Expr id, const ir::Span& span) {
  return Op(kind, {}, {std::move(id)},
            {{"automatic", 1}, {"from", to_string(link.first)}, {"to", to_string(link.second)}}, span);
}

class FlagPlanner {
 public:
  FlagPlanner(LoweredKernel& kernel, Block& body, const ir::Program& program)
      : kernel_(kernel),
        body_(body),
        orders_all_(is_on(kernel, "auto_flags")),
        orders_scalars_(orders_all_ || kernel.kernel.attributes.flag("scalar_flags")) {
    passes::rewrite_with_facts(body, arith::Facts(program, kernel.kernel),
                               [&](Op op, const arith::Facts& facts, Block& result) {
                                 if (op.is(ops::set_flag) || op.is(ops::wait_flag))
                                   reserve(op, facts.range(op.operands[0]));
                                 result.push_back(std::move(op));
                               });
  }

  void run() {
    renumber_high_ids();
    for (Use& use : uses_in(body_, kernel_)) add_access(std::move(use));
    for (size_t number = 0; number < accesses_.size(); ++number) {
      std::vector<size_t>& conflicts = accesses_[number].conflicts;
      std::ranges::rotate(conflicts, std::ranges::lower_bound(conflicts, number));
      std::ranges::reverse(conflicts);
    }
    ir::for_each_op(body_, [&](const Op& op) {
      if (op.is(turn)) plan_ring(op);
    });
    State state(accesses_.size(), every_pipe);
    follow(body_, state);
    Block result;
    for (const auto& [buffer, ring] : rings_) {
      result.push_back(ir::make_store(ring.counter, {0}, ring.count - 1, kernel_.kernel.span));
      for (int64_t version = 0; version < ring.count; ++version)
        add_ring_flags(result, ops::set_flag, ring, version, kernel_.kernel.span);
    }
    ir::append(result, with_flags(body_));
    for (const auto& [buffer, ring] : rings_) {
      for (int64_t version = 0; version < ring.count; ++version)
        add_ring_flags(result, ops::wait_flag, ring, version, kernel_.kernel.span);
    }
    if (has_cached_stores_) result.push_back(Op(ops::flush, {}, {}, {{"automatic", 1}}, kernel_.kernel.span));
    body_ = std::move(result);
  }

 private:
  using State = std::vector<Pipes>;  // For each access, the pipes whose later work comes after its last occurrence.

  struct Access {
    Use use;
    Memory memory;
    int64_t begin = 0;  // Bytes, in the memory or in the tensor.
    int64_t end = INT64_MAX;
    std::vector<size_t> conflicts;
    bool is_cached = false;  // A scalar store that waits in the cache.
  };
  struct Ring {
    int64_t count = 1;
    Buffer counter;
    std::map<Link, int64_t> first_ids;
    std::map<Buffer, Pipe, ir::BufferOrder> fillers;  // The pipe that starts each buffer's turn.
  };
  struct Additions {
    std::vector<Link> links;  // From a pipe to itself is a barrier.
    bool flushes = false;
  };

  void reserve(const Op& flag, const arith::Interval& ids) {
    for (int64_t id = std::max<int64_t>(ids.min, 0); id <= ids.max && id < flag_ids; ++id)
      taken_[link_of(flag)] |= 1U << id;
  }

  // A link has eight flags, but kernels number theirs across all links. A higher id gets one that its link has free.
  void renumber_high_ids() {
    std::map<std::pair<Link, int64_t>, int64_t> chosen;
    ir::edit_each_op(body_, [&](Op& op) {
      const bool is_flag = op.is(ops::set_flag) || op.is(ops::wait_flag);
      const int64_t given = is_flag ? ir::as_integer(op.operands[0]).value_or(0) : 0;
      if (given >= 0 && given < flag_ids) return;
      const Link link = link_of(op);
      const int64_t id = chosen.try_emplace({link, given}, std::countr_one(taken_[link])).first->second;
      if (given < 0 || id >= flag_ids) {
        throw ir::CompileError(op.span, "there is no flag {}: their ids are 0 to {}", given, flag_ids - 1);
      }
      taken_[link] |= 1U << id;
      op.operands[0] = id;
    });
  }

  void add_access(Use use) {
    Access access{.memory = kernel_.memory_of(use.region.buffer)};
    if (access.memory == Memory::global && use.op->is(ops::dump)) return;
    if (access.memory != Memory::global) {
      const Placement& placement = kernel_.placements.at(use.storage());
      access.begin = placement.address;
      access.end = placement.address + placement.versions * placement.version_bytes;
      const ir::Region& region = use.region;
      std::vector<Expr> last = region.starts;
      for (size_t axis = 0; axis < region.extents.size(); ++axis) last[axis] = last[axis] + region.extents[axis] - 1;
      const auto first_element = ir::as_integer(offset_of(region.buffer, region.starts));
      const auto last_element = ir::as_integer(offset_of(region.buffer, last));
      // A gather reaches past the part that it names, and a load may be wider than its element.
      const bool is_exact = !region.is_point() && use.op->attributes.text("function") != "gather";
      if (first_element && last_element && placement.versions == 1 && is_exact) {
        access.end = access.begin + ((*last_element + 1) * region.buffer->element.bits() + 7) / 8;
        access.begin += *first_element * region.buffer->element.bits() / 8;
      }
    }
    access.is_cached = use.pipe == Pipe::s && use.writes && access.memory == Memory::global && kernel_.caches_stores();
    access.use = std::move(use);
    has_cached_stores_ = has_cached_stores_ || (access.is_cached && orders_scalars_);
    const size_t number = accesses_.size();
    by_op_[access.use.op].push_back(number);
    accesses_.push_back(std::move(access));
    for (size_t other = 0; other <= number; ++other) {
      if (!is_mine_to_order(accesses_[other], accesses_[number])) continue;
      accesses_[number].conflicts.push_back(other);
      accesses_[other].conflicts.push_back(number);
    }
  }

  // The author's flags cannot know of the compiler's buffers, or of the addresses that it made two buffers share.
  bool is_mine_to_order(const Access& one, const Access& other) const {
    if (one.memory != other.memory || (!one.use.writes && !other.use.writes)) return false;
    if (one.begin >= other.end || other.begin >= one.end) return false;
    const Buffer& buffer = one.use.storage();
    if (buffer != other.use.storage()) {
      if (one.memory == Memory::global) return false;
      if (!kernel_.placements.at(buffer).is_fixed || !kernel_.placements.at(other.use.storage()).is_fixed) return true;
    }
    // Where the author leaves a product and its drain to the hardware's unit flags, ordinary ones stand in.
    if (one.memory == Memory::l0c && one.use.op->attributes.flag("unit_flag") &&
        other.use.op->attributes.flag("unit_flag"))
      return true;
    const auto [lower, higher] = std::minmax({one.use.pipe, other.use.pipe});
    return orders_all_ || buffer->origin != ir::Origin::user ||
           (orders_scalars_ && (lower == Pipe::s || higher == Pipe::v));
  }

  // Several turns may share their buffers, and then one ring. One id of each link is left for other flags.
  void plan_ring(const Op& op) {
    Ring& ring = rings_[op.regions[0].buffer];
    if (ring.counter) return;
    ring.count = kernel_.placements.at(op.regions[0].buffer).versions;
    ring.counter =
        ir::make_buffer({.name = "version", .element = ir::Scalar::int32, .space = ir::Space::local, .shape = {1}});
    for (const Use& use : uses_in(op, kernel_)) {
      const Buffer& buffer = use.storage();
      if (std::ranges::count(op.regions, buffer, &ir::Region::buffer) == 0) continue;
      if (!orders_all_ && buffer->origin == ir::Origin::user) continue;
      const Pipe filler = ring.fillers.try_emplace(buffer, use.reads ? Pipe::s : use.pipe).first->second;
      const Link link{use.pipe, filler};
      if (use.pipe == filler || use.pipe == Pipe::s || filler == Pipe::s || ring.first_ids.contains(link)) continue;
      const int64_t first = std::bit_width(taken_[link]);
      if (first + ring.count >= flag_ids) continue;
      ring.first_ids[link] = first;
      taken_[link] |= ((1U << ring.count) - 1) << first;
    }
  }

  static void add_ring_flags(Block& result, const ir::OpInfo& kind, const Ring& ring, const Expr& version,
                             const ir::Span& span) {
    for (const auto& [link, first] : ring.first_ids) result.push_back(make_flag(kind, link, version + first, span));
  }

  // The next turn of this version begins with a write that waits for the ring, and all its other uses follow that.
  void end_turn(const Ring& ring, State& state) const {
    for (size_t number = 0; number < accesses_.size(); ++number) {
      const Use& use = accesses_[number].use;
      const auto filler = ring.fillers.find(use.storage());
      if (filler == ring.fillers.end()) continue;
      for (const auto& [link, first] : ring.first_ids) {
        const bool is_covered = use.pipe == link.first || (state[number] & bit_of(link.first)) != 0;
        if (link.second == filler->second && is_covered) state[number] = every_pipe;
      }
    }
  }

  void pass(Link link, State& state) const {
    const auto [from, to] = link;
    for (size_t number = 0; number < state.size(); ++number) {
      if (state[number] == every_pipe || accesses_[number].is_cached) continue;
      if (accesses_[number].use.pipe != from && (state[number] & bit_of(from)) == 0) continue;
      state[number] |= to == Pipe::s ? every_pipe : bit_of(to);
    }
  }

  void complete(bool wants_cached, State& state) const {
    for (size_t number = 0; number < state.size(); ++number) {
      if (accesses_[number].is_cached == wants_cached) state[number] = every_pipe;
    }
  }

  void resolve(size_t number, Additions& additions, State& state) const {
    const Pipe pipe = accesses_[number].use.pipe;
    // The latest access on another pipe comes first, since its flag often covers the rest.
    for (const bool is_own_pipe : {false, true}) {
      for (const size_t other : accesses_[number].conflicts) {
        const Access& earlier = accesses_[other];
        if ((state[other] & bit_of(pipe)) != 0 || (earlier.use.pipe == pipe) != is_own_pipe) continue;
        if (earlier.is_cached) {
          additions.flushes = true;
          complete(true, state);
        } else {
          pass(additions.links.emplace_back(earlier.use.pipe, pipe), state);
        }
      }
    }
  }

  void start(size_t number, State& state) const {
    const Use& use = accesses_[number].use;
    if (use.pipe == Pipe::s && !use.writes) return;
    state[number] = is_in_order(kernel_.chip, use.pipe) ? bit_of(use.pipe) : 0;
  }

  void follow_accesses(const Op& op, Additions& additions, State& state) {
    if (additions.flushes) complete(true, state);
    for (const Link& link : additions.links) pass(link, state);
    for (const size_t number : by_op_[&op]) resolve(number, additions, state);
    for (const size_t number : by_op_[&op]) start(number, state);
    if (!is_loop(op)) return;
    // What the scalar unit needs from before the loop, it can wait for once.
    ir::for_each_op(op.body(), [&](const Op& inner) {
      for (const size_t number : by_op_[&inner]) {
        if (accesses_[number].use.pipe == Pipe::s) resolve(number, additions, state);
      }
    });
  }

  static void meet(State& into, const State& other) {
    for (size_t number = 0; number < into.size(); ++number) into[number] &= other[number];
  }

  void follow_loop(const Op& loop, State& state) {
    for (State before; before != state;) {
      before = state;
      jumps_.push_back(state);
      follow(loop.body(), state);
      if (loop.is(ir::ops::while_loop)) follow_accesses(loop, trip_ends_[&loop], state);
      meet(state, jumps_.back());
      jumps_.pop_back();
    }
  }

  void follow(const Block& block, State& state) {
    for (const Op& op : block) {
      follow_accesses(op, additions_[&op], state);
      const bool ends_pair = op.is(ops::wait_flag) && &op != block.data() && (&op - 1)->is(ops::set_flag) &&
                             link_of(*(&op - 1)) == link_of(op) && ir::same((&op - 1)->operands[0], op.operands[0]);
      if (op.is(fence) || ends_pair) {
        pass(link_of(op), state);
      } else if (op.is(ops::sync_all) || (op.is(ops::barrier) && !op.attributes.has("pipe"))) {
        complete(false, state);
      } else if (op.is(ops::barrier) && pipe_named(op, "pipe") != Pipe::s) {
        pass({pipe_named(op, "pipe"), pipe_named(op, "pipe")}, state);
      } else if (op.is(ir::ops::branch)) {
        State otherwise = state;
        follow(op.blocks[0], state);
        follow(op.blocks[1], otherwise);
        meet(state, otherwise);
      } else if (is_loop(op)) {
        follow_loop(op, state);
      } else if (op.is(turn)) {
        follow(op.body(), state);
        end_turn(rings_.at(op.regions[0].buffer), state);
      } else if (op.is(ir::ops::break_loop) || op.is(ir::ops::continue_loop)) {
        meet(jumps_.back(), state);
      } else if (op.is(ir::ops::group)) {
        follow(op.body(), state);
      }
    }
  }

  // With no id to spare, the whole core waits.
  void add_link(Block& result, Link link, const ir::Span& span) {
    const int id = std::countr_one(taken_[link]);
    if (link.first != link.second && id < flag_ids) {
      ir::append(result, {make_flag(ops::set_flag, link, id, span), make_flag(ops::wait_flag, link, id, span)});
      return;
    }
    result.push_back(Op(ops::barrier, {}, {}, {{"automatic", 1}}, span));
    if (link.first == link.second) result.back().attributes.set("pipe", to_string(link.first));
  }

  void add(Block& result, const Additions& additions, const ir::Span& span) {
    if (additions.flushes) result.push_back(Op(ops::flush, {}, {}, {{"automatic", 1}}, span));
    for (const Link& link : additions.links) add_link(result, link, span);
  }

  void add_turn(Block& result, const Op& op) {
    const Ring& ring = rings_.at(op.regions[0].buffer);
    const Expr version = ir::load(ring.counter, {0});
    result.push_back(ir::make_store(ring.counter, {0}, (version + 1) % ring.count, op.span));
    for (const ir::Region& region : op.regions)
      result.push_back(Op(ops::select_version, {region}, {version}, {}, op.span));
    add_ring_flags(result, ops::wait_flag, ring, version, op.span);
    ir::append(result, with_flags(op.body()));
    add_ring_flags(result, ops::set_flag, ring, version, op.span);
  }

  Block with_flags(const Block& block) {
    Block result;
    for (const Op& op : block) {
      Additions& additions = additions_[&op];
      additions.flushes |= has_cached_stores_ && (op.is(ops::set_cross_flag) || op.is(ops::sync_all));
      add(result, additions, op.span);
      if (op.is(fence)) {
        add_link(result, link_of(op), op.span);
      } else if (op.is(turn)) {
        add_turn(result, op);
      } else if (op.is(ops::vector_function)) {
        result.push_back(op);
      } else if (!op.is(ops::barrier) || pipe_named(op, "pipe") != Pipe::v || kernel_.chip != Chip::a5) {
        Op& copy = result.emplace_back(op);
        for (size_t index = 0; index < op.blocks.size(); ++index) copy.blocks[index] = with_flags(op.blocks[index]);
        if (is_loop(op)) add(copy.body(), trip_ends_[&op], op.span);
      }
    }
    return result;
  }

  LoweredKernel& kernel_;
  Block& body_;
  bool orders_all_;
  bool orders_scalars_;
  bool has_cached_stores_ = false;
  std::vector<Access> accesses_;
  std::map<const Op*, std::vector<size_t>> by_op_;
  std::map<const Op*, Additions> additions_;
  std::map<const Op*, Additions> trip_ends_;       // For the loads in the condition of a `while`.
  std::map<Buffer, Ring, ir::BufferOrder> rings_;  // By the first buffer of their turns.
  std::map<Link, unsigned> taken_;                 // One bit for each id.
  std::vector<State> jumps_;                       // For each open loop, the meet of all ways to its start.
};

}  // namespace

Op make_fence(Pipe from, Pipe to, const ir::Span& span) {
  return Op(fence, {}, {}, {{"from", to_string(from)}, {"to", to_string(to)}}, span);
}

void insert_flags(LoweredKernel& kernel, const ir::Program& program) {
  for (Block* body : {&kernel.cube, &kernel.vector}) FlagPlanner(kernel, *body, program).run();
}

}  // namespace tilewright::ascend
