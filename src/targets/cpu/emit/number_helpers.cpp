// Conversions and arithmetic that C lacks or leaves undefined. The conversions have no branches that the C compiler
// cannot turn into selections, so loops over them vectorise and give the same bits as scalar code.
#include "targets/cpu/emit/library.h"

namespace tilewright::cpu {

const std::string_view number_helpers = R"c(
#define tw_bits_of_@(value) ((union { $T number; $U bits; }){.number = (value)}.bits)

#define tw_bits_as_@(value) ((union { $U bits; $T number; }){.bits = (value)}.number)

// Of a finite magnitude with `mantissa` stored bits and an exponent of this `bias`.
TW_INLINE float tw_widen(int magnitude, int mantissa, int bias) {
  const int bits = (magnitude << (23 - mantissa)) + ((127 - bias) << 23);
  const float subnormal = tw_bits_as_float32(bits + (1 << 23)) - tw_bits_as_float32((128 - bias) << 23);
  return magnitude < 1 << mantissa ? subnormal : tw_bits_as_float32(bits);
}

// The nearest such magnitude, with ties to even, but at most `largest`. Adding `unit` rounds a subnormal.
TW_INLINE int tw_narrow(float value, int mantissa, int bias, int largest, int not_a_number) {
  const int bits = tw_bits_of_float32(value) & 0x7fffffff;
  const int unit = (151 - bias - mantissa) << 23;
  const int subnormal = tw_bits_of_float32(tw_bits_as_float32(bits) + tw_bits_as_float32(unit)) - unit;
  const int half = (1 << (22 - mantissa)) - 1 + (bits >> (23 - mantissa) & 1);
  const int normal = (bits - ((127 - bias) << 23) + half) >> (23 - mantissa);
  const int magnitude = bits < (128 - bias) << 23 ? subnormal : normal;
  return bits > 0x7f800000 ? not_a_number : magnitude < largest ? magnitude : largest;
}

TW_INLINE float tw_from_float16(unsigned short bits) {
  const int magnitude = bits & 0x7fff;
  const int finite = tw_bits_of_float32(tw_widen(magnitude, 10, 15));
  return tw_bits_as_float32((magnitude < 0x7c00 ? finite : finite | 0x7f800000) | (bits & 0x8000u) << 16);
}

TW_INLINE unsigned short tw_to_float16(float value) {
  return tw_narrow(value, 10, 15, 0x7c00, 0x7e00) | (tw_bits_of_float32(value) >> 16 & 0x8000);
}

// C compilers do not find the processor's own conversions of float16 by themselves.
static inline void tw_row_from_float16(float *to, const unsigned short *from, int count) {
  int j = 0;
#if defined(__F16C__) && !defined(__clang__)
  typedef short halves __attribute__((vector_size(16), aligned(1)));
  typedef float floats __attribute__((vector_size(32), aligned(1)));
  for (; j + 8 <= count; j += 8) *(floats *)(to + j) = __builtin_ia32_vcvtph2ps256(*(const halves *)(from + j));
#elif defined(__F16C__) || defined(__aarch64__)
  for (; j < count; ++j) to[j] = ((const __fp16 *)from)[j];
#endif
  for (; j < count; ++j) to[j] = tw_from_float16(from[j]);
}

static inline void tw_row_to_float16(unsigned short *to, const float *from, int count) {
  int j = 0;
#if defined(__F16C__)
  typedef short halves __attribute__((vector_size(16), aligned(1)));
  typedef float floats __attribute__((vector_size(32), aligned(1)));
  for (; j + 8 <= count; j += 8) *(halves *)(to + j) = __builtin_ia32_vcvtps2ph256(*(const floats *)(from + j), 0);
#elif defined(__aarch64__)
  for (; j < count; ++j) ((__fp16 *)to)[j] = from[j];
#endif
  for (; j < count; ++j) to[j] = tw_to_float16(from[j]);
}

TW_INLINE float tw_from_bfloat16(unsigned short bits) { return tw_bits_as_float32((unsigned)bits << 16); }

TW_INLINE unsigned short tw_to_bfloat16(float value) {
  const unsigned bits = tw_bits_of_float32(value);
  return (value == value ? bits + 0x7fff + (bits >> 16 & 1) : 0x7fc00000) >> 16;
}

TW_INLINE float tw_from_float8_e4m3fn(unsigned char bits) {
  const int magnitude = bits & 0x7f;
  const int finite = tw_bits_of_float32(tw_widen(magnitude, 3, 7));
  return tw_bits_as_float32((magnitude < 0x7f ? finite : 0x7fc00000) | (bits & 0x80u) << 24);
}

TW_INLINE unsigned char tw_to_float8_e4m3fn(float value) {
  return tw_narrow(value, 3, 7, 0x7e, 0x7f) | (tw_bits_of_float32(value) >> 24 & 0x80);
}

TW_INLINE float tw_from_float8_e5m2(unsigned char bits) { return tw_from_float16(bits << 8); }

TW_INLINE unsigned char tw_to_float8_e5m2(float value) {
  return tw_narrow(value, 2, 15, 0x7b, 0x7f) | (tw_bits_of_float32(value) >> 24 & 0x80);
}

TW_INLINE float tw_from_float8_e8m0fnu(unsigned char bits) {
  return tw_bits_as_float32(bits == 0xff ? 0x7fc00000 : bits == 0 ? 0x400000 : bits << 23);
}

// There is no sign and no mantissa to make even: a tie goes up.
TW_INLINE unsigned char tw_to_float8_e8m0fnu(float value) {
  const unsigned bits = tw_bits_of_float32(value) & 0x7fffffff;
  const unsigned exponent = bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
  return bits > 0x7f800000 ? 0xff : exponent < 0xfe ? exponent : 0xfe;
}

TW_INLINE float tw_from_float4_e2m1fn(unsigned char bits) {
  return tw_bits_as_float32(tw_bits_of_float32(tw_widen(bits & 7, 1, 1)) | (bits & 8u) << 28);
}

TW_INLINE unsigned char tw_to_float4_e2m1fn(float value) {
  return tw_narrow(value, 1, 1, 7, 7) | (value == value ? tw_bits_of_float32(value) >> 28 & 8 : 0);
}

// Rounds to a float with an odd last bit unless it is exact, so that rounding that again is not rounding twice.
TW_INLINE float tw_sticky_float64(double value) {
  const float nearest = value;
  const unsigned toward_zero = tw_bits_of_float32(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(value));
  return nearest == value || value != value ? nearest : tw_bits_as_float32(toward_zero | 1);
}

TW_INLINE float tw_sticky_uint64(unsigned long value) {
  return tw_sticky_float64(value >> 53 ? (value & ~0x7fful) | ((value & 0x7ff) != 0) << 11 : value);
}

TW_INLINE float tw_sticky_int64(long value) {
  return value < 0 ? -tw_sticky_uint64(-(unsigned long)value) : tw_sticky_uint64(value);
}

// Truncates. `limit` is one more than `highest`.
#define tw_saturate(type, value, lowest, highest, limit) \
  ({ const __typeof__(value) exact_ = (value); \
     const type inside_ = (type)(exact_ > (lowest) ? exact_ < (limit) ? exact_ : 0 : exact_ == exact_ ? (lowest) : 0); \
     exact_ >= (limit) ? (type)(highest) : inside_; })

TW_INLINE signed char tw_wrap_int4(int value) { return ((value & 15) ^ 8) - 8; }

TW_INLINE unsigned char tw_load_nibble(const void *bytes, long index) {
  return ((const unsigned char *)bytes)[index >> 1] >> (index & 1) * 4 & 15;
}

TW_INLINE void tw_store_nibble(void *bytes, long index, int value) {
  unsigned char *byte = (unsigned char *)bytes + (index >> 1);
  *byte = index & 1 ? (*byte & 15) | value << 4 : (*byte & 0xf0) | (value & 15);
}

// Another block may be writing the other half of the byte. Flipping bits leaves that half alone.
static inline void tw_store_tensor_nibble(void *bytes, long index, int value) {
  unsigned char *byte = (unsigned char *)bytes + (index >> 1);
  const int shift = (index & 1) * 4;
  const unsigned char flipped = (__atomic_load_n(byte, __ATOMIC_RELAXED) ^ value << shift) & 15 << shift;
  if (flipped) __atomic_fetch_xor(byte, flipped, __ATOMIC_RELAXED);
}

// Dividing by 0 gives 0, and the lowest integer divided by -1 wraps.
TW_INLINE $T tw_truncate_divide_@($T a, $T b) { return b == 0 ? 0 : b < 0 && b == ($T)-1 ? -a : a / b; }

TW_INLINE $T tw_truncate_modulo_@($T a, $T b) { return b == 0 || (b < 0 && b == ($T)-1) ? 0 : a % b; }

TW_INLINE $T tw_floor_divide_@($T a, $T b) {
  const $T rest = tw_truncate_modulo_@(a, b);
  return tw_truncate_divide_@(a, b) - (rest != 0 && (rest < 0) != (b < 0));
}

TW_INLINE $T tw_floor_modulo_@($T a, $T b) {
  const $T rest = tw_truncate_modulo_@(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

TW_INLINE $T tw_minimum_@($T a, $T b) {
  const $T lower = b < a ? b : a;
  return a == a ? lower : b;
}

TW_INLINE $T tw_maximum_@($T a, $T b) {
  const $T higher = b > a ? b : a;
  return a == a ? higher : b;
}

TW_INLINE $T tw_minimum_nan_@($T a, $T b) {
  const $T lower = b < a ? b : a;
  return b == b ? lower : b;
}

TW_INLINE $T tw_maximum_nan_@($T a, $T b) {
  const $T higher = b > a ? b : a;
  return b == b ? higher : b;
}

TW_INLINE $T tw_abs_@($T value) { return value < 0 ? -value : value; }

TW_INLINE int tw_popcount_@($T value) { return __builtin_popcountl(value & ~0ul >> (64 - $B)); }

TW_INLINE int tw_count_leading_zeros_@($T value) {
  return value == 0 ? $B : __builtin_clzl((unsigned long)value << (64 - $B));
}

TW_INLINE $T tw_multiply_high_@($T a, $T b) { return (__int128)a * b >> $B; }

// Writes to standard output at once, as Python's own buffer is not C's.
static void tw_print(const char *pattern, ...) {
  int vdprintf(int, const char *, __builtin_va_list);
  __builtin_va_list values;
  __builtin_va_start(values, pattern);
  vdprintf(1, pattern, values);
  __builtin_va_end(values);
}

// Takes one of the IR's roundings: nearest, toward zero, up or down.
static inline void tw_set_rounding(int rounding) {
  int fesetround(int);
#ifdef __x86_64__
  static const int modes[] = {0, 0xc00, 0x800, 0x400};
#else
  static const int modes[] = {0, 0xc00000, 0x400000, 0x800000};
#endif
  fesetround(modes[rounding]);
}

// The volatile accesses keep the arithmetic between the two changes of mode.
static $T tw_directed_@(char operation, volatile $T a, volatile $T b, volatile $T c, int rounding) {
  tw_set_rounding(rounding);
  volatile $T result = operation == '+' ? a + b : operation == '-' ? a - b : operation == '*' ? a * b
                     : operation == '/' ? a / b : operation == 's' ? __builtin_sqrt$f(a) : __builtin_fma$f(a, b, c);
  tw_set_rounding(0);
  return result;
}

static $T tw_directed_cast_@(volatile long double value, int rounding) {
  tw_set_rounding(rounding);
  volatile $T result = value;
  tw_set_rounding(0);
  return result;
}

// The nearest narrow float, moved one step if it lies on the wrong side.
static inline $T tw_directed_to_@(float value, int rounding) {
  const $T nearest = tw_to_@(value);
  const float magnitude = __builtin_fabsf(tw_from_@(nearest));
  if (rounding == (value < 0 ? 3 : 2)) {
    return nearest + (magnitude < __builtin_fabsf(value) && nearest != tw_to_@(value * __builtin_inff()));
  }
  return nearest - (magnitude > __builtin_fabsf(value) && nearest != 0);
}

// Adds random bits to the `dropped` bits that the narrow type has no room for, and truncates.
static inline $T tw_stochastic_to_@(float value, unsigned random, int dropped) {
  const $T inner = tw_directed_to_@(value, 1), outer = tw_directed_to_@(value, value < 0 ? 3 : 2);
  const double step = (double)tw_from_@(outer) - tw_from_@(inner);
  const double noise = (double)(random & ((1u << dropped) - 1)) / (1u << dropped);
  return inner != outer && (value - (double)tw_from_@(inner)) / step + noise >= 1 ? outer : inner;
}
)c";

}  // namespace tilewright::cpu
