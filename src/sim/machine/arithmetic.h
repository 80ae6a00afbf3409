// The instructions that compute. None can trap, so they run on every lane, active or not.
#pragma once

#include "sim/machine/code.h"

namespace tilewright::sim {

// For operands of type `source`: an integer, a boolean, float32 or float64.
Handler arithmetic_handler(ir::ExprKind kind, ir::Type source);
Handler cast_handler(ir::Type to, ir::Type from);
// Sets the instruction's handler for a function of math_functions.h. False if there is none.
bool choose_function(Instruction& instruction, std::string_view name);
uint64_t apply_function(const Instruction& instruction, const std::array<uint64_t, 3>& arguments);  // To one lane.

// out = in[0] ? in[1] : in[2]
void select_lanes(Warp& warp, const Instruction& instruction);
// out = in[0] && in[1] == immediate, and false where in[1] is undefined.
void narrow_guard(Warp& warp, const Instruction& instruction);
// out = the bits of in[0] from `immediate` up, as a `type`.
void extract_bits(Warp& warp, const Instruction& instruction);
// out = the bits of in[0] below `immediate`, with those of in[1] above them.
void append_bits(Warp& warp, const Instruction& instruction);
// out = in[0], in the active lanes only.
void move_active(Warp& warp, const Instruction& instruction);

// Makes `out` undefined wherever one of the instruction's first `count` inputs is.
void inherit_undefined(Warp& warp, const Instruction& instruction, int count);

}  // namespace tilewright::sim
