// Finds the shared accesses of a parallel loop that move 8 x 8 matrices, and does them with ldmatrix and
// stmatrix. This works on layouts, so it serves any loop that has a tensor-core layout: operand loads,
// epilogues and conversions alike.
//
// A matrix is 8 rows of 16 bytes. Plainly, lane l holds bytes 4 (l % 4) on of row l / 4. Transposed, it
// holds 16-bit element l / 4 of rows 2 (l % 4) and the next. Lane l names row l % 8 of matrix l / 8.
#include <algorithm>

#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/lowering.h"

namespace tilewright::cuda {
namespace {

struct Match {
  bool is_transposed = false;
  int64_t packed = 1;  // Elements in a register.
};

// Splits off the fastest `extent` values as one digit.
std::optional<layout::Digit> take(layout::Digits& digits, int64_t extent) {
  if (extent == 1) return layout::Digit{};
  if (digits.empty() || digits.front().extent % extent != 0) return std::nullopt;
  const auto [low, high] = layout::split(digits.front(), extent);
  digits.front() = high;
  if (high.extent == 1) digits.erase(digits.begin());
  return low;
}

class MatrixMover {
 public:
  MatrixMover(ir::Op& loop, const ir::Expr& register_index, const Place& place, Lowering& lowering)
      : loop_(loop),
        register_index_(register_index),
        facts_(place.facts.inside(loop, 0)),
        lowering_(lowering),
        layout_(lowering.layout_of(loop.regions[0].buffer)) {}

  MatrixMoves extract() {
    if (!fills_whole_warps()) return {};
    const passes::Effects effects = passes::effects_of(loop_);
    for (ir::Op& op : loop_.body()) {
      if (op.is(ir::ops::store) || op.is(ir::ops::let) || op.is(planned::accumulate))
        op.operands[0] = extract_loads(op.operands[0], effects);
      if (op.is(ir::ops::store) && can_store(op, effects))
        op.regions[0] = staged(op.regions[0], true).value_or(op.regions[0]);
    }
    return std::move(moves_);
  }

 private:
  bool fills_whole_warps() const {
    for (size_t axis = 0; axis < layout_.shape.size(); ++axis) {
      if (layout_.padded_extent(static_cast<int>(axis)) != layout_.shape[axis]) return false;
    }
    return layout_.team().is_made_of(warp_size) && lowering_.program.options.allows("matrix_moves");
  }

  // Only loads that are sure to be evaluated.
  ir::Expr extract_loads(const ir::Expr& value, const passes::Effects& effects) {
    if (!value->reads_memory || value.is(ir::ExprKind::select) || value.is(ir::ExprKind::logical_and) ||
        value.is(ir::ExprKind::logical_or))
      return value;
    if (value.is(ir::ExprKind::load)) {
      const bool is_steady =
          value.type() == value->buffer->element && !effects.writes.contains(ir::storage_of(value->buffer));
      const auto local = is_steady ? staged(ir::point(value->buffer, value->operands), false) : std::nullopt;
      return local ? ir::load(local->buffer, local->starts) : value;
    }
    Indices operands;
    for (const ir::Expr& operand : value->operands) operands.push_back(extract_loads(operand, effects));
    return ir::with_operands(value, std::move(operands));
  }

  bool can_store(const ir::Op& store, const passes::Effects& effects) const {
    const ir::Buffer& storage = ir::storage_of(store.regions[0].buffer);
    const auto users = std::ranges::count_if(loop_.body(), [&](const ir::Op& op) { return touches(op, storage); });
    return lowering_.plan.target.architecture >= 90 && !layout_.has_replicas() && users == 1 &&
           !effects.reads.contains(storage) && store.operands[0].type() == store.regions[0].buffer->element;
  }

