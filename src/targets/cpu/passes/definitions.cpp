#include "targets/cpu/passes/definitions.h"

#include <algorithm>
#include <limits>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/cpu/ops.h"

namespace tilewright::cpu {
namespace {

std::optional<Definition> match_definition(const ir::Op& nest) {
  std::vector<const ir::Op*> loops;
  const ir::Op* store = &nest;
  for (; store->is(ir::ops::loop) && store->body().size() == 1; store = &store->body().front()) loops.push_back(store);
  if (loops.empty() || !store->is(ir::ops::store)) return std::nullopt;
  const ir::Buffer& tile = store->regions[0].buffer;
  const ir::Expr& value = store->operands[0];
  if (tile->space == ir::Space::global || tile->base || value.type().lanes != 1 || value.type() != tile->element) {
    return std::nullopt;
  }
  const Exprs& indices = store->regions[0].starts;
  auto loop = loops.begin();
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (ir::is_constant(tile->shape[axis], 1) && ir::is_constant(indices[axis], 0)) continue;
    if (loop == loops.end() || !ir::same(indices[axis], (*loop)->results[0]) ||
        !ir::is_constant((*loop)->operands[0], ir::as_integer(tile->shape[axis]).value_or(-1))) {
      return std::nullopt;
    }
    ++loop;
  }
  if (loop != loops.end()) return std::nullopt;
  return Definition{.tile = tile, .indices = indices, .value = value};
}

// Leaves out any other kind of access, so that the count falls short.
void collect_reads(const ir::Op& op, const arith::Facts& facts, TileRead site, Definition& definition) {
  const ir::Buffer& tile = definition.tile;
  site.statement = &op;
  if (is_loop(op) && !op.is(ir::ops::loop)) site.times = std::numeric_limits<double>::infinity();
  const auto add = [&](const Exprs& indices) {
    TileRead& read = definition.reads.emplace_back(site);
    read.indices = indices;
    read.is_inside = true;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      read.is_inside = read.is_inside && !indices[axis]->reads_memory && indices[axis].type().is_signed() &&
                       facts.prove(indices[axis] >= 0 && indices[axis] < tile->shape[axis]);
    }
  };
  ir::for_each_expr(op, [&](const ir::Expr& value) {
    ir::for_each_node(value, [&](const ir::Expr& node) {
      if (node.is(ir::ExprKind::load) && node->buffer == tile && node.type() == tile->element) add(node->operands);
    });
  });
  for (size_t operand = 0; op.is(ops::gemm) && operand < 2; ++operand) {
    if (op.regions[operand].buffer == tile) add(op.regions[operand].starts);
  }
  if (op.is(ir::ops::loop)) {
    const std::optional<int64_t> trips = ir::as_integer(op.operands[0]);
    site.times *= trips > 0 ? static_cast<double>(trips.value_or(0)) : std::numeric_limits<double>::infinity();
  }
  if (is_loop(op)) site.loop = &op;
  for (size_t block = 0; block < op.blocks.size(); ++block) {
    arith::Facts inner = facts.inside(op, block);
    for (const ir::Op& statement : op.blocks[block]) {
      collect_reads(statement, inner, site, definition);
      inner.step_over(statement);
    }
  }
}

}  // namespace

ir::Expr Definition::value_at(const Exprs& element) const {
  ir::Substitution values;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis].is(ir::ExprKind::variable)) values[indices[axis]] = ir::cast(indices[axis].type(), element[axis]);
  }
  return ir::substitute(value, values);
}

Definitions::Definitions(const ir::Kernel& kernel) {
  for (const ir::Op& op : kernel.body) {
    ir::for_each_access(
        op, [&](const ir::Region& place, ir::Access, const ir::Op&) { ++accesses_[ir::storage_of(place.buffer)]; });
  }
}

std::optional<Definition> Definitions::at(const ir::Block& block, size_t position, arith::Facts facts) const {
  std::optional<Definition> definition = match_definition(block[position]);
  if (!definition) return std::nullopt;
  const size_t others = accesses_.at(definition->tile) - 1;
  size_t seen = 0;
  for (definition->end = position + 1; seen < others && definition->end < block.size(); ++definition->end) {
    const ir::Op& op = block[definition->end];
    const size_t seen_before = seen;
    ir::for_each_access(op, [&](const ir::Region& place, ir::Access, const ir::Op&) {
      seen += ir::storage_of(place.buffer) == definition->tile ? 1 : 0;
    });
    if (seen != seen_before) collect_reads(op, facts, {}, *definition);
    if (seen != definition->reads.size()) return std::nullopt;
    facts.step_over(op);
  }
  return seen == others ? definition : std::nullopt;
}

ir::Expr without_widening(const ir::Expr& value) {
  const bool widens =
      value.is(ir::ExprKind::cast) && value.type() == ir::Scalar::float32 &&
      (value.operand(0).type() == ir::Scalar::float16 || value.operand(0).type() == ir::Scalar::bfloat16);
  return widens ? value.operand(0) : value;
}

bool follows(const ir::Expr& value, const ir::Expr& index) {
  int64_t slope = 0;
  for (const arith::Term& term : arith::linear_form(value).terms) {
    if (ir::same(term.atom, index) || ir::same(term.atom, ir::cast(ir::Scalar::int64, index))) {
      slope += term.coefficient;
    } else if (ir::uses(term.atom, index)) {
      return false;
    }
  }
  return slope == 1;
}

bool walks_along_row(const Exprs& indices, const ir::Expr& index) {
  const auto uses_index = [&](const ir::Expr& other) { return ir::uses(other, index); };
  return !indices.empty() && follows(indices.back(), index) &&
         std::none_of(indices.begin(), indices.end() - 1, uses_index);
}

}  // namespace tilewright::cpu
