// The driver and NVRTC, opened on first use. Without them, each of these throws a DeviceError that says how to get
// them.
#pragma once

#include <string>
#include <string_view>

#include "targets/cuda/launch/abi.h"
#include "targets/cuda/launch/device.h"

namespace tilewright::cuda {

const abi::Driver& driver();                             // Initialised.
void check(abi::Result result, std::string_view doing);  // Of a driver call: "failed to <doing>".

const abi::Nvrtc& nvrtc();
int nvrtc_release();           // 1300 for 13.0.
std::string nvrtc_identity();  // Tells builds apart, for the cache.
std::string header_folder();   // Where cuda_fp16.h is.

const Device& device_at(int index);

// Makes a device's primary context, which torch and the CUDA runtime use too, current for a scope.
class ContextScope {
 public:
  explicit ContextScope(int device);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  abi::Handle previous_ = nullptr;
  bool has_switched_ = false;
};

}  // namespace tilewright::cuda
