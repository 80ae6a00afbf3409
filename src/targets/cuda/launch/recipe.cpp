// A stored recipe is three texts with a NUL between them: a line of numbers, the outline as IR, and the CUDA source.
// In the outline, a kernel's attributes hold its signature, and its body lists its tensor maps.
// A fresh recipe is read back from those texts too, so a hit and a miss cannot behave differently.
#include "targets/cuda/launch/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>

#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/traverse.h"
#include "passes/pipeline.h"
#include "runtime/build_identifier.h"
#include "runtime/cache.h"
#include "targets/cuda/launch/tensor_map.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t widest_access = 16;
constexpr ir::OpInfo tensor_map_entry{.name = "tensor_map", .regions = 1};

std::vector<int64_t> needed_alignments(const ir::Program& lowered) {
  std::vector<int64_t> alignments(lowered.parameters.size(), 1);
  const auto note = [&](const ir::Buffer& buffer, int64_t bytes) {
    if (const auto index = parameter_of(buffer, lowered)) {
      alignments[*index] = std::max(alignments[*index], std::min(bytes, widest_access));
    }
  };
  const auto note_accesses = [&](const ir::Op& op) {
    ir::for_each_expr(op, [&](const ir::Expr& root) {
      ir::for_each_node(root, [&](const ir::Expr& node) {
        if (node.is(ir::ExprKind::load)) note(node->buffer, node.type().bits() / 8);
      });
    });
    if (op.regions.empty() || op.regions[0].buffer->space != ir::Space::global) return;
    const ir::Buffer& tensor = op.regions[0].buffer;
    if (op.is(ir::ops::store) || op.is(ir::ops::atomic_store)) note(tensor, op.operands[0].type().bits() / 8);
    if (op.is(ir::ops::atomic_load)) note(tensor, op.results[0].type().bits() / 8);
    if (op.is(ir::ops::async_load)) note(tensor, op.attributes.integer("bytes"));
    if (op.is(ir::ops::atomic)) {
      // The emitter splits a vector as far as the program's alignment demands.
      note(tensor, tensor->element.bits() / 8);
      note(tensor, std::min<int64_t>(op.operands[0].type().bits() / 8, lowered.tensor_alignment));
    }
  };
  for (const ir::Kernel& kernel : lowered.kernels) ir::for_each_op(kernel.body, note_accesses);
  return alignments;
}

void replace_code(ir::Kernel& kernel, const Signature& signature) {
  kernel.body.clear();
  kernel.buffers.clear();
  for (const auto& [tensor, box, swizzle] : signature.tensor_maps) {
    if (tensor->base && std::ranges::count(kernel.buffers, tensor) == 0) kernel.buffers.push_back(tensor);
    kernel.body.push_back(ir::Op(tensor_map_entry, {ir::whole(tensor)}, {}, {{"box", box}, {"swizzle", swizzle}}));
  }
  kernel.attributes.set("symbol", signature.name);
  kernel.attributes.set("parameters", std::vector<int64_t>(signature.parameters.begin(), signature.parameters.end()));
  kernel.attributes.set("takes_processor_count", int64_t{signature.takes_processor_count});
  kernel.attributes.set("is_cooperative", int64_t{signature.is_cooperative});
  kernel.attributes.set("is_dependent", int64_t{signature.is_dependent});
}

Signature read_signature(const ir::Kernel& kernel) {
  const std::vector<int64_t> parameters = kernel.attributes.list("parameters");
  Signature signature{.name = std::string(kernel.attributes.text("symbol")),
                      .parameters = {parameters.begin(), parameters.end()},
                      .takes_processor_count = kernel.attributes.flag("takes_processor_count"),
                      .is_cooperative = kernel.attributes.flag("is_cooperative"),
                      .is_dependent = kernel.attributes.flag("is_dependent")};
  for (const ir::Op& op : kernel.body) {
    signature.tensor_maps.push_back(
        {op.regions[0].buffer, op.attributes.list("box"), op.attributes.integer("swizzle")});
  }
  return signature;
}

