#include "builder/tiles.h"

#include <algorithm>

#include "builder/control.h"
#include "builder/copies.h"
#include "builder/memory.h"
#include "builder/reducers.h"
#include "builder/scalars.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

struct Matrix {
  Region region;
  int64_t rows;
  int64_t columns;
};

Matrix as_matrix(const Builder& builder, Region region, bool is_transposed, std::string_view role) {
  const size_t rank = region.starts.size();
  if (rank < 2) throw builder.error("{} needs two axes, but `{}` has {}", role, region.buffer->name, rank);
  if (region.is_point()) {
    region = as_box(std::move(region));
    for (size_t axis = rank - 2; axis < rank; ++axis)
      region.extents[axis] = region.buffer->shape[axis] - region.starts[axis];
  }
  if (!std::all_of(region.extents.begin(), region.extents.end() - 2,
                   [](const Expr& extent) { return ir::is_constant(extent, 1); })) {
    throw builder.error("{} must be one matrix, but it has shape ({})", role, join(region.extents))
        .hint("index the leading axes, as in `{}[k, :, :]`", region.buffer->name);
  }
  const int64_t rows = constant_number(builder, region.extents[rank - 2], format("the shape of {}", role));
  const int64_t columns = constant_number(builder, region.extents[rank - 1], format("the shape of {}", role));
  if (rows < 1 || columns < 1) throw builder.error("{} is empty", role);
  return {std::move(region), is_transposed ? columns : rows, is_transposed ? rows : columns};
}

void check_product_types(const Builder& builder, Type a, Type b, Type c) {
  const bool are_both_fp8 = a.is_float() && b.is_float() && a.bits() == 8 && b.bits() == 8;
  const bool differ_only_in_sign = a.is_integer() && b.is_integer() && a.bits() == b.bits();
  if (a != b && !are_both_fp8 && !differ_only_in_sign) {
    throw builder.error("the operands of T.gemm must have one dtype, but they are {} and {}", a, b)
        .hint("copy one into a buffer of the other's dtype");
  }
  if (a.lanes != 1 || c.lanes != 1 || a.is_boolean() || c.is_boolean() || (a.is_float() && !c.is_float())) {
    throw builder.error("T.gemm cannot accumulate products of {} in {}", a, c);
  }
}

