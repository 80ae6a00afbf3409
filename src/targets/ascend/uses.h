// Which pipe runs a statement, and which memory it touches there.
#pragma once

#include "support/function_ref.h"
#include "targets/ascend/lower.h"

namespace tilewright::ascend {

Pipe pipe_named(const ir::Op& op, std::string_view attribute);  // The scalar pipe if it names none.
// A set runs on the pipe that it is from, and a wait on the pipe that it holds.
Pipe pipe_of(const ir::Op& op, const LoweredKernel& kernel);

// An access to a tensor or to an on-chip buffer. Locals and registers have none.
struct Use {
  ir::Region region;
  bool reads = false;
  bool writes = false;
  Pipe pipe = Pipe::s;
  const ir::Op* op = nullptr;  // For one inside a vector function, the function.

  const ir::Buffer& storage() const { return ir::storage_of(region.buffer); }
};

// In order, with a statement's reads before its writes. Those of its blocks are left out, but for a vector function's.
std::vector<Use> own_uses(const ir::Op& op, const LoweredKernel& kernel);
std::vector<Use> uses_in(const ir::Op& op, const LoweredKernel& kernel);
std::vector<Use> uses_in(const ir::Block& block, const LoweredKernel& kernel);
bool touches(const ir::Op& op, const ir::Buffer& storage);

// The statements with blocks from the outside in, and then the innermost block, that hold every use of a buffer.
struct Home {
  std::vector<ir::Op*> around;
  ir::Block* block = nullptr;
};
Home home_of(ir::Block& body, const ir::Buffer& storage, const LoweredKernel& kernel);

// Whether its home may read what the buffer held before it. With `trusts_writes`, a write counts as covering the
// buffer even if it cannot be shown to.
bool reads_old_contents(const Home& home, const ir::Buffer& storage, const LoweredKernel& kernel,
                        bool trusts_writes = false);

bool is_loop(const ir::Op& op);
bool jumps_out(const ir::Op& op);  // With a `break` or a `continue` of a loop around it.

}  // namespace tilewright::ascend
