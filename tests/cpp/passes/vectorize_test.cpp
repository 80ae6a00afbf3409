#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

void vectorize(ir::Kernel& kernel, const ir::Program& program) {
  passes::vectorize(kernel, program);
  passes::simplify(kernel, program);
}

void guard_and_vectorize(ir::Kernel& kernel, const ir::Program& program) {
  passes::guard_accesses(kernel, program);
  passes::flatten_global_accesses(kernel, program);
  vectorize(kernel, program);
}

TEST(Vectorize, StagesLoadsAndStores) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}:
        let i = tx * 4 + e
        b[i] = a[i] * a[i // 4] + b[i]
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[4]
      buffer b_lanes: local float32[4]
      let a_value = a[tx]
      a_lanes[0] = a.float32x4[tx * 4]
      b_lanes[0] = b.float32x4[tx * 4]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e] = a_lanes[e] * a_value + b_lanes[e]
      b[tx * 4] = b_lanes.float32x4[0]
  )");
}

TEST(Vectorize, MovesWithoutStaging) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      buffer s: shared float32[512]
      for e in 0..4 {kind="vectorized"}: s[(tx * 4 + e) ^ (tx // 8 % 8 * 4)] = select(tx * 4 < n, a[tx * 4 + e], 1.0)
      for e in 0..8 {kind="vectorized"}: b[tx * 8 + e] = 0.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared float32[512]
      s[(tx ^ tx // 8 % 8) * 4] = select(tx * 4 < n, a.float32x4[tx * 4], vector(1.0, 1.0, 1.0, 1.0))
      for e_run in 0..2 {kind="unrolled"}:
        b[tx * 8 + e_run * 4] = vector(0.0, 0.0, 0.0, 0.0)
  )");
}

TEST(Vectorize, MovesAsynchronously) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      buffer s: shared float32[1024]
      for e in 0..4 {kind="vectorized", async=1}: s[tx * 4 + e] = select(tx * 4 < n, a[tx * 4 + e], 0.0)
      for e in 0..2 {kind="vectorized", async=1}: s[tx * 2 + e] = select(tx * 3 + e < n, a[tx * 3 + e], 0.0)
      for e in 0..1 {kind="vectorized", async=1}: s[tx + e] = a[tx + e]
      for e in 0..2 {kind="vectorized", async=1}: s[tx * 2 + e] = select(tx < n, a[tx * 2 + e], -0.0)
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared float32[1024]
      async_load [a[tx * 4], s[tx * 4]] (tx * 4 < n) {bytes=16}
      async_load [a[tx * 3], s[tx * 2]] (tx * 3 < n) {bytes=4}
      async_load [a[tx * 3 + 1], s[tx * 2 + 1]] (tx * 3 + 1 < n) {bytes=4}
      async_load [a[tx], s[tx]] (true) {bytes=4}
      s[tx * 2] = select(tx < n, a.float32x2[tx * 2], vector(-0.0, -0.0))
  )");
}

TEST(Vectorize, NarrowsToTheAlignment) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: b[tx * 4 + e] = a[tx * 2 + e] + a[tx + e]
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[4]
      buffer b_lanes: local float32[4]
      a_lanes[0] = a.float32x2[tx * 2]
      a_lanes[2] = a.float32x2[tx * 2 + 2]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e] = a_lanes[e] + a[tx + e]
      b[tx * 4] = b_lanes.float32x4[0]
  )");
}

TEST(Vectorize, TrustsNoAlignmentThatIsNotPromised) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: b[tx * 4 + e] = a[tx * 4 + e]
  )",
                 R"(
    kernel k(tx in 0..128):
      for e in 0..4 {kind="unrolled"}:
        b[tx * 4 + e] = a[tx * 4 + e]
  )");
}

TEST(Vectorize, SplitsLongAndOddLoops) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..11 {kind="vectorized"}: b[tx * 12 + e] = a[tx * 12 + e]
      for e in 0..n {kind="vectorized"}: b[e] = 0.0
  )",
                 R"(
    kernel k(tx in 0..128):
      for e_run in 0..2 {kind="unrolled"}:
        b[tx * 12 + e_run * 4] = a.float32x4[tx * 12 + e_run * 4]
      b[tx * 12 + 8] = a.float32x2[tx * 12 + 8]
      b[tx * 12 + 10] = a[tx * 12 + 10]
      for e in 0..n:
        b[e] = 0.0
  )");
}

