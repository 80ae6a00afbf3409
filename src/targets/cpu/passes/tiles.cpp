#include "targets/cpu/passes/tiles.h"

#include <algorithm>
#include <map>

#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/ops.h"

namespace tilewright::cpu {
namespace {

Exprs make_indices(const Exprs& extents, std::string_view names) {
  Exprs indices;
  for (const ir::Expr& extent : extents) {
    indices.push_back(ir::variable(std::string(1, names[indices.size() % names.size()]), extent.type()));
  }
  return indices;
}

// for i in 0..n: storage[i] = ..., where n is the whole of it.
bool fills_in_order(const ir::Op& op, const ir::Buffer& storage) {
  if (!op.is(ir::ops::loop) || storage->shape.size() != 1 || !ir::same(op.operands[0], storage->shape[0])) return false;
  const passes::Effects effects = passes::effects_of(op);
  if (!effects.is_pure || effects.reads.contains(storage)) return false;
  return std::ranges::any_of(op.body(), [&](const ir::Op& inner) {
    return inner.is(ir::ops::store) && inner.regions[0].buffer == storage &&
           ir::same(inner.regions[0].starts[0], op.results[0]);
  });
}

}  // namespace

ir::Buffer add_buffer(ir::Kernel& kernel, std::string name, ir::Type element, ir::Space space, Exprs shape) {
  if (shape.empty()) shape = {1};
  return kernel.buffers.emplace_back(ir::make_buffer({.name = std::move(name),
                                                      .element = element,
                                                      .space = space,
                                                      .shape = std::move(shape),
                                                      .origin = ir::Origin::compiler}));
}

ir::Buffer add_view(ir::Kernel& kernel, const ir::Buffer& base, ir::Type element, Exprs shape, Exprs strides) {
  return kernel.buffers.emplace_back(ir::make_buffer({.name = base->name,
                                                      .element = element,
                                                      .space = base->space,
                                                      .shape = std::move(shape),
                                                      .strides = std::move(strides),
                                                      .base = base,
                                                      .span = base->span}));
}

void edit_buffers(ir::Kernel& kernel, FunctionRef<bool(const ir::Buffer&, ir::BufferNode& copy)> edit,
                  FunctionRef<void(ir::Region&)> move) {
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> copies;
  for (ir::Buffer& buffer : kernel.buffers) {
    ir::BufferNode node = *buffer;
    if (!edit(buffer, node)) continue;
    if (node.base) node.base = copies.at(node.base);
    buffer = copies.emplace(buffer, ir::make_buffer(std::move(node))).first->second;
  }
  if (copies.empty()) return;
  ir::rewrite_accesses(kernel.body, [&](ir::Region place) {
    if (const auto found = copies.find(place.buffer); found != copies.end()) {
      place.buffer = found->second;
      move(place);
    }
    return place;
  });
}

ir::Buffer add_cell(ir::Kernel& kernel, std::string name, ir::Type type) {
  return add_buffer(kernel, std::move(name), type, ir::Space::local, {1});
}

ir::Expr read_cell(const ir::Buffer& cell) { return ir::load(cell, {0}); }

ir::Op write_cell(const ir::Buffer& cell, ir::Expr value) { return ir::make_store(cell, {0}, std::move(value)); }

ir::Expr define(ir::Block& block, std::string name, const ir::Expr& value) {
  ir::Expr variable = ir::variable(std::move(name), value.type());
  block.push_back(ir::make_let(variable, value));
  return variable;
}

void evaluate_once(ir::Op& op, ir::Block& before) {
  ir::edit_each_expr(
      op, [&](const ir::Expr& value) { return value->reads_memory ? define(before, "value", value) : value; });
}

Exprs element_of(const ir::Region& region, const Exprs& indices) {
  Exprs element = region.starts;
  size_t next = 0;
  for (size_t axis = 0; axis < region.extents.size(); ++axis) {
    if (ir::is_constant(region.extents[axis], 1)) continue;
    const ir::Type type = element[axis].type().bits() < 32 ? ir::Scalar::int32 : element[axis].type();
    element[axis] = ir::cast(type, element[axis]) + indices.at(next++);
  }
  return element;
}

ir::Expr flatten(const Exprs& indices, const Exprs& extents, ir::Type type) {
  ir::Expr position = ir::zero(type);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    position = position * ir::cast(type, extents[axis]) + ir::cast(type, indices[axis]);
  }
  return position;
}

