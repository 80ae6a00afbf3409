#pragma once

#include <span>

#include "passes/pipeline.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

struct Plan;

// From a verified tile program to the per-thread form of ops.h, with the same parameters.
// A kernel's `threads` may grow: the source's threads come first, and helpers follow.
// `plans` is given what was decided for each kernel.
ir::Program lower(ir::Program program, const Target& target, Variant variant, const passes::Observer& observer = {},
                  std::vector<Plan>* plans = nullptr);

// The names in `Options::disabled` that mean something to it.
std::span<const std::string_view> optimizations();

}  // namespace tilewright::cuda
