// Walking a kernel with the facts and the team that hold at each statement.
#pragma once

#include <map>

#include "arith/facts.h"
#include "layout/fragment_layout.h"
#include "support/function_ref.h"

namespace tilewright::cuda {

struct Place {
  arith::Facts facts;
  ir::Team team;
  std::vector<ir::Op*> enclosing;  // Outermost first.

  Place(const ir::Kernel& kernel, const ir::Program& program);
  Place inside(ir::Op& op, size_t block = 0) const;
  ir::Op* innermost(const ir::OpInfo& kind) const;
};

// Parents before children.
void walk(ir::Block& block, Place place, FunctionRef<void(ir::Op&, const Place&)> visit);

// Parents before children. A statement for which `replace` gives a block is replaced by it, and not entered.
using Replacement = std::optional<ir::Block>;
void replace_ops(ir::Block& block, Place place, FunctionRef<Replacement(ir::Op&, const Place&)> replace);

// Edits that are collected while the statements still stand where they are, and then made at once.
class Edits {
 public:
  void insert_before(const ir::Op& op, ir::Block block);
  void insert_after(const ir::Op& op, ir::Block block);
  void insert_first_after(const ir::Op& op, ir::Block block);  // Ahead of what was inserted there so far.
  void remove(const ir::Op& op);
  bool is_empty() const { return edits_.empty(); }
  void apply(ir::Block& block);

 private:
  struct Edit {
    ir::Block before;
    ir::Block after;
    bool is_removed = false;
  };
  std::map<const ir::Op*, Edit> edits_;
};

// Makes `kernel.buffers` the buffers that its body names, so that passes can add and drop them freely.
void relist_buffers(ir::Kernel& kernel, const ir::Program& program);

bool touches(const ir::Op& op, const ir::Buffer& storage);
bool contains(const ir::Block& block, const ir::OpInfo& kind);
bool has_address_taken(const ir::Kernel& kernel, const ir::Buffer& storage);
// Whether the value uses a variable that the statement, or one inside it, defines.
bool is_defined_within(const ir::Expr& value, const ir::Op& op);
// Whether control can leave the statement other than through its end.
bool may_jump_out(const ir::Op& op);

}  // namespace tilewright::cuda
