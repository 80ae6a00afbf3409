#include "builder/layouts.h"

#include <algorithm>
#include <numeric>

#include "arith/linear.h"
#include "builder/memory.h"
#include "builder/scalars.h"

namespace tilewright::builder {
namespace {

Exprs input_extents(const Layout& layout) {
  Exprs extents = layout.shape;
  if (layout.kind == "fragment") extents.emplace_back(layout.replicas);
  return extents;
}

// The outputs with named values looked through, so that they depend on the indices and the call alone.
Exprs closed_outputs(const Builder& builder, const Layout& layout, const Exprs& indices) {
  Exprs outputs = map_indices(builder, layout, indices);
  for (Expr& output : outputs) {
    output = builder.facts().expand(output);
    if (!builder.is_launch_constant(output)) {
      throw builder.error("a layout can depend only on its indices, but this one gives `{}`", output);
    }
  }
  return outputs;
}

// Tiles are small, so all their elements can be tried. Of a large or dynamic tensor, only a corner is.
std::vector<int64_t> tried_extents(const Layout& layout) {
  constexpr double largest_tile = 1 << 17;
  constexpr double corner = 1 << 11;
  std::vector<int64_t> extents;
  for (const Expr& extent : input_extents(layout)) extents.push_back(ir::as_integer(extent).value_or(1));
  const auto count = [&] { return std::accumulate(extents.begin(), extents.end(), 1.0, std::multiplies<double>{}); };
  const double most = count() > largest_tile && layout.kind != "fragment" ? corner : largest_tile;
  while (count() > most && std::ranges::min(extents) > 0) *std::ranges::max_element(extents) /= 2;
  return extents;
}

void check_places(Builder& builder, const Layout& layout, const Exprs& indices, const Exprs& outputs) {
  using Point = std::vector<int64_t>;
  const Point extents = tried_extents(layout);
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent < 1; })) return;
  const bool is_fragment = layout.kind == "fragment";
  const int64_t threads = builder.kernel().kernel.threads;
  Point point(extents.size());
  const auto lookup = [&](const Expr& variable) -> std::optional<int64_t> {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (indices[axis].get() == variable.get()) return point[axis];
    }
    return std::nullopt;
  };
  std::map<Point, Point> elements;
  while (true) {
    const Point element(point.begin(), point.begin() + static_cast<ptrdiff_t>(layout.shape.size()));
    Point place;
    for (const Expr& output : outputs) {
      const auto value = arith::evaluate(output, lookup);
      if (!value) return;
      place.push_back(*value);
    }
    if (std::ranges::min(place) < 0 || (is_fragment && place[0] >= threads)) {
      throw builder.error("this layout puts element [{}] at [{}], which does not exist", join(element), join(place))
          .note("coordinates start at 0, and the block has {} threads", threads);
    }
    if (!is_fragment || place.size() > 1) {
      const Point& first = elements.emplace(place, element).first->second;
      if (first != element) {
        throw builder.error("this layout puts two elements in one {}", is_fragment ? "register" : "place")
            .note("elements [{}] and [{}] both land at [{}]", join(first), join(element), join(place))
            .hint("a layout must be injective: return something different for every element");
      }
    }
    size_t axis = point.size();
    while (axis > 0 && ++point[axis - 1] == extents[axis - 1]) point[--axis] = 0;
    if (axis == 0) return;
  }
}

void add_tensor_layout(Builder& builder, const Buffer& tensor, const Layout& layout, const Exprs& indices,
                       const Exprs& outputs) {
  if (std::ranges::equal(outputs, indices, ir::ExprSame{})) return;
  if (!tensor->strides.empty()) throw builder.error("`{}` has strides, so it cannot also have a layout", tensor->name);
  builder.kernel().tensor_layouts.push_back({tensor, indices, outputs, output_extents(builder, layout)});
}

void rearrange(Builder& builder, ir::Block& body, const TensorLayout& layout) {
  const Buffer& tensor = layout.tensor;
  const auto is_tensor = [&](const Region& region) { return region.buffer == tensor; };
  const Buffer stored = builder.add_buffer(
      {.name = tensor->name + "_stored", .element = tensor->element, .shape = layout.extents, .base = tensor});
  const Expr fits = element_total(layout.extents) <= element_total(tensor->shape);
  if (ir::is_constant(fits, 0)) {
    throw ir::CompileError(tensor->span, "the layout of `{}` needs more memory than the tensor has", tensor->name)
        .note("it maps ({}) to ({})", join(tensor->shape), join(layout.extents));
  }
  if (!ir::is_constant(fits, 1)) builder.program().assumptions.push_back(fits);
  ir::for_each_op(body, [&](const Op& op) {
    for (const Region& region : op.regions) {
      if (!is_tensor(region) || region.is_point()) continue;
      throw ir::CompileError(op.span, "`{}` has a layout, so `{}` cannot take a tile of it here", tensor->name,
                             op.info->name)
          .hint("annotate the layout before this statement");
    }
  });
  ir::rewrite_accesses(body, [&](Region region) {
    if (!is_tensor(region)) return region;
    ir::Substitution values;
    for (size_t axis = 0; axis < layout.indices.size(); ++axis) {
      values[layout.indices[axis]] = ir::cast(layout.indices[axis].type(), region.starts[axis]);
    }
    Exprs indices;
    for (const Expr& output : layout.outputs) indices.push_back(ir::substitute(output, values));
    // An element outside the declared shape must stay outside, although its image may be inside.
    indices[0] = ir::select(is_inside_buffer(builder, region), indices[0], -1);
    return ir::point(stored, std::move(indices));
  });
}

}  // namespace

