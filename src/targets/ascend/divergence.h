// What differs between the two vector cores of a group.
#pragma once

#include <set>

#include "targets/ascend/lower.h"

namespace tilewright::ascend {

// A variable or a local differs if its value may depend on the vector core's index, or it is assigned where only one
// core may come. What is read from UB is not counted: that is the vector cores' own affair anyway.
class Divergence {
 public:
  explicit Divergence(const LoweredKernel& kernel);

  bool differs(const ir::Buffer& local) const { return ids_.contains(ir::storage_of(local)->id); }
  bool differs(const ir::Expr& value) const;
  // Its own operands do, or it is a loop that one core may leave, or cut a trip of, alone.
  bool differs(const ir::Op& op) const;

 private:
  void follow(const ir::Block& block, bool is_apart);
  bool jumps_apart(const ir::Block& block) const;

  std::set<uint64_t> ids_;
};

}  // namespace tilewright::ascend
