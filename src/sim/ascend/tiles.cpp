// Moves and the cube's product.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/ascend/port.h"
#include "support/integer.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

double rounded_to_whole(double value, std::string_view rounding) {
  if (rounding == "floor") return std::floor(value);
  if (rounding == "ceil") return std::ceil(value);
  if (rounding == "trunc") return std::trunc(value);
  return rounding == "away" ? std::round(value) : std::nearbyint(value);
}

uint64_t rounded_to_float(Scalar type, double value, std::string_view rounding) {
  if (rounding == "floor") return encode(type, value, Rounding::down);
  if (rounding == "ceil") return encode(type, value, Rounding::up);
  const uint64_t below = encode(type, value, Rounding::toward_zero);
  if (rounding == "trunc" || !std::isfinite(value) || decode(type, below) == value) return below;
  if (rounding == "odd") return below | 1;
  const bool is_tie = value - decode(type, below) == decode(type, below + 1) - value;
  return rounding == "away" && is_tie ? below + 1 : encode(type, value);
}

Tile padded(const Tile& tile, const View& view, int64_t rows, int64_t columns, Number value) {
  Tile result(tile.type, rows * columns);
  result.fill(value);
  const int bits = ir::Type(tile.type).bits();
  for (int64_t row = 0; row < view.rows && view.columns > 0; ++row) {
    std::memcpy(result.bytes.data() + row * columns * bits / 8, tile.bytes.data() + row * view.columns * bits / 8,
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
  for (int64_t index = 0; index < tile.count; ++index) {
    const Number left = old.get(index);
    const Number right = tile.get(index);
    tile.set(index, {combine(combiner, tile.type, left.bits, right.bits), std::max(left.origin, right.origin)});
  }
}

void run_move(const Work& work) {
  const auto size = [&](size_t index) { return std::max<int64_t>(work.meaningful(work.operands[index]), 0); };
  const ir::Attributes& attributes = work.op.attributes;
  const bool transposes = attributes.flag("transpose");
  View source = work.views[0];
  View target = work.views[1];
  target.rows = size(0);
  target.columns = size(1);
  source.rows = size(transposes ? 1 : 0);
  source.columns = size(transposes ? 0 : 1);
  source.pitch = size(2);
  target.pitch = size(3);
  require_movable(work, source);
  Tile tile = work.read(source);
  if (transposes) tile = transposed(tile, source.rows);
  if (attributes.flag("relu")) {
    for (int64_t index = 0; index < tile.count; ++index) {
      if (decode(tile.type, tile.get(index).bits) < 0) tile.set(index, {0, tile.origin(index)});
    }
  }
  if (tile.type != target.type) tile = converted(tile, target.type, attributes.text("rounding", "even"));
  if (work.operands.size() > 4 && (size(4) > target.rows || size(5) > target.columns)) {
    tile = padded(tile, target, size(4), size(5), work.operands[6]);
    target.rows = size(4);
    target.columns = size(5);
  }
  require_movable(work, target);
  if (attributes.has("combiner")) accumulate(work, target, tile);
  work.write(target, tile);
}

constexpr int64_t strip_rows = 4;
constexpr int64_t strip_columns = 16;

// out[4, 16] = left[4, count] right[count, 16]. Most of a large kernel's time goes here, so it is also compiled for
// wider vectors. The results are the same.
#if defined(__x86_64__) && defined(__GLIBC__)
[[gnu::target_clones("avx2", "default")]]
#endif
void multiply_strip(float* out, const float* left, const float* right, int64_t count, int64_t depth, int64_t pitch) {
  using Eight [[gnu::vector_size(32)]] = float;
  Eight sums[strip_rows][2] = {};
  for (int64_t step = 0; step < count; ++step) {
    Eight low;
    Eight high;
    std::memcpy(&low, right + step * pitch, sizeof(low));
    std::memcpy(&high, right + step * pitch + 8, sizeof(high));
#pragma GCC unroll 4
    for (int64_t index = 0; index < strip_rows; ++index) {
      sums[index][0] += left[index * depth + step] * low;
      sums[index][1] += left[index * depth + step] * high;
    }
  }
  std::memcpy(out, sums, sizeof(sums));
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

template <typename Sum>
void add_strip(Tile& result, int64_t first, const float* values, int64_t count) {
  std::array<Sum, strip_columns> sums{};
  std::memcpy(sums.data(), result.bytes.data() + first * 4, count * 4);
  for (int64_t index = 0; index < strip_columns; ++index) {
    sums[index] += std::is_integral_v<Sum> ? static_cast<Sum>(static_cast<int32_t>(values[index]))
                                           : static_cast<Sum>(values[index]);
  }
  std::memcpy(result.bytes.data() + first * 4, sums.data(), count * 4);
}

// It sums in float32, as the cube does. That is exact for 256 products of bytes, so integers go that many at a time.
void run_matmul(const Work& work) {
  const View& target = work.views[2];
  const int64_t rows = target.rows;
  const int64_t columns = target.columns;
  const int64_t depth = work.views[0].columns;
  if (work.views[0].rows != rows || work.views[1].rows != depth || work.views[1].columns != columns) {
    work.fail("the extents of this product do not agree", "they must be (m, k), (k, n) and (m, n)");
  }
  if (target.count() == 0) return;
  const Tile a = work.read(work.views[0]);
  const Tile b = work.read(work.views[1]);
  Tile result = work.meaningful(work.operands[0]) != 0 ? Tile(target.type, target.count()) : work.read(target);
  std::vector<float> left = a.floats();
  std::vector<float> right = b.floats();
  left.resize(round_up(rows, strip_rows) * depth);
  right.resize(right.size() + strip_columns);
  const bool is_integer = target.type == Scalar::int32;
  const int64_t chunk = is_integer ? 256 : depth;
  std::array<float, strip_rows * strip_columns> strip{};
  for (int64_t step = 0; step < depth; step += chunk) {
    for (int64_t column = 0; column < columns; column += strip_columns) {
      for (int64_t row = 0; row < rows; row += strip_rows) {
        multiply_strip(strip.data(), &left[row * depth + step], &right[step * columns + column],
                       std::min(chunk, depth - step), depth, columns);
        for (int64_t line = 0; line < std::min(strip_rows, rows - row); ++line) {
          (is_integer ? add_strip<uint32_t> : add_strip<float>)(result, (row + line) * columns + column,
                                                                &strip[line * strip_columns],
                                                                std::min(strip_columns, columns - column));
        }
      }
    }
  }
  spread_origins(a, b, rows, columns, result);
  work.write(target, result);
}

template <size_t size>
void transpose_elements(uint8_t* out, const uint8_t* in, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(out + (column * rows + row) * size, in + (row * columns + column) * size, size);
    }
  }
}

}  // namespace

