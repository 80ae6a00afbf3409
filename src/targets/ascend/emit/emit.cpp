// Each kernel becomes a function for the cube core, one for the vector cores, and an entry that chooses between them.
// Every launch is of whole groups. A kernel that counts single vector cores gives two of its blocks to each group.
#include "targets/ascend/emit/emit.h"

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/passes.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::Op;

bool counts_vector_cores(const LoweredKernel& kernel) {
  return kernel.cube.empty() && ir::is_constant(kernel.kernel.grid[1], 1);
}

// A vector core that has no block does not take part in flags that the hardware expects of all.
void refuse_idle_cores(Writer& writer) {
  const LoweredKernel& kernel = writer.kernel;
  const bool is_even = ir::as_integer(kernel.kernel.grid[0]).value_or(1) % 2 == 0;
  if (counts_vector_cores(kernel) ? is_even : !ir::is_constant(kernel.kernel.grid[1], 1)) return;
  ir::for_each_op(kernel.vector, [&](const Op& op) {
    const bool reaches_one = kernel.chip == Chip::a5 && op.attributes.integer("reach", 2) >= 2;
    if (op.is(ops::sync_all) || ((op.is(ops::set_cross_flag) || op.is(ops::wait_cross_flag)) && !reaches_one)) {
      writer.span = op.span;
      writer.refuse("a flag between cores, when a group may use only one vector core");
    }
  });
}

std::string type_of(const Writer& writer, const ir::Parameter& parameter) {
  if (!parameter.buffer) return writer.scalar_type(parameter.variable.type());
  const ir::Type element = parameter.buffer->element;
  const bool has_no_scalars = element.scalar_bits() < 8 || element.scalar == ir::Scalar::float64;
  return format("__gm__ {}*", has_no_scalars ? "uint8_t" : writer.scalar_type(element.element()));
}

std::vector<std::string> names_of(Writer& writer, const ir::Program& program, bool with_types) {
  std::vector<std::string> names;
  for (const ir::Parameter& parameter : program.parameters) {
    const std::string& name = parameter.buffer ? writer.name(parameter.buffer) : writer.name(parameter.variable);
    names.push_back(with_types ? format("{} {}", type_of(writer, parameter), name) : name);
  }
  return names;
}

void declare_buffers(Writer& writer, const ir::Block& body) {
  std::set<ir::Buffer, ir::BufferOrder> used;
  for (const Op& op : body) {
    ir::for_each_access(
        op, [&](const ir::Region& region, ir::Access, const Op&) { used.insert(ir::storage_of(region.buffer)); });
  }
  for (const ir::Buffer& buffer : used) {
    if (const auto found = writer.kernel.placements.find(buffer); found != writer.kernel.placements.end()) {
      const Placement& place = found->second;
      writer.line("{}int32_t {} = {};  // In {}.", place.versions > 1 ? "" : "constexpr ", writer.address_of(buffer),
                  place.address, place.memory);
    } else if (buffer->space == ir::Space::global && !writer.has_name(buffer)) {
      writer.line("{} {} = nullptr;", type_of(writer, {.buffer = buffer}), writer.name(buffer));
    }
  }
  ir::Block outside = body;
  ir::edit_each_op(outside, [](Op& op) {
    if (op.is(ops::vector_function)) op.body().clear();
  });
  writer.declare_locals(outside);
}

std::string core_function(const LoweredKernel& kernel, const ir::Program& program, Core core, const std::string& name,
                          std::string& callees) {
  const ir::Block& body = core == Core::cube ? kernel.cube : kernel.vector;
  Writer writer(kernel, core, callees);
  writer.has_fast_math = program.options.fast_math;
  const std::string parameters = join(names_of(writer, program, true));
  const auto& [block, vector_core, last] = kernel.kernel.block_index;
  const bool is_packed = counts_vector_cores(kernel);
  const bool has_two = core == Core::vector && !ir::is_constant(kernel.kernel.grid[1], 1);
  writer.line("const int32_t {} = {};", block,
              is_packed ? "2 * get_block_idx() + get_subblockid()" : "get_block_idx()");
  if (has_two) writer.line("const int32_t {} = get_subblockid();", vector_core);
  if (core == Core::vector) {
    refuse_idle_cores(writer);
    if (is_packed) writer.line("if ({}) return;", block >= kernel.kernel.grid[0]);
    if (!is_packed && !has_two) writer.line("if (get_subblockid() != 0) return;");
    if (kernel.chip == Chip::a3) writer.line("set_mask_norm();\n  set_vector_mask(-1, -1);");
  }
  declare_buffers(writer, body);
  ir::Block statements = body;
  ir::substitute(statements, {{last, 0}, {kernel.kernel.thread_index, 0}});
  if (!has_two) ir::substitute(statements, {{vector_core, 0}});
  writer.block(statements);
  return format("AICORE inline void {}({}) {{\n{}}}\n\n", name, parameters, writer.text());
}

