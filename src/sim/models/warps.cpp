// Shuffles, votes and the warp's own barrier.
#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/check/names.h"
#include "sim/models/models.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

Lanes mask_of(const Register& masks, int lane) { return static_cast<Lanes>(masks.bits[lane]); }

// Whether every lane that the active lanes' masks name has come.
bool gather(Warp& warp, const Statement& statement, const Register& masks) {
  require_defined(warp, masks, warp.active, statement.span, Use::operand);
  Lanes named = 0;
  for (const int lane : EachLane{warp.active}) {
    if ((mask_of(masks, lane) & lane_bit(lane)) == 0) {
      throw ir::CheckError(statement.span, "bad mask: {} takes part, but is not in its mask {:#010x}",
                           name_threads(warp, lane_bit(lane)), mask_of(masks, lane))
          .hint("name every lane that runs the statement in the mask");
    }
    named |= mask_of(masks, lane);
  }
  return warp.converge(statement, named);
}

// shfl.sync reads five bits of the distance. A lane whose source would lie past its segment reads itself.
int source_lane(std::string_view mode, int lane, int distance, int width) {
  const int first = lane & -width;
  if (mode == "index") return first + (distance & (width - 1));
  if (mode == "up") return lane - distance >= first ? lane - distance : lane;
  const int source = mode == "down" ? lane + distance : lane ^ distance;
  return source < first + width ? source : lane;
}

void shuffle(Warp& warp, const Statement& statement) {
  const Register& masks = warp.operand(statement, 3);
  if (!gather(warp, statement, masks)) return;
  const std::string_view mode = statement.op->attributes.text("mode");
  const Register& distances = warp.operand(statement, 1);
  const Register& widths = warp.operand(statement, 2);
  require_defined(warp, widths, warp.active, statement.span, Use::operand);
  for (const int lane : EachLane{warp.active}) {
    const int64_t width = widths.integer(lane);
    if (!is_power_of_two(width) || width > warp_size) {
      throw ir::CheckError(statement.span, "a shuffle's width is a power of two up to 32, not {}", width);
    }
    const int source = source_lane(mode, lane, static_cast<int>(distances.bits[lane] & 31), static_cast<int>(width));
    const bool is_present = (mask_of(masks, lane) & warp.active & lane_bit(source)) != 0;
    Origin origin = distances.origin(lane);
    if (!is_present && warp.block->is_checked) origin = warp.block->intern({&statement.span});
    for (size_t element = 0; element < statement.results[0].size(); ++element) {
      const Register& value = warp[statement.operands[0][element]];
      warp[statement.results[0][element]].set(lane, is_present ? value.bits[source] : 0,
                                              origin != 0 || !is_present ? origin : value.origin(source));
    }
  }
}

void vote(Warp& warp, const Statement& statement) {
  const std::string_view mode = statement.op->attributes.text("mode");
  Register& out = warp[statement.results[0][0]];
  if (mode == "active") {
    for (const int lane : EachLane{warp.active}) out.set(lane, warp.active, 0);
    return;
  }
  const Register& masks = warp.operand(statement, 1);
  if (!gather(warp, statement, masks)) return;
  const Register& value = warp.operand(statement, 0);
  const Lanes ayes = value.true_lanes();
  for (const int lane : EachLane{warp.active}) {
    const Lanes voters = mask_of(masks, lane) & warp.active;
    uint64_t outcome = ayes & voters;
    if (mode == "any") outcome = outcome != 0 ? 1 : 0;
    if (mode == "all") outcome = outcome == voters ? 1 : 0;
    if (mode.starts_with("match")) {
      outcome = 0;
      for (const int other : EachLane{voters}) outcome |= value.bits[other] == value.bits[lane] ? lane_bit(other) : 0;
      if (mode == "match_all") outcome = outcome == voters ? mask_of(masks, lane) : 0;
    }
    const Lanes undefined = value.undefined & voters;
    out.set(lane, outcome, undefined != 0 ? value.origins[first_lane(undefined)] : 0);
  }
}

void sync_warp(Warp& warp, const Statement& statement) {
  const Register& masks = warp.operand(statement, 0);
  if (!gather(warp, statement, masks)) return;
  for (Lanes rest = warp.active; rest != 0;) {
    const Lanes lanes = masks.matching_first(rest);
    Clock clock;
    release(warp, lanes, clock);
    acquire(warp, lanes, clock);
    rest &= ~lanes;
  }
}

}  // namespace

ModelTable warp_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::shuffle, shuffle},
      {&ir::ops::vote, vote},
      {&ir::ops::sync_warp, sync_warp},
  });
  return table;
}

}  // namespace tilewright::sim
