// The functions that `ascend.vector` may name. `a` and `b` are its sources, and `x` and `y` its scalars.
#pragma once

#include <array>
#include <string_view>

namespace tilewright::ascend {

enum class Form : uint8_t {
  // Element by element, over operands of one count and one type. These two may work exactly in place.
  unary,
  // The second operand is `b` or `x`. With {expand} "rows", `b` has one value for each row of the destination, and
  // with "columns" it is one row that all rows share. With {blocks} too, each row has 32 bytes, repeated along it.
  binary,
  special,  // As its comment says.
};

enum class Numbers : uint8_t { any, arithmetic, floats, integers };  // `arithmetic` is floats, int16 and int32.

struct Function {
  std::string_view name;
  Form form = Form::special;
  Numbers numbers = Numbers::any;
  int sources = 1;  // The most that it takes.
  int scalars = 0;
  bool reads_destination = false;
  bool allows_overlap = true;  // Of the destination with a source, if both start at one address.
  // Its scalars are an instruction's own counts and strides, so it touches only parts of operands that have no gaps.
  bool goes_by_repeats = false;
};

inline constexpr auto functions = [] {
  using enum Form;
  using enum Numbers;
  return std::to_array<Function>({
      // clang-format off
      {"add", binary, arithmetic, 2, 1}, {"subtract", binary, arithmetic, 2, 1}, {"multiply", binary, arithmetic, 2, 1},
      {"divide", binary, floats, 2, 1}, {"maximum", binary, arithmetic, 2, 1}, {"minimum", binary, arithmetic, 2, 1},
      {"bit_and", binary, integers, 2, 1}, {"bit_or", binary, integers, 2, 1}, {"bit_xor", binary, integers, 2, 1},
      {"shift_left", binary, integers, 2, 1}, {"shift_right", binary, integers, 2, 1},
      {"pow", binary, floats, 2, 1, false, false},
      {"leaky_relu", binary, floats, 1, 1},       // a < 0 ? a x : a
      {"multiply_add", binary, floats, 2, 1, true},  // destination + a b
      {"exp", unary, floats}, {"log", unary, floats}, {"sqrt", unary, floats}, {"rsqrt", unary, floats},
      {"reciprocal", unary, floats}, {"abs", unary, arithmetic}, {"relu", unary, arithmetic},
      {"bit_not", unary, integers}, {"round_even", unary, floats}, {"sigmoid", unary, floats},
      {"silu", unary, floats}, {"sin", unary, floats, 1, 0, false, false}, {"cos", unary, floats, 1, 0, false, false},
      {"fill", special, any, 0, 1},
      {"sequence", special, arithmetic, 0, 2},  // x, x + y, x + 2 y, ...
      {"cast", special, any},  // {rounding}: "even", "away", "floor", "ceil", "trunc" or "odd". Integers saturate.
      {"broadcast", special, any, 1, 0, false, false},  // {expand}, as above, of `a`.
      {"transpose", special, any},
      // {combiner, axis, clear}. Axis 1 joins each row of `a`, and axis 0 each column. Unless `clear`, the old value counts.
      {"reduce", special, arithmetic},
      // {mode}: "EQ", "NE", "LT", "LE", "GT" or "GE" of `a` with `b` or `x`. One bit for each element, lowest first.
      {"compare", special, arithmetic, 2, 1},
      // Sources: bits, then the values where a bit is 1, then those where it is 0, or `x`. With {repeats_mask}, each
      // 256 bytes of values take the first bits again.
      {"select", special, any, 3, 1},
      {"gather", special, any, 2, 1, false, false},  // a at the offsets b + x: of bytes, or with {by_index} of elements.
      // Of each four elements of `a`, those whose bit of {pattern} is set, packed at the destination's start.
      {"compress", special, any},
      // The first x of `a`, descending, as (value, index) pairs of a's type, as many as the destination holds.
      {"sort", special, floats, 1, 1, false, false},
      // Each 32 of `a`, descending, as 8-byte records of the value and its uint32 from `b`.
      {"sort32", special, floats, 2, 0, false, false},
      {"merge", special, floats, 4, 0, false, false},  // Two to four descending lists of pairs.
      // {combiner, results}, with the scalars of `ReduceScalar`. A repeat is eight blocks of `a`, whose first `mask`
      // elements count. Its results are one for each of its "blocks", or for all of it a "value", a uint32 "index", or
      // both in a's width, as "value_index" or "index_value". The first of equals wins. A block with no element that
      // counts has a meaningless result.
      {"reduce_repeats", special, floats, 1, 5, false, true, true},
      // The blocks of `a` at the byte offsets `b`, eight to a repeat. The scalars are the repeats, and then how many
      // blocks apart the destination has the blocks of a repeat, and its repeats.
      {"gather_blocks", special, any, 2, 3, false, false, true},
      // clang-format on
  });
}();

inline constexpr int most_repeats = 255;
inline constexpr int blocks_per_repeat = 8;

// The source's strides count blocks, and the destination's the results of one repeat.
enum ReduceScalar : uint8_t {
  reduce_count,
  reduce_mask,
  reduce_result_stride,
  reduce_block_stride,
  reduce_repeat_stride
};

// How many elements of `size` bytes those results take.
constexpr int results_per_repeat(std::string_view results, int size) {
  return results == "blocks" ? blocks_per_repeat : results == "value" ? 1 : results == "index" ? 4 / size : 2;
}

constexpr const Function* find_function(std::string_view name) {
  for (const Function& function : functions) {
    if (function.name == name) return &function;
  }
  return nullptr;
}

}  // namespace tilewright::ascend
