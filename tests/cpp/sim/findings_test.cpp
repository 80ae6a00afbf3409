// The findings that the language cannot provoke, or only at length. tests/checker has the others.
#include <sstream>

#include "sim/simulate.h"

namespace tilewright::test {
namespace {

// Each excerpt becomes its line's number, counted from the kernel's first.
std::string without_excerpts(const std::string& message) {
  std::string result;
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("error: ")) result = line.substr(7);
    if (line.starts_with("   = ")) result += "\n" + line.substr(5);
    if (line.starts_with("  --> <ir>:")) result += format(" [line {}]", std::stoi(line.substr(11)) - 1);
  }
  return result;
}

// A kernel with no finding. Its only parameter may be a tensor of up to 4 KiB.
class Sound {
 public:
  explicit Sound(std::string text) : text_(std::move(text)) { EXPECT_EQ(run(text_), ""); }

  std::string with(std::string_view from, std::string_view to) const { return run(edited(text_, from, to)); }

 private:
  static std::string run(const std::string& text) {
    const ir::Program program = parse(text);
    const std::vector<int32_t> tensor(1024);
    const std::vector<uint64_t> slots(program.parameters.size(), slot_of(tensor));
    return without_excerpts(simulate(program, slots, {.check = true, .trip_limit = 1000}));
  }

  std::string text_;
};

TEST(Findings, OfProducts) {
  const Sound kernel(R"(
argument out: global float32[128]
kernel product(tx in 0..128) {shared_bytes=2048}:
  buffer tile: shared float16[1024] at 0
  buffer sums: local float32[4]
  for i in 0..8: tile[tx * 8 + i] = 1.0_float16
  fence_async
  sync_threads (0, 128)
  for i in 0..4: sums[i] = 0.0
  cuda.wgmma_fence [sums]
  if tx < 128: cuda.wgmma [tile[0], tile[0], sums[0]] (true) {n=8, a_leading=1024, a_stride=128, b_leading=128}
  gemm_commit
  gemm_wait [sums] {pending=0}
  out[tx] = sums[0]
)");
  EXPECT_EQ(kernel.with("cuda.wgmma_fence [sums]", "pass"),
            "missing wgmma fence: the asynchronous product of threads 96-127 may start too early on register 0 of "
            "`sums` [line 10]\n"
            "note: no fence follows this use of the register [line 8]\n"
            "hint: put a wgmma fence before the first product, and after every plain use of its registers");
  EXPECT_EQ(kernel.with("gemm_wait [sums]", "gemm_wait"),
            "register 0 of `sums` is still in use: the wait for its product does not list it, so this read may move "
            "above that [line 13]\n"
            "note: the product starts here [line 10]\n"
            "hint: this is a bug in Tilewright; please report it");
  EXPECT_EQ(kernel.with("n=8", "n=12"), "wgmma has no shape with n = 12 for these types [line 10]");
  EXPECT_EQ(kernel.with("a_stride=128", "a_stride=136"),
            "bad descriptor for `tile`: 136 is not a multiple of 16 below 256 KiB [line 10]");
  EXPECT_EQ(kernel.with("a_stride=128", "a_stride=256"),
            "out of range: thread 96 touches 16 bytes at byte 2560 of `tile` [line 10]\n"
            "note: `tile` has 2048 bytes\n"
            "hint: check the shape and strides of the view, box or descriptor that the access goes through");
  EXPECT_EQ(kernel.with("if tx < 128", "if tx < 96"),
            "warps 0 and 3 of the block do not start the same asynchronous products [line 10]\n"
            "hint: a product needs all 128 threads of a warp group, starting at a multiple of 128");
  EXPECT_EQ(kernel.with("for i in 0..4: sums[i] = 0.0", "if tx == 127: exit"),
            "cuda.wgmma_fence needs all 32 lanes of a warp, but only threads 96-126 run it [line 9]\n"
            "hint: use a multiple of 32 threads, and let none of them exit early");
}

TEST(Findings, OfInstructionsThatDoNotExist) {
  const Sound kernel(R"(
argument data: global float16[256]
kernel product(tx in 0..32) {shared_bytes=512}:
  buffer tile: shared float16[256] at 0
  buffer parts: local float16[16]
  buffer sums: local float32[4]
  async_load [data[tx * 8], tile[tx * 8]] (true) {bytes=16}
  async_commit
  async_wait {pending=0}
  sync_threads (0, 32)
  cuda.load_matrix [tile[tx * 8], parts[0]] {count=4}
  cuda.mma [parts[0], parts[0], sums[0]]
)");
  EXPECT_EQ(kernel.with("count=4", "count=3"), "cuda.load_matrix moves 1, 2 or 4 matrices, not 3 [line 10]");
  EXPECT_EQ(kernel.with("parts[0]]", "parts[tx % 2 * 8]]"),
            "the lanes of a warp must all name the same whole registers of `parts` [line 10]");
  EXPECT_EQ(kernel.with("mma [parts", "mma [tile"),
            "this statement needs `tile` to be local, but it is shared [line 11]");
  EXPECT_EQ(kernel.with("local float32", "local int32"),
            "cuda.mma cannot multiply float16 by float16 into int32 [line 11]");
}

