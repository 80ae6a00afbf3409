#include <algorithm>

#include "ir/combiner.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/verify.h"
#include "ir/verify/rules.h"
#include "support/text.h"

namespace tilewright::ir::rules {
namespace {

bool has_right_kind(const Attributes::Entry& entry) {
  const auto& [name, value] = entry;
  if (is_one_of(name, {"counts", "box"})) return std::holds_alternative<std::vector<int64_t>>(value);
  if (is_one_of(name, {"kind", "note", "policy", "combiner", "order", "mode", "message", "function"})) {
    return std::holds_alternative<std::string>(value);
  }
  return std::holds_alternative<int64_t>(value) ||
         !is_one_of(name, {"stages", "async", "first", "count", "producer", "ordered", "coalesced_width", "disable_tma",
                           "transpose_a", "transpose_b", "axis", "clear", "reverse", "arrive_only", "bytes", "pending",
                           "source_only", "replicas", "increase"});
}

// A run-time extent may equal anything.
bool may_be_equal(const std::vector<Expr>& left, const std::vector<Expr>& right) {
  return std::ranges::equal(left, right, [](const Expr& first, const Expr& second) {
    return !as_integer(first) || !as_integer(second) || first->integer == second->integer;
  });
}

// Each test names what the statement needs, and the first that fails ends the check.
class Meaning {
 public:
  struct Fault {
    std::string_view needed;
  };

  explicit Meaning(const Op& op) : op_(op) {}

  void check() const {
    check_control_flow();
    check_tile_statements();
    check_atomics_and_warps();
    check_barriers();
    check_asynchronous_work();
    check_annotations();
  }

 private:
  static void need(bool holds, std::string_view needed) {
    if (!holds) throw Fault{needed};
  }

  Type operand(size_t index) const { return op_.operands[index].type(); }
  const BufferNode& buffer(size_t index) const { return *op_.regions[index].buffer; }
  const std::vector<Expr>& extents(size_t index) const { return op_.regions[index].extents; }
  bool lies_in(size_t index, Space space) const { return buffer(index).space == space; }

  void need_choice(std::string_view attribute, std::initializer_list<std::string_view> choices,
                   std::string_view needed) const {
    need(is_one_of(op_.attributes.text(attribute), choices), needed);
  }
  void need_combiner() const { need(parse_combiner(op_.attributes.text("combiner")).has_value(), "a combiner"); }
  void need_combiner_for(Type type) const {
    need_combiner();
    need(combiner_of(op_) < Combiner::bit_and || !type.is_float(), "integers for a bitwise combiner");
    need(type.scalar != Scalar::pointer, "numbers to combine");
  }
  void need_condition() const { need(operand(0) == Scalar::boolean, "a boolean operand"); }
  void need_indices(const std::vector<Expr>& values) const {
    need(std::ranges::all_of(values, is_index, &Expr::type), "integers for its indices and counts");
  }
  void need_point(size_t index) const { need(op_.regions[index].is_point(), "a point, not a box"); }
  void need_boxes(size_t count) const {
    for (size_t index = 0; index < count; ++index) {
      need(extents(index).size() == buffer(index).shape.size(), "boxes, not points");
      need(!lies_in(index, Space::reducer), "a buffer that is not a reducer");
    }
  }
  void need_element_value(Type type) const {
    const Type element = buffer(0).element;
    need_point(0);
    need(type.scalar == element.scalar && type.lanes >= element.lanes, "a value of the buffer's type");
    need(type == element || !buffer(0).shape.empty(), "an axis to write a vector along");
  }
  void need_phase_barrier(size_t index) const {
    need(lies_in(index, Space::shared) && buffer(index).element == Scalar::uint64,
         "a barrier in a shared uint64 buffer");
  }
  void need_matching_boxes() const {
    need_boxes(2);
    need(may_be_equal(long_extents(op_.regions[0]), long_extents(op_.regions[1])), "regions of the same extents");
    need(buffer(0).element.lanes == buffer(1).element.lanes, "elements with the same number of lanes");
  }
  size_t checked_axis() const {
    const int64_t axis = op_.attributes.integer("axis");
    need(axis >= 0 && axis < std::ssize(extents(0)), "an axis of its source");
    return axis;
  }

