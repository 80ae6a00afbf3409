// The models of NVIDIA's instructions, against layouts that were measured on an H100.
#include <random>

#include "sim/machine/numbers.h"
#include "sim/simulate.h"

namespace tilewright::test {
namespace {

using Halves = std::vector<uint16_t>;

Halves small_halves(size_t size, unsigned seed) {
  std::minstd_rand random(seed);
  Halves values(size);
  for (uint16_t& value : values) {
    value = static_cast<uint16_t>(sim::encode(ir::Scalar::float16, static_cast<double>(random() % 9) - 4));
  }
  return values;
}

// A square tile of halves, stored as panels `width` bytes wide.
struct Operand {
  int width;
  bool is_transposed;

  static constexpr int side = 64;

  int panel() const { return side * width; }
  // In elements, from the tile to instruction `k`.
  std::string start() const {
    return is_transposed ? format("k * {}", 8 * width)
                         : format("k * 32 // {0} * {1} + k * 32 % {0} // 2", width, panel() / 2);
  }
  std::string fields(std::string_view name) const {
    const bool swaps = is_transposed && width == 16;
    return format("{0}_swizzle={1}, {0}_leading={2}, {0}_stride={3}, {0}_transpose={4}", name, width,
                  swaps ? 128 : panel(), swaps ? panel() : 8 * width, is_transposed ? 1 : 0);
  }
  std::string load(std::string_view name) const {
    return format(
        "for p in 0..{1}: cuda.tma_load [{0}[0, p * {2}], {0}_tile[p * {3}], full[0]] {{box=[64, {2}], swizzle={4}}}",
        name, 128 / width, width / 2, panel() / 2, width);
  }
  double at(const Halves& values, int index, int k) const {
    return sim::decode(ir::Scalar::float16, values[is_transposed ? k * side + index : index * side + k]);
  }
};

// The tiles start 128 bytes past a multiple of 1024: the swizzle works on absolute addresses.
std::string product_kernel(const Operand& a, const Operand& b) {
  return format(R"(
argument a: global float16[64, 64]
argument b: global float16[64, 64]
argument out: global float32[64, 64]
kernel product(tx in 0..128) {{shared_bytes=20480}}:
  buffer full: shared uint64[1] at 0
  buffer a_tile: shared float16[4096] at 1152
  buffer b_tile: shared float16[4096] at 10368
  buffer sums: local float32[32]
  if tx == 0:
    cuda.mbarrier_init [full[0]] (1)
    cuda.mbarrier_init_fence
    barrier_arrive [full[0]] (16384)
    {}
    {}
  sync_threads (0, 128)
  barrier_wait [full[0]] (0)
  cuda.wgmma_fence [sums]
  for k in 0..4: cuda.wgmma [a_tile[{}], b_tile[{}], sums[0]] (k > 0) {{n=64, {}, {}}}
  gemm_commit
  gemm_wait [sums] {{pending=0}}
  for i in 0..32: out[tx // 32 * 16 + tx % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + tx % 4 * 2 + i % 2] = sums[i]
)",
                a.load("a"), b.load("b"), a.start(), b.start(), a.fields("a"), b.fields("b"));
}

class Wgmma : public testing::Test {
 protected:
  std::string run(const std::string& text) { return check(text, {slot_of(a_), slot_of(b_), slot_of(out_)}); }
  std::string run_with(std::string_view from, std::string_view to) {
    return run(edited(product_kernel({128, false}, {128, false}), from, to));
  }

