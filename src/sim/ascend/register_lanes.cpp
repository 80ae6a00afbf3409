// The instructions that make predicates, and those that move values between lanes.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "sim/ascend/bulk.h"
#include "sim/ascend/register.h"

namespace tilewright::sim::npu {
namespace {

void set_predicate(const VectorInstruction& instruction) {
  const std::string_view pattern = instruction.mode();
  const int64_t width = instruction.width();
  const int64_t lanes = register_bytes / width;
  int64_t count = pattern == "PAT_ALLF" ? 0 : pattern == "PAT_H" ? lanes / 2 : pattern == "PAT_Q" ? lanes / 4 : lanes;
  if (pattern.starts_with("PAT_VL")) std::from_chars(pattern.data() + 6, pattern.data() + pattern.size(), count);
  if (pattern.empty()) count = instruction.work().meaningful(instruction.work().operands[0]);
  const int64_t step = pattern.starts_with("PAT_M") ? pattern.back() - '0' : 1;
  Register result = instruction.blank();
  for (int64_t lane = 0; lane < std::min(count, lanes); lane += step) result.bytes[lane * width] = 1;
  instruction.finish(result);
}

void move_register(const VectorInstruction& instruction) { instruction.finish(instruction.source(0)); }

void choose_lanes(const VectorInstruction& instruction) {
  const Register chosen = instruction.source(0);
  Register result = instruction.source(1);
  const Register choice = instruction.source(2);
  for (int64_t byte = 0; byte < register_bytes; byte += result.width) {
    if (choice.bytes[byte] != 0) result.copy(byte, chosen, byte, result.width);
    if (choice.origins[byte] != 0) result.origins.set(byte, choice.origins[byte], result.width);
  }
  instruction.finish(result);
}

void permute_lanes(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  const Register indices = instruction.source(1);
  Register result = instruction.blank();
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    const Number index = indices.get(lane);
    const Number value = source.get(index.integer() & (source.lanes() - 1));
    result.set(lane, {value.bits, either(index.origin, value.origin)});
  }
  instruction.finish(result);
}

void spread_lane(const VectorInstruction& instruction) {
  Register result = instruction.source(0);
  const Number value = result.get(instruction.mode() == "POS_LOWEST" ? 0 : result.lanes() - 1);
  result.fill(value);
  instruction.finish_masked(result);
}

void count_lanes(const VectorInstruction& instruction) {
  Register result = instruction.blank();
  const Number start = instruction.work().operands[0];
  const int64_t step = instruction.mode() == "INC_ORDER" ? 1 : -1;
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    const uint64_t distance = convert(result.type, Scalar::int64, lane * step);
    result.set(lane, {combine(ir::Combiner::sum, result.type, start.bits, distance), start.origin});
  }
  instruction.finish(result);
}

void weave_lanes(const VectorInstruction& instruction) {
  const bool separates = instruction.name()[1] == 'd';
  const int64_t width = instruction.width();
  const std::array sources{instruction.source(0), instruction.source(1)};
  std::array results{instruction.blank(0), instruction.blank(1)};
  constexpr int64_t middle = register_bytes / 2;
  for (int64_t half = 0; half < 2; ++half) {
    for (int64_t parity = 0; parity < 2; ++parity) {
      if (separates) {
        results[parity].copy_lanes(half * middle, 1, sources[half], parity * width, 2, width, middle);
      } else {
        results[half].copy_lanes(parity * width, 2, sources[parity], half * middle, 1, width, middle);
      }
    }
  }
  instruction.finish(results[0], 0);
  instruction.finish(results[1], 1);
}

void pack_lanes(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  Register result = instruction.blank();
  const int64_t start = instruction.mode() == "LOWER" ? 0 : register_bytes / 2;
  result.copy_lanes(start, 1, source, 0, 2, result.width, register_bytes / 2);
  instruction.finish(result);
}

void unpack_lanes(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  Register result = instruction.blank();
  const int64_t half = source.lanes() / 2;
  const int64_t start = instruction.mode() == "LOWER" ? 0 : half;
  for (int64_t lane = 0; lane < half; ++lane) result.set(lane * result.lanes() / half, source.get(start + lane));
  instruction.finish(result);
}

void squeeze_lanes(const VectorInstruction& instruction) {
  const bool counts = instruction.sources() == 0;
  Register result = instruction.blank();
  const Register source = counts ? result : instruction.source(0);
  Number taken;
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    if (counts) result.set(lane, taken);
    taken.origin = either(taken.origin, instruction.mask_origin(lane * result.width));
    if (!instruction.is_active(lane * result.width)) continue;
    if (!counts) result.set(taken.integer(), {source.get(lane).bits, either(taken.origin, source.get(lane).origin)});
    ++taken.bits;
  }
  instruction.finish(result);
}

