// A box, as the hardware sees it: rows at a fixed distance.
#pragma once

#include "ir/op.h"

namespace tilewright::ascend {

// All in elements. `columns` is the extent of the last axis, and the other axes merge into `rows`.
struct Window {
  ir::Expr offset;  // From the start of the buffer.
  ir::Expr rows;
  ir::Expr columns;
  ir::Expr pitch;
};

// A point is one element. Throws a CompileError at `span` if the rows are not evenly spaced.
Window window_of(const ir::Region& region, const ir::Span& span);
ir::Expr offset_of(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
ir::Expr element_count(const ir::Region& region);
bool is_contiguous(const ir::Region& region);

}  // namespace tilewright::ascend
