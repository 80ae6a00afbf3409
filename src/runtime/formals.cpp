#include "runtime/formals.h"

#include <algorithm>
#include <set>

#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::runtime {
namespace {

// The identities of what the kernels name.
struct Uses {
  std::set<uint64_t> variables;
  std::set<uint64_t> buffers;
  std::set<uint64_t> written_buffers;
  bool writes_through_pointers = false;

  void add(const ir::Expr& value) {
    ir::for_each_node(value, [&](const ir::Expr& node) {
      if (node.is(ir::ExprKind::variable)) variables.insert(node->id);
    });
  }

  void add(const ir::Buffer& buffer) {
    buffers.insert(ir::storage_of(buffer)->id);
    for (const ir::Expr& extent : buffer->shape) add(extent);
    for (const ir::Expr& stride : buffer->strides) add(stride);
  }
};

Uses uses_of(const ir::Program& program) {
  Uses uses;
  std::set<uint64_t> pointed_to;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Expr& extent : kernel.grid) uses.add(extent);
    ir::for_each_op(kernel.body, [&](const ir::Op& op) {
      if (op.is(ir::ops::bind_pointer)) pointed_to.insert(op.regions[0].buffer->id);
      if (op.is(ir::ops::assume)) return;
      ir::for_each_expr(op, [&](const ir::Expr& value) { uses.add(value); });
    });
    for (const ir::Op& op : kernel.body) {
      ir::for_each_access(op, [&](const ir::Region& region, ir::Access access, const ir::Op& user) {
        if (region.buffer->space != ir::Space::global || user.is(ir::ops::annotate_safe_value)) return;
        uses.add(region.buffer);
        if (access == ir::Access::write || access == ir::Access::update) {
          uses.written_buffers.insert(ir::storage_of(region.buffer)->id);
        }
      });
    }
  }
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer && parameter.role != ir::Role::argument) uses.add(parameter.buffer);
  }
  uses.writes_through_pointers =
      std::ranges::any_of(pointed_to, [&](uint64_t buffer) { return uses.written_buffers.contains(buffer); });
  return uses;
}

}  // namespace

Formula formula_of(const ir::Expr& value, const ir::Program& program) {
  Formula formula{value, HostExpression(value, program)};
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    const ir::Parameter& parameter = program.parameters[slot];
    if (parameter.role == ir::Role::symbol && ir::uses(value, parameter.variable)) formula.symbols.push_back(slot);
  }
  return formula;
}

std::vector<Formal> formals_of(const ir::Program& program) {
  const Uses uses = uses_of(program);
  std::vector<Formal> formals;
  for (const ir::Parameter& parameter : program.parameters) {
    Formal& formal = formals.emplace_back(Formal{parameter});
    if (!formal.is_tensor()) {
      formal.type = parameter.variable.type();
      formal.is_used = uses.variables.contains(parameter.variable->id);
      formal.is_written = formal.type.scalar == ir::Scalar::pointer && uses.writes_through_pointers;
      if (formal.type.lanes > 1) {
        throw ir::CompileError(parameter.span, "the parameter `{}` is a vector", formal.name())
            .hint("pass its lanes as scalars, or in a tensor");
      }
      continue;
    }
    const ir::BufferNode& buffer = *parameter.buffer;
    if (buffer.shape.size() > max_rank) {
      throw ir::CompileError(parameter.span, "`{}` has {} dimensions, and the limit is {}", buffer.name,
                             buffer.shape.size(), max_rank);
    }
    formal.type = buffer.element;
    formal.is_used = uses.buffers.contains(buffer.id);
    formal.is_written = uses.written_buffers.contains(buffer.id);
    for (const ir::Expr& extent : buffer.shape) formal.shape.push_back(formula_of(extent, program));
    for (const ir::Expr& stride : buffer.strides) formal.strides.push_back(formula_of(stride, program));
  }
  return formals;
}

ir::Program without_unused_tensors(ir::Program program) {
  const std::vector<Formal> formals = formals_of(program);
  const auto gives = [](const Formal& formal, size_t symbol) {
    const auto is_it = [&](const Formula& size) { return size.symbols == std::vector{symbol}; };
    return formal.is_used && !formal.is_allocated() && std::ranges::any_of(formal.shape, is_it);
  };
  const auto is_needed = [&](const Formula& size) {
    return std::ranges::any_of(size.symbols, [&](size_t symbol) {
      return formals[symbol].is_used &&
             std::ranges::none_of(formals, [&](const Formal& other) { return gives(other, symbol); });
    });
  };
  const auto is_annotated = [&](const ir::Buffer& tensor) {
    return std::ranges::any_of(program.kernels, [&](const ir::Kernel& kernel) {
      return ir::any_op(kernel.body, [&](const ir::Op& op) {
        return !op.regions.empty() && ir::storage_of(op.regions[0].buffer) == tensor;
      });
    });
  };
  for (size_t slot = formals.size(); slot-- > 0;) {
    const Formal& formal = formals[slot];
    if (!formal.is_tensor() || formal.is_used || is_annotated(formal.parameter.buffer) ||
        std::ranges::any_of(formal.shape, is_needed) || std::ranges::any_of(formal.strides, is_needed)) {
      continue;
    }
    program.parameters.erase(program.parameters.begin() + static_cast<ptrdiff_t>(slot));
    for (size_t& result : program.results) result -= result > slot ? 1 : 0;
  }
  return program;
}

bool is_affine(const ir::Expr& value, const ir::Expr& symbol) {
  if (value.is(ir::ExprKind::variable) || !ir::uses(value, symbol)) return true;
  const auto is_affine_operand = [&](const ir::Expr& operand) { return is_affine(operand, symbol); };
  switch (value->kind) {
    case ir::ExprKind::multiply:
      if (ir::uses(value.operand(0), symbol) && ir::uses(value.operand(1), symbol)) return false;
      [[fallthrough]];
    case ir::ExprKind::cast:
    case ir::ExprKind::negate:
    case ir::ExprKind::add:
    case ir::ExprKind::subtract:
      return value.type().is_integer() && std::ranges::all_of(value->operands, is_affine_operand);
    default: return false;
  }
}

}  // namespace tilewright::runtime
