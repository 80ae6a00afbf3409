// The functions of targets/ascend/functions.h. Those that the hardware approximates get their exact values.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/make.h"
#include "sim/ascend/port.h"
#include "support/integer.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

using Floats = std::vector<float>;

// Replaces each of the left values. Returns false if the function is not one of floats.
bool apply_to_floats(std::string_view name, Floats& left, const Floats& right) {
  const auto each = [&](std::string_view known, auto function) {
    if (known != name) return false;
    for (size_t index = 0; index < left.size(); ++index) left[index] = function(left[index], right[index]);
    return true;
  };
  return each("add", [](float a, float b) { return a + b; }) ||
         each("subtract", [](float a, float b) { return a - b; }) ||
         each("multiply", [](float a, float b) { return a * b; }) ||
         each("divide", [](float a, float b) { return a / b; }) ||
         each("maximum", [](float a, float b) { return a > b || a != a ? a : b; }) ||
         each("minimum", [](float a, float b) { return a < b || a != a ? a : b; }) ||
         each("pow", [](float a, float b) { return std::pow(a, b); }) ||
         each("leaky_relu", [](float a, float b) { return a < 0 ? a * b : a; }) ||
         each("exp", [](float a, float) { return std::exp(a); }) ||
         each("log", [](float a, float) { return std::log(a); }) ||
         each("sqrt", [](float a, float) { return std::sqrt(a); }) ||
         each("rsqrt", [](float a, float) { return 1 / std::sqrt(a); }) ||
         each("reciprocal", [](float a, float) { return 1 / a; }) ||
         each("abs", [](float a, float) { return std::fabs(a); }) ||
         each("relu", [](float a, float) { return a < 0 ? 0 : a; }) ||
         each("round_even", [](float a, float) { return std::nearbyint(a); }) ||
         each("sigmoid", [](float a, float) { return 1 / (1 + std::exp(-a)); }) ||
         each("silu", [](float a, float) { return a / (1 + std::exp(-a)); }) ||
         each("sin", [](float a, float) { return std::sin(a); }) ||
         each("cos", [](float a, float) { return std::cos(a); });
}

Tile apply_to_integers(std::string_view name, const Tile& left, const Tile& right) {
  using enum ir::ExprKind;
  constexpr auto kinds = std::to_array<std::pair<std::string_view, ir::ExprKind>>({{"add", add},
                                                                                   {"subtract", subtract},
                                                                                   {"multiply", multiply},
                                                                                   {"maximum", maximum},
                                                                                   {"minimum", minimum},
                                                                                   {"bit_and", bit_and},
                                                                                   {"bit_or", bit_or},
                                                                                   {"bit_xor", bit_xor},
                                                                                   {"shift_left", shift_left},
                                                                                   {"shift_right", shift_right}});
  const auto* binary = std::ranges::find(kinds, name, [](const auto& entry) { return entry.first; });
  Tile result(left.type, left.count);
  for (int64_t index = 0; index < left.count; ++index) {
    int64_t value = left.get(index).integer();
    if (binary != kinds.end()) {
      value = ir::fold_integers(binary->second, left.type, value, right.get(index).integer()).value_or(0);
    } else if (name == "bit_not") {
      value = ~value;
    } else if (value < 0) {
      value = name == "abs" ? static_cast<int64_t>(0 - static_cast<uint64_t>(value)) : 0;
    }
    result.set(index, {static_cast<uint64_t>(value)});
  }
  return result;
}

void inherit(Tile& result, const Tile& source) {
  for (int64_t index = 0; index < std::ssize(source.origins); ++index) result.taint(index, source.origins[index]);
}

Tile combined(std::string_view name, const Tile& left, const Tile& right) {
  Tile result;
  if (ir::Type(left.type).is_float()) {
    Floats values = left.floats();
    if (!apply_to_floats(name, values, &left == &right ? values : right.floats())) {
      ir::internal_error("there is no function {} of floats", name);
    }
    result = Tile(left.type, values);
  } else {
    result = apply_to_integers(name, left, right);
  }
  inherit(result, left);
  inherit(result, right);
  return result;
}

class VectorUnit {
 public:
  explicit VectorUnit(const Work& work)
      : work_(work),
        attributes_(work.op.attributes),
        function_(*ascend::find_function(attributes_.text("function"))),
        target_(work.views[0]),
        sources_(work.views.subspan(1, work.views.size() - (attributes_.flag("scratch") ? 2 : 1))) {}

