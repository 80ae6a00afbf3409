// Which thread and register hold each element of a tile.
//
// A thread's number and a register's number are each written in a mixed radix, and every digit
// moves along one axis of the tile. This is a 16 x 8 accumulator of `mma`, fastest digit first:
//
//   threads    4 along axis 1 in steps of 2,   8 along axis 0 in steps of 1
//   registers  2 along axis 1 in steps of 1,   2 along axis 0 in steps of 8
//
// so register 3 (digits 1, 1) of thread 6 (digits 2, 1) is element [1 + 8, 2 * 2 + 1].
//
// A thread digit that moves along no axis makes replicas. The digits of one axis, sorted by stride,
// again form a mixed radix, so every element has exactly one place in each replica. They may reach
// past the shape: that is how 100 elements fit 32 threads, and such places are padding.
//
// A parallel loop has a layout too, over its iterations.
#pragma once

#include "ir/expr.h"
#include "ir/team.h"

namespace tilewright::layout {

inline constexpr int no_axis = -1;

struct Digit {
  int64_t extent = 1;
  int axis = no_axis;
  int64_t stride = 0;

  bool is_replica() const { return axis == no_axis; }
  int64_t reach() const { return stride * extent; }
  bool operator==(const Digit&) const = default;
};
using Digits = std::vector<Digit>;

using ir::Team;

struct FragmentLayout {
  std::vector<int64_t> shape;
  Digits threads;
  Digits registers;
  int64_t first_thread = 0;

  Team team() const;
  int64_t register_count() const;
  int64_t padded_extent(int axis) const;
  bool has_replicas() const;
  bool is_fully_replicated() const;
  bool operator==(const FragmentLayout&) const = default;  // Meaningful between canonical ones.
};

int64_t count_of(const Digits& digits);
// Without digits of extent 1, and with neighbours that continue each other joined.
FragmentLayout canonical(FragmentLayout layout);
FragmentLayout fully_replicated(const std::vector<int64_t>& shape, const Team& team);
FragmentLayout transposed(FragmentLayout matrix);

// The digit as two, the faster of which has extent `low`.
std::pair<Digit, Digit> split(const Digit& digit, int64_t low);
// Splits digits until both lists have the same extents. False if no such splitting exists.
bool align(Digits& left, Digits& right);

// The value of each digit in `number`.
std::vector<ir::Expr> digit_values(const Digits& digits, const ir::Expr& number);
// How far those values move along each of `rank` axes.
std::vector<ir::Expr> displacement(const Digits& digits, const std::vector<ir::Expr>& values, size_t rank);
// `thread` counts from the layout's first thread.
std::vector<ir::Expr> coordinates(const FragmentLayout& layout, const ir::Expr& thread, const ir::Expr& register_index);
ir::Expr is_first_replica(const FragmentLayout& layout, const ir::Expr& thread);
// The register in which its owners hold an element.
ir::Expr register_of(const FragmentLayout& layout, const std::vector<ir::Expr>& element);

// "[16, 8] threads(4:1*2 8:0*1) registers(2:1*1 2:0*8)": extent, axis and stride of each digit.
std::string to_string(const FragmentLayout& layout);

}  // namespace tilewright::layout
