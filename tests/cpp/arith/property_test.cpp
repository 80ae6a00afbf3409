// Random expressions under random facts, checked against `evaluate` at random points.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "arith/facts.h"
#include "arith/linear.h"
#include "ir/make.h"
#include "support/integer.h"

namespace tilewright::arith {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;

// A nest of loops, lets and branches. With sizes, values stay small, since their arithmetic may be taken not
// to overflow. Without, there is data of every type and any value, and everything has to wrap correctly.
class Scenario {
 public:
  Scenario(unsigned seed, bool has_sizes) : random_(seed), has_sizes_(has_sizes) {
    ir::Program program;
    for (const char* name : {"n", "m"}) {
      const Scalar type = has_sizes ? Scalar::int32 : pick({Scalar::int32, Scalar::int32, any_type()});
      const Expr variable = ir::variable(name, type);
      program.parameters.push_back({has_sizes ? ir::Role::symbol : ir::Role::argument, {}, variable});
      add({Step::free, variable});
    }
    facts_ = Facts(program, {});
    for (int64_t count = 2 + below(5); count > 0; --count) add_step();
  }

  void check(const Expr& value) {
    const Expr simplified = facts_.simplify(value);
    const Expr expanded = facts_.expand(value);
    const Expr relinearized = value.type().is_integer() ? to_expr(linear_form(value), value.type()) : value;
    const Interval range = facts_.range(value);
    const int64_t divisor = facts_.divisor(value);
    ASSERT_EQ(simplified.type(), value.type());
    for (int trial = 0; trial < 24; ++trial) {
      const auto wanted = choose_point() ? at_point(value) : std::nullopt;
      if (!wanted) continue;
      const auto context = [&] { return format("{}\n  => {}\n{}", value, simplified, describe()); };
      ASSERT_EQ(at_point(simplified), wanted) << context();
      ASSERT_EQ(at_point(expanded), wanted) << context();
      ASSERT_EQ(at_point(relinearized), wanted) << context();
      ASSERT_TRUE(range.min <= *wanted && *wanted <= range.max) << range.min << ".." << range.max << " " << context();
      ASSERT_EQ(divisor == 0 ? *wanted : *wanted % divisor, 0) << divisor << " " << context();
    }
  }

  Expr number(ir::Type type, int depth) {
    if (depth <= 0) return below(5) == 0 ? constant(type) : ir::cast(type, variables_[below(std::ssize(variables_))]);
    const auto part = [&] { return number(type, depth - 1 - static_cast<int>(below(2))); };
    const Expr left = part();
    switch (below(20)) {
      case 0:
      case 1: return left + part();
      case 2: return left - part();
      case 3:
      case 4:
      case 5: return left * radix(type) + part();
      case 6:
      case 7: return left / radix(type);
      case 8:
      case 9: return left % radix(type);
      case 10: return left + constant(type);
      case 11: return ir::binary(pick({ExprKind::minimum, ExprKind::maximum}), left, part());
      case 12: return ir::binary(pick({ExprKind::bit_xor, ExprKind::bit_or, ExprKind::bit_and}), left, part());
      case 13: return ir::binary(ExprKind::bit_and, left, ir::integer(type, pick({1, 3, 7, 12, 56, 5, -8})));
      case 14:
        return ir::binary(pick({ExprKind::shift_left, ExprKind::shift_right}), left, ir::integer(type, below(5)));
      case 15: return ir::select(condition(depth - 1), left, part());
      case 16: return ir::cast(type, number(has_sizes_ ? index_type() : any_type(), depth - 1));
      case 17: return digits(left);
      case 18: return has_sizes_ ? number(type, 0) * number(type, 0) + left : left * part();
      default:
        return ir::binary(pick({ExprKind::floor_divide, ExprKind::floor_modulo, ExprKind::truncate_divide,
                                ExprKind::truncate_modulo}),
                          left, below(2) == 0 ? constant(type) : number(type, 0));
    }
  }

  Expr condition(int depth) {
    const ir::Type type = value_type();
    const Expr left = number(type, depth);
    switch (below(depth > 0 ? 9 : 6)) {
      case 0: return ir::equal(left % radix(type), ir::zero(type));
      case 1: return ir::binary(pick({ExprKind::equal, ExprKind::not_equal}), left, number(type, depth - 1));
      case 6: return !condition(depth - 1);
      case 7:
      case 8: {
        const Expr first = condition(depth - 1);
        return ir::binary(pick({ExprKind::logical_and, ExprKind::logical_or}), first, condition(depth - 1));
      }
      default: return ir::binary(pick({ExprKind::less, ExprKind::less_equal}), left, number(type, depth - 1));
    }
  }

  ir::Type value_type() { return has_sizes_ || below(4) != 0 ? index_type() : any_type(); }

