// A CPU's form of software pipelining. A copy from a tensor mostly waits for memory, and a product mostly leaves memory
// idle. So the tile gets two versions, and the product fills the next trip's a few cache lines at a time.
//
//   for k in 0..n:                             for k in 0..n:
//     for i, j: s[i, j] = a[i, 64 * k + j]       if held != k:
//     cpu.gemm [s[0, 0], ...]             =>       for i, j: s[k % 2, i, j] = a[i, 64 * k + j]
//                                                let moves = k + 1 < n and (the next box lies inside a)
//                                                held = k + 1 if moves else -1
//                                                cpu.move [a[0, 64 * k + 64], s[(k + 1) % 2, 0, 0]] (moves)
//                                                cpu.gemm [s[k % 2, 0, 0], ...]
//
// Nothing writes the tensor, so it may be read early. The copy as written still serves the first trip, a box at the
// tensor's edge, and a trip that follows a `continue`. A tile that is only ever a product's B is stored in strips one
// cache line wide, which the micro-kernel need not pack.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "passes/rewrite_with_facts.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/definitions.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t largest_doubled_tile = int64_t{4} << 20;
constexpr int64_t largest_foreseen_value = 256;  // Nodes. A chain of definitions could otherwise grow exponentially.

// Rows of a tensor, each of which is contiguous and becomes whole cache lines of the tile.
struct SourceBox {
  ir::Region region;
  int64_t rows = 1;
  int64_t length = 1;
  ir::Expr row_stride = 0;
};

std::optional<SourceBox> box_copied_by(const Definition& definition) {
  const ir::Expr load = without_widening(definition.value);
  const ir::Type type = definition.tile->element;
  if (!load.is(ir::ExprKind::load) || load.type() != load->buffer->element || type.bits() < 8 || type.is_boolean() ||
      load->operands.empty()) {
    return std::nullopt;
  }
  const Exprs strides = ir::strides_of(load->buffer);
  const Exprs corner = without_widening(definition.value_at(Exprs(definition.indices.size(), 0)))->operands;
  SourceBox box{.region = {load->buffer, corner, Exprs(corner.size(), 1)}};
  for (size_t axis = definition.indices.size(); axis-- > 0;) {
    const ir::Expr& index = definition.indices[axis];
    if (!index.is(ir::ExprKind::variable)) continue;
    const auto uses_index = [&](const ir::Expr& value) { return ir::uses(value, index); };
    const size_t source = std::ranges::find_if(load->operands, uses_index) - load->operands.begin();
    if (std::ranges::count_if(load->operands, uses_index) != 1 || !follows(load->operands[source], index) ||
        !ir::is_constant(box.region.extents[source], 1) || box.rows > 1) {
      return std::nullopt;
    }
    const int64_t extent = definition.tile->shape[axis]->integer;
    box.region.extents[source] = extent;
    if (box.length > 1) {
      box.rows = extent;
      box.row_stride = strides[source];
    } else if (ir::is_constant(strides[source], 1)) {
      box.length = extent;
    } else {
      return std::nullopt;
    }
  }
  const auto is_wide = [](const ir::Expr& index) { return index.type().is_signed() && index.type().bits() >= 32; };
  const bool fills_lines = box.length * type.bits() % (8 * cache_line) == 0;
  return fills_lines && std::ranges::all_of(load->operands, is_wide) ? std::optional(box) : std::nullopt;
}

ir::Expr lies_inside(const ir::Region& box) {
  ir::Expr condition = ir::boolean(true);
  for (size_t axis = 0; axis < box.starts.size(); ++axis) {
    const auto wide = [](const ir::Expr& value) { return ir::cast(ir::Scalar::int64, value); };
    condition = condition && box.starts[axis] >= 0 &&
                wide(box.starts[axis]) <= wide(box.buffer->shape[axis]) - wide(box.extents[axis]);
  }
  return condition;
}

