// Building with CANN's compiler, and launching on an NPU. This has run against stand-ins only, never on hardware.
#pragma once

#include <memory>

#include "runtime/executable.h"
#include "targets/ascend/lower.h"

namespace tilewright::ascend {

// Throws a DeviceError if CANN is missing or its compiler fails.
std::unique_ptr<runtime::Executable> compile_for_device(const Lowered& lowered);

}  // namespace tilewright::ascend
