// Orders the cube against the vector cores, wherever one writes what the other touches.
//
//   for k:                            set free (vector)
//     move c -> ws     (cube)         for k:
//     move ws -> ub    (vector)  =>     wait free;  move c -> ws;   set ready   (cube)
//                                       wait ready; move ws -> ub;  set free    (vector)
//                                     wait free (cube)
//
// Every flag is set and waited for in one block, so the counts agree on every path, and it goes the way of the source's
// order, so the cores cannot wait for each other in a circle.
//
// The adapter's kernels may instead list each core's work apart. There the n-th access of one core to a tensor belongs
// with the n-th of the other, whichever stands first, and loops of equal extent around the two run in step. That is
// only for a tensor that the call allocates or, as in the adapter itself, one with "workspace" in its name.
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

Core opposite(Core core) { return core == Core::cube ? Core::vector : Core::cube; }

class HandOffPlanner {
 public:
  HandOffPlanner(LoweredKernel& kernel, const ir::Program& program)
      : kernel_(kernel), program_(program), body_(kernel.kernel.body) {}

  void run() {
    std::vector<const Op*> path;
    has_cube_work_ = ir::any_op(body_, [](const Op& op) { return core_of(op) == Core::cube; });
    find_sites(body_, path, std::nullopt);
    const bool has_own_flags = ir::any_op(body_, [](const Op& op) { return op.is(ops::set_cross_flag); });
    const bool is_adapter = kernel_.kernel.attributes.text("dialect") == "adapter";
    for (const auto& [buffer, sites] : sites_) {
      const auto cubes = std::ranges::count(sites, Core::cube, &Site::core);
      if (cubes == 0 || cubes == std::ssize(sites) || std::ranges::none_of(sites, &Site::writes)) continue;
      const bool is_left_to_author = !is_on(kernel_, "auto_cross_flags") || (is_adapter && has_own_flags);
      if (buffer->origin == ir::Origin::user && is_left_to_author) continue;
      buffer_ = buffer;
      if (!is_adapter || !may_be_listed_apart(sites) || !pair_up(sites)) order(body_, 0, false);
    }
    if (edges_.empty()) return;
    choose_ids();
    Block result = with_flags(body_);
    for (const Edge& edge : edges_) {
      if (!edge.is_primed) continue;
      result.insert(result.begin(), set_of(edge));
      result.push_back(wait_of(edge));
    }
    body_ = std::move(result);
  }

 private:
  struct Site {
    std::vector<const Op*> path;  // From the outermost statement to the access.
    Core core;
    Pipe pipe;
    bool writes;
    ir::Region region;
  };
  struct Edge {
    const Op* after;
    const Op* before;
    Core from;
    bool is_primed;  // It goes to the next trip, so the first has nothing to wait for.
    std::vector<Pipe> pipes;
    int64_t id = 0;
  };

  void find_sites(const Block& block, std::vector<const Op*>& path, std::optional<Core> around) {
    for (const Op& op : block) {
      path.push_back(&op);
      const std::optional<Core> core = core_of(op) ? core_of(op) : around;
      for (const Use& use : op.is(ops::dump) ? std::vector<Use>{} : own_uses(op, kernel_)) {
        std::vector<Site>& sites = sites_[use.storage()];
        sites.push_back({path, core.value_or(Core::vector), use.pipe, use.writes, use.region});
        if (!core && has_cube_work_ && kernel_.memory_of(use.storage()) == Memory::ss) {
          sites.push_back({path, Core::cube, use.pipe, use.writes, use.region});
        }
      }
      for (size_t index = 0; index < op.blocks.size() && !op.is(ops::vector_function); ++index) {
        find_sites(op.blocks[index], path, core);
      }
      path.pop_back();
    }
  }

  void add_edge(const Op* after, const Op* before, Core from, bool is_primed) {
    const auto is_same = [&](const Edge& edge) {
      return edge.after == after && edge.before == before && edge.from == from && edge.is_primed == is_primed;
    };
    auto edge = std::ranges::find_if(edges_, is_same);
    if (edge == edges_.end()) edge = edges_.insert(edge, {after, before, from, is_primed});
    for (const Site& site : sites_.at(buffer_)) {
      if (site.core != from || (site.pipe == Pipe::s && !site.writes)) continue;
      std::erase(edge->pipes, site.pipe);
      edge->pipes.push_back(site.pipe);
    }
  }

