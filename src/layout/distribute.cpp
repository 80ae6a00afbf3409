#include "layout/distribute.h"

#include <algorithm>

#include "support/integer.h"

namespace tilewright::layout {
namespace {

// Weights of an axis that no digit covers yet. Only the highest gap may be overshot.
struct Gap {
  Digit digit;
  bool is_highest = false;
};

std::optional<std::vector<Gap>> find_gaps(const FragmentLayout& layout, int axis) {
  Digits digits = layout.threads;
  digits.insert(digits.end(), layout.registers.begin(), layout.registers.end());
  std::erase_if(digits, [axis](const Digit& digit) { return digit.axis != axis || digit.extent == 1; });
  std::ranges::sort(digits, {}, &Digit::stride);

  std::vector<Gap> gaps;
  int64_t covered = 1;
  for (const Digit& digit : digits) {
    if (digit.stride % covered != 0) return std::nullopt;
    if (digit.stride > covered) gaps.push_back({{digit.stride / covered, axis, covered}});
    covered = digit.reach();
  }
  if (covered < layout.shape[axis]) gaps.push_back({{ceil_divide(layout.shape[axis], covered), axis, covered}, true});
  return gaps;
}

void trim_padding_registers(FragmentLayout& layout) {
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (Digit& digit : layout.registers) {
      const int64_t needed = ceil_divide(layout.shape[digit.axis], digit.stride);
      if (needed >= digit.extent || digit.reach() != layout.padded_extent(digit.axis)) continue;
      digit.extent = needed;
      has_changed = true;
    }
  }
}

// How many of a digit's threads go to each gap.
struct Shares {
  std::vector<int64_t> threads;
  double cost = 0;
};

// The cost is the work left to each thread. Among equals, earlier gaps get more threads, so that
// accesses coalesce, but never more than they can use.
Shares share_threads(const std::vector<Gap>& gaps, size_t index, int64_t threads) {
  if (index == gaps.size()) return {{}, 1};
  constexpr int64_t coalescing_threads = 8;
  const int64_t extent = gaps[index].digit.extent;
  std::optional<Shares> best;
  for (int64_t share = 1; share <= threads; ++share) {
    if (threads % share != 0 || (!gaps[index].is_highest && extent % share != 0)) continue;
    Shares shares = share_threads(gaps, index + 1, threads / share);
    shares.threads.insert(shares.threads.begin(), share);
    shares.cost *= static_cast<double>(ceil_divide(extent, share));
    if (index == 0 && share < std::min(extent / 2, coalescing_threads)) shares.cost *= 1.5;
    if (!best || shares.cost <= best->cost) best = shares;
    if (share >= extent) break;
  }
  return best.value();
}

// The digits that stand in for one replica digit. What they cover is taken out of `gaps`.
Digits spend(const Digit& replicas, std::vector<Gap>& gaps) {
  const Shares shares = share_threads(gaps, 0, replicas.extent);
  Digits digits;
  for (size_t index = 0; index < gaps.size(); ++index) {
    Digit& gap = gaps[index].digit;
    const int64_t share = shares.threads[index];
    digits.push_back({share, gap.axis, gap.stride});
    gap = {ceil_divide(gap.extent, share), gap.axis, gap.stride * share};
  }
  digits.push_back({.extent = replicas.extent / count_of(digits)});
  std::erase_if(gaps, [](const Gap& gap) { return gap.digit.extent == 1; });
  return digits;
}

void take_vector(FragmentLayout& layout, std::vector<Gap>& gaps, int axis, int64_t width) {
  if (gaps.empty() || gaps.front().digit.axis != axis || gaps.front().digit.stride != 1) return;
  int64_t work = 1;
  int64_t free_threads = 1;
  for (const Gap& gap : gaps) work *= gap.digit.extent;
  for (const Digit& digit : layout.threads) free_threads *= digit.is_replica() ? digit.extent : 1;
  Digit& gap = gaps.front().digit;
  while (width > 1 && (gap.extent % width != 0 || work / width < free_threads)) width /= 2;
  layout.registers.insert(layout.registers.begin(), {width, axis, 1});
  gap = split(gap, width).second;
}

}  // namespace

std::optional<FragmentLayout> complete(FragmentLayout partial, const Preference& preference) {
  const int rank = static_cast<int>(partial.shape.size());
  const int contiguous_axis = preference.contiguous_axis == no_axis ? rank - 1 : preference.contiguous_axis;
  std::vector<Gap> gaps;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const auto found = find_gaps(partial, axis);
    if (!found) return std::nullopt;
    gaps.insert(axis == contiguous_axis ? gaps.begin() : gaps.end(), found->begin(), found->end());
  }

  if (!preference.keeps_replicas) {
    take_vector(partial, gaps, contiguous_axis, preference.vector_width);
    Digits threads;
    for (const Digit& digit : partial.threads) {
      const Digits spent = digit.is_replica() ? spend(digit, gaps) : Digits{digit};
      threads.insert(threads.end(), spent.begin(), spent.end());
    }
    partial.threads = threads;
  }
  for (const Gap& gap : gaps) partial.registers.push_back(gap.digit);
  trim_padding_registers(partial);
  if (preference.forbids_replicas && rank > 0) {
    for (Digit& digit : partial.threads) {
      if (digit.is_replica()) digit = {digit.extent, 0, partial.padded_extent(0)};
    }
  }
  return canonical(partial);
}

FragmentLayout distribute(const std::vector<int64_t>& shape, const Team& team, const Preference& preference) {
  return complete({.shape = shape, .threads = {{.extent = team.count}}, .first_thread = team.first}, preference)
      .value();
}

}  // namespace tilewright::layout
