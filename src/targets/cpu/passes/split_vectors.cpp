// The language's short vectors suit a GPU's registers and not a CPU's, so they become scalars, and the C compiler
// chooses its own widths.
//
//   let v = a.float32x2[i]            let v = a[i]
//   b[i] = v * v              =>      let v_1 = a[i + 1]
//                                     ...
//
// A statement evaluates all its lanes before it writes any.
#include <map>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

ir::Type unsigned_like(ir::Type type) { return ir::parse_type(format("uint{}", type.scalar_bits())).value(); }

bool is_vector(const ir::Expr& node) {
  return node.type().lanes > 1 || (node->buffer && node->buffer->element.lanes > 1);
}

class VectorSplitter {
 public:
  explicit VectorSplitter(ir::Kernel& kernel) : kernel_(kernel) {}

  void split(ir::Block& block) {
    ir::Block result;
    for (ir::Op& op : block) {
      const bool defines_vector = !op.results.empty() && is_vector(op.results[0]);
      const bool accesses_element = op.is(ir::ops::store) || op.is(ir::ops::atomic) || op.is(ir::ops::atomic_store);
      if (defines_vector || (accesses_element && is_vector(op.operands[0]))) {
        split_statement(op, result);
        continue;
      }
      if (op.is(ir::ops::print)) split_printed(op);
      ir::edit_each_expr(op, [&](const ir::Expr& value) { return lane(value, 0); });
      for (ir::Block& inner : op.blocks) split(inner);
      result.push_back(std::move(op));
    }
    block = std::move(result);
  }

 private:
  void split_statement(ir::Op& op, ir::Block& out) {
    const int count = (op.results.empty() ? op.operands : op.results)[0].type().lanes;
    for (ir::Region& place : op.regions) {
      for (ir::Expr& index : place.starts) index = index->reads_memory ? define(out, "index", lane(index, 0)) : index;
    }
    ir::Block lanes(count, op);
    Exprs results;
    for (int index = 0; index < count; ++index) {
      ir::Op& scalar = lanes[index];
      for (ir::Expr& value : scalar.operands) {
        value = lane(value, index);
        if (!op.regions.empty() && value->reads_memory) value = define(out, "lane", value);
      }
      for (ir::Region& place : scalar.regions) place = lane_of(place, index);
      for (ir::Expr& result : scalar.results) {
        result = results.emplace_back(ir::variable(result->name, result.type().element()));
      }
    }
    if (!results.empty()) variables_[op.results[0]] = std::move(results);
    ir::append(out, std::move(lanes));
  }

  // A vector prints as "(x, y)".
  void split_printed(ir::Op& op) {
    const std::string_view pattern = op.attributes.text("message");
    std::string message;
    Exprs scalars;
    size_t done = 0;
    for (const ir::Expr& value : op.operands) {
      const size_t hole = pattern.find("{}", done);
      if (hole == std::string_view::npos) break;
      const int count = value.type().lanes;
      const std::string holes = join(std::vector<std::string_view>(count, "{}"));
      message += format(count == 1 ? "{}{}" : "{}({})", pattern.substr(done, hole - done), holes);
      done = hole + 2;
      for (int index = 0; index < count; ++index) scalars.push_back(lane(value, index));
    }
    message += pattern.substr(done);
    op.attributes.set("message", message);
    op.operands = std::move(scalars);
  }

  // A buffer of vectors is seen as one of scalars, with the lanes as a last axis.
  ir::Region lane_of(ir::Region place, int index) {
    for (ir::Expr& start : place.starts) start = lane(start, 0);
    const int width = place.buffer->element.lanes;
    if (index >= width) place.starts.back() = place.starts.back() + index / width;
    if (width == 1) return place;
    ir::Buffer& view = views_[place.buffer];
    if (!view) {
      Exprs shape = place.buffer->shape;
      Exprs strides = place.buffer->strides;
      shape.emplace_back(width);
      for (ir::Expr& stride : strides) stride = ir::cast(ir::Scalar::int64, stride) * width;
      if (!strides.empty()) strides.emplace_back(1);
      view = add_view(kernel_, place.buffer, place.buffer->element.element(), shape, strides);
    }
    place.starts.emplace_back(index % width);
    return ir::point(view, std::move(place.starts));
  }

  // Any lane of a scalar is the scalar.
  ir::Expr lane(const ir::Expr& value, int index) {
    if (!ir::any_node(value, &is_vector)) return value;
    if (value.type().lanes == 1) index = 0;
    const ir::Type type = value.type().element();
    switch (value->kind) {
      case ir::ExprKind::variable: return variables_.at(value)[index];
      case ir::ExprKind::vector: return lane(value.operand(index), 0);
      case ir::ExprKind::lane: return lane(value.operand(0), static_cast<int>(value.operand(1)->integer));
      case ir::ExprKind::reinterpret: return reinterpreted_lane(value.operand(0), type, index);
      case ir::ExprKind::load:
      case ir::ExprKind::address: {
        const ir::Region place = lane_of(ir::point(value->buffer, value->operands), index);
        return value.is(ir::ExprKind::load) ? ir::load(place.buffer, place.starts)
                                            : ir::address(place.buffer, place.starts);
      }
      default: break;
    }
    if (value->name == "dot4") return dot_product(value);
    Exprs operands;
    for (const ir::Expr& operand : value->operands) operands.push_back(lane(operand, index));
    if (value.is(ir::ExprKind::cast)) return ir::cast(type, operands[0]);
    if (value.is(ir::ExprKind::call)) return ir::call(value->name, type, std::move(operands));
    return ir::with_operands(value, std::move(operands));
  }

  ir::Expr dot_product(const ir::Expr& call) {
    ir::Expr sum = lane(call.operand(2), 0);
    for (int index = 0; index < call.operand(0).type().lanes; ++index) {
      sum = sum +
            ir::cast(call.type(), lane(call.operand(0), index)) * ir::cast(call.type(), lane(call.operand(1), index));
    }
    return sum;
  }

  // Lanes are packed with the first in the lowest bits.
  ir::Expr reinterpreted_lane(const ir::Expr& source, ir::Type type, int index) {
    const ir::Type from = unsigned_like(source.type());
    const ir::Type to = unsigned_like(type);
    const auto bits_of = [&](int source_lane) { return ir::reinterpret(from, lane(source, source_lane)); };
    if (to.bits() <= from.bits()) {
      const int parts = from.bits() / to.bits();
      const ir::Expr shift = ir::integer(from, int64_t{index % parts} * to.bits());
      return ir::reinterpret(type, ir::cast(to, ir::binary(ir::ExprKind::shift_right, bits_of(index / parts), shift)));
    }
    const int parts = to.bits() / from.bits();
    ir::Expr packed = ir::zero(to);
    for (int part = 0; part < parts; ++part) {
      const ir::Expr shift = ir::integer(to, int64_t{part} * from.bits());
      const ir::Expr bits = ir::cast(to, bits_of(index * parts + part));
      packed = ir::binary(ir::ExprKind::bit_or, packed, ir::binary(ir::ExprKind::shift_left, bits, shift));
    }
    return ir::reinterpret(type, packed);
  }

  ir::Kernel& kernel_;
  std::map<ir::Expr, Exprs, ir::ExprOrder> variables_;
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> views_;
};

}  // namespace

void split_vectors(ir::Kernel& kernel, const ir::Program& /*program*/) { VectorSplitter(kernel).split(kernel.body); }

}  // namespace tilewright::cpu
