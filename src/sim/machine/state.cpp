#include "sim/machine/state.h"

#include <algorithm>

namespace tilewright::sim {

Lanes Team::lanes_of(int warp) const {
  const auto below = [&](int thread) {
    return static_cast<Lanes>((uint64_t{1} << std::clamp(thread - warp * warp_size, 0, warp_size)) - 1);
  };
  return below(first + count) & ~below(first);
}

Lanes Register::true_lanes() const {
  if (is_uniform) return bits[0] != 0 ? all_lanes : 0;
  Lanes lanes = 0;
  for (int lane = 0; lane < warp_size; ++lane) lanes |= static_cast<Lanes>(bits[lane] != 0) << lane;
  return lanes;
}

Lanes Register::matching_first(Lanes lanes) const {
  if (is_uniform) return lanes;
  const uint64_t first = bits[first_lane(lanes)];
  uint64_t differences = 0;
  for (const uint64_t value : bits) differences |= value ^ first;
  if (differences == 0) return lanes;
  for (const int lane : EachLane{lanes}) {
    if (bits[lane] != first) lanes &= ~lane_bit(lane);
  }
  return lanes;
}

void Warp::divert(const Path& path) {
  paths.push_back(path);
  active &= ~path.lanes;
  limit = 0;
}

void Warp::jump(Lanes lanes, uint32_t target) {
  constexpr uint32_t jumps_per_poll = 4096;
  if (lanes == 0) return;
  ++jumps;
  if (++block->grid->jumps % jumps_per_poll == 0) block->grid->poll();
  if (lanes == active && paths.empty()) {
    position = target;
  } else {
    divert({.position = target, .lanes = lanes});
  }
}

bool Warp::converge(const Statement& statement, Lanes lanes) {
  if ((lanes & live & ~active) == 0) return true;
  divert({.position = statement.start, .lanes = active, .wait = Wait::warp, .statement = &statement});
  return false;
}

Origin ThreadBlock::intern(const OriginRecord& record) {
  const auto [found, is_new] = origin_index.try_emplace({record.span, record.offset}, origins.size());
  if (is_new) origins.push_back(record);
  return found->second;
}

}  // namespace tilewright::sim