Tile transposed(const Tile& tile, int64_t rows) {
  Tile result(tile.type, tile.count);
  if (tile.count == 0) return result;
  const int64_t columns = tile.count / rows;
  const int bits = ir::Type(tile.type).bits();
  if (tile.origins.empty() && bits >= 8 && bits <= 32) {
    const auto move = bits == 8 ? transpose_elements<1> : bits == 16 ? transpose_elements<2> : transpose_elements<4>;
    move(result.bytes.data(), tile.bytes.data(), rows, columns);
    return result;
  }
  for (int64_t index = 0; index < tile.count; ++index) {
    result.set(index % columns * rows + index / columns, tile.get(index));
  }
  return result;
}

Tile converted(const Tile& tile, ir::Scalar type, std::string_view rounding) {
  const ir::Type from = tile.type;
  const bool is_whole = !ir::Type(type).is_float() || type == tile.type;
  const bool is_plain = !is_whole && rounding == "even" && (from.bits() < 32 || from == Scalar::float32);
  Tile result = is_plain ? Tile(type, tile.floats()) : Tile(type, tile.count);
  for (int64_t index = 0; index < tile.count && !is_plain; ++index) {
    const uint64_t bits = tile.get(index).bits;
    const double value = decode(tile.type, bits);
    if (from.is_integer() && ir::Type(type).is_integer() && ir::Type(type).bits() == 64) {
      result.set(index, {bits});
    } else {
      result.set(index, {is_whole ? encode(type, rounded_to_whole(value, rounding))
                                  : rounded_to_float(type, value, rounding)});
    }
  }
  result.origins = tile.origins;
  return result;
}

Model find_tile_model(const ir::Op& op) {
  if (op.is(ascend::ops::move)) return run_move;
  return op.is(ascend::ops::matmul) ? run_matmul : nullptr;
}

}  // namespace tilewright::sim::npu