TEST(Findings, OfBulkLoads) {
  const Sound kernel(R"(
argument data: global int32[8, 8]
kernel load(tx in 0..1) {shared_bytes=384}:
  buffer tile: shared int32[64] at 0
  buffer full: shared uint64[1] at 256
  cuda.mbarrier_init [full[0]] (1)
  cuda.mbarrier_init_fence
  barrier_arrive [full[0]] (256)
  cuda.tma_load [data[0, 0], tile[0], full[0]] {box=[8, 8], swizzle=16}
  barrier_wait [full[0]] (0)
)");
  EXPECT_EQ(
      kernel.with("cuda.mbarrier_init_fence", "pass"),
      "missing proxy fence on element 0 (byte 0) of `full`: this bulk load may not see its initialisation [line 8]\n"
      "note: thread 0 initialises it here [line 5]\n"
      "hint: put T.fence_proxy_async() after the initialisation and before the barrier that follows it");
  EXPECT_EQ(kernel.with("swizzle=16", "swizzle=64"),
            "bad bulk copy of `data`: the box's rows have 32 bytes, but the swizzle has 64 [line 8]\n"
            "hint: a plain T.copy with disable_tma=True has no such limits");
  EXPECT_EQ(kernel.with("(256)", "(272)"),
            "deadlock: no thread of the block can go on\n"
            "note: thread 0 waits for phase 0 (parity 0) of element 0 (byte 0) of `full` to end: it has 1 of 1 "
            "arrivals, but its copies bring 16 bytes fewer than it expects [line 9]\n"
            "hint: T.tma_copy announces its own bytes: announce others only for copies that name this barrier");
  EXPECT_EQ(kernel.with("cuda.mbarrier_init [full[0]] (1)", "pass"),
            "bad barrier: element 0 (byte 0) of `full` is used by thread 0, but has not been initialised or has been "
            "overwritten [line 7]\n"
            "hint: initialise it first, and put a barrier for all its users after that");
  EXPECT_EQ(kernel.with("(1)", "(0)"),
            "bad barrier: element 0 (byte 0) of `full` cannot count 0 arrivals [line 5]\n"
            "hint: a count runs from 1 to 1048575");
  EXPECT_EQ(
      kernel.with("cuda.mbarrier_init_fence", "barrier_arrive [full[0]] (16)"),
      "bad barrier: element 0 (byte 0) of `full` gets more arrivals than a phase can take from thread 0 [line 7]\n"
      "note: its count is 1, and it still waits for 16 bytes [line 5]\n"
      "hint: every thread that calls arrive counts once, and a phase holds under 1 MiB");
}

TEST(Findings, OfRefills) {
  const Sound kernel(R"(
argument data: global int32[16, 8]
kernel refill(tx in 0..1) {shared_bytes=384}:
  buffer tile: shared int32[64] at 0
  buffer full: shared uint64[1] at 256
  cuda.mbarrier_init [full[0]] (1)
  cuda.mbarrier_init_fence
  for trip in 0..2:
    barrier_arrive [full[0]] (256)
    cuda.tma_load [data[0, 0], tile[0], full[0]] {box=[8, 8], swizzle=16}
    barrier_wait [full[0]] (trip)
    data[8, trip] = tile[0]
    fence_async
)");
  EXPECT_EQ(kernel.with("fence_async", "pass"),
            "missing proxy fence on element 0 (byte 0) of `tile`: a write by the bulk load of thread 0 may overtake a "
            "read by thread 0 [line 9]\n"
            "note: the earlier read is here [line 11]\n"
            "hint: put T.fence_proxy_async() before the barrier that releases the buffer");
}

TEST(Findings, OfBulkStores) {
  const Sound kernel(R"(
argument data: global int32[8, 4]
kernel store(tx in 0..32) {shared_bytes=128}:
  buffer tile: shared int32[32] at 0
  tile[tx] = tx
  fence_async
  sync_threads (0, 32)
  if tx == 0:
    cuda.tma_store [tile[0], data[0, 0]] {box=[8, 4]}
    bulk_store_commit
    bulk_store_wait {pending=0}
)");
  EXPECT_EQ(kernel.with("fence_async", "pass"),
            "missing proxy fence on element 0 (byte 0) of `tile`: a read by the bulk store of thread 0 may not see a "
            "write by thread 0 [line 8]\n"
            "note: the earlier write is here [line 4]\n"
            "hint: put T.fence_proxy_async() after the write and before the barrier that follows it");
}

