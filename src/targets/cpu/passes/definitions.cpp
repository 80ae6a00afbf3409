#include "targets/cpu/passes/definitions.h"

#include <algorithm>
#include <iterator>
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

void for_each_storage(const ir::Op& op, FunctionRef<void(const ir::Buffer&)> visit) {
  ir::for_each_access(op,
                      [&](const ir::Region& place, ir::Access, const ir::Op&) { visit(ir::storage_of(place.buffer)); });
}

}  // namespace

ir::Expr Definition::value_at(const Exprs& element) const {
  ir::Substitution values;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis].is(ir::ExprKind::variable)) values[indices[axis]] = ir::cast(indices[axis].type(), element[axis]);
  }
  return ir::substitute(value, values);
}

AccessCounts count_accesses(const ir::Kernel& kernel) {
  AccessCounts counts;
  for (const ir::Op& op : kernel.body) for_each_storage(op, [&](const ir::Buffer& storage) { ++counts[storage]; });
  return counts;
}

Definitions::Definitions(AccessCounts& in_kernel, const ir::Block& block, arith::Facts facts)
    : in_kernel_(in_kernel), block_(block) {
  for (size_t position = 0; position < block.size(); ++position) {
    for_each_storage(block[position], [&](const ir::Buffer& storage) { positions_[storage].insert(position); });
    facts_.push_back(facts);
    facts.step_over(block[position]);
  }
}

std::optional<Definition> Definitions::at(size_t position) const {
  std::optional<Definition> definition = match_definition(block_[position]);
  if (!definition) return std::nullopt;
  const std::multiset<size_t>& accesses = positions_.at(definition->tile);
  if (*accesses.begin() != position || accesses.size() != in_kernel_.at(definition->tile)) return std::nullopt;
  std::unique_copy(accesses.upper_bound(position), accesses.end(), std::back_inserter(definition->readers));
  for (const size_t reader : definition->readers) collect_reads(block_[reader], facts_[reader], {}, *definition);
  return definition->reads.size() + 1 == accesses.size() ? definition : std::nullopt;
}

void Definitions::forget(size_t position) {
  for_each_storage(block_[position], [&](const ir::Buffer& storage) {
    --in_kernel_[storage];
    positions_[storage].erase(position);
  });
}

void Definitions::recount(size_t position) {
  for_each_storage(block_[position], [&](const ir::Buffer& storage) {
    ++in_kernel_[storage];
    positions_[storage].insert(position);
  });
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
