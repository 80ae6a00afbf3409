// Which values are the same in all threads of a team, and so which control flow they follow together.
#pragma once

#include <deque>
#include <unordered_map>

#include "ir/program.h"

namespace tilewright::passes {

// Consecutive threads of a block.
struct ThreadRange {
  static constexpr int64_t warp_size = 32;

  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const ThreadRange&) const = default;
  int64_t end() const { return first + count; }
  bool contains(ThreadRange other) const { return first <= other.first && other.end() <= end(); }
  bool overlaps(ThreadRange other) const { return first < other.end() && other.first < end(); }
  bool is_whole_warps() const { return first % warp_size == 0 && count % warp_size == 0; }
  bool is_within_a_warp() const { return first / warp_size == (end() - 1) / warp_size; }
};

inline ThreadRange threads_of(const ir::Kernel& kernel) { return {0, kernel.threads}; }
ThreadRange threads_of(const ir::Op& team);

// Ordered, so that the variance of a whole is the largest of its parts'.
enum class Variance : uint8_t {
  uniform,  // Provably the same in all threads that get there together.
  unknown,  // It depends on data that each thread holds or loads for itself.
  thread,   // It is computed from the thread index or a parallel index.
};

// The threads that take one arm of a branch.
struct ThreadSet {
  ThreadRange hull;  // Empty if there are none.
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
  Uniformity(const ir::Kernel& kernel, ThreadRange team);
  explicit Uniformity(const ir::Kernel& kernel) : Uniformity(kernel, threads_of(kernel)) {}

  ThreadRange team() const { return team_; }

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

  ThreadRange team_;
  ir::Expr thread_index_;
  std::unordered_map<uint64_t, Variable> variables_;
  std::unordered_map<uint64_t, Storage> storage_;
  bool has_changed_ = false;
};

// The views of all the teams that a pass asks about. The kernel must outlive it, unchanged.
class TeamViews {
 public:
  explicit TeamViews(const ir::Kernel& kernel) : kernel_(kernel) {}
  const Uniformity& of(ThreadRange team);

 private:
  const ir::Kernel& kernel_;
  std::deque<Uniformity> views_;
};

}  // namespace tilewright::passes
