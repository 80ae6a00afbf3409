// Under fast math, keeps a running sum spread over its threads for a whole loop, and joins it once.
//
//   for k:                                 for k:
//     sum *= decay                           sum *= decay
//     part = own terms; join part    =>      part = own terms; sum += part
//     sum += part                          join sum
//
// Scaling and adding are linear, so they can be applied to each thread's share instead. Only the order
// of the additions changes. The sum must start at zero, since every share starts with its value.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

bool reads(const ir::Expr& value, const ir::Buffer& buffer) {
  return ir::any_node(value, [&](const ir::Expr& node) { return node->buffer == buffer; });
}

// The other operand, if the statement is `x[i] = x[i] kind other`.
std::optional<ir::Expr> update_by(const ir::Op& op, ir::ExprKind kind) {
  if (!op.is(ir::ops::store) || !op.operands[0].is(kind)) return std::nullopt;
  const ir::Expr own = ir::load(op.regions[0].buffer, op.regions[0].starts);
  for (size_t side = 0; side < 2; ++side) {
    const ir::Expr& other = op.operands[0].operand(1 - side);
    if (ir::same(op.operands[0].operand(side), own) && !reads(other, own->buffer)) return other;
  }
  return std::nullopt;
}

// The fragment that `finish` adds the joined `part` to, element by element.
ir::Buffer sum_fed_by(const ir::Op& join, const ir::Op& finish, const Plan& plan) {
  if (!join.is(planned::all_reduce) || ir::combiner_of(join) != ir::Combiner::sum || !finish.is(ir::ops::parallel) ||
      finish.body().size() != 1)
    return {};
  const ir::Buffer& part = join.regions[0].buffer;
  const auto added = update_by(finish.body()[0], ir::ExprKind::add);
  if (!added || !ir::same(*added, ir::load(part, finish.results))) return {};
  const ir::Region& sum = finish.body()[0].regions[0];
  const bool is_alike = sum.buffer->space == ir::Space::fragment &&
                        plan.layouts.at(sum.buffer) == plan.layouts.at(part) &&
                        std::ranges::equal(sum.starts, finish.results, ir::ExprSame{});
  return is_alike && part->origin == ir::Origin::scratch && part->element.is_float() ? sum.buffer : nullptr;
}

// Whether the statement treats `sum` only linearly. Collects the joins that feed it.
bool is_linear_in(const ir::Op& op, const ir::Op* previous, const ir::Buffer& sum, const Plan& plan,
                  std::vector<const ir::Op*>& joins) {
  if (may_jump_out(op) || op.is(ir::ops::team)) return !touches(op, sum) && !may_jump_out(op);
  if (!touches(op, sum)) return true;
  if (previous != nullptr && sum_fed_by(*previous, op, plan) == sum) {
    joins.push_back(previous);
    return true;
  }
  if (op.blocks.empty()) return update_by(op, ir::ExprKind::multiply) && op.regions[0].buffer == sum;
  if (std::ranges::any_of(op.operands, [&](const ir::Expr& operand) { return reads(operand, sum); })) return false;
  return std::ranges::all_of(op.blocks, [&](const ir::Block& block) {
    return std::ranges::all_of(block, [&](const ir::Op& inner) {
      return is_linear_in(inner, &inner == block.data() ? nullptr : &inner - 1, sum, plan, joins);
    });
  });
}

void defer_joins_in(const ir::Block& block, const Plan& plan, Edits& edits) {
  for (size_t start = 0; start < block.size(); ++start) {
    for (const ir::Block& inner : block[start].blocks) defer_joins_in(inner, plan, edits);
    const ir::Buffer sum = cleared_by(block[start]);
    if (!sum || sum->space != ir::Space::fragment) continue;

    std::vector<const ir::Op*> joins;
    const ir::Op* last = nullptr;
    for (size_t index = start + 1; index < block.size(); ++index) {
      std::vector<const ir::Op*> found;
      if (!is_linear_in(block[index], &block[index - 1], sum, plan, found)) break;
      joins.insert(joins.end(), found.begin(), found.end());
      if (!found.empty()) last = &block[index];
    }
    const auto joins_alike = [&](const ir::Op* join) {
      return join->attributes.list("partial") == joins.front()->attributes.list("partial");
    };
    if (last == nullptr || !std::ranges::all_of(joins, joins_alike)) continue;
    ir::Op final_join = *joins.front();
    final_join.regions = {ir::whole(sum)};
    edits.insert_after(*last, only(std::move(final_join)));
    for (const ir::Op* join : joins) edits.remove(*join);
  }
}

}  // namespace

void defer_joins(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  if (!program.options.fast_math || !program.options.allows("deferred_joins")) return;
  Edits edits;
  defer_joins_in(kernel.body, plan, edits);
  edits.apply(kernel.body);
}

}  // namespace tilewright::cuda
