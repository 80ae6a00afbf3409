// Moves a loop's contiguous loads ahead of it and its contiguous stores behind it, as vectors.
//
//   for e in 0..4:                        a_lanes[0] = a.float32x4[i]
//     b[i + e] = a[i + e] * 2.0    =>     for e in 0..4: b_lanes[e] = a_lanes[e] * 2.0
//                                         b[i] = b_lanes.float32x4[0]
//
// Lanes are independent, so only the order within one lane matters. Loads move up and stores move down,
// which keeps every load ahead of the stores that followed it. So the one thing to look for is a write
// that comes before another access to what may be the same element. Accesses with the very same index
// are no trouble: they form one stream, and share its stage.
//
// Streams that are not contiguous may still cover a run between them, as a[2 e] and a[2 e + 1] do, or as
// a[e / 2] does alone. They then share one stage for that window.
#include <algorithm>
#include <numeric>
#include <set>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"
#include "passes/runs.h"
#include "passes/vectorize/lanes.h"

namespace tilewright::passes::vectors {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Space;
namespace ops = ir::ops;

// When a place in the body is reached.
struct Path {
  Expr condition = ir::boolean(true);  // Necessary, and the same in every lane.
  bool is_partial = false;             // Unless this is set, it is also sufficient.
};

// The accesses to one run of elements.
struct Stream {
  ir::Region place;
  Expr guarded_load;           // If defined, the stage holds this select(condition, load, constant).
  const Op* atomic = nullptr;  // If set, the stream is this one statement.
  int width = 0;
  Expr is_loaded = ir::boolean(false);
  Expr is_stored = ir::boolean(false);
  std::vector<Expr> partial_loads;  // The conditions of loads that only some lanes may do.
  Expr staged;                      // The load that takes the place of each access.
};

// Elements that vectors move to or from one stage.
struct Window {
  std::vector<Stream*> streams;
  Expr start;  // Undefined if the window is one contiguous stream.
  int length = 0;
};

struct Access {
  size_t stream;
  bool writes;

  auto operator<=>(const Access&) const = default;
};

Expr either(const Expr& left, const Expr& right) { return ir::same(left, right) ? left : left || right; }

constexpr int64_t longest_window = 64;

bool happen_together(const Stream& first, const Stream& second) {
  const Expr& one = first.guarded_load;
  const Expr& other = second.guarded_load;
  return first.place.buffer == second.place.buffer && ir::same(first.is_loaded, second.is_loaded) &&
         ir::same(first.is_stored, second.is_stored) && one.defined() == other.defined() &&
         (!one.defined() || (ir::same(one.operand(0), other.operand(0)) && ir::same(one.operand(2), other.operand(2))));
}

// The most lanes that one instruction adds at once.
int atomic_width(const Op& atomic) {
  const Buffer& buffer = atomic.regions[0].buffer;
  if (!atomic.results.empty() || atomic.attributes.text("combiner") != "sum") return 1;
  const bool is_global = buffer->space == Space::global;
  if (buffer->element == ir::Scalar::float32) return is_global ? 4 : 1;
  if (buffer->element == ir::Scalar::float16 || buffer->element == ir::Scalar::bfloat16) return is_global ? 8 : 2;
  return 1;
}

class Stager {
 public:
  explicit Stager(Lanes& lanes) : lanes_(lanes) {}

  void run(Block& before, Block& after) {
    collect(lanes_.body, {});
    const std::vector<Window> windows = find_windows();
    drop_unsafe_streams();
    for (const Window& window : windows) {
      if (std::ranges::any_of(window.streams, [](const Stream* stream) { return stream->width < 2; })) continue;
      const Stream& leader = *window.streams.front();
      const Buffer stage = lanes_.memory.make_stage(leader.place.buffer, window.length);
      for (Stream* stream : window.streams) {
        const Expr slot = window.start.defined() ? stream->place.starts[0] - window.start : lanes_.index;
        stream->staged = ir::load(stage, {lanes_.inside.simplify(ir::cast(ir::Scalar::int32, slot))});
      }
      ir::append(before, ir::guarded(leader.is_loaded, fill(window, stage), lanes_.span));
      ir::append(after, ir::guarded(leader.is_stored, drain(window, stage), lanes_.span));
    }
    redirect(lanes_.body);
  }