size_t checked_axis(const Builder& builder, const Region& region, const Expr& dimension) {
  const int64_t axis = constant_number(builder, dimension, "dim");
  const auto rank = static_cast<int64_t>(region.extents.size());
  if (axis < -rank || axis >= rank) {
    throw builder.error("dim={} is out of bounds for `{}`, which has {} axes", axis, region.buffer->name, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

// Locals go only with locals, because each thread has its own.
void require_tiles(const Builder& builder, const Region& source, const Region& destination, std::string_view name) {
  const std::string role = format("each side of this {}", name);
  for (const Region* side : {&source, &destination}) {
    if (source.buffer->space == Space::local) {
      require_space(builder, *side, {Space::local}, role);
    } else {
      require_space(builder, *side, {Space::fragment, Space::shared}, role);
    }
    for (const Expr& extent : side->extents) constant_number(builder, extent, format("the shape of a {}", name));
  }
}

}  // namespace

ir::Combiner combiner_named(const Builder& builder, const std::string& name, Type type) {
  const auto combiner = ir::parse_combiner(name);
  if (!combiner) throw builder.error("there is no reduction '{}'", name);
  if (*combiner >= ir::Combiner::bit_and && type.is_float()) {
    throw builder.error("a bitwise reduction needs an integer or bool dtype, but this is {}", type);
  }
  return *combiner;
}

void gemm(Builder& builder, const Region& a, const Region& b, const Region& c, bool transpose_a, bool transpose_b,
          const std::string& policy, const Expr& clear, bool is_async) {
  require_space(builder, a, {Space::shared, Space::fragment}, "operand A of T.gemm");
  require_space(builder, b, {Space::shared, Space::fragment}, "operand B of T.gemm");
  require_space(builder, c, {Space::fragment}, "the accumulator of T.gemm");
  const Matrix left = as_matrix(builder, a, transpose_a, "operand A of T.gemm");
  const Matrix right = as_matrix(builder, b, transpose_b, "operand B of T.gemm");
  const Matrix total = as_matrix(builder, c, false, "the accumulator of T.gemm");
  if (left.columns != right.rows) {
    throw builder
        .error("the operands of T.gemm disagree on K: it is {} in `{}` and {} in `{}`", left.columns, a.buffer->name,
               right.rows, b.buffer->name)
        .hint("A is (M, K) and B is (K, N); with transpose_B=True, B is (N, K)");
  }
  if (left.rows != total.rows || right.columns != total.columns) {
    throw builder.error("T.gemm gives a product of shape ({}, {}), but `{}` has shape ({}, {})", left.rows,
                        right.columns, c.buffer->name, total.rows, total.columns);
  }
  check_product_types(builder, a.buffer->element, b.buffer->element, c.buffer->element);
  Op op(ops::gemm, {left.region, right.region, total.region}, {truth(builder, clear)}, {{"policy", policy}});
  if (transpose_a) op.attributes.set("transpose_a", 1);
  if (transpose_b) op.attributes.set("transpose_b", 1);
  if (is_async) op.attributes.set("async", 1);
  builder.emit(std::move(op));
}

Buffer expand_sparse(Builder& builder, const Region& values, const Region& metadata, bool transpose_values,
                     bool transpose_metadata) {
  Matrix kept = as_matrix(builder, builder.snapshot(values), transpose_values, "the sparse operand");
  const Matrix places = as_matrix(builder, builder.snapshot(metadata), transpose_metadata, "the metadata");
  const Type element = values.buffer->element;
  const Type word = metadata.buffer->element;
  // A 32-bit value takes two of the four places, so a group keeps one value of two.
  const int kept_per_group = element.bits() == 32 ? 1 : 2;
  const int groups_per_word = word.bits() / 4;
  if (!word.is_integer() || places.rows != kept.rows ||
      places.columns * groups_per_word * kept_per_group != kept.columns) {
    throw builder
        .error("metadata of {}[{}, {}] does not describe a sparse operand of {}[{}, {}]", word, places.rows,
               places.columns, element, kept.rows, kept.columns)
        .note("it holds four bits for every {} values", kept_per_group);
  }
  if (values.buffer->space == Space::fragment) {
    const Region staged =
        ir::whole(allocate_named(builder, "sparse_values", Space::shared, element, kept.region.extents));
    copy(builder, kept.region, staged, false, 0, {});
    kept.region = staged;
  }
  const auto at = [&](const Matrix& matrix, bool is_transposed, const Expr& row, const Expr& column) {
    Region point = next_element(matrix.region, 0);
    const size_t last = point.starts.size() - 1;
    point.starts[last - 1] = point.starts[last - 1] + (is_transposed ? column : row);
    point.starts[last] = point.starts[last] + (is_transposed ? row : column);
    return load(builder, point);
  };
  const Buffer dense = allocate_named(builder, "dense", Space::shared, element, {kept.rows, 2 * kept.columns});
  in_parallel(builder, dense->shape, {}, [&](const Exprs& index) {
    const Expr group = index[1] / (2 * kept_per_group);
    const Expr bits = ir::cast(Scalar::uint64, at(places, transpose_metadata, index[0], group / groups_per_word));
    const Expr code = builder.bind(
        "code",
        ir::cast(Scalar::int32,
                 ir::binary(ExprKind::shift_right, bits, ir::cast(Scalar::uint64, group % groups_per_word * 4)) % 16));
    Expr value = ir::zero(element);
    for (int slot = kept_per_group; slot-- > 0;) {
      const Expr place = (slot == 0 ? code % 4 : code / 4) / (2 / kept_per_group);
      value = ir::select(ir::equal(place, index[1] % (2 * kept_per_group)),
                         at(kept, transpose_values, index[0], group * kept_per_group + slot), value);
    }
    store(builder, ir::point(dense, index), value);
  });
  return dense;
}

void dot_four(Builder& builder, const Region& a, const Region& b, const Region& total) {
  if (a.buffer->element != Scalar::int8 || b.buffer->element != Scalar::int8 ||
      total.buffer->element != Scalar::int32) {
    throw builder.error("T.dp4a takes int8, int8 and int32, but these are {}, {} and {}", a.buffer->element,
                        b.buffer->element, total.buffer->element);
  }
  const Region sum = next_element(total, 0);
  store(builder, sum,
        ir::call("dot4", Scalar::int32, {consecutive(builder, a, 4), consecutive(builder, b, 4), load(builder, sum)}));
}

void reduce(Builder& builder, const Region& source, const Region& destination, const std::string& combiner,
            const Expr& axis, bool clear) {
  const Region from = as_box(source);
  const Region to = as_box(destination);
  require_tiles(builder, from, to, "reduction");
  require_not_finalized(builder, to.buffer);
  combiner_named(builder, combiner, to.buffer->element);
  const size_t reduced = checked_axis(builder, from, axis);
  Region expected = from;
  expected.extents[reduced] = 1;
  if (!provably_equal(builder, ir::long_extents(expected), ir::long_extents(to))) {
    throw builder.error("reducing axis {} of shape ({}) gives shape ({}), but `{}` has shape ({})", reduced,
                        join(from.extents), join(expected.extents), to.buffer->name, join(to.extents));
  }
  Op op(ops::reduce, {from, to}, {}, {{"combiner", combiner}, {"axis", static_cast<int64_t>(reduced)}});
  if (clear) op.attributes.set("clear", 1);
  builder.emit(std::move(op));
}

void scan(Builder& builder, const Region& source, const Region& destination, const std::string& combiner,
          const Expr& axis, bool reverse) {
  const Region from = as_box(source);
  const Region to = as_box(destination);
  require_tiles(builder, from, to, "scan");
  combiner_named(builder, combiner, to.buffer->element);
  const auto scanned = static_cast<int64_t>(checked_axis(builder, from, axis));
  if (!provably_equal(builder, from.extents, to.extents)) {
    throw builder.error("a scan keeps the shape ({}), but `{}` has shape ({})", join(from.extents), to.buffer->name,
                        join(to.extents));
  }
  Op op(ops::scan, {from, to}, {}, {{"combiner", combiner}, {"axis", scanned}});
  if (reverse) op.attributes.set("reverse", 1);
  builder.emit(std::move(op));
}

Expr test_elements(Builder& builder, const Region& region, bool needs_all) {
  return builder.defer(Scalar::boolean, [box = as_box(region), needs_all](Builder& inner) {
    const Region fixed = inner.snapshot(box);
    const Region outcome =
        ir::point(allocate_named(inner, needs_all ? "all" : "any", Space::local, Scalar::boolean, {1}), {0});
    store(inner, outcome, ir::boolean(needs_all));
    for_each_index(inner, ir::long_extents(fixed), "serial", [&](const Exprs& offsets) {
      const ExprKind join = needs_all ? ExprKind::logical_and : ExprKind::logical_or;
      store(inner, outcome, apply_binary(inner, join, load(inner, outcome), load(inner, offset_into(fixed, offsets))));
    });
    return load(inner, outcome);
  });
}

}  // namespace tilewright::builder
