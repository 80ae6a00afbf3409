// Loops that only move or fill elements need no scalar part.
//
//   for e in 0..8: s[i + e] = select(ok, a[j + e], 0.0)   =>   async_load [a[j], s[i]] (ok) {bytes=16}
//                                                         or   s[i] = select(ok, a.float16x8[j], vector(0.0, ...))
#include <algorithm>
#include <cmath>

#include "ir/make.h"
#include "ir/ops.h"
#include "passes/runs.h"
#include "passes/vectorize/lanes.h"

namespace tilewright::passes::vectors {
namespace {

using ir::Block;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Space;

bool has_only_zero_bits(const Expr& value) {
  if (value.is(ExprKind::vector)) return std::ranges::all_of(value->operands, has_only_zero_bits);
  return value.is(ExprKind::constant) && value->integer == 0 && value->real == 0 && !std::signbit(value->real);
}

// select(condition, load, otherwise), where `otherwise` is the same in every lane.
struct Source {
  Expr condition = ir::boolean(true);
  Expr load;
  Expr otherwise;
};

std::optional<Source> source_of(const Expr& value, const Lanes& lanes) {
  if (lanes.count > 1 && lanes.is_invariant(value)) return Source{ir::boolean(false), {}, value};
  if (value.is(ExprKind::load)) return Source{.load = value};
  if (value.is(ExprKind::select) && value.operand(1).is(ExprKind::load) &&
      lanes.depends_only_on_lane(value.operand(0)) && value.operand(0).type().lanes == 1 &&
      !value.operand(2)->reads_memory && lanes.is_invariant(value.operand(2))) {
    return Source{value.operand(0), value.operand(1), value.operand(2)};
  }
  return std::nullopt;
}

bool append_move(const Op& store, const Lanes& lanes, bool may_be_async, Block& result) {
  if (!store.is(ir::ops::store) || store.operands[0].type() != store.regions[0].buffer->element) return false;
  const ir::Region& target = store.regions[0];
  auto source = source_of(store.operands[0], lanes);
  if (!source) return false;
  const Expr& load = source->load;
  if (load.defined() && load.type() != load->buffer->element) return false;
  const int target_width = lanes.width(target.buffer, target.starts);
  const int source_width = load.defined() ? lanes.width(load->buffer, load->operands) : target_width;
  const int width = std::min({target_width, source_width, lanes.is_invariant(source->condition) ? lanes.count : 1});
  const ir::Type type = run_of(target.buffer->element, width);
  const Space from = load.defined() ? load->buffer->space : Space::local;
  const Space to = target.buffer->space;

  const bool is_async = may_be_async && from == Space::global && to == Space::shared && type.bits() >= 32 &&
                        (!source->otherwise.defined() || has_only_zero_bits(source->otherwise));
  // Staging lets each side in memory have its own width, and registers are best moved one by one.
  const bool is_narrowed =
      (from != Space::local && source_width > width) || (to != Space::local && target_width > width);
  const bool is_in_registers = from == Space::local && to == Space::local && type.scalar_bits() >= 8;
  if (!is_async && (width < 2 || is_narrowed || is_in_registers)) return false;

  if (source->otherwise.defined() && !source->otherwise.is(ExprKind::variable) && !is_literal(source->otherwise)) {
    const Expr name = ir::variable("value", source->otherwise.type());
    result.push_back(ir::make_let(name, source->otherwise, store.span));
    source->otherwise = name;
  }
  for (int first = 0; first < lanes.count; first += width) {
    const ir::Region place = ir::point(target.buffer, {lanes.at(target.starts[0], first)});
    Expr value = load.defined() ? ir::load(load->buffer, {lanes.at(load.operand(0), first)}, type) : Expr();
    if (is_async) {
      result.push_back(Op(ir::ops::async_load, {ir::point(load->buffer, value->operands), place},
                          {lanes.at(source->condition, first)}, {{"bytes", type.bits() / 8}}, store.span));
      continue;
    }
    if (source->otherwise.defined()) {
      const Expr otherwise = repeated(source->otherwise, width);
      value = value.defined() ? ir::select(source->condition, value, otherwise) : otherwise;
    }
    result.push_back(ir::make_store(place.buffer, place.starts, value, store.span));
  }
  return true;
}

}  // namespace

std::optional<Block> as_moves(const Lanes& lanes, bool may_be_async) {
  // The statements run one after another for all lanes, so none may pass a value on through a place that lanes share.
  const Effects effects = effects_of(lanes.body);
  const auto is_written = [&](const ir::Buffer& storage) { return lanes.is_written(storage); };
  if (lanes.body.size() > 1 && std::ranges::any_of(effects.reads, is_written)) return std::nullopt;
  Block result;
  for (const Op& op : lanes.body) {
    if (!append_move(op, lanes, may_be_async, result)) return std::nullopt;
  }
  return result;
}

}  // namespace tilewright::passes::vectors
