#include "mock_driver.h"

#include <elf.h>

#include <cstring>
#include <map>

struct CUctx_st {
  int device;
};
struct CUfunc_st {
  std::string name;
  CUcontext context;
  std::vector<size_t> argument_sizes;
  unsigned shared_limit = 48 * 1024;
};
struct CUmod_st {
  std::map<std::string, CUfunc_st> functions;
};

mock::State& mock::state() {
  static State instance;
  return instance;
}

namespace {

constexpr int device_count = 2;
constexpr int processors = 132;
constexpr int shared_capacity = 227 * 1024;

CUctx_st contexts[device_count] = {{0}, {1}};
std::atomic<bool> is_initialized = false;
thread_local CUcontext current = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define REQUIRE_CONTEXT REQUIRE(current != nullptr, INVALID_CONTEXT)

template <typename Value>
Value read(const char* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

// A kernel's ".nv.info" section is a list of records. One kind gives a parameter's position and size.
std::vector<size_t> argument_sizes(const char* records, size_t length) {
  constexpr char has_payload = 4;
  constexpr char parameter = 0x17;
  std::vector<size_t> sizes;
  for (const char* at = records; at < records + length; at += 4 + (at[0] == has_payload ? read<uint16_t>(at + 2) : 0)) {
    if (at[1] != parameter) continue;
    const size_t position = read<uint16_t>(at + 8);
    sizes.resize(std::max(sizes.size(), position + 1));
    sizes[position] = read<uint32_t>(at + 12) >> 18;
  }
  return sizes;
}

unsigned element_bytes(CUtensorMapDataType type) {
  constexpr unsigned sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  return sizes[type];
}

}  // namespace

CUresult cuInit(unsigned flags) {
  is_initialized = flags == 0;
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OTHER";
  return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  thread_local std::string storage;
  storage = "code " + std::to_string(error);
  *text = storage.c_str();
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) {
  REQUIRE(is_initialized, NOT_INITIALIZED);
  *count = device_count;
  return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  REQUIRE(ordinal >= 0 && ordinal < device_count, INVALID_DEVICE);
  *device = ordinal;
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, "Mock H100", length);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> known{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                                {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                                                {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, processors},
                                                {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20}};
  REQUIRE(known.contains(attribute), INVALID_VALUE);
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  *bytes = size_t{80} << 30;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device];
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) {
  REQUIRE_CONTEXT;
  *device = current->device;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = context->device + 1;
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  REQUIRE_CONTEXT;
  REQUIRE(!mock::state().is_capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, STREAM_CAPTURE_UNSUPPORTED);
  const char* bytes = static_cast<const char*>(image);
  REQUIRE(std::memcmp(bytes, ELFMAG, SELFMAG) == 0, INVALID_IMAGE);
  const auto header = read<Elf64_Ehdr>(bytes);
  const unsigned architecture = header.e_ident[EI_ABIVERSION] < 8 ? header.e_flags & 0xff : header.e_flags >> 8 & 0xff;
  REQUIRE(architecture == 90, NO_BINARY_FOR_GPU);
  const auto section = [&](size_t index) {
    return read<Elf64_Shdr>(bytes + header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  static std::vector<CUmodule>& loaded = *new std::vector<CUmodule>;  // Modules last as long as the process.
  const std::lock_guard lock(mock::state().mutex);
  *module = loaded.emplace_back(new CUmod_st);
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const std::string name = bytes + section(header.e_shstrndx).sh_offset + section(index).sh_name;
    if (!name.starts_with(".nv.info.")) continue;
    const std::string function = name.substr(std::strlen(".nv.info."));
    (*module)->functions[function] = {function, current,
                                      argument_sizes(bytes + section(index).sh_offset, section(index).sh_size)};
  }
  ++mock::state().modules;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  REQUIRE(module->functions.contains(name), NOT_FOUND);
  *function = &module->functions.at(name);
  return CUDA_SUCCESS;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) return CUDA_SUCCESS;
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= shared_capacity, INVALID_VALUE);
  function->shared_limit = value;
  return CUDA_SUCCESS;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  *blocks = 1;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  REQUIRE(current == function->context, INVALID_CONTEXT);
  REQUIRE(extra == nullptr && config->sharedMemBytes <= function->shared_limit, INVALID_VALUE);
  REQUIRE(config->gridDimX - 1 < 0x7fffffff && config->gridDimY - 1 < 65535 && config->gridDimZ - 1 < 65535,
          INVALID_VALUE);
  REQUIRE(config->blockDimX - 1 < 1024 && config->blockDimY == 1 && config->blockDimZ == 1, INVALID_VALUE);
  mock::Launch launch{function->name,    current->device,        {config->gridDimX, config->gridDimY, config->gridDimZ},
                      config->blockDimX, config->sharedMemBytes, config->hStream};
  for (unsigned index = 0; index < config->numAttrs; ++index) {
    const CUlaunchAttribute& attribute = config->attrs[index];
    const bool is_cooperative = attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    REQUIRE(
        (is_cooperative ? attribute.value.cooperative : attribute.value.programmaticStreamSerializationAllowed) == 1,
        INVALID_VALUE);
    REQUIRE(!is_cooperative || config->gridDimX <= processors, COOPERATIVE_LAUNCH_TOO_LARGE);
    launch.attributes.push_back(attribute.id);
  }
  for (const size_t size : function->argument_sizes)
    launch.arguments.emplace_back(static_cast<const char*>(*arguments++), size);
  const std::lock_guard lock(mock::state().mutex);
  mock::state().launches.push_back(launch);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  REQUIRE_CONTEXT;
  mock::TensorMap map{.address = reinterpret_cast<uint64_t>(address), .type = type, .swizzle = swizzle};
  REQUIRE(reinterpret_cast<uint64_t>(encoded) % 64 == 0 && map.address % 16 == 0 && rank - 1 < 5, INVALID_VALUE);
  REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, INVALID_VALUE);
  const unsigned row_bytes = box[0] * element_bytes(type);
  REQUIRE(row_bytes % 16 == 0 && (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= 16U << swizzle), INVALID_VALUE);
  for (unsigned axis = 0; axis < rank; ++axis) {
    REQUIRE(extents[axis] - 1 < 1ULL << 32 && box[axis] - 1 < 256 && steps[axis] == 1, INVALID_VALUE);
    map.extents[axis] = extents[axis];
    map.box[axis] = box[axis];
    if (axis == 0) continue;
    REQUIRE(strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ULL << 40, INVALID_VALUE);
    map.strides[axis - 1] = strides[axis - 1];
  }
  std::memcpy(encoded, &map, sizeof(map));
  return CUDA_SUCCESS;
}

