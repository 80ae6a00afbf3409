#include "sim/ascend/lockstep.h"

#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "sim/decode/tile_loops.h"
#include "targets/ascend/build_mainline.h"

namespace tilewright::sim::npu {
namespace {

namespace ops = ir::ops;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Scalar;

bool is_team_wide(const Op& op) {
  const auto is_local = [](const ir::Region& region) { return region.buffer->space == ir::Space::local; };
  return op.is(ops::parallel) || (op.info->scope == ir::Scope::team && std::ranges::none_of(op.regions, is_local));
}

// Whether the number of threads that run these statements shows in the result.
bool counts_threads(const Block& block) {
  return std::ranges::any_of(block, [](const Op& op) {
    return op.is(ops::atomic) || op.is(ops::reducer_update) ||
           (!op.is(ops::parallel) && std::ranges::any_of(op.blocks, counts_threads));
  });
}

constexpr auto is_warp_wide = [](const Op& op) { return op.is(ops::shuffle) || op.is(ops::vote); };

Block as_one_thread(Block block) {
  ir::rewrite_ops(block, [](Op op, Block& result) {
    if (op.is(ops::sync_threads) || op.is(ops::sync_warp) || op.is(ops::annotate_layout) || op.is(ops::assume)) return;
    if (op.is(ops::reducer_update)) {
      const ir::Region& total = op.regions[0];
      const ir::Combiner combiner = ir::combiner_of(op);
      const Expr joined =
          ir::combine(combiner, ir::load(total.buffer, total.starts), ir::contribution(combiner, op.operands[0]));
      result.push_back(ir::make_store(total.buffer, total.starts, joined, op.span));
    } else if (std::optional<Block> loops = spell_out(op, Workers::each_thread())) {
      ir::append(result, std::move(*loops));
    } else {
      result.push_back(std::move(op));
    }
  });
  return block;
}

class Lockstep {
 public:
  explicit Lockstep(const Op& function)
      : function_(function), thread_(function.results.at(0)), count_(function.operands.at(0)) {}

  Block run() {
    Block result;
    has_not_left_ = array(Scalar::boolean);
    each(result, ir::boolean(true), {put(has_not_left_, ir::boolean(true))});
    expand(function_.body(), mine(has_not_left_), result);
    return result;
  }

 private:
  // The threads that have not broken out of a loop, and those of them that have not skipped the rest of this trip.
  struct Loop {
    Buffer is_looping;
    Buffer is_in_trip;
  };

  static Buffer local(ir::Type type, const Expr& count) {
    return ir::make_buffer({.name = "threads", .element = type, .space = ir::Space::local, .shape = {count}});
  }
  Buffer array(ir::Type type) const { return local(type, count_); }
  Expr mine(const Buffer& array) const { return ir::load(array, {thread_}); }
  Op put(const Buffer& array, const Expr& value) const { return ir::make_store(array, {thread_}, value, span_); }
  Op set(const Buffer& scalar, const Expr& value) const { return ir::make_store(scalar, {0}, value, span_); }

  Buffer widened(const Buffer& buffer) {
    if (const auto found = widened_.find(buffer); found != widened_.end()) return found->second;
    ir::BufferNode node = *buffer;
    node.shape.insert(node.shape.begin(), count_);
    if (node.base) node.base = widened(node.base);
    return widened_[buffer] = ir::make_buffer(std::move(node));
  }

  // The statement over the arrays, for the thread that `thread_` names.
  Op for_one_thread(const Op& op) {
    Block alone = as_one_thread({op});
    if (alone.size() != 1) alone = {ir::make_branch(ir::boolean(true), std::move(alone), {}, op.span)};
    ir::rewrite_accesses(alone, [&](ir::Region region) {
      if (region.buffer->space != ir::Space::local || !ascend::belongs_to(region.buffer, function_)) return region;
      region.buffer = widened(region.buffer);
      region.starts.insert(region.starts.begin(), thread_);
      return region;
    });
    ir::substitute(alone, values_);
    return std::move(alone[0]);
  }

