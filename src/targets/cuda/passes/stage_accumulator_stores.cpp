// Sends narrow copies of an accumulator to global memory through shared memory.
//
// A thread holds only two neighbouring elements of an accumulator, so direct stores of 16-bit values
// fill half a sector. Staged, they go by stmatrix and leave in whole rows.
//
// With TMA each warp does this for its own rows, one panel at a time, alternating between two slots.
// No warp then waits for another, so one warp group's epilogue overlaps the other's products. Without
// TMA the whole tile is staged, and the team copies it out.
#include <algorithm>

#include "ir/traverse.h"

#include "targets/cuda/passes/mma_layouts.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/tma.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t slot_count = 2;

class WarpStore {
 public:
  WarpStore(const ir::Op& copy, const WarpSplit& split, const ir::Expr& warp, Plan& plan)
      : copy_(copy),
        source_(copy.regions[0].buffer),
        split_(split),
        warp_(warp),
        rows_(source_->shape[0]->integer),
        width_(source_->shape[1]->integer / split.columns) {
    const ir::Type element = copy.regions[1].buffer->element;
    panel_ = 128 * 8 / element.bits();
    while (width_ % panel_ != 0) panel_ /= 2;
    staging_ = make_temporary(source_->name + "_staging", element, ir::Space::shared,
                              {std::min(slot_count, width_ / panel_), split.columns, rows_, panel_}, copy.span,
                              ir::Origin::compiler);
    plan.storage[staging_] = layout::panelled(staging_);
  }

  const ir::Buffer& staging() const { return staging_; }

  ir::Op store_band(int64_t panel, int64_t band) const {
    const ir::Expr row = (band * split_.rows + warp_ % split_.rows) * warp_rows;
    const ir::Expr part = warp_ / split_.rows;
    const ir::Region tile{staging_, {panel % slots(), part, row, 0}, {1, 1, warp_rows, panel_}};
    ir::Region box = copy_.regions[1];
    const std::vector<size_t> axes = moving_axes(box);
    box.starts = element_at(box, {row, part * width_ + panel * panel_});
    box.extents[axes[0]] = warp_rows;
    box.extents[axes[1]] = panel_;
    ir::Op store(ir::ops::bulk_copy, {tile, box}, {}, copy_.attributes, copy_.span);
    store.attributes.set("expected", 1);
    store.attributes.set("per_warp", 1);
    return store;
  }

  // An earlier store from this statement may have had the same destination if `may_repeat`.
  ir::Op store_all(bool may_repeat) const {
    const ir::Span& span = copy_.span;
    const int64_t bands = bands_per_warp(rows_, split_);
    const int64_t panels = width_ / panel_;
    ir::Block block;
    for (int64_t panel = 0; panel < panels; ++panel) {
      const bool starts_over = panel == 0 && (may_repeat || panels % slots() != 0);
      block.push_back(
          wait_for_stores(staging_, starts_over ? 0 : (slots() - 1) * bands, !(starts_over && may_repeat), span));
      block.push_back(ir::Op(ir::ops::sync_warp, {}, {all_lanes()}, {}, span));
      block.push_back(parallel_over({rows_, split_.columns, panel_}, "stage a panel", span, [&](const Indices& at) {
        const ir::Expr part = split_.columns > 1 ? at[1] : 0;
        const ir::Expr value = ir::load(source_, {at[0], part * width_ + panel * panel_ + at[2]});
        return only(
            ir::make_store(staging_, {panel % slots(), part, at[0], at[2]}, ir::cast(staging_->element, value), span));
      }));
      block.push_back(ir::Op(ir::ops::fence_async, {}, {}, {}, span));
      block.push_back(ir::Op(ir::ops::sync_warp, {}, {all_lanes()}, {}, span));
      for (int64_t band = 0; band < bands; ++band) block.push_back(store_band(panel, band));
    }
    ir::Op group =
        ir::make_group(format("copy {} to {}", source_->name, copy_.regions[1].buffer->name), std::move(block), span);
    group.attributes.set("ordered", 1);
    group.attributes.set("stores_by_warps", 1);
    return group;
  }

 private:
  int64_t slots() const { return staging_->shape[0]->integer; }

  const ir::Op& copy_;
  ir::Buffer source_;
  WarpSplit split_;
  ir::Expr warp_;
  int64_t rows_;
  int64_t width_;  // Of one warp's columns.
  int64_t panel_;
  ir::Buffer staging_;
};

bool pays_to_stage(const ir::Op& copy, const ir::Program& program) {
  const int64_t bits = copy.regions[1].buffer->element.bits();
  const ir::Buffer& source = copy.regions[0].buffer;
  return program.options.allows("staged_stores") && program.tensor_alignment >= layout::chunk_bytes &&
         ir::is_whole(copy.regions[0]) && moving_axes(copy.regions[0]).size() == 2 &&
         (bits == 8 || bits == 16 || copy.attributes.has("combiner")) && source->shape[1]->integer * bits % 256 == 0;
}

bool has_whole_bands(const ir::Op& copy, const layout::FragmentLayout& held, const WarpSplit& split) {
  const int64_t warp_row_bits = held.shape[1] / split.columns * copy.regions[1].buffer->element.bits();
  return held.padded_extent(0) == held.shape[0] && held.padded_extent(1) == held.shape[1] && warp_row_bits % 256 == 0;
}

}  // namespace

void stage_accumulator_stores(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  const auto& origins = plan.accumulator_of;
  const bool may_store_by_warps = program.options.allows("tma_stores") && program.options.allows("warp_stores") &&
                                  !contains(kernel.body, ir::ops::bulk_store_wait) &&
                                  !contains(kernel.body, ir::ops::exit_thread);
  ir::Block final_waits;
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (!op.is(ir::ops::copy) || op.regions[0].buffer->space != ir::Space::fragment) return std::nullopt;
    const ir::Buffer& source = op.regions[0].buffer;
    const auto origin = origins.find(source);
    if (origin == origins.end() || !pays_to_stage(op, program)) return copy_loop(op);
    plan.memory_users.insert("staged_stores");

    const layout::FragmentLayout& held = plan.layouts.at(origin->second);
    const WarpSplit& split = plan.warp_splits.at(origin->second);
    if (may_store_by_warps && held.team() == ir::Team{0, kernel.threads} && place.team == held.team() &&
        has_whole_bands(op, held, split) && is_only_access(op, kernel, program)) {
      const WarpStore store(op, split, kernel.thread_index / warp_size, plan);
      if (can_use_tma(store.store_band(0, 0), place, kernel, program, plan) &&
          plan.layouts.try_emplace(source, held).first->second == held) {
        final_waits.push_back(wait_for_stores(store.staging(), 0, true, op.span));
        const bool is_in_loop =
            place.innermost(ir::ops::loop) != nullptr || place.innermost(ir::ops::while_loop) != nullptr;
        return only(store.store_all(is_in_loop && !op.attributes.has("combiner")));
      }
    }
    if (op.attributes.has("combiner")) return copy_loop(op);
    const ir::Region staging = ir::whole(make_temporary(source->name + "_staging", op.regions[1].buffer->element,
                                                        ir::Space::shared, held.shape, op.span, ir::Origin::compiler));
    ir::Block block = copy_loop(op.regions[0], staging, op.span);
    block.push_back(ir::Op(ir::ops::copy, {staging, op.regions[1]}, {}, op.attributes, op.span));
    return block;
  });
  ir::append(kernel.body, std::move(final_waits));
}

}  // namespace tilewright::cuda
