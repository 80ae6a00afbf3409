// With `threads=2` the source describes both vector cores as one. This gives each half the rows of the UB buffers.
//
//   s: ub[64, 128]                            s: ub[32, 128]
//   copy a[top, 0] -> s                =>     copy a[top + core * 32, 0] -> s
//   for i in 0..64: s[i, :] *= w[i]           for i in 0..32: s[i, :] *= w[i]
//
// A buffer is halved only if every statement treats its rows apart. Any other stays whole, and both cores compute all
// of it, so no core ever needs a value that only the other has. What leaves a whole buffer is stored by the first.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Region;

class RowSharer {
 public:
  explicit RowSharer(LoweredKernel& kernel) : kernel_(kernel), core_(kernel.kernel.block_index[1]) {}

  void run() {
    for (const auto& [buffer, placement] : kernel_.placements) {
      if (placement.memory == Memory::ub && buffer->shape[0]->integer % 2 == 0) halves_[buffer] = nullptr;
    }
    for (size_t count = 0; count != halves_.size();) {
      count = halves_.size();
      narrow(kernel_.kernel.body);
    }
    for (auto& [buffer, half] : halves_) {
      ir::BufferNode node = *buffer;
      node.shape[0] = node.shape[0] / 2;
      half = ir::make_buffer(std::move(node));
      kernel_.placements[half] = kernel_.placements.at(buffer);
    }
    kernel_.kernel.body = divided(std::move(kernel_.kernel.body));
  }

 private:
  bool is_halved(const Region& region) const { return halves_.contains(region.buffer); }
  bool is_in_ub(const Region& region) const { return kernel_.memory_of(region.buffer) == Memory::ub; }
  void keep_whole(const Region& region) { halves_.erase(ir::storage_of(region.buffer)); }
  static bool has_all_rows(const Region& region) {
    return !region.is_point() && ir::same(region.extents[0], region.buffer->shape[0]);
  }

  // Whether each trip of the loop writes only its own row, of buffers that are halved.
  bool is_over_rows(const Op& loop) const {
    if (!loop.is(ir::ops::loop) && !loop.is(ir::ops::parallel)) return false;
    const auto has_other_effect = [](const Op& op) {
      return op.is(ir::ops::store) ? op.regions[0].buffer->space == ir::Space::local
                                   : !op.info->is_pure && !op.is(ops::vector) && !op.is(ops::copy);
    };
    const std::vector<Use> uses = uses_in(loop, kernel_);
    const auto is_apart = [&](const Use& use) { return !use.writes || is_own_row(use.region, loop); };
    return std::ranges::all_of(uses, is_apart) && !ir::any_op(loop.body(), has_other_effect);
  }
  bool is_own_row(const Region& region, const Op& loop) const {
    return is_halved(region) && ir::same(region.starts[0], loop.results[0]) &&
           ir::same(region.buffer->shape[0], loop.operands[0]) &&
           (region.is_point() || ir::is_constant(region.extents[0], 1));
  }

  // The regions of a statement whose rows go together.
  std::vector<size_t> by_rows(const Op& op) const {
    std::vector<size_t> together;
    const std::string_view name = op.attributes.text("function");
    if (op.is(ops::vector)) {
      const bool keeps_rows = find_function(name)->form != Form::special || name == "fill" || name == "cast" ||
                              name == "broadcast" || (name == "reduce" && op.attributes.integer("axis") == 1);
      if (!keeps_rows || op.attributes.flag("scratch")) return {};
      // The results of a reduction are packed, so they lie in their own rows only if they fill the destination.
      if (name == "reduce" && !ir::same(element_count(op.regions[0]), window_of(op.regions[1], op.span).rows))
        return {};
      // What is spread over the rows stays whole, so it must be no more than one of them.
      if (op.attributes.text("expand") == "columns" &&
          !ir::same(element_count(op.regions.back()), op.regions[0].extents.back()))
        return {};
    } else if (!op.is(ops::copy) && !op.is(ir::ops::fill)) {
      return {};
    }
    const size_t count = op.regions.size() - (op.attributes.text("expand") == "columns" ? 1 : 0);
    for (size_t index = 0; index < count; ++index) {
      if (is_in_ub(op.regions[index])) together.push_back(index);
    }
    const bool fits = std::ranges::all_of(together, [&](size_t index) {
      const Region& region = op.regions[index];
      const Region& other = op.regions[op.is(ops::copy) ? 1 - index : together[0]];
      const size_t rank = region.starts.size();
      return is_halved(region) && has_all_rows(region) && (name != "reduce" || index == 0 || rank > 1) &&
             (is_in_ub(other) ? has_all_rows(other) && ir::same(other.extents[0], region.extents[0])
                              : row_axis(other, region).has_value());
    });
    return fits ? together : std::vector<size_t>{};
  }

