#include "builder/memory.h"

#include <algorithm>

#include "builder/control.h"
#include "builder/limits.h"
#include "builder/reducers.h"
#include "builder/scalars.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

// A size does not wrap, so `n * 2` widens to `int64(n) * 2`, which can be compared with the extents (n, 2).
Expr widened_size(const Expr& size) {
  const bool is_sum = size.is(ir::ExprKind::add) || size.is(ir::ExprKind::subtract);
  if (!is_sum && !size.is(ir::ExprKind::multiply)) return ir::cast(Scalar::int64, size);
  return ir::binary(size->kind, widened_size(size.operand(0)), widened_size(size.operand(1)));
}

// Two sizes that each fit 32 bits need not fit them together, as in a flattened matrix. A call is refused if one that
// is left in 32 bits overflows, but nothing could test those that only the kernel knows.
Expr widened_product(const Builder& builder, const Expr& size, bool is_flat_extent) {
  if (ir::as_integer(size)) return size;
  const Expr expanded = builder.facts().expand(size);
  const bool is_tested = builder.is_launch_constant(expanded);
  const auto needs_width = [&](const Expr& part) {
    if (!part.is(ir::ExprKind::multiply)) return false;
    return !is_tested || (is_flat_extent && !ir::as_integer(part.operand(0)) && !ir::as_integer(part.operand(1)));
  };
  return ir::any_node(expanded, needs_width) ? widened_size(expanded) : size;
}

// Threads are ordered only between statements, so `s[tx] = s[tx + 1]` has to become two.
bool may_race_with_itself(const Builder& builder, const Region& target, const Expr& value) {
  if (target.buffer->space != Space::shared || builder.is_inside(ops::parallel)) return false;
  return ir::any_node(value, [&](const Expr& node) {
    return node.is(ExprKind::load) && ir::storage_of(node->buffer) == ir::storage_of(target.buffer) &&
           (node->buffer != target.buffer || !std::ranges::equal(node->operands, target.starts, ir::ExprSame{}));
  });
}

Exprs sizes_of(const Builder& builder, const Exprs& values, std::string_view what) {
  if (values.size() > limits::axes) {
    throw builder.error("a buffer has at most {} axes, but this has {}", limits::axes, values.size());
  }
  Exprs sizes;
  for (const Expr& value : values) {
    sizes.push_back(constant_if_possible(builder, whole_number(builder, value, what)));
    if (ir::as_integer(sizes.back()).value_or(0) < 0) {
      throw builder.error("{} cannot be negative, but it is {}", what, sizes.back());
    }
  }
  return sizes;
}

// Run-time extents count as 1.
bool exceeds(const Exprs& shape, int64_t limit) {
  int64_t room = limit;
  for (const Expr& extent : shape) room /= std::max<int64_t>(ir::as_integer(extent).value_or(1), 1);
  return room == 0;
}

Exprs tile_shape(const Builder& builder, const Exprs& extents) {
  Exprs shape = sizes_of(builder, extents.empty() ? Exprs{1} : extents, "an extent");
  for (const Expr& extent : shape) {
    if (!ir::as_integer(extent)) {
      throw builder.error("the shape of a tile must be known when compiling, but it has the extent `{}`", extent)
          .hint("loop over tiles of a fixed size, or make the size a T.const");
    }
    if (extent->integer == 0) throw builder.error("a tile cannot be empty, but its shape is ({})", join(shape));
  }
  if (exceeds(shape, limits::tile_elements)) {
    throw builder.error("a tile has at most {} elements, but its shape is ({})", limits::tile_elements, join(shape));
  }
  return shape;
}

void require_rank(const Builder& builder, const Buffer& buffer, size_t count) {
  if (count == buffer->shape.size()) return;
  throw builder.error("`{}` has {} axes, but {} indices are given", buffer->name, buffer->shape.size(), count)
      .note("its shape is ({})", join(buffer->shape))
      .hint("give one index for each axis, with `:` for all of it");
}

Expr index_into(const Builder& builder, const Expr& index, const Expr& extent) {
  const bool needs_all_bits = index.type() == Scalar::uint32 && extent.type() == Scalar::int64;
  return whole_number(builder, needs_all_bits ? ir::cast(Scalar::int64, index) : index, "an index");
}

