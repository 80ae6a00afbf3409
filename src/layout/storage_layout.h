// Where the elements of a shared buffer lie.
//
// Seen as bytes, the buffer is a stack of matrices. A panelled layout cuts each into columns of
// panels, `panel_bytes` wide and stored one after another, and permutes the 16-byte chunks of each
// row of a panel by the row's number. Eight rows of one chunk then cover every bank, and the result
// is what TMA writes and wgmma reads. Views of the buffer go through the same bytes.
#pragma once

#include "ir/op.h"

namespace tilewright::layout {

inline constexpr int64_t chunk_bytes = 16;

struct StorageLayout {
  int64_t rows = 0;  // Of one matrix.
  int64_t row_bytes = 0;
  int64_t panel_bytes = 0;           // 16, 32, 64 or 128, and a divisor of `row_bytes`. 0 is plain row-major order.
  std::optional<ir::Op> annotation;  // The user's own arrangement, in place of the above.
  // If set, the buffer and its views have a leading axis that picks one of several copies of all this.
  bool is_versioned = false;

  bool is_panelled() const { return panel_bytes != 0; }
  int64_t padded_rows() const;
  int64_t panel_size() const { return padded_rows() * panel_bytes; }
  // Whether `view` has the same rows, so that its last two indices are the matrix's.
  bool has_rows_of(const ir::Buffer& view) const;
};

// Panels over the last two axes of `view`, as wide as its rows and `widest` allow.
StorageLayout panelled(const ir::Buffer& view, int64_t widest = 128);

int64_t alignment_of(const StorageLayout& layout);
int64_t size_in_bytes(const StorageLayout& layout, const ir::Buffer& storage);

enum class Swizzle : uint8_t { applied, left_to_hardware };

// In elements of `view`, from the start of its storage.
ir::Expr storage_offset(const StorageLayout& layout, const ir::Buffer& view, std::vector<ir::Expr> indices,
                        Swizzle swizzle);

ir::Expr row_major_offset(const std::vector<int64_t>& shape, const std::vector<ir::Expr>& indices);
std::vector<ir::Expr> row_major_indices(const std::vector<int64_t>& shape, const ir::Expr& offset);

}  // namespace tilewright::layout
