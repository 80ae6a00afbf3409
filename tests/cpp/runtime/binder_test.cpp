#include "runtime/binder.h"

#include <gtest/gtest.h>

#include "ir/make.h"
#include "ir/text/parser.h"

namespace tilewright::runtime {
namespace {

using Sizes = std::vector<int64_t>;

Argument tensor(const Sizes& shape, ir::Scalar type = ir::Scalar::float32, const Sizes& strides = {}) {
  Argument argument{.kind = Argument::Kind::tensor, .tensor = {.address = 4096, .type = to_dlpack(type)}};
  Geometry& geometry = argument.tensor.geometry;
  geometry.rank = shape.size();
  std::ranges::copy(shape, geometry.extents.begin());
  geometry.make_dense();
  std::ranges::copy(strides, geometry.steps.begin());
  return argument;
}

Argument on_gpu(Argument argument, int index) {
  argument.tensor.device = {dlpack::DeviceType::cuda, index};
  return argument;
}

// `parameters` are lines of IR. The kernel's grid is `used`, so that the call needs what that names.
Binding bind(std::string_view parameters, std::vector<Argument> arguments, std::string_view used = "1") {
  ir::Program program =
      ir::parse_program(format("{}\nkernel main(block in 0..{}; t in 0..32):\n  sync_threads\n", parameters, used));
  program.name = "f";
  program.span = {};
  for (ir::Parameter& parameter : program.parameters) parameter.span = {};
  return Binder(program).bind(arguments);
}

std::string refusal(std::string_view parameters, std::vector<Argument> arguments, std::string_view used = "1") {
  try {
    bind(parameters, std::move(arguments), used);
  } catch (const ir::ArgumentError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Binder, SolvesAFormulaOnceItHasOneUnknown) {
  constexpr auto parameters =
      "argument a: global float32[2 * m + n + 1]\nargument b: global float32[n]\nsymbol m: int32\nsymbol n: int32";
  EXPECT_EQ(bind(parameters, {tensor({12}), tensor({3})}).slots, (std::vector<uint64_t>{4096, 4096, 4, 3}));
  EXPECT_EQ(refusal(parameters, {tensor({13}), tensor({3})}),
            "error: argument `a` of `f` has shape (13), but it is declared with (2 * m + n + 1)\n"
            "   = note: `n` is 3, from `b`\n"
            "   = note: no size `m` makes `2 * m + n + 1` equal to 13");
  EXPECT_NE(refusal(parameters, {tensor({2}), tensor({3})}), "accepted");  // It would make `m` negative.
}

TEST(Binder, NeverGuessesASymbolThatSeveralValuesFit) {
  EXPECT_EQ(refusal("argument a: global float32[(n + 7) // 8]\nsymbol n: int32", {tensor({3})}, "n"),
            "error: `f` cannot tell the value of `n` from its arguments\n"
            "   = hint: pass a tensor that has `n` as one of its dimensions or strides");
}

TEST(Binder, RefusesASizeThatOverflowsItsSymbol) {
  EXPECT_EQ(refusal("argument a: global float32[n]\nsymbol n: int32", {tensor({int64_t{1} << 31})}),
            "error: argument `a` of `f` makes `n` 2147483648, which does not fit in int32\n"
            "   = hint: declare it as T.dynamic(\"n\", T.int64)");
  EXPECT_EQ(bind("argument a: global float32[n]\nsymbol n: int64", {tensor({6'000'000'000})}).slots[1], 6'000'000'000U);
}

TEST(Binder, RefusesAnOutputThatCannotExist) {
  constexpr auto parameters = "argument a: global float32[n]\noutput b: global float32[(n - 2) * n]\nsymbol n: int32";
  EXPECT_EQ(bind(parameters, {tensor({5})}).allocations.at(0).geometry.extents[0], 15);
  EXPECT_EQ(refusal(parameters, {tensor({1})}),
            "error: `f` cannot allocate `b` with shape (-1): an extent is negative\n   = note: `n` is 1, from `a`");
  EXPECT_NE(refusal(parameters, {tensor({100'000})}).find("an extent overflows its type"), std::string::npos);
}

TEST(Binder, AStrideThatNoIndexUsesYieldsToOneThatIsUsed) {
  constexpr auto parameters =
      "argument a: global float32[1, 4] strides [s, 1]\nargument b: global float32[2, 4] strides [s, 1]\n"
      "symbol s: int32";
  const auto strided = [](int64_t rows, int64_t stride) { return tensor({rows, 4}, ir::Scalar::float32, {stride}); };
  EXPECT_EQ(bind(parameters, {strided(1, 999), strided(2, 16)}).slots[2], 16U);
}

TEST(Binder, TensorsShareOneDevice) {
  constexpr auto parameters = "argument a: global float32[4]\nargument b: global float32[4]";
  EXPECT_EQ(bind(parameters, {on_gpu(tensor({4}), 1), on_gpu(tensor({4}), 1)}).device.index, 1);
  EXPECT_EQ(refusal(parameters, {on_gpu(tensor({4}), 0), tensor({4})}),
            "error: argument `b` of `f` is on cpu, but `a` is on cuda:0\n"
            "   = hint: move all the tensors of a call to one device");
  EXPECT_NE(refusal(parameters, {on_gpu(tensor({4}), 0), on_gpu(tensor({4}), 1)}), "accepted");
}

TEST(Binder, APointerTakesATensorOrAnAddress) {
  ir::Program program;
  program.parameters.push_back({.variable = ir::variable("p", ir::Scalar::pointer)});
  const auto bind_one = [&](Argument argument) { return Binder(program).bind({&argument, 1}); };
  const Binding binding = bind_one(on_gpu(tensor({4}), 1));
  EXPECT_EQ(binding.slots[0], 4096U);
  EXPECT_EQ(binding.device.index, 1);
  EXPECT_EQ(bind_one({.kind = Argument::Kind::integer, .integer = 512}).slots[0], 512U);
  EXPECT_THROW(bind_one({.kind = Argument::Kind::real}), ir::ArgumentError);
}

TEST(Binder, CountsPackedTensorsInLogicalElements) {
  constexpr auto parameters =
      "argument a: global int4[m, n] strides [s, 1]\noutput b: global int4[m, n]\n"
      "symbol m: int32\nsymbol n: int32\nsymbol s: int32";
  const Binding binding = bind(parameters, {tensor({3, 4}, ir::Scalar::int32, {6})});
  EXPECT_EQ(binding.slots, (std::vector<uint64_t>{4096, 0, 3, 32, 48}));
  EXPECT_EQ(binding.allocations.at(0).geometry.extents[1], 16);
  EXPECT_NE(refusal(parameters, {tensor({3, 4}, ir::Scalar::int8, {8, 2})}), "accepted");
}

}  // namespace
}  // namespace tilewright::runtime
