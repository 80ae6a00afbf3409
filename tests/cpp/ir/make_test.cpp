#include "ir/make.h"

#include <gtest/gtest.h>

namespace tilewright::ir {
namespace {

TEST(Make, DivisionRoundsDown) {
  EXPECT_EQ(as_integer(Expr(-7) / 2), -4);
  EXPECT_EQ(as_integer(Expr(-7) % 2), 1);
  EXPECT_EQ(as_integer(binary(ExprKind::truncate_divide, -7, 2)), -3);
}

TEST(Make, ConstantsWrapToTheirType) {
  EXPECT_EQ(as_integer(integer(Scalar::uint32, 5) - 127), 4294967174);
  EXPECT_EQ(as_integer(integer(Scalar::int8, 100) + integer(Scalar::int8, 100)), -56);
}

TEST(Make, VariablesAreNotIdentifiedByName) {
  const Expr first = variable("i");
  EXPECT_TRUE(same(first + 1, first + 1));
  EXPECT_FALSE(same(first + 1, variable("i") + 1));
}

}  // namespace
}  // namespace tilewright::ir
