#include "targets/cuda/passes/describe_loop.h"

#include <algorithm>
#include <numeric>

#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/passes/plan.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t longest_unrolled = 256;

bool is_constant_once_unrolled(const Indices& offsets, const Place& place) {
  ir::Substitution first_trips;
  for (const ir::Op* loop : loops_to_unroll(offsets, place))
    first_trips[loop->results[0]] = ir::zero(loop->results[0].type());
  return std::ranges::all_of(
      offsets, [&](const ir::Expr& offset) { return ir::as_integer(ir::substitute(offset, first_trips)).has_value(); });
}

layout::FragmentUse describe_use(const ir::Region& element, ir::Access access, const ir::Op& loop, const Place& place) {
  layout::FragmentUse use{
      .fragment = element.buffer, .map = layout::make_index_map(element.starts, loop.results), .facts = place.facts};
  use.use = access == ir::Access::read    ? layout::Use::read
            : access == ir::Access::write ? layout::Use::write
                                          : layout::Use::accumulate;
  use.has_constant_offsets = is_constant_once_unrolled(use.map.offsets, place);
  use.covers_fragment = true;
  for (size_t axis = 0; axis < element.starts.size(); ++axis) {
    const arith::Interval range = place.facts.range(element.starts[axis]);
    use.covers_fragment =
        use.covers_fragment && range.min <= 0 && range.max >= element.buffer->shape[axis]->integer - 1;
  }
  return use;
}

layout::MemoryPattern describe_memory(const ir::Region& element, const ir::Op& loop, const arith::Facts& facts,
                                      const ir::Program& program) {
  const ir::Buffer& buffer = element.buffer;
  const Indices strides = ir::strides_of(buffer);
  size_t last = strides.size();
  while (last > 0 && ir::is_constant(buffer->shape[last - 1], 1)) --last;
  if (last == 0) return {};
  --last;
  if (!ir::is_constant(strides[last], 1)) return {};

  const layout::IndexMap map =
      layout::make_index_map({facts.simplify(facts.expand(element.starts[last]))}, loop.results);
  const auto unit =
      std::ranges::find_if(map.terms, [](const layout::IndexTerm& term) { return term.lower == 1 && term.scale == 1; });
  if (unit == map.terms.end()) return {};

  const bool is_global = buffer->space == ir::Space::global;
  const int64_t bits = buffer->element.bits();
  int64_t aligned = std::gcd(std::gcd<int64_t>(32, unit->extent), facts.divisor(map.offsets[0]));
  for (const layout::IndexTerm& term : map.terms) aligned = &term == &*unit ? aligned : std::gcd(aligned, term.scale);
  for (size_t axis = 0; axis < last; ++axis)
    aligned = std::gcd(aligned, facts.divisor(element.starts[axis] * strides[axis]));
  if (is_global && program.tensor_alignment < layout::chunk_bytes)
    aligned = std::min(aligned, std::max<int64_t>(8 / bits, 1));
  return {.axis = unit->loop_axis,
          .is_global = is_global,
          .narrowest_bits = bits,
          .widest_bits = bits,
          .aligned_elements = aligned};
}

}  // namespace

layout::Loop describe_loop(ir::Op& loop, const Place& place, const ir::Program& program) {
  layout::Loop described{.shape = constants(loop.operands), .team = place.team, .must_run_once = must_run_once(loop)};
  walk(loop.body(), place.inside(loop), [&](ir::Op& op, const Place& inner) {
    for_each_own_access(op, [&](const ir::Region& element, ir::Access access) {
      if (element.buffer->space == ir::Space::fragment) {
        described.uses.push_back(describe_use(element, access, loop, inner));
      } else if (element.buffer->space != ir::Space::local) {
        described.memory.merge(describe_memory(element, loop, inner.facts, program));
      }
    });
  });
  return described;
}

bool must_run_once(const ir::Op& loop) {
  const passes::BufferSet written = passes::effects_of(loop).writes;
  bool sees_own_effect = false;
  ir::for_each_access(loop, [&](const ir::Region& element, ir::Access access, const ir::Op& op) {
    const bool is_memory = element.buffer->space == ir::Space::global || element.buffer->space == ir::Space::shared;
    // An atomic that returns nothing is simply left to one replica.
    const bool is_blind =
        access == ir::Access::write || (access == ir::Access::update && op.is(ir::ops::atomic) && op.results.empty());
    sees_own_effect = sees_own_effect || (is_memory && !is_blind && written.contains(ir::storage_of(element.buffer)));
  });
  return sees_own_effect;
}

std::vector<ir::Op*> loops_to_unroll(const Indices& indices, const Place& place) {
  std::vector<ir::Op*> loops;
  for (ir::Op* outer : place.enclosing) {
    if (!outer->is(ir::ops::loop) ||
        ir::as_integer(outer->operands[0]).value_or(longest_unrolled + 1) > longest_unrolled)
      continue;
    if (std::ranges::any_of(indices, [&](const ir::Expr& index) { return ir::uses(index, outer->results[0]); }))
      loops.push_back(outer);
  }
  return loops;
}

void for_each_own_access(const ir::Op& op, FunctionRef<void(const ir::Region&, ir::Access)> visit) {
  ir::for_each_access(op.blocks.empty() ? op : ir::Op(*op.info, {}, op.operands),
                      [&](const ir::Region& region, ir::Access access, const ir::Op&) { visit(region, access); });
}

}  // namespace tilewright::cuda