  // The axis of the far side of a copy that the tile's first one lies along.
  static std::optional<size_t> row_axis(const Region& far, const Region& tile) {
    if (far.starts.size() < tile.starts.size()) return std::nullopt;
    if (far.is_point()) return far.starts.size() - tile.starts.size();
    const auto first =
        std::ranges::find_if(far.extents, [](const Expr& extent) { return !ir::is_constant(extent, 1); });
    if (first == far.extents.end() || !ir::same(*first, tile.extents[0])) return std::nullopt;
    return first - far.extents.begin();
  }

  void narrow(const Block& block) {
    for (const Op& op : block) {
      if (is_over_rows(op)) {
        for (const Use& use : uses_in(op, kernel_)) {
          if (!is_own_row(use.region, op)) keep_whole(use.region);
        }
        continue;
      }
      const std::vector<size_t> together = by_rows(op);
      for (const Use& use : own_uses(op, kernel_)) {
        const auto is_same = [&](size_t index) { return op.regions[index].buffer == use.region.buffer; };
        if (!has_all_rows(use.region) || std::ranges::none_of(together, is_same)) keep_whole(use.region);
      }
      for (const Block& inner : op.blocks) narrow(inner);
    }
  }

  void divide_loop(Op& loop) {
    const Expr index = loop.results[0];
    loop.operands[0] = loop.operands[0] / 2;
    ir::substitute(loop.body(), {{index, index + core_ * loop.operands[0]}});
    ir::rewrite_accesses(loop.body(), [&](Region region) {
      if (!is_halved(region)) return region;
      region.buffer = halves_.at(region.buffer);
      region.starts[0] = index;
      return region;
    });
  }

  void divide_statement(Op& op, const std::vector<size_t>& together) {
    for (const size_t index : together) {
      Region& tile = op.regions[index];
      const Expr half = tile.extents[0] / 2;
      if (op.is(ops::copy) && together.size() == 1) {
        Region& far = op.regions[1 - index];
        const size_t axis = row_axis(far, tile).value();
        far.starts[axis] = far.starts[axis] + core_ * half;
        if (!far.is_point()) far.extents[axis] = half;
      }
      tile.buffer = halves_.at(tile.buffer);
      tile.extents[0] = half;
    }
  }

  Block divided(Block block) {
    for (Op& op : block) {
      const std::vector<size_t> together = by_rows(op);
      const bool is_scalar_write = op.is(ir::ops::store) || op.is(ir::ops::atomic) || op.is(ir::ops::atomic_store);
      const bool leaves_ub = op.is(ops::copy) ? is_in_ub(op.regions[0]) && !is_in_ub(op.regions[1])
                                              : is_scalar_write && op.regions[0].buffer->space == ir::Space::global;
      if (leaves_ub && !op.results.empty()) {
        throw ir::CompileError(op.span, "with `threads=2`, the two vector cores cannot share the result of an atomic")
            .hint("launch with `threads=1`");
      }
      if (is_over_rows(op)) {
        divide_loop(op);
      } else if (!together.empty()) {
        divide_statement(op, together);
      } else if (leaves_ub) {
        op = ir::make_branch(ir::equal(core_, 0), {op}, {}, op.span);
      } else {
        for (Block& inner : op.blocks) inner = divided(std::move(inner));
      }
    }
    return block;
  }

  LoweredKernel& kernel_;
  Expr core_;
  std::map<Buffer, Buffer, ir::BufferOrder> halves_;
};

}  // namespace

void share_rows(LoweredKernel& kernel) {
  if (kernel.kernel.attributes.flag("shares_rows")) RowSharer(kernel).run();
}

}  // namespace tilewright::ascend
