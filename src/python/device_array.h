#pragma once

#include "runtime/argument.h"
#include "targets/cuda/launch/device.h"

namespace tilewright::python {

// A dense tensor in GPU memory, for programs that have no torch. Its work goes on the default stream.
class DeviceArray {
 public:
  DeviceArray(const runtime::TensorView& view, size_t bytes) : view_(view), memory_(view.device.index, bytes) {
    view_.address = memory_.address();
  }

  const runtime::TensorView& view() const { return view_; }
  const cuda::DeviceMemory& memory() const { return memory_; }

 private:
  runtime::TensorView view_;
  cuda::DeviceMemory memory_;
};

}  // namespace tilewright::python
