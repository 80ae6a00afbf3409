// Vector accesses and TMA need rows that start on 16 bytes. Where a tensor's pitch is known only at
// the call, the aligned variant assumes it and the launcher checks it. A call that fails the check runs
// the slower general variant, so nothing is asked of tensors that are never read in long runs.
#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/pass_list.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t long_run_bits = 256;

bool is_long(const ir::Expr& extent, const ir::Buffer& buffer) {
  return ir::as_integer(extent).value_or(long_run_bits) * buffer->element.bits() >= long_run_bits / 2;
}

passes::BufferSet read_in_runs(const ir::Kernel& kernel) {
  passes::BufferSet tensors;
  ir::for_each_op(kernel.body, [&](const ir::Op& op) {
    for (const ir::Region& region : op.regions) {
      if (!region.is_point() && is_long(region.extents.back(), region.buffer)) tensors.insert(region.buffer);
    }
    if (!op.is(ir::ops::parallel) && op.attributes.text("kind") != "vectorized") return;
    ir::Substitution definitions;
    ir::for_each_op(op.body(), [&](const ir::Op& inner) {
      if (inner.is(ir::ops::let) && inner.operands[0]->depth < 16)
        definitions[inner.results[0]] = ir::substitute(inner.operands[0], definitions);
    });
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
      if (region.starts.empty()) return;
      const ir::Expr column = ir::substitute(region.starts.back(), definitions);
      for (size_t axis = 0; axis < op.results.size(); ++axis) {
        if (!column->reads_memory && ir::uses(column, op.results[axis]) && is_long(op.operands[axis], region.buffer))
          tensors.insert(region.buffer);
      }
    });
  });
  std::erase_if(tensors, [](const ir::Buffer& buffer) { return buffer->space != ir::Space::global; });
  return tensors;
}

}  // namespace

bool is_known_at_launch(const ir::Expr& value, const ir::Program& program) {
  return !value->reads_memory && !ir::any_node(value, [&](const ir::Expr& node) {
    return node.is(ir::ExprKind::variable) &&
           std::ranges::none_of(program.parameters,
                                [&](const ir::Parameter& parameter) { return parameter.variable.get() == node.get(); });
  });
}

std::vector<ir::Expr> alignment_requirements(const ir::Program& program) {
  std::set<ir::Expr, ir::ExprOrder> requirements;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer& tensor : read_in_runs(kernel)) {
      if (tensor->shape.size() < 2) continue;
      const int64_t unit = std::max<int64_t>(layout::chunk_bytes * 8 / tensor->element.bits(), 1);
      const std::vector<ir::Expr> pitches =
          tensor->strides.empty() ? std::vector{tensor->shape.back()} : tensor->strides;
      if (!tensor->strides.empty() && !ir::is_constant(pitches.back(), 1)) continue;
      for (const ir::Expr& pitch : pitches) {
        // Only a lone symbol: a derived size such as `n + 1` would contradict what is asked of `n`.
        if (pitch.is(ir::ExprKind::variable) && is_known_at_launch(pitch, program))
          requirements.insert(ir::equal(pitch % unit, 0));
      }
    }
  }
  return {requirements.begin(), requirements.end()};
}

}  // namespace tilewright::cuda