  std::optional<Match> match(const ir::Region& element) const {
    const ir::Buffer& buffer = element.buffer;
    const int64_t bits = buffer->element.bits();
    if (buffer->space != ir::Space::shared || bits > 32 || bits < 8 || lowering_.plan.storage_layout(buffer).annotation)
      return std::nullopt;
    const layout::IndexMap map = layout::make_index_map(element.starts, loop_.results);
    auto threads = layout::image(layout_.threads, map);
    auto registers = layout::image(layout_.registers, map);
    if (!threads || !registers ||
        !std::ranges::all_of(map.offsets, [&](const ir::Expr& offset) { return is_uniform(offset); }))
      return std::nullopt;

    const int last = static_cast<int>(element.starts.size()) - 1;
    const int64_t packed = 32 / bits;
    const auto pair = take(*registers, packed);
    const auto quad = take(*threads, 4);
    const auto octet = take(*threads, 8);
    if (!pair || !quad || !octet) return std::nullopt;
    const auto is_across = [last](const layout::Digit& digit) { return digit.axis >= 0 && digit.axis != last; };
    const bool is_plain = (packed == 1 || *pair == layout::Digit{packed, last, 1}) &&
                          *quad == layout::Digit{4, last, packed} && is_across(*octet);
    const bool is_transposed =
        bits == 16 && *octet == layout::Digit{8, last, 1} && is_across(*pair) && is_across(*quad);

    const int64_t chunk = 4 * packed;
    const auto keeps_chunks = [&](const layout::Digit& digit) {
      return digit.axis != last || digit.stride % chunk == 0;
    };
    const bool is_aligned =
        buffer->shape.back()->integer % chunk == 0 && facts_.divisor(map.offsets.back()) % chunk == 0 &&
        std::ranges::all_of(*threads, keeps_chunks) && std::ranges::all_of(*registers, keeps_chunks);
    return (is_plain || is_transposed) && is_aligned ? std::optional(Match{is_transposed, packed}) : std::nullopt;
  }

  // Whether the offset is fixed before the loop, and the same in all lanes.
  bool is_uniform(const ir::Expr& offset) const {
    return !offset->reads_memory && !ir::uses(facts_.expand(offset), lowering_.thread) &&
           !is_defined_within(offset, loop_);
  }

  std::optional<ir::Region> staged(ir::Region element, bool is_store) {
    if (element.buffer->space != ir::Space::shared) return std::nullopt;
    for (ir::Expr& index : element.starts) index = facts_.simplify(index);
    const auto found = match(element);
    if (!found) return std::nullopt;

    const int64_t matrices = layout_.register_count() / found->packed;
    const int64_t count = matrices % 4 == 0 ? 4 : matrices % 2 == 0 ? 2 : 1;
    const ir::Buffer local = make_temporary(element.buffer->name + "_part", element.buffer->element, ir::Space::local,
                                            {layout_.register_count()}, loop_.span);
    ir::Op moves = counted_loop("part", matrices / count, "unrolled", loop_.span, [&](const ir::Expr& part) {
      const ir::Region row = ir::point(element.buffer, row_of_lane(element.starts, *found, part * count, count));
      const ir::Region first = ir::point(local, {part * (count * found->packed)});
      const ir::Attributes attributes{{"count", count}, {"transpose", found->is_transposed ? 1 : 0}};
      return only(is_store ? ir::Op(ops::store_matrix, {first, row}, {}, attributes, loop_.span)
                           : ir::Op(ops::load_matrix, {row, first}, {}, attributes, loop_.span));
    });
    (is_store ? moves_.stores : moves_.loads).push_back(std::move(moves));
    return ir::point(local, {register_index_});
  }

  // The first element of the row that this lane names: some other lane holds it, in some register.
  Indices row_of_lane(const Indices& indices, const Match& found, const ir::Expr& first_matrix, int64_t count) const {
    const ir::Expr thread = lowering_.thread - layout_.first_thread;
    const ir::Expr row = thread % 8;
    const ir::Expr holder = thread / warp_size * warp_size + (found.is_transposed ? row / 2 : row * 4);
    const ir::Expr held_in = (first_matrix + thread / 8 % count) * found.packed + (found.is_transposed ? row % 2 : 0);
    const Indices iteration = layout::coordinates(layout_, holder, held_in);
    ir::Substitution values;
    for (size_t axis = 0; axis < iteration.size(); ++axis)
      values[loop_.results[axis]] = ir::cast(loop_.results[axis].type(), iteration[axis]);
    Indices element;
    for (const ir::Expr& index : indices) element.push_back(ir::substitute(index, values));
    return element;
  }

  ir::Op& loop_;
  ir::Expr register_index_;
  arith::Facts facts_;
  Lowering& lowering_;
  const layout::FragmentLayout& layout_;
  MatrixMoves moves_;
};

}  // namespace

MatrixMoves extract_matrix_moves(ir::Op& loop, const ir::Expr& register_index, const Place& place, Lowering& lowering) {
  return MatrixMover(loop, register_index, place, lowering).extract();
}

}  // namespace tilewright::cuda