int vector_length(const Builder& builder, const Region& region) {
  constexpr int64_t longest = 64;
  const Exprs extents = ir::long_extents(region);
  if (extents.empty()) return 1;
  const int64_t length = ir::as_integer(region.extents.back()).value_or(0);
  if (extents.size() > 1 || length < 2 || length > longest || region.buffer->element.lanes != 1) {
    throw builder.error("this part of `{}`, of shape ({}), is not a value", region.buffer->name, join(region.extents))
        .hint("index one element, or use T.copy or T.fill");
  }
  return static_cast<int>(length);
}

Region wrapped_lane(const Region& region, int64_t lane) {
  Region point = next_element(region, lane);
  Expr& index = point.starts.back();
  index = ir::select(index < 0, index + point.buffer->shape.back(), index);
  return point;
}

using LaneFinder = FunctionRef<Region(const Region&, int64_t)>;

// Lane by lane, because nothing says that the start is aligned or that every lane is in range.
Expr load_lanes(const Builder& builder, const Region& region, int count, LaneFinder find) {
  Exprs lanes;
  for (int lane = 0; lane < count; ++lane) lanes.push_back(load(builder, find(region, lane)));
  return pack_lanes(builder, lanes);
}

void store_lanes(Builder& builder, const Region& region, const Expr& value, LaneFinder find) {
  const int length = vector_length(builder, region);
  const Type type = region.buffer->element.with_lanes(value.type().lanes == 1 ? 1 : length);
  const Expr lanes = builder.bind("lanes", convert(builder, type, value));
  const Region fixed = builder.snapshot(region);
  for (int lane = 0; lane < length; ++lane) store(builder, find(fixed, lane), ir::lane(lanes, lane));
}

Type packed_type(const Builder& builder, const Region& region, int bits) {
  const Type element = region.buffer->element;
  if (bits % element.bits() != 0 || element.is_boolean() || region.starts.empty()) {
    throw builder.error("{} bits are not a whole number of the elements of `{}`", bits, region.buffer->name);
  }
  return element.with_lanes(bits / element.scalar_bits());
}

}  // namespace

ir::BufferNode describe_tensor(const Builder& builder, Type element, const Exprs& shape, const Exprs& strides) {
  ir::BufferNode node{.element = element, .shape = sizes_of(builder, shape, "an extent")};
  if (exceeds(node.shape, limits::tensor_elements)) {
    throw builder.error("a tensor has at most 2^56 elements, but its shape is ({})", join(node.shape));
  }
  if (shape.size() == 1) node.shape[0] = widened_product(builder, node.shape[0], true);
  if (strides.empty()) return node;
  if (strides.size() != shape.size()) {
    throw builder.error("a tensor with {} axes cannot have {} strides", shape.size(), strides.size());
  }
  Exprs given = sizes_of(builder, strides, "a stride");
  for (Expr& stride : given) stride = widened_product(builder, stride, false);
  if (!provably_equal(builder, given, ir::strides_of(ir::make_buffer(node)))) node.strides = std::move(given);
  return node;
}

Buffer allocate_named(Builder& builder, std::string name, Space space, Type element, const Exprs& shape) {
  builder.kernel();
  if (element.scalar == Scalar::pointer) element.scalar = Scalar::int64;
  return builder.add_buffer(
      {.name = std::move(name), .element = element, .space = space, .shape = tile_shape(builder, shape)});
}

Buffer allocate(Builder& builder, Space space, Type element, const Exprs& shape) {
  return allocate_named(builder, builder.take_name(to_string(space) + "_tile"), space, element, shape);
}

Buffer allocate_variable(Builder& builder, Type element, const std::optional<Expr>& initial) {
  Buffer variable = allocate_named(builder, builder.take_name("variable"), Space::local, element, {1});
  if (initial) {
    store(builder, ir::point(variable, {0}), *initial);
  } else {
    builder.kernel().prologue.push_back(
        ir::make_store(variable, {0}, convert(builder, variable->element, 0), builder.span()));
  }
  return variable;
}

