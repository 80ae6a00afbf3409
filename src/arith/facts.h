// What is known about integers at one point of a kernel, and what follows from it.
#pragma once

#include <limits>
#include <memory>

#include "ir/program.h"

namespace tilewright::arith {

// Inclusive. The limits of int64_t stand for "unbounded".
struct Interval {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
};

// Copying is cheap, so a pass takes a copy for each scope that it enters.
class Facts {
 public:
  Facts();
  // The ranges of symbols, block and thread indices, and the program's assumptions and requirements.
  Facts(const ir::Program& program, const ir::Kernel& kernel);

  void bind_index(const ir::Expr& variable, const ir::Expr& extent);  // 0 <= variable < extent.
  void bind_value(const ir::Expr& variable, const ir::Expr& value);
  void assume(const ir::Expr& condition);  // Parts that read memory are dropped: they may stop holding.

  // What holds in one of the statement's blocks: loop ranges, the branch condition, the team's threads.
  Facts inside(const ir::Op& op, size_t block = 0) const;
  // Learns what holds for the rest of the enclosing block, from a `let`, an `assume` or a branch that jumps away.
  void step_over(const ir::Op& op);

  // An equal expression in canonical form. Bound variables stay by name unless looking through one
  // makes something fold. Floats are touched only where every bit of the result is kept.
  ir::Expr simplify(const ir::Expr& value) const;
  // `value` with each bound integer or boolean variable replaced by its definition, unless that reads memory.
  ir::Expr expand(const ir::Expr& value) const;

  bool prove(const ir::Expr& condition) const;  // False means "not known".
  Interval range(const ir::Expr& value) const;
  int64_t divisor(const ir::Expr& value) const;  // The largest known. 0 if the value is always 0.

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright::arith
