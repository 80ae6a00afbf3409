#include "targets/cuda/passes/tma.h"

#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t longest_box_side = 256;
constexpr int64_t most_boxes = 64;
constexpr size_t most_axes = 5;
constexpr int64_t box_alignment = 128;  // Of a box's first byte in shared memory.
// Coordinates are 32 bits. A box that starts here still ends within them.
constexpr int64_t farthest_coordinate = (int64_t{1} << 31) - 2 * longest_box_side;

struct Sides {
  const ir::Region& tensor;
  const ir::Region& tile;
  bool is_store;

  explicit Sides(const ir::Op& copy)
      : tensor(copy.regions[copy.regions[0].buffer->space == ir::Space::global ? 0 : 1]),
        tile(copy.regions[copy.regions[0].buffer->space == ir::Space::global ? 1 : 0]),
        is_store(&tensor == &copy.regions[1]) {}

  int64_t element_bytes() const { return tile.buffer->element.bits() / 8; }
};

// The largest part of `extent` that fits a box side, and after which the next box starts aligned.
std::optional<int64_t> box_side(int64_t extent, int64_t pitch_bytes) {
  if (extent <= longest_box_side) return extent;
  for (int64_t side = longest_box_side; side > 0; --side) {
    if (extent % side == 0 && side * pitch_bytes % box_alignment == 0) return side;
  }
  return std::nullopt;
}

// A box's extent along each moving axis. It is stored densely, so it spans rows only if it is as wide as they are.
std::optional<std::vector<int64_t>> box_of(const Sides& sides, const layout::StorageLayout& storage) {
  const std::vector<size_t> axes = moving_axes(sides.tile);
  const std::vector<int64_t> extents = constants(moving_extents(sides.tile));
  const int64_t bytes = sides.element_bytes();
  const int64_t row_length =
      storage.is_panelled() ? storage.panel_bytes / bytes : sides.tile.buffer->shape.back()->integer;
  const auto columns = storage.is_panelled() ? row_length : box_side(extents.back(), bytes);
  if (!columns || extents.back() % *columns != 0 || *columns * bytes % layout::chunk_bytes != 0) return std::nullopt;

  std::vector<int64_t> box(axes.size(), 1);
  box.back() = *columns;
  if (axes.size() >= 2 && axes.end()[-2] + 1 == axes.back() && *columns == row_length) {
    box.end()[-2] = box_side(extents.end()[-2], row_length * bytes).value_or(1);
  }
  int64_t count = 1;
  for (size_t axis = 0; axis < box.size(); ++axis) count *= extents[axis] / box[axis];
  return count <= most_boxes ? std::optional(box) : std::nullopt;
}

bool fits_tensor_map(const Sides& sides, const arith::Facts& facts, const ir::Program& program) {
  const ir::Buffer& tensor = sides.tensor.buffer;
  const int64_t unit = layout::chunk_bytes / sides.element_bytes();
  const auto is_aligned = [&](const ir::Expr& value) { return facts.divisor(value) % unit == 0; };
  const auto is_known = [&](const ir::Expr& value) { return is_known_at_launch(value, program); };
  const std::vector<ir::Expr> strides = ir::strides_of(tensor);
  if (std::ranges::count(program.parameters, ir::storage_of(tensor), &ir::Parameter::buffer) == 0 ||
      strides.size() > most_axes || !std::ranges::all_of(tensor->shape, is_known) ||
      !std::ranges::all_of(strides, is_known)) {
    return false;
  }
  const auto is_degenerate = [](const ir::Expr& value) { return ir::as_integer(value).value_or(1) <= 0; };
  const auto is_too_long = [](const ir::Expr& extent) { return ir::as_integer(extent) > farthest_coordinate; };
  if (std::ranges::any_of(tensor->shape, is_degenerate) || std::ranges::any_of(strides, is_degenerate) ||
      std::ranges::any_of(tensor->shape, is_too_long)) {
    return false;
  }
  if (!ir::is_constant(strides.back(), 1) || !std::all_of(strides.begin(), strides.end() - 1, is_aligned) ||
      !is_aligned(sides.tensor.starts.back())) {
    return false;
  }
  // Stores fault on negative coordinates, and clip a row's end only to whole chunks.
  const auto is_coordinate = [&](const ir::Expr& start) { return !sides.is_store || facts.range(start).min >= 0; };
  return std::ranges::all_of(sides.tensor.starts, is_coordinate) &&
         (!sides.is_store || is_aligned(tensor->shape.back()));
}

