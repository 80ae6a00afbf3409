#include <dlfcn.h>

#include <bit>
#include <cstring>
#include <fstream>
#include <thread>

#include "cuda_launch/mock_driver.h"
#include "runtime/cache.h"
#include "support/ir_test.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/launch/c_launcher.h"
#include "targets/cuda/launch/device.h"
#include "targets/cuda/launch/executable.h"
#include "targets/cuda/launch/libraries.h"

namespace tilewright::cuda {
namespace {

using Grid = std::vector<unsigned>;
using Slots = std::vector<uint64_t>;

constexpr std::string_view scale = R"(
argument unused: global float32[4]
argument a: global float32[n]
argument factor: float32
symbol n: int32
processors processors
requires n % 4 == 0
kernel wide(block in 0..(n + 511) // 512; thread in 0..128) {shared_bytes=100000}:
  a[block * 512 + thread * 4] = vector(factor, float32(n), float32(processors), 0.0))";

constexpr std::string_view scale_generally = R"(
argument unused: global float32[4]
argument a: global float32[n]
argument factor: float32
symbol n: int32
kernel narrow(block in 0..n; thread in 0..1):
  a[block] = factor)";

constexpr std::string_view tma = R"(
argument a: global bfloat16[h, m, 100] strides [t, s, 1]
symbol h: int32
symbol m: int32
symbol t: int64
symbol s: int64
kernel load(block in 0..1; thread in 0..1) {shared_bytes=8200}:
  buffer tile: shared bfloat16[4096] at 0
  buffer full: shared uint64[1] at 8192
  cuda.tma_load [a[0, m, 0], tile[0], full[0]] {box=[1, 32, 64], swizzle=128})";

class Launcher : public testing::Test {
 protected:
  void SetUp() override {
    runtime::set_cache_enabled(false);
    if (!nvrtc_status().is_available()) GTEST_SKIP() << nvrtc_status().problem;
    launches_.clear();
  }

  // Stands in for the lowering: each variant is given as text.
  void prepare(std::string_view aligned, std::string_view general = {}, std::optional<Target> wanted = {}) {
    const auto lowering = [=, this](const Target& target, Variant variant) {
      lowerings_.push_back(format("{} {}", target, variant == Variant::aligned ? "aligned" : "general"));
      return test::parse(variant == Variant::aligned || general.empty() ? aligned : general);
    };
    variants_ = std::make_shared<Variants>(lowering);
    executable_ = make_executable(variants_, wanted);
  }

  // The prepared program's function, from an exported library.
  template <typename... Parameters>
  auto exported() {
    const char* test = testing::UnitTest::GetInstance()->current_test_info()->name();
    const std::string path = format("{}{}-{}.so", testing::TempDir(), test, getpid());
    const ir::Program& program = variants_->lowered({}, Variant::aligned);
    std::ofstream(path) << cpu::link_library(runtime::c_source(program, "test", c_launcher(*variants_, {})), "");
    void* library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    return reinterpret_cast<const char* (*)(Parameters..., void*)>(dlsym(library, "test_launch"));
  }

  // The exported function has just been called with these slots. It must have done as the launcher does.
  void expect_same_launch(const char* problem, const Slots& slots, void* stream = nullptr) {
    ASSERT_STREQ(problem, nullptr);
    launch(slots, 1, stream);
    const auto fields = [](mock::Launch seen) {
      for (std::string& bytes : seen.arguments) bytes.resize(std::min(bytes.size(), sizeof(mock::TensorMap) - 4));
      return std::tuple(seen.function, seen.device, seen.grid, seen.threads, seen.shared_bytes, seen.stream,
                        seen.attributes, seen.arguments);
    };
    ASSERT_EQ(launches_.size(), 2);
    EXPECT_TRUE(fields(launches_[0]) == fields(launches_[1])) << join(slots);
    launches_.clear();
  }

  void launch(const Slots& slots, int device = 0, void* stream = nullptr) {
    executable_->launch({slots, device, stream});
  }

  template <typename Error>
  std::string refusal(const Slots& slots, int device = 0) {
    const size_t before = launches_.size();
    try {
      launch(slots, device);
    } catch (const Error& error) {
      EXPECT_EQ(launches_.size(), before);
      const std::string message = error.what();
      return message.substr(0, message.find('\n'));
    }
    return "no error";
  }

  template <typename Value>
  Value argument(size_t index) const {
    Value value{};
    const std::string& bytes = launches_.back().arguments.at(index);
    EXPECT_EQ(bytes.size(), (std::is_same_v<Value, mock::TensorMap> ? sizeof(CUtensorMap) : sizeof(value)));
    std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
  }

  std::vector<mock::Launch>& launches_ = mock::state().launches;
  std::vector<std::string> lowerings_;
  std::shared_ptr<Variants> variants_;
  std::unique_ptr<runtime::Executable> executable_;
};