Exprs map_indices(const Builder& builder, const Layout& layout, const Exprs& indices) {
  if (indices.size() != layout.indices.size()) {
    throw builder.error("the layout takes {} indices, but {} are given", layout.indices.size(), indices.size());
  }
  ir::Substitution values;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    values[layout.indices[axis]] = convert(builder, layout.indices[axis].type(), indices[axis]);
  }
  Exprs outputs;
  for (const Expr& output : layout.outputs) {
    outputs.push_back(
        bounded(builder, ir::substitute(whole_number(builder, output, "the result of a layout"), values)));
  }
  return outputs;
}

Exprs output_extents(const Builder& builder, const Layout& layout) {
  const Exprs inputs = input_extents(layout);
  arith::Facts facts = builder.facts();
  Exprs last;
  for (size_t axis = 0; axis < inputs.size(); ++axis) {
    const Expr extent = whole_number(builder, inputs[axis], "an extent");
    facts.bind_index(layout.indices.at(axis), extent);
    last.push_back(extent - 1);
  }
  const Exprs outputs = map_indices(builder, layout, layout.indices);
  Exprs extents = map_indices(builder, layout, last);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    // An output that has no constant bound grows with a run-time extent, and is highest at the last element.
    constexpr int64_t unbounded = int64_t{1} << 24;
    const int64_t highest = facts.range(outputs[axis]).max;
    const bool is_bounded = highest < unbounded || ir::as_integer(extents[axis]);
    extents[axis] = is_bounded ? Expr(highest + 1) : facts.simplify(extents[axis] + 1);
  }
  return extents;
}

void annotate_layout(Builder& builder, const Buffer& buffer, const Layout& layout) {
  builder.kernel();
  const bool is_fragment = buffer->space == Space::fragment || buffer->space == Space::reducer;
  if (is_fragment != (layout.kind == "fragment")) {
    throw builder.error("`{}` is in {} memory, so its layout must be a {}", buffer->name, buffer->space,
                        is_fragment ? "T.Fragment" : "T.Layout");
  }
  // Where the contributions to a reducer wait, and how a thread arranges its own memory, cannot be observed.
  if (buffer->space == Space::reducer || buffer->space == Space::local) return;
  Op op(ops::annotate_layout, {builder.flatten(ir::whole(buffer))}, {}, {{"kind", layout.kind}}, builder.span());
  if (layout.kind == "swizzled") {
    require_space(builder, op.regions[0], {Space::shared}, "a swizzled buffer");
    return builder.kernel().prologue.push_back(std::move(op));
  }
  // A layout may leave out leading axes of shared memory, such as the stages of a ring.
  const bool may_repeat = buffer->space == Space::shared && layout.shape.size() < buffer->shape.size();
  const auto leading = static_cast<ptrdiff_t>(may_repeat ? buffer->shape.size() - layout.shape.size() : 0);
  Exprs shape;
  for (const Expr& extent : layout.shape) shape.push_back(whole_number(builder, extent, "an extent"));
  if (layout.outputs.empty() ||
      !provably_equal(builder, shape, Exprs(buffer->shape.begin() + leading, buffer->shape.end()))) {
    throw builder.error("the layout has shape ({}), but `{}` has shape ({})", join(shape), buffer->name,
                        join(buffer->shape));
  }
  for (size_t axis = 0; axis < leading + layout.indices.size(); ++axis)
    op.results.push_back(ir::variable(format("i{}", axis)));
  if (layout.replicas < 1) throw builder.error("a fragment cannot be replicated {} times", layout.replicas);
  const Exprs indices(op.results.begin() + leading, op.results.end());
  const Exprs outputs = closed_outputs(builder, layout, indices);
  check_places(builder, layout, indices, outputs);
  if (buffer->space == Space::global) return add_tensor_layout(builder, buffer, layout, indices, outputs);
  op.operands.assign(op.results.begin(), op.results.begin() + leading);
  for (const Expr& output : outputs) op.operands.push_back(ir::cast(Scalar::int32, output));
  if (is_fragment) op.attributes.set("replicas", layout.replicas);
  builder.kernel().prologue.push_back(std::move(op));
}

Buffer loop_layout_source(Builder& builder, const Exprs& extents, const Layout& layout) {
  if (layout.kind != "fragment") throw builder.error("the layout of a loop must be a T.Fragment");
  Buffer source = allocate_named(builder, "loop_layout", Space::fragment, Scalar::int32, layout.shape);
  for (size_t axis = 0; axis < std::min(extents.size(), source->shape.size()); ++axis) {
    if (ir::as_integer(extents[axis]).value_or(0) <= source->shape[axis]->integer) continue;
    throw builder.error("the loop has extents ({}), but its layout covers only ({})", join(extents),
                        join(source->shape));
  }
  annotate_layout(builder, source, layout);
  return source;
}

void apply_tensor_layouts(Builder& builder) {
  for (const TensorLayout& layout : builder.kernel().tensor_layouts)
    rearrange(builder, builder.innermost().body(), layout);
}

void annotate_safe_value(Builder& builder, const Buffer& buffer, const Expr& value) {
  const Expr constant = convert(builder, buffer->element, value);
  if (!constant.is(ExprKind::constant)) throw builder.error("a safe value must be a constant, but this is `{}`", value);
  Op op(ops::annotate_safe_value, {builder.flatten(ir::whole(buffer))}, {constant}, {}, builder.span());
  builder.kernel().prologue.push_back(std::move(op));
}

}  // namespace tilewright::builder
