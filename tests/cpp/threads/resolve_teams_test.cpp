#include "passes/passes.h"
#include "passes/uniformity.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

using passes::Variance;

std::string in_kernel(std::string_view body) {
  return format(R"(
argument a: global int32[128]
argument n: int32
kernel k(bx in 0..4; tx in 0..128):
  buffer s: shared int32[128]
  buffer v: local int32[1]
  buffer w: local int32[1]{})",
                body);
}

void expect_teams(std::string_view before, std::string_view after) {
  expect_rewrite(passes::resolve_teams, in_kernel(before), in_kernel(after));
}
void expect_kept(std::string_view body) { expect_teams(body, body); }

std::string refusal(std::string_view body) {
  return headline_of([&] { run_pass(passes::resolve_teams, in_kernel(body)); });
}

// Of the value that the last statement binds.
Variance variance(std::string_view body, ir::Team team = {0, 128}) {
  const ir::Kernel parsed = parse(in_kernel(body)).kernels[0];
  return passes::Uniformity(parsed, team).of(parsed.body.back().results[0]);
}

TEST(Uniformity, FollowsValues) {
  EXPECT_EQ(variance("\n  let x = a[bx] + n + tx // 128"), Variance::uniform);
  EXPECT_EQ(variance("\n  let x = a[tx]"), Variance::unknown);
  EXPECT_EQ(variance("\n  let x = n + tx // 64"), Variance::thread);
  EXPECT_EQ(variance("\n  let x = n + tx // 64", {64, 64}), Variance::uniform);
  EXPECT_EQ(variance("\n  x: int32 = atomic [a[0]] (1) {combiner=\"sum\"}"), Variance::unknown);
}

TEST(Uniformity, FollowsLocalsRoundLoops) {
  const auto after_loop = [](std::string_view statement, ir::Team team = {0, 128}) {
    return variance(format("\n  for i in 0..n:\n    w[0] = v[0]\n    {}\n  let x = w[0]", statement), team);
  };
  EXPECT_EQ(after_loop("v[0] = i"), Variance::uniform);
  EXPECT_EQ(after_loop("v[0] = tx"), Variance::thread);
  EXPECT_EQ(after_loop("if tx < 64: v[0] = 1"), Variance::unknown);
  EXPECT_EQ(after_loop("if tx < 64: v[0] = tx", {64, 64}), Variance::uniform);
  EXPECT_EQ(after_loop("if a[tx] < i: break"), Variance::unknown);
  EXPECT_EQ(after_loop("call_foreign (&v[0]) {function=\"f\"}"), Variance::unknown);
}

TEST(ResolveTeams, EnumeratesThroughNames) {
  expect_teams(R"(
  warp: int32 = shuffle (tx // 32, 0, 32, -1) {mode="index"}
  let half = warp >> 1
  if half == 1:
    if tx >= 64: copy [a, s]
    if tx < 64: copy [s, a]
  else: fill [s] (0))",
               R"(
  warp: int32 = shuffle (tx // 32, 0, 32, -1) {mode="index"}
  let half = warp >> 1
  team {first=64, count=64}: copy [a, s]
  team {first=0, count=64}: fill [s] (0))");
}

TEST(ResolveTeams, SplitsMixedConditions) {
  expect_teams("\n  if bx == 0 and tx < 32: copy [a, s]", "\n  team {first=0, count=32}: if bx == 0: copy [a, s]");
  expect_teams(R"(
  if tx < 32 and bx == 0: copy [a, s]
  else: fill [s] (0))",
               R"(
  if bx == 0:
    team {first=0, count=32}: copy [a, s]
    team {first=32, count=96}: fill [s] (0)
  else: fill [s] (0))");
}

TEST(ResolveTeams, LeavesThreadWorkAndTrustsData) {
  expect_kept("\n  if tx % 2 == 0: copy [a[tx +: 1], v]");
  expect_kept("\n  if tx < 64: s[tx] = 1");
  expect_kept("\n  if a[tx] > 0: copy [a, s]");
  expect_kept("\n  if tx >= n: exit\n  sync_threads");
}

TEST(ResolveTeams, MakesRoomForBarriers) {
  expect_teams("\n  if tx < 64:\n    s[tx] = 1\n    a[tx] = s[63 - tx]",
               "\n  team {first=0, count=64}:\n    s[tx] = 1\n    a[tx] = s[63 - tx]");
}

TEST(ResolveTeams, NarrowsAfterAJump) {
  expect_teams("\n  if tx >= 96: exit\n  copy [a, s]",
               "\n  if tx >= 96: exit\n  team {first=0, count=96}: copy [a, s]");
  expect_teams("\n  for i in 0..n:\n    if tx < 32: continue\n    copy [a, s]",
               "\n  for i in 0..n: team {first=32, count=96}: copy [a, s]");
}

TEST(ResolveTeams, RefusesWorkThatSomeThreadsMiss) {
  EXPECT_EQ(error_of([] { run_pass(passes::resolve_teams, in_kernel("\n  if tx % 2 == 0:\n    copy [a, s]")); }),
            R"(error: copy needs a team of consecutive threads
  --> <ir>:9:5
 9 | copy [a, s]
   | ^^^^^^^^^^^
   = note: this branch sends only 64 of threads 0 to 126 there
  --> <ir>:8:3
 8 | if tx % 2 == 0:
   | ^^^^^^^^^^^^^^^
   = hint: select a range of threads, as in `32 <= tx < 64`, or move the statement out of the branch)");
  EXPECT_EQ(refusal("\n  if tx < n: copy [a, s]"), "copy needs a team of threads that is known at compile time");
  const std::string_view unreached = "fill must be reached by all threads of its team";
  EXPECT_EQ(refusal("\n  for i in 0..tx: fill [s] (0)"), unreached);
  EXPECT_EQ(refusal("\n  for i in 0..n:\n    fill [s] (0)\n    if tx < i: break"), unreached);
  EXPECT_EQ(refusal("\n  for i in 0..n:\n    fill [s] (0)\n    if tx < 32: exit"), unreached);
}

}  // namespace
}  // namespace tilewright::test
