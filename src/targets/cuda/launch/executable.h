#pragma once

#include <optional>

#include "runtime/executable.h"
#include "targets/cuda/launch/variants.h"

namespace tilewright::cuda {

// Runs on whichever device a call names, compiling for it on the first such call. Instructions are chosen
// for `target` if the device has them (sm_80's on an H100, say), and otherwise for the device itself.
std::unique_ptr<runtime::Executable> make_executable(std::shared_ptr<Variants> variants,
                                                     std::optional<Target> target = std::nullopt);

}  // namespace tilewright::cuda
