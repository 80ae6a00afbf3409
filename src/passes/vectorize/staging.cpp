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
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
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
  Buffer stage;
};

struct Access {
  size_t stream;
  bool writes;
};

Expr either(const Expr& left, const Expr& right) { return ir::same(left, right) ? left : left || right; }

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
    drop_unsafe_streams();
    for (Stream& stream : streams_) {
      if (stream.width < 2) continue;
      stream.stage = lanes_.memory.make_stage(stream.place.buffer, lanes_.count);
      ir::append(before, ir::guarded(stream.is_loaded, fill(stream), lanes_.span));
      ir::append(after, ir::guarded(stream.is_stored, drain(stream), lanes_.span));
    }
    redirect(lanes_.body);
  }

 private:
  Path within(Path path, const Expr& condition) const {
    if (condition.is(ExprKind::logical_and)) return within(within(path, condition.operand(0)), condition.operand(1));
    // What this reads may be safe to read only in the lanes that get here.
    if (!lanes_.is_invariant(condition) || (path.is_partial && condition->reads_memory)) return {path.condition, true};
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
    if (stream.width < 2 || ir::is_constant(stream.is_stored, 1)) return;
    if (path.is_partial && !can_load_anyway(stream, path)) return stream.partial_loads.push_back(path.condition);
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
      collect(operand, is_conditional(value, position) ? within(path, condition_for(value, position)) : path);
    }
    if (value.is(ExprKind::load) && value->buffer->space != Space::local) note_load(value, {}, path);
  }

  void collect(const Block& block, const Path& path) {
    for (const Op& op : block) {
      const Path repeated{path.condition, true};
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
      }
    }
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

  Block fill(const Stream& stream) const {
    Block block;
    const ir::Type type = run_of(stream.place.buffer->element, stream.width);
    for (int first = 0; first < lanes_.count; first += stream.width) {
      Expr value = ir::load(stream.place.buffer, {lanes_.at(stream.place.starts[0], first)}, type);
      if (const Expr& guarded = stream.guarded_load; guarded.defined()) {
        value = ir::select(guarded.operand(0), value, repeated(guarded.operand(2), stream.width));
      }
      block.push_back(ir::make_store(stream.stage, {first}, value, lanes_.span));
    }
    return block;
  }

  Block drain(const Stream& stream) const {
    Block block;
    const ir::Type type = run_of(stream.place.buffer->element, stream.width);
    for (int first = 0; first < lanes_.count; first += stream.width) {
      Op op = stream.atomic != nullptr ? *stream.atomic : Op(ops::store, {}, {}, {}, lanes_.span);
      op.regions = {ir::point(stream.place.buffer, {lanes_.at(stream.place.starts[0], first)})};
      op.operands = {ir::load(stream.stage, {first}, type)};
      block.push_back(std::move(op));
    }
    return block;
  }

  Expr redirect(const Expr& value) {
    if (!value->reads_memory) return value;
    const bool is_guarded = is_guarded_load(value);
    if (const Expr& load = is_guarded ? value.operand(1) : value; load.is(ExprKind::load)) {
      const Stream* stream = find(ir::point(load->buffer, load->operands), is_guarded ? value : Expr());
      if (stream != nullptr && stream->stage) return ir::load(stream->stage, {lanes_.index});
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
      if (stream != nullptr && stream->stage)
        op = ir::make_store(stream->stage, {lanes_.index}, op.operands[0], op.span);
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