Buffer make_view(Builder& builder, const Buffer& source, Type element, const Exprs& shape, const Exprs& strides) {
  const Buffer base = current_meaning(builder, source);
  if (base->space == Space::reducer) throw builder.error("the reducer `{}` cannot be viewed or reshaped", base->name);
  ir::BufferNode node = describe_tensor(builder, element, shape, strides);
  for (Exprs* sizes : {&node.shape, &node.strides}) {
    for (Expr& size : *sizes) size = builder.snapshot(size);
  }
  if (base->space != Space::global) {
    node.shape = tile_shape(builder, shape);
    if (!node.strides.empty()) throw builder.error("a view of {} memory cannot have strides of its own", base->space);
  }
  if (strides.empty() && !base->strides.empty()) {
    const Exprs dense = ir::strides_of(ir::make_buffer({.shape = base->shape}));
    for (size_t axis = 0; axis < dense.size(); ++axis) {
      if (ir::is_constant(base->shape[axis], 1) || provably_equal(builder, dense[axis], base->strides[axis])) continue;
      throw builder.error("`{}` is not contiguous, so a view of it needs explicit strides", base->name)
          .note("its strides are ({})", join(base->strides));
    }
  }
  if (!provably_equal(builder, element_total(node.shape) * element.bits(),
                      element_total(base->shape) * base->element.bits())) {
    throw builder.error("a view must have as many bits as its source")
        .note("`{}` is {}[{}], and the view is {}[{}]", base->name, base->element, join(base->shape), element,
              join(node.shape));
  }
  node.name = builder.take_name(base->name + "_view");
  node.space = base->space;
  node.base = base;
  return builder.add_buffer(std::move(node));
}

Buffer current_meaning(const Builder& builder, const Buffer& buffer) {
  const KernelState* state = builder.open_kernel();
  if (buffer->space != Space::reducer || state == nullptr) return buffer;
  const auto found = state->reducers.find(buffer);
  return found != state->reducers.end() && found->second.is_finalized ? found->second.result : buffer;
}

Region whole_buffer(const Builder& builder, const Buffer& buffer) {
  return ir::whole(current_meaning(builder, buffer));
}

Region element_at(const Builder& builder, const Buffer& buffer, const Exprs& indices) {
  const bool is_scalar_tile =
      buffer->space != Space::global && buffer->shape.size() == 1 && ir::is_constant(buffer->shape[0], 1);
  if (indices.empty() && is_scalar_tile) return element_at(builder, buffer, {0});
  require_rank(builder, buffer, indices.size());
  Region point{current_meaning(builder, buffer)};
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr index = index_into(builder, indices[axis], buffer->shape[axis]);
    const bool wraps = indices[axis].type().is_signed() && builder.facts().range(index).max < 0;
    point.starts.push_back(wraps ? buffer->shape[axis] + index : index);
  }
  return point;
}

Region slice(const Builder& builder, const Buffer& buffer, const Exprs& starts,
             const std::vector<std::optional<Expr>>& stops) {
  require_rank(builder, buffer, starts.size());
  require_rank(builder, buffer, stops.size());
  Region region = element_at(builder, buffer, starts);
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const std::optional<Expr>& stop = stops[axis];
    if (!stop) {
      region.extents.emplace_back(1);
      continue;
    }
    const Expr& size = buffer->shape[axis];
    const Expr start = index_into(builder, starts[axis], size);
    // Subtracting first keeps the length a constant even where the bounds' own type wraps.
    const Expr length =
        whole_number(builder, apply_binary(builder, ExprKind::subtract, *stop, starts[axis]), "an index");
    const Expr extent = constant_if_possible(builder, length);
    region.starts[axis] = start;
    region.extents.push_back(extent);
    if (!ir::as_integer(extent)) continue;
    if (extent->integer < 0) {
      throw builder.error("this slice of `{}` ends before it starts", buffer->name)
          .hint("a negative bound of a slice does not count from the end");
    }
    if (buffer->space != Space::global && ir::as_integer(start) &&
        (start->integer < 0 || extent->integer > size->integer - start->integer)) {
      throw builder.error("the slice {}:{} runs outside `{}`", start, *stop, buffer->name)
          .note("axis {} has {} elements", axis, size);
    }
  }
  return region;
}

