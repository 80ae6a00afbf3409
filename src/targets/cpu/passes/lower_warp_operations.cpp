// Lanes talk through shared memory, with barriers around the exchange.
//
//   y = shuffle (x, 1) {xor}    =>    sent[thread] = x
//                                     sync_threads
//                                     let y = sent[thread ^ 1]
//                                     sync_threads
//
// loop_over_threads runs all threads that reach a statement in step, whatever branches they are under, so these
// barriers are sound in divergent code, and the lanes that take part are exactly those that reach it.
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int warp_size = 32;
constexpr ir::Type lane_set = ir::Scalar::uint32;

ir::Expr intersect(const ir::Expr& left, const ir::Expr& right) {
  return ir::binary(ir::ExprKind::bit_and, left, right);
}

ir::Expr lane_bit(const ir::Expr& is_set, const ir::Expr& lane) {
  return ir::binary(ir::ExprKind::shift_left, ir::cast(lane_set, is_set), ir::cast(lane_set, lane));
}

class Exchange {
 public:
  Exchange(ir::Kernel& kernel, ir::Block& out)
      : kernel_(kernel), out_(out), thread_(kernel.thread_index), lane_(thread_ % warp_size) {}

  // A lane whose source lies outside its segment of `width` lanes keeps its own value.
  ir::Expr shuffle(const ir::Op& op) {
    const std::string_view mode = op.attributes.text("mode");
    const ir::Expr width = ir::minimum(ir::maximum(ir::cast(ir::Scalar::int32, op.operands[2]), 1), warp_size);
    const ir::Expr distance = define(out_, "distance", ir::cast(ir::Scalar::int32, op.operands[1]) % warp_size);
    const ir::Expr position = lane_ % width;
    ir::Expr source = lane_ - position + distance % width;
    if (mode == "up") source = ir::select(distance <= position, lane_ - distance, lane_);
    if (mode == "down") source = ir::select(position + distance < width, lane_ + distance, lane_);
    if (mode == "xor") source = ir::select((lane_ ^ distance) < lane_ - position + width, lane_ ^ distance, lane_);
    source = define(out_, "source", thread_ - lane_ + source);
    return ir::load(publish(op.operands[0]), {source});
  }

  ir::Expr vote(const ir::Op& op) {
    const std::string_view mode = op.attributes.text("mode");
    if (mode == "active") return ballot(ir::boolean(true));
    const ir::Expr mask = define(out_, "mask", op.operands[1]);
    if (mode.starts_with("match")) return match(op.operands[0], mask, mode == "match_all");
    const ir::Expr is_true = ir::cast(ir::Scalar::boolean, op.operands[0]);
    if (mode == "all") return ir::equal(intersect(ballot(!is_true), mask), 0);
    const ir::Expr lanes = intersect(ballot(is_true), mask);
    return mode == "any" ? ir::not_equal(lanes, 0) : lanes;
  }

 private:
  ir::Buffer add_shared(const char* name, ir::Type type, int64_t count) {
    return add_buffer(kernel_, name, type, ir::Space::shared, {count});
  }

  ir::Buffer publish(const ir::Expr& value) {
    ir::Buffer sent = add_shared("sent", value.type(), round_up(kernel_.threads, warp_size));
    out_.push_back(ir::make_store(sent, {thread_}, value));
    out_.emplace_back(ir::ops::sync_threads);
    return sent;
  }

  ir::Expr ballot(const ir::Expr& condition) {
    const ir::Buffer votes = add_shared("votes", lane_set, ceil_divide(kernel_.threads, warp_size));
    const ir::Expr warp = thread_ / warp_size;
    out_.push_back(ir::make_store(votes, {warp}, ir::zero(lane_set)));
    out_.emplace_back(ir::ops::sync_threads);
    out_.push_back(
        ir::Op(ir::ops::atomic, {ir::point(votes, {warp})}, {lane_bit(condition, lane_)}, {{"combiner", "bit_or"}}));
    out_.emplace_back(ir::ops::sync_threads);
    return ir::load(votes, {warp});
  }

  ir::Expr match(ir::Expr value, const ir::Expr& mask, bool needs_all) {
    if (value.type().is_float()) {
      const ir::Type bits = *ir::parse_type(format("uint{}", value.type().scalar_bits()));
      value = ir::reinterpret(bits.with_lanes(value.type().lanes), value);
    }
    const ir::Buffer sent = publish(value);
    const ir::Expr present = intersect(ballot(ir::boolean(true)), mask);
    const ir::Buffer peers = add_cell(kernel_, "peers", lane_set);
    const ir::Expr other = ir::variable("other");
    const ir::Expr agrees = ir::equal(ir::load(sent, {thread_ - lane_ + other}), ir::load(sent, {thread_}));
    out_.push_back(write_cell(peers, ir::zero(lane_set)));
    out_.push_back(ir::make_loop(other, warp_size, {write_cell(peers, read_cell(peers) ^ lane_bit(agrees, other))}));
    const ir::Expr agreeing = intersect(read_cell(peers), present);
    return needs_all ? ir::select(ir::equal(agreeing, present), mask, ir::zero(lane_set)) : agreeing;
  }

  ir::Kernel& kernel_;
  ir::Block& out_;
  ir::Expr thread_;
  ir::Expr lane_;
};

}  // namespace

void lower_warp_operations(ir::Kernel& kernel, const ir::Program& /*program*/) {
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::shuffle) && !op.is(ir::ops::vote)) return out.push_back(std::move(op));
    Exchange exchange(kernel, out);
    const ir::Expr result = op.is(ir::ops::shuffle) ? exchange.shuffle(op) : exchange.vote(op);
    out.push_back(ir::make_let(op.results[0], result, op.span));
    out.emplace_back(ir::ops::sync_threads);
  });
}

}  // namespace tilewright::cpu
