#include "layout/inference.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "layout/distribute.h"
#include "support/integer.h"

namespace tilewright::layout {
namespace {

// A layout that needs more registers than this, and could do with far fewer, is not worth following.
constexpr int64_t register_bits_budget = int64_t{96} * 32;
constexpr int64_t small_fragment = 8;

int64_t iteration_count(const Loop& loop) {
  int64_t count = 1;
  for (const int64_t extent : loop.shape) count *= extent;
  return count;
}

bool has_serial_offset(const FragmentUse& use) {
  return std::ranges::any_of(use.map.offsets, [](const ir::Expr& offset) { return !ir::as_integer(offset); });
}

class Inference {
 public:
  Inference(std::vector<Loop>& loops, const FragmentHomes& homes, FragmentLayouts& layouts)
      : loops_(loops), homes_(homes), layouts_(layouts), ranks_(loops.size()) {
    for (size_t index = 0; index < loops.size(); ++index) {
      for (const FragmentUse& use : loops[index].uses) users_[use.fragment].insert(index);
    }
  }

  void run() {
    for (const Loop& loop : loops_) {
      if (loop.layout) spread_from(loop);
    }
    while (Loop* loop = most_constrained()) {
      loop->layout = best_layout(*loop);
      spread_from(*loop);
    }
    for (const auto& [fragment, home] : homes_) {
      if (!layouts_.contains(fragment)) layouts_[fragment] = distribute(ir::constant_shape(fragment), home, {});
    }
  }

 private:
  // (decided by a fragment, size, uses a known fragment, walks a fragment serially)
  using Rank = std::tuple<bool, int64_t, bool, bool>;

  std::optional<FragmentLayout> known(const Loop& loop, const FragmentUse& use) const {
    const auto found = layouts_.find(use.fragment);
    if (found == layouts_.end()) return std::nullopt;
    return seen_by(loop.team, found->second);
  }

  Rank rank_of(const Loop& loop) const {
    Rank rank{false, iteration_count(loop), false, false};
    auto& [is_decided, size, uses_known, is_serial] = rank;
    for (const FragmentUse& use : loop.uses) {
      if (use.covers_fragment && use.has_constant_offsets && has_serial_offset(use) &&
          2 * iteration_count(loop) >= loop.team.count) {
        size = std::max(size, ir::element_count(use.fragment));
        is_serial = true;
      }
      const auto layout = known(loop, use);
      if (!layout || (layout->is_fully_replicated() && use.use != Use::write)) continue;
      uses_known = true;
      const auto pulled = pull_back(*layout, use.map, loop.shape);
      const auto completed = pulled ? complete(*pulled, {.keeps_replicas = true}) : std::nullopt;
      is_decided = is_decided || (completed && completed->register_count() <= pulled->register_count());
    }
    return rank;
  }

  Loop* most_constrained() {
    std::optional<size_t> best;
    for (size_t index = 0; index < loops_.size(); ++index) {
      if (loops_[index].layout) continue;
      if (!ranks_[index]) ranks_[index] = rank_of(loops_[index]);
      if (!best || ranks_[index] > ranks_[*best]) best = index;
    }
    return best ? &loops_[*best] : nullptr;
  }

  // Loops of one shape that share fragments will share a layout, so all their accesses have a say.
  MemoryPattern pattern_around(const Loop& seed) const {
    std::vector<const Loop*> family{&seed};
    for (size_t next = 0; next < family.size(); ++next) {
      for (const FragmentUse& use : family[next]->uses) {
        for (const size_t index : users_.at(use.fragment)) {
          const Loop* other = &loops_[index];
          if (iteration_count(*other) == iteration_count(seed) && std::ranges::count(family, other) == 0)
            family.push_back(other);
        }
      }
    }
    MemoryPattern joint;
    for (const Loop* loop : family) {
      MemoryPattern pattern = loop->memory;
      if (pattern.axis != no_axis && loop->shape != seed.shape) pattern.axis = static_cast<int>(seed.shape.size()) - 1;
      joint.merge(pattern);
    }
    return joint;
  }

  Preference preference_of(const Loop& loop) const {
    const MemoryPattern pattern = pattern_around(loop);
    if (pattern.axis == no_axis) return {.vector_width = 4};
    // Sixteen bytes of the widest type, unless that leaves the narrowest with less than four.
    const int64_t width = std::max(128 / pattern.widest_bits, 32 / pattern.narrowest_bits);
    return {.contiguous_axis = pattern.axis, .vector_width = std::clamp<int64_t>(width, 1, pattern.aligned_elements)};
  }

  Team narrowest_home(const Loop& loop) const {
    Team team = loop.team;
    for (const FragmentUse& use : loop.uses) {
      if (team.contains(homes_.at(use.fragment))) team = homes_.at(use.fragment);
    }
    return team;
  }

