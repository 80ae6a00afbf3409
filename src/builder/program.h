// A program's parameters and kernels.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// Every argument starts as a scalar. A tensor starts as a pointer, and gets its shape from `make_tensor`.
void add_argument(Builder& builder, const Expr& variable);
// The first tensor made at a pointer argument becomes that argument. Any other lies wherever the address points.
Buffer make_tensor(Builder& builder, const Expr& address, Type element, const Exprs& shape, const Exprs& strides);
// From here on, a symbol stands for the value that `value` has now.
void define_symbol(Builder& builder, const Expr& symbol, const Expr& value);
Buffer add_output(Builder& builder, Type element, const Exprs& shape);
Buffer add_scratch(Builder& builder, Type element, const Exprs& shape);

// Returns the block indices, one for each extent of the grid.
Exprs begin_kernel(Builder& builder, const Exprs& grid, const Exprs& threads, const Exprs& cluster);
void end_kernel(Builder& builder);

// Along one of the three axes.
Expr thread_index(Builder& builder, int axis);
Expr thread_extent(Builder& builder, int axis);
Expr block_index(Builder& builder, int axis);
Expr block_extent(Builder& builder, int axis);
Expr cluster_extent(Builder& builder, int axis);
Expr linear_thread_index(Builder& builder);
size_t grid_rank(Builder& builder);

void set_block_order(Builder& builder, const Expr& panel, const std::string& order);
void set_min_blocks(Builder& builder, const Expr& count);
void allow_overlap(Builder& builder);
void assume(Builder& builder, const Expr& condition);
// In a kernel this stops the device; outside one it is checked at each call.
void require(Builder& builder, const Expr& condition, const std::string& message);

ir::Program finish(Builder& builder, const std::vector<Buffer>& results);

}  // namespace tilewright::builder
