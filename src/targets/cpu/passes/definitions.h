// Tiles that one loop nest sets and that are only read afterwards. Such a tile is a name for a value, so passes are
// free to choose when it is computed and where it is kept. This holds only once a block's program is sequential.
#pragma once

#include <map>
#include <optional>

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
  size_t end = 0;               // The position after the last statement that reads the tile.

  ir::Expr value_at(const Exprs& element) const;
};

class Definitions {
 public:
  explicit Definitions(const ir::Kernel& kernel);

  // Nothing unless the statement is the tile's only write, and every other access is a plain read later in the block.
  // `facts` are those in front of the statement.
  std::optional<Definition> at(const ir::Block& block, size_t position, arith::Facts facts) const;

 private:
  std::map<ir::Buffer, size_t, ir::BufferOrder> accesses_;  // By storage.
};

// The operand of a conversion that `cpu.move` can do, and otherwise the value itself.
ir::Expr without_widening(const ir::Expr& value);

// Whether `value` is `index` plus something that does not depend on it.
bool follows(const ir::Expr& value, const ir::Expr& index);

// Whether the last of the indices follows `index`, and no other depends on it.
bool walks_along_row(const Exprs& indices, const ir::Expr& index);

}  // namespace tilewright::cpu
