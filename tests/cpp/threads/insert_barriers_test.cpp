#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

std::string kernel(std::string_view body, std::string_view options = "") {
  return format(R"(
argument a: global int32[128]
argument n: int32
{}
kernel k(tx in 0..128):
  buffer s: shared int32[1024] at 0
  buffer t: shared int32[1024] at 4096
  buffer over: shared int32[128] at 0
  buffer own: shared int32[128] at 8192 scratch
  buffer full: shared uint64[2] at 9000
  buffer empty: shared uint64[2] at 9016
  buffer r: local int32[4]{})",
                options, body);
}

// The lines that start with a `+` are those that the pass must add.
void expect_added(std::string_view body, std::string_view options = "") {
  std::string before(body);
  std::string after(body);
  for (size_t start = 0; (start = before.find("\n+")) != std::string::npos;)
    before.erase(start, before.find('\n', start + 1) - start);
  for (size_t start = 0; (start = after.find("\n+")) != std::string::npos;) after[start + 1] = ' ';
  expect_rewrite(passes::insert_barriers, kernel(before, options), kernel(after, options));
}

TEST(InsertBarriers, OrdersEachKindOfConflictOnce) {
  expect_added(R"(
  s[tx] = 1
  t[tx] = 1
+ sync_threads
  a[tx] = s[127 - tx] + t[127 - tx]
+ sync_threads
  s[tx] = 2
+ sync_threads
  over[127 - tx] = 3
  sync_threads
  a[tx] = s[0])");
}

TEST(InsertBarriers, LeavesWhatCannotRace) {
  expect_added(R"(
  for i in 0..4: s[i * 128 + tx] = 1
  for i in 0..n: s[i % 4 * 128 + tx] = s[tx] + 1
  s[639 - tx] = 2
  atomic [t[a[tx]]] (1) {combiner="sum"}
  atomic [t[0]] (1) {combiner="sum"}
  if tx == 3: own[a[0]] = 1
  if tx == 3: a[0] = own[a[1]])");
}

TEST(InsertBarriers, CountsAWarpBarrierWithinAWarp) {
  expect_added(R"(
  s[tx] = 1
  sync_warp (4294967295_uint32)
  a[tx] = s[tx ^ 1]
+ sync_threads
  a[tx] = s[tx ^ 32])");
}

TEST(InsertBarriers, FollowsBackEdgesAndHoistsTheRest) {
  expect_added(R"(
  t[tx] = 1
+ sync_threads
  for i in 0..n:
    a[tx] = t[0]
  for i in 0..n:
+   sync_threads
    s[tx] = 1
+   sync_threads
    a[tx] = s[0])");
}

TEST(InsertBarriers, FollowsJumpsAndSkippedLoops) {
  expect_added(R"(
  for i in 0..4:
    s[tx] = 1
    if n == i: break
    sync_threads
+ sync_threads
  a[tx] = s[0]
  for i in 0..n: sync_threads
+ sync_threads
  s[tx] = 1
  for i in 0..4:
+   sync_threads
    a[tx] = t[0]
    sync_threads
    t[tx] = 1
    if n == i: continue
    sync_threads)");
}

TEST(InsertBarriers, StaysOutOfDivergentLoopsAndGroups) {
  expect_added(R"(
  s[tx] = 1
+ sync_threads
  for i in 0..a[tx]:
    t[tx] = s[0]
    a[tx] = t[0]
+ sync_threads
  group:
    t[tx] = 1
    a[tx] = t[0]
  if a[tx] > 0:
    group: own[tx] = 1
+   sync_threads
    a[tx] = own[0])");
}

