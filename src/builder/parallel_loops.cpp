#include "builder/parallel_loops.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "ir/queries.h"

namespace tilewright::builder {
namespace {

// Whether a `continue` in `block` belongs to the loop whose body it is.
bool continues(const ir::Block& block) {
  return std::ranges::any_of(block, [](const Op& op) {
    return op.is(ops::continue_loop) || (!ir::is_serial_loop(op) && std::ranges::any_of(op.blocks, continues));
  });
}

// Named values between the two loops move inward, unless that would change what they read.
bool can_merge(const Op& outer) {
  const ir::Block& body = outer.body();
  if (body.empty() || !body.back().is(ops::parallel)) return false;
  return std::all_of(body.begin(), body.end() - 1, [&](const Op& op) {
    if (!op.is(ops::let)) return false;
    bool is_overwritten = false;
    ir::for_each_access(body.back(), [&](const Region& region, ir::Access access, const Op&) {
      is_overwritten =
          is_overwritten || (access != ir::Access::read && ir::any_node(op.operands[0], [&](const Expr& node) {
                               return node->buffer && storage_of(node->buffer) == storage_of(region.buffer);
                             }));
    });
    return !is_overwritten;
  });
}

void merge_inner_loop(Op& outer) {
  Op inner = std::move(outer.body().back());
  outer.body().pop_back();
  Exprs defined = outer.results;
  for (const Op& let : outer.body()) defined.push_back(let.results[0]);
  const bool is_rectangular = std::ranges::none_of(inner.operands, [&](const Expr& extent) {
    return std::ranges::any_of(defined, [&](const Expr& variable) { return ir::uses(extent, variable); });
  });
  if (!inner.regions.empty()) {
    throw ir::CompileError(inner.span, "only the outermost of nested T.Parallel loops can have a layout");
  }
  ir::Block body = std::move(inner.body());
  if (is_rectangular) {
    outer.results.insert(outer.results.end(), inner.results.begin(), inner.results.end());
    outer.operands.insert(outer.operands.end(), inner.operands.begin(), inner.operands.end());
  } else {
    for (size_t axis = inner.results.size(); axis-- > 0;) {
      body = {ir::make_loop(inner.results[axis], inner.operands[axis], std::move(body), "serial", inner.span)};
    }
  }
  ir::append(outer.body(), std::move(body));
}

void merge_and_check(Op& loop) {
  if (can_merge(loop)) merge_inner_loop(loop);
  ir::for_each_op(loop.body(), [](const Op& op) {
    if (!op.is(ops::parallel)) return;
    throw ir::CompileError(op.span, "a T.Parallel inside another must be all that the outer one holds")
        .hint("make the inner loop T.serial, or split the outer loop in two");
  });
  if (!loop.regions.empty()) {
    const Buffer& source = loop.regions[0].buffer;
    if (source->shape.size() != loop.operands.size()) {
      throw ir::CompileError(loop.span, "the loop has {} axes, but its layout has {}", loop.operands.size(),
                             source->shape.size());
    }
  }
}

// Names that read no memory are worked out again after a barrier. A thread may run several iterations, so it has
// nowhere to keep anything else for each of them.
void require_nothing_crosses(const ir::Block& before, const Op& barrier, const ir::Block& after) {
  std::string crossing;
  for (const Op& earlier : before) {
    for (const Op& later : after) {
      const bool is_repeated = earlier.is(ops::let) && !earlier.operands[0]->reads_memory;
      for (const Expr& result : earlier.results) {
        if (!is_repeated && ir::uses(later, result)) crossing = result->name;
      }
    }
    ir::for_each_access(earlier, [&](const Region& written, ir::Access access, const Op&) {
      if (written.buffer->space != Space::local || access == ir::Access::read) return;
      for (const Op& later : after) {
        ir::for_each_access(later, [&](const Region& used, ir::Access, const Op&) {
          if (storage_of(used.buffer) == storage_of(written.buffer)) crossing = written.buffer->name;
        });
      }
    });
  }
  if (continues(before)) crossing = "continue";
  if (crossing.empty()) return;
  throw ir::CompileError(barrier.span, "`{}` cannot reach across a barrier inside T.Parallel", crossing)
      .hint("split the loop at the barrier, and keep values in a fragment");
}

}  // namespace

ir::Block finish_parallel(Op loop) {
  merge_and_check(loop);
  ir::Block rest = std::exchange(loop.body(), {});
  ir::Block statements;
  while (true) {
    const auto barrier = std::ranges::find_if(rest, is_barrier);
    ir::Block body(std::make_move_iterator(rest.begin()), std::make_move_iterator(barrier));
    const bool is_last = barrier == rest.end();
    ir::Block after;
    if (!is_last) {
      after.assign(barrier + 1, rest.end());
      for (auto earlier = body.rbegin(); earlier != body.rend(); ++earlier) {
        if (!earlier->is(ops::let) || earlier->operands[0]->reads_memory) continue;
        if (std::ranges::any_of(after, [&](const Op& later) { return ir::uses(later, earlier->results[0]); }))
          after.insert(after.begin(), *earlier);
      }
      require_nothing_crosses(body, *barrier, after);
    }
    // A parallel loop has no next trip to jump to, but a loop of one trip inside it does the same.
    if (continues(body)) body = {ir::make_loop(ir::variable("once"), 1, std::move(body), "serial", loop.span)};
    ir::Block part{loop};
    part[0].body() = std::move(body);
    if (!statements.empty()) part = ir::clone(part);
    ir::append(statements, std::move(part));
    if (is_last) return statements;
    statements.push_back(*barrier);
    rest = std::move(after);
  }
}

}  // namespace tilewright::builder