// The widest micro-kernel takes two strips at once.
bool is_only_a_right_operand(const Definition& definition) {
  const ir::Buffer& tile = definition.tile;
  if (tile->shape.size() != 2 || tile->shape[1]->integer * tile->element.bits() % (16 * cache_line) != 0) return false;
  return std::ranges::all_of(definition.reads, [&](const TileRead& read) {
    const ir::Op& product = *read.statement;
    return product.is(ops::gemm) && product.regions[1].buffer == tile && product.regions[0].buffer != tile &&
           !product.attributes.flag("transpose_b") && product.attributes.integer("k") == tile->shape[0]->integer &&
           product.attributes.integer("n") == tile->shape[1]->integer;
  });
}

// What the loop's variables will be on the next trip, where arithmetic can tell.
class NextTrip {
 public:
  explicit NextTrip(const ir::Expr& index) : values_{{index, index + 1}} {}

  void step_over(const ir::Op& op) {
    for (const ir::Expr& result : op.results) {
      if (const std::optional<ir::Expr> value = op.is(ir::ops::let) ? of(op.operands[0]) : std::nullopt) {
        values_[result] = *value;
      } else {
        unknown_.insert(result->id);
      }
    }
  }

  std::optional<ir::Expr> of(const ir::Expr& value) const {
    ir::Expr next = ir::substitute(value, values_);
    int64_t nodes = 0;
    const auto gives_up = [&](const ir::Expr& node) {
      return ++nodes > largest_foreseen_value || unknown_.contains(node->id);
    };
    if (next->reads_memory || ir::any_node(next, gives_up)) return std::nullopt;
    return next;
  }

 private:
  ir::Substitution values_;
  std::set<uint64_t> unknown_;
};

class CopyPipeline {
 public:
  CopyPipeline(ir::Kernel& kernel, ir::Op& loop, ir::Block& before)
      : kernel_(kernel), loop_(loop), index_(loop.results[0]), before_(before) {}

  void run(AccessCounts& accesses, const passes::BufferSet& constant_tensors, const arith::Facts& facts) {
    ir::Block& body = loop_.body();
    const Definitions definitions(accesses, body, facts);
    NextTrip next(index_);
    for (size_t position = 0; position < body.size(); ++position) {
      const std::optional<Definition> definition = definitions.at(position);
      std::optional<SourceBox> box = definition ? box_copied_by(*definition) : std::nullopt;
      if (definition && box && constant_tensors.contains(ir::storage_of(box->region.buffer)) && advance(*box, next)) {
        pipeline(position, *definition, *box);
      }
      next.step_over(body[position]);
    }
    ir::Block merged;
    for (size_t position = 0; position < body.size(); ++position) {
      ir::append(merged, std::move(tests_[position]));
      ir::append(merged, std::move(moves_[position]));
      merged.push_back(std::move(body[position]));
    }
    body = std::move(merged);
  }

 private:
  static bool advance(SourceBox& box, const NextTrip& next) {
    for (ir::Expr& start : box.region.starts) {
      const std::optional<ir::Expr> moved = next.of(start);
      if (!moved) return false;
      start = *moved;
    }
    return true;
  }

  // A product that reads the tile spreads the moves over the loop's products. Failing that, the first will do.
  std::optional<size_t> product_for(size_t position, const Definition& definition) const {
    std::optional<size_t> first;
    for (size_t later = position + 1; later < loop_.body().size(); ++later) {
      const ir::Op& op = loop_.body()[later];
      if (!op.is(ops::gemm)) continue;
      if (passes::effects_of(op).reads.contains(definition.tile)) return later;
      if (!first) first = later;
    }
    return first;
  }

