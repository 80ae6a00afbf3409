// One vector's worth of a vectorized loop, and the steps that turn it into statements.
#pragma once

#include <map>
#include <unordered_set>

#include "arith/facts.h"
#include "passes/effects.h"

namespace tilewright::passes::vectors {

inline constexpr int widest_access_bits = 128;

bool is_literal(const ir::Expr& value);  // A constant, or a vector of them.

// What is known about the kernel's memory.
class Memory {
 public:
  Memory(ir::Kernel& kernel, const ir::Program& program);

  int widest_access(const ir::Buffer& buffer) const;  // In elements, as far as the buffer's alignment allows.
  bool may_overlap(const ir::Buffer& first, const ir::Buffer& second) const;
  bool is_read_only(const ir::Buffer& buffer) const { return read_only_.contains(ir::storage_of(buffer)); }

  bool has_unknown_alignment(const ir::Buffer& buffer) const;
  Memory assuming_aligned_pointers() const;

  ir::Buffer make_stage(const ir::Buffer& source, int count);  // A local for that many of its elements.
  size_t stage_count() const { return stage_count_; }

 private:
  ir::Kernel& kernel_;
  const ir::Program& program_;
  BufferSet tensors_;
  BufferSet read_only_;
  BufferSet aligned_pointers_;  // Tensors at an address that is known to suit the widest access.
  size_t stage_count_ = 0;
  bool trusts_pointers_ = false;
};

// `body` for each `index` in 0..count, where count is a power of two. Each iteration is a lane.
class Lanes {
 public:
  Lanes(Memory& memory, const arith::Facts& outside, ir::Expr index, int count, ir::Block body, ir::Span span);

  // Moves what is the same in every lane to `before`, and writes each index of the body in terms of the lane.
  void hoist_invariants(ir::Block& before);

  // Whether it can be evaluated ahead of the loop, with the value that it has in every lane.
  bool is_invariant(const ir::Expr& value) const;
  // The same, once the lane is given.
  bool depends_only_on_lane(const ir::Expr& value) const;
  bool is_written(const ir::Buffer& buffer) const;
  ir::Expr at(const ir::Expr& value, const ir::Expr& lane) const;

  // The most lanes, up to `limit`, such that each run of that many is one aligned access. 0 if the
  // place is not known ahead of the loop.
  int width(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, int limit = widest_access_bits) const;

  ir::Op scalar_loop() const;

  Memory& memory;
  arith::Facts outside;
  arith::Facts inside;  // With the range of `index`.
  ir::Expr index;
  int count;
  ir::Block body;
  ir::Span span;

 private:
  bool can_precede_loop(const ir::Expr& value, bool allows_index) const;
  ir::Block hoist(ir::Block block, bool always_runs, std::map<ir::Expr, ir::Expr, ir::ExprOrder>& inlined,
                  ir::Block& before);
  ir::Expr hoist_loads(const ir::Expr& value, ir::Block& before);
  void bind_ahead(ir::Op let, ir::Block& before);

  std::unordered_set<uint64_t> inner_variables_;
  BufferSet written_;
};

// moves.cpp. The vector statements for a body that only moves elements or fills them, if there are any.
std::optional<ir::Block> as_moves(const Lanes& lanes, bool may_be_async);

// staging.cpp. Makes the body use locals in place of global and shared memory, where vectors can fill
// them `before` the loop and drain them `after` it.
void stage_accesses(Lanes& lanes, ir::Block& before, ir::Block& after);

// pairs.cpp. The loop two lanes at a time, if it has conversions or 4-bit stores to do in pairs.
std::optional<ir::Block> in_pairs(const Lanes& lanes);

// versions.cpp. A condition under which the lanes' guards all pass, and the body without those guards.
struct Version {
  ir::Expr condition;
  ir::Block body;
};
std::optional<Version> unguarded_version(const Lanes& lanes);

}  // namespace tilewright::passes::vectors
