// Small questions that every layer asks of statements, regions and types.
#pragma once

#include "ir/ops.h"

namespace tilewright::ir {

// Its trips run in order, so what one leaves the next can see. A `parallel` is not one.
inline bool is_serial_loop(const Op& op) { return op.is(ops::loop) || op.is(ops::while_loop); }

inline bool is_loop_jump(const Op& op) { return op.is(ops::break_loop) || op.is(ops::continue_loop); }

// Nothing after it in its block runs.
inline bool is_jump(const Op& op) { return is_loop_jump(op) || op.is(ops::exit_thread); }

// The region's extents without the ones. Two regions pair up element by element if these agree.
inline std::vector<Expr> long_extents(const Region& region) {
  std::vector<Expr> extents = region.extents;
  std::erase_if(extents, [](const Expr& extent) { return is_constant(extent, 1); });
  return extents;
}

// Arithmetic on these goes through float32, where the hardware has none for them.
inline bool is_narrow_float(Type type) { return type.is_float() && type.scalar_bits() < 32; }

}  // namespace tilewright::ir
