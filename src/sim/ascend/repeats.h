// The vector functions that take an instruction's own masks, counts and strides.
#pragma once

#include "sim/ascend/work.h"

namespace tilewright::sim::npu {

void run_repeats(const Work& work);

}  // namespace tilewright::sim::npu
