// What one block of a kernel will take of a processor, judged from its tile statements.
#pragma once

#include "targets/cuda/passes/plan.h"

namespace tilewright::cuda {

inline constexpr int64_t registers_per_processor = 65536;
inline constexpr int64_t registers_for_scalars = 32;

// The most registers that each of these threads can have beside a producer.
int64_t register_limit(int64_t threads);

struct Footprint {
  int64_t ring_bytes = 0;    // Of the tiles that pipelined loops load by `copy`, with all their stages.
  int64_t single_bytes = 0;  // Of those loaded once a block.
  int64_t other_bytes = 0;
  int64_t stage_bytes = 0;  // What one more stage in every pipelined loop would add.
  int64_t registers = 0;    // Of wgmma's operands, in each thread.

  int64_t shared_bytes() const { return ring_bytes + single_bytes + other_bytes; }
};

Footprint footprint_of(ir::Kernel& kernel, const ir::Program& program, const Plan& plan);

}  // namespace tilewright::cuda
