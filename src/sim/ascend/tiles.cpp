// Moves and the cube's product.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/ascend/bulk.h"
#include "sim/ascend/port.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

// `mode` is the first letter of a rounding's name.
double rounded_to_whole(double value, char mode) {
  if (mode == 'f') return std::floor(value);
  if (mode == 'c') return std::ceil(value);
  if (mode == 't') return std::trunc(value);
  return mode == 'a' ? std::round(value) : std::nearbyint(value);
}

uint64_t rounded_to_float(Scalar type, double value, char mode) {
  if (mode == 'e') return encode(type, value);
  if (mode == 'f') return encode(type, value, Rounding::down);
  if (mode == 'c') return encode(type, value, Rounding::up);
  const uint64_t below = encode(type, value, Rounding::toward_zero);
  if (mode == 't' || !std::isfinite(value) || decode(type, below) == value) return below;
  if (mode == 'o') return below | 1;
  const bool is_tie = value - decode(type, below) == decode(type, below + 1) - value;
  return is_tie ? below + 1 : encode(type, value);
}

Tile padded(const Tile& tile, const View& view, int64_t rows, int64_t columns, Number value) {
  Tile result(tile.type, rows * columns);
  result.fill(value, 0, result.count);
  const int bits = ir::Type(tile.type).bits();
  for (int64_t row = 0; row < view.rows && view.columns > 0; ++row) {
    std::memcpy(result.bytes().data() + row * columns * bits / 8, tile.bytes().data() + row * view.columns * bits / 8,
                view.columns * bits / 8);
  }
  for (int64_t index = 0; index < std::ssize(tile.origins); ++index) {
    result.taint(index / view.columns * columns + index % view.columns, tile.origins[index]);
  }
  return result;
}

// The engines step by whole blocks from row to row of UB.
void require_movable(const Work& work, const View& view) {
  const bool is_packed = ir::Type(view.type).bits() < 8;
  if (is_packed && view.count() > 0 && (view.offset | view.columns | (view.rows > 1 ? view.pitch : 0)) % 2 != 0) {
    work.fail(format("this part of `{}` is not made of whole bytes", view.place->buffer->name), "use even bounds");
  }
  if (view.place->memory != ascend::Memory::ub) return;
  View rows = view;
  rows.columns = std::min<int64_t>(view.columns, view.pitch == 1 ? 2 : 1);
  work.require_aligned(rows, ascend::block_bytes);
}

void accumulate(const Work& work, const View& target, Tile& tile) {
  if (work.port.has_twin) {
    work.fail(format("both vector cores add the same values to `{}`", target.place->buffer->name),
              "they run the same code, which never looks at their index: split the data by it");
  }
  const Tile old = work.read(target);
  const ir::Combiner combiner = ir::combiner_of(work.op);
  if (combiner == ir::Combiner::sum && tile.type == Scalar::float32 && old.origins.empty()) {
    return find_float_function("add")(tile.floats(), old.floats().data());
  }
  for (int64_t index = 0; index < tile.count; ++index) {
    const Number left = old.get(index);
    const Number right = tile.get(index);
    tile.set(index, {combine(combiner, tile.type, left.bits, right.bits), std::max(left.origin, right.origin)});
  }
}

// A box that starts before an axis reaches into the rows in front. A kernel may load those, if it then leaves them out.
void check_overhang(const Work& work, const View& source, const View& target, Tile& tile) {
  const std::span<const Number> overhang = work.operands.subspan(work.op.operands.size());
  if (overhang.empty() || tile.count == 0) return;
  const int64_t offset = overhang[0].integer();
  const int64_t columns = overhang[1].integer();
  if (offset == 0 && columns == 0) return;
  if (source.place->memory != ascend::Memory::global) {
    work.fail(format("this copy starts before an axis of `{}`, and would overwrite the rows in front",
                     target.place->buffer->name),
              "a copy is cut off at a tensor's far edges only: start it at 0");
  }
  const Origin origin = work.port.machine.origin_of({.read = source.place, .is_before_axis = true});
  for (int64_t row = 0; row < source.rows; ++row) {
    const int64_t length = std::min(std::max(columns, offset - row * source.pitch), source.columns);
    if (length > 0) tile.taint(row * source.columns, origin, length);
  }
}

struct Move {
  bool transposes = false;
  bool rectifies = false;
  bool accumulates = false;
  std::string_view rounding;
};

