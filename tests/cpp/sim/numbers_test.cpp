#include "sim/machine/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "sim/machine/arithmetic.h"

namespace tilewright::sim {
namespace {

using enum Scalar;

constexpr double infinity = std::numeric_limits<double>::infinity();

TEST(Numbers, KnownPatternsHaveTheirValues) {
  EXPECT_EQ(decode(float16, 0x3C00), 1);
  EXPECT_EQ(decode(float16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode(float16, 0xFBFF), -65504);
  EXPECT_EQ(decode(bfloat16, 0x4049), 3.140625);
  EXPECT_EQ(decode(float8_e4m3fn, 0x7E), 448);
  EXPECT_EQ(decode(float8_e5m2, 0x7B), 57344);
  EXPECT_EQ(decode(float8_e5m2, 0xFC), -infinity);
  EXPECT_EQ(decode(float8_e8m0fnu, 0), 0x1p-127);
  EXPECT_TRUE(std::isnan(decode(float8_e4m3fn, 0x7F)));
  constexpr std::array fours{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  for (size_t bits = 0; bits < fours.size(); ++bits) EXPECT_EQ(decode(float4_e2m1fn, bits + 8), -fours[bits]);
}

TEST(Numbers, EveryGapRoundsInEveryMode) {
  for (const Scalar type : {float4_e2m1fn, float8_e4m3fn, float8_e5m2, float16, bfloat16}) {
    const uint64_t sign = uint64_t{1} << (ir::Type(type).bits() - 1);
    for (uint64_t low = 0; low + 1 < sign && std::isfinite(decode(type, low + 1)); ++low) {
      const double middle = (decode(type, low) + decode(type, low + 1)) / 2;
      ASSERT_EQ(encode(type, decode(type, low)), low);
      ASSERT_EQ(encode(type, middle), low + low % 2);
      ASSERT_EQ(encode(type, std::nextafter(middle, 0)), low);
      ASSERT_EQ(encode(type, -std::nextafter(middle, infinity)), sign + low + 1);
      ASSERT_EQ(encode(type, middle, Rounding::toward_zero), low);
      ASSERT_EQ(encode(type, middle, Rounding::up), low + 1);
      ASSERT_EQ(encode(type, -middle, Rounding::up), sign + low);
      ASSERT_EQ(encode(type, -middle, Rounding::down), sign + low + 1);
    }
  }
}

TEST(Numbers, SmallFloatsSaturateAndHalvesOverflow) {
  EXPECT_EQ(encode(float8_e4m3fn, infinity), 0x7E);
  EXPECT_EQ(encode(float8_e5m2, -1e9), 0xFB);
  EXPECT_EQ(encode(float4_e2m1fn, std::nan("")), 7);
  EXPECT_EQ(encode(float8_e8m0fnu, 3), 129);
  EXPECT_EQ(encode(float8_e8m0fnu, infinity), 254);
  EXPECT_EQ(encode(float16, 65519), 0x7BFF);
  EXPECT_EQ(encode(float16, 65520), 0x7C00);
  EXPECT_EQ(encode(float16, 1e300, Rounding::toward_zero), 0x7BFF);
}

TEST(Numbers, FloatsSaturateIntoIntegers) {
  EXPECT_EQ(encode(int8, -200.5), static_cast<uint64_t>(-128));
  EXPECT_EQ(encode(int32, -2.9), static_cast<uint64_t>(-2));
  EXPECT_EQ(encode(uint8, -3), 0);
  EXPECT_EQ(encode(int64, 1e30), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(encode(uint64, 1e30), std::numeric_limits<uint64_t>::max());
  EXPECT_EQ(encode(int32, std::nan("")), 0);
}

TEST(Numbers, WideIntegersRoundOnce) {
  const uint64_t past_a_tie = (uint64_t{1} << 62) + (uint64_t{1} << 38) + 1;
  EXPECT_EQ(as_float(convert(float32, int64, past_a_tie)), 0x1p62F + 0x1p39F);
}

TEST(Numbers, StochasticRoundingIsUnbiased) {
  int ups = 0;
  for (uint32_t random = 0; random < 1U << 16; ++random) {
    ups += encode_stochastically(bfloat16, 1 + 0x1p-9F, random) == 0x3F81 ? 1 : 0;
  }
  EXPECT_EQ(ups, 1 << 14);
}

TEST(Functions, AllAreKnown) {
  for (const ir::MathFunction& function : ir::math_functions) {
    Instruction instruction;
    // dot4 is decoded into plain arithmetic.
    EXPECT_NE(choose_function(instruction, function.name), function.name == "dot4") << function.name;
  }
}

}  // namespace
}  // namespace tilewright::sim