  bool uses_on(const Op& op, size_t depth, Core core) const {
    return std::ranges::any_of(sites_.at(buffer_), [&](const Site& site) {
      return site.core == core && depth < site.path.size() && site.path[depth] == &op;
    });
  }

  // Whether one of its blocks holds all its uses, and so orders them against those of its next run.
  bool has_one_user_block(const Op& op, size_t depth) const {
    return std::ranges::any_of(op.blocks, [&](const Block& block) {
      return std::ranges::all_of(sites_.at(buffer_), [&](const Site& site) {
        if (depth >= site.path.size() || site.path[depth] != &op) return true;
        return depth + 1 < site.path.size() &&
               std::ranges::any_of(block, [&](const Op& inner) { return &inner == site.path[depth + 1]; });
      });
    });
  }

  // In a loop the statements are gone through twice, for what the next trip must wait for.
  void order(const Block& block, size_t depth, bool is_repeated) {
    for (const Core from : {Core::cube, Core::vector}) {
      std::optional<size_t> last;
      for (size_t step = 0; step < block.size() * (is_repeated ? 2 : 1); ++step) {
        const Op& op = block[step % block.size()];
        const bool is_next_trip = step >= block.size();
        const bool is_own_affair = last && &block[*last] == &op && has_one_user_block(op, depth);
        if (last && uses_on(op, depth, opposite(from))) {
          if (!is_own_affair) add_edge(&block[*last], &op, from, is_next_trip);
          if (!is_own_affair) require_no_jump(block, *last, step);
          last.reset();
        }
        if (!is_next_trip && uses_on(op, depth, from)) last = step;
      }
    }
    for (const Op& op : block) {
      if (!uses_on(op, depth, Core::cube) || !uses_on(op, depth, Core::vector)) continue;
      for (const Block& inner : op.blocks) order(inner, depth + 1, is_repeated || is_loop(op));
    }
  }

  void require_no_jump(const Block& block, size_t set, size_t wait) const {
    const auto [first, last] = std::minmax({set, wait % block.size()});
    for (size_t index = first; index <= last; ++index) {
      if (!jumps_out(block[index])) continue;
      throw ir::CompileError(block[index].span, "the cores cannot hand `{}` over across this jump", buffer_->name)
          .hint("put the rest of the trip under an `if`");
    }
  }

  struct Pair {
    const Op* writer;
    const Op* reader;
    Core from;
    bool needs_free;
    bool is_apart;  // The source's order alone would not give these flags.
  };

  static Pair pair_of(const Site& writer, const Site& reader, bool is_reversed) {
    size_t left = 0;
    while (writer.path[left] == reader.path[left]) ++left;
    size_t right = left;
    const size_t shared = left;
    Pair pair{writer.path[left], reader.path[right], writer.core, false, is_reversed};
    std::vector<const Op*> loops;
    std::copy_if(writer.path.begin(), writer.path.begin() + static_cast<ptrdiff_t>(shared), std::back_inserter(loops),
                 [](const Op* op) { return is_loop(*op); });
    while (true) {
      while (writer.path[left]->is(turn)) ++left;
      while (reader.path[right]->is(turn)) ++right;
      const Op& one = *writer.path[left];
      const Op& other = *reader.path[right];
      if (one.info != other.info || (!one.is(ir::ops::loop) && !one.is(ir::ops::branch))) break;
      if (!ir::same(one.operands[0], other.operands[0])) break;
      pair.writer = writer.path[++left];
      pair.reader = reader.path[++right];
      if (one.is(ir::ops::loop)) loops.push_back(&one);
      pair.is_apart = pair.is_apart || one.is(ir::ops::loop);
    }
    // A writer in a loop of its own may be meant to run ahead, unless it keeps writing the same place.
    const bool moves = std::ranges::any_of(loops, [&](const Op* loop) {
      return std::ranges::count(reader.path, loop) == 0 &&
             std::ranges::any_of(writer.region.starts,
                                 [&](const ir::Expr& start) { return ir::uses(start, loop->results[0]); });
    });
    pair.needs_free = !loops.empty() && !moves;
    return pair;
  }

  // Where the source's order gives every read a value, that order is what the kernel means.
  bool may_be_listed_apart(const std::vector<Site>& sites) const {
    if (buffer_->origin != ir::Origin::user) return !sites.front().writes;
    const auto parameter = std::ranges::find(program_.parameters, buffer_, &ir::Parameter::buffer);
    if (parameter == program_.parameters.end()) return false;
    return parameter->role != ir::Role::argument || buffer_->name.find("workspace") != std::string::npos;
  }

