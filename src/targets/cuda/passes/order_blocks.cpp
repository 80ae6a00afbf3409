// Chooses which block takes which coordinates. Blocks are independent, so any order is right.
//
// Hardware starts blocks row by row. If some loads depend only on a block's column and others only on
// its row, as in a matrix product, the blocks that run together share more of them when they cover a
// square: so the grid is walked in bands of rows, down first. And if some columns loop for longer, as
// in causal attention, they go first, so that the last blocks to start are short. One row is too few
// blocks to cover the time of its longest, so the last few rows are walked down first as well.
#include <compare>

#include "arith/linear.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t default_band = 16;
constexpr int64_t blocks_in_tail = 400;  // About three to a processor.

struct Findings {
  std::array<bool, 2> has_loads_of_one_axis{};
  bool grows_along_columns = false;
  bool shrinks_along_columns = false;
};

std::partial_ordering trend_of(const ir::Expr& extent, const ir::Expr& column) {
  const auto value_at = [&](int64_t position) {
    constexpr int64_t typical = 1 << 14;  // For sizes and whatever else is unknown.
    return arith::evaluate(
        extent, [&](const ir::Expr& variable) { return variable.get() == column.get() ? position : typical; });
  };
  return value_at(3) <=> value_at(0);
}

Findings study(ir::Kernel& kernel, const ir::Program& program) {
  Findings findings;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if (op.is(ir::ops::loop) && contains(op.body(), ir::ops::gemm)) {
      const std::partial_ordering trend = trend_of(place.facts.expand(op.operands[0]), kernel.block_index[0]);
      findings.grows_along_columns = findings.grows_along_columns || std::is_gt(trend);
      findings.shrinks_along_columns = findings.shrinks_along_columns || std::is_lt(trend);
    }
    if (!op.is(ir::ops::copy) || op.regions[0].buffer->space != ir::Space::global ||
        place.innermost(ir::ops::loop) == nullptr)
      return;
    std::array<bool, 2> depends{};
    for (const ir::Expr& start : op.regions[0].starts) {
      for (const size_t axis : {0, 1})
        depends[axis] = depends[axis] || ir::uses(place.facts.expand(start), kernel.block_index[axis]);
    }
    if (depends[0] != depends[1]) findings.has_loads_of_one_axis[depends[0] ? 0 : 1] = true;
  });
  return findings;
}

ir::Block walk_in_bands(ir::Kernel& kernel, int64_t band, size_t banded_axis) {
  const ir::Span& span = kernel.span;
  const std::array source{kernel.block_index[0], kernel.block_index[1]};
  kernel.block_index[0] = ir::variable("block_x");
  kernel.block_index[1] = ir::variable("block_y");
  const ir::Expr length = ir::cast(ir::Scalar::int32, kernel.grid[1 - banded_axis]);
  const ir::Expr breadth = ir::cast(ir::Scalar::int32, kernel.grid[banded_axis]);

  ir::Block prologue;
  const auto name = [&](std::string text, const ir::Expr& value) {
    prologue.push_back(ir::make_let(ir::variable(std::move(text)), value, span));
    return prologue.back().results[0];
  };
  const ir::Expr rank =
      name("block_rank", kernel.block_index[1] * ir::cast(ir::Scalar::int32, kernel.grid[0]) + kernel.block_index[0]);
  prologue.back().attributes.set("is_block_rank", 1);
  const ir::Expr first = name("band_start", rank / (length * band) * band);
  const ir::Expr within = name("within_band", rank % (length * band));
  const ir::Expr height = name("band_height", ir::maximum(ir::minimum(breadth - first, band), 1));
  define_index(source[banded_axis], first + within % height, breadth, prologue, span);
  define_index(source[1 - banded_axis], within / height, length, prologue, span);
  return prologue;
}

ir::Block reverse_columns(ir::Kernel& kernel) {
  const ir::Expr source = std::exchange(kernel.block_index[0], ir::variable("block_x"));
  ir::Block prologue;
  define_index(source, kernel.grid[0] - 1 - kernel.block_index[0], kernel.grid[0], prologue, kernel.span);
  return prologue;
}

}  // namespace

void order_blocks(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  // Blocks that wait for each other may count on the hardware's order.
  const bool may_wait = contains(kernel.body, ir::ops::while_loop) || contains(kernel.body, ir::ops::atomic_load);
  if (!program.options.allows("block_order") || kernel.cluster != std::array<int64_t, 3>{1, 1, 1}) return;

  const Findings findings = may_wait ? Findings{} : study(kernel, program);
  const bool shares_both_ways = findings.has_loads_of_one_axis[0] && findings.has_loads_of_one_axis[1];
  const int64_t band = kernel.attributes.integer("block_order_panel", shares_both_ways ? default_band : 0);
  ir::Block prologue;
  if (findings.grows_along_columns) {
    prologue = reverse_columns(kernel);
  } else if (band > 1 && !ir::is_constant(kernel.grid[0], 1) && !ir::is_constant(kernel.grid[1], 1)) {
    prologue = walk_in_bands(kernel, band, kernel.attributes.text("block_order", "row") == "row" ? 1 : 0);
  }
  plan.has_long_columns_first = findings.grows_along_columns || (findings.shrinks_along_columns && prologue.empty());
  ir::append(prologue, std::move(kernel.body));
  kernel.body = std::move(prologue);
}

// Rows are counted back from the last, through all layers of the grid. Each count stops at `blocks_in_tail`.
void order_last_rows(ir::Kernel& kernel, const ir::Program& /*program*/, Plan& plan) {
  // A persistent kernel has one row by now.
  if (!plan.has_long_columns_first || (ir::is_constant(kernel.grid[1], 1) && ir::is_constant(kernel.grid[2], 1)))
    return;
  const ir::Span& span = kernel.span;
  const std::array source = kernel.block_index;
  kernel.block_index = {ir::variable("block_x"), ir::variable("block_y"), ir::variable("block_z")};
  const auto& [column, row, layer] = kernel.block_index;
  const auto extent = [&](size_t axis) { return ir::maximum(ir::cast(ir::Scalar::int32, kernel.grid[axis]), 1); };
  const auto capped = [](const ir::Expr& count) { return ir::minimum(count, blocks_in_tail); };

  ir::Block prologue;
  const auto name = [&](std::string text, const ir::Expr& value) {
    prologue.push_back(ir::make_let(ir::variable(std::move(text)), value, span));
    return prologue.back().results[0];
  };
  const ir::Expr height =
      name("tail_height", ir::minimum(capped(extent(1)) * capped(extent(2)), (blocks_in_tail - 1) / extent(0) + 1));
  const ir::Expr behind =
      name("rows_behind", capped(extent(2) - 1 - layer) * capped(extent(1)) + capped(extent(1) - 1 - row));
  const ir::Expr within = name("within_tail", ir::maximum(height - 1 - behind, 0) * extent(0) + column);
  const ir::Expr taken = name("taken_behind", height - 1 - within % height);
  const std::array moved{within / height, extent(1) - 1 - taken % extent(1), extent(2) - 1 - taken / extent(1)};
  for (size_t axis = 0; axis < source.size(); ++axis) {
    define_index(source[axis], ir::select(behind < height, moved[axis], kernel.block_index[axis]), kernel.grid[axis],
                 prologue, span);
  }
  ir::append(prologue, std::move(kernel.body));
  kernel.body = std::move(prologue);
}

}  // namespace tilewright::cuda
