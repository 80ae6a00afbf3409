// The machine's GPUs and NVIDIA libraries, and plain device memory. The libraries are opened on first use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "support/function_ref.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

// Folders in which NVIDIA's wheels may be installed: Python's site-packages. Tell it before first use.
void add_package_folders(const std::vector<std::string>& folders);

struct LibraryStatus {
  std::string path;
  std::string version;  // The CUDA release, such as "13.0".
  std::string problem;  // Why it cannot be used, and how to get it.

  bool is_available() const { return problem.empty(); }
};

// Neither throws.
LibraryStatus driver_status();
LibraryStatus nvrtc_status();

struct Device {
  std::string name;
  Target target;
  int processors = 0;
  int64_t memory_bytes = 0;
  int64_t l2_bytes = 0;
};

// By device index. Empty if there is no driver. This creates no context.
const std::vector<Device>& devices();

class DeviceMemory {
 public:
  DeviceMemory(int device, size_t bytes);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  uint64_t address() const { return address_; }  // 0 if it has no bytes.
  size_t bytes() const { return bytes_; }
  int device() const { return device_; }

 private:
  int device_;
  size_t bytes_;
  uint64_t address_ = 0;
};

// These are ordered after the earlier work on `stream`, and are complete on return.
void copy_to_device(int device, uint64_t destination, const void* source, size_t bytes, void* stream = nullptr);
void copy_to_host(int device, void* destination, uint64_t source, size_t bytes, void* stream = nullptr);
void synchronize(int device, void* stream = nullptr);

// The milliseconds that the device spends on what `work` puts on the stream, measured with events.
double time_on_device(int device, void* stream, FunctionRef<void()> work);

}  // namespace tilewright::cuda
