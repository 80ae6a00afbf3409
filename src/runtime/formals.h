// What a program asks of each of its parameters, worked out once so that a call only compares numbers.
#pragma once

#include "runtime/argument.h"
#include "runtime/host_expression.h"

namespace tilewright::runtime {

// An extent or a stride as declared.
struct Formula {
  ir::Expr source;
  HostExpression value;
  std::vector<size_t> symbols;  // The slots of those that it names.
};

struct Formal {
  ir::Parameter parameter;
  ir::Type type;  // A tensor's element, or the scalar's own.
  std::vector<Formula> shape;
  std::vector<Formula> strides;  // Empty if dense.
  bool is_used = false;          // The call cannot run without a value for it.
  bool is_written = false;       // For a pointer: what it points to may be.

  bool is_tensor() const { return parameter.buffer != nullptr; }
  bool is_allocated() const { return parameter.role == ir::Role::output || parameter.role == ir::Role::scratch; }
  const std::string& name() const { return parameter.name(); }
};

Formula formula_of(const ir::Expr& value, const ir::Program& program);

// One per parameter. Throws a CompileError for a shape that the host could not work out.
std::vector<Formal> formals_of(const ir::Program& program);

// Without the tensor arguments that nothing names. One whose shape may be the only source of a size stays.
ir::Program without_unused_tensors(ir::Program program);

// Whether `value` is `a * symbol + b`, so that two samples of it give its inverse.
bool is_affine(const ir::Expr& value, const ir::Expr& symbol);

}  // namespace tilewright::runtime
