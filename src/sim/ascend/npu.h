// Runs a lowered Ascend program on host memory, and checks every block of it.
#pragma once

#include "sim/sim.h"
#include "targets/ascend/lower.h"

namespace tilewright::sim::npu {

// Of the settings, it heeds `trip_limit`, `print` and `poll`.
//
// TILEWRIGHT_LATE_PIPE shows what a race can do. Races are then not reported, and the pipe that it names runs only when
// nothing else can. The scalar pipe cannot be late, so naming it leaves the order as it is.
std::unique_ptr<runtime::Executable> load(std::shared_ptr<const ascend::Lowered> lowered, Settings settings = {});

}  // namespace tilewright::sim::npu
