// The functions of targets/ascend/functions.h. Those that the hardware approximates get their exact values.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/make.h"
#include "sim/ascend/bulk.h"
#include "sim/ascend/port.h"
#include "sim/ascend/repeats.h"
#include "support/integer.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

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
  if (source.origins.empty()) return;
  result.origins.resize(result.count);
  for (int64_t index = 0; index < result.count; ++index) {
    result.origins[index] = std::max(result.origins[index], source.origins[index]);
  }
}

// A function that goes element by element.
struct Elementwise {
  explicit Elementwise(std::string_view function) : name(function), of_floats(find_float_function(function)) {}

  // With no right operand, it is unary.
  Tile operator()(Tile left, std::optional<Tile> right = std::nullopt) const {
    const Scalar type = left.type;
    if (right) inherit(left, *right);
    if (!ir::Type(type).is_float()) {
      Tile result = apply_to_integers(name, left, right ? *right : left);
      result.origins = std::move(left.origins);
      return result;
    }
    if (of_floats == nullptr) ir::internal_error("there is no function {} of floats", name);
    left = widened(std::move(left));
    if (right) right = widened(std::move(*right));
    of_floats(left.floats(), (right ? *right : left).floats().data());
    return narrowed(std::move(left), type);
  }

  std::string_view name;
  FloatFunction of_floats;
};

// What a statement's attributes say.
struct VectorPlan {
  const ascend::Function& function;
  Elementwise elementwise;
  std::string_view expand;
  bool has_scratch;
};

class VectorUnit {
 public:
  VectorUnit(const Work& work, const VectorPlan& plan)
      : work_(work),
        plan_(plan),
        attributes_(work.op.attributes),
        function_(plan.function),
        target_(work.views[0]),
        sources_(work.views.subspan(1, work.views.size() - (plan.has_scratch ? 2 : 1))) {}