  Expr for_one_thread(const Expr& value) { return for_one_thread(ir::make_let(thread_, value)).operands[0]; }

  void each(Block& result, const Expr& active, Block body) const {
    result.push_back(ir::make_loop(thread_, count_, ir::guarded(active, std::move(body), span_), "serial", span_));
  }

  void keep(const Expr& variable, const Expr& value, Block& body) {
    const Buffer values = array(variable.type());
    body.push_back(put(values, value));
    values_.insert_or_assign(variable, mine(values));
  }

  void expand(const Block& block, const Expr& active, Block& result) {
    for (const Op& op : block) {
      span_ = op.span;
      if (op.is(ops::branch)) {
        const Buffer taken = array(Scalar::boolean);
        each(result, active, {put(taken, for_one_thread(op.operands[0]))});
        expand(op.blocks[0], active && mine(taken), result);
        expand(op.blocks[1], active && !mine(taken), result);
      } else if (op.is(ops::loop) || op.is(ops::while_loop)) {
        loop(op, active, result);
      } else if (op.is(ops::break_loop) || op.is(ops::continue_loop) || op.is(ops::exit_thread)) {
        jump(op, active, result);
      } else if (is_warp_wide(op)) {
        exchange(op, active, result);
      } else if (is_team_wide(op)) {
        once(op, active, result);
      } else {
        plain(op, active, result);
      }
    }
  }

  void plain(const Op& original, const Expr& active, Block& result) {
    Op op = for_one_thread(original);
    if (original.is(ops::store) && op.regions[0].buffer->space != ir::Space::local) {
      const Buffer values = array(op.operands[0].type());  // All threads load before any stores.
      each(result, active, {put(values, op.operands[0])});
      op.operands[0] = mine(values);
    }
    Block body{std::move(op)};
    for (const Expr& variable : original.results) keep(variable, variable, body);
    each(result, active, std::move(body));
  }

  void jump(const Op& op, const Expr& active, Block& result) const {
    const Expr no = ir::boolean(false);
    Block body{put(op.is(ops::exit_thread) ? has_not_left_ : loops_.back().is_in_trip, no)};
    if (op.is(ops::break_loop)) body.push_back(put(loops_.back().is_looping, no));
    each(result, active, std::move(body));
  }

  void loop(const Op& op, const Expr& active, Block& result) {
    const Loop masks{array(Scalar::boolean), array(Scalar::boolean)};
    const Buffer goes_on = local(Scalar::boolean, 1);
    const Buffer trip = local(op.results.empty() ? Scalar::int64 : op.results[0].type(), 1);
    Expr condition = for_one_thread(op.operands[0]);
    Block start{put(masks.is_looping, ir::boolean(true))};
    if (op.is(ops::loop)) {
      const Buffer extents = array(condition.type());
      start.push_back(put(extents, condition));
      condition = ir::load(trip, {0}) < mine(extents);
      values_.insert_or_assign(op.results[0], ir::load(trip, {0}));
    }
    each(result, active, std::move(start));
    Block test{set(goes_on, ir::boolean(false))};
    each(test, active,
         {put(masks.is_looping, mine(masks.is_looping) && condition), put(masks.is_in_trip, mine(masks.is_looping)),
          set(goes_on, ir::load(goes_on, {0}) || mine(masks.is_looping))});
    result.push_back(set(trip, ir::zero(trip->element)));
    ir::append(result, test);

    Op repeat(ops::while_loop, {}, {ir::load(goes_on, {0})}, {}, op.span);
    Block& body = repeat.body();
    loops_.push_back(masks);
    expand(op.body(), active && mine(masks.is_in_trip), body);
    loops_.pop_back();
    body.push_back(set(trip, ir::load(trip, {0}) + 1));
    ir::append(body, std::move(test));
    result.push_back(std::move(repeat));
  }