Exprs unflatten(ir::Expr position, const Exprs& extents) {
  Exprs indices(extents.size());
  for (size_t axis = extents.size(); axis-- > 0;) {
    const ir::Expr extent = ir::cast(position.type(), extents[axis]);
    indices[axis] = axis == 0 ? position : position % extent;
    position = position / extent;
  }
  return indices;
}

ir::Block nest_loops(const Exprs& indices, const Exprs& extents, ir::Block body, const ir::Span& span) {
  for (size_t axis = indices.size(); axis-- > 0;) {
    ir::Op loop = ir::make_loop(indices[axis], extents[axis], std::move(body), "serial", span);
    body = ir::Block();
    body.push_back(std::move(loop));
  }
  return body;
}

ir::Block serial_loops(const Exprs& extents, LoopBody body, std::string_view index_names) {
  const Exprs indices = make_indices(extents, index_names);
  return nest_loops(indices, extents, body(indices));
}

ir::Block sweep(const ir::Op& statement, Exprs extents, LoopBody body) {
  const auto is_local = [](const ir::Region& region) { return region.buffer->space == ir::Space::local; };
  if (std::ranges::any_of(statement.regions, is_local)) return serial_loops(extents, body);
  Exprs indices = make_indices(extents, "ijkl");
  ir::Block statements = body(indices);
  if (indices.empty()) {
    indices = {ir::variable("once")};
    extents = {1};
  }
  return {ir::make_parallel(std::move(indices), std::move(extents), std::move(statements), statement.span)};
}

bool binds_pointers(const ir::Kernel& kernel) {
  return ir::any_op(kernel.body, [](const ir::Op& op) { return op.is(ir::ops::bind_pointer); });
}

bool tensors_may_overlap(const ir::Kernel& kernel, const ir::Program& program) {
  return program.options.tensors_may_overlap || binds_pointers(kernel);
}

bool is_loop(const ir::Op& op) { return ir::is_serial_loop(op) || op.is(ir::ops::parallel); }

bool is_innermost_loop(const ir::Op& op) {
  return op.is(ir::ops::loop) && !ir::any_op(op.body(), [](const ir::Op& inner) {
           return is_loop(inner) || inner.is(ir::ops::bind_pointer) || inner.is(ops::gemm);
         });
}

bool stores_along_its_index(const ir::Op& loop) {
  return std::ranges::all_of(loop.body(), [&](const ir::Op& op) {
    return op.is(ir::ops::let) || (op.is(ir::ops::store) && !op.regions[0].starts.empty() &&
                                   ir::uses(op.regions[0].starts.back(), loop.results[0]));
  });
}

bool is_plain_vector_loop(const ir::Op& loop) {
  bool is_plain = stores_along_its_index(loop);
  ir::for_each_access(loop, [&](const ir::Region& place, ir::Access, const ir::Op&) {
    is_plain = is_plain && place.buffer->element.bits() >= 8 && place.buffer->element != ir::Scalar::float16 &&
               std::ranges::none_of(place.starts, [](const ir::Expr& start) { return start->reads_memory; });
  });
  return is_plain;
}

bool starts_afresh(const ir::Block& block, const ir::Buffer& storage) {
  const auto touches = [&](const ir::Op& op) { return passes::effects_of(op).touches(storage); };
  const auto first = std::ranges::find_if(block, touches);
  if (first == block.end()) return true;
  if (first->is(ir::ops::store)) return passes::overwrites(*first, storage);
  if (fills_in_order(*first, storage)) return true;
  if (first->blocks.empty() || std::any_of(first + 1, block.end(), touches)) return false;
  const auto reads_storage = [&](const ir::Expr& operand) {
    return ir::any_node(operand,
                        [&](const ir::Expr& node) { return node->buffer && ir::storage_of(node->buffer) == storage; });
  };
  return std::ranges::none_of(first->operands, reads_storage) &&
         std::ranges::all_of(first->blocks, [&](const ir::Block& inner) { return starts_afresh(inner, storage); });
}

}  // namespace tilewright::cpu