 private:
  struct Step {
    enum Kind { free, index, let, assumption } kind;
    Expr variable;
    Expr value;
  };

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(limit)); }
  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(std::ssize(values))];
  }
  Scalar index_type() { return below(4) == 0 ? Scalar::int64 : Scalar::int32; }
  Scalar any_type() {
    return pick({Scalar::int8, Scalar::uint8, Scalar::int32, Scalar::uint32, Scalar::int64, Scalar::uint64});
  }
  Expr radix(ir::Type type) { return ir::integer(type, pick({2, 2, 3, 4, 4, 6, 8, 8, 12, 16, 32})); }
  int64_t extreme() { return static_cast<int64_t>((uint64_t{1} << pick({7, 30, 31, 31, 32, 62, 63})) + below(17) - 8); }
  Expr constant(ir::Type type) { return ir::integer(type, !has_sizes_ && below(6) == 0 ? extreme() : below(40) - 8); }

  // Two neighbouring digits of a number, as a layout puts them together.
  Expr digits(const Expr& whole) {
    const Expr low = radix(whole.type());
    const Expr high = below(2) == 0 ? whole / low : whole / low % radix(whole.type());
    return below(4) == 0 ? whole - high * low : high * low + whole % low;
  }

  void add(const Step& step) {
    steps_.push_back(step);
    if (step.variable.defined()) variables_.push_back(step.variable);
  }

  void add_step() {
    const std::string name = format("v{}", steps_.size());
    const int64_t choice = below(6);
    if (choice < 3) {
      const Expr extent =
          has_sizes_ && choice == 0 ? number(Scalar::int32, 1) : Expr(pick({2, 3, 4, 8, 8, 16, 32, 96}));
      add({Step::index, ir::variable(name), extent});
      facts_.bind_index(variables_.back(), extent);
    } else if (choice == 3) {
      const Expr value = number(value_type(), has_sizes_ ? 1 : 2);
      add({Step::let, ir::variable(name, value.type()), value});
      facts_.bind_value(variables_.back(), value);
    } else {
      add({Step::assumption, {}, condition(1)});
      facts_.assume(steps_.back().value);
    }
  }

  // Nothing if the value is unspecified, or if sizes overflow on the way.
  std::optional<int64_t> at_point(const Expr& value) const {
    const auto lookup = [&](const Expr& variable) { return std::optional(point_.at(variable)); };
    const auto is_large = [&](const Expr& node) { return std::abs(evaluate(node, lookup).value_or(0)) >= (1 << 25); };
    return has_sizes_ && is_large(value) ? std::nullopt : evaluate(value, lookup);
  }

  bool choose_point() {
    for (const Step& step : steps_) {
      const auto value = step.kind == Step::free ? 0 : at_point(step.value);
      if (!value || (step.kind == Step::index && *value < 1) || (step.kind == Step::assumption && *value == 0)) {
        return false;
      }
      if (step.kind == Step::free) {
        const int64_t chosen = has_sizes_ ? below(9) * pick({1, 4, 8}) : below(2) == 0 ? extreme() : below(64) - 16;
        point_[step.variable] = ir::wrap_integer(chosen, step.variable.type());
      } else if (step.kind != Step::assumption) {
        point_[step.variable] = step.kind == Step::let ? *value : pick({int64_t{0}, *value - 1, below(*value)});
      }
    }
    return true;
  }

  std::string describe() const {
    std::string text;
    for (const Step& step : steps_) {
      if (step.variable.defined())
        text += format("{}: {} = {} ", step.variable, step.variable.type(), point_.at(step.variable));
      if (step.value.defined()) text += format("{} {}", step.kind == Step::index ? "below" : "given", step.value);
      text += '\n';
    }
    return text;
  }

  std::mt19937_64 random_;
  bool has_sizes_;
  Facts facts_;
  std::vector<Step> steps_;
  std::vector<Expr> variables_;
  std::map<Expr, int64_t, ir::ExprOrder> point_;
};

void check_scenarios(bool has_sizes) {
  // `--gtest_random_seed` with `--gtest_shuffle --gtest_repeat` goes on to other scenarios.
  const unsigned first = GTEST_FLAG_GET(shuffle) ? 1000U * testing::UnitTest::GetInstance()->random_seed() : 0;
  for (unsigned seed = first; seed < first + 1000 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Scenario scenario(seed, has_sizes);
    for (int round = 0; round < 4; ++round) {
      scenario.check(scenario.number(scenario.value_type(), 1 + round));
      scenario.check(scenario.condition(round));
    }
  }
}

TEST(Properties, HoldForSizesAndIndices) { check_scenarios(true); }
TEST(Properties, HoldForDataThatWraps) { check_scenarios(false); }

}  // namespace
}  // namespace tilewright::arith
