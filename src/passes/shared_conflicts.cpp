#include "passes/shared_conflicts.h"

#include <algorithm>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tilewright::passes {
namespace {

using ir::Expr;
using ir::ExprKind;

// Threads times values of the unknowns. A tile statement seldom keeps to its own thread, so it gets less.
constexpr int64_t max_points = 1 << 16;
constexpr int64_t max_points_in_group = 1 << 12;

// A part of an index that does not depend on the thread index, and the values that it may take.
struct Unknown {
  Expr part;
  Expr variable;
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 1;
  int64_t value = 0;
};

// An index as a function of the thread index and a few unknowns. Taking those to be independent of each
// other only adds bytes.
class IndexFunction {
 public:
  IndexFunction(const Expr& index, const Expr& thread_index, const arith::Facts& facts)
      : thread_index_(thread_index), facts_(facts), body_(abstracted(facts.expand(index))) {}

  int64_t points_per_thread() const { return points_; }

  // False if some value is unspecified.
  bool for_each_value(int64_t thread, FunctionRef<void(int64_t)> visit) {
    const auto lookup = [&](const Expr& variable) -> std::optional<int64_t> {
      const auto found =
          std::ranges::find(unknowns_, variable.get(), [](const Unknown& each) { return each.variable.get(); });
      return found == unknowns_.end() ? thread : found->value;
    };
    for (int64_t point = 0; point < points_; ++point) {
      int64_t rest = point;
      for (Unknown& unknown : unknowns_) {
        unknown.value = unknown.first + rest % unknown.count * unknown.step;
        rest /= unknown.count;
      }
      const std::optional<int64_t> value = arith::evaluate(body_, lookup);
      if (!value) return false;
      visit(*value);
    }
    return true;
  }

 private:
  Expr abstracted(const Expr& value) {
    if (value.is(ExprKind::constant) || value.get() == thread_index_.get()) return value;
    const bool is_linear = value.is(ExprKind::add) || value.is(ExprKind::subtract) || value.is(ExprKind::multiply);
    const bool is_evaluable = !value->buffer && std::ranges::none_of(value->operands, &ir::Type::is_float, &Expr::type);
    if (!is_evaluable || (!is_linear && !ir::uses(value, thread_index_))) return unknown(value);
    std::vector<Expr> operands;
    for (const Expr& operand : value->operands) operands.push_back(abstracted(operand));
    return ir::with_operands(value, std::move(operands));
  }

  Expr unknown(const Expr& part) {
    const auto found = std::ranges::find_if(unknowns_, [&](const Unknown& each) { return ir::same(each.part, part); });
    if (found != unknowns_.end()) return found->variable;
    Unknown added{part, ir::variable("unknown", part.type())};
    const arith::Interval range = part.type().is_integer() ? facts_.range(part) : arith::Interval{0, 1};
    if (part.type().lanes == 1 && range.min >= -max_points && range.max <= max_points && range.min <= range.max) {
      added.step = part.type().is_integer() ? std::clamp<int64_t>(facts_.divisor(part), 1, 2 * max_points) : 1;
      added.first = round_up(range.min, added.step);
      added.count = std::max<int64_t>(1, (range.max - added.first) / added.step + 1);
    } else {
      added.count = max_points + 1;
    }
    points_ = std::min(points_ * added.count, max_points + 1);
    return unknowns_.emplace_back(std::move(added)).variable;
  }

  const Expr& thread_index_;
  const arith::Facts& facts_;
  std::vector<Unknown> unknowns_;
  int64_t points_ = 1;
  Expr body_;
};

// From the first of these elements to the end of the last access, and within the buffer.
ByteRange bytes_at(const SharedAccess& access, int64_t lowest, int64_t highest) {
  const ByteRange whole = bytes_of(access.buffer);
  const int64_t count = ir::element_count(access.buffer);
  const int64_t bits = access.buffer->element.bits();
  if (highest < 0 || lowest >= count) return {whole.begin, whole.begin};
  return {whole.begin + std::max<int64_t>(lowest, 0) * bits / 8,
          std::min(whole.end, whole.begin + ceil_divide(std::min(highest, count) * bits + access.bits, 8))};
}

Reach reach_of(int64_t lowest, int64_t highest) {
  if (lowest == highest) return Reach::none;
  return ir::Team{lowest, highest + 1 - lowest}.is_within_a_warp() ? Reach::warp : Reach::team;
}

}  // namespace