TEST(Findings, OfNamedBarriers) {
  const Sound kernel(R"(
kernel meet(tx in 0..128) {shared_bytes=0}:
  if tx < 64: sync_threads (1, 64)
  sync_threads (2, 128)
)");
  EXPECT_EQ(kernel.with("(1, 64)", "(1, 48)"),
            "bad barrier: threads 0-31 ask for barrier 1 with 48 threads [line 2]\n"
            "hint: ids run from 0 to 15, and the count is a multiple of 32 up to the block's 128 threads");
  EXPECT_EQ(kernel.with("(1, 64)", "(2, 96)"),
            "mismatched barrier: threads 64-95 expect 128 threads where others expect 96 [line 3]\n"
            "note: the others arrived here [line 2]\n"
            "hint: name the same count wherever a barrier is met, and give each group of threads an id of its own");
}

TEST(Findings, OfClustersAndGrids) {
  const Sound kernel(R"(
kernel signal(bx in 0..2; tx in 0..32) cluster [2, 1, 1] {shared_bytes=8}:
  buffer ready: shared uint64[1] at 0
  if tx == 0: cuda.mbarrier_init [ready[0]] (32)
  sync_cluster
  barrier_arrive [ready[0]] (0, 1 - bx)
  sync_grid
)");
  EXPECT_EQ(kernel.with("1 - bx", "2 - bx"),
            "out of range: thread 0 of block 0 arrives at block 2 of a cluster of 2 [line 5]");
  EXPECT_EQ(kernel.with("sync_grid", "if bx == 0: sync_grid"),
            "bad barrier: element 0 (byte 0) of `ready` is used by threads 0-31 of block 0, but its block has exited "
            "[line 5]\n"
            "hint: end the kernel with a barrier for the cluster");
  EXPECT_EQ(
      kernel.with("sync_cluster", "sync_cluster\n  if bx == 0: exit"),
      "deadlock: no thread of block 1 can go on\n"
      "note: threads 0-31 wait for the grid: 1 of 2 blocks have arrived [line 7]\n"
      "hint: every thread that a barrier counts must reach it: move it out of the branch or loop that only some take");
}

TEST(Findings, OfWarps) {
  const Sound kernel(R"(
argument out: global int32[16]
kernel exchange(tx in 0..32) {shared_bytes=0}:
  if tx < 16:
    other: int32 = shuffle (tx, 8, 32, 65535_uint32) {mode="xor"}
    out[tx] = other
)");
  EXPECT_EQ(kernel.with("8, 32", "8, 24"), "a shuffle's width is a power of two up to 32, not 24 [line 4]");
  EXPECT_EQ(kernel.with("65535", "255"),
            "bad mask: thread 8 takes part, but is not in its mask 0x000000ff [line 4]\n"
            "hint: name every lane that runs the statement in the mask");
  EXPECT_EQ(kernel.with("tx, 8", "tx, 16"),
            "an unwritten value reaches `out[0]` in thread 0 [line 5]\n"
            "note: the value comes from this shuffle, which reads a lane that takes no part [line 4]\n"
            "hint: make every lane that is read reach the shuffle, and name it in the mask");
}

TEST(Findings, OfMemoryThatTwoBuffersShare) {
  const Sound kernel(R"(
argument out: global int32[32]
kernel reuse(tx in 0..32) {shared_bytes=256}:
  buffer first: shared int32[32] at 0
  buffer second: shared int32[32] at 128
  first[tx] = 1
  second[tx] = 2
  out[tx] = first[tx]
)");
  EXPECT_EQ(
      kernel.with("at 128", "at 0"),
      "an unwritten value reaches `out[0]` in thread 0 [line 7]\n"
      "note: the value comes from this read of element 0 (byte 0) of `first`, which nothing had written [line 7]\n"
      "note: those bytes hold `second`, which shares the memory\n"
      "hint: fill `first` first, for example with T.clear");
  EXPECT_EQ(
      kernel.with("at 128", "at 16"),
      "race on element 0 (byte 0) of `second`: a write by thread 0 is not ordered after a write by thread 4 [line 6]\n"
      "note: the earlier write is here [line 5]\n"
      "note: it goes through `first`, which shares that memory\n"
      "hint: the lanes of a warp need not run in step: put T.sync_warp() or T.sync_threads() between the two");
}

TEST(Findings, OfPointers) {
  const Sound kernel(R"(
argument place: pointer
kernel poke(tx in 0..1):
  buffer view: global int32[1]
  bind_pointer [view] (place)
  view[0] = 7
)");
  EXPECT_EQ(kernel.with("(place)", "(reinterpret.pointer(16_uint64))"),
            "bad pointer: thread 0 touches element 0 (byte 0) of `view`, where there is no memory to touch [line 5]\n"
            "note: `view` was made from the address 0x10\n"
            "hint: pass the address of a live host tensor that is as large as the view");
}

TEST(Findings, OfLoopsThatNeverEnd) {
  const Sound kernel(R"(
kernel count(tx in 0..32) {shared_bytes=0}:
  buffer count: local int32[1]
  count[0] = 1
  while count[0] != 101: count[0] = count[0] + 2
)");
  EXPECT_EQ(kernel.with("101", "100"),
            "endless loop: the block is still running after 1000 trips\n"
            "note: threads 0-31 wait for this loop to end [line 4]\n"
            "hint: check that the loop's condition can become false");
}

}  // namespace
}  // namespace tilewright::test
