// Runs a loop over locals two lanes at a time, since one instruction converts a pair of narrow floats and
// one byte holds a pair of 4-bit elements.
//
//   for e in 0..8:                      for pair in 0..4:
//     y[e] = float16(x[e] * s)    =>      y[pair * 2] = float16x2(vector(x[pair * 2] * s, x[pair * 2 + 1] * s))
//
// The even lane runs first, and its paired stores wait for the odd lane's. So such a store has to be the
// body's last access to its buffer, and a paired load, which runs ahead of both lanes, needs a buffer
// that the body does not write.
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"
#include "passes/vectorize/lanes.h"

namespace tilewright::passes::vectors {
namespace {

using ir::Block;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Scalar;

bool is_packed_float(ir::Type type) {
  return type.lanes == 1 && type.is_float() && type.bits() < 32 && type != Scalar::float8_e8m0fnu;
}

bool is_narrowing(const Expr& value) {
  return value.is(ExprKind::cast) && is_packed_float(value.type()) && value.operand(0).type() == Scalar::float32;
}

class Pairing {
 public:
  explicit Pairing(const Lanes& lanes) : lanes_(lanes), pair_(ir::variable("pair", lanes.index.type())) {}

  std::optional<Block> run() {
    Block body = lanes_.body;
    for (size_t position = 0; position < body.size(); ++position) {
      if (is_paired_store(position)) stores_.push_back(position);
      if (body[position].is(ir::ops::while_loop)) continue;
      ir::edit_each_expr(body[position], [&](const Expr& value) { return pair_loads(value); });
    }
    if (stores_.empty() && loads_.empty()) return std::nullopt;

    Block even = for_lane(body, 0);
    Block odd = for_lane(body, 1);
    for (const size_t position : stores_) join(even[position], odd[position], body.size() == 1);
    if (body.size() == 1 && !stores_.empty()) even.clear();
    Block result;
    for (const Load& load : loads_) {
      const Expr& source = load.conversion.operand(0);
      const Expr both = ir::load(source->buffer, {in_lane(source.operand(0), 0)}, source.type().with_lanes(2));
      result.push_back(ir::make_let(load.both, ir::cast(load.both.type(), both), lanes_.span));
    }
    ir::append(result, std::move(even));
    ir::append(result, std::move(odd));
    if (lanes_.count == 2) return result;
    return Block{ir::make_loop(pair_, ir::integer(pair_.type(), lanes_.count / 2), result, "unrolled", lanes_.span)};
  }

 private:
  struct Load {
    Expr conversion;
    Expr own;   // Stands for it in the body.
    Expr both;  // The two lanes' values.
  };

  bool is_pair(const ir::Buffer& buffer, const std::vector<Expr>& indices) const {
    return buffer->space == ir::Space::local && lanes_.width(buffer, indices, 2) == 2;
  }

  bool is_paired_store(size_t position) const {
    const Op& op = lanes_.body[position];
    if (!op.is(ir::ops::store) || (!is_narrowing(op.operands[0]) && op.operands[0].type().bits() != 4)) return false;
    const ir::Region& place = op.regions[0];
    for (size_t later = position + 1; later < lanes_.body.size(); ++later) {
      if (effects_of(lanes_.body[later]).touches(ir::storage_of(place.buffer))) return false;
    }
    return is_pair(place.buffer, place.starts);
  }

  Expr pair_loads(const Expr& value) {
    if (!value->reads_memory) return value;
    if (value.is(ExprKind::cast) && value.type() == Scalar::float32 && value.operand(0).is(ExprKind::load)) {
      const auto known =
          std::ranges::find_if(loads_, [&](const Load& load) { return ir::same(load.conversion, value); });
      if (known != loads_.end()) return known->own;
      const Expr& source = value.operand(0);
      if (is_packed_float(source.type()) && !lanes_.is_written(source->buffer) &&
          is_pair(source->buffer, source->operands)) {
        loads_.push_back({value, ir::variable("own", Scalar::float32),
                          ir::variable(source->buffer->name + "_pair", {Scalar::float32, 2})});
        return loads_.back().own;
      }
    }
    return map_operands(value, [&](const Expr& operand, size_t position) {
      return is_conditional(value, position) ? operand : pair_loads(operand);
    });
  }

  Expr index_of(int lane) const { return lanes_.count == 2 ? ir::integer(pair_.type(), lane) : pair_ * 2 + lane; }
  Expr in_lane(const Expr& value, int lane) const { return ir::substitute(value, {{lanes_.index, index_of(lane)}}); }

  Block for_lane(const Block& body, int lane) const {
    ir::Substitution values{{lanes_.index, index_of(lane)}};
    for (const Load& load : loads_) values[load.own] = ir::lane(load.both, lane);
    return ir::clone(body, std::move(values));
  }

  // Leaves the store to the odd lane. The even one keeps its value in a variable, if anything runs between.
  static void join(Op& even, Op& odd, bool are_adjacent) {
    const ir::Type type = even.operands[0].type().with_lanes(2);
    const bool converts = is_narrowing(even.operands[0]) && is_narrowing(odd.operands[0]);
    const auto unconverted = [&](const Op& store) {
      return converts ? store.operands[0].operand(0) : store.operands[0];
    };
    Expr first = unconverted(even);
    odd.regions = even.regions;
    if (!are_adjacent) {
      even = ir::make_let(ir::variable("even", first.type()), first, even.span);
      first = even.results[0];
    }
    odd.operands[0] = ir::cast(type, ir::make_vector({first, unconverted(odd)}));
  }

  const Lanes& lanes_;
  Expr pair_;
  std::vector<size_t> stores_;  // Positions in the body.
  std::vector<Load> loads_;
};

}  // namespace

std::optional<Block> in_pairs(const Lanes& lanes) { return lanes.count < 2 ? std::nullopt : Pairing(lanes).run(); }

}  // namespace tilewright::passes::vectors
