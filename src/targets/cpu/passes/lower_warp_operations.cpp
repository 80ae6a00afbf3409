// Lanes talk through shared memory.
//
//   y = shuffle (x, 1) {xor}    =>    sent[thread] = x
//                                     let y = sent[thread ^ 1]
//
// loop_over_threads orders statements that conflict in shared memory, and runs the threads in step through whatever
// branches they are under. So the lanes that take part are exactly those that reach the statement.
#include <map>
#include <utility>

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
  explicit Exchange(ir::Kernel& kernel) : kernel_(kernel), thread_(kernel.thread_index), lane_(thread_ % warp_size) {}

  ir::Block lower(const ir::Op& op) {
    const ir::Expr result = op.is(ir::ops::shuffle) ? shuffle(op) : vote(op);
    out_.push_back(ir::make_let(op.results[0], result, op.span));
    return std::exchange(out_, {});
  }

 private:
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

  // Two arrays take turns, so that one thread loop can both receive a value and send the next.
  ir::Buffer next_array(const char* name, ir::Type type, int64_t count) {
    auto& [next, other] = arrays_[format("{} {}", name, type)];
    if (!next) next = add_buffer(kernel_, name, type, ir::Space::shared, {count});
    std::swap(next, other);
    return other;
  }

  ir::Buffer publish(const ir::Expr& value) {
    ir::Buffer sent = next_array("sent", value.type(), round_up(kernel_.threads, warp_size));
    out_.push_back(ir::make_store(sent, {thread_}, value));
    return sent;
  }

  ir::Expr ballot(const ir::Expr& condition) {
    const ir::Buffer votes = next_array("votes", lane_set, ceil_divide(kernel_.threads, warp_size));
    const ir::Expr warp = thread_ / warp_size;
    out_.push_back(ir::make_store(votes, {warp}, ir::zero(lane_set)));
    out_.push_back(
        ir::Op(ir::ops::atomic, {ir::point(votes, {warp})}, {lane_bit(condition, lane_)}, {{"combiner", "bit_or"}}));
    return ir::load(votes, {warp});
  }

  ir::Expr match(ir::Expr value, const ir::Expr& mask, bool needs_all) {
    if (value.type().is_float()) {
      const ir::Type bits = ir::parse_type(format("uint{}", value.type().scalar_bits())).value();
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
  ir::Block out_;
  std::map<std::string, std::pair<ir::Buffer, ir::Buffer>> arrays_;
  ir::Expr thread_;
  ir::Expr lane_;
};

}  // namespace

void lower_warp_operations(ir::Kernel& kernel, const ir::Program& /*program*/) {
  Exchange exchange(kernel);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::shuffle) && !op.is(ir::ops::vote)) return out.push_back(std::move(op));
    ir::append(out, exchange.lower(op));
  });
}

}  // namespace tilewright::cpu