  void pipeline(size_t position, const Definition& definition, const SourceBox& next_box) {
    const ir::Buffer& tile = definition.tile;
    const std::optional<size_t> product = product_for(position, definition);
    const auto stays_inside = [](const TileRead& read) { return read.is_inside || read.statement->is(ops::gemm); };
    if (!product || ir::byte_count(tile) > largest_doubled_tile ||
        !std::ranges::all_of(definition.reads, stays_inside)) {
      return;
    }
    const int64_t line = cache_line * 8 / tile->element.bits();
    const bool is_in_strips = is_only_a_right_operand(definition);
    // The extra row keeps the strips from starting in one cache set.
    Exprs shape = is_in_strips ? Exprs{next_box.length / line, next_box.rows + 1, line} : tile->shape;
    const int64_t line_stride = is_in_strips ? (next_box.rows + 1) * line : line;
    shape.insert(shape.begin(), 2);
    std::erase_if(kernel_.buffers, [&](const ir::Buffer& buffer) { return ir::storage_of(buffer) == tile; });
    const ir::Buffer versions = add_buffer(kernel_, tile->name, tile->element, tile->space, shape);
    const auto place_in = [&](const ir::Expr& trip, Exprs indices) {
      indices.insert(indices.begin(), ir::cast(ir::Scalar::int32, trip % 2));
      indices.resize(shape.size(), 0);
      return ir::point(versions, std::move(indices));
    };

    ir::Op& copy = loop_.body()[position];
    if (is_in_strips) {
      copy = serial_loops({next_box.rows, shape[1], line}, [&](const Exprs& at) -> ir::Block {
               const ir::Expr value = definition.value_at({at[0], at[1] * line + at[2]});
               return {ir::make_store(versions, place_in(index_, {at[1], at[0], at[2]}).starts, value, copy.span)};
             }).front();
      ir::edit_each_op(loop_.body(), [&](ir::Op& op) {
        if (op.is(ops::gemm) && op.regions[1].buffer == tile) op.attributes.set("strip_stride", line_stride);
      });
    }
    ir::rewrite_accesses(loop_.body(), [&](const ir::Region& place) {
      return place.buffer == tile ? place_in(index_, is_in_strips ? Exprs() : place.starts) : place;
    });

    const ir::Expr none = ir::integer(index_.type(), -1);
    const ir::Buffer held = add_cell(kernel_, tile->name + "_trip", index_.type());
    evaluate_once(loop_, before_);
    before_.push_back(write_cell(held, none));
    copy = ir::make_branch(ir::not_equal(read_cell(held), index_), {copy});
    ir::Block& tests = tests_[*product];
    const ir::Expr moves = define(tests, "moves", index_ + 1 < loop_.operands[0] && lies_inside(next_box.region));
    tests.push_back(write_cell(held, ir::select(moves, index_ + 1, none)));
    moves_[*product].push_back(
        ir::Op(ops::move, {ir::point(next_box.region.buffer, next_box.region.starts), place_in(index_ + 1, {})},
               {moves, ir::cast(ir::Scalar::int64, next_box.row_stride)},
               {{"rows", next_box.rows},
                {"lines", next_box.length / line},
                {"row_stride", is_in_strips ? line : next_box.length},
                {"line_stride", line_stride}},
               loop_.span));
  }

  ir::Kernel& kernel_;
  ir::Op& loop_;
  ir::Expr index_;
  ir::Block& before_;
  std::map<size_t, ir::Block> tests_;  // Both go in front of the product at that position.
  std::map<size_t, ir::Block> moves_;
};

}  // namespace

void pipeline_copies(ir::Kernel& kernel, const ir::Program& program) {
  if (binds_pointers(kernel) || !program.options.allows("pipelining")) return;
  AccessCounts accesses = count_accesses(kernel);
  const passes::BufferSet constant_tensors = passes::read_only_tensors(kernel, program);
  passes::rewrite_with_facts(
      kernel.body, arith::Facts(program, kernel), [&](ir::Op op, const arith::Facts& facts, ir::Block& out) {
        const auto is_product = [](const ir::Op& inner) { return inner.is(ops::gemm); };
        if (op.is(ir::ops::loop) && op.results[0].type().is_signed() && std::ranges::any_of(op.body(), is_product)) {
          CopyPipeline(kernel, op, out).run(accesses, constant_tensors, facts.inside(op));
        }
        out.push_back(std::move(op));
      });
}

}  // namespace tilewright::cpu