// Device memory is host memory.
// NOLINTBEGIN(performance-no-int-to-ptr)
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  REQUIRE_CONTEXT;
  REQUIRE(bytes > 0, INVALID_VALUE);
  REQUIRE(bytes < size_t{1} << 30, OUT_OF_MEMORY);
  *address = reinterpret_cast<CUdeviceptr>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  ++mock::state().allocations;
  return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
  REQUIRE_CONTEXT;
  std::free(reinterpret_cast<void*>(address));
  --mock::state().allocations;
  return CUDA_SUCCESS;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes, CUstream) {
  REQUIRE_CONTEXT;
  std::memcpy(reinterpret_cast<void*>(destination), source, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream) {
  REQUIRE_CONTEXT;
  std::memcpy(destination, reinterpret_cast<void*>(source), bytes);
  return CUDA_SUCCESS;
}
// NOLINTEND(performance-no-int-to-ptr)
CUresult cuStreamSynchronize(CUstream) {
  REQUIRE_CONTEXT;
  return CUDA_SUCCESS;
}

// Each launch takes a millisecond.
struct CUevent_st {
  size_t launches = 0;
};
CUresult cuEventCreate(CUevent* event, unsigned) {
  REQUIRE_CONTEXT;
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream) {
  event->launches = mock::state().launches.size();
  return CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
#undef cuEventElapsedTime  // CUDA 12's name, which every driver has.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = static_cast<float>(end->launches - start->launches);
  return CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}
