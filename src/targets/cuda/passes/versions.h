#pragma once

#include "targets/cuda/passes/plan.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {

// Several copies of a shared buffer, so that one can be filled while another is read.
class Versions {
 public:
  Versions(const ir::Buffer& storage, int64_t count, Plan& plan);

  const ir::Buffer& original() const { return replacement_.storage; }
  const ir::Buffer& buffer() const { return buffer_; }

  // Turns the statement's accesses to the original into accesses to one version.
  void redirect(ir::Op& op, const ir::Expr& version);

 private:
  ir::Buffer counterpart(const ir::Buffer& view);

  int64_t count_;
  BufferReplacement replacement_;
  ir::Buffer buffer_;
};

}  // namespace tilewright::cuda