  void run() {
    // A reduction writes single values, which may stand anywhere.
    if (function_.name != "reduce") work_.require_aligned(target_, ascend::block_bytes);
    for (const View& source : sources_) {
      work_.require_aligned(source, ascend::block_bytes);
      require_apart(source);
    }
    const Tile result = compute();
    if (attributes_.flag("scratch")) work_.port.spoil(work_.views.back());
    if (result.count > target_.count()) fail_too_small(target_, result.count);
    work_.write(result.count == target_.count() ? target_ : target_.first(result.count), result);
  }

 private:
  [[noreturn]] void fail_too_small(const View& view, int64_t count) const {
    work_.fail(format("this needs {} elements of `{}`, but is given {}", count, view.place->buffer->name, view.count()),
               "check the extents of its operands");
  }

  // The hardware works through its operands piece by piece, so a result can overtake what is still to be read.
  void require_apart(const View& source) const {
    const auto bytes = [](const View& view, int64_t count) { return count * ir::Type(view.type).bits() / 8; };
    const int64_t distance = work_.port.address_of(target_) - work_.port.address_of(source);
    const bool keeps_pace =
        attributes_.has("expand") ? source.count() == target_.count() : bytes(target_, 8) <= bytes(source, 8);
    if (source.count() == 0 || (distance == 0 && function_.allows_overlap && keeps_pace)) return;
    const int64_t pitch = std::max<int64_t>(bytes(source, source.pitch), 1);
    for (int64_t row = 0; row < target_.rows; ++row) {
      const int64_t begin = distance + bytes(target_, row * target_.pitch);
      const int64_t end = begin + bytes(target_, target_.columns);
      const int64_t nearest = std::min(floor_divide(end - 1, pitch), source.rows - 1);
      if (nearest < 0 || nearest * pitch + bytes(source, source.columns) <= begin) continue;
      work_.fail(format("`{}` cannot write `{}` over its source `{}`", function_.name, target_.place->buffer->name,
                        source.place->buffer->name),
                 function_.allows_overlap ? "work exactly in place, or in another buffer" : "use another buffer");
    }
  }

  Tile source(size_t index, int64_t count) const {
    if (sources_[index].count() < count) fail_too_small(sources_[index], count);
    return work_.read(sources_[index].count() == count ? sources_[index] : sources_[index].first(count));
  }

  // Source `index`, or else the scalar, with an element for each of `count`.
  Tile spread(size_t index, ir::Scalar type, int64_t count) const {
    const bool is_scalar = index >= sources_.size();
    if (!is_scalar && !attributes_.has("expand")) return source(index, count);
    Tile result(type, count);
    if (is_scalar) {
      result.fill(work_.operands[0]);
      return result;
    }
    const Tile values = work_.read(sources_[index]);
    if (count == 0) return result;
    if (values.count == 0 || count % values.count != 0) fail_too_small(sources_[index], count);
    const bool is_by_row = attributes_.text("expand") == "rows";
    const int64_t length = is_by_row ? count / values.count : values.count;
    Tile row = is_by_row ? Tile(type, length) : values;
    for (int64_t first = 0; first < count; first += length) {
      if (is_by_row) row.fill(values.get(first / length));
      std::memcpy(result.bytes.data() + first * ir::Type(type).bits() / 8, row.bytes.data(), row.bytes.size());
      for (int64_t column = 0; column < std::ssize(row.origins); ++column)
        result.taint(first + column, row.origins[column]);
    }
    return result;
  }

  Tile compute() const {
    const std::string_view name = function_.name;
    const int64_t count = target_.count();
    if (function_.form == ascend::Form::unary) {
      const Tile a = source(0, count);
      return combined(name, a, a);
    }
    if (name == "multiply_add") {
      return combined("add", work_.read(target_),
                      combined("multiply", source(0, count), spread(1, target_.type, count)));
    }
    if (function_.form == ascend::Form::binary) return combined(name, source(0, count), spread(1, target_.type, count));
    if (name == "fill" || name == "broadcast") return spread(0, target_.type, count);
    if (name == "cast") return converted(source(0, count), target_.type, attributes_.text("rounding", "even"));
    if (name == "transpose") return transposed(source(0, count), sources_[0].rows);
    if (name == "sequence") return sequence();
    if (name == "reduce") return reduce();
    if (name == "compare") return compare();
    if (name == "select") return select();
    if (name == "gather") return gather();
    if (name == "compress") return compress();
    return name == "sort" ? sort() : name == "sort32" ? sort_groups() : merge();
  }

