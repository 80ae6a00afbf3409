// Every statement of lowered code goes through NVRTC.
#include "cuda_emit/compiled.h"
#include "passes/passes.h"
#include "targets/cuda/launch/ptx_repair.h"

namespace tilewright::cuda {
namespace {

// A 128 x 256 x 64 tile, four slots, a producer, and an epilogue through stmatrix and TMA.
constexpr std::string_view hopper_gemm = R"(
argument a: global bfloat16[4096, 4096]
argument b: global bfloat16[4096, 4096]
argument c: global bfloat16[4096, 4096]
kernel gemm(column in 0..16, row in 0..32; thread in 0..384) {shared_bytes=230400}:
  buffer left: shared bfloat16[32768] at 0
  buffer right: shared bfloat16[65536] at 65536
  buffer staging: shared bfloat16[16384] at 196608
  buffer full: shared uint64[4] at 229376
  buffer empty: shared uint64[4] at 229408
  buffer total: local float32[128]
  buffer packed: local bfloat16[128]
  if thread == 0:
    for slot in 0..4 {kind="unrolled"}:
      cuda.mbarrier_init [full[slot]] (1)
      cuda.mbarrier_init [empty[slot]] (8)
    cuda.mbarrier_init_fence
  sync_threads (0, 384)
  team {count=128, first=256, producer=1}:
    set_register_limit {count=40}
    if thread == 256:
      for step in 0..64:
        barrier_wait [empty[step % 4]] (step // 4 % 2 ^ 1)
        barrier_arrive [full[step % 4]] (49152)
        cuda.tma_load [a[row * 128, step * 64], left[step % 4 * 8192], full[step % 4]] {box=[128, 64], swizzle=128}
        cuda.tma_load [b[column * 256, step * 64], right[step % 4 * 16384], full[step % 4]] {box=[256, 64], swizzle=128}
  team {count=256, first=0}:
    set_register_limit {count=232, increase=1}
    for step in 0..64:
      barrier_wait [full[step % 4]] (step // 4 % 2)
      cuda.wgmma_fence
      for k in 0..4 {kind="unrolled"}:
        cuda.wgmma [left[step % 4 * 8192 + thread // 128 * 4096 + k * 16], right[step % 4 * 16384 + k * 16], total[0]] (step > 0 or k > 0) {a_stride=1024, a_swizzle=128, b_stride=1024, b_swizzle=128, n=256}
      gemm_commit
      gemm_wait {pending=1}
      if step > 0 and thread % 32 == 0:
        barrier_arrive [empty[(step + 3) % 4]] (0)
    gemm_wait [total] {pending=0}
    for i in 0..128 {kind="unrolled"}:
      packed[i] = bfloat16(total[i])
    for panel in 0..4 {kind="unrolled"}:
      let piece = (thread // 32 * 2 + panel % 2) * 1024
      bulk_store_wait {pending=1, source_only=1}
      sync_warp (4294967295_uint32)
      for i in 0..4 {kind="unrolled"}:
        cuda.store_matrix [packed[32 * panel + 8 * i], staging[piece + thread % 16 * 64 + (2 * i + thread % 32 // 16 ^ thread % 8) * 8]] {count=4}
      fence_async
      sync_warp (4294967295_uint32)
      if thread % 32 == 0:
        cuda.tma_store [staging[piece], c[row * 128 + thread // 32 * 16, column * 256 + panel * 64]] {box=[16, 64], swizzle=128}
        bulk_store_commit
    bulk_store_wait {pending=0, source_only=1}
)";

size_t occurrences(const std::string& text, std::string_view piece) {
  size_t count = 0;
  for (size_t at = text.find(piece); at != std::string::npos; at = text.find(piece, at + 1)) ++count;
  return count;
}

TEST_F(Compiled, HopperGemmKeepsItsLoopRolledAndInRegisters) {
  const ir::Program program = test::parse(hopper_gemm);
  expect_clean(program, 90);
  const Source source = emit(program, {90});

  EXPECT_EQ(source.kernels[0].tensor_maps.size(), 3);
  EXPECT_EQ(source.kernels[0].parameters.size(), 0);
  const std::string ptx = compile_ptx(source, program.options, {90});
  EXPECT_EQ(occurrences(ptx, "wgmma.mma_async"), 4);
  EXPECT_EQ(occurrences(ptx, "cp.async.bulk.tensor"), 6);
}

struct Product {
  const char* input;
  const char* output;
};

ir::Program product_kernel(const Product& types, std::string_view statements) {
  return test::parse(format(R"(
argument out: global {1}[4096]
kernel product(thread in 0..128):
  buffer tile: shared {0}[8192] at 0
  buffer a: local {0}[32]
  buffer b: local {0}[32]
  buffer c: local {1}[8]
  cuda.load_matrix [tile[thread * 32], a[0]] {{count=4}}
  cuda.load_matrix [tile[thread * 64], b[0]] {{count=2, transpose=1}}
  for i in 0..8 {{kind="unrolled"}}: c[i] = out[i]
{2}
  for i in 0..8 {{kind="unrolled"}}: out[thread * 8 + i] = c[i])",
                            types.input, types.output, statements));
}

constexpr auto hopper_products = std::to_array<Product>({{"float16", "float16"},
                                                         {"bfloat16", "float32"},
                                                         {"float32", "float32"},
                                                         {"int8", "int32"},
                                                         {"float8_e5m2", "float32"}});

TEST_F(Compiled, WarpProductsOfEveryType) {
  constexpr std::string_view mma = "  cuda.mma [a[0], b[0], c[0]]";
  for (const Product& types : hopper_products) expect_clean(product_kernel(types, mma), 89);
  expect_clean(product_kernel({"uint4", "int32"}, mma), 80);
  for (const int architecture : {80, 90}) expect_clean(product_kernel({"float64", "float64"}, mma), architecture);
  EXPECT_EQ(test::headline_of([&] { emit(product_kernel({"float8_e4m3fn", "float32"}, mma), {80}); }),
            "a product of 8-bit floats needs sm_89 or newer, and the target is sm_80");
}

TEST_F(Compiled, WarpGroupProductsOfEveryType) {
  for (const Product& types : hopper_products) {
    expect_clean(product_kernel(types, R"(
  cuda.wgmma_fence [a, c]
  for k in 0..2 {kind="unrolled"}:
    cuda.wgmma [tile[k * 32], tile[4096], c[0]] (k > 0) {a_stride=512, a_swizzle=64, b_leading=128, b_stride=256, b_swizzle=16, n=16}
  cuda.wgmma [a[0], tile[0], c[0]] (true) {b_stride=256, b_swizzle=32, n=16}
  gemm_commit
  gemm_wait [a, c, tile] {pending=0})"),
                 90);
  }
}

TEST_F(Compiled, BarriersAndCopiesOfEveryArchitecture) {
  const ir::Program program = test::parse(R"(
argument a: global float32[n]
symbol n: int32
kernel portable(block in 0..n; thread in 0..96):
  buffer tile: shared float32[384] at 0
  buffer ready: shared uint64[1] at 2048
  cuda.mbarrier_init [ready[0]] (96)
  cuda.mbarrier_init_fence
  launch_wait
  async_load [a[thread * 4], tile[thread * 4]] (thread < n) {bytes=16}
  async_load [a[thread], tile[thread]] (true) {bytes=4}
  async_commit
  async_arrive [ready[0]]
  barrier_arrive [ready[0]] (0)
  barrier_wait [ready[0]] (0)
  async_wait {pending=0}
  team {count=64, first=32}:
    sync_threads (1, 64)
    sync_threads (2, 96) {arrive_only=1}
  atomic [tile[0]] (1.0) {combiner="sum"}
  old: float32 = atomic [tile[1]] (1.0) {combiner="min", order="acquire"}
  any: bool = vote (old < 0.0, 4294967295_uint32) {mode="any"}
  while tile[2] < 1.0:
    if any: break
    if n == 7: exit
  sync_cluster
  sync_grid
  launch_release)");
  for (const int architecture : {80, 90, 120}) expect_clean(program, architecture);
  EXPECT_TRUE(emit(program, {90}).kernels[0].is_cooperative);

  expect_clean(test::parse(R"(
argument a: global float32[64, 64, 64]
kernel clustered(block in 0..2; thread in 0..32) cluster [2, 1, 1]:
  buffer tile: shared float32[1024] at 0
  buffer ready: shared uint64[1] at 4096
  barrier_expect [ready[0]] (16)
  if thread < 2: barrier_arrive [ready[0]] (0, thread)
  barrier_arrive [ready[0]] (16, 1)
  cuda.tma_store [tile[0], a[block, 0, 0]] {box=[1, 32, 32], combiner="sum", swizzle=128}
  bulk_store_commit
  bulk_store_wait {pending=0})"),
               90);
}

TEST_F(Compiled, PackedLocalsStayInRegisters) {
  expect_clean(test::parse(R"(
argument x: global bfloat16[n]
argument y: global float4_e2m1fn[n]
symbol n: int32
kernel quantize(thread in 0..128):
  buffer wide: local bfloat16[16]
  buffer narrow: local float4_e2m1fn[8]
  wide[0] = select(thread < n, x.bfloat16x8[thread * 8], vector(0.0_bfloat16, 0.0_bfloat16, 0.0_bfloat16, 0.0_bfloat16, 0.0_bfloat16, 0.0_bfloat16, 0.0_bfloat16, 1.0_bfloat16))
  wide[7] = wide.bfloat16x2[3]
  for i in 0..8 {kind="unrolled"}: narrow[i] = float4_e2m1fn(wide[i + 1])
  y[thread * 8] = narrow.float4_e2m1fnx8[0])"),
               90);
}

TEST_F(Compiled, UsersTextAndForeignCode) {
  const ir::Program program = test::parse(R"ir(
argument register: global float16[64]
argument table: global pointer[4]
argument expf: float32
argument SCALE: int32
foreign_source "#include <stdint.h>\n#define SCALE 2\ntemplate <typename T> __device__ void twice(T* at, uint32_t n) { at[n] = at[n] * half_t(SCALE); }"
compile_flag "-O3 --expt-relaxed-constexpr -D UNUSED=1"
compile_flag "--ptxas-options=-v,--register-usage-level=6"
kernel norm(threadIdx in 0..32):
  buffer u32: global int32[4]
  bind_pointer [u32] (table[1])
  unused: float16 = call_foreign (&register[0], uint32(u32[SCALE])) {function="twice"}
  half: float16 = call_foreign (exp(expf)) {function="__float2half_rz"}
  print (half, threadIdx < 3, register.float16x2[2]) {message="100% \"{}\" {} */ {}"}
  assert (threadIdx < SCALE) {message="too \"many\"\n"})ir");
  const Source source = emit(program, {90});
  EXPECT_NE(source.text.find(R"(printf("100%% \"%g\" %s */ (%g, %g)\n", )"), std::string::npos);
  EXPECT_EQ(compile_binary(source, program.options, {90}).kernels[0].name, "norm_kernel");
}

TEST_F(Compiled, UsersMistakesAreCompileErrors) {
  const auto headline = [](std::string_view text) {
    const ir::Program program = test::parse(text);
    return test::headline_of([&] { compile_binary(emit(program, {90}), program.options, {90}); });
  };
  EXPECT_EQ(headline("kernel k(t in 0..1):\n  call_foreign {function=\"missing\"}"),
            "the CUDA code that this program pastes or calls does not compile");
  EXPECT_EQ(headline("kernel k(t in 0..1):\n  call_foreign {function=\"f(); g\"}"),
            "\"f(); g\" is not the name of a function");
  EXPECT_EQ(headline("compile_flag \"--nonsense\"\nkernel k(t in 0..1):\n  pass"),
            "NVRTC does not take these compile_flags: --nonsense");
}

TEST(PtxRepair, HidesOnlyTheNegationsThatAnExtremumMayTake) {
  constexpr std::string_view harmless =
      "\tneg.s32 \t%r1, %r9;\n\tadd.s32 \t%r2, %r1, 4;\n\tmax.s32 \t%r3, %r2, %r11;\n";
  EXPECT_EQ(with_negations_hidden(harmless), std::nullopt);
  EXPECT_EQ(with_negations_hidden(format("{}\tneg.s32 \t%r11, %r8;\n", harmless)),
            format("{}\tneg.s32 \t%r11, %r8;\n\tprmt.b32 %r11, %r11, 0, 0x3210;\n", harmless));
}

TEST_F(Compiled, RepairedPtxIsAssembled) {
  const ir::Program program = test::parse(std::string(hopper_gemm) + R"(
kernel extremum(thread in 0..32):
  let x = int32(a[0, 0])
  print (max(x, max(int32(b[0, 0]), -int32(c[0, 0])))) {message="100% {}"})");
  ir::Program flat = program;
  passes::flatten_global_accesses(flat.kernels[1], program);
  const Binary binary = compile_binary(emit(flat, {90}), program.options, {90});
  EXPECT_NE(binary.log.find("tw_assembler"), std::string::npos);
  EXPECT_EQ(binary.kernels[0].registers, 168);
  EXPECT_EQ(binary.kernels[0].notes, std::vector<std::string>{});
  EXPECT_GT(binary.kernels[1].registers, 0);
}

TEST(PtxasLog, GivesEachKernelItsOwnFigures) {
  constexpr std::string_view log =
      "ptxas info    : (C7510) Potential Performance Loss: serialized in the function 'k_1'\n"
      "ptxas info    : Function properties for k_1\n"
      "ptxas         .     48 bytes stack frame, 40 bytes spill stores, 32 bytes spill loads\n"
      "ptxas info    : Used 255 registers, used 1 barriers\n"
      "ptxas info    : Function properties for k\n"
      "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
      "ptxas info    : Used 24 registers\n";
  const KernelReport slow = parse_ptxas_log(log, "k_1");
  EXPECT_EQ(std::tuple(slow.registers, slow.stack_bytes, slow.spill_bytes), std::tuple(255, 48, 40));
  EXPECT_EQ(slow.notes,
            std::vector<std::string>{"C7510: Potential Performance Loss: serialized in the function 'k_1'"});
  const KernelReport sound = parse_ptxas_log(log, "k");
  EXPECT_EQ(std::tuple(sound.registers, sound.stack_bytes, sound.notes.size()), std::tuple(24, 0, 0));
}

}  // namespace
}  // namespace tilewright::cuda