  void check_control_flow() const {
    if (op_.is(ops::let)) need(op_.results[0].type() == operand(0), "a variable of its value's type");
    if (op_.is(ops::store)) {
      need_element_value(operand(0));
      need(!lies_in(0, Space::reducer), "a buffer that is not a reducer");
    }
    if (op_.is(ops::loop) || op_.is(ops::parallel)) {
      need(op_.results.size() == op_.operands.size() && op_.results.size() <= max_rank, "one index for each extent");
      need_indices(op_.results);
      need_indices(op_.operands);
    }
    if (op_.is(ops::loop)) {
      need_choice("kind", {"", "serial", "unrolled", "vectorized"}, "a known kind");
      need(op_.attributes.integer("stages") >= 0, "no fewer than 0 stages");
    }
    if (op_.is(ops::while_loop) || op_.is(ops::branch) || op_.is(ops::assume) || op_.is(ops::assertion))
      need_condition();
  }

  void check_tile_statements() const {
    if (op_.is(ops::parallel)) need(op_.regions.size() <= 1, "at most one layout source");
    if (op_.is(ops::copy)) need_matching_boxes();
    if (op_.is(ops::fill)) {
      need_boxes(1);
      need(operand(0) == buffer(0).element, "a value of the buffer's type");
    }
    if (op_.is(ops::gemm)) check_gemm();
    if (op_.is(ops::reduce)) {
      need_boxes(2);
      need_combiner_for(buffer(1).element);
      std::vector<Expr> kept = extents(0);
      kept.erase(kept.begin() + static_cast<ptrdiff_t>(checked_axis()));
      need(may_be_equal(long_extents({.extents = kept}), long_extents(op_.regions[1])),
           "a destination with the source's other extents");
    }
    if (op_.is(ops::scan)) {
      need_matching_boxes();
      need_combiner_for(buffer(1).element);
      checked_axis();
    }
    if (op_.is(ops::reducer_init) || op_.is(ops::reducer_update) || op_.is(ops::reducer_finish)) {
      need(lies_in(0, Space::reducer), "a reducer");
      need_combiner_for(buffer(0).element);
      need(op_.operands.empty() || operand(0) == buffer(0).element, "a value of the reducer's type");
    }
    if (op_.is(ops::reducer_update)) need_point(0);
    if (op_.is(ops::reducer_finish)) {
      need(may_be_equal(buffer(0).shape, extents(1)), "a destination of the reducer's shape");
    }
  }

  void check_gemm() const {
    need_boxes(3);
    need_condition();
    need_choice("policy", {"", "square", "full_row", "full_column"}, "a known policy");
    const auto matrix = [&](size_t index, bool is_transposed) {
      const std::vector<Expr>& box = extents(index);
      need(box.size() >= 2, "matrices of at least two axes");
      for (size_t axis = 0; axis < box.size(); ++axis) {
        need(as_integer(box[axis]) > 0, "constant, positive extents");
        need(axis + 2 >= box.size() || box[axis]->integer == 1, "extents of 1 before the last two");
      }
      const std::pair sides(box[box.size() - 2]->integer, box.back()->integer);
      return is_transposed ? std::pair(sides.second, sides.first) : sides;
    };
    const auto a = matrix(0, op_.attributes.flag("transpose_a"));
    const auto b = matrix(1, op_.attributes.flag("transpose_b"));
    need(a.second == b.first && matrix(2, false) == std::pair(a.first, b.second), "matrices whose sides agree");
  }

  void check_atomics_and_warps() const {
    if (op_.is(ops::atomic) || op_.is(ops::atomic_load) || op_.is(ops::atomic_store)) {
      const Type type = op_.is(ops::atomic_load) ? op_.results[0].type() : operand(0);
      need_element_value(type);
      need(lies_in(0, Space::global) || lies_in(0, Space::shared), "global or shared memory");
      need(op_.results.empty() || (op_.results.size() == 1 && op_.results[0].type() == type),
           "a result of its value's type");
      need_choice("order", {"", "relaxed", "acquire", "release", "acq_rel", "seq_cst"}, "a known memory order");
    }
    if (op_.is(ops::atomic)) need_combiner_for(operand(0));
    if (op_.is(ops::shuffle)) {
      need(op_.results[0].type() == operand(0), "a result of its value's type");
      need_indices({op_.operands.begin() + 1, op_.operands.end()});
      need_choice("mode", {"index", "xor", "up", "down"}, "a known mode");
    }
    if (op_.is(ops::vote)) {
      need_choice("mode", {"any", "all", "ballot", "match_any", "match_all", "active"}, "a known mode");
      const bool decides = is_one_of(op_.attributes.text("mode"), {"any", "all"});
      need(op_.results[0].type() == (decides ? Scalar::boolean : Scalar::uint32), "the result type of its mode");
      need(operand(0).lanes == 1 && is_index(operand(1)), "a scalar and a mask");
    }
  }

