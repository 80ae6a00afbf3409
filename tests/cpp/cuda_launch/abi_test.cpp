// Our declarations of the driver and NVRTC, against NVIDIA's.
#include "targets/cuda/launch/abi.h"

#include <cuda.h>
#include <gtest/gtest.h>
#include <nvrtc.h>

namespace tilewright::cuda::abi {
namespace {

// Passed in the same way: of one size, and both or neither a pointer, down to what they point at.
template <typename Ours, typename Theirs>
constexpr bool is_passed_alike() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return true;  // A handle.
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return is_passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename... Ours, typename Status, typename... Theirs>
constexpr bool is_called_alike(Result (*)(Ours...), Status (*)(Theirs...)) {
  return is_passed_alike<Result, Status>() && (is_passed_alike<Ours, Theirs>() && ...);
}

TEST(Abi, FunctionsTakeTheSameParameters) {
#define COMPARE(name, symbol, parameters) \
  EXPECT_TRUE(is_called_alike(functions.name, static_cast<decltype(&(symbol))>(nullptr))) << #symbol;
  {
    const Driver functions;
    TILEWRIGHT_DRIVER_FUNCTIONS(COMPARE)
  }
  const Nvrtc functions;
  TILEWRIGHT_NVRTC_FUNCTIONS(COMPARE)
}

TEST(Abi, StructuresHaveTheSameLayout) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_GE(alignof(EncodedTensorMap), alignof(CUtensorMap));
}

TEST(Abi, ConstantsHaveTheSameValues) {
#define EXPECT_SAME(ours, theirs) EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))
  EXPECT_SAME(no_device, CUDA_ERROR_NO_DEVICE);
  EXPECT_SAME(cooperative_launch_too_large, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  EXPECT_SAME(nvrtc_invalid_option, NVRTC_ERROR_INVALID_OPTION);
  EXPECT_SAME(DeviceAttribute::processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EXPECT_SAME(DeviceAttribute::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  EXPECT_SAME(DeviceAttribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_SAME(DeviceAttribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  EXPECT_SAME(FunctionAttribute::dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  EXPECT_SAME(FunctionAttribute::non_portable_cluster, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  EXPECT_SAME(LaunchAttributeId::cooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  EXPECT_SAME(LaunchAttributeId::dependent, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_SAME(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_SAME(ElementType::uint8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
  EXPECT_SAME(ElementType::uint16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
  EXPECT_SAME(ElementType::uint32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
  EXPECT_SAME(ElementType::int32, CU_TENSOR_MAP_DATA_TYPE_INT32);
  EXPECT_SAME(ElementType::uint64, CU_TENSOR_MAP_DATA_TYPE_UINT64);
  EXPECT_SAME(ElementType::int64, CU_TENSOR_MAP_DATA_TYPE_INT64);
  EXPECT_SAME(ElementType::float16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  EXPECT_SAME(ElementType::float32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  EXPECT_SAME(ElementType::float64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64);
  EXPECT_SAME(ElementType::bfloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
  EXPECT_SAME(Interleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE);
  EXPECT_SAME(Swizzle::none, CU_TENSOR_MAP_SWIZZLE_NONE);
  EXPECT_SAME(Swizzle::bytes32, CU_TENSOR_MAP_SWIZZLE_32B);
  EXPECT_SAME(Swizzle::bytes64, CU_TENSOR_MAP_SWIZZLE_64B);
  EXPECT_SAME(Swizzle::bytes128, CU_TENSOR_MAP_SWIZZLE_128B);
  EXPECT_SAME(Promotion::bytes128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  EXPECT_SAME(Fill::zeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace
}  // namespace tilewright::cuda::abi
