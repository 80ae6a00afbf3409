// Grid extents, shapes and assumptions, evaluated on the host at every call.
#pragma once

#include <span>
#include <vector>

#include "ir/program.h"

namespace tilewright::runtime {

// An expression over a program's scalar parameters and its `processor_count`.
//
// These are sizes, so signed sums and products do not wrap here: they keep their true value, which
// saturates at 64 bits. `(n + 127) // 128` is therefore right for every int32 `n`. Casts do wrap.
class HostExpression {
 public:
  HostExpression() : HostExpression(0, {}) {}
  // Throws a CompileError if the expression needs anything that only the device has.
  HostExpression(const ir::Expr& value, const ir::Program& program);

  // `slots` are a Call's. A boolean comes back as 0 or 1, and a float truncated.
  int64_t evaluate(std::span<const uint64_t> slots, int64_t processor_count = 0) const {
    const Node& root = nodes_.back();
    if (root.kind == ir::ExprKind::constant && !root.type.is_float()) return root.value;
    return integer_of(root, {slots, processor_count});
  }

 private:
  struct Node {
    ir::ExprKind kind = ir::ExprKind::constant;
    ir::Type type;
    std::array<uint32_t, 3> operands{};
    int64_t value = 0;  // A constant, a variable's slot (-1 for the processor count), or a function's number.
    double real = 0;
  };
  struct Inputs {
    std::span<const uint64_t> slots;
    int64_t processor_count = 0;
  };

  uint32_t add(const ir::Expr& value, const ir::Program& program);
  int64_t integer_of(const Node& node, const Inputs& inputs) const;
  double real_of(const Node& node, const Inputs& inputs) const;

  std::vector<Node> nodes_;  // Operands come first, and the root last.
};

}  // namespace tilewright::runtime