  // Roughly, instructions per thread.
  int64_t cost_of(const Loop& loop, const FragmentLayout& candidate) const {
    int64_t cost = candidate.register_count();
    std::set<ir::Buffer, ir::BufferOrder> converted;
    for (const FragmentUse& use : loop.uses) {
      const auto layout = known(loop, use);
      if (!layout) continue;
      if (!is_local(loop, candidate, use, *layout)) {
        const int64_t passes = use.use == Use::read ? 1 : use.use == Use::write ? 2 : 16;
        if (converted.insert(use.fragment).second)
          cost += passes * (64 + 4 * layout->register_count() + 2 * candidate.register_count());
      } else if (layout->is_fully_replicated()) {
        const auto reached = image(candidate.threads, use.map);
        const bool has_constant_index =
            reached && std::ranges::all_of(*reached, [](const Digit& digit) { return digit.axis < 0; });
        cost += has_constant_index ? 0 : 16;
      }
    }
    return cost;
  }

  FragmentLayout best_layout(const Loop& loop) const {
    Preference preference = preference_of(loop);
    std::vector<FragmentLayout> candidates;
    for (const FragmentUse& use : loop.uses) {
      const auto layout = known(loop, use);
      if (!layout) continue;
      const auto pulled = pull_back(*layout, use.map, loop.shape);
      preference.keeps_replicas = use.use == Use::write;
      const auto candidate = pulled ? complete(*pulled, preference) : std::nullopt;
      if (candidate && std::ranges::count(candidates, *candidate) == 0) candidates.push_back(*candidate);
    }
    preference.keeps_replicas = false;
    preference.forbids_replicas = loop.must_run_once;
    candidates.push_back(distribute(loop.shape, narrowest_home(loop), preference));

    std::vector<int64_t> costs;
    for (const FragmentLayout& candidate : candidates) costs.push_back(cost_of(loop, candidate));
    return candidates[std::ranges::min_element(costs) - costs.begin()];
  }

  // Whether a loop that has no layout yet would choose better for this fragment.
  bool should_wait(const Loop& loop, const FragmentUse& use) const {
    const bool is_wasteful = loop.layout.value().is_fully_replicated() && use.use == Use::read &&
                             ir::element_count(use.fragment) > small_fragment;
    return std::ranges::any_of(users_.at(use.fragment), [&](size_t index) {
      return !loops_[index].layout && std::ranges::any_of(loops_[index].uses, [&](const FragmentUse& other) {
        if (other.fragment != use.fragment || use.use == Use::accumulate) return false;
        return other.use == Use::accumulate || is_wasteful || (other.covers_fragment && !use.covers_fragment);
      });
    });
  }

  std::optional<FragmentLayout> layout_for(const Loop& loop, const FragmentUse& use) const {
    const std::vector<int64_t> shape = ir::constant_shape(use.fragment);
    const FragmentLayout& iterations = loop.layout.value();
    const Team team = iterations.team();
    if (!homes_.at(use.fragment).contains(team)) return std::nullopt;
    auto layout = use.has_constant_offsets ? push_forward(iterations, use.map, shape) : std::nullopt;
    if (!layout && use.use == Use::accumulate) layout = fully_replicated(shape, team);
    if (!layout || !is_local(loop, iterations, use, *layout)) return std::nullopt;

    const int64_t registers = layout->register_count();
    const int64_t fair_share =
        std::max(ceil_divide(ir::element_count(use.fragment), team.count), iterations.register_count());
    if (registers * use.fragment->element.bits() > register_bits_budget && registers > 2 * fair_share)
      return std::nullopt;
    return layout;
  }

  void spread_from(const Loop& loop) {
    for (const FragmentUse& use : loop.uses) {
      if (layouts_.contains(use.fragment) || should_wait(loop, use)) continue;
      const auto layout = layout_for(loop, use);
      if (!layout) continue;
      layouts_[use.fragment] = *layout;
      for (const size_t index : users_.at(use.fragment)) ranks_[index].reset();
    }
  }

  std::vector<Loop>& loops_;
  const FragmentHomes& homes_;
  FragmentLayouts& layouts_;
  std::map<ir::Buffer, std::set<size_t>, ir::BufferOrder> users_;
  std::vector<std::optional<Rank>> ranks_;  // Dropped when one of the loop's fragments gets a layout.
};

}  // namespace

void MemoryPattern::merge(const MemoryPattern& other) {
  if (other.axis == no_axis || (is_global && !other.is_global)) return;
  if (axis == no_axis || other.is_global != is_global) *this = other;
  if (other.axis != axis) return;
  narrowest_bits = std::min(narrowest_bits, other.narrowest_bits);
  widest_bits = std::max(widest_bits, other.widest_bits);
  aligned_elements = std::max(aligned_elements, other.aligned_elements);
}

void infer(std::vector<Loop>& loops, const FragmentHomes& homes, FragmentLayouts& layouts) {
  Inference(loops, homes, layouts).run();
}

FragmentLayout seen_by(const Team& team, const FragmentLayout& layout) {
  return layout.is_fully_replicated() && layout.team().contains(team) ? fully_replicated(layout.shape, team) : layout;
}

bool is_local(const Loop& loop, const FragmentLayout& loop_layout, const FragmentUse& use,
              const FragmentLayout& fragment) {
  if (loop.must_run_once && use.use == Use::write && loop_layout.has_replicas()) return false;
  return is_local(loop_layout, use.map, seen_by(loop.team, fragment), use.use, use.facts);
}

}  // namespace tilewright::layout