  Tile sequence() const {
    Tile result(target_.type, target_.count());
    const double first = decode(result.type, work_.meaningful(work_.operands[0]));
    const double step = decode(result.type, work_.meaningful(work_.operands[1]));
    for (int64_t index = 0; index < result.count; ++index) {
      result.set(index, {encode(result.type, first + static_cast<double>(index) * step)});
    }
    return result;
  }

  // The hardware sums floats in a tree, which float64 stands in for.
  Tile reduce() const {
    const View& view = sources_[0];
    const Tile tile = work_.read(view);
    const bool joins_rows = attributes_.integer("axis") == 1;
    const ir::Combiner combiner = ir::combiner_of(work_.op);
    Tile result(target_.type, joins_rows ? view.rows : view.columns);
    if (tile.count == 0) return {target_.type, 0};
    const Floats values = tile.floats();
    const bool is_float = ir::Type(tile.type).is_float();
    const int64_t stride = joins_rows ? 1 : view.columns;
    for (int64_t line = 0; line < result.count; ++line) {
      const int64_t first = joins_rows ? line * view.columns : line;
      const int64_t end = first + tile.count / result.count * stride;
      double total = values[first];
      Number joined = tile.get(first);
      for (int64_t index = first + stride; index < end; index += stride) {
        const double value = values[index];
        joined.origin = std::max(joined.origin, tile.origin(index));
        if (!is_float) {
          joined.bits = combine(combiner, tile.type, joined.bits, tile.get(index).bits);
        } else if (combiner == ir::Combiner::sum) {
          total += value;
        } else if (value != value || (combiner == ir::Combiner::max ? value > total : value < total)) {
          total = value;
        }
      }
      result.set(line, {is_float ? encode(result.type, total) : joined.bits, joined.origin});
    }
    if (attributes_.flag("clear")) return result;
    if (target_.count() < result.count) fail_too_small(target_, result.count);
    const Tile old = work_.read(target_.count() == result.count ? target_ : target_.first(result.count));
    return combined(combiner == ir::Combiner::sum   ? "add"
                    : combiner == ir::Combiner::max ? "maximum"
                                                    : "minimum",
                    old, result);
  }

  Tile compare() const {
    const Tile a = work_.read(sources_[0]);
    const Tile b = spread(1, a.type, a.count);
    const std::string_view mode = attributes_.text("mode");
    const bool if_less = mode[0] == 'L' || mode == "NE";
    const bool if_greater = mode[0] == 'G' || mode == "NE";
    const bool if_equal = mode == "EQ" || mode == "LE" || mode == "GE";
    const int bits = ir::Type(target_.type).bits();
    Tile result(target_.type, ceil_divide(a.count, bits));
    for (int64_t index = 0; index < a.count; ++index) {
      const double left = decode(a.type, a.get(index).bits);
      const double right = decode(a.type, b.get(index).bits);
      const bool holds = left < right ? if_less : left > right ? if_greater : left == right ? if_equal : mode == "NE";
      result.bytes[index / 8] |= (holds ? 1 : 0) << index % 8;
      const Origin origin = std::max(a.origin(index), b.origin(index));
      if (origin == 0) continue;
      Machine& machine = work_.port.machine;
      Cause cause = machine.cause_of(origin);
      const Origin earlier = result.origin(index / bits);
      cause.bits = bits > 8 ? 0xFF : (earlier == 0 ? 0 : machine.cause_of(earlier).bits) | 1 << index % 8;
      result.taint(index / bits, machine.origin_of(cause));
    }
    return result;
  }

  Number bit(const Tile& mask, int64_t index) const {
    const Origin origin = mask.origins.empty() ? 0 : mask.origins[index / ir::Type(mask.type).bits()];
    const bool is_spoiled = origin != 0 && (work_.port.machine.cause_of(origin).bits >> index % 8 & 1) != 0;
    return {static_cast<uint64_t>(mask.bytes[index / 8] >> index % 8 & 1), is_spoiled ? origin : Origin{0}};
  }
  Tile mask(size_t index, int64_t count) const {
    return source(index, ceil_divide(count, ir::Type(sources_[index].type).bits()));
  }

  Tile select() const {
    const int64_t count = target_.count();
    const int64_t repeat = ascend::repeat_bytes * 8 / ir::Type(target_.type).bits();
    const int64_t period = attributes_.flag("repeats_mask") ? std::min(count, repeat) : count;
    const Tile bits = mask(0, period);
    const Tile others = spread(2, target_.type, count);
    Tile result = source(1, count);
    for (int64_t index = 0; index < count; ++index) {
      const Number keeps = bit(bits, index % period);
      if (keeps.bits == 0) result.set(index, others.get(index));
      result.taint(index, keeps.origin);
    }
    return result;
  }