std::string write_recipe(const ir::Program& lowered, const Target& target) {
  const Source source = emit(lowered, target);
  ir::Program outline = lowered;
  outline.foreign_source.clear();
  for (size_t index = 0; index < outline.kernels.size(); ++index) {
    replace_code(outline.kernels[index], source.kernels[index]);
  }
  const std::string numbers =
      format("{:d} {:d} {}", source.has_foreign_code, source.needs_headers, join(needed_alignments(lowered), " "));
  return numbers + '\0' + to_string(outline) + '\0' + source.text;
}

// `named` is any form of the same program. Errors at a launch point into its source.
Recipe read_recipe(std::string_view text, const ir::Program& named) {
  const size_t outline_start = text.find('\0') + 1;
  const size_t source_start = text.find('\0', outline_start) + 1;
  Recipe recipe{.outline = ir::parse_program(text.substr(outline_start, source_start - 1 - outline_start),
                                             std::array{&tensor_map_entry}),
                .alignments = std::vector<int64_t>(named.parameters.size()),
                .source = {.text = std::string(text.substr(source_start))}};
  std::istringstream numbers{std::string(text.substr(0, outline_start - 1))};
  numbers >> recipe.source.has_foreign_code >> recipe.source.needs_headers;
  for (int64_t& alignment : recipe.alignments) numbers >> alignment;
  for (size_t index = 0; index < named.kernels.size(); ++index) {
    ir::Kernel& kernel = recipe.outline.kernels[index];
    kernel.name = named.kernels[index].name;
    kernel.span = named.kernels[index].span;
    recipe.source.kernels.push_back(read_signature(kernel));
  }
  if (!named.kernels.empty()) recipe.source.origins.push_back(named.kernels[0].span);
  return recipe;
}

// The text form leaves out two things that reach the CUDA source: where statements are from, and the bits of a NaN.
std::string whole_description(const ir::Program& program) {
  std::string text = to_string(program);
  std::vector<const ir::SourceFile*> files;
  const auto add_position = [&](const ir::Span& span) {
    const auto number = std::ranges::find(files, span.file.get()) - files.begin();
    if (number == std::ssize(files)) files.push_back(span.file.get());
    text += format(" {}:{}", number, span.line);
  };
  const auto add_bits = [&](const ir::Expr& node) {
    if (node.is(ir::ExprKind::constant) && std::isnan(node->real)) {
      text += format(" {:x}", std::bit_cast<uint64_t>(node->real));
    }
  };
  for (const ir::Kernel& kernel : program.kernels) {
    add_position(kernel.span);
    ir::for_each_op(kernel.body, [&](const ir::Op& op) {
      add_position(op.span);
      ir::for_each_expr(op, [&](const ir::Expr& root) { ir::for_each_node(root, add_bits); });
    });
  }
  for (const ir::SourceFile* file : files) {
    if (file != nullptr) text += format("\n{} {}\n{}", file->path, file->text.size(), file->text);
  }
  return text;
}

}  // namespace

Recipe make_recipe(const ir::Program& lowered, const Target& target) {
  return read_recipe(write_recipe(lowered, target), lowered);
}

Recipe cached_recipe(const ir::Program& program, const Target& target, Variant variant,
                     FunctionRef<const ir::Program&()> lower) {
  const auto write = [&] { return write_recipe(lower(), target); };
  // Any change to the compiler may change a recipe, so each build has its own.
  const std::string& build = runtime::build_identifier();
  if (build.empty() || !runtime::is_cache_enabled() || passes::is_watched()) return read_recipe(write(), program);
  const std::string form = format("{} {}", target, variant == Variant::aligned ? "aligned" : "general");
  return read_recipe(runtime::cached_binary({"Tilewright " + build, form, whole_description(program)}, write), program);
}

}  // namespace tilewright::cuda
