// Gives every parallel loop constant extents, since only those have layouts.
//
//   parallel i in n: body      =>      for chunk in ceil(n / 1024):
//                                        parallel i in 1024: if chunk * 1024 + i < n: body
//
// An extent with a small known bound needs only the guard.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t elements_per_thread = 8;
constexpr int64_t most_padded_elements_per_thread = 64;

// A layout counts in 32 bits, so a longer axis is cut into chunks even if it is constant.
bool can_have_layout(const ir::Expr& extent) { return ir::as_integer(extent).value_or(INT64_MAX) <= INT32_MAX; }

ir::Block bound(ir::Op loop, const Place& place) {
  int64_t volume = 1;
  for (const ir::Expr& extent : loop.operands) volume *= can_have_layout(extent) ? extent->integer : 1;

  ir::Block prologue;
  std::vector<std::pair<ir::Expr, ir::Expr>> chunk_loops;
  for (size_t axis = loop.operands.size(); axis-- > 0;) {
    if (can_have_layout(loop.operands[axis])) continue;
    const ir::Expr extent = ir::variable("extent", loop.operands[axis].type());
    prologue.push_back(ir::make_let(extent, loop.operands[axis], loop.span));
    const int64_t limit = place.facts.range(loop.operands[axis]).max;
    const bool is_small = limit <= place.team.count * most_padded_elements_per_thread / volume;
    const int64_t size = std::max<int64_t>(is_small ? limit : place.team.count * elements_per_thread / volume, 1);

    const ir::Expr index = std::exchange(loop.results[axis], ir::variable(loop.results[axis]->name));
    ir::Expr position = loop.results[axis];
    if (!is_small) {
      chunk_loops.emplace_back(ir::variable("chunk", extent.type()), (extent + (size - 1)) / size);
      position = chunk_loops.back().first * size + position;
    }
    ir::substitute(loop.body(), {{index, ir::cast(index.type(), position)}});
    loop.body() = ir::guarded(position < extent, std::move(loop.body()), loop.span);
    loop.operands[axis] = size;
    volume *= size;
  }
  const ir::Span span = loop.span;
  ir::Block nest = only(std::move(loop));
  for (const auto& [chunk, count] : chunk_loops)
    nest = only(ir::make_loop(chunk, count, std::move(nest), "serial", span));
  ir::append(prologue, std::move(nest));
  return prologue;
}

}  // namespace

void bound_parallel_loops(ir::Kernel& kernel, const ir::Program& program, Plan& /*plan*/) {
  replace_ops(kernel.body, Place(kernel, program), [](ir::Op& op, const Place& place) -> Replacement {
    if (!op.is(ir::ops::parallel)) return std::nullopt;
    const auto is_empty = [](const ir::Expr& extent) { return ir::as_integer(extent).value_or(1) < 1; };
    return std::ranges::any_of(op.operands, is_empty) ? ir::Block{} : bound(op, place);
  });
}

}  // namespace tilewright::cuda
