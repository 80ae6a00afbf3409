#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

constexpr int64_t capacity = 227 << 10;

ir::Kernel planned(std::string_view text) {
  const auto plan = [](ir::Kernel& kernel, const ir::Program& program) {
    passes::plan_shared_memory(kernel, program, capacity);
  };
  return run_pass(plan, text).kernels[0];
}

// Whether two buffers overlap, when that would let one more block fit.
bool overlap(std::string_view body, std::string_view origin = "") {
  const ir::Kernel kernel = planned(format(R"(
argument a: global int32[128]
argument n: int32
kernel k(tx in 0..256):
  buffer x: shared int32[20000] {0}
  buffer y: shared int32[20000] {0}
  buffer bar: shared uint64[1]{1})",
                                           origin, body));
  return kernel.buffers[0]->address == kernel.buffers[1]->address;
}

TEST(PlanSharedMemory, HonoursViewsAlignmentAndPresets) {
  EXPECT_EQ(to_string(planned(R"(
kernel k(tx in 0..128):
  buffer x: shared int8[100]
  buffer y: shared int8[40]
  buffer wide: shared int32[10] view y align 1024
  buffer fixed: shared int8[8] at 32
  buffer unused: shared int8[8]
  x[0] = fixed[0]
  wide[0] = 1)")),
            R"(kernel k(tx in 0..128) {shared_bytes=1072}:
  buffer x: shared int8[100] at 48
  buffer y: shared int8[40] at 1024
  buffer wide: shared int32[10] view y at 1024 align 1024
  buffer fixed: shared int8[8] at 32
  x[0] = fixed[0]
  wide[0] = 1
)");
}

TEST(PlanSharedMemory, SharesOnlyWhatBarriersCanKeepApart) {
  EXPECT_TRUE(overlap("\n  x[tx] = 1\n  y[tx] = 1"));
  EXPECT_TRUE(overlap("\n  if n > 0:\n    x[tx] = 1\n    y[tx] = 1"));
  EXPECT_FALSE(overlap("\n  x[tx] = 1\n  y[tx] = x[0]"));
  EXPECT_FALSE(overlap("\n  group:\n    x[tx] = 1\n    y[tx] = 1"));
  EXPECT_FALSE(overlap("\n  if tx < n:\n    x[tx] = 1\n    y[tx] = 1"));
  EXPECT_FALSE(overlap("\n  let p = &x[0]\n  y[tx] = 1"));
}

TEST(PlanSharedMemory, OnlyScratchDiesWithinALoop) {
  const std::string loop = "\n  for i in 0..n:\n    x[tx] = 1\n    y[tx] = 1";
  EXPECT_FALSE(overlap(loop));
  EXPECT_TRUE(overlap(loop, "scratch"));
  EXPECT_FALSE(overlap("\n  x[tx] = 0" + loop, "scratch"));
}

TEST(PlanSharedMemory, AsynchronousAccessesLastUntilTheirWait) {
  const std::string store = "\n  cuda.tma_store [x[0], a[0]]";
  EXPECT_FALSE(overlap(store + "\n  y[tx] = 1"));
  EXPECT_FALSE(overlap(store + "\n  y[tx] = 1\n  bulk_store_wait"));
  EXPECT_TRUE(overlap(store + "\n  bulk_store_wait\n  y[tx] = 1"));
  EXPECT_FALSE(overlap("\n  x[0] = 1\n  y[0] = 1\n  barrier_wait [bar[0], x] (0)"));
}

TEST(PlanSharedMemory, TeamsShareOnlyAProducersRing) {
  const auto with = [](std::string_view attribute, std::string_view consumer) {
    return overlap(format("\n  team {{first=0, count=128}}:{}\n  team {{first=128, count=128{}}}: x[tx] = 1", consumer,
                          attribute));
  };
  const std::string_view after = "\n    a[tx] = x[tx]\n    y[tx] = 1";
  EXPECT_FALSE(with("", after));
  EXPECT_TRUE(with(", producer=1", after));
  EXPECT_FALSE(with(", producer=1", "\n    y[tx] = 1\n    a[tx] = x[tx]"));
  EXPECT_FALSE(with(", producer=1", "\n    for i in 0..n:\n      a[tx] = x[tx]\n      y[tx] = 1"));
}

TEST(PlanSharedMemory, OverflowIsItemised) {
  EXPECT_EQ(error_of([] {
              planned(R"(kernel k(tx in 0..128):
  buffer x: shared int32[30000]
  buffer y: shared int32[40000]
  x[0] = y[0])");
            }),
            R"(error: this kernel needs 280000 bytes of shared memory, and a block can have 232448
  --> <ir>:1:1
 1 | kernel k(tx in 0..128):
   | ^^^^^^^^^^^^^^^^^^^^^^^
   = note: y: 160000 bytes, from <ir>:3
   = note: x: 120000 bytes, from <ir>:2
   = hint: use smaller tiles or fewer pipeline stages)");
}

}  // namespace
}  // namespace tilewright::test
