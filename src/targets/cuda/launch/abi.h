// The part of the driver's and NVRTC's binary interface that we use, declared here so that building needs no CUDA.
// It is the same in CUDA 12 and 13. The tests compare it with NVIDIA's headers where those are installed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilewright::cuda::abi {

using Result = int;  // 0 is success.
using Handle = void*;
using Address = unsigned long long;

inline constexpr Result no_device = 100;
inline constexpr Result cooperative_launch_too_large = 720;
inline constexpr Result nvrtc_invalid_option = 5;

enum class DeviceAttribute : int { processors = 16, l2_bytes = 38, major = 75, minor = 76 };
enum class FunctionAttribute : int { dynamic_shared_bytes = 8, non_portable_cluster = 14 };
enum class LaunchAttributeId : int { none = 0, cooperative = 2, dependent = 6 };
enum class CaptureMode : int { relaxed = 2 };
enum class ElementType : int { uint8, uint16, uint32, int32, uint64, int64, float16, float32, float64, bfloat16 };
enum class Interleave : int { none };
enum class Swizzle : int { none, bytes32, bytes64, bytes128 };
enum class Promotion : int { bytes128 = 2 };
enum class Fill : int { zeros };

struct LaunchAttribute {
  LaunchAttributeId id{};
  alignas(8) std::array<int, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct alignas(128) EncodedTensorMap {
  std::array<uint64_t, 16> opaque;
};

// X(our name, the library's symbol, parameters)
#define TILEWRIGHT_DRIVER_FUNCTIONS(X)                                                                   \
  X(initialize, cuInit, (unsigned))                                                                      \
  X(version, cuDriverGetVersion, (int*))                                                                 \
  X(error_name, cuGetErrorName, (Result, const char**))                                                  \
  X(error_text, cuGetErrorString, (Result, const char**))                                                \
  X(device_count, cuDeviceGetCount, (int*))                                                              \
  X(device, cuDeviceGet, (int*, int))                                                                    \
  X(device_name, cuDeviceGetName, (char*, int, int))                                                     \
  X(device_attribute, cuDeviceGetAttribute, (int*, DeviceAttribute, int))                                \
  X(device_memory, cuDeviceTotalMem_v2, (size_t*, int))                                                  \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, (Handle*, int))                                    \
  X(current_context, cuCtxGetCurrent, (Handle*))                                                         \
  X(set_context, cuCtxSetCurrent, (Handle))                                                              \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (CaptureMode*))                            \
  X(load_module, cuModuleLoadData, (Handle*, const void*))                                               \
  X(module_function, cuModuleGetFunction, (Handle*, Handle, const char*))                                \
  X(set_function_attribute, cuFuncSetAttribute, (Handle, FunctionAttribute, int))                        \
  X(resident_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, (int*, Handle, int, size_t))           \
  X(launch, cuLaunchKernelEx, (const LaunchConfig*, Handle, void**, void**))                             \
  X(encode_tensor_map, cuTensorMapEncodeTiled,                                                           \
    (EncodedTensorMap*, ElementType, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, \
     const uint32_t*, Interleave, Swizzle, Promotion, Fill))                                             \
  X(allocate, cuMemAlloc_v2, (Address*, size_t))                                                         \
  X(free, cuMemFree_v2, (Address))                                                                       \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, (Address, const void*, size_t, Handle))                        \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, (void*, Address, size_t, Handle))                                \
  X(synchronize_stream, cuStreamSynchronize, (Handle))                                                   \
  X(create_event, cuEventCreate, (Handle*, unsigned))                                                    \
  X(record_event, cuEventRecord, (Handle, Handle))                                                       \
  X(synchronize_event, cuEventSynchronize, (Handle))                                                     \
  X(elapsed_time, cuEventElapsedTime, (float*, Handle, Handle))                                          \
  X(destroy_event, cuEventDestroy_v2, (Handle))

#define TILEWRIGHT_NVRTC_FUNCTIONS(X)                                                                             \
  X(version, nvrtcVersion, (int*, int*))                                                                          \
  X(architecture_count, nvrtcGetNumSupportedArchs, (int*))                                                        \
  X(architectures, nvrtcGetSupportedArchs, (int*))                                                                \
  X(create, nvrtcCreateProgram, (Handle*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(destroy, nvrtcDestroyProgram, (Handle*))                                                                      \
  X(compile, nvrtcCompileProgram, (Handle, int, const char* const*))                                              \
  X(log_size, nvrtcGetProgramLogSize, (Handle, size_t*))                                                          \
  X(log, nvrtcGetProgramLog, (Handle, char*))                                                                     \
  X(ptx_size, nvrtcGetPTXSize, (Handle, size_t*))                                                                 \
  X(ptx, nvrtcGetPTX, (Handle, char*))                                                                            \
  X(cubin_size, nvrtcGetCUBINSize, (Handle, size_t*))                                                             \
  X(cubin, nvrtcGetCUBIN, (Handle, char*))

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define TILEWRIGHT_FUNCTION_POINTER(name, symbol, parameters) Result(*name) parameters = nullptr;
struct Driver {
  TILEWRIGHT_DRIVER_FUNCTIONS(TILEWRIGHT_FUNCTION_POINTER)
};
struct Nvrtc {
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_FUNCTION_POINTER)
};
#undef TILEWRIGHT_FUNCTION_POINTER

}  // namespace tilewright::cuda::abi
