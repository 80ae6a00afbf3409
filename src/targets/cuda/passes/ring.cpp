#include "targets/cuda/passes/ring.h"

namespace tilewright::cuda {

using ir::Scalar;

Ring::Ring(const std::vector<ir::Buffer>& tiles, int64_t slots, bool is_reused, const ir::Span& span, Plan& plan)
    : slots_(is_reused ? slots : 1), span_(span) {
  for (const ir::Buffer& tile : tiles) tiles_.emplace_back(tile, slots_, plan);
  const std::string& name = tiles.front()->name;
  full_ = make_temporary(name + "_full", Scalar::uint64, ir::Space::shared, {slots_}, span, ir::Origin::compiler);
  if (!is_reused) return;
  empty_ = make_temporary(name + "_empty", Scalar::uint64, ir::Space::shared, {slots_}, span, ir::Origin::compiler);
  count_ = make_temporary(name + "_count", Scalar::uint32, ir::Space::local, {}, span);
}

ir::Expr Ring::count() const { return is_reused() ? ir::load(count_, {0}) : ir::zero(Scalar::uint32); }
ir::Expr Ring::parity() const { return ir::cast(Scalar::int32, count() / slots_ % 2); }
ir::Expr Ring::previous_slot() const { return ir::cast(Scalar::int32, (count() - 1) % slots_); }
ir::Op Ring::define_slot(const ir::Expr& slot) const {
  return ir::make_let(slot, ir::cast(Scalar::int32, count() % slots_), span_);
}

ir::Block Ring::create_barriers(int64_t reading_warps) const {
  const auto create = [&](const ir::Buffer& barriers, int64_t arrivals) {
    return ir::Op(ir::ops::barrier_init, {ir::whole(barriers)}, {},
                  {{"counts", std::vector<int64_t>(slots_, arrivals)}}, span_);
  };
  ir::Block block = only(create(full_, 1));
  if (is_reused()) block.push_back(create(empty_, reading_warps));
  return block;
}

ir::Block Ring::reset_count() const {
  return is_reused() ? only(ir::make_store(count_, {0}, ir::zero(Scalar::uint32), span_)) : ir::Block{};
}

ir::Block Ring::advance() const {
  return is_reused() ? only(ir::make_store(count_, {0}, count() + 1, span_)) : ir::Block{};
}

ir::Block Ring::begin_filling(const ir::Expr& slot, int64_t bytes) const {
  ir::Block block = only(define_slot(slot));
  // On the first lap this waits for parity 1 of a fresh barrier, which passes at once.
  if (is_reused())
    block.push_back(ir::Op(ir::ops::barrier_wait, {ir::point(empty_, {slot})}, {parity() ^ 1}, {}, span_));
  block.push_back(ir::Op(ir::ops::barrier_arrive, {full_barrier(slot)}, {bytes}, {}, span_));
  return block;
}

ir::Block Ring::begin_reading(const ir::Expr& slot) const {
  ir::Block block = only(define_slot(slot));
  block.push_back(ir::Op(ir::ops::barrier_wait, {full_barrier(slot)}, {parity()}, {}, span_));
  for (const Versions& tile : tiles_) block.back().regions.push_back(ir::whole(tile.buffer()));
  return block;
}

ir::Block Ring::release(const ir::Expr& slot, const ir::Expr& is_arriving) const {
  if (!is_reused()) return {};
  return ir::guarded(is_arriving, only(ir::Op(ir::ops::barrier_arrive, {ir::point(empty_, {slot})}, {0}, {}, span_)),
                     span_);
}

}  // namespace tilewright::cuda
