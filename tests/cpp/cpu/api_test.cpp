#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "api/tilewright.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

constexpr std::string_view numbering = R"(
argument first: int32
output y: global int32[n]
symbol n: int32
kernel number(block in 0..(n + 127) // 128; thread in 0..128):
  y[block * 128 + thread] = first + block * 128 + thread
)";

TEST(Api, ThreadsShareAKernelFromItsFirstLaunchOn) {
  const Kernel kernel(numbering, "cpu");
  std::vector<std::jthread> callers;
  for (int64_t first = 0; first < 4; ++first) {
    callers.emplace_back([&kernel, first] {
      for (int round = 0; round < 10; ++round) {
        std::vector<int32_t> y(300'001);  // Long enough for the pool to help.
        kernel.launch({first, Tensor{y.data(), "int32", {std::ssize(y)}}});
        int64_t next = first;
        EXPECT_TRUE(std::ranges::all_of(y, [&](int32_t value) { return value == next++; }));
      }
    });
  }
}

TEST(Api, TheTextOfAFileThatCouldNotBeReadIsRefused) {
  EXPECT_EQ(headline_of([] { const Kernel kernel(""); }), "the text holds no kernel");
}

}  // namespace
}  // namespace tilewright::test