  // The last active thread stands for the team, but in a parallel loop the threads take the iterations in turn.
  void once(const Op& original, const Expr& active, Block& result) {
    Op op = for_one_thread(original);
    if (op.is(ops::parallel)) {
      Expr flat = 0;
      for (size_t axis = 0; axis < op.results.size(); ++axis) flat = flat * op.operands[axis] + op.results[axis];
      const Expr worker = ir::variable("worker");
      ir::substitute(op.body(), {{thread_, worker}});
      op.body().insert(op.body().begin(), ir::make_let(worker, ir::cast(Scalar::int32, flat % count_), span_));
    }
    const Buffer leader = local(Scalar::int32, 1);
    result.push_back(set(leader, -1));
    each(result, active, {set(leader, thread_)});
    Block body{ir::make_let(thread_, ir::load(leader, {0}), span_), std::move(op)};
    ir::append(result, ir::guarded(ir::load(leader, {0}) >= 0, std::move(body), span_));
  }

  void exchange(const Op& op, const Expr& active, Block& result) {
    const std::string_view mode = op.attributes.text("mode");
    const Buffer offered = array(op.operands[0].type());
    const Expr lane = thread_ % 32;
    if (op.is(ops::vote)) each(result, ir::boolean(true), {put(offered, ir::boolean(mode == "all"))});
    each(result, active, {put(offered, mode == "active" ? ir::boolean(true) : for_one_thread(op.operands[0]))});
    Block body;
    if (op.is(ops::shuffle)) {
      const Expr given = for_one_thread(op.operands[1]);
      const Expr width = for_one_thread(op.operands[2]);
      const Expr first = lane / width * width;
      Expr source = first + given % width;
      if (mode == "xor") source = ir::select((lane ^ given) < first + width, lane ^ given, lane);
      if (mode == "up") source = ir::select(lane - given >= first, lane - given, lane);
      if (mode == "down") source = ir::select(lane + given < first + width, lane + given, lane);
      keep(op.results[0], ir::load(offered, {ir::minimum(thread_ - lane + source, count_ - 1)}), body);
    } else {
      const Buffer ballot = local(Scalar::uint32, 1);
      const Expr bits = ir::load(ballot, {0});
      const Expr peer = ir::variable("peer");
      const Expr vote = ir::cast(Scalar::uint32, ir::load(offered, {thread_ - lane + peer}));
      const Expr lanes = ir::minimum(32, count_ - (thread_ - lane));
      const Expr bit = ir::binary(ir::ExprKind::shift_left, mode == "all" ? vote ^ 1 : vote, peer);
      const Expr counted = ir::binary(ir::ExprKind::bit_and, bit, for_one_thread(op.operands[1]));
      body = {set(ballot, ir::zero(Scalar::uint32)), ir::make_loop(peer, lanes, {set(ballot, bits + counted)})};
      keep(op.results[0], mode == "all" ? ir::equal(bits, 0) : mode == "any" ? ir::not_equal(bits, 0) : bits, body);
    }
    each(result, active, std::move(body));
  }

  const Op& function_;
  Expr thread_;
  Expr count_;
  ir::Span span_;
  Buffer has_not_left_;
  std::vector<Loop> loops_;
  ir::Substitution values_;
  std::map<Buffer, Buffer, ir::BufferOrder> widened_;
};

}  // namespace

Block serialise(const Op& function) {
  const Block& body = function.body();
  ir::for_each_op(body, [](const Op& op) {
    if (op.is(ops::parallel) && ir::any_op(op.body(), is_warp_wide)) {
      throw ir::CompileError(op.span, "a shuffle or a vote inside T.Parallel is not supported on Ascend")
          .hint("index by T.get_thread_binding()");
    }
  });
  if (function.attributes.text("kind") != "simt") return as_one_thread(body);
  const bool tells_apart =
      ir::uses(function, function.results.at(0)) || counts_threads(body) || ir::any_op(body, is_warp_wide);
  return tells_apart ? Lockstep(function).run() : as_one_thread(body);
}

}  // namespace tilewright::sim::npu
