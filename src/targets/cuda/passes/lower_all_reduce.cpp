// Joins the partial results that a fragment's replicas hold: by shuffles along the digits that are bits
// of the lane, and through shared memory along the rest. Every replica combines the same values in the
// same order, so they end with the same bits.
#include <numeric>

#include "ir/combiner.h"
#include "support/integer.h"
#include "targets/cuda/passes/lowering.h"

namespace tilewright::cuda {
namespace {

// A thread has no registers for more partial results than this, and each costs NVRTC several shuffles.
constexpr int64_t most_unrolled_joins = 256;

// What each thread digit is to the reduction. They serve as the axes of a layout.
enum Role : uint8_t { distinguishes, is_exchanged, is_settled, role_count };

struct Roles {
  layout::Digits digits;  // Each counts along the axis of its role.
  std::vector<int64_t> extents = std::vector<int64_t>(role_count, 1);
  std::vector<int64_t> lane_bits;

  void add(Role role, int64_t extent) {
    digits.push_back({extent, role, extents[role]});
    extents[role] *= extent;
  }
};

Roles assign_roles(const layout::FragmentLayout& held, const std::vector<int64_t>& partial) {
  layout::Digits marks;
  for (size_t index = 0; index < partial.size(); index += 2) {
    marks.push_back({.extent = partial[index] / layout::count_of(marks)});
    marks.push_back({partial[index + 1], 0, 1});
  }
  marks.push_back({.extent = held.team().count / layout::count_of(marks)});
  std::erase_if(marks, [](const layout::Digit& digit) { return digit.extent == 1; });
  layout::Digits threads = held.threads;
  if (!layout::align(marks, threads)) ir::internal_error("partial results do not follow the digits of {}", held);

  Roles roles;
  for (size_t index = 0; index < threads.size(); ++index) {
    const int64_t extent = threads[index].extent;
    const int64_t weight = layout::count_of(roles.digits);
    if (marks[index].is_replica()) {
      roles.add(threads[index].is_replica() ? is_settled : distinguishes, extent);
      continue;
    }
    const bool is_in_lane = held.team().is_made_of(warp_size) && is_power_of_two(weight) && weight < warp_size;
    const int64_t shuffled = is_in_lane ? std::gcd(extent, warp_size / weight) : 1;
    for (int64_t bit = weight * shuffled / 2; bit >= weight; bit /= 2) roles.lane_bits.push_back(bit);
    roles.add(is_settled, shuffled);
    roles.add(is_exchanged, extent / shuffled);
  }
  return roles;
}

}  // namespace

ir::Block lower_all_reduce(const ir::Op& op, const Place& place, Lowering& lowering) {
  const ir::Span& span = op.span;
  const ir::Buffer& fragment = op.regions[0].buffer;
  const layout::FragmentLayout& held = lowering.layout_of(fragment);
  const ir::Buffer registers = lowering.registers_of(fragment);
  const ir::Combiner combiner = ir::combiner_of(op);
  const Roles roles = assign_roles(held, op.attributes.list("partial"));

  ir::Block block;
  const auto add_step = [&](const ir::Expr& condition, FunctionRef<ir::Block(const ir::Expr&)> for_register) {
    const int64_t count = held.register_count();
    ir::Block loop =
        only(counted_loop("r", count, count <= most_unrolled_joins ? "unrolled" : "serial", span, for_register));
    block.push_back(ir::make_group("join " + fragment->name,
                                   ir::guarded(lowering.is_in(held.team(), place) && condition, std::move(loop), span),
                                   span));
  };
  if (!roles.lane_bits.empty()) {
    add_step(ir::boolean(true), [&](const ir::Expr& index) {
      const ir::Expr own = ir::load(registers, {index});
      ir::Block steps;
      for (const int64_t bit : roles.lane_bits) {
        const ir::Expr other = append_shuffle(steps, "xor", own, bit, span);
        steps.push_back(ir::make_store(registers, {index}, ir::combine(combiner, own, other), span));
      }
      return steps;
    });
  }
  const int64_t parts = roles.extents[is_exchanged];
  if (parts == 1) return block;

  const Indices role = layout::displacement(
      roles.digits, layout::digit_values(roles.digits, lowering.thread - held.first_thread), role_count);
  const ir::Buffer scratch = make_temporary(fragment->name + "_exchange", fragment->element, ir::Space::shared,
                                            {held.register_count(), parts, roles.extents[distinguishes]}, span);
  add_step(ir::equal(role[is_settled], 0), [&](const ir::Expr& index) {
    return only(
        ir::make_store(scratch, {index, role[is_exchanged], role[distinguishes]}, ir::load(registers, {index}), span));
  });
  add_step(ir::boolean(true), [&](const ir::Expr& index) {
    const auto part_at = [&](const ir::Expr& part) { return ir::load(scratch, {index, part, role[distinguishes]}); };
    ir::Block steps = only(ir::make_store(registers, {index}, part_at(0), span));
    steps.push_back(
        counted_loop("part", parts - 1, parts <= warp_size ? "unrolled" : "serial", span, [&](const ir::Expr& part) {
          return only(ir::make_store(registers, {index},
                                     ir::combine(combiner, ir::load(registers, {index}), part_at(part + 1)), span));
        }));
    return steps;
  });
  return block;
}

}  // namespace tilewright::cuda
