#include "runtime/host_expression.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "ir/make.h"
#include "ir/traverse.h"

namespace tilewright::runtime {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

class HostExpressions : public testing::Test {
 protected:
  int64_t evaluate(const Expr& value, int64_t first, int64_t second = 0, float third = 0) const {
    ir::Program program{.processor_count = processors_};
    for (const Expr& variable : {n_, m_, x_}) program.parameters.push_back({.variable = variable});
    const std::array<uint64_t, 3> slots{static_cast<uint64_t>(first), static_cast<uint64_t>(second),
                                        std::bit_cast<uint32_t>(third)};
    return HostExpression(value, program).evaluate(slots, 132);
  }

  Expr n_ = ir::variable("n");
  Expr m_ = ir::variable("m", Scalar::int64);
  Expr x_ = ir::variable("x", Scalar::float32);
  Expr processors_ = ir::variable("processors");
};

TEST_F(HostExpressions, AgreeWithConstantFolding) {
  std::mt19937 random(0);
  std::uniform_int_distribution<int64_t> small(-50, 50);
  for (const ExprKind kind :
       {ExprKind::add, ExprKind::subtract, ExprKind::multiply, ExprKind::floor_divide, ExprKind::floor_modulo,
        ExprKind::truncate_divide, ExprKind::minimum, ExprKind::bit_xor}) {
    const Expr inner = ir::binary(kind, n_, m_);
    const Expr value = ir::select(inner < 3 || ir::equal(n_, 7), ir::unary(ExprKind::negate, inner), inner * 2);
    for (int trial = 0; trial < 100; ++trial) {
      const int64_t first = small(random);
      const int64_t second = small(random) | 1;
      const Expr folded = ir::substitute(value, {{n_, first}, {m_, ir::integer(Scalar::int64, second)}});
      EXPECT_EQ(evaluate(value, first, second), ir::as_integer(folded));
    }
  }
}

TEST_F(HostExpressions, SizesDoNotWrapButCastsDo) {
  EXPECT_EQ(evaluate((n_ + 127) / 128, INT32_MAX), 1 << 24);
  EXPECT_EQ(evaluate(m_ * m_, 0, int64_t{1} << 40), INT64_MAX);
  EXPECT_EQ(evaluate(ir::cast(Scalar::int8, n_), 200), -56);
  EXPECT_EQ(evaluate(ir::cast(Scalar::uint32, n_) - 1, 0), UINT32_MAX);
}

TEST_F(HostExpressions, DivisionByZeroDoesNotTrap) { EXPECT_EQ(evaluate(n_ / m_, 5, 0), 0); }

TEST_F(HostExpressions, ReadFloatsAndTheProcessorCount) {
  const Expr ceiling = ir::call("ceil", Scalar::float32, {ir::cast(Scalar::float32, n_) * x_});
  EXPECT_EQ(evaluate(ir::cast(Scalar::int32, ceiling), 10, 0, 0.25F), 3);
  EXPECT_EQ(evaluate(ir::cast(Scalar::int32, x_), 0, 0, 1e20F), INT32_MAX);
  EXPECT_EQ(evaluate(ir::zero(Scalar::float32) < x_, 0, 0, 0.5F), 1);
  EXPECT_EQ(evaluate(ir::minimum(n_, processors_), 1000), 132);
}

TEST_F(HostExpressions, RefuseWhatOnlyTheDeviceHas) {
  const ir::Buffer lengths = ir::make_buffer({.name = "lengths", .shape = {4}});
  EXPECT_THROW(evaluate(ir::load(lengths, {0}), 0), ir::CompileError);
  EXPECT_THROW(evaluate(ir::variable("thread"), 0), ir::CompileError);
}

}  // namespace
}  // namespace tilewright::runtime
