// The cube reads only L0A and L0B, so a product of tiles in L1 goes through them, a slice of its depth at a time.
//
//   matmul [a, b, c] (clear)   =>   for each slice: turn [left, right]:
//                                     move a[:, slice] -> left;  move b[slice, :] -> right
//                                     matmul [left, right, c] (clear and it is the first)
//
// All products share the two buffers, which have two versions each so that a slice loads while the last is multiplied.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Region;
using ir::Scalar;

constexpr int64_t fractal_rows = 16;
constexpr int64_t longest_side = 4095;

struct Product {
  std::array<Expr, 2> outer;  // The rows of a, and the columns of b.
  Expr depth;
  std::array<int64_t, 2> room{};  // Upper bounds of the two above.
  int64_t most_depth = 0;
  int64_t slice = 0;
  int bits = 0;

  int64_t bytes(size_t side) const { return round_up(room[side], fractal_rows) * slice * bits / 8; }
};

// Turned over, an odd number of its rows would end inside a byte. So it is left as it is stored until it is emitted.
bool is_packed(const Region& region) { return region.buffer->element == Scalar::float4_e2m1fn; }

void check_operands(const Op& op, const LoweredKernel& kernel) {
  const auto memory = [&](size_t index) { return kernel.memory_of(op.regions[index].buffer); };
  const bool is_direct = memory(0) == Memory::l0a && memory(1) == Memory::l0b;
  if ((!is_direct && (memory(0) != Memory::l1 || memory(1) != Memory::l1)) || memory(2) != Memory::l0c) {
    throw ir::CompileError(op.span, "the operands of this product are in {}, {} and {}", memory(0), memory(1),
                           memory(2))
        .hint("the first two must be in L1, or in L0A and L0B, and the accumulator in L0C");
  }
  for (const Region& region : op.regions) {
    if (region.extents.size() >= 2 && ir::same(window_of(region, op.span).rows, region.extents.rbegin()[1])) continue;
    throw ir::CompileError(op.span, "this part of `{}` is not a matrix", region.buffer->name);
  }
  const ir::Type input = op.regions[0].buffer->element;
  const ir::Type output = op.regions[2].buffer->element;
  const bool is_known = input.is_float() ? input.bits() <= 32 && (input.bits() >= 16 || kernel.chip == Chip::a5)
                                         : input == Scalar::int8 || input == Scalar::int4;
  const ir::Type other = op.regions[1].buffer->element;
  if (!is_known || (other != input && (!other.is_float() || other.bits() != 8 || input.bits() != 8)) ||
      output != (input.is_float() ? Scalar::float32 : Scalar::int32)) {
    throw ir::CompileError(op.span, "the cube of the {} cannot multiply {} by {} into {}", kernel.chip, input, other,
                           output)
        .hint("floats accumulate in float32 and int8 in int32, and only the 950 takes float8");
  }
}

Product product_of(const Op& op, const LoweredKernel& kernel) {
  check_operands(op, kernel);
  Product product{.depth = op.regions[0].extents[depth_axis(op, 0)], .bits = op.regions[0].buffer->element.bits()};
  const auto require_equal = [&](const Expr& left, const Expr& right) {
    if (!ir::as_integer(left) || !ir::as_integer(right) || left->integer == right->integer) return;
    throw ir::CompileError(op.span, "a product cannot take ({}) and ({}) into ({})", join(op.regions[0].extents),
                           join(op.regions[1].extents), join(op.regions[2].extents));
  };
  const auto bound = [&](size_t side, size_t axis) {
    return ir::as_integer(op.regions[side].extents[axis]).value_or(op.regions[side].buffer->shape[axis]->integer);
  };
  require_equal(product.depth, op.regions[1].extents[depth_axis(op, 1)]);
  for (const size_t side : {0, 1}) {
    const size_t axis = 2 * op.regions[side].starts.size() - 3 - depth_axis(op, side);
    product.outer[side] = op.regions[side].extents[axis];
    product.room[side] = bound(side, axis);
    require_equal(product.outer[side], op.regions[2].extents.rbegin()[1 - side]);
  }
  if (std::ranges::max(product.room) > longest_side) {
    throw ir::CompileError(op.span, "a product has at most {} rows and columns", longest_side);
  }
  product.most_depth = bound(0, depth_axis(op, 0));
  const int64_t step = is_scaled(op) ? scale_step : std::max(block_bytes * 8 / product.bits, fractal_rows);
  const int64_t half = capacity_of(kernel.chip, Memory::l0a, false).usable / 2;
  const int64_t fits = half * 8 / product.bits / round_up(std::ranges::max(product.room), fractal_rows);
  product.slice = std::clamp(fits / step * step, step, round_up(product.most_depth, step));
  return product;
}

