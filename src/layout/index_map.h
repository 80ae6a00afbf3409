// How a parallel loop's indices reach a buffer, in a form that digits can be carried through.
#pragma once

#include "arith/facts.h"
#include "layout/fragment_layout.h"

namespace tilewright::layout {

// Adds `(loop index / lower % extent) * scale` to one axis of the buffer.
struct IndexTerm {
  int loop_axis = 0;
  int64_t lower = 1;
  int64_t extent = 0;  // 0 if there is no modulo.
  int axis = 0;
  int64_t scale = 1;
};

struct IndexMap {
  std::vector<IndexTerm> terms;
  std::vector<ir::Expr> offsets;  // Per axis, everything that is not a term.
};

// `indices` should be simplified, with their `let`s expanded.
IndexMap make_index_map(const std::vector<ir::Expr>& indices, const std::vector<ir::Expr>& loop_indices);

// The buffer element that the map gives for an iteration.
std::vector<ir::Expr> apply(const IndexMap& map, const std::vector<ir::Expr>& iteration);

// Marks a digit that tells iterations apart but leaves the buffer element as it is.
inline constexpr int ignored_axis = -2;

// The loop's digits, split where needed, as moves in the buffer. Nothing if a term cuts a digit unevenly.
std::optional<Digits> image(const Digits& loop_digits, const IndexMap& map);

enum class Use : uint8_t { read, write, accumulate };

// Whether each iteration's thread holds the element that it reaches and, for a write, whether every
// holder of that element runs the iteration. `facts` bound the variables in the map's offsets.
bool is_local(const FragmentLayout& loop, const IndexMap& map, const FragmentLayout& fragment, Use use,
              const arith::Facts& facts);

// A layout for the fragment in which the loop's threads hold what they reach.
std::optional<FragmentLayout> push_forward(const FragmentLayout& loop, const IndexMap& map,
                                           const std::vector<int64_t>& shape);

// The digits that a loop must have to follow the fragment. Parts of the loop that the map ignores
// have no digit yet: see `complete` in distribute.h.
std::optional<FragmentLayout> pull_back(const FragmentLayout& fragment, const IndexMap& map,
                                        const std::vector<int64_t>& loop_shape);

}  // namespace tilewright::layout
