// What only the CPU target promises, and thread-level code in forms that the front end rarely produces.
// tests/kernels has the tests that every target must pass.
#include <numeric>

#include "support/ir_test.h"
#include "targets/cpu/cpu.h"

namespace tilewright::test {
namespace {

using Numbers = std::vector<int32_t>;

// A program of one int32 tensor `a`, which starts as 0, 1, 2...
std::string program_text(int size, int threads, std::string_view body) {
  return format("argument a: global int32[{}]\nkernel k(tx in 0..{}):{}", size, threads, body);
}

Numbers run(int size, int threads, std::string_view body) {
  Numbers numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::array slots{reinterpret_cast<uint64_t>(numbers.data())};
  cpu::compile(parse(program_text(size, threads, body)))->launch({slots});
  return numbers;
}

Numbers tabulate(int size, FunctionRef<int(int)> value) {
  Numbers numbers;
  for (int index = 0; index < size; ++index) numbers.push_back(value(index));
  return numbers;
}

std::string reason_for(std::string_view body) {
  const std::string reason = cpu::needs_simulator(parse(program_text(4, 256, body))).value_or("none");
  return reason.substr(0, reason.find(" at <ir>"));
}

TEST(Threads, FinishOneStatementBeforeTheNext) {
  EXPECT_EQ(run(64, 64, R"(
    buffer s: shared int32[64]
    s[tx] = a[tx]
    for k in 0..3:
      s[tx] = s[(tx + 1) % 64]
    a[tx] = s[63 - tx])"),
            tabulate(64, [](int t) { return (66 - t) % 64; }));
}

TEST(Threads, UniformUpdatesHappenOnce) {
  EXPECT_EQ(run(32, 32, R"(
    buffer n: local int32[1]
    buffer f: fragment int32[1]
    n[0] = 0
    f[0] = 0
    for k in 0..4:
      n[0] = n[0] + 1
      f[0] = f[0] + 10
      a[tx] = a[tx] + n[0] + f[0])"),
            tabulate(32, [](int t) { return t + 110; }));
}

TEST(Threads, EachHasItsOwnCopyOfAFragment) {
  EXPECT_EQ(run(33, 32, R"(
    buffer f: fragment int32[2]
    fill [f] (5)
    f[0] = f[0] + tx
    parallel i in 0..2:
      f[i] = f[i] * 2
      a[32] = a[32] + 1
    a[tx] = f[0] + f[1])"),
            tabulate(33, [](int t) { return t == 32 ? 34 : 2 * t + 20; }));
}

TEST(Threads, LeaveALoopOfShufflesAtDifferentTimes) {
  EXPECT_EQ(run(64, 64, R"(
    buffer total: local int32[1]
    total[0] = 0
    for k in 0..8:
      if k > tx % 8:
        break
      if k == 1:
        continue
      lanes: uint32 = vote (true, 4294967295_uint32) {mode="active"}
      total[0] = total[0] + popcount.int32(lanes)
    a[tx] = total[0])"),
            tabulate(64, [](int t) {
              int total = 0;
              for (int k = 0; k <= t % 8; ++k) total += k == 1 ? 0 : 4 * (8 - k);
              return total;
            }));
}

TEST(Threads, StayOutAfterAnExitFromNestedLoops) {
  EXPECT_EQ(run(32, 32, R"(
    buffer s: shared int32[32]
    s[tx] = 100
    while true:
      for i in 0..2:
        for j in 0..2:
          if a[tx] >= 20:
            exit
          a[tx] = a[tx] + 3
      sync_warp (4294967295_uint32)
    a[tx] = s[tx])"),
            tabulate(32, [](int t) { return t >= 20 ? t : 20 + (t + 1) % 3; }));
}

TEST(Threads, TeamsKeepTheirOwnLocals) {
  EXPECT_EQ(run(64, 64, R"(
    buffer n: local int32[1]
    n[0] = 1
    team {first=0, count=32}:
      n[0] = n[0] + 10
    team {first=32, count=32}:
      n[0] = n[0] * 5
    a[tx] = n[0])"),
            tabulate(64, [](int t) { return t < 32 ? 11 : 5; }));
}

TEST(Threads, ReplicasOfAnIterationHaveOneEffect) {
  EXPECT_EQ(run(48, 32, R"(
    buffer f: fragment int32[16]
    buffer seen: local int32[1]
    i: int32, r: int32 = annotate_layout [f] (15 - i + 16 * r) {kind="fragment", replicas=2}:
      pass
    fill [f] (7)
    parallel j in 0..16:
      f[j] = f[j] + j
      seen[0] = f[j]
      a[32 + j] = a[32 + j] + 100
    a[tx] = seen[0])"),
            tabulate(48, [](int t) { return t < 32 ? 22 - t % 16 : t + 100; }));
}

TEST(Threads, EachKeepsItsOwnPointerAcrossABarrier) {
  EXPECT_EQ(run(64, 32, R"(
    buffer p: global int32[2]
    bind_pointer [p] (&a[62 - tx * 2])
    let first = p[0]
    sync_threads
    p[1] = first + tx)"),
            tabulate(64, [](int i) { return i % 2 == 0 ? i : i - 1 + (63 - i) / 2; }));
}

TEST(Fusion, KeepsTheOrderOfTripsThatDependOnOthers) {
  for (const std::string_view element : {"s[(i + 1) % 4, j]", "s[i, j + 16]", "flat[(i + 1) % 4, j]"}) {
    const std::string body = format(R"(
    buffer s: shared int32[5, 16]
    buffer flat: shared int32[5, 16] view s
    fill [s] (0)
    parallel i in 0..4, j in 0..16:
      s[i, j] = i
    parallel i in 0..4, j in 0..16:
      a[i * 16 + j] = {})",
                                    element);
    EXPECT_EQ(run(64, 32, body), tabulate(64, [](int i) { return (i / 16 + 1) % 4; })) << element;
  }
}

TEST(Memory, WildIndicesIntoTilesReadZeroAndWriteNothing) {
  EXPECT_EQ(run(4, 4, R"(
    buffer s: shared int32[2, 2]
    buffer v: local int32[3]
    fill [s] (9)
    v[a[tx] * 100000000 - 5] = 1
    s[a[tx] * 100000000 + 2, 0] = 1
    a[tx] = s[0, a[tx] * 3] + v[tx - 2000000000])"),
            (Numbers{9, 9, 0, 0}));
}

TEST(Memory, TensorsAreNeverLeftEvenWithoutBoundsGuards) {
  Numbers numbers{1, 2, 3, 4};
  const std::array slots{reinterpret_cast<uint64_t>(numbers.data())};
  cpu::compile(parse(R"(
argument a: global int32[2, 2]
option bounds_guards = false
kernel k(tx in 0..1):
  a[0, 0] = a[0, a[1, 0]] + a[a[0, 1] * 500000000, 0]
  a[a[0, 1] * -500000000, 0] = 7)"))
      ->launch({slots});
  EXPECT_EQ(numbers, (Numbers{4, 2, 3, 4}));
}

TEST(Memory, LargeTilesDoNotUseTheStack) {
  EXPECT_EQ(run(1, 32, R"(
    buffer s: shared int32[4000000]
    fill [s] (3)
    a[0] = s[a[0] + 3999999])"),
            Numbers{3});
}

TEST(Arithmetic, DivisionNeverTraps) {
  EXPECT_EQ(run(4, 1, R"(
    let zero = a[0]
    let lowest = zero - 2147483647 - 1
    a[0] = (7 // zero + 7 % zero + truncate_divide(7, zero)) * zero
    a[1] = lowest // (zero - 1)
    a[2] = lowest % (zero - 1)
    a[3] = truncate_modulo(lowest, zero - 1))"),
            (Numbers{0, INT32_MIN, 0, 0}));
}

TEST(Arithmetic, AnIndexThatWrapsInsideALoopIsOutOfRange) {
  EXPECT_EQ(run(16, 1, R"(
    let first = a[0] + 2147483640
    for j in 0..16:
      a[j] = select(0 <= first + j, 1, 2))"),
            tabulate(16, [](int j) { return j < 8 ? 1 : 2; }));
}

TEST(Source, InteriorRowsHaveNoGuardsAndNamesAreKept) {
  const std::string source = cpu::emit_source(parse(R"(
argument samples: global float32[n]
symbol n: int32
kernel k(bx in 0..n // 128 + 1; tx in 0..32):
  buffer window: shared float32[128]
  copy [samples[bx * 128 +: 128], window]
  samples[0] = window[5])"));
  EXPECT_NE(source.find("window[i] = samples[(long)(bx * 128) + i];"), std::string::npos) << source;
  EXPECT_EQ(source.find("#include"), std::string::npos);
}

TEST(Errors, AFailedAssertionNamesItsLineAndBlock) {
  try {
    run(4, 4, "\n  assert (a[tx] < 3) {message=\"too \\\"large\\\"\"}");
    FAIL();
  } catch (const ir::DeviceError& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("error: an assertion failed: too \"large\"\n  --> <ir>:3"));
    EXPECT_TRUE(std::string_view(error.what()).ends_with("= note: in block (0, 0, 0) of k"));
  }
}

TEST(Errors, UnknownForeignFunctionsAreRefusedByName) {
  EXPECT_EQ(run(1, 1, "\n  y: int32 = call_foreign (7.5) {function=\"__float2int_ru\"}\n  a[0] = y"), Numbers{8});
  EXPECT_EQ(headline_of([] { run(1, 1, "\n  call_foreign (255) {function=\"decode\"}"); }),
            "the foreign function `decode` can run only on a GPU");
}

TEST(NeedsSimulator, OnlyForWaitsThatProgramOrderDoesNotSatisfy) {
  const std::string barrier = "\n  buffer b: shared uint64[1]\n  barrier_init [b] {counts=[128]}";
  EXPECT_EQ(reason_for(barrier + "\n  if tx < 128: barrier_arrive [b[0]] (0)\n  barrier_wait [b[0]] (0)"), "none");
  EXPECT_EQ(reason_for(barrier + "\n  if tx < 128: barrier_wait [b[0]] (0)"),
            "some threads wait for others on a phase barrier");
  EXPECT_EQ(reason_for("\n  sync_threads (1, 256)"), "none");
  EXPECT_EQ(reason_for("\n  if tx < 128: sync_threads (1, 256)"), "teams meet at a named barrier");
  EXPECT_EQ(reason_for("\n  sync_grid"), "blocks wait for each other");
  EXPECT_EQ(reason_for("\n  while a[0] == 0: pass"), "a loop waits for another thread to write memory");
  EXPECT_EQ(reason_for("\n  while a[0] > 0: a[0] = a[0] - 1"), "none");
}

}  // namespace
}  // namespace tilewright::test