Expr load(const Builder& builder, const Region& region) {
  const int length = vector_length(builder, region);
  return length == 1 ? bounded(builder, ir::load(region.buffer, region.starts)) : consecutive(builder, region, length);
}

Expr consecutive(const Builder& builder, const Region& start, int count) {
  return load_lanes(builder, start, count, &next_element);
}

void store(Builder& builder, const Region& region, const Expr& value) {
  if (region.buffer->space == Space::reducer) return store_to_reducer(builder, region, value);
  require_not_finalized(builder, region.buffer);
  if (vector_length(builder, region) > 1) return store_lanes(builder, region, value, &next_element);
  const Expr converted = convert(builder, region.buffer->element, value);
  if (!may_race_with_itself(builder, region, converted)) {
    return builder.emit(ir::make_store(region.buffer, region.starts, converted));
  }
  const Expr loaded = builder.bind("loaded", converted);
  builder.emit(ir::make_store(region.buffer, builder.snapshot(region).starts, loaded));
}

Expr load_wrapping(const Builder& builder, const Region& region) {
  return load_lanes(builder, region, vector_length(builder, region), &wrapped_lane);
}

void store_wrapping(Builder& builder, const Region& region, const Expr& value) {
  store_lanes(builder, region, value, &wrapped_lane);
}

Expr address_of(const Builder& builder, const Region& region) {
  return bounded(builder, ir::address(region.buffer, region.starts));
}

Expr load_words(const Builder& builder, const Region& region, int bits, const Expr& condition) {
  const Type words(Scalar::uint32, bits / 32);
  const Expr value = ir::reinterpret(words, ir::load(region.buffer, region.starts, packed_type(builder, region, bits)));
  return choose(builder, condition, value, ir::zero(words));
}

void store_words(Builder& builder, const Region& region, int bits, const Expr& value, const Expr& condition) {
  const Expr packed = reinterpret_bits(builder, packed_type(builder, region, bits), value);
  when(builder, truth(builder, condition), [&] { builder.emit(ir::make_store(region.buffer, region.starts, packed)); });
}

Expr element_total(const Exprs& extents) {
  Expr total = ir::integer(Scalar::int64, 1);
  for (const Expr& extent : extents) total = total * widened_size(extent);
  return total;
}

Region as_box(Region region) {
  if (region.is_point()) region.extents.assign(region.starts.size(), 1);
  return region;
}

Region offset_into(const Region& region, const Exprs& offsets) {
  Region point = ir::point(region.buffer, region.starts);
  size_t used = 0;
  for (size_t axis = 0; axis < region.extents.size(); ++axis) {
    if (!ir::is_constant(region.extents[axis], 1)) point.starts[axis] = point.starts[axis] + offsets.at(used++);
  }
  return point;
}

Expr is_inside_buffer(const Builder& builder, const Region& point) {
  Expr is_inside = ir::boolean(true);
  for (size_t axis = 0; axis < point.starts.size(); ++axis) {
    for (const Expr& test : {point.starts[axis] >= 0, point.starts[axis] < point.buffer->shape[axis]}) {
      if (!builder.facts().prove(test)) is_inside = is_inside && test;
    }
  }
  return is_inside;
}

Region next_element(Region point, int64_t distance) {
  point.extents.clear();
  if (!point.starts.empty()) point.starts.back() = point.starts.back() + distance;
  return point;
}

bool provably_equal(const Builder& builder, const Expr& left, const Expr& right) {
  return ir::same(left, right) || ir::is_constant(constant_if_possible(builder, left - right), 0);
}

bool provably_equal(const Builder& builder, const Exprs& left, const Exprs& right) {
  return std::ranges::equal(
      left, right, [&](const Expr& first, const Expr& second) { return provably_equal(builder, first, second); });
}

void require_space(const Builder& builder, const Region& region, std::initializer_list<Space> spaces,
                   std::string_view role) {
  if (std::ranges::find(spaces, region.buffer->space) != spaces.end()) return;
  throw builder.error("{} must be in {} memory, but `{}` is in {} memory", role, join(spaces, " or "),
                      region.buffer->name, region.buffer->space);
}

}  // namespace tilewright::builder
