#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

TEST(Simplify, RemovesWhatTheFactsDecide) {
  expect_rewrite(passes::simplify, R"(
    argument a: global float32[100]
    kernel k(tx in 0..64):
      buffer unused: shared float32[4]
      for i in 0..1:
        let row = i * 8
        let spare = tx * 3
        if tx < 100: a[row + tx] = 0.0
        else: unused[0] = 1.0
      for j in 0..tx // 64: a[j] = 2.0
      if tx < 3: pass
      else: a[0] = 3.0
  )",
                 R"(
    kernel k(tx in 0..64):
      a[tx] = 0.0
      if 3 <= tx:
        a[0] = 3.0
  )");
}

TEST(Simplify, KeepsALoopThatIsJumpedOutOf) {
  expect_unchanged(passes::simplify, R"(
    argument a: global float32[100]
    kernel k(tx in 0..64):
      for i in 0..1:
        if tx < 3: break
        a[tx] = 0.0)");
}

TEST(Simplify, KeepsPromisesGroupsAndAnnotations) {
  expect_rewrite(passes::simplify, R"(
    argument a: global float32[100]
    argument d: int32
    kernel k(tx in 0..64):
      assume (d % 8 == 0)
      if tx > 64: annotate_safe_value [a] (1.0)
      group {note="fill"}: a[(d + 3) % 8] = 0.0
  )",
                 R"(
    kernel k(tx in 0..64):
      assume (d % 8 == 0)
      annotate_safe_value [a] (1.0)
      group {note="fill"}:
        a[3] = 0.0
  )");
}

TEST(Simplify, KeepsVariablesThatAShapeNames) {
  expect_unchanged(passes::simplify, R"(
    argument table: global pointer[4]
    argument sizes: global int32[4]
    kernel k(tx in 0..64):
      variable m: int32
      buffer p: global float32[m]
      let m = sizes[0]
      bind_pointer [p] (table[0])
      p[tx] = 0.0)");
}

}  // namespace
}  // namespace tilewright::test
