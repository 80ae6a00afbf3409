// Small builders for the buffers and loops that the CUDA passes add.
#pragma once

#include "ir/make.h"
#include "ir/ops.h"
#include "support/function_ref.h"

namespace tilewright::cuda {

using Indices = std::vector<ir::Expr>;

ir::Buffer make_temporary(std::string name, ir::Type element, ir::Space space, const std::vector<int64_t>& shape,
                          const ir::Span& span, ir::Origin origin = ir::Origin::scratch);

// Makes a counterpart for some storage, and for each of its views as it is asked for.
struct BufferReplacement {
  ir::Buffer storage;
  std::vector<std::pair<ir::Buffer, ir::Buffer>> made;

  ir::Buffer counterpart(const ir::Buffer& view, FunctionRef<void(ir::BufferNode&)> edit);
};
// Returns the new storage.
ir::Buffer move_to_space(ir::Block& block, const ir::Buffer& storage, ir::Space space);

// The axes of a region whose extent is not the constant 1, and those extents.
std::vector<size_t> moving_axes(const ir::Region& region);
Indices moving_extents(const ir::Region& region);
// The element that lies `steps` along the moving axes from the region's corner.
Indices element_at(const ir::Region& region, const Indices& steps);
std::vector<int64_t> constants(const Indices& values);

// A `parallel` loop, which has at least one axis even if `extents` is empty. `note` says what it is for.
ir::Op parallel_over(const Indices& extents, std::string note, const ir::Span& span,
                     FunctionRef<ir::Block(const Indices&)> body);
ir::Op counted_loop(std::string name, const ir::Expr& extent, std::string_view kind, const ir::Span& span,
                    FunctionRef<ir::Block(const ir::Expr&)> body);
// `copy` and `fill`, spelled out as loops.
ir::Block copy_loop(const ir::Region& source, const ir::Region& destination, const ir::Span& span);
ir::Block copy_loop(const ir::Op& copy);  // One that has a combiner adds atomically.
ir::Block fill_loop(const ir::Region& destination, const ir::Expr& value, const ir::Span& span);

// The buffer that the statement fills with zeros, if that is all it does.
ir::Buffer cleared_by(const ir::Op& op);

// Appends a `let`, and the promise that it lies in 0..extent, which the simplifier could not derive.
void define_index(const ir::Expr& index, const ir::Expr& value, const ir::Expr& extent, ir::Block& block,
                  const ir::Span& span);
// Appends a shuffle over the whole warp, and returns what it receives.
ir::Expr append_shuffle(ir::Block& block, std::string mode, const ir::Expr& value, const ir::Expr& lane,
                        const ir::Span& span);
ir::Expr all_lanes();

// A block of one statement, without the copy that a braced list makes.
ir::Block only(ir::Op op);

}  // namespace tilewright::cuda
