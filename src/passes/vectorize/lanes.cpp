#include "passes/vectorize/lanes.h"

#include <algorithm>
#include <numeric>

#include "arith/sums.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"

namespace tilewright::passes::vectors {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
namespace ops = ir::ops;

namespace {

bool is_aligned(Expr address, const arith::Facts& facts) {
  while ((address.is(ExprKind::reinterpret) || address.is(ExprKind::cast)) && address.operand(0).type().is_integer() &&
         address.operand(0).type().bits() == 64) {
    address = Expr(address.operand(0));
  }
  return address.type().is_integer() && facts.prove(ir::equal(address % (widest_access_bits / 8), 0));
}

// if c: a[i] = x  else: a[i] = y   =>   a[i] = select(c, x, y), which every lane stores.
void merge_twin_stores(Op& branch) {
  const auto is_lone_store = [](const Block& block) { return block.size() == 1 && block[0].is(ops::store); };
  if (!branch.is(ops::branch) || !std::ranges::all_of(branch.blocks, is_lone_store)) return;
  Op store = branch.blocks[0][0];
  const Op& other = branch.blocks[1][0];
  if (store.regions[0].buffer != other.regions[0].buffer || store.operands[0].type() != other.operands[0].type() ||
      !std::ranges::equal(store.regions[0].starts, other.regions[0].starts, ir::ExprSame{})) {
    return;
  }
  store.operands[0] = ir::select(branch.operands[0], store.operands[0], other.operands[0]);
  branch = std::move(store);
}

}  // namespace

bool is_literal(const Expr& value) {
  return value.is(ExprKind::constant) ||
         (value.is(ExprKind::vector) && std::ranges::all_of(value->operands, is_literal));
}

Memory::Memory(ir::Kernel& kernel, const ir::Program& program)
    : kernel_(kernel), program_(program), read_only_(read_only_tensors(kernel, program)) {
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) tensors_.insert(parameter.buffer);
  }
  BufferSet doubtful;
  rewrite_with_facts(kernel.body, arith::Facts(program, kernel), [&](Op op, const arith::Facts& facts, Block& out) {
    if (op.is(ops::bind_pointer)) {
      (is_aligned(op.operands[0], facts) ? aligned_pointers_ : doubtful).insert(op.regions[0].buffer);
    }
    out.push_back(std::move(op));
  });
  for (const Buffer& tensor : doubtful) aligned_pointers_.erase(tensor);  // A loop's body may have been copied.
}

int Memory::widest_access(const Buffer& buffer) const {
  const Buffer& storage = ir::storage_of(buffer);
  const int64_t pointer_alignment = has_unknown_alignment(storage) ? 1 : widest_access_bits / 8;
  const int64_t tensor_alignment = tensors_.contains(storage) ? program_.tensor_alignment : pointer_alignment;
  const int64_t bytes = storage->space == ir::Space::global ? tensor_alignment : storage->address.value_or(0);
  return std::max(static_cast<int>(std::gcd(bytes * 8, widest_access_bits)) / buffer->element.bits(), 1);
}

bool Memory::has_unknown_alignment(const Buffer& buffer) const {
  const Buffer& storage = ir::storage_of(buffer);
  return storage->space == ir::Space::global && !trusts_pointers_ && !tensors_.contains(storage) &&
         !aligned_pointers_.contains(storage);
}

Memory Memory::assuming_aligned_pointers() const {
  Memory hopeful = *this;
  hopeful.trusts_pointers_ = true;
  return hopeful;
}

bool Memory::may_overlap(const Buffer& first, const Buffer& second) const {
  const Buffer& one = ir::storage_of(first);
  const Buffer& other = ir::storage_of(second);
  if (one == other) return true;
  return one->space == ir::Space::global && other->space == ir::Space::global &&
         (program_.options.tensors_may_overlap || !tensors_.contains(one) || !tensors_.contains(other));
}

Buffer Memory::make_stage(const Buffer& source, int count) {
  ++stage_count_;
  return kernel_.buffers.emplace_back(ir::make_buffer({.name = ir::storage_of(source)->name + "_lanes",
                                                       .element = source->element,
                                                       .space = ir::Space::local,
                                                       .shape = {count},
                                                       .span = source->span}));
}

Lanes::Lanes(Memory& kernel_memory, const arith::Facts& facts, Expr lane, int lane_count, Block statements,
             ir::Span loop_span)
    : memory(kernel_memory),
      outside(facts),
      inside(facts),
      index(std::move(lane)),
      count(lane_count),
      body(std::move(statements)),
      span(std::move(loop_span)),
      written_(effects_of(body).writes) {
  inside.bind_index(index, count);
  ir::for_each_op(body, [&](const Op& op) {
    for (const Expr& result : op.results) inner_variables_.insert(result->id);
  });
}

bool Lanes::is_written(const Buffer& buffer) const {
  return std::ranges::any_of(written_, [&](const Buffer& storage) { return memory.may_overlap(storage, buffer); });
}

