// Runs a lowered Ascend program on host memory, and checks every block of it.
#pragma once

#include "sim/sim.h"
#include "targets/ascend/lower.h"

namespace tilewright::sim::npu {

// Of the settings, it heeds `trip_limit`, `print` and `poll`.
std::unique_ptr<runtime::Executable> load(std::shared_ptr<const ascend::Lowered> lowered, Settings settings = {});

}  // namespace tilewright::sim::npu