TEST(Vectorize, VersionsAtTheEdge) {
  expect_rewrite(guard_and_vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: b[tx * 4 + e] = a[tx * 4 + e] + 1.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[4]
      buffer b_lanes: local float32[4]
      if tx * 4 + 3 < n:
        a_lanes[0] = a.float32x4[tx * 4]
        for e in 0..4 {kind="unrolled"}:
          b_lanes[e] = a_lanes[e] + 1.0
        b[tx * 4] = b_lanes.float32x4[0]
      else:
        for e in 0..4 {kind="unrolled"}:
          if tx * 4 + e < n:
            b[tx * 4 + e] = a[tx * 4 + e] + 1.0
  )");
}

TEST(Vectorize, KeepsTheOrderWithinALane) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}:
        b[tx * 4 + e] = 1.0
        a[tx * 4 + e] = b[tx * 4 + e]
      for e in 0..4 {kind="vectorized"}:
        b[tx * 4 + e] = 1.0
        a[tx * 4 + e] = b[n * 4 + e]
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer b_lanes: local float32[4]
      buffer a_lanes: local float32[4]
      buffer a_lanes_1: local float32[4]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e] = 1.0
        a_lanes[e] = b_lanes[e]
      b[tx * 4] = b_lanes.float32x4[0]
      a[tx * 4] = a_lanes.float32x4[0]
      for e in 0..4 {kind="unrolled"}:
        b[tx * 4 + e] = 1.0
        a_lanes_1[e] = b[n * 4 + e]
      a[tx * 4] = a_lanes_1.float32x4[0]
  )");
}

TEST(Vectorize, StoresOnlyWhatEveryLaneStores) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}:
        if a[tx * 4 + e] < 0.0: b[tx * 4 + e] = 0.0
      for e in 0..4 {kind="vectorized"}:
        if a[tx * 4 + e] < 0.0: b[tx * 4 + e] = 0.0
        else: b[tx * 4 + e] = 1.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[4]
      buffer a_lanes_1: local float32[4]
      buffer b_lanes: local float32[4]
      a_lanes[0] = a.float32x4[tx * 4]
      for e in 0..4 {kind="unrolled"}:
        if a_lanes[e] < 0.0:
          b[tx * 4 + e] = 0.0
      a_lanes_1[0] = a.float32x4[tx * 4]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e] = select(a_lanes_1[e] < 0.0, 0.0, 1.0)
      b[tx * 4] = b_lanes.float32x4[0]
  )");
}

TEST(Vectorize, MergesSumAtomics) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: atomic [b[tx * 4 + e]] (a[tx * 4 + e]) {combiner="sum"}
      for e in 0..4 {kind="vectorized"}: atomic [b[tx * 4 + e]] (1.0) {combiner="max"}
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[4]
      buffer b_lanes: local float32[4]
      a_lanes[0] = a.float32x4[tx * 4]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e] = a_lanes[e]
      atomic [b[tx * 4]] (b_lanes.float32x4[0]) {combiner="sum"}
      for e in 0..4 {kind="unrolled"}:
        atomic [b[tx * 4 + e]] (1.0) {combiner="max"}
  )");
}

