// No index may take the process outside the kernel's own memory.
//
// Where the language leaves an access out of range undefined, programs sometimes run off one row into the next on
// purpose. So those accesses are tested by their position in the whole buffer, not by axis. One that fails reads zero
// or is skipped.
#include <map>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

void flatten_accesses(ir::Kernel& kernel, ir::Type index_type, FunctionRef<bool(const ir::Buffer&)> is_chosen) {
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> views;
  ir::rewrite_accesses(kernel.body, [&](ir::Region place) {
    if (!is_chosen(place.buffer)) return place;
    ir::Buffer& view = views[place.buffer];
    if (!view) {
      ir::Expr count = ir::integer(index_type, 1);
      for (const ir::Expr& extent : place.buffer->shape) count = count * ir::cast(index_type, extent);
      view = place.starts.size() == 1 ? place.buffer : add_view(kernel, place.buffer, place.buffer->element, {count});
    }
    return ir::point(view, {flatten(place.starts, place.buffer->shape, index_type)});
  });
}

bool is_tile(const ir::Buffer& buffer) { return buffer && buffer->space != ir::Space::global; }

ir::Expr is_in_range(const ir::Buffer& buffer, const ir::Expr& index, const arith::Facts& facts) {
  ir::Expr condition = ir::boolean(true);
  for (const ir::Expr& bound : {index >= 0, index < buffer->shape[0]}) {
    if (!facts.prove(bound)) condition = condition && bound;
  }
  return condition;
}

ir::Expr guard_loads(const ir::Expr& value, const arith::Facts& facts) {
  if (!value->reads_memory) return value;
  return ir::rewrite(value, [&](const ir::Expr& node) {
    if (!node.is(ir::ExprKind::load) || !is_tile(node->buffer)) return node;
    return ir::select(is_in_range(node->buffer, node.operand(0), facts), node, ir::zero(node.type()));
  });
}

// An index that reads memory gets a name, so that its test and its use can be seen to agree.
void guard_block(ir::Block& block, arith::Facts facts) {
  ir::Block guarded;
  for (ir::Op& op : block) {
    for (size_t index = 0; index < op.blocks.size(); ++index) guard_block(op.blocks[index], facts.inside(op, index));
    ir::edit_each_expr(op, [&](const ir::Expr& value) { return guard_loads(value, facts); });
    facts.step_over(op);
    if (!op.is(ir::ops::store) || !is_tile(op.regions[0].buffer)) {
      guarded.push_back(std::move(op));
      continue;
    }
    ir::Expr& index = op.regions[0].starts[0];
    if (index->reads_memory) {
      index = define(guarded, "position", index);
      facts.step_over(guarded.back());
    }
    const ir::Expr condition = is_in_range(op.regions[0].buffer, index, facts);
    ir::append(guarded, ir::guarded(condition, {std::move(op)}));
  }
  block = std::move(guarded);
}

void drop_safe_values(ir::Kernel& kernel) {
  ir::rewrite_ops(kernel.body, [](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::annotate_safe_value)) out.push_back(std::move(op));
  });
}

}  // namespace

void guard_tensors(ir::Kernel& kernel, const ir::Program& program) {
  if (program.options.bounds_guards) {
    passes::guard_accesses(kernel, program);
    return drop_safe_values(kernel);
  }
  drop_safe_values(kernel);
  flatten_accesses(kernel, ir::Scalar::int64, [](const ir::Buffer& buffer) {
    return !is_tile(buffer) && buffer->strides.empty() && buffer->shape.size() > 1;
  });
  const ir::Program with_guards{
      .parameters = program.parameters, .assumptions = program.assumptions, .processor_count = program.processor_count};
  passes::guard_accesses(kernel, with_guards);
}

void guard_tiles(ir::Kernel& kernel, const ir::Program& program) {
  flatten_accesses(kernel, ir::Scalar::int32, &is_tile);
  guard_block(kernel.body, arith::Facts(program, kernel));
}

}  // namespace tilewright::cpu