  void check_barriers() const {
    const size_t count = op_.operands.size();
    if (op_.is(ops::sync_threads)) need(count == 0 || count == 2, "no operands, or an id and a count");
    if (op_.is(ops::sync_threads) || op_.is(ops::sync_warp)) need_indices(op_.operands);
    if (op_.is(ops::barrier_init)) {
      need_phase_barrier(0);
      const std::vector<int64_t> counts = op_.attributes.list("counts");
      need(std::ssize(counts) == element_count(op_.regions[0].buffer), "a count for each barrier");
      need(std::ranges::all_of(counts, [](int64_t arrivals) { return arrivals > 0; }), "positive counts");
    }
    if (op_.is(ops::barrier_arrive)) need(count == 1 || count == 2, "bytes, or bytes and a rank");
    if (op_.is(ops::barrier_arrive) || op_.is(ops::barrier_expect) || op_.is(ops::barrier_wait) ||
        op_.is(ops::async_arrive)) {
      need_phase_barrier(0);
      need_point(0);
      need_indices(op_.operands);
    }
  }

  void check_asynchronous_work() const {
    if (op_.is(ops::async_copy) || op_.is(ops::bulk_copy)) need_matching_boxes();
    if (op_.is(ops::async_copy) || op_.is(ops::async_load)) {
      need(lies_in(0, Space::global) && lies_in(1, Space::shared), "a global source and a shared destination");
    }
    if (op_.is(ops::async_load)) {
      need_point(0);
      need_point(1);
      need_condition();
      const int64_t bytes = op_.attributes.integer("bytes");
      need(bytes == 4 || bytes == 8 || bytes == 16, "4, 8 or 16 bytes");
    }
    if (op_.is(ops::bulk_copy)) {
      const bool is_load = lies_in(0, Space::global) && lies_in(1, Space::shared);
      need(is_load || (lies_in(0, Space::shared) && lies_in(1, Space::global)), "one global and one shared side");
      need(op_.regions.size() == (is_load ? 3 : 2), "a barrier for a load, and none for a store");
      if (is_load) need_phase_barrier(2);
      if (is_load) need_point(2);
    }
    need(op_.attributes.integer("pending") >= 0, "no fewer than 0 pending");
  }

  void check_annotations() const {
    if (op_.is(ops::annotate_layout)) {
      need_choice("kind", {"fragment", "storage", "swizzled"}, "a known kind");
      need_indices(op_.results);
      need_indices(op_.operands);
      need(op_.body().empty(), "an empty block");
      // On a buffer that lowering has flattened, `shape` is the one that the indices run over.
      const size_t rank = op_.attributes.has("shape") ? op_.attributes.list("shape").size() : buffer(0).shape.size();
      const size_t outputs = op_.operands.size();
      const std::string_view kind = op_.attributes.text("kind");
      need(op_.results.size() == (kind == "swizzled" ? 0 : rank + (kind == "fragment" ? 1 : 0)),
           "the indices of its kind");
      need(kind == "fragment" ? outputs == 1 || outputs == 2 : (outputs == 0) == (kind == "swizzled"),
           "the outputs of its kind");
    }
    if (op_.is(ops::annotate_safe_value)) need(operand(0) == buffer(0).element, "a value of the buffer's type");
    if (op_.is(ops::bind_pointer)) {
      need(lies_in(0, Space::global) && !buffer(0).base, "a global buffer that is not a view");
      need(operand(0) == Scalar::pointer, "a pointer");
    }
    if (op_.is(ops::call_foreign)) {
      need(op_.results.size() <= 1 && !op_.attributes.text("function").empty(), "a function and at most one result");
    }
  }

  const Op& op_;
};

}  // namespace

std::string form_fault(const Op& op) {
  const OpInfo& info = *op.info;
  const auto differs = [](int wanted, size_t found) {
    return wanted != OpInfo::any && std::cmp_not_equal(wanted, found);
  };
  if (differs(info.results, op.results.size())) return format("{} results", info.results);
  if (differs(info.operands, op.operands.size())) return format("{} operands", info.operands);
  if (differs(info.blocks, op.blocks.size())) return format("{} blocks", info.blocks);
  if (info.has_extra_regions ? std::ssize(op.regions) < info.regions : differs(info.regions, op.regions.size())) {
    return format("{} regions", info.regions);
  }
  for (const Attributes::Entry& entry : op.attributes.entries()) {
    if (!has_right_kind(entry)) return format("another kind of value for `{}`", entry.first);
  }
  return {};
}

std::string meaning_fault(const Op& op) {
  try {
    Meaning(op).check();
  } catch (const Meaning::Fault& fault) {
    return std::string(fault.needed);
  }
  return {};
}

}  // namespace tilewright::ir::rules
