// A file is laid out as: pasted source, then in a namespace the prelude and the kernels. Each kernel's body is
// printed first, so that its head declares only what the body uses.
#include "targets/cuda/emit/emit.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "support/integer.h"
#include "targets/cuda/emit/statements.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Op;

constexpr std::array axis_names{'x', 'y', 'z'};

bool has(const ir::Kernel& kernel, const ir::OpInfo& kind) {
  return ir::any_op(kernel.body, [&](const Op& op) { return op.is(kind); });
}

// After one of these, a thread may see what other kernels wrote while this one ran.
bool listens_outside(const Op& op) {
  return op.is(ir::ops::launch_wait) || op.is(ir::ops::atomic_load) || op.is(ir::ops::bind_pointer) ||
         op.attributes.text("order", "relaxed") != "relaxed";
}

bool orders_threads(const Op& op) { return !op.info->is_pure && !op.is(ir::ops::assume); }

void append(Source& source, const std::string& lines, const ir::Span& origin = {}) {
  source.text += lines;
  source.origins.insert(source.origins.end(), std::ranges::count(lines, '\n'), origin);
}

class KernelEmitter {
 public:
  KernelEmitter(const ir::Program& program, const ir::Kernel& kernel, const Target& target, GridForm grid_form,
                Prelude& prelude, Names names)
      : program_(program),
        kernel_(kernel),
        target_(target),
        grid_form_(grid_form),
        names_(std::move(names)),
        values_(prelude, target, program.options.fast_math),
        body_(program, kernel, target, prelude, names_, values_, warp_index_) {}

  // Appends the kernel to `source`.
  void emit(Source& source, Signature& signature) {
    name_everything();
    body_.print(kernel_.body);
    signature.tensor_maps = body_.tensor_maps();
    signature.is_cooperative = has(kernel_, ir::ops::sync_grid);
    signature.is_dependent = waits_at_entry() || (target_.architecture >= 90 && has(kernel_, ir::ops::launch_wait));
    const std::string place = describe(kernel_.span);
    append(source,
           format("\n{}extern \"C\" __global__ void {}\n{}({}) {{\n{}{}{}\n", place.empty() ? "" : "// " + place + "\n",
                  launch_attributes(), signature.name, parameter_list(signature), entry_wait(), index_declarations(),
                  buffer_declarations()),
           kernel_.span);
    source.text += body_.text();
    source.origins.insert(source.origins.end(), body_.origins().begin(), body_.origins().end());
    append(source, "}\n", kernel_.span);
  }

 private:
  bool waits_at_entry() const { return target_.architecture >= 90 && kernel_.attributes.flag("waits_at_entry"); }

  // A load through `__restrict__` may be moved above any wait, but not above a branch that could skip it, since it
  // might fault. The clock never gets this far, and no compiler knows that.
  std::string entry_wait() const {
    if (!waits_at_entry()) return "";
    return "  long long tw_clock;  // Waits for the kernel before, and keeps every load behind that.\n"
           "  asm volatile(\"griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u64 %0, %clock64;\"\n"
           "               : \"=l\"(tw_clock) : : \"memory\");\n"
           "  if (tw_clock == -1) __trap();\n";
  }

  void name_everything() {
    const auto name = [&](const auto& thing) { values_.names[thing->id] = names_.claim(thing->name); };
    for (const ir::Parameter& parameter : program_.parameters)
      parameter.buffer ? name(parameter.buffer) : name(parameter.variable);
    if (program_.processor_count.defined()) name(program_.processor_count);
    for (const Buffer& buffer : kernel_.buffers) {
      if (!buffer->base) name(buffer);
    }
    for (const Expr& index : kernel_.block_index) name(index);
    name(kernel_.thread_index);
    values_.names[warp_index_->id] = "tw_warp";

    values_.facts = arith::Facts(program_, kernel_);
    values_.facts.bind_index(warp_index_, ceil_divide(kernel_.threads, warp_size));
    // Learning the warp's index costs a shuffle, which pays only for instructions that take uniform registers.
    if (ir::any_op(kernel_.body, [](const Op& op) { return op.info->is_async_proxy || op.is(ir::ops::team); })) {
      values_.warp_parts[kernel_.thread_index->id] = warp_index_;
    }
  }