bool boxes_start_aligned(const Sides& sides, const std::vector<int64_t>& box, const layout::StorageLayout& storage,
                         arith::Facts facts) {
  const Indices extents = moving_extents(sides.tile);
  Indices steps;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    const ir::Expr index = ir::variable("box");
    facts.bind_index(index, extents[axis] / box[axis]);
    steps.push_back(extents[axis]->integer == box[axis] ? 0 : index * box[axis]);
  }
  const Indices corner = element_at(sides.tile, steps);
  const ir::Expr offset = layout::storage_offset(storage, sides.tile.buffer, corner, layout::Swizzle::left_to_hardware);
  return facts.divisor(facts.simplify(offset)) % (box_alignment / sides.element_bytes()) == 0 &&
         (!storage.is_panelled() || facts.divisor(corner.back()) % box.back() == 0);
}

// A run-time index into the leading axes picks a version, and is trusted as in any element access.
bool stays_in_tile(const ir::Region& tile, const arith::Facts& facts) {
  return std::ranges::all_of(moving_axes(tile), [&](size_t axis) {
    return facts.prove(0 <= tile.starts[axis] && tile.starts[axis] + tile.extents[axis] <= tile.buffer->shape[axis]);
  });
}

// A start that 32 bits cannot hold lies outside the tensor, and so does the nearest that they can.
ir::Expr as_coordinate(const ir::Expr& start) {
  if (start.type() == ir::Scalar::int32) return start;
  const ir::Expr wide = ir::cast(ir::Scalar::int64, start);
  return ir::cast(ir::Scalar::int32, ir::maximum(ir::minimum(wide, farthest_coordinate), -farthest_coordinate));
}

// Whether a tensor may be reached under another name, or be announced to another kernel as complete.
bool lets_others_look(const ir::Op& op) {
  if (op.is(ir::ops::call_foreign)) return op.attributes.text("function").starts_with("__threadfence");
  const std::string_view order = op.attributes.text("order", "relaxed");
  return op.is(ir::ops::bind_pointer) || (order != "relaxed" && order != "acquire" && !op.is(ir::ops::atomic_load));
}

}  // namespace

bool can_use_tma(const ir::Op& copy, const Place& place, const ir::Kernel& kernel, const ir::Program& program,
                 const Plan& plan) {
  if (plan.target.architecture < 90 || !program.options.allows("tma") ||
      program.tensor_alignment < layout::chunk_bytes || copy.attributes.flag("disable_tma")) {
    return false;
  }
  const Sides sides(copy);
  const ir::Buffer& tile = sides.tile.buffer;
  const ir::Type element = tile->element;
  if (tile->space != ir::Space::shared || sides.tensor.buffer->space != ir::Space::global ||
      element != sides.tensor.buffer->element || element.bits() < 8 || element.bits() > 64) {
    return false;
  }
  for (const ir::Region* region : {&sides.tensor, &sides.tile}) {
    const std::vector<size_t> axes = moving_axes(*region);
    const bool is_static =
        std::ranges::all_of(region->extents, [](const ir::Expr& extent) { return ir::as_integer(extent) > 0; });
    if (!is_static || axes.empty() || axes.back() + 1 != region->extents.size()) return false;
  }
  const bool has_safe_value = ir::any_op(kernel.body, [&](const ir::Op& op) {
    return op.is(ir::ops::annotate_safe_value) && touches(op, ir::storage_of(sides.tensor.buffer));
  });
  const layout::StorageLayout storage = plan.storage_layout(tile);
  if ((has_safe_value && !sides.is_store) || storage.annotation ||
      (storage.is_panelled() && !storage.has_rows_of(tile)))
    return false;

  const auto box = box_of(sides, storage);
  return box && fits_tensor_map(sides, place.facts, program) && stays_in_tile(sides.tile, place.facts) &&
         boxes_start_aligned(sides, *box, storage, place.facts);
}