void run_move(const Work& work, const Move& move) {
  const auto size = [&](size_t index) { return std::max<int64_t>(work.meaningful(work.operands[index]), 0); };
  const bool transposes = move.transposes;
  View source = work.views[0];
  View target = work.views[1];
  target.rows = size(0);
  target.columns = size(1);
  source.rows = size(transposes ? 1 : 0);
  source.columns = size(transposes ? 0 : 1);
  source.pitch = size(2);
  target.pitch = size(3);
  // The 950 can store rows that lie end to end, however short they are.
  const bool is_packed = source.pitch == source.columns && target.place->memory == ascend::Memory::global &&
                         work.port.machine.kernel->chip == ascend::Chip::a5;
  require_movable(work, is_packed && ir::Type(source.type).bits() >= 8 ? source.first(source.count()) : source);
  const bool only_moves = source.place->memory != target.place->memory && !move.rectifies && !move.accumulates;
  Tile tile = only_moves ? work.borrow(source) : work.read(source);
  check_overhang(work, source, target, tile);
  if (transposes) tile = transposed(tile, source.rows);
  if (move.rectifies) {
    for (int64_t index = 0; index < tile.count; ++index) {
      if (decode(tile.type, tile.get(index).bits) < 0) tile.set(index, {0, tile.origin(index)});
    }
  }
  if (tile.type != target.type) tile = converted(std::move(tile), target.type, move.rounding);
  if (work.op.operands.size() > 4 && (size(4) > target.rows || size(5) > target.columns)) {
    tile = padded(tile, target, size(4), size(5), work.operands[6]);
    target.rows = size(4);
    target.columns = size(5);
  }
  require_movable(work, target);
  if (move.accumulates) accumulate(work, target, tile);
  work.write(target, tile);
}

// A meaningless element of the left spoils a row, and one of the right a column.
void spread_origins(const Tile& left, const Tile& right, int64_t rows, int64_t columns, Tile& result) {
  if (left.origins.empty() && right.origins.empty()) return;
  std::vector<Origin> of_rows(rows);
  std::vector<Origin> of_columns(columns);
  for (int64_t index = 0; index < std::ssize(left.origins); ++index) {
    if (left.origins[index] != 0) of_rows[index / (left.count / rows)] = left.origins[index];
  }
  for (int64_t index = 0; index < std::ssize(right.origins); ++index) {
    if (right.origins[index] != 0) of_columns[index % columns] = right.origins[index];
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      result.taint(row * columns + column, std::max(of_rows[row], of_columns[column]));
    }
  }
}

// Float32 holds the sum of 256 products of bytes exactly, so they go that many at a time.
void add_whole_products(const Extents& extents, const Tile& left, const Tile& right, Tile& result) {
  for (int64_t first = 0; first < extents.depth; first += 256) {
    const int64_t depth = std::min<int64_t>(256, extents.depth - first);
    const Tile slice = Tile::unset(Scalar::float32, extents.rows * depth);
    for (int64_t row = 0; row < extents.rows; ++row) {
      std::copy_n(&left.floats()[row * extents.depth + first], depth, &slice.floats()[row * depth]);
    }
    const Tile sums(Scalar::float32, result.count);
    add_products({extents.rows, extents.columns, depth}, slice.floats().data(),
                 &right.floats()[first * extents.columns], sums.floats().data());
    auto* total = reinterpret_cast<uint32_t*>(result.bytes().data());
    for (const float sum : sums.floats()) *total++ += static_cast<int32_t>(sum);
  }
}

// For each row of the left operand or column of the right, the power of two of each block of its depth.
class Scales {
 public:
  Scales(const Work& work, View view, int64_t depth) : blocks_(depth / ascend::scale_block) {
    if (depth % ascend::scale_step != 0) {
      work.fail(format("the depth of a block-scaled product is a multiple of {}, not {}", ascend::scale_step, depth),
                "round it up: a load into L1 fills the rest with zeros");
    }
    const int64_t size = ir::Type(view.type).bits() / 8;
    bytes_ = work.read({view.place, Scalar::uint8, view.offset * size, view.rows, blocks_, view.pitch * size});
  }

  double at(int64_t line, int64_t step) const {
    const uint8_t byte = bytes_.bytes()[line * blocks_ + step / ascend::scale_block];
    return byte == 0xFF ? NAN : std::ldexp(1.0, byte - 127);
  }

  // Then an operand times its scale is exact in float32.
  bool is_moderate() const {
    return std::ranges::all_of(bytes_.bytes(), [](uint8_t byte) { return byte < 239; });
  }

  void apply(Tile& operand, bool is_left) const {
    const int64_t depth = blocks_ * ascend::scale_block;
    const int64_t lines = operand.count / depth;
    const std::span<float> values = operand.floats();
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t first = 0; first < depth; first += ascend::scale_block) {
        const auto scale = static_cast<float>(at(line, first));
        for (int64_t step = first; step < first + ascend::scale_block; ++step) {
          values[is_left ? line * depth + step : step * lines + line] *= scale;
        }
      }
    }
  }

  Origin origin(int64_t line) const {
    return bytes_.origins.empty() ? 0 : std::ranges::max(std::span(bytes_.origins).subspan(line * blocks_, blocks_));
  }

 private:
  int64_t blocks_;
  Tile bytes_;
};