TEST(Vectorize, ConvertsInPairs) {
  expect_rewrite(vectorize, R"(
    argument h: global float16[n]
    argument f: global float8_e4m3fn[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      buffer x: local float32[2]
      buffer y: local bfloat16[2]
      for e in 0..2 {kind="vectorized"}: y[e] = bfloat16(x[e])
      for e in 0..8 {kind="vectorized"}: h[tx * 8 + e] = float16(float32(f[tx * 8 + e]) * 2.0)
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer x: local float32[2]
      buffer y: local bfloat16[2]
      buffer f_lanes: local float8_e4m3fn[8]
      buffer h_lanes: local float16[8]
      y[0] = bfloat16x2(vector(x[0], x[1]))
      f_lanes[0] = f.float8_e4m3fnx8[tx * 8]
      for pair in 0..4 {kind="unrolled"}:
        let f_lanes_pair = float32x2(f_lanes.float8_e4m3fnx2[pair * 2])
        h_lanes[pair * 2] = float16x2(vector(lane(f_lanes_pair, 0) * 2.0, lane(f_lanes_pair, 1) * 2.0))
      h[tx * 8] = h_lanes.float16x8[0]
  )");
}

TEST(Vectorize, JoinsElementsThatAreVectors) {
  expect_rewrite(guard_and_vectorize, R"(
    argument a: global float32x2[100]
    argument b: global float32x2[256]
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..2 {kind="vectorized"}: b[tx * 2 + e] = -a[tx * 2 + e]
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32x2[2]
      buffer b_lanes: local float32x2[2]
      a_lanes[0] = select(tx < 50, a.float32x4[tx * 2], vector(0.0, 0.0, 0.0, 0.0))
      for e in 0..2 {kind="unrolled"}:
        b_lanes[e] = -a_lanes[e]
      b[tx * 2] = b_lanes.float32x4[0]
  )");
}

TEST(Vectorize, CoversInterleavedAndRepeatedElements) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[1024]
    argument b: global float32[1024]
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}:
        b[tx * 8 + e * 2] = a[tx * 2 + e // 2]
        b[tx * 8 + e * 2 + 1] = 1.0
      for e in 0..4 {kind="vectorized"}: b[tx * 8 + e * 2] = 1.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer a_lanes: local float32[2]
      buffer b_lanes: local float32[8]
      a_lanes[0] = a.float32x2[tx * 2]
      for e in 0..4 {kind="unrolled"}:
        b_lanes[e * 2] = a_lanes[e // 2]
        b_lanes[e * 2 + 1] = 1.0
      b[tx * 8] = b_lanes.float32x4[0]
      b[tx * 8 + 4] = b_lanes.float32x4[4]
      for e in 0..4 {kind="unrolled"}:
        b[tx * 8 + e * 2] = 1.0
  )");
}

TEST(Vectorize, StoresWholeBytes) {
  expect_rewrite(vectorize, R"(
    argument packed: global int4[512]
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: packed[tx * 4 + e] = int4(tx + e)
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer packed_lanes: local int4[4]
      for pair in 0..2 {kind="unrolled"}:
        packed_lanes[pair * 2] = vector(int4(pair * 2 + tx), int4(pair * 2 + tx + 1))
      packed[tx * 4] = packed_lanes.int4x2[0]
      packed[tx * 4 + 2] = packed_lanes.int4x2[2]
  )");
}

TEST(Vectorize, GoesInsideAnInnerLoop) {
  expect_rewrite(vectorize, R"(
    argument a: global float32[n]
    argument b: global float32[n]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      buffer sums: local float32[4]
      for e in 0..4 {kind="vectorized"}:
        sums[e] = 0.0
        for row in 0..n: sums[e] = sums[e] + a[row * 512 + tx * 4 + e]
        b[tx * 4 + e] = sums[e]
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer sums: local float32[4]
      buffer a_lanes: local float32[4]
      for e in 0..4 {kind="unrolled"}:
        sums[e] = 0.0
      for row in 0..n:
        a_lanes[0] = a.float32x4[row * 512 + tx * 4]
        for e in 0..4 {kind="unrolled"}:
          sums[e] = sums[e] + a_lanes[e]
      b[tx * 4] = sums.float32x4[0]
  )");
}

TEST(Vectorize, GathersRowsOfAWideTensor) {
  expect_rewrite(guard_and_vectorize, R"(
    argument table: global float32[n, 64]
    argument rows: global int32[128]
    argument out: global float32[128, 4]
    symbol n: int32
    tensor_alignment 16
    kernel k(tx in 0..128):
      for e in 0..4 {kind="vectorized"}: out[tx, e] = table[rows[tx], e + 8] * 2.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer table_flat: global float32[int64(n) * 64] view table
      buffer out_flat: global float32[512] view out
      buffer table_lanes: local float32[4]
      buffer out_lanes: local float32[4]
      let index = rows[tx]
      table_lanes[0] = select(0 <= index and index < n, table_flat.float32x4[int64(index) * 64 + 8], vector(0.0, 0.0, 0.0, 0.0))
      for e in 0..4 {kind="unrolled"}:
        out_lanes[e] = table_lanes[e] * 2.0
      out_flat[tx * 4] = out_lanes.float32x4[0]
  )");
}

}  // namespace
}  // namespace tilewright::test