  std::string launch_attributes() const {
    // ptxas ignores a register limit unless the registers at entry are capped.
    const int64_t blocks =
        kernel_.attributes.integer("min_blocks_per_processor", has(kernel_, ir::ops::set_register_limit) ? 1 : 0);
    std::string text = format("__launch_bounds__({}{})", kernel_.threads, blocks > 0 ? format(", {}", blocks) : "");
    if (kernel_.cluster == std::array<int64_t, 3>{1, 1, 1}) return text;
    if (target_.architecture < 90) {
      throw ir::CompileError(kernel_.span, "a cluster of blocks needs sm_90 or newer, and the target is {}", target_)
          .hint("leave out cluster_dims, or compile for a newer GPU");
    }
    return format("{} __cluster_dims__({})", text, join(kernel_.cluster));
  }

  // `__restrict__` also lets NVRTC move accesses across barriers and fences, so a tensor has it only where
  // those cannot matter to it.
  std::string tensor_declaration(const Buffer& tensor, bool is_constant) const {
    const bool is_restricted = !program_.options.tensors_may_overlap && !ir::any_op(kernel_.body, &listens_outside) &&
                               (is_constant || !ir::any_op(kernel_.body, &orders_threads));
    return format("{}{}*{} {}", is_constant ? "const " : "", memory_type_name(tensor->element),
                  is_restricted ? " __restrict__" : "", values_.names.at(tensor->id));
  }

  std::string parameter_list(Signature& signature) const {
    std::vector<std::string> list;
    for (size_t number = 0; number < signature.tensor_maps.size(); ++number) {
      list.push_back("const __grid_constant__ tw_tensor_map " + body_.tensor_map_name(number));
    }
    const passes::BufferSet written = passes::effects_of(kernel_.body).writes;
    for (size_t number = 0; number < program_.parameters.size(); ++number) {
      const auto& [role, buffer, variable, span] = program_.parameters[number];
      if (buffer ? !values_.usage.pointers.contains(buffer->id) : !is_used(variable)) continue;
      signature.parameters.push_back(number);
      list.push_back(buffer ? tensor_declaration(buffer, !written.contains(buffer)) : declaration(variable));
    }
    signature.takes_processor_count = program_.processor_count.defined() && is_used(program_.processor_count);
    if (signature.takes_processor_count) list.push_back(declaration(program_.processor_count));
    if (grid_form_ == GridForm::folded) list.insert(list.end(), {"u32 tw_grid_x", "u32 tw_grid_y"});
    return join(list, join(list).size() > 100 ? ",\n    " : ", ");
  }

  std::string index_declarations() const {
    constexpr std::array folded{"blockIdx.x % tw_grid_x", "blockIdx.x / tw_grid_x % tw_grid_y",
                                "blockIdx.x / tw_grid_x / tw_grid_y"};
    std::string text;
    const auto declare = [&](const Expr& index, std::string_view value) {
      if (is_used(index)) text += format("  const {} = {};\n", declaration(index), value);
    };
    for (size_t axis = 0; axis < axis_names.size(); ++axis) {
      declare(kernel_.block_index[axis],
              grid_form_ == GridForm::folded ? folded[axis] : format("blockIdx.{}", axis_names[axis]));
    }
    declare(kernel_.thread_index, "threadIdx.x");
    // Launch bounds do not tell NVRTC this, and it decides most guards of a ragged loop once that is unrolled.
    if (is_used(kernel_.thread_index)) text += format("  __builtin_assume(threadIdx.x < {});\n", kernel_.threads);
    // The shuffle shows ptxas that the value is the same across the warp.
    declare(warp_index_, "__shfl_sync(0xffffffffu, threadIdx.x / 32, 0)");
    return text;
  }

