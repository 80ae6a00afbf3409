// Which values need a copy for each thread when one processor plays a whole block.
//
// This is narrower than asking what may differ between a GPU's threads. The processor runs the threads in
// step, so a loop's index is one value even if threads leave the loop at different times, and a local that lives
// inside one `parallel` needs one copy, since all iterations may as well run on one thread.
#pragma once

#include <map>
#include <set>

#include "ir/program.h"
#include "passes/effects.h"

namespace tilewright::cpu {

class Variance {
 public:
  // A store outside `parallel` to one of the `replicated` fragments changes only that thread's copy.
  explicit Variance(const ir::Kernel& kernel, passes::BufferSet replicated = {});

  bool varies(const ir::Expr& value) const;
  // A tensor varies if each thread binds its own pointer to it.
  bool varies(const ir::Buffer& buffer) const { return storage_.contains(ir::storage_of(buffer)); }
  bool has_varying_operand(const ir::Op& op) const;  // Regions count; its blocks do not.

  // Whether threads may make different numbers of trips, or leave one at different places.
  bool is_divergent(const ir::Op& loop) const;
  bool has_divergent_exit() const { return has_divergent_exit_; }

  const passes::BufferSet& varying_storage() const { return storage_; }

 private:
  struct Control {
    bool is_divergent = false;
    bool is_in_team = false;
    const ir::Op* parallel = nullptr;
  };

  void find_homes(const ir::Block& block, const ir::Op* parallel);
  void visit(const ir::Block& block, Control control);
  void visit_writes(const ir::Op& op, Control control);
  bool has_divergent_jump(const ir::Block& block, bool is_divergent) const;

  int64_t threads_;
  passes::BufferSet replicated_;
  std::map<ir::Buffer, const ir::Op*, ir::BufferOrder> homes_;  // The `parallel` that holds all of a local's uses.
  std::set<uint64_t> variables_;
  passes::BufferSet storage_;
  bool has_divergent_exit_ = false;
};

// Whether each thread that reaches the statement has to run it, even if all give it the same operands.
bool counts_each_thread(const ir::Op& op);

}  // namespace tilewright::cpu
