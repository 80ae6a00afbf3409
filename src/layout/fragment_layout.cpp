#include "layout/fragment_layout.h"

#include <algorithm>

#include "ir/make.h"

namespace tilewright::layout {
namespace {

Digits joined(const Digits& digits) {
  Digits result;
  for (const Digit& digit : digits) {
    if (digit.extent == 1) continue;
    if (!result.empty() && result.back().axis == digit.axis && result.back().reach() == digit.stride) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

void split_in_place(Digits& digits, size_t index, int64_t low) {
  const auto [fast, slow] = split(digits[index], low);
  digits[index] = slow;
  digits.insert(digits.begin() + static_cast<ptrdiff_t>(index), fast);
}

std::string describe(const Digits& digits) {
  std::vector<std::string> parts;
  for (const Digit& digit : digits) {
    parts.push_back(digit.is_replica() ? format("{}:copies", digit.extent)
                                       : format("{}:{}*{}", digit.extent, digit.axis, digit.stride));
  }
  return join(parts, " ");
}

}  // namespace

Team FragmentLayout::team() const { return {first_thread, count_of(threads)}; }
int64_t FragmentLayout::register_count() const { return count_of(registers); }
bool FragmentLayout::has_replicas() const { return std::ranges::any_of(threads, &Digit::is_replica); }
bool FragmentLayout::is_fully_replicated() const { return std::ranges::all_of(threads, &Digit::is_replica); }

int64_t FragmentLayout::padded_extent(int axis) const {
  int64_t extent = 1;
  for (const Digits* digits : {&threads, &registers}) {
    for (const Digit& digit : *digits) extent *= digit.axis == axis ? digit.extent : 1;
  }
  return extent;
}

int64_t count_of(const Digits& digits) {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

FragmentLayout canonical(FragmentLayout layout) {
  layout.threads = joined(layout.threads);
  layout.registers = joined(layout.registers);
  return layout;
}

FragmentLayout fully_replicated(const std::vector<int64_t>& shape, const Team& team) {
  FragmentLayout layout{.shape = shape, .threads = {{.extent = team.count}}, .first_thread = team.first};
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis)
    layout.registers.push_back({shape[axis], axis, 1});
  return canonical(layout);
}

FragmentLayout transposed(FragmentLayout matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  for (Digits* digits : {&matrix.threads, &matrix.registers}) {
    for (Digit& digit : *digits) digit.axis = digit.is_replica() ? no_axis : 1 - digit.axis;
  }
  return matrix;
}

std::pair<Digit, Digit> split(const Digit& digit, int64_t low) {
  return {{low, digit.axis, digit.stride}, {digit.extent / low, digit.axis, digit.stride * low}};
}

bool align(Digits& left, Digits& right) {
  for (size_t index = 0; index < left.size() && index < right.size(); ++index) {
    const int64_t low = std::min(left[index].extent, right[index].extent);
    for (Digits* digits : {&left, &right}) {
      if ((*digits)[index].extent % low != 0) return false;
      if ((*digits)[index].extent != low) split_in_place(*digits, index, low);
    }
  }
  return left.size() == right.size();
}

std::vector<ir::Expr> digit_values(const Digits& digits, const ir::Expr& number) {
  std::vector<ir::Expr> values;
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    const ir::Expr shifted = number / weight;
    values.push_back(&digit == &digits.back() ? shifted : shifted % digit.extent);
    weight *= digit.extent;
  }
  return values;
}

std::vector<ir::Expr> displacement(const Digits& digits, const std::vector<ir::Expr>& values, size_t rank) {
  std::vector<ir::Expr> moves(rank, 0);
  for (size_t index = digits.size(); index-- > 0;) {
    const Digit& digit = digits[index];
    if (!digit.is_replica()) moves[digit.axis] = moves[digit.axis] + values[index] * digit.stride;
  }
  return moves;
}

std::vector<ir::Expr> coordinates(const FragmentLayout& layout, const ir::Expr& thread,
                                  const ir::Expr& register_index) {
  const size_t rank = layout.shape.size();
  std::vector<ir::Expr> element = displacement(layout.threads, digit_values(layout.threads, thread), rank);
  const auto within_thread = displacement(layout.registers, digit_values(layout.registers, register_index), rank);
  for (size_t axis = 0; axis < rank; ++axis) element[axis] = element[axis] + within_thread[axis];
  return element;
}

ir::Expr is_first_replica(const FragmentLayout& layout, const ir::Expr& thread) {
  const std::vector<ir::Expr> values = digit_values(layout.threads, thread);
  ir::Expr condition = ir::boolean(true);
  for (size_t index = 0; index < values.size(); ++index) {
    if (layout.threads[index].is_replica()) condition = condition && ir::equal(values[index], 0);
  }
  return condition;
}

ir::Expr register_of(const FragmentLayout& layout, const std::vector<ir::Expr>& element) {
  ir::Expr index = 0;
  int64_t weight = 1;
  for (const Digit& digit : layout.registers) {
    const ir::Expr shifted = ir::cast(ir::Scalar::int32, element[digit.axis]) / digit.stride;
    const bool is_top = digit.reach() == layout.padded_extent(digit.axis);
    index = (is_top ? shifted : shifted % digit.extent) * weight + index;
    weight *= digit.extent;
  }
  return index;
}

std::string to_string(const FragmentLayout& layout) {
  return format("[{}] threads({}) registers({}){}", join(layout.shape), describe(layout.threads),
                describe(layout.registers),
                layout.first_thread == 0 ? "" : format(" from thread {}", layout.first_thread));
}

}  // namespace tilewright::layout
