// Device source: C++17 against Huawei's PTO tile library, with the host function that launches it.
#pragma once

#include "targets/ascend/lower.h"

namespace tilewright::ascend {

// The source exports `int tilewright_launch(const uint64_t* slots, const int64_t* grids, void* stream)`, which takes
// a runtime::Call's slots and the first extent of each kernel's grid, and returns CANN's status.
// Throws a CompileError at a statement that has no device form, though the simulator may run it.
std::string emit(const Lowered& lowered);

}  // namespace tilewright::ascend