template <size_t count>
float tree_sum(const std::array<float, count>& values) {
  if constexpr (count == 1) {
    return values[0];
  } else {
    std::array<float, count / 2> sums;
    for (size_t lane = 0; lane < count / 2; ++lane) sums[lane] = values[2 * lane] + values[2 * lane + 1];
    return tree_sum(sums);
  }
}

// Each lane counts the active bytes that equal its value or, for "chistv2", that do not exceed it.
void count_values(const VectorInstruction& instruction) {
  Register result = instruction.source(0);
  const Register source = instruction.source(1);
  std::array<uint64_t, 256> counts{};
  Origin origin = 0;
  for (int64_t byte = 0; byte < register_bytes; ++byte) {
    origin = either(origin, instruction.mask_origin(byte));
    if (!instruction.is_active(byte)) continue;
    ++counts[source.bytes[byte]];
    origin = either(origin, source.origins[byte]);
  }
  if (instruction.name() == "chistv2") std::partial_sum(counts.begin(), counts.end(), counts.begin());
  const int64_t first = instruction.mode() == "Bin_N0" ? 0 : result.lanes();
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    const Number old = result.get(lane);
    result.set(lane, {old.bits + counts[first + lane], either(old.origin, origin)});
  }
  instruction.finish(result);
}

// The common case of `reduce_lanes`. False for an extreme of zero or NaN, whose bits depend on the order.
bool reduce_floats(ir::Combiner combiner, const Register& source, Register& result) {
  const auto values = std::bit_cast<std::array<float, register_bytes / 4>>(source.bytes);
  if (combiner == ir::Combiner::sum) {
    result.set(0, {bits_of(tree_sum(values))});
    return true;
  }
  const auto extreme =
      static_cast<float>(join_row(combiner == ir::Combiner::max_nan ? ir::Combiner::max : ir::Combiner::min, values));
  if (extreme == 0 || std::isnan(extreme)) return false;
  result.set(0, {bits_of(extreme)});
  result.set(1, {static_cast<uint64_t>(std::ranges::find(values, extreme) - values.begin())});
  return true;
}

// Neighbours are joined first, as the hardware's tree does.
void reduce_lanes(const VectorInstruction& instruction) {
  const std::string_view name = instruction.name();
  using enum ir::Combiner;
  const ir::Combiner combiner = name.ends_with("add") ? sum : name.ends_with("max") ? max_nan : min_nan;
  const Register source = instruction.source(0);
  Register result = instruction.blank();
  const int64_t lanes = source.lanes();
  const int64_t group = name == "vcpadd" ? 2 : name[2] == 'g' ? lanes / 8 : lanes;
  const bool is_plain =
      result.type == Scalar::float32 && group == lanes && source.is_meaningful() && instruction.has_all_lanes(4);
  if (is_plain && reduce_floats(combiner, source, result)) return instruction.finish(result);
  const uint64_t neutral = encode(result.type, combiner == sum ? 0 : combiner == max_nan ? -INFINITY : INFINITY);
  std::array<Number, register_bytes> values;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    values[lane] = instruction.is_active(lane * source.width) ? source.get(lane) : Number{neutral};
    values[lane].origin = either(values[lane].origin, instruction.mask_origin(lane * source.width));
  }
  for (int64_t distance = 1; distance < group; distance *= 2) {
    for (int64_t lane = 0; lane < lanes; lane += 2 * distance) {
      const Number other = values[lane + distance];
      values[lane] = {combine(combiner, result.type, values[lane].bits, other.bits),
                      either(values[lane].origin, other.origin)};
    }
  }
  for (int64_t lane = 0; lane < lanes; lane += group) result.set(lane / group, values[lane]);
  for (int64_t lane = lanes; group == lanes && combiner != sum && lane-- > 0;) {
    if (instruction.is_active(lane * source.width) && source.get(lane).bits == values[0].bits) {
      result.set(1, {static_cast<uint64_t>(lane), values[0].origin});
    }
  }
  instruction.finish(result);
}

}  // namespace

LaneModel find_lane_model(std::string_view name) {
  const std::string_view stem = name.substr(1);
  if (name == "pset" || name == "plt") return set_predicate;
  if (name == "vmov") return move_register;
  if (stem == "sel") return choose_lanes;
  if (name == "vselr") return permute_lanes;
  if (name == "vdupv") return spread_lane;
  if (stem == "histv2") return count_values;
  if (name == "vci") return count_lanes;
  if (name.ends_with("intlv")) return weave_lanes;
  if (stem == "pack") return pack_lanes;
  if (stem == "unpack") return unpack_lanes;
  if (name.ends_with("sqz")) return squeeze_lanes;
  return name.starts_with("vc") ? reduce_lanes : nullptr;
}

}  // namespace tilewright::sim::npu