TEST(InsertBarriers, TakesADivergentBranchApartOnlyIfItMust) {
  expect_added("\n  if tx < n:\n    s[tx] = 1\n    a[tx] = s[tx]");
  expect_rewrite(passes::insert_barriers, kernel(R"(
  if tx < n:
    for i in 0..2:
      let x = s[0]
      s[tx] = x
  else: a[tx] = 0)"),
                 kernel(R"(
  let taken = tx < n
  for i in 0..2:
    sync_threads
    let x = select(taken, s[0], 0)
    sync_threads
    if taken: s[tx] = x
  if not taken: a[tx] = 0)"));
}

TEST(InsertBarriers, SplitsAStatementThatRacesWithItself) {
  expect_rewrite(passes::insert_barriers, kernel("\n  s[tx] = s[tx + 1]\n  t[tx] = t[tx + 128]"),
                 kernel("\n  let loaded = s[tx + 1]\n  sync_threads\n  s[tx] = loaded\n  t[tx] = t[tx + 128]"));
}

TEST(InsertBarriers, OrdersAConditionOrAnExtentBeforeItsBlock) {
  expect_rewrite(passes::insert_barriers, kernel(R"(
  if s[0] > 0: s[tx] = 0
  for i in 0..t[0]: t[tx] = 0)"),
                 kernel(R"(
  let loaded = s[0] > 0
  sync_threads
  if loaded: s[tx] = 0
  let loaded_1 = t[0]
  sync_threads
  for i in 0..loaded_1: t[tx] = 0)"));
}

TEST(InsertBarriers, OrdersTheTestOfAWhileLoop) {
  expect_rewrite(passes::insert_barriers, kernel("\n  while s[0] < n: if tx == 0: s[0] = s[0] + 1"), kernel(R"(
  while true:
    sync_threads
    if not (s[0] < n): break
    sync_threads
    if tx == 0: s[0] = s[0] + 1)"));
}

TEST(InsertBarriers, UsesTheNarrowestTeam) {
  expect_added(R"(
  t[tx] = 1
+ sync_threads
  team {first=0, count=64}:
    s[tx] = t[127]
+   sync_threads
    a[tx] = s[0]
  team {first=0, count=64}:
+   sync_threads
    s[tx] = 2
+ sync_threads
  team {first=64, count=64}: a[tx] = s[0])");
}

TEST(InsertBarriers, LeavesAProducerAndItsConsumerAlone) {
  expect_added(R"(
  own[tx] = 1
+ sync_threads
  team {first=96, count=32, producer=1}:
    for i in 0..n:
      barrier_wait [empty[i % 2]] (1)
      if tx == 96: cuda.tma_load [a[0], s[i % 2 * 512], full[i % 2]]
  team {first=0, count=96}:
    r[0] = own[0]
    for i in 0..n:
      barrier_wait [full[i % 2]] (0)
      cuda.wgmma [s[0], s[0], r[0]] (true)
      gemm_wait [s]
      barrier_arrive [empty[i % 2]] (0)
+   sync_threads
    over[tx] = r[0]
+   fence_async
+   sync_threads
    if tx == 0: cuda.tma_store [over[0], a[0]])");
}

TEST(InsertBarriers, RefillsOnlyWhatWasReleased) {
  expect_added(R"(
  for i in 0..n:
+   sync_threads
    if tx == 0: cuda.tma_load [a[0], s[0], full[0]]
    barrier_arrive [full[0]] (0)
    barrier_wait [full[0]] (i % 2)
    a[tx] = s[tx]
+   fence_async
  for i in 0..n:
    barrier_wait [empty[0]] (1)
    if tx == 0: cuda.tma_load [a[0], t[0], full[1]]
    barrier_wait [full[1]] (i % 2)
    a[tx] = t[tx]
+   fence_async
    barrier_arrive [empty[0]] (0))");
}

TEST(InsertBarriers, CountsAnAsynchronousLoadAtItsWait) {
  expect_added(R"(
  for i in 0..n:
    group {ordered=1}: async_load [a[tx], s[i % 3 * 128 + tx]] (true) {bytes=4}
    async_commit
    async_wait [s] {pending=1}
+   fence_async
+   sync_threads
    cuda.wgmma [s[0], s[0], r[0]] (true)
    gemm_wait [s])");
}

TEST(InsertBarriers, KeepsTheCompilersOwnWhenSwitchedOff) {
  expect_added(R"(
  s[tx] = 1
  a[tx] = s[0]
  own[tx] = 1
+ sync_threads
  a[tx] = own[0] + s[1]
+ sync_threads
  over[tx] = 1
+ fence_async
  sync_threads
  cuda.tma_store [over[0], a[0]])",
               "option implicit_barriers = false");
}

}  // namespace
}  // namespace tilewright::test
