// Runs blocks to their end, interleaving their warps.
#pragma once

#include "sim/machine/state.h"
#include "support/function_ref.h"

namespace tilewright::sim {

struct Job {
  int64_t cluster = 0;  // In launch order.
  bool is_checked = false;
};

// Takes jobs until there are none left.
void run_clusters(const Launch& launch, FunctionRef<std::optional<Job>()> next_job);

}  // namespace tilewright::sim
