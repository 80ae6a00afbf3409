#include "layout/storage_layout.h"

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tilewright::layout {
namespace {

constexpr int64_t bank_row_bytes = 128;
constexpr int64_t swizzle_rows = 8;

std::vector<int64_t> annotated_shape(const ir::Op& annotation) {
  arith::Facts facts;
  for (size_t axis = 0; axis < annotation.results.size(); ++axis) {
    facts.bind_index(annotation.results[axis], annotation.regions[0].buffer->shape[axis]);
  }
  std::vector<int64_t> shape;
  for (const ir::Expr& output : annotation.operands) {
    const arith::Interval range = facts.range(output);
    if (range.min < 0 || range.max >= std::numeric_limits<int32_t>::max()) {
      throw ir::CompileError(annotation.span, "this layout of {} may give a negative or unbounded position",
                             annotation.regions[0].buffer->name)
          .hint("build each coordinate from the indices with +, *, //, % and ^");
    }
    shape.push_back(range.max + 1);
  }
  return shape;
}

int64_t version_bytes(const StorageLayout& layout, const ir::Buffer& storage) {
  int64_t bytes = ir::byte_count(storage) / (layout.is_versioned ? storage->shape[0]->integer : 1);
  if (layout.annotation) {
    int64_t bits = layout.annotation->regions[0].buffer->element.bits();
    for (const int64_t extent : annotated_shape(*layout.annotation)) bits *= extent;
    bytes = ceil_divide(bits, 8);
  } else if (layout.is_panelled()) {
    bytes = bytes / layout.rows * layout.padded_rows();
  }
  return layout.is_versioned ? round_up(bytes, alignment_of(layout)) : bytes;
}

// `shape`, `indices` and the result count elements that are `bits` wide.
ir::Expr annotated_offset(const ir::Op& annotation, const std::vector<int64_t>& shape,
                          const std::vector<ir::Expr>& indices, int64_t bits) {
  const ir::Buffer& annotated = annotation.regions[0].buffer;
  const int64_t annotated_bits = annotated->element.bits();
  const ir::Expr offset = row_major_offset(shape, indices);
  const int64_t parts = std::max<int64_t>(annotated_bits / bits, 1);
  const int64_t spanned = std::max<int64_t>(bits / annotated_bits, 1);
  const std::vector<int64_t> own_shape = ir::constant_shape(annotated);
  const auto element = own_shape == shape ? indices : row_major_indices(own_shape, offset / parts * spanned);

  ir::Substitution values;
  for (size_t axis = 0; axis < element.size(); ++axis)
    values[annotation.results[axis]] = ir::cast(ir::Scalar::int32, element[axis]);
  std::vector<ir::Expr> outputs;
  for (const ir::Expr& output : annotation.operands) outputs.push_back(ir::substitute(output, values));
  return row_major_offset(annotated_shape(annotation), outputs) / spanned * parts + offset % parts;
}

// `element` is (matrix, row, column).
ir::Expr panelled_offset(const StorageLayout& layout, const std::vector<ir::Expr>& element, int64_t bits,
                         Swizzle swizzle) {
  const auto elements = [bits](int64_t bytes) { return bytes * 8 / bits; };
  const int64_t width = elements(layout.panel_bytes);
  const int64_t chunk = elements(chunk_bytes);
  const ir::Expr& row = element[1];
  const ir::Expr& column = element[2];
  const ir::Expr row_start = element[0] * elements(layout.padded_rows() * layout.row_bytes) +
                             column / width * elements(layout.panel_size()) + row * width;
  if (swizzle == Swizzle::left_to_hardware || width == chunk) return row_start + column % width;
  const ir::Expr pattern = row / (bank_row_bytes / layout.panel_bytes) % (width / chunk);
  return row_start + ((column / chunk % (width / chunk)) ^ pattern) * chunk + column % chunk;
}

}  // namespace

int64_t StorageLayout::padded_rows() const { return round_up(rows, swizzle_rows); }

bool StorageLayout::has_rows_of(const ir::Buffer& view) const {
  const size_t rank = view->shape.size();
  return rank >= (is_versioned ? 3 : 2) && view->shape[rank - 2]->integer == rows &&
         view->shape[rank - 1]->integer * view->element.bits() == row_bytes * 8;
}

StorageLayout panelled(const ir::Buffer& view, int64_t widest) {
  const std::vector<int64_t> shape = ir::constant_shape(view);
  if (shape.size() < 2 || view->element.bits() > chunk_bytes * 8) return {};
  const int64_t row_bits = shape.back() * view->element.bits();
  for (int64_t width = widest; width >= chunk_bytes; width /= 2) {
    if (row_bits % (width * 8) == 0)
      return {.rows = shape[shape.size() - 2], .row_bytes = row_bits / 8, .panel_bytes = width};
  }
  return {};
}

// A swizzle works on absolute addresses, so the buffer must start where its pattern does. TMA needs 128.
int64_t alignment_of(const StorageLayout& layout) {
  return std::max(swizzle_rows * layout.panel_bytes, bank_row_bytes);
}

int64_t size_in_bytes(const StorageLayout& layout, const ir::Buffer& storage) {
  return version_bytes(layout, storage) * (layout.is_versioned ? storage->shape[0]->integer : 1);
}

ir::Expr storage_offset(const StorageLayout& layout, const ir::Buffer& view, std::vector<ir::Expr> indices,
                        Swizzle swizzle) {
  const int64_t bits = view->element.bits();
  std::vector<int64_t> shape = ir::constant_shape(view);
  for (ir::Expr& index : indices) index = ir::cast(ir::Scalar::int32, index);
  ir::Expr version_start = 0;
  if (layout.is_versioned) {
    version_start = indices.front() * (version_bytes(layout, ir::storage_of(view)) * 8 / bits);
    indices.erase(indices.begin());
    shape.erase(shape.begin());
  }
  if (layout.annotation) return version_start + annotated_offset(*layout.annotation, shape, indices, bits);
  if (!layout.is_panelled()) return version_start + row_major_offset(shape, indices);

  if (bits > chunk_bytes * 8) {
    throw ir::CompileError(view->span, "{} is swizzled in pieces of {} bytes, so it cannot be viewed as {}",
                           ir::storage_of(view)->name, chunk_bytes, view->element)
        .hint("use a vector type of at most {} bytes", chunk_bytes);
  }
  std::vector<ir::Expr> element;
  if (layout.has_rows_of(view)) {
    element = {row_major_offset({shape.begin(), shape.end() - 2}, indices), indices.end()[-2], indices.back()};
  } else {
    element = row_major_indices({0, layout.rows, layout.row_bytes * 8 / bits}, row_major_offset(shape, indices));
  }
  return version_start + panelled_offset(layout, element, bits, swizzle);
}

ir::Expr row_major_offset(const std::vector<int64_t>& shape, const std::vector<ir::Expr>& indices) {
  ir::Expr offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + ir::cast(ir::Scalar::int32, indices[axis]);
  return offset;
}

std::vector<ir::Expr> row_major_indices(const std::vector<int64_t>& shape, const ir::Expr& offset) {
  std::vector<ir::Expr> indices(shape.size());
  int64_t pitch = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = axis == 0 ? offset / pitch : offset / pitch % shape[axis];
    pitch *= shape[axis];
  }
  return indices;
}

}  // namespace tilewright::layout
