// What the passes that turn tile statements into loops have in common.
#pragma once

#include "ir/program.h"
#include "support/function_ref.h"

namespace tilewright::cpu {

using Exprs = std::vector<ir::Expr>;
using LoopBody = FunctionRef<ir::Block(const Exprs& indices)>;

// A new buffer of the kernel. The second form is a view of `base`.
ir::Buffer add_buffer(ir::Kernel& kernel, std::string name, ir::Type element, ir::Space space, Exprs shape);
ir::Buffer add_view(ir::Kernel& kernel, const ir::Buffer& base, ir::Type element, Exprs shape, Exprs strides = {});

// Replaces each of the kernel's buffers for which `edit` returns true by an edited copy. A view follows its base only
// if it is edited too. `move` then gets each access to one of the copies.
void edit_buffers(ir::Kernel& kernel, FunctionRef<bool(const ir::Buffer&, ir::BufferNode& copy)> edit,
                  FunctionRef<void(ir::Region&)> move);

// A mutable scalar: a local of one element.
ir::Buffer add_cell(ir::Kernel& kernel, std::string name, ir::Type type);
ir::Expr read_cell(const ir::Buffer& cell);
ir::Op write_cell(const ir::Buffer& cell, ir::Expr value);

// Appends a `let` and returns its variable.
ir::Expr define(ir::Block& block, std::string name, const ir::Expr& value);
// Evaluates the statement's expressions that read memory in front of it, so that a loop cannot see them change.
void evaluate_once(ir::Op& op, ir::Block& before);

// The element at one index for each of the region's long extents.
Exprs element_of(const ir::Region& region, const Exprs& indices);

// Between a row-major position and coordinates. `flatten` computes in `type`.
ir::Expr flatten(const Exprs& indices, const Exprs& extents, ir::Type type);
Exprs unflatten(ir::Expr position, const Exprs& extents);

ir::Block nest_loops(const Exprs& indices, const Exprs& extents, ir::Block body, const ir::Span& span = {});
ir::Block serial_loops(const Exprs& extents, LoopBody body, std::string_view index_names = "ijkl");
// The loops that carry a tile statement out: each thread's own if it touches a local, and otherwise `parallel`.
ir::Block sweep(const ir::Op& statement, Exprs extents, LoopBody body);

// Whether the kernel makes a tensor from a pointer, and whether for that or any other reason two may share memory.
bool binds_pointers(const ir::Kernel& kernel);
bool tensors_may_overlap(const ir::Kernel& kernel, const ir::Program& program);

// `parallel` counts: a jump inside it cannot leave it.
bool is_loop(const ir::Op& op);

// A `for` with only element-wise statements and branches inside.
bool is_innermost_loop(const ir::Op& op);

// Whether the loop has no branch, and each of its stores moves along a row with it.
bool stores_along_its_index(const ir::Op& loop);

// A loop that holds a branch, a gather or a nibble may not vectorise, and would hold back any work that joined it.
// One that only converts float16 has a faster form of its own, which any other work in it would undo.
bool is_plain_vector_loop(const ir::Op& loop);

// Whether the block always sets all of `storage` before reading any, so that nothing is carried into it.
bool starts_afresh(const ir::Block& block, const ir::Buffer& storage);

}  // namespace tilewright::cpu
