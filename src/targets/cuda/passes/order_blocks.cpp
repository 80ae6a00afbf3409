// Chooses which block takes which coordinates. Blocks are independent, so any order is right.
//
// Hardware starts blocks row by row. If some loads depend only on a block's column and others only on
// its row, as in a matrix product, the blocks that run together share more of them when they cover a
// square: so the grid is walked in bands of rows, down first. And if later columns loop for longer, as
// in causal attention, they go first, so that the last blocks to start are short.
#include "arith/linear.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t default_band = 16;

struct Findings {
  std::array<bool, 2> has_loads_of_one_axis{};
  bool grows_along_columns = false;
};

bool grows_with(const ir::Expr& extent, const ir::Expr& column) {
  const auto value_at = [&](int64_t position) {
    constexpr int64_t typical = 1 << 14;  // For sizes and whatever else is unknown.
    return arith::evaluate(
        extent, [&](const ir::Expr& variable) { return variable.get() == column.get() ? position : typical; });
  };
  return value_at(0) < value_at(3);
}

Findings study(ir::Kernel& kernel, const ir::Program& program) {
  Findings findings;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if (op.is(ir::ops::loop) && contains(op.body(), ir::ops::gemm)) {
      findings.grows_along_columns =
          findings.grows_along_columns || grows_with(place.facts.expand(op.operands[0]), kernel.block_index[0]);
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

void order_blocks(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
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
  ir::append(prologue, std::move(kernel.body));
  kernel.body = std::move(prologue);
}

}  // namespace tilewright::cuda