 private:
  Path within(const Path& path, const Expr& condition) const {
    if (condition.is(ExprKind::logical_and) && condition.type().lanes == 1)
      return within(within(path, condition.operand(0)), condition.operand(1));
    // What this reads may be safe to read only in the lanes that get here.
    if (condition.type().lanes > 1 || !lanes_.is_invariant(condition) || (path.is_partial && condition->reads_memory))
      return {path.condition, true};
    return {path.condition && condition, path.is_partial};
  }

  bool is_guarded_load(const Expr& value) const {
    if (!value.is(ExprKind::select) || value.operand(0).type().lanes != 1) return false;
    const Expr& load = value.operand(1);
    return load.is(ExprKind::load) && load->buffer->space != Space::local && !lanes_.is_written(load->buffer) &&
           is_literal(value.operand(2)) && lanes_.is_invariant(value.operand(0));
  }

  Stream* find(const ir::Region& place, const Expr& guarded_load = {}, const Op* atomic = nullptr) {
    for (Stream& stream : streams_) {
      if (stream.place.buffer != place.buffer || stream.atomic != atomic) continue;
      if (stream.guarded_load.defined() != guarded_load.defined()) continue;
      if (guarded_load.defined() ? ir::same(stream.guarded_load, guarded_load)
                                 : std::ranges::equal(stream.place.starts, place.starts, ir::ExprSame{})) {
        return &stream;
      }
    }
    return nullptr;
  }

  Stream& note(const ir::Region& place, bool writes, const Expr& guarded_load = {}, const Op* atomic = nullptr) {
    Stream* stream = find(place, guarded_load, atomic);
    if (stream == nullptr) {
      const int limit = atomic != nullptr ? atomic_width(*atomic) : widest_access_bits;
      const int width = place.is_point() ? lanes_.width(place.buffer, place.starts, limit) : 0;
      stream = &streams_.emplace_back(Stream{place, guarded_load, atomic, width});
    }
    accesses_.push_back({static_cast<size_t>(stream - streams_.data()), writes});
    return *stream;
  }

  void note_load(const Expr& load, const Expr& guarded_load, const Path& path) {
    Stream& stream = note(ir::point(load->buffer, load->operands), false, guarded_load);
    if (load.type() != load->buffer->element) stream.width = 0;
    if (stream.width == 0 || ir::is_constant(stream.is_stored, 1)) return;
    if (path.is_partial && (stream.width < 2 || !can_load_anyway(stream, path)))
      return stream.partial_loads.push_back(path.condition);
    stream.is_loaded = either(stream.is_loaded, path.condition);
  }

  // Whether lanes that would not load can do so unnoticed.
  bool can_load_anyway(const Stream& stream, const Path& path) const {
    const Expr& index = stream.place.starts[0];
    if (!lanes_.memory.is_read_only(stream.place.buffer) || index->reads_memory) return false;
    arith::Facts facts = lanes_.inside;
    facts.assume(path.condition);
    if (stream.guarded_load.defined()) {
      if (stream.guarded_load.operand(0)->reads_memory) return false;
      facts.assume(stream.guarded_load.operand(0));
    }
    return stream.place.buffer->strides.empty() && facts.prove(0 <= index && index < stream.place.buffer->shape[0]);
  }

  void collect(const Expr& value, const Path& path) {
    if (is_guarded_load(value)) {
      collect(value.operand(0), path);
      for (const Expr& index : value.operand(1)->operands) collect(index, within(path, value.operand(0)));
      return note_load(value.operand(1), value, path);
    }
    for (size_t position = 0; position < value->operands.size(); ++position) {
      const Expr& operand = value.operand(position);
      if (operand->operands.empty() && !operand->buffer) continue;
      if (is_conditional(value, position)) {
        collect(operand, within(path, runs_on_false(value, position) ? !value.operand(0) : value.operand(0)));
      } else {
        collect(operand, path);
      }
    }
    if (value.is(ExprKind::load) && value->buffer->space != Space::local) note_load(value, {}, path);
  }

