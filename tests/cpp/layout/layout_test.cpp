// Enumeration is the oracle: every property is checked for each thread and register.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "layout/distribute.h"
#include "layout/fit.h"
#include "layout/index_map.h"
#include "layout/storage_layout.h"

namespace tilewright::layout {
namespace {

using Element = std::vector<int64_t>;
using ir::Expr;

// Nothing for padding.
std::optional<Element> element_at(const FragmentLayout& layout, int64_t thread, int64_t slot) {
  Element element(layout.shape.size());
  for (auto [digits, number] : {std::pair(&layout.threads, thread), std::pair(&layout.registers, slot)}) {
    for (const Digit& digit : *digits) {
      if (!digit.is_replica()) element[digit.axis] += number % digit.extent * digit.stride;
      number /= digit.extent;
    }
  }
  return std::ranges::equal(element, layout.shape, std::less{}) ? std::optional(element) : std::nullopt;
}

std::map<Element, std::set<int64_t>> holders(const FragmentLayout& layout) {
  std::map<Element, std::set<int64_t>> threads;
  for (int64_t thread = 0; thread < layout.team().count; ++thread) {
    for (int64_t slot = 0; slot < layout.register_count(); ++slot) {
      const auto element = element_at(layout, thread, slot);
      EXPECT_TRUE(!element || threads[*element].insert(thread).second) << to_string(layout);
    }
  }
  return threads;
}

int64_t volume(const Element& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

class Random {
 public:
  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[engine_() % choices.size()]; }
  int64_t extent() { return pick({1, 2, 3, 4, 6, 8, 12, 16, 25, 32}); }

  FragmentLayout layout(const Element& shape, int64_t threads) {
    return distribute(shape, {0, threads},
                      {.contiguous_axis = static_cast<int>(engine_() % shape.size()),
                       .vector_width = pick({1, 2, 4, 8}),
                       .forbids_replicas = pick({0, 0, 1}) != 0});
  }

 private:
  std::mt19937 engine_{7};
};

TEST(Distribute, HoldsEveryElementEquallyOften) {
  Random random;
  for (int trial = 0; trial < 300; ++trial) {
    const Element shape{random.extent(), random.extent(), random.pick({1, 1, 5})};
    const int64_t threads = random.pick({1, 24, 32, 96, 128});
    const FragmentLayout layout = random.layout(shape, threads);
    ASSERT_EQ(layout.team().count, threads);
    const auto held = holders(layout);
    ASSERT_EQ(std::ssize(held), volume(shape)) << to_string(layout);
    for (const auto& [element, owners] : held)
      ASSERT_EQ(owners.size(), held.begin()->second.size()) << to_string(layout);
  }
}

TEST(Distribute, CoalescesInVectors) {
  EXPECT_EQ(to_string(distribute({64, 128}, {0, 128}, {.vector_width = 8})),
            "[64, 128] threads(16:1*8 8:0*1) registers(8:1*1 8:0*8)");
  EXPECT_EQ(to_string(distribute({4, 96}, {0, 96}, {})), "[4, 96] threads(96:1*1) registers(4:0*1)");
  EXPECT_EQ(to_string(distribute({4}, {0, 128}, {})), "[4] threads(4:0*1 32:copies) registers()");
}

struct Access {
  Element fragment_shape;
  std::vector<Expr> indices;
};

std::vector<Access> accesses(const Expr& i, const Expr& j, int64_t rows, int64_t columns) {
  return {{{rows, columns}, {i, j}},
          {{columns, rows}, {j, i}},
          {{rows}, {i}},
          {{columns}, {j}},
          {{rows * columns}, {i * columns + j}},
          {{rows, (columns + 3) / 4}, {i, j / 4}},
          {{rows, (columns + 3) / 4, 4}, {i, j / 4, j % 4}},
          {{rows, 2 * columns}, {i, j + columns}},
          {{rows, 2 * columns}, {i, j * 2 + 1}},
          {{rows, columns}, {i, columns - 1 - j}},
          {{rows + columns}, {i + j}}};
}

int64_t value_of(const Expr& value, const std::vector<Expr>& indices, const Element& iteration) {
  const auto index_of = [&](const Expr& variable) { return iteration[variable.get() == indices[0].get() ? 0 : 1]; };
  return arith::evaluate(value, index_of).value();
}

// What lowering relies on: the register that it computes holds the element that the program means.
void expect_served(const FragmentLayout& loop, const std::vector<Expr>& indices, const Access& access,
                   const FragmentLayout& fragment, Use use) {
  const IndexMap map = make_index_map(access.indices, indices);
  const auto held = holders(fragment);
  const auto runners = holders(loop);
  for (int64_t slot = 0; slot < loop.register_count(); ++slot) {
    const Expr position = register_of(
        fragment, fragment.is_fully_replicated() ? access.indices : layout::apply(map, coordinates(loop, 0, slot)));
    for (int64_t thread = 0; thread < loop.team().count; ++thread) {
      const auto iteration = element_at(loop, thread, slot);
      if (!iteration) continue;
      Element wanted;
      for (const Expr& index : access.indices) wanted.push_back(value_of(index, indices, *iteration));
      ASSERT_EQ(element_at(fragment, thread, value_of(position, indices, *iteration)), wanted)
          << to_string(loop) << " reaching " << join(access.indices) << " of " << to_string(fragment);
      ASSERT_TRUE(use != Use::write || held.at(wanted) == runners.at(*iteration))
          << to_string(loop) << " writing " << to_string(fragment);
    }
  }
}

TEST(IndexMap, WhateverIsCalledLocalIsServedByTheThreadsOwnRegisters) {
  Random random;
  int served = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const Element shape{random.pick({1, 3, 4, 8}), random.extent()};
    const int64_t threads = random.pick({8, 24, 32});
    const std::vector indices{ir::variable("i"), ir::variable("j")};
    arith::Facts facts;
    for (const size_t axis : {0, 1}) facts.bind_index(indices[axis], shape[axis]);

    for (const Access& access : accesses(indices[0], indices[1], shape[0], shape[1])) {
      const IndexMap map = make_index_map(access.indices, indices);
      const FragmentLayout loop = random.layout(shape, threads);
      const FragmentLayout fragment = random.layout(access.fragment_shape, threads);
      const auto pulled = pull_back(fragment, map, shape);
      using Pair = std::pair<std::optional<FragmentLayout>, std::optional<FragmentLayout>>;
      for (const auto& [runs, holds] :
           {Pair(loop, fragment), Pair(loop, push_forward(loop, map, access.fragment_shape)),
            Pair(pulled ? complete(*pulled, {}) : std::nullopt, fragment)}) {
        for (const Use use : {Use::read, Use::write}) {
          if (!runs || !holds || !is_local(*runs, map, *holds, use, facts)) continue;
          ++served;
          ASSERT_EQ(std::ssize(holders(*runs)), volume(shape));
          expect_served(*runs, indices, access, *holds, use);
        }
      }
    }
  }
  EXPECT_GT(served, 1000);
}

ir::Op annotation(const Element& shape, int64_t replicas, FunctionRef<Expr(const std::vector<Expr>&)> thread) {
  const ir::Buffer buffer =
      ir::make_buffer({.name = "tile", .space = ir::Space::fragment, .shape = {shape.begin(), shape.end()}});
  ir::Op op(ir::ops::annotate_layout, {ir::whole(buffer)}, {}, {{"kind", "fragment"}, {"replicas", replicas}});
  for (size_t axis = 0; axis <= shape.size(); ++axis) op.results.push_back(ir::variable("index"));
  op.operands = {thread(op.results)};
  return op;
}

TEST(Fit, FindsTheDigitsOfAUsersFunction) {
  const auto fitted = fit_annotation(
      annotation({6, 32}, 2, [](const auto& at) { return at[2] * 24 + at[0] % 3 * 8 + at[1] / 2 % 8; }), 128);
  ASSERT_TRUE(fitted);
  EXPECT_EQ(fitted->team(), (Team{128, 48}));
  for (const auto& [element, owners] : holders(*fitted)) {
    const int64_t first = element[0] % 3 * 8 + element[1] / 2 % 8;
    EXPECT_EQ(owners, (std::set{first, first + 24}));
  }
}

TEST(Fit, RefusesWhatDigitsCannotSay) {
  EXPECT_FALSE(fit_annotation(annotation({8, 8}, 1, [](const auto& at) { return at[0] ^ at[1]; }), 0));
}

TEST(Storage, PanelsFollowTheHardwaresSwizzle) {
  for (const int64_t width : {16, 32, 64, 128}) {
    const ir::Buffer tile = ir::make_buffer(
        {.name = "tile", .element = ir::Scalar::float16, .space = ir::Space::shared, .shape = {16, 128}});
    const StorageLayout layout = panelled(tile, width);
    for (int64_t row = 0; row < 16; ++row) {
      for (int64_t byte = 0; byte < 256; byte += 2) {
        const int64_t plain = byte / width * 16 * width + row * width + byte % width;
        const auto offset = [&](Swizzle swizzle) {
          return 2 * storage_offset(layout, tile, {row, byte / 2}, swizzle)->integer;
        };
        ASSERT_EQ(offset(Swizzle::left_to_hardware), plain);
        ASSERT_EQ(offset(Swizzle::applied), plain ^ (((plain >> 7) & (width / 16 - 1)) << 4));
      }
    }
  }
}

TEST(Storage, AViewOfAnotherTypeSeesTheSameBytes) {
  const ir::Buffer tile =
      ir::make_buffer({.name = "tile", .element = ir::Scalar::float32, .space = ir::Space::shared, .shape = {8, 64}});
  const ir::Buffer bytes = ir::make_buffer(
      {.name = "bytes", .element = ir::Scalar::uint8, .space = ir::Space::shared, .shape = {2048}, .base = tile});
  const StorageLayout layout = panelled(tile);
  for (int64_t element = 0; element < 512; ++element) {
    EXPECT_EQ(storage_offset(layout, bytes, {4 * element + 1}, Swizzle::applied)->integer,
              4 * storage_offset(layout, tile, {element / 64, element % 64}, Swizzle::applied)->integer + 1);
  }
}

}  // namespace
}  // namespace tilewright::layout