void add_scaled_products(const Work& work, const Extents& extents, Tile& a, Tile& b, Tile& result) {
  const auto [rows, columns, depth] = extents;
  if (depth == 0) return;
  const Scales left(work, work.views[3], depth);
  const Scales right(work, work.views[4], depth);
  for (int64_t row = 0; row < rows; ++row) a.taint(row * depth, left.origin(row));
  for (int64_t column = 0; column < columns; ++column) b.taint(column, right.origin(column));
  if (left.is_moderate() && right.is_moderate()) {
    left.apply(a, true);
    right.apply(b, false);
    return add_products(extents, a.floats().data(), b.floats().data(), result.floats().data());
  }
  for (int64_t index = 0; index < result.count; ++index) {
    const int64_t row = index / columns;
    const int64_t column = index % columns;
    double sum = result.floats()[index];
    for (int64_t step = 0; step < depth; ++step) {
      sum += left.at(row, step) * right.at(column, step) * a.floats()[row * depth + step] *
             b.floats()[step * columns + column];
    }
    result.floats()[index] = static_cast<float>(sum);
  }
}

// It sums in float32, as the cube does.
void run_matmul(const Work& work, std::array<bool, 2> is_flipped) {
  const View& target = work.views[2];
  const int64_t rows = target.rows;
  const int64_t columns = target.columns;
  const auto extents_of = [&](size_t side) {
    const View& view = work.views[side];
    return is_flipped[side] ? std::pair(view.columns, view.rows) : std::pair(view.rows, view.columns);
  };
  const auto operand = [&](size_t side) {
    Tile tile = widened(work.borrow(work.views[side]));
    return is_flipped[side] ? transposed(tile, work.views[side].rows) : std::move(tile);
  };
  const int64_t depth = extents_of(0).second;
  if (extents_of(0).first != rows || extents_of(1) != std::pair(depth, columns)) {
    work.fail("the extents of this product do not agree", "they must be (m, k), (k, n) and (m, n)");
  }
  if (target.count() == 0) return;
  Tile a = operand(0);
  Tile b = operand(1);
  Tile result = work.meaningful(work.operands[0]) != 0 ? Tile(target.type, target.count()) : work.borrow(target);
  if (target.type == Scalar::int32) {
    add_whole_products({rows, columns, depth}, a, b, result);
  } else if (work.views.size() > 3) {
    add_scaled_products(work, {rows, columns, depth}, a, b, result);
  } else {
    add_products({rows, columns, depth}, a.floats().data(), b.floats().data(), result.floats().data());
  }
  spread_origins(a, b, rows, columns, result);
  work.write(target, result);
}

}  // namespace

Tile transposed(const Tile& tile, int64_t rows) {
  Tile result = Tile::unset(tile.type, tile.count);
  if (tile.count == 0) return result;
  const int64_t columns = tile.count / rows;
  if (!transpose(ir::Type(tile.type).bits(), tile.bytes().data(), rows, columns, result.bytes().data())) {
    result = Tile(tile.type, tile.count);
    for (int64_t index = 0; index < tile.count; ++index) {
      result.set(index % columns * rows + index / columns, tile.get(index));
    }
  } else if (!tile.origins.empty()) {
    result.origins.resize(tile.count);
    transpose(16, reinterpret_cast<const uint8_t*>(tile.origins.data()), rows, columns,
              reinterpret_cast<uint8_t*>(result.origins.data()));
  }
  return result;
}

Tile converted(Tile tile, ir::Scalar type, std::string_view rounding) {
  const ir::Type from = tile.type;
  const char mode = rounding.front();
  const bool is_whole = !ir::Type(type).is_float() || type == tile.type;
  const bool rounds_once =
      from.bits() < 32 || from == Scalar::float32 || (from == Scalar::int32 && type == Scalar::float32);
  if (!is_whole && mode == 'e' && rounds_once) return narrowed(widened(std::move(tile)), type);
  const bool keeps_bits = from.is_integer() && ir::Type(type).is_integer() && ir::Type(type).bits() == 64;
  Tile result(type, tile.count);
  for (int64_t index = 0; index < tile.count; ++index) {
    const uint64_t bits = tile.get(index).bits;
    const double value = decode(tile.type, bits);
    result.set(index, {keeps_bits ? bits
                       : is_whole ? encode(type, rounded_to_whole(value, mode))
                                  : rounded_to_float(type, value, mode)});
  }
  result.origins = std::move(tile.origins);
  return result;
}

Model find_tile_model(const ir::Op& op) {
  if (op.is(ascend::ops::matmul)) {
    const std::array is_flipped{op.attributes.flag("transpose_a"), op.attributes.flag("transpose_b")};
    return [is_flipped](const Work& work) { run_matmul(work, is_flipped); };
  }
  if (!op.is(ascend::ops::move)) return nullptr;
  const ir::Attributes& attributes = op.attributes;
  const Move move{attributes.flag("transpose"), attributes.flag("relu"), attributes.has("combiner"),
                  attributes.text("rounding", "even")};
  return [move](const Work& work) { run_move(work, move); };
}

}  // namespace tilewright::sim::npu