  void collect(const Block& block, const Path& path) {
    for (const Op& op : block) {
      const Path repeated{path.condition, true};
      const size_t first_own = accesses_.size();
      ir::for_each_expr(op, [&](const Expr& value) { collect(value, op.is(ops::while_loop) ? repeated : path); });
      for (const ir::Region& place : op.regions) {
        if (place.buffer->space == Space::local) continue;
        Stream& stream = note(place, true, {}, op.is(ops::atomic) ? &op : nullptr);
        const bool is_single =
            (op.is(ops::store) || op.is(ops::atomic)) && op.operands[0].type() == place.buffer->element;
        if (!is_single || path.is_partial) stream.width = 0;
        stream.is_stored = either(stream.is_stored, path.condition);
      }
      if (op.is(ops::branch)) {
        collect(op.blocks[0], within(path, op.operands[0]));
        collect(op.blocks[1], within(path, !op.operands[0]));
      } else {
        for (const Block& inner : op.blocks) collect(inner, op.is(ops::group) ? path : repeated);
        // The next trip's accesses follow all of this one's.
        if (ir::is_serial_loop(op)) repeat_accesses_from(first_own);
      }
    }
  }

  void repeat_accesses_from(size_t first) {
    const std::set<Access> distinct(accesses_.begin() + static_cast<ptrdiff_t>(first), accesses_.end());
    accesses_.insert(accesses_.end(), distinct.begin(), distinct.end());
  }

  // Adds the elements that the stream touches, counted from `origin`, if they are near it and known.
  bool add_offsets(const Stream& stream, const Expr& origin, std::set<int64_t>& offsets) const {
    const Expr& index = stream.place.starts[0];
    if (index.type() != origin.type()) return false;
    std::set<int64_t> all = offsets;
    for (int lane = lanes_.count; lane-- > 0;) {
      const auto offset = ir::as_integer(lanes_.at(index - origin, lane));
      if (!offset || *offset < -longest_window || *offset > longest_window) return false;
      all.insert(*offset);
    }
    offsets = std::move(all);
    return true;
  }

  std::vector<Window> find_windows() {
    const auto is_scattered = [&](const Stream& stream) {
      return stream.width == 1 && stream.atomic == nullptr && stream.place.starts[0].type().is_signed() &&
             ir::uses(stream.place.starts[0], lanes_.index);
    };
    std::vector<Window> windows;
    std::vector<Stream*> scattered;
    for (Stream& stream : streams_) {
      if (stream.width > 1) windows.push_back({{&stream}, {}, lanes_.count});
      if (is_scattered(stream)) scattered.push_back(&stream);
    }
    while (!scattered.empty()) {
      const Stream& leader = *scattered.front();
      const Expr origin = lanes_.at(leader.place.starts[0], 0);
      Window window;
      std::set<int64_t> offsets;
      std::erase_if(scattered, [&](Stream* stream) {
        const bool joins = happen_together(leader, *stream) && add_offsets(*stream, origin, offsets);
        if (joins) window.streams.push_back(stream);
        return joins || stream == &leader;
      });
      if (offsets.empty() || *offsets.rbegin() - *offsets.begin() + 1 != std::ssize(offsets)) continue;
      window.start = lanes_.outside.simplify(origin + *offsets.begin());
      window.length = static_cast<int>(offsets.size());
      const int64_t width = std::gcd(std::gcd(lanes_.outside.divisor(window.start), window.length),
                                     lanes_.memory.widest_access(leader.place.buffer));
      if (width < 2) continue;
      for (Stream* stream : window.streams) stream->width = static_cast<int>(width);
      windows.push_back(std::move(window));
    }
    return windows;
  }

  bool may_meet(const Stream& first, const Stream& second) const {
    if (!lanes_.memory.may_overlap(first.place.buffer, second.place.buffer)) return false;
    if (first.place.buffer != second.place.buffer || first.width == 0 || second.width == 0) return true;
    return !lanes_.inside.prove(ir::not_equal(first.place.starts[0], second.place.starts[0]));
  }

