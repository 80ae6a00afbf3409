// Layouts that the user states, and other facts about a buffer that hold for a whole kernel.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// As `ops::annotate_layout` describes it. A fragment's last index is the replica.
struct Layout {
  std::string kind;
  Exprs shape;
  Exprs indices;
  Exprs outputs;
  int64_t replicas = 1;
};

void annotate_layout(Builder& builder, const Buffer& buffer, const Layout& layout);
// A fragment that holds nothing, for a parallel loop to follow.
Buffer loop_layout_source(Builder& builder, const Exprs& extents, const Layout& layout);
// One more than the highest value of each output.
Exprs output_extents(const Builder& builder, const Layout& layout);
Exprs map_indices(const Builder& builder, const Layout& layout, const Exprs& indices);
// Sends each access to a tensor that has a layout to where the element really is.
void apply_tensor_layouts(Builder& builder);

void annotate_safe_value(Builder& builder, const Buffer& buffer, const Expr& value);

}  // namespace tilewright::builder