  Tile gather() const {
    const Tile offsets = source(1, target_.count());
    const int size = ir::Type(target_.type).bits() / 8;
    const int64_t base = work_.meaningful(work_.operands[0]);
    Tile result(target_.type, offsets.count);
    for (int64_t index = 0; index < result.count; ++index) {
      const int64_t byte = offsets.get(index).integer() + base;
      if (offsets.origin(index) != 0) {
        result.taint(index, offsets.origin(index));
      } else if (byte % size != 0) {
        work_.fail(format("the offset {} is not that of an element", byte), "the offsets of a gather count bytes");
      } else {
        result.set(index, work_.port.load(*sources_[0].place, sources_[0].offset + byte / size));
      }
    }
    return result;
  }

  Tile compress() const {
    const Tile values = work_.read(sources_[0]);
    const Tile bits = sources_.size() > 1 ? mask(1, values.count) : Tile();
    const int64_t pattern = attributes_.integer("pattern");
    std::vector<Number> kept;
    for (int64_t index = 0; index < values.count; ++index) {
      const bool keeps = bits.count > 0 ? work_.meaningful(bit(bits, index)) != 0 : (pattern >> index % 4 & 1) != 0;
      if (keeps) kept.push_back(values.get(index));
    }
    Tile result(target_.type, std::ssize(kept));
    for (int64_t index = 0; index < result.count; ++index) result.set(index, kept[index]);
    return result;
  }

  // Ties keep their order, and NaN comes first.
  static std::vector<int64_t> descending(std::span<const float> keys) {
    std::vector<int64_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order,
                             [&](int64_t a, int64_t b) { return !std::isnan(keys[b]) && !(keys[a] <= keys[b]); });
    return order;
  }

  // One meaningless key spoils the whole order.
  static Tile spoiled_by(Tile result, const Tile& keys) {
    if (!keys.origins.empty()) result.origins.assign(result.count, std::ranges::max(keys.origins));
    return result;
  }

  Tile sort() const {
    const Tile values = source(0, std::max<int64_t>(work_.meaningful(work_.operands[0]), 0));
    Floats keys = values.floats();
    keys.resize(round_up(values.count, 32), -INFINITY);
    const std::vector<int64_t> order = descending(keys);
    Floats pairs;
    for (int64_t rank = 0; rank < std::min(std::ssize(order), target_.count() / 2); ++rank) {
      pairs.insert(pairs.end(), {keys[order[rank]], static_cast<float>(order[rank])});
    }
    return spoiled_by(Tile(target_.type, pairs), values);
  }

  Tile sort_groups() const {
    const Tile values = source(0, sources_[0].count() / 32 * 32);
    const Tile tags = source(1, values.count);
    const Floats keys = values.floats();
    Tile result(target_.type, values.count * 64 / ir::Type(target_.type).bits());
    for (int64_t first = 0; first < values.count; first += 32) {
      const std::vector<int64_t> order = descending(std::span(keys).subspan(first, 32));
      for (int64_t rank = 0; rank < 32; ++rank) {
        const uint64_t record = values.get(first + order[rank]).bits | tags.get(first + order[rank]).bits << 32;
        std::memcpy(result.bytes.data() + (first + rank) * 8, &record, 8);
      }
    }
    return spoiled_by(spoiled_by(std::move(result), tags), values);
  }

  Tile merge() const {
    std::vector<Tile> lists;
    std::vector<int64_t> heads(sources_.size());
    int64_t count = 0;
    for (const View& view : sources_) count += lists.emplace_back(work_.read(view)).count / 2 * 2;
    const auto key = [&](size_t list) { return decode(target_.type, lists[list].get(heads[list]).bits); };
    Tile result(target_.type, count);
    for (int64_t next = 0; next < count;) {
      size_t best = lists.size();
      for (size_t list = 0; list < lists.size(); ++list) {
        if (heads[list] + 1 < lists[list].count && (best == lists.size() || key(list) > key(best))) best = list;
      }
      for (int part = 0; part < 2; ++part) result.set(next++, lists[best].get(heads[best]++));
    }
    for (const Tile& list : lists) result = spoiled_by(std::move(result), list);
    return result;
  }

  const Work& work_;
  const ir::Attributes& attributes_;
  const ascend::Function& function_;
  const View& target_;
  std::span<const View> sources_;
};

}  // namespace

Model find_vector_model(const ir::Op& op) {
  if (!op.is(ascend::ops::vector)) return nullptr;
  return [](const Work& work) { VectorUnit(work).run(); };
}

}  // namespace tilewright::sim::npu
