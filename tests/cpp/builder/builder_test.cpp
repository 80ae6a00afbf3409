#include "builder/builder.h"

#include <gtest/gtest.h>

#include <cmath>

#include "builder/atomics.h"
#include "builder/control.h"
#include "builder/copies.h"
#include "builder/floats.h"
#include "builder/limits.h"
#include "builder/memory.h"
#include "builder/program.h"
#include "builder/scalars.h"
#include "ir/text/printer.h"
#include "ir/verify.h"

namespace tilewright::builder {
namespace {

class BuilderTest : public testing::Test {
 protected:
  BuilderTest() {
    const Expr pointer = ir::variable("a", Scalar::pointer);
    add_argument(builder, pointer);
    a = make_tensor(builder, pointer, Scalar::int32, {8, 64}, {});
    begin_kernel(builder, {1}, {32}, {});
  }

  std::string body() {
    end_kernel(builder);
    const ir::Program program = finish(builder, {});
    ir::verify(program);
    return to_string(program.kernels[0].body);
  }

  Builder builder{"main"};
  Buffer a;
};

TEST_F(BuilderTest, EffectRunsOnceUnderItsGuard) {
  const Expr ticket = atomic_fetch(builder, element_at(builder, a, {0, 0}), 1, "sum", "relaxed");
  const Expr twice = apply_binary(builder, ExprKind::add, ticket, ticket);
  store(builder, element_at(builder, a, {1, 0}), choose(builder, thread_index(builder, 0) < 4, twice, 0));
  EXPECT_EQ(body(),
            "if thread < 4:\n"
            "  previous: int32 = atomic [a[0, 0]] (1) {combiner=\"sum\"}\n"
            "  chosen[0] = previous + previous\n"
            "else:\n"
            "  chosen[0] = 0\n"
            "a[1, 0] = chosen[0]\n");
}

TEST_F(BuilderTest, LoopsCountFromZero) {
  const Expr index = begin_loop(builder, 7, 0, -3, "serial", 0);
  store(builder, element_at(builder, a, {index, -1}), 1);
  end_statement(builder);
  EXPECT_EQ(body(), "for i_trip in 0..3:\n  let i = 7 + i_trip * -3\n  a[i, 63] = 1\n");
}

TEST_F(BuilderTest, CornerTakesTheLastExtentsOfTheOtherSide) {
  const Region row = ir::whole(allocate(builder, Space::shared, Scalar::int32, {1, 16, 1}));
  const Region column = ir::whole(allocate(builder, Space::shared, Scalar::int32, {4, 1}));
  EXPECT_EQ(join(pair_regions(builder, element_at(builder, a, {2, 3}), column).source.extents), "4, 1");
  EXPECT_EQ(join(pair_regions(builder, row, element_at(builder, a, {2, 3})).destination.extents), "16, 1");
}

TEST_F(BuilderTest, NestingIsLimited) {
  const auto nest = [&] {
    for (size_t depth = 0; depth <= limits::nesting; ++depth) begin_branch(builder, thread_index(builder, 0));
  };
  EXPECT_THROW(nest(), ir::CompileError);
}

TEST_F(BuilderTest, DeepestExpressionPassesTheVerifier) {
  Expr sum = load(builder, element_at(builder, a, {0, 0}));
  while (sum->depth < limits::expression_depth) sum = apply_binary(builder, ExprKind::add, sum, 1);
  EXPECT_THROW(apply_binary(builder, ExprKind::add, sum, 1), ir::CompileError);
  store(builder, element_at(builder, a, {0, 0}), sum);
  EXPECT_TRUE(body().starts_with("a[0, 0] = a[0, 0] + 1 + 1"));
}

TEST(FloatsTest, RoundsToNearestEvenAndSaturatesOnlyTheNarrowTypes) {
  EXPECT_EQ(round_to(Scalar::float16, 2049), 2048);
  EXPECT_EQ(round_to(Scalar::float16, 2051), 2052);
  EXPECT_EQ(round_to(Scalar::float16, 0x1p-25), 0);
  EXPECT_EQ(round_to(Scalar::float16, 65520), INFINITY);
  EXPECT_EQ(round_to(Scalar::float8_e5m2, -INFINITY), -57344);
  EXPECT_EQ(round_to(Scalar::float8_e8m0fnu, 3), std::nullopt);
}

}  // namespace
}  // namespace tilewright::builder
