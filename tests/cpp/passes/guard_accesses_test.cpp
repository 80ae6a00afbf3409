#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

TEST(GuardAccesses, TestsEachAxisThatIsNotProven) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global float32[n, 100]
    argument b: global float32[n, 100]
    symbol n: int32
    kernel k(bx in 0..n; tx in 0..128):
      b[bx, tx] = a[bx, tx] + a[bx - 1, tx + 1]
  )",
                 R"(
    kernel k(bx in 0..n; tx in 0..128):
      if tx < 100:
        b[bx, tx] = a[bx, tx] + select(0 < bx and tx < 99, a[bx - 1, tx + 1], 0.0)
  )");
}

TEST(GuardAccesses, UsesTheSafeValueAndEnclosingConditions) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global float32[100]
    kernel k(tx in 0..128):
      buffer s: shared float32[128]
      annotate_safe_value [a] (-inf)
      s[tx] = a[tx] + select(tx < 100, a[tx], 1.0)
      call_foreign (&a[tx]) {function="f"}
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared float32[128]
      annotate_safe_value [a] (-inf)
      s[tx] = select(tx < 100, a[tx], -inf) + select(tx < 100, a[tx], 1.0)
      call_foreign (&a[tx]) {function="f"}
  )");
}

TEST(GuardAccesses, LoadsAnIndirectIndexOnce) {
  expect_rewrite(passes::guard_accesses, R"(
    argument rows: global int32[100]
    argument a: global float32[50, 8]
    kernel k(tx in 0..128):
      buffer s: shared float32[128]
      s[tx] = a[rows[tx], 3]
      while a[rows[0], 0] < 1.0: s[tx] = 0.0
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared float32[128]
      let index = select(tx < 100, rows[tx], 0)
      s[tx] = select(0 <= index and index < 50, a[index, 3], 0.0)
      while select(0 <= rows[0] and rows[0] < 50, a[rows[0], 0], 0.0) < 1.0:
        s[tx] = 0.0
  )");
}

TEST(GuardAccesses, LoadsAConditionalIndexOnlyWhenItIsNeeded) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global int32[50]
    kernel k(tx in 0..128):
      buffer s: shared int32[64]
      let x = select(tx < 64, a[a[s[tx]]], 1)
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared int32[64]
      let index = select(tx < 64, s[tx], 0)
      let index_1 = select(tx < 64, select(0 <= index and index < 50, a[index], 0), 0)
      let x = select(tx < 64, select(0 <= index_1 and index_1 < 50, a[index_1], 0), 1)
  )");
}

TEST(GuardAccesses, GivesZeroForASkippedAtomic) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global int32[100]
    kernel k(tx in 0..128):
      buffer s: shared int32[128]
      old: int32 = atomic [a[tx]] (1) {combiner="sum"}
      s[tx] = old
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared int32[128]
      buffer old_outcome: local int32[1]
      old_outcome[0] = 0
      if tx < 100:
        old: int32 = atomic [a[tx]] (1) {combiner="sum"}
        old_outcome[0] = old
      let old = old_outcome[0]
      s[tx] = old
  )");
}

TEST(GuardAccesses, GuardsLanesOneByOneOnlyWhereTheyCanStraddle) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global float32[100]
    argument b: global float32[101]
    kernel k(tx in 0..128):
      buffer s: shared float32[256]
      b[tx * 2] = a.float32x2[tx * 2]
      let x = b.float32x2[tx * 2]
      async_load [a[tx * 2], s[tx * 2]] (true) {bytes=8}
      async_load [b[tx * 2], s[tx * 2]] (true) {bytes=8}
  )",
                 R"(
    kernel k(tx in 0..128):
      buffer s: shared float32[256]
      if tx < 50:
        b[tx * 2] = a.float32x2[tx * 2]
      else:
        let value = select(tx < 50, a.float32x2[tx * 2], vector(0.0, 0.0))
        if tx < 51:
          b[tx * 2] = lane(value, 0)
        if tx < 50:
          b[tx * 2 + 1] = lane(value, 1)
      let x = select(tx < 50, b.float32x2[tx * 2], vector(select(tx < 51, b[tx * 2], 0.0), select(tx < 50, b[tx * 2 + 1], 0.0)))
      async_load [a[tx * 2], s[tx * 2]] (tx < 50) {bytes=8}
      if tx < 50:
        async_load [b[tx * 2], s[tx * 2]] (true) {bytes=8}
      else:
        let valid = true
        s[tx * 2] = select(valid and tx < 51, b[tx * 2], 0.0)
        s[tx * 2 + 1] = select(valid and tx < 50, b[tx * 2 + 1], 0.0)
  )");
}

TEST(GuardAccesses, CountsElementsThatAreVectors) {
  expect_rewrite(passes::guard_accesses, R"(
    argument a: global float32x2[100]
    argument b: global float32x2[50]
    kernel k(tx in 0..128):
      a[tx] = b[tx]
      b[tx * 2] = a.float32x4[tx * 2]
  )",
                 R"(
    kernel k(tx in 0..128):
      if tx < 100:
        a[tx] = select(tx < 50, b[tx], vector(0.0, 0.0))
      if tx < 25:
        b[tx * 2] = a.float32x4[tx * 2]
  )");
}

TEST(GuardAccesses, CanBeSwitchedOff) {
  expect_unchanged(passes::guard_accesses, R"(
    argument a: global float32[100]
    option bounds_guards = false
    kernel k(tx in 0..128):
      a[tx] = 0.0)");
}

}  // namespace
}  // namespace tilewright::test
