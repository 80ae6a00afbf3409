// What each statement does. A model runs once for the active lanes of a warp.
//
// The statements that are not tied to a device are modelled in this folder. A device adds a folder of
// its own with a table for its statements; asynchronous units become channels of check/clock.h.
#pragma once

#include <span>

#include "sim/machine/code.h"

namespace tilewright::sim {

struct ModelEntry {
  const ir::OpInfo* info = nullptr;
  Model model = nullptr;
};
using ModelTable = std::span<const ModelEntry>;

ModelTable access_models();
ModelTable warp_models();
ModelTable gate_models();
ModelTable phase_barrier_models();
ModelTable queue_models();
ModelTable report_models();
ModelTable tile_models();

// results[0] = places[0], or operands[0] where a guarded place is out of range.
void load_elements(Warp& warp, const Statement& statement);
// results[0] = the pointer to places[0].
void take_address(Warp& warp, const Statement& statement);

// Runs the model of the instruction's statement.
void run_model(Warp& warp, const Instruction& instruction);

// Control flow. `immediate` is where the lanes that leave go.
void jump_always(Warp& warp, const Instruction& instruction);
void jump_unless(Warp& warp, const Instruction& instruction);        // in[0] is true.
void jump_unless_below(Warp& warp, const Instruction& instruction);  // in[0] < in[1].
void jump_unless_in_team(Warp& warp, const Instruction& instruction);
void repeat_counted(Warp& warp, const Instruction& instruction);  // Adds 1 to `out` first.
void repeat_while(Warp& warp, const Instruction& instruction);
void exit_lanes(Warp& warp, const Instruction& instruction);

}  // namespace tilewright::sim