bool is_only_access(const ir::Op& copy, const ir::Kernel& kernel, const ir::Program& program) {
  const ir::Buffer& tensor = ir::storage_of(copy.regions[1].buffer);
  int64_t count = 0;
  for (const ir::Op& op : kernel.body) {
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access, const ir::Op&) {
      count += ir::storage_of(region.buffer) == tensor ? 1 : 0;
    });
  }
  return count == 1 && !program.options.tensors_may_overlap && !ir::any_op(kernel.body, &lets_others_look);
}

ir::Op wait_for_stores(const ir::Buffer& tile, int64_t pending, bool is_source_only, const ir::Span& span) {
  return ir::Op(ir::ops::bulk_store_wait, {ir::whole(tile)}, {},
                {{"pending", pending}, {"source_only", is_source_only ? 1 : 0}}, span);
}

int64_t copied_bytes(const ir::Op& copy) {
  const Sides sides(copy);
  int64_t bytes = sides.element_bytes();
  for (const int64_t extent : constants(sides.tile.extents)) bytes *= extent;
  return bytes;
}

ir::Block issue_boxes(const ir::Op& copy, Plan& plan) {
  const Sides sides(copy);
  const ir::Buffer& tensor = sides.tensor.buffer;
  for (const Indices* sizes : {&tensor->shape, &tensor->strides}) {
    for (const ir::Expr& size : *sizes) {
      if (ir::as_integer(size)) continue;
      plan.requirements.push_back(size > 0);
      if (sizes == &tensor->shape && size.type().bits() > 32) plan.requirements.push_back(size <= farthest_coordinate);
    }
  }

  const layout::StorageLayout storage = plan.storage_layout(sides.tile.buffer);
  const std::vector<int64_t> box = box_of(sides, storage).value();
  std::vector<int64_t> tensor_box(tensor->shape.size(), 1);
  Indices indices;
  Indices steps;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    tensor_box[moving_axes(sides.tensor)[axis]] = box[axis];
    indices.push_back(ir::variable("box"));
    steps.push_back(indices.back() * box[axis]);
  }
  ir::Region corner = ir::point(tensor, element_at(sides.tensor, steps));
  for (ir::Expr& coordinate : corner.starts) coordinate = as_coordinate(coordinate);
  const ir::Region start = ir::point(sides.tile.buffer, element_at(sides.tile, steps));

  ir::Attributes attributes{{"box", tensor_box}, {"swizzle", std::max(storage.panel_bytes, layout::chunk_bytes)}};
  if (copy.attributes.has("combiner")) attributes.set("combiner", std::string(copy.attributes.text("combiner")));
  ir::Block nest =
      only(sides.is_store ? ir::Op(ops::tma_store, {start, corner}, {}, attributes, copy.span)
                          : ir::Op(ops::tma_load, {corner, start, copy.regions[2]}, {}, attributes, copy.span));
  const Indices extents = moving_extents(sides.tile);
  for (size_t axis = box.size(); axis-- > 0;)
    nest = only(ir::make_loop(indices[axis], extents[axis] / box[axis], std::move(nest), "unrolled", copy.span));
  if (sides.is_store)
    nest.emplace_back(ir::ops::bulk_store_commit, std::vector<ir::Region>{}, Indices{}, ir::Attributes{}, copy.span);
  return nest;
}

}  // namespace tilewright::cuda
