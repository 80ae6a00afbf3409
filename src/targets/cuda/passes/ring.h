// A ring of shared tiles that one thread fills by TMA while a team of warps reads them.
//
// Each slot has two phase barriers. `full` ends a phase when the bytes have landed, and `empty` when
// every warp has let go. Both sides count the slots that they have passed, and the count gives the slot
// and the parity. So the sides stay in step through any branches and loops, as long as both take them.
#pragma once

#include "targets/cuda/passes/versions.h"

namespace tilewright::cuda {

class Ring {
 public:
  // A ring that `is_reused` needs `empty` and the count; one that is filled once needs neither.
  Ring(const std::vector<ir::Buffer>& tiles, int64_t slots, bool is_reused, const ir::Span& span, Plan& plan);

  int64_t slots() const { return slots_; }
  bool is_reused() const { return count_ != nullptr; }
  std::vector<Versions>& tiles() { return tiles_; }

  ir::Block create_barriers(int64_t reading_warps) const;
  ir::Block reset_count() const;
  ir::Block advance() const;

  // These two define `slot`.
  ir::Block begin_filling(const ir::Expr& slot, int64_t bytes) const;
  ir::Block begin_reading(const ir::Expr& slot) const;

  ir::Region full_barrier(const ir::Expr& slot) const { return ir::point(full_, {slot}); }
  ir::Expr previous_slot() const;  // The one before the count.
  // Each warp runs this; `is_arriving` holds in one of its lanes.
  ir::Block release(const ir::Expr& slot, const ir::Expr& is_arriving) const;

 private:
  ir::Expr count() const;
  ir::Expr parity() const;
  ir::Op define_slot(const ir::Expr& slot) const;

  int64_t slots_;
  ir::Span span_;
  std::vector<Versions> tiles_;
  ir::Buffer full_;
  ir::Buffer empty_;
  ir::Buffer count_;
};

}  // namespace tilewright::cuda
