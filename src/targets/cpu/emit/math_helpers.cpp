// The float32 functions that kernels spend their time in, written so that loops over them vectorise. They are
// within 3 units in the last place, and handle infinities, NaN and subnormals. Other functions come from libm.
#include "targets/cpu/emit/library.h"

namespace tilewright::cpu {

const std::string_view math_helpers = R"c(
#if defined(__FMA__) || defined(__aarch64__)
#define tw_multiply_add(a, b, c) __builtin_fmaf(a, b, c)
#else
#define tw_multiply_add(a, b, c) ((a) * (b) + (c))
#endif

// The compiler cannot know the value of a weak array. It does assume that of a weak scalar.
__attribute__((weak, visibility("hidden"))) const float tw_unknown_zero[1] = {0};

// NaN passes through. Given the limits, gcc works out the caller's result at each, and blends where it could clamp.
TW_INLINE float tw_clamp(float x, float low, float high) {
  low += tw_unknown_zero[0];
  high += tw_unknown_zero[0];
  const float raised = low > x ? low : x;
  return high < raised ? high : raised;
}

// Added to a small float, this rounds it to an integer, which is then in the low bits of the sum.
#define tw_rounder 0x1.8p23f

// x * 2^n, for `shifted` = n + the rounder and n from -254 to 254. Two factors reach subnormals and infinity.
TW_INLINE float tw_scale(float x, float shifted) {
  const int exponents = tw_bits_of_float32(shifted) - (tw_bits_of_float32(tw_rounder) - 254);
  return x * tw_bits_as_float32(exponents >> 1 << 23) * tw_bits_as_float32((exponents - (exponents >> 1)) << 23);
}

// (e^r - 1 - r) / r^2 by its Taylor series, for |r| up to ln(2) / 2.
TW_INLINE float tw_exp_tail(float r) {
  float sum = tw_multiply_add(r, 1.0f / 5040, 1.0f / 720);
  sum = tw_multiply_add(r, sum, 1.0f / 120);
  sum = tw_multiply_add(r, sum, 1.0f / 24);
  sum = tw_multiply_add(r, sum, 1.0f / 6);
  return tw_multiply_add(r, sum, 0.5f);
}

TW_INLINE float tw_exp_reduced(float r) { return tw_multiply_add(r, tw_multiply_add(r, tw_exp_tail(r), 1), 1); }

// x - n ln(2). The first constant is short, so its product is exact.
TW_INLINE float tw_less_octaves(float x, float n) {
  return tw_multiply_add(n, -0x1.7f7d1cp-20f, tw_multiply_add(n, -0x1.62e4p-1f, x));
}

// Rounded once from a double that is good to 50 bits. So the simulator, and a reference in float64, get the same bits.
TW_INLINE float tw_exp(float x) {
  const double wide = tw_clamp(x, -176, 90), shifted = wide * 0x1.71547652b82fep0 + 0x1.8p52, n = shifted - 0x1.8p52;
  const double r = wide - n * 0x1.62e42fee00000p-1 - n * 0x1.a39ef35793c76p-33, r2 = r * r, r4 = r2 * r2;
  const double low = 1.0 / 2 + r * (1.0 / 6) + r2 * (1.0 / 24 + r * (1.0 / 120));
  const double middle = 1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  const double high = 1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600);
  const double sum = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
  return sum * tw_bits_as_float64((tw_bits_of_float64(shifted) + 1023) << 52);
}

TW_INLINE float tw_fast_exp(float x) {
  x = tw_clamp(x, -176, 90);
  const float shifted = tw_multiply_add(x, 0x1.715476p0f, tw_rounder);
  return tw_scale(tw_exp_reduced(tw_less_octaves(x, shifted - tw_rounder)), shifted);
}

// The polynomial is a minimax fit to 2^r for |r| up to 1/2.
TW_INLINE float tw_exp2(float x) {
  x = tw_clamp(x, -254, 130);
  const float shifted = x + tw_rounder, r = x - (shifted - tw_rounder);
  float sum = tw_multiply_add(r, 0x1.41fbbap-13f, 0x1.5f3e54p-10f);
  sum = tw_multiply_add(r, sum, 0x1.3b2d4cp-7f);
  sum = tw_multiply_add(r, sum, 0x1.c6aee8p-5f);
  sum = tw_multiply_add(r, sum, 0x1.ebfbdcp-3f);
  sum = tw_multiply_add(r, sum, 0x1.62e430p-1f);
  return tw_scale(tw_multiply_add(r, sum, 1), shifted);
}

