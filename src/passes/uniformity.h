// Which values are the same in all threads of a team, and so which control flow they follow together.
#pragma once

#include <deque>
#include <unordered_map>

#include "ir/program.h"
#include "ir/team.h"

namespace tilewright::passes {

inline ir::Team threads_of(const ir::Kernel& kernel) { return {0, kernel.threads}; }

// Ordered, so that the variance of a whole is the largest of its parts'.
enum class Variance : uint8_t {
  uniform,  // Provably the same in all threads that get there together.
  unknown,  // It depends on data that each thread holds or loads for itself.
  thread,   // It is computed from the thread index or a parallel index.
};

// The threads that take one arm of a branch.
struct ThreadSet {
  ir::Team hull;  // Empty if there are none.
  int64_t count = 0;

  bool is_contiguous() const { return count == hull.count; }
};

// One team's view of a kernel: `tx // 128` is uniform for threads 128 to 255. A load at a uniform index
// is uniform, since a program that writes there at the same time has a race. A local is as variable as
// anything that is ever stored in it, or that decides whether it is.
//
// Construction finds a fixed point over the kernel. Queries look at their own expression only, and stay
// valid when statements are moved or copied.
class Uniformity {
 public:
  Uniformity(const ir::Kernel& kernel, ir::Team team);
  explicit Uniformity(const ir::Kernel& kernel) : Uniformity(kernel, threads_of(kernel)) {}

  ir::Team team() const { return team_; }

  Variance of(const ir::Expr& value) const;
  Variance of(const ir::Buffer& buffer) const;  // Of an element at a uniform index.
  bool is_uniform(const ir::Expr& value) const { return of(value) == Variance::uniform; }

  // Of the decision to run a statement's blocks. For a loop this covers the jumps out of it.
  Variance of_control(const ir::Op& op) const;

  // Nothing unless the condition depends on the thread index alone.
  std::optional<ThreadSet> threads_where(const ir::Expr& condition, bool outcome) const;
  // What a `let` binds the variable to. Undefined for any other variable.
  ir::Expr definition_of(const ir::Expr& variable) const;

 private:
  struct Variable {
    Variance variance = Variance::uniform;
    ir::Expr definition;
    int depth = 0;  // Of the definition, through other variables, if it depends on the thread index alone.
    mutable std::vector<std::optional<int64_t>> values;  // By thread, as far as they have been asked for.
  };
  struct Storage {
    Variance variance = Variance::uniform;
    int writes = 0;
  };

  void record_definitions(const ir::Kernel& kernel);
  int thread_only_depth(const ir::Expr& value) const;
  std::optional<int64_t> value_in(int64_t thread, const ir::Expr& value) const;
  bool is_same_throughout(const ir::Expr& value) const;
  Variance of_jumps(const ir::Block& block, Variance control) const;
  void visit(const ir::Op& op, Variance control, bool is_in_parallel);
  void visit_effects(const ir::Op& op, Variance control, bool is_in_parallel);
  void raise(Variance& known, Variance found);

  ir::Team team_;
  ir::Expr thread_index_;
  std::unordered_map<uint64_t, Variable> variables_;
  std::unordered_map<uint64_t, Storage> storage_;
  bool has_changed_ = false;
};

// The views of all the teams that a pass asks about. The kernel must outlive it, unchanged.
class TeamViews {
 public:
  explicit TeamViews(const ir::Kernel& kernel) : kernel_(kernel) {}
  const Uniformity& of(ir::Team team);

 private:
  const ir::Kernel& kernel_;
  std::deque<Uniformity> views_;
};

}  // namespace tilewright::passes
