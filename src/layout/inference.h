// Choosing layouts for a kernel's fragments and parallel loops, all together.
//
// Fixed layouts spread outward: a loop follows a fragment that it uses, and then gives layouts to its
// other fragments. Where nothing is fixed, the largest loop is laid out for coalescing and spreading
// resumes. It cannot fail: a use that ends up not local is left for the caller to convert.
#pragma once

#include <map>

#include "layout/index_map.h"

namespace tilewright::layout {

struct FragmentUse {
  ir::Buffer fragment;
  IndexMap map;
  Use use = Use::read;
  arith::Facts facts;
  bool covers_fragment = false;       // Every axis is reached from end to end.
  bool has_constant_offsets = false;  // Once serial loops are unrolled.
};

// The loop's accesses to memory that are contiguous along one of its axes.
struct MemoryPattern {
  int axis = no_axis;
  bool is_global = false;
  int64_t narrowest_bits = 0;
  int64_t widest_bits = 0;
  int64_t aligned_elements = 1;  // The longest vector that is known to be aligned.

  // Global memory outranks shared, and the first axis seen outranks others.
  void merge(const MemoryPattern& other);
};

struct Loop {
  std::vector<int64_t> shape;
  Team team;
  std::vector<FragmentUse> uses;
  MemoryPattern memory;
  bool must_run_once = false;  // Replicas of an iteration would see each other's effects.
  std::optional<FragmentLayout> layout;
};

using FragmentLayouts = std::map<ir::Buffer, FragmentLayout, ir::BufferOrder>;
// For each fragment, threads that are in every team that uses it.
using FragmentHomes = std::map<ir::Buffer, Team, ir::BufferOrder>;

// Gives a layout to each loop, and to each fragment of `homes`, that has none yet.
void infer(std::vector<Loop>& loops, const FragmentHomes& homes, FragmentLayouts& layouts);

// A team that is narrower than a fully replicated fragment has just its own threads' copies.
FragmentLayout seen_by(const Team& team, const FragmentLayout& layout);

bool is_local(const Loop& loop, const FragmentLayout& loop_layout, const FragmentUse& use,
              const FragmentLayout& fragment);

}  // namespace tilewright::layout