TW_INLINE float tw_exp10(float x) {
  x = tw_clamp(x, -76.4f, 39);
  const float shifted = tw_multiply_add(x, 0x1.a934fp1f, tw_rounder), n = shifted - tw_rounder;
  const float r = tw_multiply_add(n, -0x1.3509f8p-18f, tw_multiply_add(n, -0x1.344p-2f, x));
  return tw_scale(tw_exp_reduced(r * 0x1.26bb1cp1f), shifted);
}

// With e^x = 2^n (1 + m), half of the result is (2^n / 2) m + (2^n / 2 - 1 / 2), which cannot overflow early.
TW_INLINE float tw_expm1(float x) {
  const float clamped = tw_clamp(x, -20, 89);
  const float shifted = tw_multiply_add(clamped, 0x1.715476p0f, tw_rounder), n = shifted - tw_rounder;
  const float r = tw_less_octaves(clamped, n), m = tw_multiply_add(r * r, tw_exp_tail(r), r);
  const float half = tw_bits_as_float32((tw_bits_of_float32(shifted) + 126) << 23);
  return __builtin_copysignf(n == 0 ? m : 2 * tw_multiply_add(half, m, half - 0.5f), x);
}

TW_INLINE float tw_tanh(float x) {
  const float grown = tw_expm1(2 * tw_clamp(__builtin_fabsf(x), 0, 10));
  return __builtin_copysignf(grown / (grown + 2), x);
}

// Minimax fits: of erf(x) / x - 1 up to 1, and of log2(erfc(x)) from there to where the result rounds to 1.
TW_INLINE float tw_erf(float x) {
  const float square = x * x, beyond = tw_clamp(__builtin_fabsf(x), 1, 4) - 1;
  float near = tw_multiply_add(square, 0x1.496874p-14f, -0x1.a3f664p-11f);
  near = tw_multiply_add(square, near, 0x1.54059ep-8f);
  near = tw_multiply_add(square, near, -0x1.b7f90ap-6f);
  near = tw_multiply_add(square, near, 0x1.ce2cf8p-4f);
  near = tw_multiply_add(square, near, -0x1.81273ep-2f);
  near = tw_multiply_add(square, near, 0x1.06eba8p-3f);
  float far = tw_multiply_add(beyond, -0x1.067548p-15f, 0x1.b5fdb8p-12f);
  far = tw_multiply_add(beyond, far, -0x1.7c74eep-9f);
  far = tw_multiply_add(beyond, far, 0x1.daf036p-7f);
  far = tw_multiply_add(beyond, far, -0x1.eb386cp-5f);
  far = tw_multiply_add(beyond, far, -0x1.37627ap+0f);
  far = tw_multiply_add(beyond, far, -0x1.e75328p+1f);
  far = tw_multiply_add(beyond, far, -0x1.558eaep+1f);
  return square < 1 ? tw_multiply_add(x, near, x) : __builtin_copysignf(1 - tw_exp2(far), x);
}

// Splits x into 2^e (1 + f) around 1, and returns e * high + (e * low + log(1 + f) * scale).
// With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
TW_INLINE float tw_logarithm(float x, float high, float low, float scale) {
  const int bits = tw_bits_of_float32(x < 0x1p-126f ? x * 0x1p23f : x) - 0x3f3504f3;
  const float e = (bits >> 23) - (x < 0x1p-126f ? 23 : 0);
  const float f = tw_bits_as_float32((bits & 0x7fffff) + 0x3f3504f3) - 1, s = f / (2 + f), z = s * s;
  float sum = tw_multiply_add(z, 2.0f / 9, 2.0f / 7);
  sum = tw_multiply_add(z, sum, 2.0f / 5);
  sum = tw_multiply_add(z, sum, 2.0f / 3);
  const float natural = tw_multiply_add(s, tw_multiply_add(z, sum, -f), f);
  const float finite = tw_multiply_add(e, high, tw_multiply_add(natural, scale, e * low));
  const float positive = x < __builtin_inff() ? finite : x;
  return x > 0 ? positive : x == 0 ? -__builtin_inff() : __builtin_nanf("");
}

TW_INLINE float tw_log(float x) { return tw_logarithm(x, 0x1.62e4p-1f, 0x1.7f7d1cp-20f, 1); }

TW_INLINE float tw_log2(float x) { return tw_logarithm(x, 1, 0, 0x1.715476p0f); }

TW_INLINE float tw_log10(float x) { return tw_logarithm(x, 0x1.344p-2f, 0x1.3509f8p-18f, 0x1.bcb7b2p-2f); }

// The second term makes up for what rounding 1 + x lost.
TW_INLINE float tw_log1p(float x) {
  const float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return __builtin_copysignf(tw_log(sum) + (lost == lost ? lost : 0), x);
}
)c";

}  // namespace tilewright::cpu
