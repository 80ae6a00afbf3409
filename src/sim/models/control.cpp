#include "sim/check/findings.h"
#include "sim/models/barriers.h"
#include "sim/models/models.h"

namespace tilewright::sim {

void run_model(Warp& warp, const Instruction& instruction) {
  instruction.statement->model(warp, *instruction.statement);
}

void jump_always(Warp& warp, const Instruction& instruction) { warp.jump(warp.active, instruction.immediate); }

void jump_unless(Warp& warp, const Instruction& instruction) {
  const Register& condition = warp[instruction.in[0]];
  require_defined(warp, condition, warp.active, instruction.statement->span, Use::branch);
  warp.jump(warp.active & ~condition.true_lanes(), instruction.immediate);
}

void jump_unless_below(Warp& warp, const Instruction& instruction) {
  const Register& index = warp[instruction.in[0]];
  const Register& extent = warp[instruction.in[1]];
  require_defined(warp, extent, warp.active, instruction.statement->span, Use::branch);
  if (index.is_uniform && extent.is_uniform) {
    return warp.jump(index.integer(0) < extent.integer(0) ? 0 : warp.active, instruction.immediate);
  }
  Lanes finished = 0;
  for (int lane = 0; lane < warp_size; ++lane) {
    finished |= static_cast<Lanes>(index.integer(lane) >= extent.integer(lane)) << lane;
  }
  warp.jump(warp.active & finished, instruction.immediate);
}

void jump_unless_in_team(Warp& warp, const Instruction& instruction) {
  warp.jump(warp.active & ~instruction.statement->team.lanes_of(warp.index), instruction.immediate);
}

void repeat_counted(Warp& warp, const Instruction& instruction) {
  Register& index = warp[instruction.out];
  const Lanes active = warp.active;
  if (index.is_uniform && active == warp.live) {
    index.fill(index.bits[0] + 1);
  } else {
    for (const int lane : EachLane{active}) index.set(lane, index.bits[lane] + 1, 0);
  }
  warp.jump(active, instruction.immediate);
}

// The loop may be waiting for someone else, so now and then it lets the others run.
void repeat_while(Warp& warp, const Instruction& instruction) {
  constexpr uint32_t trips_per_turn = 32;
  ++warp.block->grid->trips;
  warp.last_loop = instruction.statement;
  if (++warp.trips % trips_per_turn != 0) return warp.jump(warp.active, instruction.immediate);
  ++warp.jumps;
  warp.divert({instruction.immediate, warp.active, Wait::spin, instruction.statement});
}

void exit_lanes(Warp& warp, const Instruction&) {
  ThreadBlock& block = *warp.block;
  release(warp, warp.active, block.exits);
  warp.live &= ~warp.active;
  warp.active = 0;
  warp.limit = 0;
  if (warp.live != 0) return;
  --block.live_warps;
  block.exited_warps |= uint32_t{1} << warp.index;
  open_gates(block);
}

}  // namespace tilewright::sim
