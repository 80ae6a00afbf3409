// The helpers of emitted code. A source holds only those that it calls.
#include <array>

#include "targets/ascend/emit/writer.h"

namespace tilewright::ascend {
namespace {

// `$` stands for the qualifiers, which differ between the scalar unit and SIMT threads.
struct Helper {
  std::string_view name;
  std::string_view text;
};

// Each comes after those that it calls.
constexpr auto device_helpers = std::to_array<Helper>({
    {"minimum", "template <typename T>\n$ T minimum(T a, T b) { return a < b || b != b ? a : b; }"},
    {"maximum", "template <typename T>\n$ T maximum(T a, T b) { return a > b || b != b ? a : b; }"},
    {"floor_divide", R"(template <typename T>
$ T floor_divide(T a, T b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); })"},
    {"floor_modulo", "template <typename T>\n$ T floor_modulo(T a, T b) { return a - floor_divide<T>(a, b) * b; }"},
    {"magnitude", R"($ float magnitude(float x) {
  return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, x) & 0x7FFFFFFFu);
})"},
    {"float_isnan", "$ bool float_isnan(float x) { return x != x; }"},
    {"float_isinf", "$ bool float_isinf(float x) { return magnitude(x) == __builtin_inff(); }"},
    {"float_isfinite", "$ bool float_isfinite(float x) { return magnitude(x) < __builtin_inff(); }"},
    {"float_minimum_nan", "$ float float_minimum_nan(float a, float b) { return a < b || a != a ? a : b; }"},
    {"float_maximum_nan", "$ float float_maximum_nan(float a, float b) { return a > b || a != a ? a : b; }"},
    {"saturate", R"(template <typename T>
$ T saturate(float x) {
  constexpr bool is_signed = T(-1) < 0;
  constexpr T highest = T(~uint64_t(0) >> (64 - 8 * sizeof(T) + is_signed));
  constexpr float limit = 2 * float(int64_t(highest / 4 + 1)) * 2;
  if (x != x || (!is_signed && x <= 0)) return 0;
  return x >= limit ? highest : x <= -limit ? T(~highest) : x >= 0x1p63f ? T(int64_t(x / 2)) * 2 : T(int64_t(x));
})"},
    {"from_bfloat16",
     "$ float from_bfloat16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }"},
    {"to_bfloat16", R"($ uint16_t to_bfloat16(float x) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
})"},
    {"from_float8", R"(template <int Mantissa, int Bias>
$ float from_float8(uint8_t bits) {
  const int32_t rest = bits & 0x7F;
  const float size = rest >> Mantissa == 0 ? float(rest) / float(1 << (Bias + Mantissa - 1))
                                           : __builtin_bit_cast(float, (rest << (23 - Mantissa)) + ((127 - Bias) << 23));
  return bits & 0x80 ? -size : size;
})"},
    {"to_float8", R"(// To nearest-even, saturating. Adding a power of two rounds a subnormal into the low bits.
template <int Mantissa, int Bias, int Largest>
$ uint8_t to_float8(float x) {
  constexpr int dropped = 23 - Mantissa;
  const int32_t bits = __builtin_bit_cast(int32_t, magnitude(x)) - ((127 - Bias) << 23);
  const int32_t rest = bits < 1 << 23
                           ? __builtin_bit_cast(int32_t, magnitude(x) + float(1 << (dropped + 1 - Bias))) & 0xFF
                           : (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return x != x ? 0x7F : (__builtin_bit_cast(uint32_t, x) >> 24 & 0x80) | (rest < Largest ? rest : Largest);
})"},
    {"from_float8_e4m3fn", R"($ float from_float8_e4m3fn(uint8_t bits) {
  return (bits & 0x7F) == 0x7F ? __builtin_nanf("") : from_float8<3, 7>(bits);
})"},
    {"from_float8_e5m2",
     "$ float from_float8_e5m2(uint8_t bits) { return __builtin_bit_cast(half, uint16_t(bits << 8)); }"},
    {"from_float8_e8m0fnu", R"($ float from_float8_e8m0fnu(uint8_t bits) {
  return __builtin_bit_cast(float, uint32_t(bits) << 23 | (bits == 0 || bits == 0xFF ? 1u << 22 : 0u));
})"},
    {"to_float8_e4m3fn", "$ uint8_t to_float8_e4m3fn(float x) { return to_float8<3, 7, 0x7E>(x); }"},
    {"to_float8_e5m2", "$ uint8_t to_float8_e5m2(float x) { return to_float8<2, 15, 0x7B>(x); }"},
    {"flush", "$ void flush() {\n  dcci((__gm__ void*)0, ENTIRE_DATA_CACHE);\n  dsb(DSB_DDR);\n}"},
    {"load_through", R"(// Past the cache, whose lines other cores may share.
template <typename T>
$ T load_through(__gm__ T* place) {
#if defined(__CPU_SIM)
  return *place;
#else
  using Bits = std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  return __builtin_bit_cast(T, Bits(ld_dev((__gm__ Bits*)place, 0)));
#endif
})"},
    {"store_through", R"(template <typename T, typename Value>
$ void store_through(__gm__ T* place, Value value) {
#if defined(__CPU_SIM)
  *place = value;
#else
  using Bits = std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  st_dev(__builtin_bit_cast(Bits, T(value)), (__gm__ Bits*)place, 0);
#endif
})"},
    {"at", R"(template <typename T>
$ __ubuf__ T* at(int32_t address) {
#if defined(__CPU_SIM)
  return (T*)(pto::NPUMemoryModel::Instance().GetUBBase() + address);
#else
  return (__ubuf__ T*)uint64_t(address);
#endif
})"},
    {"placed", R"(template <typename Tile>
$ Tile placed(int32_t address, int32_t rows, int32_t columns) {
  Tile tile(rows, columns);
  pto::TASSIGN(tile, address);
  return tile;
})"},
    {"ub", R"(template <typename T, int Rows, int Pitch, pto::BLayout Order = pto::BLayout::RowMajor>
$ auto ub(int32_t address, int32_t rows = Rows, int32_t columns = Pitch) {
  return placed<pto::Tile<pto::TileType::Vec, T, Rows, Pitch, Order, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"l1", R"(// In blocks of 32 bytes of columns. Read as `Transposed`, the same bytes are the transpose.
template <typename T, int Rows, int Columns, bool Transposed = false>
$ auto l1(int32_t address, int32_t rows = Rows, int32_t columns = Columns) {
  return placed<pto::Tile<pto::TileType::Mat, T, Rows, Columns, Transposed ? pto::BLayout::RowMajor : pto::BLayout::ColMajor,
                          pto::DYNAMIC, pto::DYNAMIC, Transposed ? pto::SLayout::ColMajor : pto::SLayout::RowMajor>>(
      address, rows, columns);
})"},
    {"l0a", R"(template <typename T, int Rows, int Columns>
$ auto l0a(int32_t address, int32_t rows = Rows, int32_t columns = Columns) {
  return placed<pto::TileLeft<T, Rows, Columns, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"l0b", R"(template <typename T, int Rows, int Columns>
$ auto l0b(int32_t address, int32_t rows = Rows, int32_t columns = Columns) {
  return placed<pto::TileRight<T, Rows, Columns, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"l0a_compact", R"(// A load into one of these moves only the valid part.
template <typename T, int Rows, int Columns>
$ auto l0a_compact(int32_t address, int32_t rows, int32_t columns) {
  return placed<pto::TileLeftCompact<T, Rows, Columns, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"l0b_compact", R"(template <typename T, int Rows, int Columns>
$ auto l0b_compact(int32_t address, int32_t rows, int32_t columns) {
  return placed<pto::TileRightCompact<T, Rows, Columns, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"l0c", R"(template <typename T, int Rows, int Columns>
$ auto l0c(int32_t address, int32_t rows = Rows, int32_t columns = Columns) {
  return placed<pto::TileAcc<T, Rows, Columns, pto::DYNAMIC, pto::DYNAMIC>>(address, rows, columns);
})"},
    {"scales", R"(// Rows of the left operand by bytes of scales, or for the right operand the transpose.
template <pto::TileType Memory, int Rows, int Bytes, bool IsRight>
$ auto scales(int32_t address, int32_t rows = Rows, int32_t bytes = Bytes) {
  return placed<pto::Tile<Memory, float8_e8m0_t, IsRight ? Bytes : Rows, IsRight ? Rows : Bytes,
                          IsRight ? pto::BLayout::ColMajor : pto::BLayout::RowMajor, pto::DYNAMIC, pto::DYNAMIC,
                          IsRight ? pto::SLayout::ColMajor : pto::SLayout::RowMajor, pto::TileConfig::fractalMxSize,
                          pto::PadValue::Null, Memory == pto::TileType::Mat ? pto::CompactMode::Null : pto::CompactMode::Normal>>(
      address, IsRight ? bytes : rows, IsRight ? rows : bytes);
})"},
    {"load_scales", R"(template <int Rows, int Bytes, bool Transposed>
$ void load_scales(int32_t address, __gm__ void* start, int32_t rows, int32_t bytes, int64_t pitch) {
  using Shape = pto::Shape<1, 1, pto::DYNAMIC, pto::DYNAMIC, 2>;
  using Stride = pto::Stride<1, 1, pto::DYNAMIC, 2, 1>;
  pto::GlobalTensor<float8_e8m0_t, Shape, Stride, Transposed ? pto::Layout::MX_A_DN : pto::Layout::MX_A_ND> from(
      (__gm__ float8_e8m0_t*)start, Transposed ? Shape(bytes / 2, rows) : Shape(rows, bytes / 2), Stride(pitch));
  auto to = scales<pto::TileType::Mat, Rows, Bytes, false>(address, rows, bytes);
  pto::TLOAD(to, from);
})"},
    {"gm", R"(template <typename T, pto::Layout Order = pto::Layout::ND>
$ auto gm(__gm__ void* start, int64_t rows, int64_t columns, int64_t pitch) {
  using Shape = pto::Shape<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>;
  using Stride = pto::Stride<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>;
  return pto::GlobalTensor<T, Shape, Stride, Order>((__gm__ T*)start, Shape(rows, columns),
                                                    Order == pto::Layout::ND ? Stride(pitch, 1) : Stride(1, pitch));
})"},
    {"pad",
     R"(// Fills what lies outside the first rows and columns. A vector instruction starts only on a block of 32 bytes.
template <typename T, int Pitch>
$ void pad(int32_t address, int32_t rows, int32_t columns, int32_t all_rows, int32_t all_columns, T value) {
  if (rows >= all_rows && columns >= all_columns) return;
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int16_t>;
  const T copies[2] = {value, value};
  const Lane bits = *(const Lane*)copies;
  const bool has_lanes = sizeof(T) <= 4 && all_columns * sizeof(T) % sizeof(Lane) == 0;
  pipe_barrier(PIPE_ALL);
  for (int32_t row = 0; row < all_rows; ++row, address += Pitch * sizeof(T)) {
    int32_t column = row < rows ? columns : 0;
    for (; column < all_columns && (column * sizeof(T) % 32 != 0 || !has_lanes); ++column) at<T>(address)[column] = value;
    if (column >= all_columns) continue;
    auto rest = ub<Lane, 1, Pitch * sizeof(T) / sizeof(Lane)>(address + column * sizeof(T), 1,
                                                              (all_columns - column) * sizeof(T) / sizeof(Lane));
    pto::TEXPANDS(rest, bits);
  }
  pipe_barrier(PIPE_ALL);
})"},
    {"clear_l1", R"(template <int Rows, int Pitch>
$ void clear_l1(int32_t address, int32_t blocks) {
  for (int32_t block = 0; block < blocks; ++block) {
    auto rows = l1<half, 1, 16 * Rows>(address + block * Pitch * 32);
    pto::TEXPANDS(rows, half(0));
  }
  pipe_barrier(PIPE_MTE2);
})"},
    {"clear_l1_blocks", R"(// Clears `runs` runs of `count` blocks of 32 bytes, which start `pitch` blocks apart.
$ void clear_l1_blocks(int32_t address, int32_t pitch, int32_t count, int32_t runs) {
  for (int32_t run = 0; run < runs; ++run) {
    for (int32_t block = 0; block < count; block += block + 16 <= count ? 16 : 1) {
      auto sixteen = l1<half, 1, 256>(address + (run * pitch + block) * 32);
      auto one = l1<half, 1, 16>(address + (run * pitch + block) * 32);
      block + 16 <= count ? pto::TEXPANDS(sixteen, half(0)) : pto::TEXPANDS(one, half(0));
    }
  }
  pipe_barrier(PIPE_MTE2);
})"},
    {"reduce_repeats",
     R"(// `Sign` is 0 for sums, 1 for maxima and -1 for minima. A repeat has `Results` elements: eight are one for each block,
// and fewer have the value and the index of all of it at the given places, unless those are negative.
template <int Sign, int Results, int ValuePlace, int IndexPlace, typename T>
$ void reduce_repeats(__ubuf__ T* out, __ubuf__ T* values, int32_t repeats, int32_t mask, int32_t result_stride,
                      int32_t block_stride, int32_t repeat_stride) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  constexpr int32_t block = 32 / sizeof(T), part = Results == 8 ? block : 8 * block;
  for (int32_t repeat = 0; repeat < repeats; ++repeat, out += result_stride * Results, values += repeat_stride * block) {
    float joined[8] = {};
    int32_t best = 0;
    for (int32_t index = 0; index < mask; ++index) {
      const float value = float(values[index / block * block_stride * block + index % block]);
      float& held = joined[index / part];
      if (index % part == 0 || (Sign != 0 && held == held && !(Sign * value <= Sign * held))) {
        held = value, best = index;
      } else if (Sign == 0) {
        held += value;
      }
    }
    for (int32_t index = 0; ValuePlace >= 0 && index * part < mask; ++index) out[ValuePlace + index] = T(joined[index]);
    if (IndexPlace >= 0) out[IndexPlace] = __builtin_bit_cast(T, Bits(best));
    if (ValuePlace < 0 && Results == 2) out[1] = T(0.0f);
  }
})"},
    {"sort", R"(// Keeps the best `pairs` by insertion. Ties go to the lower index.
template <typename T>
$ void sort(__ubuf__ T* out, int32_t pairs, __ubuf__ T* values, int32_t length, int32_t count) {
  for (int32_t index = 0; index < length; ++index) {
    const float value = index < count ? float(values[index]) : -__builtin_inff();
    int32_t place = index < pairs ? index : pairs;
    for (; place > 0 && float(out[2 * place - 2]) < value; --place) {
      if (place < pairs) out[2 * place] = out[2 * place - 2], out[2 * place + 1] = out[2 * place - 1];
    }
    if (place < pairs) out[2 * place] = T(value), out[2 * place + 1] = T(float(index));
  }
})"},
    {"merge",
     R"(// Merges a descending list of pairs into the `held` that are there, from the back. Returns how many there are then.
template <typename T>
$ int32_t merge(__ubuf__ T* out, int32_t held, __ubuf__ T* list, int32_t pairs) {
  for (int32_t old = held, added = pairs; added > 0;) {
    __ubuf__ T* to = out + 2 * (old + added - 1);
    const bool is_old = old > 0 && float(out[2 * old - 2]) < float(list[2 * added - 2]);
    __ubuf__ T* from = is_old ? out + 2 * --old : list + 2 * --added;
    to[0] = from[0], to[1] = from[1];
  }
  return held + pairs;
})"},
});

bool calls(std::string_view code, std::string_view name) {
  for (size_t found = code.find(name); found != std::string::npos; found = code.find(name, found + 1)) {
    const char before = found == 0 ? ' ' : code[found - 1];
    const std::string_view after = code.substr(found + name.size(), 1);
    if (before != '_' && std::isalnum(before) == 0 && (after == "(" || after == "<")) return true;
  }
  return false;
}

std::string helper_namespace(std::string_view code, std::string_view space, std::string_view qualifiers) {
  std::string text;
  for (auto helper = device_helpers.rbegin(); helper != device_helpers.rend(); ++helper) {
    if (!calls(code, format("{}::{}", space, helper->name)) && !calls(text, helper->name)) continue;
    std::string definition(helper->text);
    text.insert(0, definition.replace(definition.find('$'), 1, qualifiers) + "\n");
  }
  return text.empty() ? "" : format("namespace {0} {{\n{1}}}  // namespace {0}\n\n", space, text);
}

}  // namespace

std::string prelude_for(std::string_view code) {
  const bool has_threads = code.find("__simt_vf__") != std::string::npos;
  return format(
      "#include <cstdint>\n#include <acl/acl.h>\n#include <pto/pto-inst.hpp>\n#include <runtime/rt_ffts.h>\n{}\n{}{}",
      has_threads ? "#include <simt_api/asc_simt.h>\n" : "", helper_namespace(code, "tw", "AICORE inline"),
      helper_namespace(code, "tw_simt", "__simt_callee__ AICORE inline"));
}

}  // namespace tilewright::ascend
