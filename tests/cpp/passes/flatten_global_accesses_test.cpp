#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

TEST(FlattenGlobalAccesses, WidensOnlyWhatNeedsIt) {
  expect_rewrite(passes::flatten_global_accesses, R"(
    argument a: global float32[64, 96]
    argument b: global float32[n, 4096]
    argument c: global float32[n, 96] strides [s, 1]
    argument d: int32
    symbol n: int32
    symbol s: int32
    kernel k(bx in 0..n // 64; tx in 0..128):
      b[bx * 64 + tx // 8 + 16, tx % 8] = a[d, 5]
      c[bx * 64 + tx // 8, tx % 8 + 8] = b[3, tx]
      call_foreign (&a[d, 0]) {function="f"}
  )",
                 R"(
    kernel k(bx in 0..n // 64; tx in 0..128):
      buffer a_flat: global float32[6144] view a
      buffer b_flat: global float32[int64(n) * 4096] view b
      buffer c_flat: global float32[int64(s) * (int64(n) - 1) + 96] view c
      b_flat[int64(bx) * 262144 + int64(tx // 8 * 4096 + tx % 8) + 65536] = a_flat[d * 96 + 5]
      c_flat[int64(s) * int64(bx * 64 + tx // 8) + int64(tx % 8) + 8] = b_flat[tx + 12288]
      call_foreign (&a_flat[int64(d) * 96]) {function="f"}
  )");
}

TEST(FlattenGlobalAccesses, HandlesViewsPointersAndScalars) {
  expect_rewrite(passes::flatten_global_accesses, R"(
    argument a: global float32[64, 96]
    argument t: global pointer[]
    option wide_indices = true
    kernel k(tx in 0..64):
      buffer v: global float32[96, 64] view a
      buffer p: global float32[8, 64]
      bind_pointer [p] (t[])
      p[1, tx] = v[2, tx]
  )",
                 R"(
    kernel k(tx in 0..64):
      buffer v: global float32[96, 64] view a
      buffer p: global float32[8, 64]
      buffer t_flat: global pointer[1] view t
      buffer v_flat: global float32[6144] view a
      buffer p_flat: global float32[512] view p
      bind_pointer [p] (t_flat[0_int64])
      p_flat[int64(tx) + 64] = v_flat[int64(tx) + 128]
  )");
}

TEST(FlattenGlobalAccesses, LeavesTheAxesOfATensorCopy) {
  expect_unchanged(passes::flatten_global_accesses, R"(
    argument a: global float32[64, 96]
    kernel k(tx in 0..64):
      buffer s: shared float32[64]
      buffer bar: shared uint64[1]
      cuda.tma_load [a[1, 0], s[0], bar[0]] {box=[1, 64], swizzle=16})");
}

}  // namespace
}  // namespace tilewright::test