class Stager {
 public:
  explicit Stager(LoweredKernel& kernel) : kernel_(kernel) {}

  void run() {
    std::array<int64_t, 2> bytes{};
    ir::for_each_op(kernel_.kernel.body, [&](const Op& op) {
      if (!op.is(ops::matmul)) return;
      const Product product = product_of(op, kernel_);
      if (!is_staged(op)) return;
      for (const size_t side : {0, 1}) bytes[side] = std::max(bytes[side], product.bytes(side));
    });
    if (bytes[0] == 0) return;
    const int64_t versions =
        std::ranges::max(bytes) * 2 <= capacity_of(kernel_.chip, Memory::l0a, false).usable ? 2 : 1;
    for (const size_t side : {0, 1}) {
      stages_[side] = ir::make_buffer({.name = side == 0 ? "left_slice" : "right_slice",
                                       .element = Scalar::uint8,
                                       .space = ir::Space::shared,
                                       .shape = {bytes[side]},
                                       .origin = ir::Origin::scratch});
      kernel_.placements[stages_[side]] = {
          .memory = side == 0 ? Memory::l0a : Memory::l0b, .versions = versions, .has_given_versions = true};
      if (!ir::any_op(kernel_.kernel.body, [](const Op& op) { return is_scaled(op); })) continue;
      ir::BufferNode scales = *stages_[side];
      scales.name += "_scales";
      scales.shape = {bytes[side] / scale_shrink};
      Placement& data = kernel_.placements[stages_[side]];
      data.scales = ir::make_buffer(scales);
      kernel_.placements[data.scales] = {.memory = side == 0 ? Memory::scale_a : Memory::scale_b};
    }
    ir::rewrite_ops(kernel_.kernel.body, [&](Op op, Block& result) {
      op.is(ops::matmul) && is_staged(op) ? stage(op, result) : result.push_back(std::move(op));
    });
  }

 private:
  bool is_staged(const Op& op) const { return kernel_.memory_of(op.regions[0].buffer) == Memory::l1; }

  Op slice_of(const Op& op, const Product& product, const Expr& first, const Expr& depth) const {
    Op result(turn, {ir::whole(stages_[0]), ir::whole(stages_[1])}, {}, {}, op.span);
    Block& body = result.body();
    Op matmul(ops::matmul, {}, {op.operands[0] && ir::equal(first, 0)}, {}, op.span);
    if (op.attributes.flag("unit_flag")) matmul.attributes.set("unit_flag", 1);
    for (const size_t side : {0, 1}) {
      Region source = op.regions[side];
      const size_t axis = depth_axis(op, side);
      source.starts[axis] = source.starts[axis] + first;
      source.extents[axis] = depth;
      ir::BufferNode view = *stages_[side];
      view.element = source.buffer->element;
      view.base = stages_[side];
      view.shape = {product.room[side], ir::as_integer(depth).value_or(product.slice)};
      std::vector<Expr> extents{product.outer[side], depth};
      const bool keeps_flip = is_flipped(op, side) && is_packed(source);
      if (keeps_flip) matmul.attributes.set(side == 0 ? "transpose_a" : "transpose_b", 1);
      if ((side == 1) != keeps_flip) {
        std::ranges::reverse(view.shape);
        std::ranges::reverse(extents);
      }
      const Region target{ir::make_buffer(view), {0, 0}, extents};
      body.push_back(Op(ops::move, {source, target},
                        {extents[0], extents[1], source.buffer->shape.back(), view.shape[1]}, {}, op.span));
      if (is_flipped(op, side) && !keeps_flip) body.back().attributes.set("transpose", 1);
      matmul.regions.push_back(target);
    }
    matmul.regions.push_back(op.regions[2]);
    for (size_t side = 0; side < 2 && is_scaled(op); ++side) {
      Region source = op.regions[3 + side];
      const int64_t covered = scale_block * source.buffer->element.bits() / 8;
      source.starts.back() = source.starts.back() + first / covered;
      source.extents.back() = depth / covered;
      const ir::Buffer& scales = kernel_.placements.at(stages_[side]).scales;
      ir::BufferNode view = *scales;
      view.element = source.buffer->element;
      view.base = scales;
      view.shape = {product.room[side], ir::as_integer(depth).value_or(product.slice) / covered};
      const Region target{ir::make_buffer(view), {0, 0}, {product.outer[side], source.extents.back()}};
      body.push_back(Op(ops::move, {source, target},
                        {target.extents[0], target.extents[1], source.buffer->shape.back(), view.shape[1]}, {},
                        op.span));
      result.regions.push_back(ir::whole(scales));
      matmul.regions.push_back(target);
    }
    body.push_back(std::move(matmul));
    return result;
  }

