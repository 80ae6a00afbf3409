// What the two dialects need of the builder. Lowering checks the statements, once their memories are known.
#pragma once

#include "builder/builder.h"

namespace tilewright::ascend {

// Adds attributes of ops.h to the open kernel.
void describe_kernel(builder::Builder& builder, const ir::Attributes& attributes);
// `name` is a statement's, without "ascend.".
void emit_statement(builder::Builder& builder, const std::string& name, std::vector<ir::Region> regions,
                    std::vector<ir::Expr> operands, const ir::Attributes& attributes);
// For one with a body, which `end_statement` closes. Returns an index for each extent.
std::vector<ir::Expr> begin_statement(builder::Builder& builder, const std::string& name,
                                      const std::vector<ir::Expr>& extents, const ir::Attributes& attributes);
// `count` consecutive elements from the start of a region, whatever its extents.
ir::Region run_from(builder::Builder& builder, const ir::Region& start, const ir::Expr& count);
// A tensor that starts where `tensor` does. Only the simulator can tell whether it stays inside.
ir::Buffer tensor_over(builder::Builder& builder, ir::Type element, std::vector<ir::Expr> shape,
                       std::vector<ir::Expr> strides, const ir::Buffer& tensor);
// A buffer over the leading bytes of `source`.
ir::Buffer alias(builder::Builder& builder, const std::string& name, ir::Type element,
                 const std::vector<int64_t>& shape, const ir::Buffer& source);

// Gives each Ascend kernel the settings, and has a call allocate the parameters at these positions.
ir::Program configure(ir::Program program, const ir::Attributes& settings, const std::vector<int64_t>& workspaces);

}  // namespace tilewright::ascend