bool Lanes::can_precede_loop(const Expr& value, bool allows_index) const {
  return !ir::any_node(value, [&](const Expr& node) {
    if (!node.is(ExprKind::variable)) return node.is(ExprKind::load) && is_written(node->buffer);
    return node->id == index->id ? !allows_index : inner_variables_.contains(node->id);
  });
}

bool Lanes::is_invariant(const Expr& value) const { return can_precede_loop(value, false); }
bool Lanes::depends_only_on_lane(const Expr& value) const { return can_precede_loop(value, true); }

Expr Lanes::at(const Expr& value, const Expr& lane) const {
  return outside.simplify(ir::substitute(value, {{index, ir::cast(index.type(), lane)}}));
}

int Lanes::width(const Buffer& buffer, const std::vector<Expr>& indices, int limit) const {
  if (indices.size() != 1 || !ir::is_constant(ir::strides_of(buffer)[0], 1)) return 0;
  const Expr& place = indices[0];
  if (!depends_only_on_lane(place) || buffer->element == ir::Scalar::pointer) return 0;
  if (!ir::uses(place, index) || !place.type().is_integer()) return 1;

  for (int lanes = std::min({count, limit, memory.widest_access(buffer)}); lanes > 1; lanes /= 2) {
    arith::Facts facts = outside;
    const Expr run = ir::variable("run", index.type());
    const Expr step = ir::variable("step", index.type());
    facts.bind_index(run, count / lanes);
    facts.bind_index(step, lanes);
    const Expr first = ir::substitute(place, {{index, run * lanes}});
    if (facts.divisor(first) % lanes != 0) continue;
    const Expr gap = ir::substitute(place, {{index, run * lanes + step}}) - first - ir::cast(place.type(), step);
    if (ir::is_constant(facts.simplify(gap), 0)) return lanes;
  }
  return 1;
}

Op Lanes::scalar_loop() const { return ir::make_loop(index, ir::integer(index.type(), count), body, "unrolled", span); }

void Lanes::hoist_invariants(Block& before) {
  ir::Substitution inlined;
  body = hoist(std::move(body), true, inlined, before);
}

Block Lanes::hoist(Block block, bool always_runs, ir::Substitution& inlined, Block& before) {
  constexpr int costliest_inlined = 48;
  Block result;
  for (Op& op : block) {
    ir::edit_each_expr(op, [&](const Expr& value) { return inside.simplify(ir::substitute(value, inlined)); });
    if (op.is(ops::branch) && ir::as_integer(op.operands[0])) {
      Block& taken = op.blocks[op.operands[0]->integer != 0 ? 0 : 1];
      ir::append(result, hoist(std::move(taken), always_runs, inlined, before));
      continue;
    }
    if (op.is(ops::let) && (always_runs || !op.operands[0]->reads_memory) && is_invariant(op.operands[0])) {
      bind_ahead(std::move(op), before);
      continue;
    }
    if (always_runs && count > 1 && !op.is(ops::while_loop)) {
      ir::edit_each_expr(op, [&](const Expr& value) { return hoist_loads(value, before); });
    }
    if (op.is(ops::let)) {
      const Expr& value = op.operands[0];
      const bool is_index = value.type().is_integer() || value.type().is_boolean();
      if (is_index && !value->reads_memory && depends_only_on_lane(value) && arith::cost(value) <= costliest_inlined) {
        inlined[op.results[0]] = value;
        continue;
      }
    }
    for (Block& inner : op.blocks) inner = hoist(std::move(inner), false, inlined, before);
    if (op.is(ops::branch) && !is_invariant(op.operands[0])) merge_twin_stores(op);
    result.push_back(std::move(op));
  }
  return result;
}

Expr Lanes::hoist_loads(const Expr& value, Block& before) {
  if (!value->reads_memory) return value;
  const bool is_load = value.is(ExprKind::load);
  if ((!is_load && !is_conditional(value, 1)) || !is_invariant(value)) {
    return map_operands(value, [&](const Expr& operand, size_t position) {
      return is_conditional(value, position) ? operand : hoist_loads(operand, before);
    });
  }
  // A register is as good as a name, except in an index, where the facts need one.
  if (is_load && value->buffer->space == ir::Space::local && value.type().is_float()) return value;
  for (const Op& earlier : before) {
    if (earlier.is(ops::let) && ir::same(earlier.operands[0], value)) return earlier.results[0];
  }
  Expr name = ir::variable(is_load ? ir::storage_of(value->buffer)->name + "_value" : "value", value.type());
  bind_ahead(ir::make_let(name, value, span), before);
  return name;
}

void Lanes::bind_ahead(Op let, Block& before) {
  inner_variables_.erase(let.results[0]->id);
  outside.step_over(let);
  inside.step_over(let);
  before.push_back(std::move(let));
}

}  // namespace tilewright::passes::vectors
