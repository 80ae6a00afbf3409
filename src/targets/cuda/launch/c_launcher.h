#pragma once

#include "runtime/c_interface.h"
#include "targets/cuda/launch/variants.h"

namespace tilewright::cuda {

// It holds both variants' machine code, and opens the driver on its first call. Making it needs NVRTC, and no GPU.
runtime::CLauncher c_launcher(Variants& variants, const Target& target);

}  // namespace tilewright::cuda
