// Tiles that one loop nest sets and that are only read afterwards. Such a tile is a name for a value, so passes are
// free to choose when it is computed and where it is kept. This holds only once a block's program is sequential.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "arith/facts.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {

// A `load` of one element, or a product's operand.
struct TileRead {
  const ir::Op* statement = nullptr;
  const ir::Op* loop = nullptr;  // The innermost around it, of those that follow the definition.
  Exprs indices;
  bool is_inside = false;  // On every axis, provably.
  double times = 1;        // For each time that the tile is set. Infinite if unknown.
};

// for i in 0..64: for j in 0..32: tile[i, j] = value
struct Definition {
  ir::Buffer tile;
  Exprs indices;  // For each axis, a loop's index, or 0 if the axis has one element.
  ir::Expr value;
  std::vector<TileRead> reads;  // All of them. They point into the block, and last until it is edited.
  std::vector<size_t> readers;  // The positions of the block's statements that hold them, in order.

  ir::Expr value_at(const Exprs& element) const;
};

using AccessCounts = std::map<ir::Buffer, size_t, ir::BufferOrder>;  // By storage.
AccessCounts count_accesses(const ir::Kernel& kernel);

// Those of one block, whose statements must keep their positions meanwhile.
class Definitions {
 public:
  // `facts` are those in front of the block.
  Definitions(AccessCounts& in_kernel, const ir::Block& block, arith::Facts facts);

  // Nothing unless the statement is the tile's only write, and every other access is a plain read later in the block.
  std::optional<Definition> at(size_t position) const;
  const arith::Facts& facts_before(size_t position) const { return facts_[position]; }

  // These go around an edit that changes a statement's accesses.
  void forget(size_t position);
  void recount(size_t position);

 private:
  AccessCounts& in_kernel_;
  const ir::Block& block_;
  std::vector<arith::Facts> facts_;
  std::map<ir::Buffer, std::multiset<size_t>, ir::BufferOrder> positions_;  // One for each access to the storage.
};

// The operand of a conversion that `cpu.move` can do, and otherwise the value itself.
ir::Expr without_widening(const ir::Expr& value);

// Whether `value` is `index` plus something that does not depend on it.
bool follows(const ir::Expr& value, const ir::Expr& index);

// Whether the last of the indices follows `index`, and no other depends on it.
bool walks_along_row(const Exprs& indices, const ir::Expr& index);

}  // namespace tilewright::cpu
