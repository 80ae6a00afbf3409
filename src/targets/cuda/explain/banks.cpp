// Shared memory has 32 banks of four bytes, and serves 128 bytes a cycle: all lanes of a four-byte access, or 16 lanes
// of an eight-byte one, or 8 of a 16-byte one. Lanes served together conflict if they want different words of one bank.
//
// What is the same for a whole warp but unknown here (a size, a block's index, a ring's slot) is taken as 0. It moves
// all of a warp's addresses alike, which does not change how they collide.
#include "targets/cuda/explain/banks.h"

#include <algorithm>
#include <set>
#include <utility>

#include "arith/linear.h"
#include "ir/make.h"
#include "support/integer.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;

constexpr int warp_size = 32;
constexpr int64_t bank_count = 32;
constexpr int64_t word_bytes = 4;
constexpr int64_t sampled_warps = 4;
constexpr int64_t sampled_trips = 4;    // Of one loop,
constexpr int64_t sampled_visits = 32;  // and of a whole nest.

struct Value {
  std::array<int64_t, warp_size> lanes{};
  bool is_known = true;
  bool follows_thread = false;
};

using Mask = uint32_t;

int64_t worst_conflict(const Value& first_bytes, Mask active, int64_t bytes) {
  const int64_t together = std::min<int64_t>(bank_count * word_bytes / std::min<int64_t>(bytes, 16), warp_size);
  int64_t worst = 1;
  for (int64_t first = 0; first < warp_size; first += together) {
    std::set<int64_t> words;
    for (int64_t lane = first; lane < first + together; ++lane) {
      if ((active >> lane & 1) != 0) words.insert(floor_divide(first_bytes.lanes[lane], word_bytes));
    }
    // A wide access is aligned, so its later words collide exactly as its first does.
    std::array<int64_t, bank_count> demand{};
    for (const int64_t word : words) worst = std::max(worst, ++demand[floor_modulo(word, bank_count)]);
  }
  return worst;
}

class Survey {
 public:
  explicit Survey(const ir::Kernel& kernel) : kernel_(kernel) {}

  std::vector<BankUse> run() {
    for (sample_ = 0; sample_ < sampled_warps; ++sample_) visit_team(kernel_.body, 0, kernel_.threads, sampled_visits);
    return std::move(uses_);
  }

 private:
  // As one of the team's own warps, whichever warp was being followed outside it.
  void visit_team(const ir::Block& block, int64_t first, int64_t count, int64_t budget) {
    const int64_t warps = ceil_divide(first % warp_size + count, warp_size);
    Value thread{.follows_thread = true};
    Mask active = 0;
    for (int lane = 0; lane < warp_size; ++lane) {
      thread.lanes[lane] = (first / warp_size + sample_ % warps) * warp_size + lane;
      if (thread.lanes[lane] >= first && thread.lanes[lane] < first + count) active |= Mask{1} << lane;
    }
    const Value outer = std::exchange(values_[kernel_.thread_index->id], thread);
    visit(block, active, budget);
    values_[kernel_.thread_index->id] = outer;
  }

  void visit(const ir::Block& block, Mask active, int64_t budget) {
    if (active == 0) return;
    for (const Op& op : block) {
      ir::for_each_expr(op, [&](const Expr& root) { visit_loads(root, op, active); });
      visit_regions(op, active);
      if (op.is(ir::ops::let)) {
        values_[op.results[0]->id] = evaluate(op.operands[0]);
      } else if (op.is(ir::ops::loop)) {
        const int64_t trips = std::min({ir::as_integer(op.operands[0]).value_or(2), sampled_trips, budget});
        for (int64_t trip = 0; trip < trips; ++trip) {
          (values_[op.results[0]->id] = {}).lanes.fill(trip);
          visit(op.body(), active, budget / trips);
        }
      } else if (op.is(ir::ops::branch)) {
        for (size_t arm = 0; arm < 2; ++arm) visit(op.blocks[arm], narrowed(active, op.operands[0], arm == 0), budget);
      } else if (op.is(ir::ops::team)) {
        visit_team(op.body(), op.attributes.integer("first"), op.attributes.integer("count"), budget);
      } else {
        for (const Expr& result : op.results)
          values_[result->id] = op.is(ir::ops::shuffle) ? shuffled(op) : Value{.is_known = false};
        for (const ir::Block& inner : op.blocks) visit(inner, active, budget);
      }
    }
  }

  // Only a broadcast from one lane has a value that can be known.
  Value shuffled(const Op& op) {
    Value value = evaluate(op.operands[0]);
    value.is_known = value.is_known && op.attributes.text("mode") == "index" && ir::is_constant(op.operands[1], 0) &&
                     ir::is_constant(op.operands[2], warp_size);
    value.lanes.fill(int64_t{value.lanes[0]});
    return value;
  }

