#include "targets/ascend/build.h"

#include <algorithm>

#include "builder/memory.h"
#include "builder/scalars.h"
#include "support/saturating.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using builder::Builder;
using ir::Expr;

const ir::OpInfo& statement_named(Builder& builder, const std::string& name) {
  if (!builder.kernel().kernel.attributes.has("dialect")) {
    throw builder.error("this is a statement of Ascend kernels, but the kernel is not one")
        .hint("open it with `T.Kernel(..., is_npu=True)`");
  }
  const auto found = std::ranges::find(ops::all, "ascend." + name, &ir::OpInfo::name);
  if (found == ops::all.end()) ir::internal_error("there is no statement ascend.{}", name);
  return **found;
}

void require_on_chip(const Builder& builder, const ir::Buffer& buffer) {
  if (buffer->space == ir::Space::global) {
    throw builder.error("an on-chip buffer is needed here, but `{}` is in global memory", buffer->name)
        .hint("copy it into UB first");
  }
}

}  // namespace

void describe_kernel(Builder& builder, const ir::Attributes& attributes) {
  for (const auto& [name, value] : attributes.entries()) builder.kernel().kernel.attributes.set(name, value);
}

void emit_statement(Builder& builder, const std::string& name, std::vector<ir::Region> regions,
                    std::vector<Expr> operands, const ir::Attributes& attributes) {
  const ir::OpInfo& kind = statement_named(builder, name);
  // Lowering repeats and moves these expressions, so they must not read memory.
  for (ir::Region& region : regions) region = builder.snapshot(std::move(region));
  for (Expr& operand : operands) operand = builder.snapshot(operand);
  builder.emit(ir::Op(kind, std::move(regions), std::move(operands), attributes));
}

std::vector<Expr> begin_statement(Builder& builder, const std::string& name, const std::vector<Expr>& extents,
                                  const ir::Attributes& attributes) {
  ir::Op op(statement_named(builder, name), {}, {}, attributes);
  op.blocks.resize(1);
  for (const Expr& extent : extents) {
    op.operands.push_back(builder.snapshot(builder::whole_number(builder, extent, "an extent")));
    op.results.push_back(ir::variable("thread"));
  }
  std::vector<Expr> indices = op.results;
  builder.open(std::move(op));
  return indices;
}

ir::Region run_from(Builder& builder, const ir::Region& start, const Expr& count) {
  const ir::Buffer& buffer = start.buffer;
  require_on_chip(builder, buffer);
  const Expr length = builder::constant_if_possible(builder, builder::whole_number(builder, count, "a count"));
  const int64_t size = ir::element_count(buffer);
  if (const auto number = ir::as_integer(length); number && (*number < 0 || *number > size)) {
    throw builder.error("the count is {}, but `{}` has {} elements", *number, buffer->name, size);
  }
  if (buffer->shape.size() == 1) return {buffer, start.starts, {length}};
  const ir::Buffer flat = builder.add_buffer(
      {.name = buffer->name, .element = buffer->element, .space = buffer->space, .shape = {size}, .base = buffer});
  return {flat, {offset_of(buffer, start.starts)}, {length}};
}

ir::Buffer tensor_over(Builder& builder, ir::Type element, std::vector<Expr> shape, std::vector<Expr> strides,
                       const ir::Buffer& tensor) {
  if (tensor->space != ir::Space::global) throw builder.error("`{}` is not in global memory", tensor->name);
  if (!strides.empty() && strides.size() != shape.size()) {
    throw builder.error("this tensor has {} axes, but {} strides", shape.size(), strides.size());
  }
  for (std::vector<Expr>* sizes : {&shape, &strides}) {
    for (Expr& size : *sizes) {
      if (!size.type().is_integer())
        throw builder.error("an extent or a stride must be an integer, not {}", size.type());
      size = builder.snapshot(size);
    }
  }
  return builder.add_buffer({.name = builder.take_name(tensor->name + "_view"),
                             .element = element,
                             .space = ir::Space::global,
                             .shape = std::move(shape),
                             .strides = std::move(strides),
                             .base = tensor});
}

ir::Buffer alias(Builder& builder, const std::string& name, ir::Type element, const std::vector<int64_t>& shape,
                 const ir::Buffer& source) {
  require_on_chip(builder, source);
  const ir::Buffer& storage = ir::storage_of(source);
  int64_t bits = element.bits();
  for (const int64_t extent : shape) bits = saturating_multiply(bits, std::max<int64_t>(extent, 0));
  if (bits == 0 || bits > ir::byte_count(storage) * 8) {
    throw builder.error("`{}` has {} bytes, so it cannot lie over the {} of `{}`", name, bits / 8,
                        ir::byte_count(storage), source->name);
  }
  return builder.add_buffer({.name = name,
                             .element = element,
                             .space = storage->space,
                             .shape = std::vector<ir::Expr>(shape.begin(), shape.end()),
                             .base = storage});
}

ir::Program configure(ir::Program program, const ir::Attributes& settings, const std::vector<int64_t>& workspaces) {
  for (ir::Kernel& kernel : program.kernels) {
    if (!kernel.attributes.has("dialect")) continue;
    for (const auto& [name, value] : settings.entries()) kernel.attributes.set(name, value);
  }
  std::vector<ir::Parameter*> declared;
  for (ir::Parameter& parameter : program.parameters) {
    if (parameter.role == ir::Role::argument || parameter.role == ir::Role::output) declared.push_back(&parameter);
  }
  const auto count = std::ssize(declared);
  for (const int64_t position : workspaces) {
    if (position < -count || position >= count) {
      throw ir::CompileError(program.span, "`workspace_idx` has {}, but `{}` has {} parameters", position, program.name,
                             count);
    }
    ir::Parameter& parameter = *declared[position < 0 ? position + count : position];
    if (!parameter.buffer || parameter.role == ir::Role::output) {
      throw ir::CompileError(parameter.span, "`workspace_idx` names `{}`, which is {}", parameter.name(),
                             parameter.buffer ? "an output" : "not a tensor");
    }
    parameter.role = ir::Role::scratch;
  }
  return program;
}

}  // namespace tilewright::ascend