  Halves a_ = small_halves(4096, 1);
  Halves b_ = small_halves(4096, 2);
  std::vector<float> out_ = std::vector<float>(4096);
};

TEST_F(Wgmma, ReadsEveryLayoutThatTmaWrites) {
  for (int choice = 0; choice < 64; ++choice) {
    const Operand a{16 << choice % 4, (choice & 4) != 0};
    const Operand b{16 << choice / 8 % 4, (choice & 32) != 0};
    ASSERT_EQ(run(product_kernel(a, b)), "") << choice;
    for (int index = 0; index < 4096; ++index) {
      double expected = 0;
      for (int k = 0; k < 64; ++k) expected += a.at(a_, index / 64, k) * b.at(b_, index % 64, k);
      ASSERT_EQ(out_[index], expected) << choice;
    }
  }
}

TEST_F(Wgmma, NeedsItsWaits) {
  EXPECT_EQ(run_with("pending=0", "pending=1"),
            "register 0 of `sums` is still in use: a read by threads 96-127 does not wait for an asynchronous product");
  EXPECT_EQ(
      run_with("  sync_threads (0, 128)\n", ""),
      "race on element 0 (byte 0) of `full`: an atomic read by threads 32-63 is not ordered after a write by thread 0");
  EXPECT_EQ(
      run_with("  barrier_wait [full[0]] (0)\n", ""),
      "element 3080 (byte 6160) of `a_tile` is still in use: a read by the asynchronous product of threads 96-127 "
      "does not wait for a write by the bulk load of thread 0");
}

TEST_F(Wgmma, RefusesWhatTheHardwareWould) {
  EXPECT_EQ(run_with("box=[64, 64]", "box=[257, 64]"),
            "bad bulk copy of `a`: a box's extents run from 1 to 256, not 257");
  EXPECT_EQ(run_with("a[0, p * 64]", "a[0, 4]"),
            "bad bulk copy of `a`: column 4 does not lie on a multiple of 16 bytes");
  EXPECT_EQ(run_with("a: global float16[64, 64]", "a: global float16[64, 60]"),
            "bad bulk copy of `a`: a stride of 60 elements is not a multiple of 16 bytes below 2^40");
  EXPECT_EQ(run_with("at 1152", "at 1168"),
            "misaligned access: thread 0 needs element 0 (byte 0) of `a_tile` to lie on a multiple of 128 bytes");
  EXPECT_EQ(run_with("(16384)", "(16400)"), "deadlock: no thread of the block can go on");
}

constexpr const char* reducing_store = R"(
argument out: global int32[3, 8]
kernel add(bx in 0..2; tx in 0..32) {shared_bytes=128}:
  buffer tile: shared int32[32] at 0
  tile[tx] = tx
  fence_async
  sync_threads (0, 32)
  if tx == 0:
    cuda.tma_store [tile[0], out[0, 4]] {box=[4, 8], swizzle=16, combiner="sum"}
    bulk_store_commit
    bulk_store_wait {pending=0, source_only=1}
)";

TEST(Tma, ReducesAndClips) {
  std::vector<int32_t> out(32, 100);
  ASSERT_EQ(check(reducing_store, {slot_of(out)}), "");
  for (int index = 0; index < 32; ++index)
    EXPECT_EQ(out[index], index < 24 && index % 8 >= 4 ? 100 + 2 * (index - 4) : 100);
}

TEST(Tma, NeedsAFenceAndAWait) {
  const std::vector<int32_t> out(32);
  EXPECT_EQ(check(edited(reducing_store, "  fence_async\n", ""), {slot_of(out)}),
            "missing proxy fence on element 0 (byte 0) of `tile`: a read by the bulk store of thread 0 of block 0 may "
            "not see "
            "a write by thread 0");
  EXPECT_EQ(check(edited(reducing_store, "pending=0", "pending=1"), {slot_of(out)}),
            "block 0 exits while the bulk store of thread 0 may still be reading `tile`");
  // The thread that starts the copy may fence for the others, once it is ordered after them.
  EXPECT_EQ(check(edited(reducing_store, "  fence_async\n  sync_threads (0, 32)",
                         "  sync_threads (0, 32)\n  if tx == 0: fence_async"),
                  {slot_of(out)}),
            "");
}

TEST(Mma, MultipliesWhatLdmatrixLoads) {
  const Halves a = small_halves(256, 1);
  const Halves b = small_halves(128, 2);
  std::vector<float> out(128);
  ASSERT_EQ(check(R"(
argument a: global float16[256]
argument b: global float16[128]
argument out: global float32[128]
kernel product(tx in 0..32) {shared_bytes=768}:
  buffer a_tile: shared float16[256] at 0
  buffer b_tile: shared float16[128] at 512
  buffer left: local float16[8]
  buffer right: local float16[4]
  buffer sums: local float32[4]
  async_load [a[tx * 8], a_tile[tx * 8]] (true) {bytes=16}
  async_load [b[tx * 4], b_tile[tx * 4]] (true) {bytes=8}
  async_commit
  async_wait {pending=0}
  sync_warp (4294967295_uint32)
  cuda.load_matrix [a_tile[tx % 16 * 16 + tx // 16 * 8], left[0]] {count=4}
  cuda.load_matrix [b_tile[tx * 8], right[0]] {count=2, transpose=1}
  for i in 0..4: sums[i] = 1.0
  cuda.mma [left[0], right[0], sums[0]]
  for i in 0..4: out[(tx // 4 + i // 2 * 8) * 8 + tx % 4 * 2 + i % 2] = sums[i]
)",
                  {slot_of(a), slot_of(b), slot_of(out)}),
            "");
  for (int index = 0; index < 128; ++index) {
    double expected = 1;
    for (int k = 0; k < 16; ++k) {
      expected += sim::decode(ir::Scalar::float16, a[index / 8 * 16 + k]) *
                  sim::decode(ir::Scalar::float16, b[k * 8 + index % 8]);
    }
    ASSERT_EQ(out[index], expected);
  }
}

TEST(Vectors, MustBeAligned) {
  const std::vector<float> data(64);
  const std::string text = R"(
argument data: global float32[64]
kernel move(tx in 0..1) {shared_bytes=0}:
  data[0] = data.float32x4[4]
)";
  EXPECT_EQ(check(text, {slot_of(data)}), "");
  EXPECT_EQ(check(edited(text, "[4]", "[6]"), {slot_of(data)}),
            "misaligned access: thread 0 needs `data[6]` to lie on a multiple of 16 bytes");
}

}  // namespace
}  // namespace tilewright::test
