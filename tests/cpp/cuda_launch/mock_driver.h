// A libcuda.so.1 with two H100s, which checks the documented rules of each call and records launches.
#pragma once

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

namespace mock {

// What it writes into a CUtensorMap. The innermost axis is first.
struct TensorMap {
  uint64_t address;
  uint64_t extents[5];
  uint64_t strides[4];
  uint32_t box[5];
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

struct Launch {
  std::string function;
  int device;
  std::vector<unsigned> grid;
  unsigned threads;
  unsigned shared_bytes;
  void* stream;
  std::vector<CUlaunchAttributeID> attributes;
  std::vector<std::string> arguments;  // Their bytes, with the sizes that the cubin declares.
};

struct State {
  std::mutex mutex;
  std::vector<Launch> launches;
  std::atomic<bool> is_capturing = false;
  std::atomic<int> modules = 0;
  std::atomic<int> allocations = 0;
};

State& state();

}  // namespace mock
