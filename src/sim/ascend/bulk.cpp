#include "sim/ascend/bulk.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

// Such a function is compiled twice, and the loader picks the copy that the processor can run.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define TILEWRIGHT_ALSO_FOR(feature) [[gnu::target_clones(feature, "default")]]
#else
#define TILEWRIGHT_ALSO_FOR(feature)
#endif

namespace tilewright::sim::npu {
namespace {

// Loops of a fixed length into local arrays are those that compilers turn into vectors at -O2.
constexpr int64_t batch = 16;

template <typename In, typename Out, typename Function>
[[gnu::always_inline]] inline void map_batches(const void* left, const void* right, void* result, int64_t count,
                                               Function function) {
  const auto at = [&](int64_t index) __attribute__((always_inline)) -> Out {
    In a;
    In b;
    std::memcpy(&a, static_cast<const char*>(left) + index * sizeof(In), sizeof(In));
    std::memcpy(&b, static_cast<const char*>(right) + index * sizeof(In), sizeof(In));
    return function(a, b);
  };
  auto* out = static_cast<char*>(result);
  int64_t first = 0;
  for (; first + batch <= count; first += batch) {
    std::array<Out, batch> values;
    for (int64_t index = 0; index < batch; ++index) values[index] = at(first + index);
    std::memcpy(out + first * sizeof(Out), values.data(), sizeof(values));
  }
  for (; first < count; ++first) {
    const Out value = at(first);
    std::memcpy(out + first * sizeof(Out), &value, sizeof(Out));
  }
}

// Unlike `?:`, this never becomes a branch.
[[gnu::always_inline]] inline uint32_t blend(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = 0 - static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

[[gnu::always_inline]] inline float from_half(uint32_t half) {
  const uint32_t shifted = (half & 0x7FFF) << 13;
  const uint32_t exponent = half & 0x7C00;
  const auto subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted + 0x38800000) - 0x1p-14F);
  const uint32_t normal = shifted + blend(exponent == 0x7C00, 0x70000000, 0x38000000);
  return std::bit_cast<float>(blend(exponent == 0, subnormal, normal) | (half & 0x8000) << 16);
}

[[gnu::always_inline]] inline uint16_t to_half(uint32_t bits) {
  const auto magnitude = static_cast<int32_t>(bits & 0x7FFFFFFF);
  // A float32 near 0.5 has the spacing of float16's subnormals, so this sum does their rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
  const uint32_t normal = (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const uint32_t number = blend(magnitude >= 0x47800000, 0x7C00, blend(magnitude < 0x38800000, subnormal, normal));
  return blend(magnitude > 0x7F800000, 0x7FFF, (bits >> 16 & 0x8000) | number);
}

[[gnu::always_inline]] inline uint16_t to_brain_float(uint32_t bits) {
  const bool is_nan = static_cast<int32_t>(bits & 0x7FFFFFFF) > 0x7F800000;
  return blend(is_nan, 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// In float64, so closely that rounding it to float32 all but never differs from rounding the true value.
[[gnu::always_inline]] inline float exponential(float value) {
  constexpr double rounder = 0x1.8p52;  // Adding it leaves a whole number in the low bits.
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t bounded =
      blend(value < -110, std::bit_cast<uint32_t>(-110.0F), blend(value > 90, std::bit_cast<uint32_t>(90.0F), bits));
  const double x = std::bit_cast<float>(bounded);
  const double twos = x * 1.4426950408889634 + rounder;
  const double r = x - (twos - rounder) * 0.6931471805599453;
  const double square = r * r;
  const double fourth = square * square;
  const double low = 1 + r + square * (1.0 / 2 + r * (1.0 / 6));
  const double middle = 1.0 / 24 + r * (1.0 / 120) + square * (1.0 / 720 + r * (1.0 / 5040));
  const double high = 1.0 / 40320 + r * (1.0 / 362880) + square * (1.0 / 3628800 + r * (1.0 / 39916800));
  const auto scale = std::bit_cast<double>((std::bit_cast<uint64_t>(twos) + 1023) << 52);
  return static_cast<float>((low + fourth * (middle + fourth * high)) * scale);
}

[[gnu::always_inline]] inline float pick(bool condition, float if_true, float if_false) {
  return std::bit_cast<float>(blend(condition, std::bit_cast<uint32_t>(if_true), std::bit_cast<uint32_t>(if_false)));
}
[[gnu::always_inline]] inline float greater_of(float a, float b) { return pick(a != a, a, pick(a > b, a, b)); }
[[gnu::always_inline]] inline float lesser_of(float a, float b) { return pick(a != a, a, pick(a < b, a, b)); }

enum class Quick : uint8_t { add, subtract, multiply, divide, maximum, minimum, abs, relu, exp, sigmoid, silu };

TILEWRIGHT_ALSO_FOR("avx2")
void apply_quickly(Quick which, std::span<float> left, const float* right) {
  const auto each = [&](auto function) __attribute__((always_inline)) {
    map_batches<float, float>(left.data(), right, left.data(), std::ssize(left), function);
  };
  switch (which) {
    case Quick::add: return each([](float a, float b) { return a + b; });
    case Quick::subtract: return each([](float a, float b) { return a - b; });
    case Quick::multiply: return each([](float a, float b) { return a * b; });
    case Quick::divide: return each([](float a, float b) { return a / b; });
    case Quick::maximum: return each([](float a, float b) { return greater_of(a, b); });
    case Quick::minimum: return each([](float a, float b) { return lesser_of(a, b); });
    case Quick::abs: return each([](float a, float) { return std::fabs(a); });
    case Quick::relu: return each([](float a, float) { return pick(a < 0, 0, a); });
    case Quick::exp: return each([](float a, float) __attribute__((always_inline)) { return exponential(a); });
    case Quick::sigmoid:
      return each([](float a, float) __attribute__((always_inline)) { return 1 / (1 + exponential(-a)); });
    case Quick::silu:
      return each([](float a, float) __attribute__((always_inline)) { return a / (1 + exponential(-a)); });
  }
}

template <Quick which>
void quickly(std::span<float> left, const float* right) {
  apply_quickly(which, left, right);
}

template <auto function>
void one_by_one(std::span<float> left, const float* right) {
  for (size_t index = 0; index < left.size(); ++index) left[index] = function(left[index], right[index]);
}

template <typename Total, typename Function>
[[gnu::always_inline]] inline Total fold_batches(std::span<const float> values, Total neutral, Function function) {
  std::array<Total, batch> totals;
  totals.fill(neutral);
  for (; std::ssize(values) >= batch; values = values.subspan(batch)) {
    for (int64_t index = 0; index < batch; ++index) totals[index] = function(totals[index], values[index]);
  }
  for (int64_t index = 0; index < batch / 2; ++index)
    totals[index] = function(totals[index], totals[index + batch / 2]);
  for (int64_t index = 1; index < batch / 2; ++index) totals[0] = function(totals[0], totals[index]);
  for (const float value : values) totals[0] = function(totals[0], value);
  return totals[0];
}

TILEWRIGHT_ALSO_FOR("avx2")
double fold_row(ir::Combiner combiner, std::span<const float> values) {
  if (combiner == ir::Combiner::sum) return fold_batches(values, -0.0, [](double a, double b) { return a + b; });
  if (combiner == ir::Combiner::max) {
    return fold_batches(values, -INFINITY, [](float a, float b) { return greater_of(a, b); });
  }
  return fold_batches(values, INFINITY, [](float a, float b) { return lesser_of(a, b); });
}

TILEWRIGHT_ALSO_FOR("avx2")
bool widen_batches(ir::Scalar type, const uint8_t* in, float* out, int64_t count) {
  if (type == ir::Scalar::float16) {
    map_batches<uint16_t, float>(in, in, out, count, [](uint32_t bits, uint32_t) { return from_half(bits); });
  } else if (type == ir::Scalar::bfloat16) {
    map_batches<uint16_t, uint32_t>(in, in, out, count, [](uint32_t bits, uint32_t) { return bits << 16; });
  } else if (type == ir::Scalar::int8) {
    map_batches<int8_t, float>(in, in, out, count, [](int value, int) { return static_cast<float>(value); });
  } else if (type == ir::Scalar::int32) {
    map_batches<int32_t, float>(in, in, out, count, [](int value, int) { return static_cast<float>(value); });
  } else {
    return false;
  }
  return true;
}

TILEWRIGHT_ALSO_FOR("avx2")
bool narrow_batches(ir::Scalar type, const float* in, uint8_t* out, int64_t count) {
  if (type == ir::Scalar::float16) {
    map_batches<uint32_t, uint16_t>(in, in, out, count, [](uint32_t bits, uint32_t) { return to_half(bits); });
  } else if (type == ir::Scalar::bfloat16) {
    map_batches<uint32_t, uint16_t>(in, in, out, count, [](uint32_t bits, uint32_t) { return to_brain_float(bits); });
  } else {
    return false;
  }
  return true;
}

// Weaving each line of a square with the line half way down, three times over, transposes it.
void transpose_square(const uint8_t* in, int64_t in_pitch, uint8_t* out, int64_t out_pitch) {
  using Line [[gnu::vector_size(16)]] = uint16_t;
  Line lines[8];
  Line woven[8];
#pragma GCC unroll 8
  for (int64_t line = 0; line < 8; ++line) std::memcpy(&lines[line], in + line * in_pitch, sizeof(Line));
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < 4; ++line) {
      woven[2 * line] = __builtin_shufflevector(lines[line], lines[line + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      woven[2 * line + 1] = __builtin_shufflevector(lines[line], lines[line + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (int64_t line = 0; line < 8; ++line) lines[line] = woven[line];
  }
#pragma GCC unroll 8
  for (int64_t line = 0; line < 8; ++line) std::memcpy(out + line * out_pitch, &lines[line], sizeof(Line));
}

template <int64_t size>
void transpose_elements(const uint8_t* in, int64_t rows, int64_t columns, uint8_t* out) {
  for (int64_t top = 0; top < rows; top += 8) {
    for (int64_t left = 0; left < columns; left += 8) {
      if (size == 2 && top + 8 <= rows && left + 8 <= columns) {
        transpose_square(in + (top * columns + left) * 2, columns * 2, out + (left * rows + top) * 2, rows * 2);
        continue;
      }
      for (int64_t row = top; row < std::min(top + 8, rows); ++row) {
        for (int64_t column = left; column < std::min(left + 8, columns); ++column) {
          std::memcpy(out + (column * rows + row) * size, in + (row * columns + column) * size, size);
        }
      }
    }
  }
}

constexpr int64_t strip_rows = 6;
constexpr int64_t strip_columns = 16;
using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

// sums[rows, 16] += left[rows, depth] panel[depth, 16], with the sums in registers.
template <int64_t rows>
[[gnu::always_inline]] inline void add_strip(const float* left, const float* panel, int64_t depth, float* sums,
                                             int64_t pitch) {
  Eight totals[2 * rows];
#pragma GCC unroll 12
  for (int64_t part = 0; part < 2 * rows; ++part) {
    totals[part] = reinterpret_cast<const Eight*>(sums + part / 2 * pitch)[part % 2];
  }
  for (int64_t step = 0; step < depth; ++step) {
#pragma GCC unroll 12
    for (int64_t part = 0; part < 2 * rows; ++part) {
      const Eight right = reinterpret_cast<const Eight*>(panel + step * strip_columns)[part % 2];
      Eight total;
      const float factor = left[part / 2 * depth + step];
#pragma GCC unroll 8
      for (int lane = 0; lane < 8; ++lane) total[lane] = __builtin_fmaf(factor, right[lane], totals[part][lane]);
      totals[part] = total;
    }
  }
#pragma GCC unroll 12
  for (int64_t part = 0; part < 2 * rows; ++part) {
    reinterpret_cast<Eight*>(sums + part / 2 * pitch)[part % 2] = totals[part];
  }
}

TILEWRIGHT_ALSO_FOR("fma")
void add_panel(const float* left, const float* panel, int64_t rows, int64_t depth, float* sums, int64_t pitch) {
  int64_t row = 0;
  for (; row + strip_rows <= rows; row += strip_rows) {
    add_strip<strip_rows>(left + row * depth, panel, depth, sums + row * pitch, pitch);
  }
  for (; row + 4 <= rows; row += 4) add_strip<4>(left + row * depth, panel, depth, sums + row * pitch, pitch);
  for (; row + 2 <= rows; row += 2) add_strip<2>(left + row * depth, panel, depth, sums + row * pitch, pitch);
  if (row < rows) add_strip<1>(left + row * depth, panel, depth, sums + row * pitch, pitch);
}

}  // namespace

bool widen(ir::Scalar type, const uint8_t* elements, std::span<float> values) {
  return widen_batches(type, elements, values.data(), std::ssize(values));
}

bool narrow(ir::Scalar type, std::span<const float> values, uint8_t* elements) {
  return narrow_batches(type, values.data(), elements, std::ssize(values));
}

bool transpose(int bits, const uint8_t* elements, int64_t rows, int64_t columns, uint8_t* result) {
  if (bits < 8 || bits > 32) return false;
  const auto move = bits == 8 ? transpose_elements<1> : bits == 16 ? transpose_elements<2> : transpose_elements<4>;
  move(elements, rows, columns, result);
  return true;
}

FloatFunction find_float_function(std::string_view name) {
  static constexpr auto functions = std::to_array<std::pair<std::string_view, FloatFunction>>({
      {"add", quickly<Quick::add>},
      {"subtract", quickly<Quick::subtract>},
      {"multiply", quickly<Quick::multiply>},
      {"divide", quickly<Quick::divide>},
      {"maximum", quickly<Quick::maximum>},
      {"minimum", quickly<Quick::minimum>},
      {"abs", quickly<Quick::abs>},
      {"relu", quickly<Quick::relu>},
      {"exp", quickly<Quick::exp>},
      {"sigmoid", quickly<Quick::sigmoid>},
      {"silu", quickly<Quick::silu>},
      {"pow", one_by_one<[](float a, float b) { return std::pow(a, b); }>},
      {"leaky_relu", one_by_one<[](float a, float b) { return a < 0 ? a * b : a; }>},
      {"log", one_by_one<[](float a, float) { return std::log(a); }>},
      {"sqrt", one_by_one<[](float a, float) { return std::sqrt(a); }>},
      {"rsqrt", one_by_one<[](float a, float) { return 1 / std::sqrt(a); }>},
      {"reciprocal", one_by_one<[](float a, float) { return 1 / a; }>},
      {"round_even", one_by_one<[](float a, float) { return std::nearbyint(a); }>},
      {"sin", one_by_one<[](float a, float) { return std::sin(a); }>},
      {"cos", one_by_one<[](float a, float) { return std::cos(a); }>},
  });
  for (const auto& [known, function] : functions) {
    if (known == name) return function;
  }
  return nullptr;
}

double join_row(ir::Combiner combiner, std::span<const float> values) { return fold_row(combiner, values); }

void join_columns(ir::Combiner combiner, std::span<const float> values, std::span<double> totals) {
  std::ranges::copy(values.first(totals.size()), totals.begin());
  for (size_t first = totals.size(); first < values.size(); first += totals.size()) {
    for (size_t column = 0; column < totals.size(); ++column) {
      double& total = totals[column];
      const double value = values[first + column];
      if (combiner == ir::Combiner::sum) {
        total += value;
      } else if (value != value || (combiner == ir::Combiner::max ? value > total : value < total)) {
        total = value;
      }
    }
  }
}

void add_products(const Extents& extents, const float* left, const float* right, float* sums) {
  const auto [rows, columns, depth] = extents;
  const auto copy = [](const float* from, int64_t from_pitch, float* to, int64_t to_pitch, int64_t lines, auto width) {
    for (int64_t line = 0; line < lines; ++line) {
      std::memcpy(to + line * to_pitch, from + line * from_pitch, width * sizeof(float));
    }
  };
  std::vector<float> panel(depth * strip_columns);
  int64_t column = 0;
  for (; column + strip_columns <= columns; column += strip_columns) {
    copy(right + column, columns, panel.data(), strip_columns, depth, std::integral_constant<int64_t, strip_columns>());
    add_panel(left, panel.data(), rows, depth, sums + column, columns);
  }
  if (column == columns) return;
  std::vector<float> edge(rows * strip_columns);
  copy(right + column, columns, panel.data(), strip_columns, depth, columns - column);
  copy(sums + column, columns, edge.data(), strip_columns, rows, columns - column);
  add_panel(left, panel.data(), rows, depth, edge.data(), strip_columns);
  copy(edge.data(), strip_columns, sums + column, columns, rows, columns - column);
}

}  // namespace tilewright::sim::npu