TEST_F(Launcher, PassesWhatTheKernelUsesOnTheCallersStream) {
  prepare(scale);
  int stream = 0;
  launch({0, 0x7000, std::bit_cast<uint32_t>(1.5F), 1000}, 1, &stream);
  const mock::Launch& seen = launches_.at(0);
  EXPECT_EQ(std::tuple(seen.function, seen.device, seen.grid, seen.threads, seen.shared_bytes, seen.stream),
            std::tuple("wide_kernel", 1, Grid{2, 1, 1}, 128, 100000, &stream));
  EXPECT_EQ(seen.arguments.size(), 4);
  EXPECT_EQ(std::tuple(argument<uint64_t>(0), argument<float>(1), argument<int>(2), argument<int>(3)),
            std::tuple(0x7000, 1.5F, 1000, 132));
}

TEST_F(Launcher, LowersTheGeneralVariantOnlyWhenACallNeedsIt) {
  prepare(scale, scale_generally);
  launch({1, 0x7000, 0, 8});
  EXPECT_EQ(lowerings_, std::vector<std::string>{"sm_90a aligned"});
  launch({0, 0x7004, 0, 8});
  launch({0, 0x7000, 0, 7});
  launch({0, 0x7010, 0, 4});
  EXPECT_EQ(lowerings_, (std::vector<std::string>{"sm_90a aligned", "sm_90a general"}));
  std::vector<std::string> functions;
  for (const mock::Launch& seen : launches_) functions.push_back(seen.function);
  EXPECT_EQ(join(functions), "wide_kernel, narrow_kernel, narrow_kernel, wide_kernel");
  EXPECT_EQ(refusal<ir::ArgumentError>({0, 0x7002, 0, 8}),
            "error: main: a must start at a multiple of 4 bytes, since the kernel accesses that many at once");
}

TEST_F(Launcher, RunsOlderInstructionsOnRequest) {
  for (const int architecture : {80, 120}) {
    prepare(scale, {}, Target{architecture});
    launch({0, 0x7000, 0, 8});
  }
  EXPECT_EQ(lowerings_, (std::vector<std::string>{"sm_80 aligned", "sm_90a aligned"}));
}

TEST_F(Launcher, EncodesTensorMapsForEachCall) {
  prepare(tma);
  launch({0x10000, 3, 50, 8000, 104});
  auto map = argument<mock::TensorMap>(0);
  EXPECT_EQ(format("{} | {} | {} | {}", map.address, join(map.extents), join(map.strides), join(map.box)),
            "65536 | 100, 50, 3, 0, 0 | 208, 16000, 0, 0 | 64, 32, 1, 0, 0");
  EXPECT_EQ(std::tuple(map.type, map.swizzle),
            std::tuple(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, CU_TENSOR_MAP_SWIZZLE_128B));
  EXPECT_EQ(argument<int>(1), 50);
  launch({0x20000, 1, 1, 7, 3});  // Axes of one element may have any stride.
  map = argument<mock::TensorMap>(0);
  EXPECT_EQ(format("{} | {}", map.address, join(map.strides)), "131072 | 208, 208, 0, 0");
}

TEST_F(Launcher, TensorsThatTmaCannotAddressTakeTheGeneralVariant) {
  prepare(tma);
  for (const Slots& slots : {Slots{0x10008, 3, 50, 8000, 104}, Slots{0x10000, 3, 50, 8000, 100},
                             Slots{0, 3, 0, 8000, 104}, Slots{0x10000, 3, 50, 8000, static_cast<uint64_t>(-104)}}) {
    EXPECT_EQ(refusal<ir::ArgumentError>(slots), "error: the bulk copies of this kernel cannot address a");
    EXPECT_EQ(lowerings_.back(), "sm_90a general");
  }
}

TEST_F(Launcher, HandlesEmptyTallAndImpossibleGrids) {
  prepare(R"(
argument a: global int32[4]
argument m: int32
argument n: int32
kernel first(x in 0..3; thread in 0..1):
  a[0] = x
kernel second(x in 0..m, y in 0..n, z in 0..2; thread in 0..1):
  a[0] = x + y + z)");
  launch({0x7000, 5, 0});
  EXPECT_EQ(launches_.size(), 1);
  launch({0x7000, 5, 65535});
  EXPECT_EQ(launches_.back().grid, (Grid{5, 65535, 2}));
  launch({0x7000, 5, 65536});
  EXPECT_EQ(launches_.back().grid, (Grid{655360, 1, 1}));
  EXPECT_EQ(std::tuple(argument<unsigned>(1), argument<unsigned>(2)), std::tuple(5, 65536));
  EXPECT_EQ(
      refusal<ir::ArgumentError>({0x7000, 100000, 100000}),
      "error: second cannot be launched with a grid of 100000 x 100000 x 2 blocks: the GPU takes 2147483647 in all");
}

