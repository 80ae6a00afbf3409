// Where per-thread code touches shared memory, and on which threads. Planning that memory and ordering
// its accesses both start here, so that the planner overlaps only what barriers can keep apart.
#pragma once

#include "passes/uniformity.h"
#include "support/function_ref.h"

namespace tilewright::passes {

// What ties a statement to some of the block's threads: a `team`, or an arm of a branch on the thread index.
struct Narrowing {
  const ir::Op* op = nullptr;
  size_t block = 0;
  ir::Team threads;
  bool is_team = false;
  bool synchronises_itself = false;  // Its threads use phase barriers or named barriers.
};

struct SharedAccess {
  enum class Kind : uint8_t {
    plain,
    atomic,
    asynchronous,  // It starts here, and a wait completes it.
    completion,    // A wait lists it.
    escape,        // Through a pointer.
    barrier,       // The buffer holds phase barriers.
    mention,       // The buffer is only kept alive.
  };

  const ir::Op* op = nullptr;  // The innermost statement.
  ir::Buffer buffer;
  ir::Access access = ir::Access::none;
  Kind kind = Kind::plain;
  bool is_load = false;  // By an expression, which is evaluated before the statement's own accesses.
  // What each thread touches, if that is known: `bits` bits from this element of `buffer` on.
  ir::Expr element;
  int64_t bits = 0;
  std::vector<const ir::Op*> ancestors;  // Outermost first.
  std::vector<Narrowing> narrowings;     // Likewise.
  ir::Team threads;                      // No others make it.

  const ir::Buffer& storage() const { return ir::storage_of(buffer); }
  bool writes() const { return access >= ir::Access::write; }
};

class SharedAccesses {
 public:
  // The kernel must outlive this, unchanged.
  explicit SharedAccesses(const ir::Kernel& kernel);

  const std::vector<SharedAccess>& all() const { return accesses_; }  // In the order of the text.
  const Uniformity& view_of(ir::Team team) { return views_.of(team); }

  // If the statement is a team or a branch on the thread index, one entry for each arm that does anything.
  std::vector<Narrowing> narrowings_of(const ir::Op& op, ir::Team team);

  // Whether all of `team` would meet at a barrier placed in the blocks of a statement that it reaches.
  bool admits_barriers(const ir::Op& op, ir::Team team);

 private:
  void collect(const ir::Block& block, SharedAccess& context, ir::Team team);
  void collect_own(const ir::Op& op, const SharedAccess& context);

  TeamViews views_;
  std::vector<SharedAccess> accesses_;
  std::vector<ir::Buffer> escaped_;
  std::vector<ir::Team> self_synchronised_teams_;
};

// Whether the two are made by disjoint sets of threads that both pass `test`.
bool are_apart(const SharedAccess& first, const SharedAccess& second, FunctionRef<bool(const Narrowing&)> test);

// These look at one statement and not into its blocks.
bool touches_shared_memory(const ir::Op& op);
bool uses_own_barrier(const ir::Op& op);  // A phase barrier or a named one.

// Gives each wait that lists no shared region those whose access it may complete. Returns the buffers
// whose last asynchronous access no wait follows.
std::vector<ir::Buffer> list_awaited_regions(ir::Kernel& kernel);

}  // namespace tilewright::passes