  bool pair_up(const std::vector<Site>& sites) {
    std::array<std::vector<const Site*>, 2> by_core;
    for (const Site& site : sites) by_core[static_cast<size_t>(site.core)].push_back(&site);
    if (by_core[0].size() != by_core[1].size()) return false;
    std::vector<Pair> pairs;
    for (size_t index = 0; index < by_core[0].size(); ++index) {
      const Site* writer = by_core[0][index];
      const Site* reader = by_core[1][index];
      if (writer->writes == reader->writes || writer->path.back() == reader->path.back()) return false;
      if (reader->writes) std::swap(writer, reader);
      pairs.push_back(pair_of(*writer, *reader, reader < writer));
    }
    if (std::ranges::none_of(pairs, &Pair::is_apart)) return false;
    for (const Pair& pair : pairs) {
      add_edge(pair.writer, pair.reader, pair.from, false);
      if (pair.needs_free) add_edge(pair.reader, pair.writer, opposite(pair.from), true);
    }
    return true;
  }

  // The two directions have counters of their own, so each may use every id.
  void choose_ids() {
    std::set<int64_t> taken;
    ir::for_each_op(body_, [&](const Op& op) {
      if (!op.is(ops::set_cross_flag)) return;
      const std::optional<int64_t> id = ir::as_integer(op.operands[0]);
      if (!id) throw ir::CompileError(op.span, "this id must be a constant, so that the compiler's flags can avoid it");
      taken.insert(*id % cross_flag_ids);
    });
    const bool has_barrier = ir::any_op(body_, [](const Op& op) { return op.is(ops::sync_all); });
    const int limit = kernel_.chip == Chip::a5 && !has_barrier ? cross_flag_ids : user_cross_flag_ids;
    std::array<int64_t, 2> next{};
    for (Edge& edge : edges_) {
      int64_t& id = next[static_cast<size_t>(edge.from)];
      while (taken.contains(id)) ++id;
      if (id >= limit) {
        throw ir::CompileError(edge.after->span, "the cores have more hand-offs than their {} flags", limit)
            .hint("hand several buffers over at the same place");
      }
      edge.id = id++;
    }
  }

  static Op on(Core core, Op op) {
    op.attributes.set("automatic", 1);
    set_core(op, core);
    return op;
  }
  static Pipe setting_pipe(const Edge& edge) {
    const bool is_scalar = edge.pipes.empty() || edge.pipes.back() == Pipe::s;
    return !is_scalar ? edge.pipes.back() : edge.from == Core::cube ? Pipe::fix : Pipe::mte3;
  }
  static Op set_of(const Edge& edge) {
    const ir::Attributes attributes{{"pipe", to_string(setting_pipe(edge))}, {"reach", 2}};
    return on(edge.from, Op(ops::set_cross_flag, {}, {edge.id}, attributes, edge.after->span));
  }
  static Op wait_of(const Edge& edge) {
    return on(opposite(edge.from), Op(ops::wait_cross_flag, {}, {edge.id}, {{"reach", 2}}, edge.before->span));
  }

  Block with_flags(const Block& block) {
    Block result;
    for (const Op& op : block) {
      for (const Edge& edge : edges_) {
        if (edge.before == &op) result.push_back(wait_of(edge));
      }
      Op& copy = result.emplace_back(op);
      for (size_t index = 0; index < op.blocks.size(); ++index) copy.blocks[index] = with_flags(op.blocks[index]);
      for (const Edge& edge : edges_) {
        if (edge.after != &op) continue;
        for (const Pipe pipe : edge.pipes) {
          if (pipe != setting_pipe(edge))
            result.push_back(on(edge.from, make_fence(pipe, setting_pipe(edge), op.span)));
        }
        result.push_back(set_of(edge));
      }
    }
    return result;
  }

  LoweredKernel& kernel_;
  const ir::Program& program_;
  Block& body_;
  std::map<Buffer, std::vector<Site>, ir::BufferOrder> sites_;
  bool has_cube_work_ = false;
  Buffer buffer_;
  std::vector<Edge> edges_;
};

}  // namespace

void insert_hand_offs(LoweredKernel& kernel, const ir::Program& program) { HandOffPlanner(kernel, program).run(); }

}  // namespace tilewright::ascend
