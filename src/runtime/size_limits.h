// The sizes that a kernel computes in 32 bits from its arguments, such as `rows * columns`.
//
// The compiler takes them not to overflow, and drops guards on that ground. A launcher makes that true by refusing the
// calls in which one would.
#pragma once

#include "ir/program.h"

namespace tilewright::runtime {

// The host can compute both expressions.
struct SizeLimit {
  ir::Expr size;        // It must fit in an int32...
  ir::Expr is_reached;  // ...if this holds.
  ir::Span span;
};

// Those in shapes, strides and grids, and those that the kernels' statements make of dynamic sizes alone.
std::vector<SizeLimit> size_limits_of(const ir::Program& program);

}  // namespace tilewright::runtime