  void run() {
    // A reduction writes single values, which may stand anywhere.
    if (!function_.name.starts_with("reduce")) work_.require_aligned(target_, ascend::block_bytes);
    for (const View& source : sources_) {
      work_.require_aligned(source, ascend::block_bytes);
      require_apart(source);
    }
    if (function_.goes_by_repeats) return run_repeats(work_);
    const Tile result = compute();
    if (plan_.has_scratch) work_.port.spoil(work_.views.back());
    work_.write(leading(target_, result.count), result);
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
        plan_.expand.empty() ? bytes(target_, 8) <= bytes(source, 8) : source.count() == target_.count();
    if (source.count() == 0 || (distance == 0 && function_.allows_overlap && keeps_pace)) return;
    const auto reach = [&](const View& view) { return bytes(view, (view.rows - 1) * view.pitch + view.columns); };
    if (distance >= reach(source) || -distance >= reach(target_)) return;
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

  View leading(View view, int64_t count) const {
    if (view.count() < count) fail_too_small(view, count);
    if (view.count() == count) return view;
    if (count <= view.columns || view.pitch == view.columns) return view.first(count);
    if (count % view.columns != 0) {
      work_.fail(format("this ends inside a row of a slice of `{}` that has gaps", view.place->buffer->name),
                 "use whole rows, or a buffer of its own");
    }
    view.rows = count / view.columns;
    return view;
  }

  Tile source(size_t index, int64_t count) const { return work_.read(leading(sources_[index], count)); }

  static Tile repeat_blocks(const Tile& blocks, Tile result) {
    const int64_t size = ir::Type(blocks.type).bits() / 8;
    const int64_t block = ascend::block_bytes / size;
    const int64_t length = result.count * block / blocks.count;
    if (!blocks.origins.empty()) result.origins.resize(result.count);
    for (int64_t row = 0; row * block < blocks.count; ++row) {
      for (int64_t column = 0; column < length; column += block) {
        const int64_t count = std::min(block, length - column);
        const int64_t first = row * length + column;
        std::memcpy(&result.bytes()[first * size], &blocks.bytes()[row * block * size], count * size);
        if (!blocks.origins.empty()) std::copy_n(&blocks.origins[row * block], count, &result.origins[first]);
      }
    }
    return result;
  }

  // Source `index`, or else the scalar, with an element for each of `count`.
  Tile spread(size_t index, ir::Scalar type, int64_t count) const {
    const bool is_scalar = index >= sources_.size();
    if (!is_scalar && plan_.expand.empty()) return source(index, count);
    Tile result = Tile::unset(type, count);
    if (is_scalar) {
      result.fill(work_.operands[0], 0, count);
      return result;
    }
    const Tile values = work_.read(sources_[index]);
    if (count == 0) return result;
    if (attributes_.flag("blocks")) return repeat_blocks(values, std::move(result));
    if (values.count == 0 || count % values.count != 0) fail_too_small(sources_[index], count);
    const bool is_by_row = plan_.expand == "rows";
    const int64_t length = is_by_row ? count / values.count : values.count;
    for (int64_t row = 0; row < count / length; ++row) {
      if (is_by_row) {
        result.fill(values.get(row), row * length, length);
        continue;
      }
      std::ranges::copy(values.bytes(), &result.bytes()[row * values.bytes().size()]);
      result.origins.insert(result.origins.end(), values.origins.begin(), values.origins.end());
    }
    return result;
  }

  Tile compute() const {
    const std::string_view name = function_.name;
    const int64_t count = target_.count();
    if (function_.form == ascend::Form::unary) return plan_.elementwise(source(0, count));
    if (function_.form == ascend::Form::binary) {
      Tile result = plan_.elementwise(source(0, count), spread(1, target_.type, count));
      static const Elementwise add("add");
      return function_.reads_destination ? add(work_.read(target_), std::move(result)) : std::move(result);
    }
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

  Tile reduce() const {
    const View& view = sources_[0];
    Tile tile = work_.borrow(view);
    if (tile.count == 0) return {target_.type, 0};
    const bool joins_rows = attributes_.integer("axis") == 1;
    const ir::Combiner combiner = ir::combiner_of(work_.op);
    Tile result(target_.type, joins_rows ? view.rows : view.columns);
    const auto line_of = [&](int64_t index) { return joins_rows ? index / view.columns : index % view.columns; };
    if (ir::Type(tile.type).is_float()) {
      tile = widened(std::move(tile));
      std::vector<double> totals(result.count);
      if (!joins_rows) join_columns(combiner, tile.floats(), totals);
      for (int64_t line = 0; line < result.count; ++line) {
        if (joins_rows) totals[line] = join_row(combiner, tile.floats().subspan(line * view.columns, view.columns));
        result.set(line, {encode(result.type, totals[line])});
      }
    } else {
      for (int64_t index = 0; index < tile.count; ++index) {
        const bool is_first = joins_rows ? index % view.columns == 0 : index < view.columns;
        const uint64_t bits = tile.get(index).bits;
        const int64_t line = line_of(index);
        result.set(line, {is_first ? bits : combine(combiner, tile.type, result.get(line).bits, bits)});
      }
    }
    for (int64_t index = 0; index < std::ssize(tile.origins); ++index) {
      if (tile.origins[index] != 0) result.taint(line_of(index), tile.origins[index]);
    }
    if (attributes_.flag("clear")) return result;
    Tile old = work_.read(leading(target_, result.count));
    const Elementwise join(combiner == ir::Combiner::sum   ? "add"
                           : combiner == ir::Combiner::max ? "maximum"
                                                           : "minimum");
    return join(std::move(old), std::move(result));
  }

  Tile compare() const {
    Tile a = work_.read(sources_[0]);
    Tile b = spread(1, a.type, a.count);
    const bool is_float = ir::Type(a.type).is_float();
    if (is_float) {
      a = widened(std::move(a));
      b = widened(std::move(b));
    }
    const auto value = [&](const Tile& tile, int64_t index) {
      return is_float ? tile.floats()[index] : static_cast<double>(tile.get(index).integer());
    };
    const std::string_view mode = attributes_.text("mode");
    const bool if_less = mode[0] == 'L' || mode == "NE";
    const bool if_greater = mode[0] == 'G' || mode == "NE";
    const bool if_equal = mode == "EQ" || mode == "LE" || mode == "GE";
    const int bits = ir::Type(target_.type).bits();
    Tile result(target_.type, ceil_divide(a.count, bits));
    for (int64_t index = 0; index < a.count; ++index) {
      const double left = value(a, index);
      const double right = value(b, index);
      const bool holds = left < right ? if_less : left > right ? if_greater : left == right ? if_equal : mode == "NE";
      result.bytes()[index / 8] |= (holds ? 1 : 0) << index % 8;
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
    return {static_cast<uint64_t>(mask.bytes()[index / 8] >> index % 8 & 1), is_spoiled ? origin : Origin{0}};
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
    for (int64_t index = 0, place = 0; index < count; ++index, place = place + 1 == period ? 0 : place + 1) {
      const Number keeps = bit(bits, place);
      if (keeps.bits == 0) result.set(index, others.get(index));
      if (keeps.origin != 0) result.taint(index, keeps.origin);
    }
    return result;
  }

  Tile gather() const {
    const Tile offsets = source(1, target_.count());
    const int size = attributes_.flag("by_index") ? 1 : ir::Type(target_.type).bits() / 8;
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
    const int64_t pattern = attributes_.integer("pattern");
    std::vector<Number> kept;
    for (int64_t index = 0; index < values.count; ++index) {
      if ((pattern >> index % 4 & 1) != 0) kept.push_back(values.get(index));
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
    const Tile values = widened(source(0, std::max<int64_t>(work_.meaningful(work_.operands[0]), 0)));
    std::vector<float> keys(round_up(values.count, 32), -INFINITY);
    std::ranges::copy(values.floats(), keys.begin());
    const std::vector<int64_t> order = descending(keys);
    Tile pairs(Scalar::float32, 2 * std::min(std::ssize(order), target_.count() / 2));
    for (int64_t rank = 0; rank < pairs.count / 2; ++rank) {
      pairs.floats()[2 * rank] = keys[order[rank]];
      pairs.floats()[2 * rank + 1] = static_cast<float>(order[rank]);
    }
    return spoiled_by(narrowed(std::move(pairs), target_.type), values);
  }

  Tile sort_groups() const {
    const Tile values = source(0, sources_[0].count() / 32 * 32);
    const Tile tags = source(1, values.count);
    const Tile keys = widened(source(0, values.count));
    Tile result(target_.type, values.count * 64 / ir::Type(target_.type).bits());
    for (int64_t first = 0; first < values.count; first += 32) {
      const std::vector<int64_t> order = descending(keys.floats().subspan(first, 32));
      for (int64_t rank = 0; rank < 32; ++rank) {
        const uint64_t record = values.get(first + order[rank]).bits | tags.get(first + order[rank]).bits << 32;
        std::memcpy(result.bytes().data() + (first + rank) * 8, &record, 8);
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
  const VectorPlan& plan_;
  const ir::Attributes& attributes_;
  const ascend::Function& function_;
  const View& target_;
  std::span<const View> sources_;
};

}  // namespace

Model find_vector_model(const ir::Op& op) {
  if (!op.is(ascend::ops::vector)) return nullptr;
  const ascend::Function& function = *ascend::find_function(op.attributes.text("function"));
  const VectorPlan plan{function, Elementwise(function.reads_destination ? "multiply" : function.name),
                        op.attributes.text("expand"), op.attributes.flag("scratch")};
  return [plan](const Work& work) { VectorUnit(work, plan).run(); };
}

}  // namespace tilewright::sim::npu
