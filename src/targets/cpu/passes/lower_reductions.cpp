// Reductions and scans as loops whose innermost runs along memory, so that the C compiler can vectorise it.
//
// The C compiler may not reorder a sum, so the order is chosen here: along the last axis, element k goes to
// partial result k mod 16 (or 64, in long rows), and the partial results are folded in halves. That order does not
// depend on the machine. Narrow floats are converted to the destination's type, then gathered in float32.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t short_row_lanes = 16;
constexpr int64_t long_row_lanes = 64;
constexpr int64_t long_row = 1024;

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The source is seen as (outer axes, the combined axis, inner axes), without other extents of 1.
class AxisWalk {
 public:
  AxisWalk(ir::Kernel& kernel, const ir::Op& op)
      : kernel_(kernel),
        op_(op),
        combiner_(ir::combiner_of(op)),
        result_type_(op.regions[1].buffer->element),
        type_(result_type_.is_float() && result_type_.scalar_bits() < 32
                  ? ir::Type(ir::Scalar::float32, result_type_.lanes)
                  : result_type_) {
    const Exprs& extents = op.regions[0].extents;
    const auto axis = static_cast<size_t>(op.attributes.integer("axis"));
    length_ = extents[axis];
    const bool has_constant_inner =
        std::ranges::all_of(extents.begin() + static_cast<ptrdiff_t>(axis) + 1, extents.end(),
                            [](const ir::Expr& extent) { return ir::as_integer(extent).value_or(0) > 0; });
    for (size_t other = 0; other < extents.size(); ++other) {
      if (other == axis || ir::is_constant(extents[other], 1)) continue;
      if (other < axis) ++axis_position_;
      (other > axis && has_constant_inner ? inner_ : outer_).push_back(extents[other]);
    }
  }

  ir::Block reduce() {
    const int64_t length = ir::as_integer(length_).value_or(0);
    if (inner_.empty() && length >= short_row_lanes) return reduce_rows(length);
    return sweep(op_, outer_, [&](const Exprs& outer) {
      ir::Block block = accumulate(outer, false);
      ir::append(block, inner_loops([&](const Exprs& inner) -> ir::Block {
                   return {finish(joined(outer, inner), ir::load(running_, cell(inner)))};
                 }));
      return block;
    });
  }

  ir::Block scan() {
    return sweep(op_, outer_, [&](const Exprs& outer) { return accumulate(outer, true); });
  }

 private:
  static Exprs cell(const Exprs& inner) { return inner.empty() ? Exprs{0} : inner; }

  ir::Block inner_loops(LoopBody body) const { return serial_loops(inner_, body, "jl"); }

  void add_running(Exprs shape) {
    running_ = add_buffer(kernel_, op_.regions[1].buffer->name + "_part", type_, ir::Space::local, std::move(shape));
  }

  Exprs place(const ir::Region& region, Exprs others, const ir::Expr& position) const {
    if (!ir::is_constant(length_, 1)) others.insert(others.begin() + axis_position_, position);
    return element_of(region, others);
  }

  ir::Expr element(const Exprs& others, const ir::Expr& position) const {
    const ir::Region& source = op_.regions[0];
    const ir::Expr converted = ir::cast(result_type_, ir::load(source.buffer, place(source, others, position)));
    return ir::contribution(combiner_, ir::cast(type_, converted));
  }

  ir::Op join(const Exprs& slot, const ir::Expr& value) const {
    return ir::make_store(running_, slot, ir::combine(combiner_, ir::load(running_, slot), value));
  }

  ir::Op finish(const Exprs& others, ir::Expr total) const {
    const ir::Region& destination = op_.regions[1];
    const Exprs indices = element_of(destination, others);
    if (!op_.attributes.flag("clear")) {
      total = ir::combine(combiner_, ir::cast(type_, ir::load(destination.buffer, indices)), total);
    }
    return ir::make_store(destination.buffer, indices, ir::cast(result_type_, total), op_.span);
  }

  ir::Block accumulate(const Exprs& outer, bool stores_each_step) {
    add_running(inner_);
    ir::Block block = inner_loops([&](const Exprs& inner) -> ir::Block {
      return {ir::make_store(running_, cell(inner), ir::identity(combiner_, type_))};
    });
    const ir::Expr step = ir::variable("k", length_.type());
    const ir::Expr position = op_.attributes.flag("reverse") ? length_ - 1 - step : step;
    block.push_back(ir::make_loop(step, length_, inner_loops([&](const Exprs& inner) {
                                    const Exprs others = joined(outer, inner);
                                    ir::Block body{join(cell(inner), element(others, position))};
                                    if (stores_each_step) {
                                      const ir::Region& destination = op_.regions[1];
                                      body.push_back(ir::make_store(
                                          destination.buffer, place(destination, others, position),
                                          ir::cast(result_type_, ir::load(running_, cell(inner))), op_.span));
                                    }
                                    return body;
                                  })));
    return block;
  }

  ir::Block reduce_rows(int64_t length) {
    const int64_t lanes = length >= long_row ? long_row_lanes : short_row_lanes;
    add_running({lanes});
    return sweep(op_, outer_, [&](const Exprs& row) {
      const auto over_lanes = [](int64_t count, FunctionRef<ir::Op(const ir::Expr&)> statement) {
        const ir::Expr lane = ir::variable("lane");
        return ir::make_loop(lane, count, {statement(lane)});
      };
      const auto add_chunk = [&](const ir::Expr& start, int64_t count) {
        return over_lanes(count, [&](const ir::Expr& lane) { return join({lane}, element(row, start + lane)); });
      };
      ir::Block block{over_lanes(lanes, [&](const ir::Expr& lane) {
        return ir::make_store(running_, {lane}, ir::identity(combiner_, type_));
      })};
      const ir::Expr chunk = ir::variable("chunk");
      block.push_back(ir::make_loop(chunk, length / lanes, {add_chunk(chunk * lanes, lanes)}));
      block.push_back(add_chunk(length / lanes * lanes, length % lanes));
      for (int64_t half = lanes / 2; half > 0; half /= 2) {
        block.push_back(
            over_lanes(half, [&](const ir::Expr& lane) { return join({lane}, ir::load(running_, {lane + half})); }));
      }
      block.push_back(finish(row, ir::load(running_, {0})));
      return block;
    });
  }

  ir::Kernel& kernel_;
  const ir::Op& op_;
  ir::Combiner combiner_;
  ir::Type result_type_;
  ir::Type type_;  // Of partial results.
  ir::Expr length_;
  Exprs outer_;
  Exprs inner_;
  ptrdiff_t axis_position_ = 0;  // Among the outer and inner axes together.
  ir::Buffer running_;
};

}  // namespace

void lower_reductions(ir::Kernel& kernel, const ir::Program& /*program*/) {
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::reduce) && !op.is(ir::ops::scan)) return out.push_back(std::move(op));
    evaluate_once(op, out);
    AxisWalk walk(kernel, op);
    ir::append(out, op.is(ir::ops::reduce) ? walk.reduce() : walk.scan());
  });
}

}  // namespace tilewright::cpu