  // The adapter's product orders itself against loads and stores, and its kernels count on that.
  void stage(const Op& op, Block& result) const {
    const Product product = product_of(op, kernel_);
    const bool has_fences = kernel_.kernel.attributes.text("dialect") == "adapter" && !is_on(kernel_, "auto_flags");
    if (has_fences)
      ir::append(result, {make_fence(Pipe::mte2, Pipe::mte1, op.span), make_fence(Pipe::fix, Pipe::m, op.span)});
    const Expr index = ir::variable("slice", product.depth.type());
    const Expr whole_slices = product.depth / product.slice;
    const Expr rest = product.depth % product.slice;
    result.push_back(ir::make_loop(index, whole_slices, {slice_of(op, product, index * product.slice, product.slice)},
                                   "serial", op.span));
    if (!ir::is_constant(rest, 0)) {
      ir::append(result, ir::guarded(rest > 0, {slice_of(op, product, whole_slices * product.slice, rest)}, op.span));
    }
    if (ir::is_constant(whole_slices, 0)) result.erase(result.end() - 2);
    if (has_fences)
      ir::append(result, {make_fence(Pipe::mte1, Pipe::mte2, op.span), make_fence(Pipe::m, Pipe::fix, op.span)});
  }

  LoweredKernel& kernel_;
  std::array<ir::Buffer, 2> stages_;
};

}  // namespace

bool is_flipped(const Op& product, size_t side) {
  return product.attributes.flag(side == 0 ? "transpose_a" : "transpose_b");
}

size_t depth_axis(const Op& product, size_t side) {
  return product.regions[side].starts.size() - (is_flipped(product, side) == (side == 1) ? 1 : 2);
}

// Only moves write L0A and L0B, so an operand that lies there transposed can be turned over on its way in. Each
// view that a product reads goes its own way, and any other goes with the first of its storage.
void turn_over_operands(Block& body, const LoweredKernel& kernel, bool wants_packed) {
  std::map<ir::Buffer, bool, ir::BufferOrder> is_turned;
  std::map<ir::Buffer, bool, ir::BufferOrder> is_storage_turned;
  ir::edit_each_op(body, [&](Op& op) {
    if (!op.is(ops::matmul) || kernel.memory_of(op.regions[0].buffer) == Memory::l1) return;
    if (is_packed(op.regions[0]) != wants_packed) return;
    for (const size_t side : {0, 1}) {
      const ir::Buffer& operand = op.regions[side].buffer;
      is_storage_turned.try_emplace(ir::storage_of(operand), is_flipped(op, side));
      if (is_turned.try_emplace(operand, is_flipped(op, side)).first->second != is_flipped(op, side)) {
        throw ir::CompileError(op.span, "`{}` is transposed in some products and not in others", operand->name)
            .hint("load each form into a buffer or a view of its own");
      }
    }
    op.attributes.erase("transpose_a");
    op.attributes.erase("transpose_b");
  });
  ir::edit_each_op(body, [&](Op& op) {
    for (Region& region : op.regions) {
      const auto found = is_storage_turned.find(ir::storage_of(region.buffer));
      if (found == is_storage_turned.end() || region.extents.size() < 2 || is_packed(region) != wants_packed) continue;
      if (!is_turned.try_emplace(region.buffer, found->second).first->second) continue;
      ir::BufferNode view = *region.buffer;
      view.base = found->first;
      for (std::vector<Expr>* axes : {&view.shape, &region.starts, &region.extents}) {
        std::iter_swap(axes->rbegin(), axes->rbegin() + 1);
      }
      region.buffer = ir::make_buffer(view);
      if (!op.is(ops::move)) continue;
      op.operands = {op.operands[1], op.operands[0], op.operands[2], view.shape.back()};
      op.attributes.set("transpose", op.attributes.flag("transpose") ? 0 : 1);
    }
  });
}

void stage_products(LoweredKernel& kernel) {
  Stager(kernel).run();
  turn_over_operands(kernel.kernel.body, kernel, false);
}

}  // namespace tilewright::ascend