  std::string buffer_declarations() const {
    std::string shared;
    std::string others;
    for (const Buffer& buffer : kernel_.buffers) {
      if (buffer->base) continue;
      const std::string& name = values_.names.at(buffer->id);
      if (values_.usage.addresses.contains(buffer->id)) {
        shared += format("  const u32 tw_at_{} = tw_arena_address + {};\n", name, buffer->address.value());
      }
      if (!values_.usage.pointers.contains(buffer->id)) continue;
      const std::string element = memory_type_name(buffer->element);
      if (buffer->space == ir::Space::shared) {
        shared += format("  {0}* const {1} = ({0}*)(tw_arena + {2});\n", element, name, buffer->address.value());
      } else if (buffer->space == ir::Space::global) {
        others += format("  {}* {} = nullptr;\n", element, name);
      } else {
        // Registers are read as whole words.
        const int64_t bytes = std::max<int64_t>(round_up(ir::byte_count(buffer), 4), 4);
        const int64_t count = ceil_divide(bytes * 8, std::max(buffer->element.bits(), 8));
        others += format("  {}{} {}[{}];\n", count > 1 ? "alignas(16) " : "", element, name, count);
      }
    }
    if (shared.empty() && !body_.uses_descriptors()) return others;
    std::string arena = "  extern __shared__ __align__(1024) u8 tw_arena[];\n";
    if (body_.uses_descriptors() || !values_.usage.addresses.empty()) {
      arena += "  const u32 tw_arena_address = __cvta_generic_to_shared(tw_arena);\n";
    }
    if (body_.uses_descriptors()) arena += "  const u32 tw_arena_units = (tw_arena_address & 0x3ffff) >> 4;\n";
    return arena + shared + others;
  }

  bool is_used(const Expr& variable) const { return values_.usage.variables.contains(variable->id); }
  std::string declaration(const Expr& variable) const {
    return format("{} {}", type_name(variable.type()), values_.names.at(variable->id));
  }

  const ir::Program& program_;
  const ir::Kernel& kernel_;
  Target target_;
  GridForm grid_form_;
  Names names_;
  Expr warp_index_ = ir::variable("warp");
  ExpressionPrinter values_;
  StatementPrinter body_;
};

}  // namespace

Source emit(const ir::Program& lowered, const Target& target, GridForm grid_form) {
  Prelude prelude;
  Names names;
  Prelude::reserve_names(names);
  reserve_math_names(names);
  reserve_foreign_names(lowered, names);

  Source source{.has_foreign_code = has_foreign_code(lowered)};
  Names kernel_names;
  for_each_identifier(lowered.foreign_source, [&](std::string_view name) { kernel_names.reserve(name); });
  Source kernels;
  for (const ir::Kernel& kernel : lowered.kernels) {
    // The suffix keeps the name apart from CUDA's own functions, which have C linkage too.
    Signature& signature = source.kernels.emplace_back();
    signature.name = kernel_names.claim(kernel.name.ends_with("kernel") ? kernel.name : kernel.name + "_kernel");
    KernelEmitter(lowered, kernel, target, grid_form, prelude, names).emit(kernels, signature);
  }

  const ForeignEnvironment foreign = foreign_environment(lowered);
  source.needs_headers = foreign.needs_headers;
  append(source, format("// {} for {}{}, generated by Tilewright.\n", comment_text(lowered.name), target,
                        lowered.options.fast_math ? " with fast math" : ""));
  if (source.has_foreign_code) append(source, format("{}\n{}\n\n", foreign.declarations, lowered.foreign_source));
  append(source, "namespace tilewright {\n\n" + prelude.definitions_for(kernels.text));
  source.text += kernels.text;
  source.origins.insert(source.origins.end(), kernels.origins.begin(), kernels.origins.end());
  append(source, "\n}  // namespace tilewright\n");
  return source;
}

}  // namespace tilewright::cuda