// The entry, and what it calls.
void add_functions(const LoweredKernel& kernel, const ir::Program& program, const std::string& entry,
                   std::string& functions) {
  Writer writer(kernel, Core::cube, functions);
  std::vector<std::string> parameters = names_of(writer, program, true);
  parameters.emplace_back("uint64_t tw_flags");
  writer.line("set_ffts_base_addr(tw_flags);");
  std::string calls;
  for (const Core core : {Core::cube, Core::vector}) {
    const ir::Block& body = core == Core::cube ? kernel.cube : kernel.vector;
    if (body.empty()) continue;
    const std::string condition = format("#if defined(__DAV_C{}_{}__)\n", kernel.chip == Chip::a5 ? 310 : 220,
                                         core == Core::cube ? "CUBE" : "VEC");
    const std::string name = format("{}_{}", entry, core);
    const size_t start = functions.size();
    const std::string function = core_function(kernel, program, core, name, functions);
    functions.insert(start, condition);
    functions += function.substr(0, function.size() - 1) + "#endif\n\n";
    const bool stores_scalars = ir::any_op(
        body, [](const Op& op) { return op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::global; });
    calls += format("{}  {}({});\n{}#endif\n", condition, name, join(names_of(writer, program, false)),
                    stores_scalars && kernel.caches_stores() ? "  tw::flush();\n" : "");
  }
  functions += format("extern \"C\" __global__ AICORE void {}({}) {{\n{}{}}}\n\n", entry, join(parameters),
                      writer.text(), calls);
}

std::string launch_statement(const LoweredKernel& kernel, const ir::Program& program, const std::string& entry,
                             size_t index) {
  std::string unused;
  const Writer writer(kernel, Core::cube, unused);
  std::string arguments;
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    const ir::Parameter& parameter = program.parameters[slot];
    const bool is_float = !parameter.buffer && parameter.variable.type().is_float();
    arguments += format(is_float ? "*(const {}*)&slots[{}], " : "({})slots[{}], ", type_of(writer, parameter), slot);
  }
  const std::string groups = format(counts_vector_cores(kernel) ? "(grids[{}] + 1) / 2" : "grids[{}]", index);
  // SIMT code is told how much of UB is not its data cache.
  const std::string memory = kernel.has_threads || kernel.kernel.attributes.flag("released_bytes")
                                 ? format("{}", kernel.capacity(Memory::ub).usable)
                                 : "nullptr";
  return format("  if (grids[{}] > 0) {}<<<{}, {}, stream>>>({}flags);\n", index, entry, groups, memory, arguments);
}

}  // namespace

std::string emit(const Lowered& lowered) {
  std::string code;
  std::string launches;
  Names entries;
  for (size_t index = 0; index < lowered.kernels.size(); ++index) {
    LoweredKernel kernel = lowered.kernels[index];
    turn_over_operands(kernel.cube, kernel, true);
    const std::string entry = entries.claim(kernel.kernel.name + "_entry");
    add_functions(kernel, lowered.program, entry, code);
    launches += launch_statement(kernel, lowered.program, entry, index);
  }
  return format(
      "{}{}extern \"C\" int tilewright_launch(const uint64_t* slots, const int64_t* grids, void* stream) {{\n"
      "  uint64_t flags = 0;\n  uint32_t flag_bytes = 0;\n"
      "  if (const int status = rtGetC2cCtrlAddr(&flags, &flag_bytes)) return status;\n"
      "{}  return aclrtGetLastError(ACL_RT_THREAD_LEVEL);\n}}\n",
      prelude_for(code), code, launches);
}

}  // namespace tilewright::ascend