  void drop_unsafe_streams() {
    std::vector<bool> is_unsafe(streams_.size());
    for (size_t later = 0; later < accesses_.size(); ++later) {
      const auto [second, second_writes] = accesses_[later];
      for (size_t earlier = 0; earlier < later; ++earlier) {
        const auto [first, first_writes] = accesses_[earlier];
        if (!first_writes || first == second || (streams_[first].width < 2 && streams_[second].width < 2)) continue;
        const auto is_sum = [](const Stream& stream) { return stream.atomic != nullptr && stream.width > 1; };
        if ((is_sum(streams_[first]) && is_sum(streams_[second])) || !may_meet(streams_[first], streams_[second])) {
          continue;
        }
        is_unsafe[first] = true;
        if (!second_writes) is_unsafe[second] = true;
      }
    }
    for (size_t index = 0; index < streams_.size(); ++index) {
      Stream& stream = streams_[index];
      const auto is_covered = [&](const Expr& condition) {
        return lanes_.outside.prove(!condition || stream.is_loaded);
      };
      if (is_unsafe[index] || !std::ranges::all_of(stream.partial_loads, is_covered)) stream.width = 0;
    }
  }

  Expr index_at(const Window& window, int slot) const {
    if (window.start.defined()) return lanes_.outside.simplify(window.start + slot);
    return lanes_.at(window.streams.front()->place.starts[0], slot);
  }

  Block fill(const Window& window, const Buffer& stage) const {
    const Stream& stream = *window.streams.front();
    Block block;
    for (int first = 0; first < window.length; first += stream.width) {
      Expr value = ir::load(stream.place.buffer, {index_at(window, first)}, run_of(stage->element, stream.width));
      if (const Expr& guarded = stream.guarded_load; guarded.defined()) {
        value = ir::select(guarded.operand(0), value, repeated(guarded.operand(2), stream.width));
      }
      block.push_back(ir::make_store(stage, {first}, value, lanes_.span));
    }
    return block;
  }

  Block drain(const Window& window, const Buffer& stage) const {
    const Stream& stream = *window.streams.front();
    Block block;
    for (int first = 0; first < window.length; first += stream.width) {
      Op op = stream.atomic != nullptr ? *stream.atomic : Op(ops::store, {}, {}, {}, lanes_.span);
      op.regions = {ir::point(stream.place.buffer, {index_at(window, first)})};
      op.operands = {ir::load(stage, {first}, run_of(stage->element, stream.width))};
      block.push_back(std::move(op));
    }
    return block;
  }

  Expr redirect(const Expr& value) {
    if (!value->reads_memory) return value;
    const bool is_guarded = is_guarded_load(value);
    if (const Expr& load = is_guarded ? value.operand(1) : value; load.is(ExprKind::load)) {
      const Stream* stream = find(ir::point(load->buffer, load->operands), is_guarded ? value : Expr());
      if (stream != nullptr && stream->staged.defined()) return stream->staged;
    }
    return map_operands(value, [&](const Expr& operand, size_t position) {
      // This load was not noted by itself, so it may not be among those that a stage was filled for.
      if (!is_guarded || position != 1) return redirect(operand);
      return map_operands(operand, [&](const Expr& index, size_t) { return redirect(index); });
    });
  }

  void redirect(Block& block) {
    ir::edit_each_op(block, [&](Op& op) {
      const Stream* stream = op.regions.empty() ? nullptr : find(op.regions[0], {}, op.is(ops::atomic) ? &op : nullptr);
      if (stream != nullptr && stream->staged.defined()) {
        op = ir::make_store(stream->staged->buffer, stream->staged->operands, op.operands[0], op.span);
      }
      ir::edit_each_expr(op, [&](const Expr& value) { return redirect(value); });
    });
  }

  Lanes& lanes_;
  std::vector<Stream> streams_;
  std::vector<Access> accesses_;  // In the order in which one lane makes them.
};

}  // namespace

void stage_accesses(Lanes& lanes, Block& before, Block& after) { Stager(lanes).run(before, after); }

}  // namespace tilewright::passes::vectors
