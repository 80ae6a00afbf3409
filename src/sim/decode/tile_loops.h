// The loops that stand for one team-wide statement.
#pragma once

#include "sim/machine/code.h"

namespace tilewright::sim {

// Who shares the work. In a team of one, every thread that comes does all of it.
struct Workers {
  ir::Expr rank;  // From 0.
  int count = 1;

  static Workers each_thread() { return {0, 1}; }
};

// Runs `body` once for each value of `indices`.
ir::Block share_out(const Workers& workers, const std::vector<ir::Expr>& indices, const std::vector<ir::Expr>& extents,
                    ir::Block body, const ir::Span& span);

ir::Block spell_out_copy(const ir::Op& op, const Workers& workers);
// For copies, fills, products, reductions, scans and reducers. Nothing for any other statement.
std::optional<ir::Block> spell_out(const ir::Op& op, const Workers& workers);

}  // namespace tilewright::sim