ByteRange bytes_of(const ir::Buffer& buffer) {
  const ir::Buffer& storage = ir::storage_of(buffer);
  if (!storage->address) ir::internal_error("{} has no address", buffer->name);
  return {*storage->address, *storage->address + ir::byte_count(storage)};
}

SharedConflicts::SharedConflicts(const ir::Kernel& kernel, const ir::Program& program, SharedAccesses& accesses)
    : kernel_(kernel), accesses_(accesses.all()), footprints_(accesses_.size()) {
  size_t next = 0;
  find_ranges(kernel.body, arith::Facts(program, kernel), next);
}

void SharedConflicts::find_ranges(const ir::Block& block, arith::Facts facts, size_t& next) {
  for (const ir::Op& op : block) {
    for (; next < accesses_.size() && accesses_[next].op == &op; ++next) {
      const SharedAccess& access = accesses_[next];
      footprints_[next] = {facts, bytes_of(access.buffer)};
      if (!access.element.defined()) continue;
      const arith::Interval range = facts.range(access.element);
      footprints_[next].bytes = bytes_at(access, range.min, range.max);
    }
    for (size_t index = 0; index < op.blocks.size() && next < accesses_.size(); ++index) {
      if (std::ranges::count(accesses_[next].ancestors, &op) != 0)
        find_ranges(op.blocks[index], facts.inside(op, index), next);
    }
    facts.step_over(op);
  }
}

const std::vector<SharedConflicts::Owners>& SharedConflicts::owners_of(size_t index) {
  Footprint& footprint = footprints_[index];
  const SharedAccess& access = accesses_[index];
  if (std::exchange(footprint.is_tried, true) || !access.element.defined()) return footprint.owners;
  IndexFunction function(access.element, kernel_.thread_index, footprint.facts);
  const bool is_in_group =
      std::ranges::any_of(access.ancestors, [](const ir::Op* op) { return op->is(ir::ops::group); });
  if (function.points_per_thread() * access.threads.count > (is_in_group ? max_points_in_group : max_points))
    return footprint.owners;

  const ByteRange range = footprint.bytes;
  footprint.owners.resize(range.end - range.begin);
  for (int64_t thread = access.threads.first; thread < access.threads.end(); ++thread) {
    const bool is_known = function.for_each_value(thread, [&](int64_t element) {
      const ByteRange touched = bytes_at(access, element, element);
      for (int64_t byte = std::max(touched.begin, range.begin); byte < std::min(touched.end, range.end); ++byte) {
        Owners& owners = footprint.owners[byte - range.begin];
        if (owners.highest < 0) owners.lowest = static_cast<int16_t>(thread);
        owners.highest = static_cast<int16_t>(thread);
      }
    });
    if (!is_known) return footprint.owners = {};
  }
  return footprint.owners;
}

Reach SharedConflicts::between(size_t first, size_t second) {
  const ByteRange left = footprints_[first].bytes;
  const ByteRange right = footprints_[second].bytes;
  const ir::Team these = accesses_[first].threads;
  const ir::Team those = accesses_[second].threads;
  if (!left.overlaps(right) || these.count == 0 || those.count == 0) return Reach::none;
  const Reach at_most = reach_of(std::min(these.first, those.first), std::max(these.end(), those.end()) - 1);
  if (at_most == Reach::none || !accesses_[first].element.defined() || !accesses_[second].element.defined())
    return at_most;

  const auto [known, is_new] = known_.try_emplace(std::minmax(first, second), at_most);
  if (!is_new || owners_of(first).empty() || owners_of(second).empty()) return known->second;
  Reach reach = Reach::none;
  for (int64_t byte = std::max(left.begin, right.begin); byte < std::min(left.end, right.end) && reach < at_most;
       ++byte) {
    const Owners one = footprints_[first].owners[byte - left.begin];
    const Owners other = footprints_[second].owners[byte - right.begin];
    if (one.highest < 0 || other.highest < 0) continue;
    reach = std::max(reach, reach_of(std::min(one.lowest, other.lowest), std::max(one.highest, other.highest)));
  }
  return known->second = reach;
}

}  // namespace tilewright::passes