TEST_F(Launcher, AsksForCooperationOverlapAndWholeClusters) {
  prepare("argument n: int32\nkernel k(x in 0..n; thread in 0..32):\n  sync_grid");
  launch({132});
  EXPECT_EQ(launches_.back().attributes, std::vector{CU_LAUNCH_ATTRIBUTE_COOPERATIVE});
  EXPECT_EQ(refusal<ir::DeviceError>({133}), "error: sync_grid needs all 133 blocks on the GPU at once, and 132 fit");
  prepare("argument n: int32\nkernel k(x in 0..n; thread in 0..32) cluster [2, 1, 1]:\n  launch_wait");
  launch({4});
  EXPECT_EQ(launches_.back().attributes, std::vector{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
  EXPECT_EQ(
      refusal<ir::ArgumentError>({3}),
      "error: k cannot be launched with a grid of 3 x 1 x 1 blocks: that is no whole number of 2 x 1 x 1 clusters");
}

TEST_F(Launcher, LoadsOncePerDeviceFromManyThreadsUnderCapture) {
  prepare("argument a: global int32[4]\nkernel crowded(thread in 0..1):\n  a[0] = 1");
  const int modules = mock::state().modules;
  mock::state().is_capturing = true;
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (int number = 0; number < 8; ++number) {
    threads.emplace_back([this, number] {
      for (int turn = 0; turn < 50; ++turn) launch({0x7000}, number % 2);
      CUcontext left_behind = nullptr;
      cuCtxGetCurrent(&left_behind);
      EXPECT_EQ(left_behind, nullptr);
    });
  }
  for (std::thread& thread : threads) thread.join();
  mock::state().is_capturing = false;
  EXPECT_EQ(std::tuple(launches_.size(), lowerings_.size(), mock::state().modules - modules), std::tuple(400, 1, 2));
  EXPECT_EQ(refusal<ir::DeviceError>({0x7000}, 2), "error: there is no GPU 2: the driver sees 2");
}

TEST_F(Launcher, AnExportedLibraryChoosesTheSameVariant) {
  prepare(scale, scale_generally);
  const auto function = exported<uint64_t, uint64_t, float, int>();
  EXPECT_STREQ(function(0, 0x7000, 0, 8, nullptr), "this thread has no CUDA context: call cudaSetDevice first");
  const ContextScope context(1);
  int stream = 0;
  mock::state().is_capturing = true;
  for (const auto& [address, n] : {std::pair<uint64_t, uint64_t>{0x7000, 1000}, {0x7004, 8}, {0x7000, 7}}) {
    expect_same_launch(function(0, address, 1.5F, n, &stream), {0, address, std::bit_cast<uint32_t>(1.5F), n}, &stream);
  }
  mock::state().is_capturing = false;
  EXPECT_STREQ(function(0, 0, 0, 0, nullptr), nullptr);
  EXPECT_STREQ(function(0, 0, 0, 8, nullptr), "`a` is null");
  EXPECT_TRUE(launches_.empty());
}

TEST_F(Launcher, AnExportedLibraryEncodesTheSameTensorMaps) {
  prepare(tma);
  const auto function = exported<uint64_t, int, int, int64_t, int64_t>();
  const ContextScope context(1);
  expect_same_launch(function(0x10000, 3, 50, 8000, 104, nullptr), {0x10000, 3, 50, 8000, 104});
  expect_same_launch(function(0x20000, 1, 1, 7, 3, nullptr), {0x20000, 1, 1, 7, 3});
  EXPECT_STREQ(function(0x10000, 3, 50, 8000, 100, nullptr),
               "bulk copies need tensors whose starts and rows are 16-byte aligned");
}

TEST_F(Launcher, AnExportedLibraryChecksItsGrid) {
  prepare("argument n: int32\nkernel k(x in 0..n, y in 0..n // 2; thread in 0..32) cluster [2, 1, 1]:\n  launch_wait");
  const auto function = exported<int>();
  const ContextScope context(1);
  expect_same_launch(function(4, nullptr), {4});
  EXPECT_STREQ(function(3, nullptr), "the grid is no whole number of clusters");
  EXPECT_STREQ(function(1 << 17, nullptr), "the grid is past 2147483647 x 65535 x 65535");
}

TEST_F(Launcher, DescribesDevicesAndMovesMemory) {
  EXPECT_EQ(driver_status().problem, "");
  EXPECT_EQ(driver_status().version, format("{}.{}", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10));
  const Device& device = devices().at(1);
  EXPECT_EQ(std::tuple(device.name, device.target.architecture, device.processors), std::tuple("Mock H100", 90, 132));
  {
    const DeviceMemory memory(1, 6);
    std::string back(5, ' ');
    copy_to_device(1, memory.address(), "hello", 6);
    copy_to_host(1, back.data(), memory.address(), 5);
    EXPECT_EQ(back, "hello");
    EXPECT_EQ(DeviceMemory(0, 0).address(), 0);
    EXPECT_THROW(DeviceMemory(0, size_t{1} << 40), ir::DeviceError);
  }
  EXPECT_EQ(mock::state().allocations, 0);
  prepare(scale);
  EXPECT_EQ(time_on_device(0, nullptr, [&] { launch({0, 0x7000, 0, 8}); }), 1.0);
}

}  // namespace
}  // namespace tilewright::cuda
