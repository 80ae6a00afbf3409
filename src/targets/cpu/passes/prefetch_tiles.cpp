// A CPU's form of software pipelining. A copy from a tensor mostly waits for memory, and a product mostly leaves
// memory idle, so the product asks for the next trip's tiles a few cache lines at a time.
//
//   for k in 0..n:                       for k in 0..n:
//     copy [a[k * 64 +: 64], s]    =>      copy [a[k * 64 +: 64], s]
//     cpu.gemm [...]                       cpu.gemm [..., a[k * 64 + 64 +: 64]]
//
// A prefetch changes no value and cannot fault, so nothing has to be proved about the addresses.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

// A larger tile would push the product's own operands out of the second-level cache.
constexpr int64_t largest_tile_bits = int64_t{64} * 1024 * 8;

bool is_small(const ir::Region& box) {
  int64_t room = largest_tile_bits / box.buffer->element.bits();
  for (const ir::Expr& extent : box.extents) room /= extent->integer;
  return room > 0;
}

// At most one axis of rows, each of which is contiguous.
bool is_plain_box(const ir::Region& box) {
  if (box.buffer->space != ir::Space::global || box.is_point()) return false;
  const auto is_positive = [](const ir::Expr& extent) { return ir::as_integer(extent) > 0; };
  return std::ranges::all_of(box.extents, is_positive) && ir::is_constant(ir::strides_of(box.buffer).back(), 1) &&
         box.extents.back()->integer > 1 && ir::long_extents(box).size() <= 2;
}

void prefetch_in(ir::Op& loop) {
  const ir::Expr& index = loop.results[0];
  ir::Substitution next{{index, index + ir::integer(index.type(), 1)}};
  std::set<uint64_t> unknown;  // Variables of the body whose next value takes more than arithmetic.
  const auto is_known = [&](const ir::Expr& value) {
    constexpr int deepest = 16;
    return !value->reads_memory && value->depth < deepest &&
           !ir::any_node(value, [&](const ir::Expr& node) { return unknown.contains(node->id); });
  };
  std::vector<ir::Region> tiles;
  std::vector<ir::Op*> products;
  for (ir::Op& op : loop.body()) {
    if (op.is(ir::ops::parallel) && op.body().size() == 1 && op.body()[0].is(ops::gemm)) {
      products.push_back(&op.body()[0]);
    } else if (op.is(ir::ops::copy) && is_plain_box(op.regions[0]) && is_small(op.regions[0])) {
      ir::Region tile = op.regions[0];
      for (ir::Expr& start : tile.starts) start = ir::substitute(start, next);
      const bool moves = !std::ranges::equal(tile.starts, op.regions[0].starts, ir::ExprSame{});
      if (moves && std::ranges::all_of(tile.starts, is_known)) tiles.push_back(std::move(tile));
    }
    for (const ir::Expr& result : op.results) {
      const ir::Expr value = op.is(ir::ops::let) ? ir::substitute(op.operands[0], next) : result;
      if (op.is(ir::ops::let) && is_known(value)) {
        next[result] = value;
      } else {
        unknown.insert(result->id);
      }
    }
  }
  for (size_t tile = 0; tile < tiles.size() && !products.empty(); ++tile) {
    products[tile * products.size() / tiles.size()]->regions.push_back(tiles[tile]);
  }
}

}  // namespace

void prefetch_tiles(ir::Kernel& kernel, const ir::Program& /*program*/) {
  if (binds_pointers(kernel)) return;  // A tensor may not be bound yet where the product stands.
  ir::edit_each_op(kernel.body, [&](ir::Op& op) {
    if (op.is(ir::ops::loop)) prefetch_in(op);
  });
}

}  // namespace tilewright::cpu
