// Runs blocks to their end, interleaving their warps.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

struct Job {
  int64_t cluster = 0;  // In launch order.
  bool is_checked = false;
};

// Takes jobs until there are none left. Calls `poll` before each, and now and then while it runs.
void run_clusters(const Launch& launch, FunctionRef<std::optional<Job>()> next_job, FunctionRef<void()> poll);

}  // namespace tilewright::sim
