// Run-time branches and loops. Each `begin_` is matched by one `end_statement`.
#pragma once

#include "builder/builder.h"
#include "builder/layouts.h"

namespace tilewright::builder {

// Outside a kernel, a branch decides whether the kernels inside it launch.
void begin_branch(Builder& builder, const Expr& condition);
void begin_otherwise(Builder& builder);
// Counts as Python's `range` does, and returns the index. A run-time step is taken as positive.
Expr begin_loop(Builder& builder, const Expr& start, const Expr& stop, const Expr& step, const std::string& kind,
                const Expr& stages);
Exprs begin_parallel(Builder& builder, const Exprs& extents, const std::optional<Layout>& layout,
                     const Expr& coalesced_width);
// Opens a loop and a branch, so it takes two ends. Returns the coordinates of the tile.
Exprs begin_persistent(Builder& builder, const Exprs& domain, const Expr& wave_size, const Expr& index,
                       const Expr& group_size, const Expr& stages);
// The condition comes separately, because working it out may take statements of its own on each trip.
void begin_while(Builder& builder);
void continue_while(Builder& builder, const Expr& condition);
// The given groups of 128 threads run the body.
void begin_warp_groups(Builder& builder, const Exprs& numbers);
void end_statement(Builder& builder);

void break_loop(Builder& builder);
void continue_loop(Builder& builder);
void exit_thread(Builder& builder);
size_t control_depth(const Builder& builder);  // The number of open run-time branches and loops.

// For the operations that expand into simpler ones.
void when(Builder& builder, const Expr& condition, FunctionRef<void()> body);
// Nested loops that each thread runs for itself.
void for_each_index(Builder& builder, const Exprs& extents, std::string_view kind,
                    FunctionRef<void(const Exprs&)> body);
void in_parallel(Builder& builder, const Exprs& extents, const std::optional<Layout>& layout,
                 FunctionRef<void(const Exprs&)> body);

}  // namespace tilewright::builder
