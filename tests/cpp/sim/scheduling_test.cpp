// Lanes, warps and blocks that wait for each other.
#include "sim/simulate.h"

namespace tilewright::test {
namespace {

TEST(Lanes, ComeBackTogetherAfterLoopsOfDifferentLengths) {
  std::vector<int32_t> out(64);
  ASSERT_EQ(check(R"(
argument out: global int32[64]
kernel count(tx in 0..64) {shared_bytes=0}:
  buffer total: local int32[1]
  total[0] = 0
  for i in 0..100:
    if i == tx: break
    if i % 2 == 1: continue
    total[0] = total[0] + 1
  other: int32 = shuffle (total[0], 1, 32, 4294967295_uint32) {mode="xor"}
  out[tx] = other
)",
                  {slot_of(out)}),
            "");
  for (int thread = 0; thread < 64; ++thread) EXPECT_EQ(out[thread], ((thread ^ 1) + 1) / 2);
}

TEST(Lanes, TakeTurnsAtALock) {
  const std::string text = R"(
argument turn: global int32[1]
argument total: global int32[1]
kernel queue(tx in 0..64) {shared_bytes=0}:
  while true:
    now: int32 = atomic_load [turn[0]] {order="acquire"}
    if now == 63 - tx: break
  total[0] = total[0] + tx + 1
  atomic_store [turn[0]] (64 - tx) {order="release"}
)";
  std::vector<int32_t> turn(1);
  const std::vector<int32_t> total(1);
  EXPECT_EQ(check(text, {slot_of(turn), slot_of(total)}), "");
  EXPECT_EQ(total[0], 64 * 65 / 2);
  turn[0] = 0;
  EXPECT_EQ(check(edited(text, "release", "relaxed"), {slot_of(turn), slot_of(total)}),
            "race on `total[0]`: a read by thread 62 is not ordered after a write by thread 63");
}

TEST(Barriers, CountExitedWarpsOnlyForTheWholeBlock) {
  const std::string text = R"(
kernel leave(tx in 0..96) {shared_bytes=0}:
  if tx >= 32: exit
  sync_threads (1, 96)
)";
  EXPECT_EQ(check(text), "");
  EXPECT_EQ(check(edited(text, "(1, 96)", "(1, 64)")), "deadlock: no thread of the block can go on");
}

constexpr const char* neighbours = R"(
argument data: global int32[n]
argument out: global int32[n]
symbol n: int32
kernel swap(bx in 0..n; tx in 0..1024) {shared_bytes=0}:
  if tx == 0: data[bx] = bx + 1
  sync_grid
  if tx == 33: out[bx] = data[bx ^ 1]
)";

TEST(Blocks, MeetAtAGridBarrierIfTheyFitTheDevice) {
  const std::vector<int32_t> data(266);
  const std::vector<int32_t> out(266);
  EXPECT_EQ(check(neighbours, {slot_of(data), slot_of(out), 6}), "");
  for (int block = 0; block < 6; ++block) EXPECT_EQ(out[block], (block ^ 1) + 1);
  const std::string finding = simulate(parse(neighbours), {slot_of(data), slot_of(out), 266}, {});
  EXPECT_NE(finding.find("threads 0-1023 wait for the grid: 264 of 266 blocks have arrived"), std::string::npos)
      << finding;
}

TEST(Blocks, AreOrderedOnlyWithinTheirCluster) {
  ir::Program program = parse(edited(neighbours, "sync_grid", "sync_cluster"));
  const auto run = [&](int64_t cluster) {
    const std::vector<int32_t> data(4);
    const std::vector<int32_t> out(4);
    program.kernels[0].cluster[0] = cluster;
    return headline(simulate(program, {slot_of(data), slot_of(out), 4}));
  };
  EXPECT_EQ(run(2), "");
  EXPECT_EQ(run(1),
            "race on `data[1]`: a write by thread 0 of block 1 is not ordered after a read by thread 33 of block 0");
}

TEST(Blocks, MayWaitForLaterOnes) {
  const std::vector<int32_t> flags(9);
  EXPECT_EQ(check(R"(
argument flags: global int32[9]
kernel chain(bx in 0..8; tx in 0..32) {shared_bytes=0}:
  buffer spins: local int32[1]
  spins[0] = 0
  while bx < 7:
    flag: int32 = atomic_load [flags[bx + 1]] {order="acquire"}
    if flag != 0: break
    if bx == 0: spins[0] = spins[0] + 1
  atomic_store [flags[bx]] (1) {order="release"}
)",
                  {slot_of(flags)}),
            "");
  EXPECT_EQ(flags[0], 1);
}

TEST(Grids, AreSampledButComputedInFull) {
  const std::vector<int32_t> out(1000);
  std::vector<std::string> notices;
  const sim::Settings settings{.check = true, .checked_blocks = 8, .threads = 2, .notify = [&](std::string_view line) {
                                 notices.emplace_back(line);
                               }};
  const std::string text = R"(
argument out: global int32[1000]
kernel number(bx in 0..1000; tx in 0..32):
  out[bx] = bx
)";
  EXPECT_EQ(check(text, {slot_of(out)}, settings), "");
  EXPECT_EQ(out, counting<int32_t>(1000));
  EXPECT_EQ(notices, std::vector<std::string>{
                         "tilewright: checking 8 of the 1000 blocks of number; the others are computed unchecked "
                         "(TILEWRIGHT_CHECK_BLOCKS sets the number)"});
  EXPECT_EQ(check(edited(text, "= bx", "= select(bx == 999, tx, 0)"), {slot_of(out)}, settings),
            "race on `out[999]`: a write by thread 1 of block 999 is not ordered after a write by thread 0");
}

TEST(TileLevel, OrdersPlainStatementsInAnySchedule) {
  for (const uint64_t seed : {0, 1, 2}) {
    const std::vector<int32_t> out(96);
    ASSERT_EQ(check(R"(
argument out: global int32[96]
kernel rotate(tx in 0..96):
  buffer ring: shared int32[96]
  buffer held: local int32[1]
  ring[tx] = tx
  for turn in 0..7:
    held[0] = ring[(tx + 40) % 96]
    if turn == 3: continue
    ring[tx] = held[0]
  out[tx] = ring[tx]
)",
                    {slot_of(out)}, {.check = true, .schedule_seed = seed}),
              "");
    for (int thread = 0; thread < 96; ++thread) EXPECT_EQ(out[thread], (thread + 240) % 96);
  }
}

TEST(TileLevel, LetsBranchesWaitForEachOther) {
  const std::vector<int32_t> out(4);
  ASSERT_EQ(check(R"(
argument out: global int32[4]
kernel relay(tx in 0..64):
  buffer slot: shared int32[1]
  buffer gates: shared uint64[2]
  barrier_init [gates] {counts=[1, 1]}
  for turn in 0..4:
    if tx == 3:
      barrier_wait [gates[0]] (turn % 2)
      out[turn] = slot[0]
      barrier_arrive [gates[1]] (0)
    if tx == 5:
      barrier_wait [gates[1]] (1 - turn % 2)
      slot[0] = turn
      barrier_arrive [gates[0]] (0)
)",
                  {slot_of(out)}),
            "");
  EXPECT_EQ(out, counting<int32_t>(4));
}

}  // namespace
}  // namespace tilewright::test