  // A condition on anything but the thread might go either way.
  Mask narrowed(Mask active, const Expr& condition, bool outcome) {
    if (outcome && condition.is(ExprKind::logical_and)) {
      return narrowed(narrowed(active, condition.operand(0), true), condition.operand(1), true);
    }
    const Value value = evaluate(condition);
    if (!value.is_known || !value.follows_thread || mentions_unknown_size(condition)) return active;
    for (int lane = 0; lane < warp_size; ++lane) {
      if ((value.lanes[lane] != 0) != outcome) active &= ~(Mask{1} << lane);
    }
    return active;
  }

  bool mentions_unknown_size(const Expr& value) const {
    return ir::any_node(value,
                        [&](const Expr& node) { return node.is(ExprKind::variable) && !values_.contains(node->id); });
  }

  void visit_loads(const Expr& value, const Op& op, Mask active) {
    if (!value->reads_memory) return;
    if (value.is(ExprKind::load)) record(op, "load", {value->buffer, value->operands, {}}, value.type().bits(), active);
    for (size_t index = 0; index < value->operands.size(); ++index) {
      const bool is_arm = value.is(ExprKind::select) && index > 0;
      visit_loads(value.operand(index), op, is_arm ? narrowed(active, value.operand(0), index == 1) : active);
    }
  }

  void visit_regions(const Op& op, Mask active) {
    constexpr int64_t row_bits = 128;
    if (op.is(ir::ops::store) || op.is(ir::ops::atomic)) {
      record(op, op.info->name, op.regions[0], op.operands[0].type().bits(), active);
    } else if (op.is(ir::ops::async_load)) {
      record(op, "cp.async", op.regions[1], 8 * op.attributes.integer("bytes"), active);
    } else if (op.is(ops::load_matrix) || op.is(ops::store_matrix)) {
      const auto rows = static_cast<Mask>((uint64_t{1} << (8 * op.attributes.integer("count"))) - 1);
      const bool is_load = op.is(ops::load_matrix);
      record(op, is_load ? "ldmatrix" : "stmatrix", op.regions[is_load ? 0 : 1], row_bits, rows);
    }
  }

  void record(const Op& op, std::string_view access, const ir::Region& place, int64_t bits, Mask active) {
    if (place.buffer->space != ir::Space::shared || active == 0) return;
    const ir::Buffer& storage = ir::storage_of(place.buffer);
    const int64_t bytes = ceil_divide(bits, 8);
    Value address = evaluate(place.starts[0]);
    for (int64_t& lane : address.lanes)
      lane = storage->address.value() + static_cast<int32_t>(lane) * int64_t{place.buffer->element.bits()} / 8;
    const int64_t ways = address.is_known ? worst_conflict(address, active, bytes) : 0;
    const auto found = std::ranges::find_if(uses_, [&](const BankUse& use) {
      return use.span.line == op.span.line && use.span.file == op.span.file && use.buffer == storage->name &&
             use.access == access && use.bytes == bytes;
    });
    if (found == uses_.end()) {
      uses_.push_back({op.span, storage->name, std::string(access), bytes, ways});
    } else {
      found->ways = ways == 0 || found->ways == 0 ? 0 : std::max(found->ways, ways);
    }
  }

  Value evaluate(const Expr& root) {
    // The compiler's own scalars count trips.
    const Expr value = !root->reads_memory ? root : ir::rewrite(root, [](const Expr& node) {
      const bool is_counter = node.is(ExprKind::load) && node->buffer->space == ir::Space::local &&
                              node->buffer->origin != ir::Origin::user && ir::element_count(node->buffer) == 1;
      return is_counter ? ir::zero(node.type()) : node;
    });
    Value result;
    for (int lane = 0; lane < warp_size && result.is_known; ++lane) {
      const auto number = arith::evaluate(value, [&](const Expr& variable) -> std::optional<int64_t> {
        const auto found = values_.find(variable->id);
        if (found == values_.end()) return 0;
        result.follows_thread = result.follows_thread || found->second.follows_thread;
        return found->second.is_known ? std::optional(found->second.lanes[lane]) : std::nullopt;
      });
      result.lanes[lane] = number.value_or(0);
      result.is_known = number.has_value();
    }
    return result;
  }

  const ir::Kernel& kernel_;
  int64_t sample_ = 0;
  std::map<uint64_t, Value> values_;
  std::vector<BankUse> uses_;
};

}  // namespace

std::vector<BankUse> bank_uses(const ir::Kernel& lowered) { return Survey(lowered).run(); }

}  // namespace tilewright::cuda
